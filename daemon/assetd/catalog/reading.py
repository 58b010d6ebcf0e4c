"""Reads assets, their events and their usage."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime

from assetd.model.actors import Actor
from assetd.model.assets import Asset
from assetd.model.errors import NotFound
from assetd.model.filters import AssetFilter
from assetd.model.times import iso
from assetd.model.values import Json, storable
from assetd.storage import assets, events
from assetd.storage.database import Database

ANYONE = Actor()
_USAGE_FIELDS = ("namespace", "flowId", "flowRevision", "executionId", "taskId", "taskRunId", "state")


async def show(db: Database, asset_id: str, actor: Actor = ANYONE) -> Json:
    """An asset with its lock and its last failure."""
    stored = await assets.find(db, storable(asset_id))
    if not stored or not actor.sees(stored.asset["namespace"]):
        raise NotFound(f"there is no asset {asset_id}")
    lock = stored.lock and {"owner": stored.lock.owner, "lockedUntil": iso(stored.lock.until)}
    return {**stored.asset, "lock": lock, "lastFailure": stored.failed and iso(stored.failed)}


async def scan(
    db: Database, wanted: AssetFilter, types: Sequence[str] = (), updated_by: datetime | None = None, after: str = ""
) -> AsyncIterator[Asset]:
    """The assets that pass the filter, in id order, a page at a time."""
    types = [wanted.asset_type] if wanted.asset_type else types
    while page := await assets.page(
        db, after=after, asset_id=wanted.asset_id, namespace=wanted.namespace, types=types, updated_by=updated_by
    ):
        for asset in filter(wanted.accepts, page):
            yield asset
        after = page[-1]["id"]


async def usages(db: Database, asset_id: str | None, actor: Actor = ANYONE) -> AsyncIterator[Json]:
    """The task runs that read or wrote the asset, or any asset, newest first."""
    before = 2**63 - 1
    while page := await events.usages(db, asset_id, before):
        for one in page:
            if actor.sees(one.namespace) and actor.sees(one.run["namespace"]):
                usage = {"assetId": one.asset_id, "direction": "OUTPUT" if one.output else "INPUT"}
                yield usage | {name: one.run[name] for name in _USAGE_FIELDS} | {"created": iso(one.time)}
        before = page[-1].position
