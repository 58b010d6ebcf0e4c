"""Opens a ledger under the head's lock, and stores what it gathered. Every change to the catalog passes here."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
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
from assetd.model.batches import in_halves
from assetd.model.errors import AssetdError, TooLarge, result_or_error
from assetd.model.limits import Limits
from assetd.model.links import Job
from assetd.model.reports import Receipt, Report
from assetd.storage import assets, head, jobs, links, names, partitions, results, schemas
from assetd.storage.batcher import Batcher
from assetd.storage.changes import Changes, store
from assetd.storage.database import Database
from assetd.storage.queries import Transaction

T = TypeVar("T")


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
    is_long = sum(len(change.asset_ids) for change in changes) > assets.MANY
    return await tx.in_thread(work) if is_long else work()


class Catalog:
    def __init__(
        self, db: Database, allowed_namespaces: AllowedNamespaces, limits: Limits, events_kept: timedelta | None = None
    ) -> None:
        self.db = db
        self.allowed_namespaces = allowed_namespaces
        self.limits = limits
        self.events_kept = events_kept
        self._batcher: Batcher[Change, Any] = Batcher(self._commit)

    async def report(self, reports: Sequence[Report], actor: Actor) -> list[Receipt | AssetdError]:
        """Applies the reports, and returns a receipt or an error for each once it is committed."""

        async def commit(part: Sequence[Report]) -> Any:
            change = recording(part, actor)
            return await self._batcher.submit(change, len(change.asset_ids) // 2 + 1)

        return await in_halves(reports, commit, on=TooLarge)

    async def change(self, asset_ids: Sequence[str], apply: Callable[[Ledger], T]) -> T:
        """Calls `apply` with a ledger of these assets, and returns its result once that is committed."""
        result: T = await self._batcher.submit(Change(asset_ids, apply))
        return result

    async def _commit(self, changes: list[Change]) -> list[Any]:
        async with self.db.transaction() as tx, self.ledger(tx, changes) as ledger:
            applied = await run_changes(tx, changes, lambda: [result_or_error(one.apply, ledger) for one in changes])
        await self.db.wakeups.notify("events")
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
        await self._store(tx, ledger)

    async def _open(self, tx: Transaction, changes: Sequence[Change]) -> Ledger:
        limit = self.limits.change_size
        keys = {key for change in changes for key in change.asset_ids}
        fingerprints = [fingerprint for change in changes for fingerprint in change.fingerprints]
        executions = {execution for change in changes for execution in change.executions}
        described = {key for change in changes for key in change.described}
        checked = {key for change in changes for key in change.checked}
        outputless = any_failed(pair for change in changes for pair in change.outputless.items())
        before = await head.lock(tx)
        last_outputs = await jobs.last_outputs(tx, outputless) if outputless else {}
        keys.update(*last_outputs.values())
        if not (loaded := await assets.load(tx, keys, fingerprints, executions, limit)):
            raise _too_large(limit)
        counts_names = loaded.assets and len(loaded.names) < len(keys) and any(one.gives_names for one in changes)
        counts = Counter(await names.counts(tx, list(loaded.assets)) if counts_names else ())
        return Ledger(
            now=before.now,
            tenant=self.db.tenant,
            allowed_namespaces=self.allowed_namespaces,
            entries=loaded.assets,
            seen=loaded.receipts,
            event_position=before.event,
            lineage_position=before.lineage,
            bytes_left=limit,
            names=Names(loaded.names, counts, orphans=loaded.orphans),
            schemas=Schemas(await schemas.current(tx, described) if described else {}),
            links=Links(loaded.earlier_reads, last_outputs=last_outputs),
            outcomes=Outcomes(loaded.with_results, *(await results.unsettled(tx, checked) if checked else ())),
        )

    async def _store(self, tx: Transaction, ledger: Ledger) -> None:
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
        if ledger.links.changed_reads:
            await links.store_earlier_reads(tx, ledger.links.changed_reads, ledger.now)
        gathered = Changes(
            head=head.Head(ledger.event_position, ledger.lineage_position, ledger.now),
            deleted=ledger.deleted,
            assets=(ledger.entries[asset_id] for asset_id in ledger.touched),
            events=ledger.events,
            lineage=ledger.lineage,
            received=ledger.received,
            links=ledger.links,
            jobs=ledger.links.jobs,
            fresh_since=ledger.now - min((self.events_kept or timedelta.max) / 50, timedelta(days=1)),
            receipts=ledger.receipts,
            signals=ledger.outcomes.signals,
            size=self.limits.change_size - ledger.bytes_left,
            json=ledger.json,
        )
        await store(tx, gathered)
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
