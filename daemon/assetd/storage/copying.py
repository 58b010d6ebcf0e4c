"""Writes many asset events or lineage events through COPY, which costs both sides far less than arrays do."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import anyio
import orjson

from assetd.model.assets import Asset
from assetd.model.events import AssetEvent
from assetd.model.times import iso
from assetd.model.values import Json, dumps
from assetd.storage.queries import Transaction

_PIECE = 64 * 1024
"""The server stores this much while the next piece is made."""
_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})
_EVENT_COLUMNS = "position kind time asset_id asset origin chain changed quiet lineage output details run"
_BOOLEANS = {None: "", True: "t", False: "f"}


async def events(tx: Transaction, made: Iterable[AssetEvent], now: datetime, json: Callable[[Asset], str]) -> None:
    """Stores the events of one transaction. They may still be in the making: it takes each only when it is needed."""
    await _copy(tx, "asset_events", _EVENT_COLUMNS.split(), _event_lines(made, now, json))


def _event_lines(made: Iterable[AssetEvent], now: datetime, json: Callable[[Asset], str]) -> Iterator[bytes]:
    # JSON and ids hold no tab and no line break. Events that follow each other mostly share their cause and their run.
    time = iso(now)
    cause, caused, run, run_text = None, "", None, ""
    for event in made:
        if event.cause is not cause:
            cause = event.cause
            caused = f"{iso(cause.origin)}\t{dumps(cause.chain) if cause.chain else ''}"
        if event.run is not run:
            run, run_text = event.run, dumps(event.run.stored()) if event.run else ""
        line = (
            f"{event.position}\t{event.kind}\t{time}\t{event.asset['id']}\t{json(event.asset)}\t{caused}\t"
            f"{dumps(event.changed) if event.changed else ''}\t{_BOOLEANS[event.quiet]}\t{event.lineage or ''}\t"
            f"{_BOOLEANS[event.output]}\t{details(event) or ''}\t{run_text}\n"
        )
        yield line.replace("\\", "\\\\").encode()


def details(event: AssetEvent) -> str | None:
    """The JSON of the fields that have no column of their own."""
    if event.schema_change or event.partitions or event.checks:
        more = {"schemaChange": event.schema_change, "partitions": event.partitions, "checks": event.checks}
        return dumps({"unchanged": event.unchanged, **{name: value for name, value in more.items() if value}})
    return dumps({"unchanged": event.unchanged}) if event.unchanged else None


async def lineage(tx: Transaction, made: Sequence[Json], received: Mapping[int, bool], *, is_large: bool) -> None:
    """Stores lineage events. Large ones are encoded an asset at a time, so that their text is never in memory whole."""
    columns = ("position", "time", "namespace", "flow_id", "task_id", "received", "body")
    await _copy(tx, "lineage_events", columns, _lineage_lines(made, received, is_large))


def _lineage_lines(made: Sequence[Json], received: Mapping[int, bool], is_large: bool) -> Iterator[bytes]:
    for event in made:
        yield (
            f"{event['position']}\t{event['timestamp']}\t{event['namespace']}\t{_escaped(event['flowId'])}\t"
            f"{_escaped(event['taskId'])}\t{_BOOLEANS[received.get(event['position'])]}\t"
        ).encode()
        for part in _json_parts(event) if is_large else (orjson.dumps(event, option=orjson.OPT_UTC_Z),):
            yield part.replace(b"\\", b"\\\\")
        yield b"\n"


def _escaped(name: str) -> str:
    return name if name.isprintable() and "\\" not in name else name.translate(_ESCAPES)


def _json_parts(event: Json) -> Iterator[bytes]:
    for index, (key, value) in enumerate(event.items()):
        yield b"%s%s:" % (b"," if index else b"{", orjson.dumps(key))
        if isinstance(value, list) and value:
            yield from (b"%s%s" % (b"," if n else b"[", orjson.dumps(item)) for n, item in enumerate(value))
            yield b"]"
        else:
            yield dumps(value).encode()
    yield b"}"


async def _copy(tx: Transaction, table: str, columns: Sequence[str], text: Iterable[bytes]) -> None:
    """Sends the text in pieces. If making it fails, the COPY is ended first, and the caller must roll back.

    The driver would have the server cancel it, and that request might reach a later statement.
    """
    failures: list[Exception] = []

    async def pieces() -> AsyncIterator[bytes]:
        piece = bytearray()
        try:
            for part in text:
                piece += part
                if len(piece) > _PIECE:
                    yield bytes(piece)
                    piece.clear()
                    await anyio.lowlevel.checkpoint()
        except Exception as error:
            failures.append(error)
        yield bytes(piece)

    await tx.copy(table, columns, pieces())
    if failures:
        raise failures.pop()
