"""Opens a ledger under the head's lock, and stores what it gathered. Every change to the catalog passes here."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from assetd.catalog.ledger import Ledger, LedgerFull
from assetd.catalog.links import Links
from assetd.catalog.names import Names
from assetd.catalog.outcomes import Outcomes
from assetd.catalog.reports import record
from assetd.catalog.rights import AllowedNamespaces
from assetd.catalog.schemas import Schemas
from assetd.model.actors import Actor
from assetd.model.batches import batches, in_halves
from assetd.model.errors import AssetdError, TooLarge, result_or_error
from assetd.model.events import AssetEvent
from assetd.model.limits import Limits
from assetd.model.links import Job
from assetd.model.reports import Receipt, Report
from assetd.storage import assets, copying, head, jobs, links, names, partitions, results, schemas
from assetd.storage.batcher import Batcher
from assetd.storage.changes import WORTH_COPYING, Changes, is_one_statement, store, store_unless_overtaken
from assetd.storage.database import Database
from assetd.storage.queries import Queries, Transaction

T = TypeVar("T")

_REPORTS_IN_A_CHANGE = 25
_MOST_BYTES_UNLOCKED = 256 * 1024


class Change(NamedTuple):
    """Something to do to a ledger, with all that must be loaded for it."""

    asset_ids: Sequence[str]
    apply: Callable[[Ledger], Any]
    """Runs again, on a fresh ledger, if its transaction has to be repeated."""
    fingerprints: Sequence[UUID] = ()
    described: Sequence[str] = ()
    """The assets that it gives columns."""
    executions: Sequence[str] = ()
    gives_names: bool = False
    checked: Sequence[str] = ()
    """The assets that it has checks of."""
    outputless: Mapping[Job, bool] = {}
    """The jobs of its runs that may name no output, each with whether one has failed."""


def any_failed(runs: Iterable[tuple[Job, bool]]) -> dict[Job, bool]:
    """For each job, whether one of these runs of it has failed."""
    return dict(sorted(runs, key=lambda run: run[1]))


def recording(reports: Sequence[Report], actor: Actor) -> Change:
    """The change that records these reports. It gives a receipt or an error for each."""

    def apply(ledger: Ledger) -> list[Receipt | AssetdError]:
        return [result_or_error(record, ledger, report, actor) for report in reports]

    return Change(
        [asset_id for report in reports for asset_id in report.asset_ids()],
        apply,
        [key for report in reports for key in (report.fingerprint, report.refusal_mark) if key],
        [schema.asset for report in reports for schema in report.schemas],
        [execution for report in reports if (execution := report.execution)],
        checked=[check.asset for report in reports for check in report.checks],
        outputless=any_failed((one.job, one.state == "FAILED") for one in reports if not one.outputs),
    )


async def run_changes(tx: Transaction, changes: Sequence[Change], work: Callable[[], T]) -> T:
    """Runs the work that applies these changes to their ledger: in a thread, if they name many assets."""
    return await tx.in_thread(work) if _size(changes) > assets.MANY else work()


def _size(changes: Iterable[Change]) -> int:
    return sum(len(change.asset_ids) for change in changes)


def _apply(changes: Sequence[Change], ledger: Ledger) -> list[Any]:
    return [result_or_error(one.apply, ledger) for one in changes]


class Catalog:
    def __init__(
        self, db: Database, allowed_namespaces: AllowedNamespaces, limits: Limits, events_kept: timedelta | None = None
    ) -> None:
        self.db = db
        self.allowed_namespaces = allowed_namespaces
        self.limits = limits
        self.events_kept = events_kept
        self._batcher: Batcher[Sequence[Change], list[Any]] = Batcher(self._commit)
        self._not_merging = asyncio.Event()
        self._not_merging.set()

    async def report(self, reports: Sequence[Report], actor: Actor) -> list[Receipt | AssetdError]:
        """Applies the reports, and returns a receipt or an error for each once it is committed."""

        async def commit(part: Sequence[Report]) -> list[Receipt | AssetdError]:
            changes = [recording(some, actor) for some in batches(part, _REPORTS_IN_A_CHANGE)]
            return [one for some in await self._batcher.submit(changes, _size(changes) // 2 + 1) for one in some]

        return await in_halves(reports, commit, on=TooLarge)

    async def change(self, asset_ids: Sequence[str], apply: Callable[[Ledger], T]) -> T:
        """Calls `apply` with a ledger of these assets, and returns its result once that is committed."""
        results: list[T | AssetdError] = await self._batcher.submit([Change(asset_ids, apply)])
        if isinstance(result := results[0], AssetdError):
            raise result
        return result

    async def give_way(self) -> None:
        """A pause in the work on later reports. It lasts while a batch is merged, since every writer waits for that."""
        await asyncio.sleep(0)
        await self._not_merging.wait()

    async def _commit(self, submitted: list[Sequence[Change]]) -> list[list[Any]]:
        changes = [change for some in submitted for change in some]
        if (applied := await self._commit_unlocked(changes)) is None:
            async with self.db.transaction() as tx, self.ledger(tx, changes) as ledger:
                if WORTH_COPYING <= _size(changes) <= assets.MANY:
                    applied = await self._apply_while_storing(tx, changes, ledger)
                else:
                    applied = await run_changes(tx, changes, lambda: _apply(changes, ledger))
        await self.db.wakeups.notify("events")
        in_order = iter(applied)
        return [[next(in_order) for _ in some] for some in submitted]

    async def _commit_unlocked(self, changes: Sequence[Change]) -> list[Any] | None:
        """Commits a few plain changes in two round trips: it loads with no lock, and stores if nobody came between.

        None says that it has stored nothing, and that they must take the lock.
        """
        if _size(changes) >= WORTH_COPYING or any(one.described or one.checked or one.outputless for one in changes):
            return None
        room = min(self.limits.change_size, _MOST_BYTES_UNLOCKED)
        loaded = await _load(self.db, changes, room)
        if not (loaded and loaded.last_change):
            return None
        ledger = self._ledger_of(loaded, room)
        try:
            applied = _apply(changes, ledger)
        except LedgerFull:
            return None
        gathered = self._gathered(ledger, room)
        if _has_rows_beforehand(ledger) or not is_one_statement(gathered):
            return None
        if not _has_rows_afterwards(ledger):
            return applied if await store_unless_overtaken(self.db, gathered, loaded.last_change) else None
        async with self.db.transaction() as tx:
            if not await store_unless_overtaken(tx, gathered, loaded.last_change):
                return None
            await _store_afterwards(tx, ledger)
        return applied

    async def _apply_while_storing(self, tx: Transaction, changes: Sequence[Change], ledger: Ledger) -> list[Any]:
        """Applies each change while the server stores the events of those before. If it raises, roll back."""
        applied = []

        def events() -> Iterator[AssetEvent]:
            for change in changes:
                applied.append(result_or_error(change.apply, ledger))
                yield from ledger.events[ledger.stored_events :]
                ledger.stored_events = len(ledger.events)
            self._not_merging.set()

        self._not_merging.clear()
        try:
            await copying.events(tx, events(), ledger.now, ledger.json)
        finally:
            self._not_merging.set()
        return applied

    @asynccontextmanager
    async def ledger(self, tx: Transaction, changes: Sequence[Change]) -> AsyncIterator[Ledger]:
        """Opens a ledger of all that the changes name, for the caller to apply them to, and stores it afterwards.

        If it raises TooLarge, it has written nothing.
        """
        ledger = await self._open(tx, changes)
        try:
            yield ledger
        except LedgerFull:
            raise _too_large(self.limits.change_size) from None
        await _store_beforehand(tx, ledger)
        await store(tx, self._gathered(ledger, self.limits.change_size))
        await _store_afterwards(tx, ledger)

    async def _open(self, tx: Transaction, changes: Sequence[Change]) -> Ledger:
        limit = self.limits.change_size
        described = {key for change in changes for key in change.described}
        checked = {key for change in changes for key in change.checked}
        outputless = any_failed(pair for change in changes for pair in change.outputless.items())
        await head.lock(tx)
        last_outputs = await jobs.last_outputs(tx, outputless) if outputless else {}
        if not (loaded := await _load(tx, changes, limit, *last_outputs.values())):
            raise _too_large(limit)
        ledger = self._ledger_of(loaded, limit)
        ledger.links.last_outputs = last_outputs
        may_give_names = loaded.assets and any(one.gives_names for one in changes)
        if may_give_names and any(key not in loaded.names for one in changes for key in one.asset_ids):
            ledger.names.counts = Counter(await names.counts(tx, list(loaded.assets)))
        if described:
            ledger.schemas = Schemas(await schemas.current(tx, described))
        if checked:
            ledger.outcomes = Outcomes(loaded.with_results, *await results.unsettled(tx, checked))
        return ledger

    def _ledger_of(self, loaded: assets.Loaded, room: int) -> Ledger:
        return Ledger(
            now=loaded.head.now,
            tenant=self.db.tenant,
            allowed_namespaces=self.allowed_namespaces,
            entries=loaded.assets,
            seen=loaded.receipts,
            event_position=loaded.head.event,
            lineage_position=loaded.head.lineage,
            bytes_left=room,
            names=Names(loaded.names, orphans=loaded.orphans),
            links=Links(loaded.earlier_reads),
            outcomes=Outcomes(loaded.with_results),
        )

    def _gathered(self, ledger: Ledger, room: int) -> Changes:
        return Changes(
            head=head.Head(ledger.event_position, ledger.lineage_position, ledger.now),
            deleted=ledger.deleted,
            assets=[ledger.entries[asset_id] for asset_id in ledger.touched],
            events=ledger.events[ledger.stored_events :],
            lineage=ledger.lineage,
            received=ledger.received,
            links=list(ledger.links),
            jobs=ledger.links.jobs,
            fresh_since=ledger.now - min((self.events_kept or timedelta.max) / 50, timedelta(days=1)),
            receipts=ledger.receipts,
            signals=ledger.outcomes.signals,
            size=room - ledger.bytes_left,
            json=ledger.json,
        )


async def _load(db: Queries, changes: Sequence[Change], room: int, *more_ids: Sequence[str]) -> assets.Loaded | None:
    keys = set[str]().union(*(change.asset_ids for change in changes), *more_ids)
    fingerprints = [fingerprint for change in changes for fingerprint in change.fingerprints]
    executions = {execution for change in changes for execution in change.executions}
    return await assets.load(db, keys, fingerprints, executions, room)


def _has_rows_beforehand(ledger: Ledger) -> bool:
    named = ledger.names.removed or ledger.names.forgotten or ledger.names.given or ledger.names.shared
    return bool(named or ledger.schemas.ended or ledger.links.rewrites)


async def _store_beforehand(tx: Transaction, ledger: Ledger) -> None:
    """Stores what `store` must find, since it may delete the asset."""
    if ledger.names.removed or ledger.names.forgotten:
        await names.remove(tx, ledger.names.removed, ledger.names.forgotten)
    if ledger.names.given or ledger.names.shared:
        await names.store(tx, list(ledger.names.given.values()), list(ledger.names.shared))
    for name in ledger.names.given.values():  # What a group waits for may turn out to be there.
        ledger.outcomes.signal(name.key, ledger.event_position)
        ledger.outcomes.signal(name.asset_id, ledger.event_position)
    if ledger.schemas.ended:
        await schemas.store(tx, ledger.schemas.ended, list(ledger.schemas.added()))
    if ledger.links.rewrites:
        await links.store_rewrites(tx, ledger.links.rewrites, ledger.now)


def _has_rows_afterwards(ledger: Ledger) -> bool:
    outcomes = ledger.outcomes
    return bool(ledger.links.changed_reads or outcomes.partitions or outcomes.changes or outcomes.deferred)


async def _store_afterwards(tx: Transaction, ledger: Ledger) -> None:
    if ledger.links.changed_reads:
        await links.store_earlier_reads(tx, ledger.links.changed_reads, ledger.now)
    if ledger.outcomes.partitions:
        await partitions.store(tx, ledger.outcomes.partitions, ledger.now)
    if ledger.outcomes.changes:
        await results.store(tx, ledger.outcomes.changes, ledger.now)
    if ledger.outcomes.deferred:
        await results.defer(tx, ledger.outcomes.deferred)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"the assets, as stored and once for each event, are larger than limits.changeSize ({limit} bytes). "
        "Name fewer at once, or keep less in their metadata"
    )
