"""The command report."""

import select
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO

import anyio
from cyclopts import Parameter

from assetd.app import reports
from assetd.cli.output import count, note, print_json, say
from assetd.cli.records import Record, read_records
from assetd.cli.session import Session, session, user
from assetd.model.actors import Actor
from assetd.model.batches import batches
from assetd.model.errors import AssetdError, BadInput, Unavailable, skipping_errors
from assetd.model.problems import Invalid
from assetd.model.reports import Receipt, parse_reports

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
        async with session(actor) as call:
            limits = call.limits
            source = "stdin" if stream is sys.stdin.buffer else str(file)
            longest = limits.http_body_size if openlineage else limits.report_size
            records = read_records(stream, source, longest, limits.http_body_size)
            pending = batches(records, _BATCH, partial(_weight, stream))
            while batch := await anyio.to_thread.run_sync(lambda: next(pending, None), abandon_on_cancel=True):
                try:
                    results = await _apply(call, batch, openlineage)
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


def _weight(stream: BinaryIO, record: Record) -> float:
    """A batch has 500 records or 1 MiB. It ends when the pipe runs dry too, so a slow writer's reports do not wait."""
    has_more = select.select([stream], [], [], 0)[0]
    return max(1, _BATCH * record.size / _BATCH_BYTES) if has_more else _BATCH


async def _apply(call: Session, batch: list[Record], openlineage: bool) -> list[Receipt | AssetdError]:
    async def apply(records: list[Record]) -> list[Receipt | AssetdError]:
        if openlineage:
            return await call(reports.apply_openlineage, [record.value for record in records])
        parsed = await parse_reports([(record.value, record.size) for record in records], call.limits)
        for index, record in enumerate(records):
            if isinstance(parsed[index], Invalid) and isinstance(record.value, dict) and "eventType" in record.value:
                parsed[index] = BadInput("this looks like an OpenLineage event. Add --openlineage")
        return await skipping_errors(parsed, lambda valid: call(reports.apply, valid))

    return await skipping_errors([one.value if isinstance(one.value, BadInput) else one for one in batch], apply)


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
        outcome = {"error": str(result)} if isinstance(result, AssetdError) else reports.describe(result)
        print_json({"line": record.line, **outcome})
