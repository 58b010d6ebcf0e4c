"""The command report."""

import select
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import anyio
from cyclopts import Parameter

from assetd.cli.actions import reports
from assetd.cli.output import note, print_json, say
from assetd.cli.records import Record, read_records
from assetd.cli.session import session
from assetd.model.batches import batches
from assetd.model.errors import BadInput, TooLarge, Unavailable
from assetd.model.values import counted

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
    tally: Counter[str] = Counter()

    async def submit(items: list[Any]) -> list[Any]:
        return await call(reports.submit, items=items, openlineage=openlineage, no_trigger=no_trigger, owner=owner)

    with _open(file) as stream:
        async with session() as call:
            sizes = await call(reports.sizes)
            source = "stdin" if stream is sys.stdin.buffer else str(file)
            longest = sizes["httpBodySize"] if openlineage else sizes["reportSize"]
            records = read_records(stream, source, longest, sizes["httpBodySize"])
            records = (_within(record, longest, openlineage) for record in records)
            pending = batches(records, _BATCH, partial(_weight, stream))
            while batch := await anyio.to_thread.run_sync(lambda: next(pending, None), abandon_on_cancel=True):
                try:
                    results = await _apply(submit, batch)
                except Unavailable:
                    note(f"{source}:{batch[0].line}: stopped here. The lines before this one are done")
                    raise
                for record, result in zip(batch, results, strict=True):
                    _tell(record, result, tally, json)
    if not json:
        others = "".join(f", {tally[kind]:,} {kind}" for kind in ("already known", "wrong") if tally[kind])
        say(f"{counted(tally['applied'], 'event' if openlineage else 'report')} applied{others}.")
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


def _within(record: Record, longest: int, openlineage: bool) -> Record:
    """The record, or if it is too large, one that says so."""
    if record.size <= longest:
        return record
    what = "event is larger than limits.httpBodySize" if openlineage else "report is larger than limits.reportSize"
    return record._replace(value=TooLarge(f"the {what} ({longest} bytes). Split it"), size=0)


async def _apply(submit: Callable[[list[Any]], Awaitable[list[Any]]], batch: list[Record]) -> list[Any]:
    """A receipt or an error for each record. A request that is too large to be read applies nothing, and is halved."""
    items = [record.value for record in batch if not isinstance(record.value, BadInput)]
    try:
        results = iter(await submit(items) if items else ())
    except TooLarge as error:
        if len(batch) == 1:
            return [_wrong(error)]
        return await _apply(submit, batch[: len(batch) // 2]) + await _apply(submit, batch[len(batch) // 2 :])
    return [_wrong(record.value) if isinstance(record.value, BadInput) else next(results) for record in batch]


def _wrong(error: BadInput) -> reports.WrongJson:
    return {"error": str(error), "mistakes": []}


def _tell(record: Record, result: Any, tally: Counter[str], json: bool) -> None:
    place = f"{record.source}:{record.line}"
    if "error" in result:
        tally["wrong"] += 1
        errors = record.locate(result.pop("mistakes")) or [f"{place}: {result['error']}"]
    else:
        tally["already known" if result["duplicate"] else "applied"] += 1
        tally["refused"] += len(result["refused"])
        for warning in result.get("warnings", ()):
            note(f"warning: {place}: {warning}")
        errors = [f"{place}: {one['id']} was not written: {one['reason']}" for one in result["refused"]]
    for error in errors:
        note(f"error: {error}")
    if json:
        print_json({"line": record.line, **result})
