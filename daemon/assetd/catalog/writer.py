"""Opens a ledger under the head's lock, and stores what it gathered. Every change to the catalog passes here."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import anyio
import orjson

from assetd.catalog.ledger import Entry, Ledger, Overfull
from assetd.model.actors import Actor
from assetd.model.assets import Lock
from assetd.model.errors import AssetdError, TooLarge
from assetd.model.limits import MIB, Limits
from assetd.model.problems import MISTAKES_TOLD
from assetd.model.reports import Receipt, Report, parse_report
from assetd.model.values import Json, dumps
from assetd.storage import assets as sql
from assetd.storage.batcher import Batcher
from assetd.storage.connection import Connection, Row, columns
from assetd.storage.database import Database

T = TypeVar("T")
Item = TypeVar("Item")

_PIECE = 200
_MANY_ASSETS = 4000
_LARGE_CHANGE = 4 * MIB
_COPY_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})
_threads = ThreadPoolExecutor()
"""Work that holds a lock must not queue for the loop's threads."""
LARGE_REPORT = 64 * 1024
"""A report of more bytes is validated in a thread."""


class Change(NamedTuple):
    asset_ids: Sequence[str]
    apply: Callable[[Ledger], Any]
    """Runs again, on a fresh ledger, if its transaction has to be repeated."""
    fingerprints: Sequence[UUID] = ()


def recording(reports: Sequence[Report], actor: Actor) -> Change:
    """Gives a receipt or an error for each report."""

    def apply(ledger: Ledger) -> list[Receipt | AssetdError]:
        return [attempt(ledger.record, report, actor) for report in reports]

    asset_ids = [declared.id for report in reports for declared in (*report.inputs, *report.outputs)]
    return Change(asset_ids, apply, [fingerprint for report in reports if (fingerprint := report.fingerprint)])


def attempt(change: Callable[..., T], *arguments: Any) -> T | AssetdError:
    try:
        return change(*arguments)
    except AssetdError as error:
        error.__context__ = None  # It is kept until the answer, and would keep every frame and its input alive.
        return error.with_traceback(None)


async def aside(connection: Connection, work: Callable[[], T]) -> T:
    """Does long work in a thread, inside a transaction. The server would end one that fell silent meanwhile."""
    working = asyncio.get_running_loop().run_in_executor(_threads, work)
    try:
        while not (await asyncio.wait([working], timeout=1))[0]:
            await connection.execute("SELECT")
        return working.result()
    finally:
        working.cancel()


async def merging(connection: Connection, changes: Sequence[Change], work: Callable[[], T]) -> T:
    """Does the work that applies these changes to their ledger: aside, if it would hold up the event loop."""
    is_long = sum(len(change.asset_ids) for change in changes) > _MANY_ASSETS
    return await aside(connection, work) if is_long else work()


async def in_parts(
    items: Sequence[Item], commit: Callable[[Sequence[Item]], Awaitable[Sequence[T]]]
) -> list[T | AssetdError]:
    """Halves what is too large for one transaction. An item that is too large alone gets that error."""
    try:
        return list(await commit(items)) if items else []
    except TooLarge as error:
        if len(items) == 1:
            return [error]
    half = len(items) // 2
    return await in_parts(items[:half], commit) + await in_parts(items[half:], commit)


