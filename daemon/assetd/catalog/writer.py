"""Opens a ledger under the head's lock, and stores what it gathered. Every change to the catalog passes here."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from assetd.catalog.ledger import Ledger, LedgerFull
from assetd.model.actors import Actor
from assetd.model.batches import in_halves
from assetd.model.errors import AssetdError, TooLarge, result_or_error
from assetd.model.limits import Limits
from assetd.model.reports import Receipt, Report
from assetd.storage import assets, head
from assetd.storage.batcher import Batcher
from assetd.storage.changes import Changes, known_receipts, store
from assetd.storage.database import Database
from assetd.storage.queries import Transaction

T = TypeVar("T")


class Change(NamedTuple):
    """Something to do to a ledger, with the assets and the receipts that must be loaded for it."""

    asset_ids: Sequence[str]
    apply: Callable[[Ledger], Any]
    """Runs again, on a fresh ledger, if its transaction has to be repeated."""
    fingerprints: Sequence[UUID] = ()


def recording(reports: Sequence[Report], actor: Actor) -> Change:
    """The change that records these reports. It gives a receipt or an error for each."""

    def apply(ledger: Ledger) -> list[Receipt | AssetdError]:
        return [result_or_error(ledger.record, report, actor) for report in reports]

    asset_ids = [declared.id for report in reports for declared in (*report.inputs, *report.outputs)]
    return Change(asset_ids, apply, [fingerprint for report in reports if (fingerprint := report.fingerprint)])


async def run_changes(tx: Transaction, changes: Sequence[Change], work: Callable[[], T]) -> T:
    """Runs the work that applies these changes to their ledger: in a thread, if they name many assets."""
    is_long = sum(len(change.asset_ids) for change in changes) > assets.MANY
    return await tx.in_thread(work) if is_long else work()


class Catalog:
    def __init__(self, db: Database, allowed_namespaces: Mapping[str, Sequence[str]], limits: Limits) -> None:
        self.db = db
        self.allowed_namespaces = allowed_namespaces
        self.limits = limits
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
            results = await run_changes(tx, changes, lambda: [result_or_error(one.apply, ledger) for one in changes])
        await self.db.wakeups.notify("events")
        return results

    @asynccontextmanager
    async def ledger(self, tx: Transaction, changes: Sequence[Change]) -> AsyncIterator[Ledger]:
        """Opens a ledger of all that the changes name, for the caller to apply them to, and stores it afterwards.

        If it raises TooLarge, it has written nothing.
        """
        limit = self.limits.change_size
        before = await head.lock(tx)
        entries = await assets.load(tx, {asset_id for change in changes for asset_id in change.asset_ids}, limit)
        if entries is None:
            raise _too_large(limit)
        ledger = Ledger(
            now=before.now,
            tenant=self.db.tenant,
            allowed_namespaces=self.allowed_namespaces,
            entries=entries,
            seen=await known_receipts(tx, [fingerprint for change in changes for fingerprint in change.fingerprints]),
            event_position=before.event,
            lineage_position=before.lineage,
            bytes_left=limit,
        )
        try:
            yield ledger
        except LedgerFull:
            raise _too_large(limit) from None
        gathered = Changes(
            head=head.Head(ledger.event_position, ledger.lineage_position, ledger.now),
            deleted=ledger.deleted,
            assets=(ledger.entries[asset_id] for asset_id in ledger.touched),
            events=ledger.events,
            lineage=ledger.lineage,
            links=(link for of_asset in ledger.links.values() for link in set(of_asset)),
            receipts=ledger.receipts,
            size=limit - ledger.bytes_left,
            json=ledger.json,
        )
        await store(tx, gathered)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"the assets, as stored and once for each event, are larger than limits.changeSize ({limit} bytes). "
        "Name fewer at once, or keep less in their metadata"
    )
