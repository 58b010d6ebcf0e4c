"""Opens a ledger, applies changes to it, and commits it. Every change to the catalog passes here.

A change holds the head's lock from loading to storing. Only a few plain ones first try without: see `_commit_unlocked`.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from assetd.catalog import storing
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
from assetd.storage import assets, copying, head, jobs, names, results, schemas
from assetd.storage.batcher import Batcher
from assetd.storage.changes import WORTH_COPYING
from assetd.storage.database import Database
from assetd.storage.queries import Queries, Transaction

T = TypeVar("T")

_REPORTS_IN_A_CHANGE = 25
"""A batch is cut into changes, so that the server can store the events of one while the next is applied."""
_MOST_BYTES_UNLOCKED = 256 * 1024
"""More is too much work to risk doing twice."""


class Change(NamedTuple):
    """Something to do to a ledger, with all that must be loaded for it."""

    asset_ids: Sequence[str]
    apply: Callable[[Ledger], Any]
    """It may run more than once, each time on a fresh ledger, so it must change nothing else."""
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


def _are_few_and_plain(changes: Sequence[Change]) -> bool:
    """Whether they name few assets, and `_load` alone gives all that they need."""
    needs_more = any(one.described or one.checked or one.outputless or one.gives_names for one in changes)
    return _size(changes) < WORTH_COPYING and not needs_more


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
        applied = await self._commit_unlocked(changes) if _are_few_and_plain(changes) else None
        if applied is None:
            applied = await self._commit_locked(changes)
        await self.db.wakeups.notify("events")
        in_order = iter(applied)
        return [[next(in_order) for _ in some] for some in submitted]

    async def _commit_unlocked(self, changes: Sequence[Change]) -> list[Any] | None:
        """Loads with no lock, and stores unless another writer came between. That saves most of the round trips.

        None says that it has stored nothing, and that the changes must take the lock.
        """
        room = min(self.limits.change_size, _MOST_BYTES_UNLOCKED)
        loaded = await _load(self.db, changes, room)
        if not (loaded and loaded.last_change):
            return None
        ledger = self._ledger_of(loaded, room)
        try:
            applied = _apply(changes, ledger)
        except LedgerFull:
            return None
        # Even a duplicate or a refusal is stored: only that proves that it was judged by what still holds.
        is_stored = await storing.store_unless_overtaken(self.db, ledger, self.events_kept, loaded.last_change)
        return applied if is_stored else None

    async def _commit_locked(self, changes: Sequence[Change]) -> list[Any]:
        async with self.db.transaction() as tx, self.ledger(tx, changes) as ledger:
            if WORTH_COPYING <= _size(changes) <= assets.MANY:
                return await self._apply_while_storing(tx, changes, ledger)
            return await run_changes(tx, changes, lambda: _apply(changes, ledger))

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

        If it raises TooLarge, it has written nothing, so the transaction may go on.
        """
        ledger = await self._open(tx, changes)
        try:
            yield ledger
        except LedgerFull:
            raise _too_large(self.limits.change_size) from None
        await storing.store(tx, ledger, self.events_kept)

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


async def _load(db: Queries, changes: Sequence[Change], room: int, *more_ids: Sequence[str]) -> assets.Loaded | None:
    keys = set[str]().union(*(change.asset_ids for change in changes), *more_ids)
    fingerprints = [fingerprint for change in changes for fingerprint in change.fingerprints]
    executions = {execution for change in changes for execution in change.executions}
    return await assets.load(db, keys, fingerprints, executions, room)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"the assets, as stored and once for each event, are larger than limits.changeSize ({limit} bytes). "
        "Name fewer at once, or keep less in their metadata"
    )