class Catalog:
    def __init__(self, db: Database, allowed_namespaces: Mapping[str, Sequence[str]], limits: Limits) -> None:
        self.db = db
        self.allowed_namespaces = allowed_namespaces
        self.limits = limits
        self._batcher: Batcher[Change, Any] = Batcher(self._commit)

    async def report(self, reports: Sequence[Report], actor: Actor) -> list[Receipt | AssetdError]:
        async def commit(part: Sequence[Report]) -> Any:
            change = recording(part, actor)
            return await self._batcher.submit(change, len(change.asset_ids) // 2 + 1)

        return await in_parts(reports, commit)

    async def receive(
        self, given: Iterable[tuple[Any, int]], actor: Actor, mistakes: int = MISTAKES_TOLD
    ) -> list[Receipt | AssetdError]:
        """Like `report`, for values that are yet to be validated, each with its size."""
        return await self.report_valid(await self.parse(given, mistakes), actor)

    async def parse(self, given: Iterable[tuple[Any, int]], mistakes: int) -> list[Report | AssetdError]:
        """A report for each value, or an error that tells up to that many of its mistakes."""
        parsed = []
        for value, size in given:
            parse = partial(attempt, parse_report, value, size, self.limits, mistakes)
            parsed.append(await asyncio.to_thread(parse) if size > LARGE_REPORT else parse())
            if len(parsed) % 16 == 0 or size > 4096:  # Whoever holds the head's lock must not wait for this.
                await anyio.lowlevel.checkpoint()
        return parsed

    async def report_valid(self, parsed: Sequence[Report | AssetdError], actor: Actor) -> list[Receipt | AssetdError]:
        """Like `report`. An error keeps its place among the results."""
        reports = [one for one in parsed if isinstance(one, Report)]
        results = iter(await self.report(reports, actor))
        return [next(results) if isinstance(one, Report) else one for one in parsed]

    async def change(self, asset_ids: Sequence[str], apply: Callable[[Ledger], T]) -> T:
        result: T = await self._batcher.submit(Change(asset_ids, apply))
        return result

    async def _commit(self, changes: list[Change]) -> list[Any]:
        async with self.db.transaction() as connection, self.ledger(connection, changes) as ledger:
            results = await merging(connection, changes, lambda: [attempt(change.apply, ledger) for change in changes])
        await self.db.wakeups.notify("events")
        return results

    @asynccontextmanager
    async def ledger(self, connection: Connection, changes: Sequence[Change]) -> AsyncIterator[Ledger]:
        """For use inside a transaction. The ledger holds all that the changes name; the caller applies them.

        It raises TooLarge before it has written anything.
        """
        room = self.limits.change_size
        [head] = await connection.fetch(sql.LOCK_HEAD)
        rows = await connection.fetch(sql.READ, {asset_id for change in changes for asset_id in change.asset_ids}, room)
        if rows and rows[0]["body"] is None:
            raise _too_large(room)
        fingerprints = [fingerprint for change in changes for fingerprint in change.fingerprints]
        seen = await connection.fetch(sql.SEEN, fingerprints) if fingerprints else []
        ledger = Ledger(
            now=head["now"],
            tenant=self.db.tenant,
            allowed_namespaces=self.allowed_namespaces,
            entries=await merging(connection, changes, partial(_entries, rows)),
            seen={row["fingerprint"] for row in seen},
            event_position=head["event"],
            lineage_position=head["lineage"],
            room=room,
        )
        del rows
        try:
            yield ledger
        except Overfull:
            raise _too_large(room) from None
        if ledger.deleted:
            await connection.execute(sql.DELETE, ledger.deleted)
        if room - ledger.room > _LARGE_CHANGE:
            await connection.copy_to_table(
                "lineage_events", schema_name="assetd", columns=sql.LINEAGE_COLUMNS, source=_lineage_rows(ledger)
            )
            ledger.lineage.clear()
        await connection.executemany(sql.WRITE, _pieces(ledger))


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"the assets, as stored and once for each event, are larger than limits.changeSize ({limit} bytes). "
        "Name fewer at once, or keep less in their metadata"
    )


def _entry(row: Row) -> Entry:
    lock = Lock(row["lock_owner"], row["lock_until"], row["lock_ttl"]) if row["lock_owner"] else None
    return Entry(row["body"], lock, row["failed"])


def _entries(rows: list[Row]) -> dict[str, Entry]:
    shared: dict[str | None, str | None] = {}
    for row in rows if len(rows) > _MANY_ASSETS else ():  # Small assets are mostly the same few texts.
        for name in ("namespace", "type", "created", "updated", "tenantId"):
            row["body"][name] = shared.setdefault(row["body"][name], row["body"][name])
    return {row["body"]["id"]: _entry(row) for row in rows}


async def _lineage_rows(ledger: Ledger) -> AsyncIterator[bytes]:
    """The lineage events as COPY reads them. As an argument, one of many MiB would be in memory four times."""
    text = bytearray()
    for event in ledger.lineage:
        for name in ("position", "timestamp", "namespace", "flowId", "taskId"):
            text += str(event[name]).translate(_COPY_ESCAPES).encode() + b"\t"
        for part in _json_parts(event):
            text += part.replace(b"\\", b"\\\\")
            if len(text) > MIB // 4:
                yield bytes(text)
                text.clear()
                await anyio.lowlevel.checkpoint()
        text += b"\n"
    yield bytes(text)


def _json_parts(event: Json) -> Iterator[bytes]:
    for index, (key, value) in enumerate(event.items()):
        yield b"%s%s:" % (b"," if index else b"{", orjson.dumps(key))
        if isinstance(value, list) and value:
            yield from (b"%s%s" % (b"," if n else b"[", orjson.dumps(item)) for n, item in enumerate(value))
            yield b"]"
        else:
            yield dumps(value).encode()
    yield b"}"


def _pieces(ledger: Ledger) -> Iterator[tuple[Any, ...]]:
    """The arguments of WRITE, a few hundred rows at a time. PostgreSQL stores one piece while the next is encoded."""
    json = ledger.json
    entries = ((ledger.entries[asset_id].asset, ledger.entries[asset_id]) for asset_id in ledger.touched)
    assets = (
        (a["id"], a["namespace"], a["type"], a["updated"], json(a), entry.failed, *(entry.lock or (None, None, None)))
        for a, entry in entries
    )
    events = (
        (
            event.position,
            event.kind,
            event.asset["id"],
            json(event.asset),
            None if event.cause.origin is ledger.now else event.cause.origin,
            dumps(event.cause.chain) if event.cause.chain else None,
            dumps(event.changed) if event.changed else None,
            event.quiet,
            event.lineage,
            event.output,
        )
        for event in ledger.events
    )
    lineage = ((e["position"], e["namespace"], e["flowId"], e["taskId"], dumps(e)) for e in ledger.lineage)
    links = (link for of_asset in ledger.links.values() for link in set(of_asset))
    tables = ((assets, 9), (events, 10), (lineage, 5), (links, 5), (zip(ledger.receipts), 1))
    while any(arrays := [array for rows, width in tables for array in columns(islice(rows, _PIECE), width)]):
        yield ledger.event_position, ledger.lineage_position, ledger.now, *arrays
