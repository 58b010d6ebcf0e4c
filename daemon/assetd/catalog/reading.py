"""Reads assets, their events and their usage."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime

import orjson

from assetd.model.actors import Actor
from assetd.model.assets import Asset
from assetd.model.errors import NotFound
from assetd.model.events import AssetEvent
from assetd.model.filters import AssetFilter
from assetd.model.times import iso
from assetd.model.values import Json, storable
from assetd.storage import assets, events
from assetd.storage.connection import Row
from assetd.storage.database import Database

ANYONE = Actor()
_PAGE = 500
_USAGE_FIELDS = ("namespace", "flowId", "flowRevision", "executionId", "taskId", "taskRunId", "state")


def describe(row: Row) -> Json:
    """An asset with its lock and its last failure."""
    lock = {"owner": row["lock_owner"], "lockedUntil": iso(row["lock_until"])} if row["lock_owner"] else None
    return {**row["body"], "lock": lock, "lastFailure": row["failed"] and iso(row["failed"])}


async def show(db: Database, asset_id: str, actor: Actor = ANYONE) -> Json:
    row = await db.row(assets.SHOW, [storable(asset_id)])
    if not row or not actor.sees(row["body"]["namespace"]):
        raise NotFound(f"there is no asset {asset_id}")
    return describe(row)


async def scan(
    db: Database, wanted: AssetFilter, types: Sequence[str] = (), updated_by: datetime | None = None, after: str = ""
) -> AsyncIterator[Asset]:
    """The assets that pass the filter, in id order, a page at a time."""
    narrowed = (wanted.asset_id, wanted.namespace, [wanted.asset_type] if wanted.asset_type else types or None)
    while rows := await db.fetch(assets.SCAN, after, _PAGE, *narrowed, updated_by):
        for row in rows:
            if wanted.accepts(row["body"]):
                yield row["body"]
        after = rows[-1]["id"]


async def latest_events(db: Database, asset_id: str, limit: int) -> list[AssetEvent]:
    """Newest first. Their assets have only an id and a namespace."""
    return [events.asset_event(row) for row in await db.fetch(events.LATEST_OF_ASSET, limit, asset_id)]


async def position_before_last(db: Database, count: int, asset_id: str | None) -> int:
    """That of the event before the last `count`, or 0 if there are no more than these."""
    query, narrowed = (events.LAST_OF_ASSET_BUT, [asset_id]) if asset_id else (events.LAST_BUT, [])
    return int(await db.value(query, count, *narrowed) or 0)


async def events_after(db: Database, position: int, asset_id: str | None = None) -> AsyncIterator[list[AssetEvent]]:
    query, narrowed = (events.OF_ASSET_AFTER, [asset_id]) if asset_id else (events.AFTER, [])
    while rows := await db.fetch(query, position, _PAGE, *narrowed):
        yield [events.asset_event(row) for row in rows]
        position = rows[-1]["position"]


async def usages(db: Database, asset_id: str | None, actor: Actor = ANYONE) -> AsyncIterator[Json]:
    """The task runs that read or wrote the asset, or any asset, newest first."""
    before = 2**63 - 1
    query, narrowed = (events.USAGES_OF_ASSET, [asset_id]) if asset_id else (events.USAGES, [])
    while rows := await db.fetch(query, before, 100, *narrowed):
        for row in rows:
            run = orjson.loads(row["run"])
            if actor.sees(row["namespace"]) and actor.sees(run["namespace"]):
                usage = {"assetId": row["asset_id"], "direction": "OUTPUT" if row["output"] else "INPUT"}
                yield usage | {name: run[name] for name in _USAGE_FIELDS} | {"created": iso(row["time"])}
        before = rows[-1]["position"]
