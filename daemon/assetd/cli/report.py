"""The command report."""

import select
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO

import anyio
from cyclopts import Parameter

from assetd.cli.output import count, note, print_json, say
from assetd.cli.records import Record, read_records
from assetd.cli.session import session, user
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput, Unavailable, past_errors
from assetd.model.problems import Invalid
from assetd.model.reports import Receipt, parse_reports
from assetd.openlineage.receiver import Receiver
from assetd.runtime import Runtime

_BATCH = 500
_BATCH_BYTES = 2**20


async def report(
    file: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    openlineage: bool = False,
    no_trigger: bool = False,
    owner: str | None = None,
    json: bool = False,
) -> int:
    """Apply reports from a file or standard input: JSON, JSON Lines or YAML. A wrong one does not stop the others.

    Parameters
    ----------
    openlineage
        The input is OpenLineage events.
    no_trigger
        Start no flows, as for importing history.
    owner
        Write as the holder of this user's locks.
    json
        Print a receipt for each report.
    """
    actor = Actor(owner=owner and user(owner), quiet=no_trigger)
    tally: Counter[str] = Counter()
    with _open(file) as stream:
        async with session() as runtime:
            limits = runtime.config.limits
            source = "stdin" if stream is sys.stdin.buffer else str(file)
            longest = limits.http_body_size if openlineage else limits.report_size
            batches = _batches(read_records(stream, source, longest, limits.http_body_size), stream)
            while batch := await anyio.to_thread.run_sync(lambda: next(batches, None), abandon_on_cancel=True):
                try:
                    results = await _apply(runtime, batch, actor, openlineage)
                except Unavailable:
                    note(f"{source}:{batch[0].line}: stopped here. The lines before this one are done")
                    raise
                for record, result in zip(batch, results, strict=True):
                    _tell(record, result, tally, json)
    if not json:
        others = "".join(f", {tally[kind]:,} {kind}" for kind in ("already known", "wrong") if tally[kind])
        say(f"{count(tally['applied'], 'event' if openlineage else 'report')} applied{others}.")
    return 2 if tally["wrong"] else 1 if tally["refused"] else 0


def _open(file: Path | None) -> BinaryIO:
    if file is None and sys.stdin.isatty():
        raise BadInput("give a file of reports, or pipe them to standard input")
    try:
        return sys.stdin.buffer if file in (None, Path("-")) else Path(str(file)).open("rb")
    except OSError as error:
        raise BadInput(f"{file}: cannot be read: {error.strerror}") from None


def _batches(records: Iterator[Record], stream: BinaryIO) -> Iterator[list[Record]]:
    """A batch also ends when the pipe runs dry, so that a slow writer's reports are applied as they come."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += record.size
        if len(batch) == _BATCH or size > _BATCH_BYTES or not select.select([stream], [], [], 0)[0]:
            yield batch
            batch, size = [], 0
    yield batch


async def _apply(runtime: Runtime, batch: list[Record], actor: Actor, openlineage: bool) -> list[Receipt | AssetdError]:
    readable = [record for record in batch if not isinstance(record.value, BadInput)]
    if openlineage:
        results = await Receiver(runtime.catalog, runtime.config).receive([one.value for one in readable], actor)
    else:
        parsed = await parse_reports([(one.value, one.size) for one in readable], runtime.config.limits)
        results = await past_errors(parsed, lambda valid: runtime.catalog.report(valid, actor))
        for index, record in enumerate(readable):
            if isinstance(results[index], Invalid) and isinstance(record.value, dict) and "eventType" in record.value:
                results[index] = BadInput("this looks like an OpenLineage event. Add --openlineage")
    in_order = iter(results)
    return [record.value if isinstance(record.value, BadInput) else next(in_order) for record in batch]


def _tell(record: Record, result: Receipt | AssetdError, tally: Counter[str], json: bool) -> None:
    if isinstance(result, AssetdError):
        tally["wrong"] += 1
        errors = record.explain(result)
    else:
        tally["already known" if result.duplicate else "applied"] += 1
        tally["refused"] += len(result.refused)
        for warning in result.warnings:
            note(f"warning: {record.source}:{record.line}: {warning}")
        errors = [f"{record.source}:{record.line}: {id} was not written: {why}" for id, why in result.refused.items()]
    for error in errors:
        note(f"error: {error}")
    if json:
        print_json(
            {"line": record.line} | ({"error": str(result)} if isinstance(result, AssetdError) else result.to_json())
        )
