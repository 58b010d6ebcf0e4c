"""Gives an asset another name or another id, and merges two assets. Each is one transaction, and emits no event."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from assetd.catalog.ledger import Ledger
from assetd.catalog.writer import Catalog, Change
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Asset, StoredAsset
from assetd.model.errors import BadInput, Exists, Locked, NotFound, TooLarge
from assetd.model.names import MOST_NAMES, Dataset, OtherName, is_hashed
from assetd.model.times import iso
from assetd.storage import names, partitions, results
from assetd.storage.queries import Transaction


class Claim(NamedTuple):
    """A key that is to lead to an asset. A dataset's comes with the namespace that its rule gives."""

    key: str
    dataset: Dataset | None = None
    namespace: str | None = None

    def name_of(self, asset_id: str) -> OtherName:
        return OtherName(self.key, asset_id, self.dataset, not (self.dataset and is_hashed(self.key)))


@asynccontextmanager
async def _ledger(catalog: Catalog, *keys: str) -> AsyncIterator[tuple[Transaction, Ledger]]:
    change = Change(keys, lambda ledger: None, described=keys, gives_names=True)
    async with catalog.db.transaction() as tx, catalog.ledger(tx, [change]) as ledger:
        yield tx, ledger
    await catalog.db.wakeups.notify("events")


def _writable(ledger: Ledger, key: str, actor: Actor) -> StoredAsset:
    entry = ledger.find(key, actor)
    ledger.require_right(entry, None, actor)
    return entry


def _require_free(ledger: Ledger, key: str, shown: str, asset_id: str, actor: Actor) -> None:
    """Raises if the key leads to another asset. The name of a deleted one is free."""
    owner = ledger.names.resolve(key)
    if owner == asset_id or owner not in ledger.entries:
        return
    if not actor.sees(ledger.entries[owner].asset["namespace"]):
        raise Exists(f"{shown} belongs to another asset")
    whose = "is another asset" if owner == shown else f"is a name of the asset {owner}"
    raise Exists(f"{shown} {whose}. If the two are one, run `assetd asset merge {owner} {asset_id}`")


async def add_alias(catalog: Catalog, key: str, claims: Sequence[Claim], actor: Actor) -> str:
    """Makes the keys of one name lead to an asset, and gives its id."""
    async with _ledger(catalog, key, *(claim.key for claim in claims)) as (_, ledger):
        entry = _writable(ledger, key, actor)
        asset_id = entry.asset["id"]
        for claim in claims:
            if claim.key == asset_id and not claim.dataset:
                cycle = "" if key == asset_id else f", and {key} is its alias: that would be a cycle"
                raise BadInput(f"{asset_id} is this asset's own id{cycle}. To change the id, use `assetd asset rename`")
            ledger.require_right(entry, claim.namespace, actor)
            _require_free(ledger, claim.key, str(claim.dataset or claim.key), asset_id, actor)
            known = ledger.names.known.get(claim.key)
            kept = known.dataset if known and known.asset_id == asset_id else None
            ledger.names.give(claim.name_of(asset_id)._replace(dataset=claim.dataset or kept), actor)
    return asset_id


async def remove_alias(catalog: Catalog, key: str, other: str, actor: Actor) -> str:
    """Takes an alias from an asset, or a dataset in all its spellings, and gives the asset's id."""
    async with _ledger(catalog, key) as (tx, ledger):
        asset_id = ledger.names.resolve(key)
        if asset_id in ledger.entries or actor.scope is not None:  # A deleted asset keeps its names for a while.
            _writable(ledger, key, actor)
        own = await names.of_asset(tx, asset_id)
        dataset = Dataset.parse(other).canonical() if "/" in other else None
        gone = {
            one.key
            for one in own
            if one.key == other or (one.dataset and (str(one.dataset) == other or one.dataset.canonical() == dataset))
        }
        if asset_id in (*gone, other):
            raise BadInput(f"{other} gives the asset its id. First give it another with `assetd asset rename`")
        if not gone:
            raise NotFound(f"{other} is no name of {asset_id}. `assetd asset show {asset_id}` lists its names")
        await names.remove(tx, gone)
    return asset_id


