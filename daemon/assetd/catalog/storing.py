"""Stores what a ledger has gathered. `storage.changes` takes the common rows, and the rarer ones go around that."""

from datetime import datetime, timedelta

from assetd.catalog.ledger import Ledger
from assetd.storage import changes, links, names, partitions, results, schemas
from assetd.storage.changes import Changes
from assetd.storage.database import Database
from assetd.storage.head import Head
from assetd.storage.queries import Transaction


async def store(tx: Transaction, ledger: Ledger, events_kept: timedelta | None) -> None:
    """Stores a ledger that was loaded under the head's lock."""
    await _store_beforehand(tx, ledger)
    await changes.store(tx, _gathered(ledger, events_kept))
    await _store_afterwards(tx, ledger)


async def store_unless_overtaken(
    db: Database, ledger: Ledger, events_kept: timedelta | None, last_change: datetime
) -> bool:
    """Commits a ledger that was loaded with no lock, and says whether it did.

    It does not if another writer has come between, or if the statement that finds that out could not be its first.
    """
    gathered = _gathered(ledger, events_kept)
    if _has_rows_beforehand(ledger) or not changes.is_one_statement(gathered):
        return False
    if not _has_rows_afterwards(ledger):
        return await changes.store_unless_overtaken(db, gathered, last_change)
    async with db.transaction() as tx:
        if is_stored := await changes.store_unless_overtaken(tx, gathered, last_change):
            await _store_afterwards(tx, ledger)
    return is_stored


def _gathered(ledger: Ledger, events_kept: timedelta | None) -> Changes:
    return Changes(
        head=Head(ledger.event_position, ledger.lineage_position, ledger.now),
        deleted=ledger.deleted,
        assets=[ledger.entries[asset_id] for asset_id in ledger.touched],
        events=ledger.events[ledger.stored_events :],
        lineage=ledger.lineage,
        received=ledger.received,
        links=list(ledger.links),
        jobs=ledger.links.jobs,
        fresh_since=ledger.now - min((events_kept or timedelta.max) / 50, timedelta(days=1)),
        receipts=ledger.receipts,
        signals=ledger.outcomes.signals,
        size=ledger.size,
        json=ledger.json,
    )


def _has_rows_beforehand(ledger: Ledger) -> bool:
    named = ledger.names.removed or ledger.names.forgotten or ledger.names.given or ledger.names.shared
    return bool(named or ledger.schemas.ended or ledger.links.rewrites)


async def _store_beforehand(tx: Transaction, ledger: Ledger) -> None:
    """Stores what `changes.store` must find, since it may delete the asset."""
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