async def rename(catalog: Catalog, old: str, new: str, actor: Actor) -> str:
    """Changes an asset's id, and gives the id that it had."""
    async with _ledger(catalog, old, new) as (tx, ledger):
        entry = _writable(ledger, old, actor)
        old = entry.asset["id"]
        if new == old:
            raise BadInput(f"{new} is the asset's id already")
        if ledger.has(new) and ledger.names.resolve(new) != old:
            is_id = new in ledger.entries and actor.sees(ledger.entries[new].asset["namespace"])
            advice = f". If the two are one, run `assetd asset merge {old} {new}`" if is_id else ""
            raise Exists(f"{new} belongs to another asset{advice}")
        taken = ledger.names.known.pop(new, None)
        freed = [new] if taken and not (taken.dataset and taken.asset_id == old) else []
        ledger.names.take_id(new, actor)
        await names.remove(tx, freed, ledger.names.forgotten)  # Before the asset's own names get that id.
        ledger.names.forgotten.clear()
        await _move(tx, ledger, old, StoredAsset(entry.asset | {"id": new}, entry.lock, entry.failed, entry.writes))
    return old


async def merge(catalog: Catalog, source: str, into: str, actor: Actor) -> tuple[str, str]:
    """Makes two assets one, and gives the ids that they had."""
    async with _ledger(catalog, source, into) as (tx, ledger):
        gone, kept = _writable(ledger, source, actor), _writable(ledger, into, actor)
        if gone is kept:
            raise BadInput(f"{source} and {into} are the same asset already")
        for entry in (gone, kept):
            if (lock := entry.lock) and lock.until > ledger.now:
                owner = actor.may_know(lock.owner)
                raise Locked(f"{entry.asset['id']} is locked by {owner} until {iso(lock.until)}. Unlock it first")
        asset = _merged(gone.asset, kept.asset)
        failed = max((one.failed for one in (gone, kept) if one.failed), default=None)
        is_failed = failed and iso(failed) > str(asset["updated"])
        newer, older = sorted((gone, kept), key=lambda one: str(one.asset["updated"]), reverse=True)
        merged = StoredAsset(asset, None, failed if is_failed else None, newer.writes or older.writes)
        await _move(tx, ledger, gone.asset["id"], merged)
    return gone.asset["id"], kept.asset["id"]


def _merged(gone: Asset, kept: Asset) -> Asset:
    """The asset that stays keeps what it has, and the other fills its gaps."""
    return kept | {
        "namespace": kept["namespace"] or gone["namespace"],
        "type": gone["type"] if kept["type"] == EXTERNAL else kept["type"],
        "displayName": kept["displayName"] or gone["displayName"],
        "description": kept["description"] or gone["description"],
        "metadata": gone["metadata"] | kept["metadata"],
        "created": min(str(gone["created"]), str(kept["created"])),
        "updated": max(str(gone["updated"]), str(kept["updated"])),
    }


async def _move(tx: Transaction, ledger: Ledger, old: str, entry: StoredAsset) -> None:
    """Puts the entry in the place of the asset `old`, whose id becomes an alias."""
    new = entry.asset["id"]
    own = {one.key: one for asset_id in (old, new) for one in await names.of_asset(tx, asset_id)}
    if len(own.keys() | {old}) > MOST_NAMES:
        raise TooLarge(f"{new} would have more than {MOST_NAMES:,} aliases and spellings. Remove some first")
    await names.move_history(tx, old, new)
    await partitions.move(tx, old, new)
    await results.move(tx, old, new)
    ledger.schemas.move(old, new, ledger.lineage_position + 1)
    ledger.entries[new] = entry
    ledger.touched.add(new)
    ledger.names.given[old] = OtherName(old, new, own[old].dataset if old in own else None, is_alias=True)
