"""Reads the firings: which event fired which trigger, and what that started. `cursor.store_plan` writes them."""

from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import NamedTuple

from assetd.model.batches import batches
from assetd.model.events import AssetEvent
from assetd.storage.events import KNOWN_AS, asset_event
from assetd.storage.queries import Queries


class Firing(NamedTuple):
    position: int
    trigger_id: str
    partition: str
    forced: int
    """It rises with each firing of the same event, trigger and partition. That of a false `when` is -1."""
    execution_id: str | None
    """None says that `when` was false."""
    is_waiting: bool
    """The event waits in the group that has the execution's id."""
    state: str | None
    """That of the execution, unless retention has removed it."""
    error: str | None


class PassedOver(NamedTuple):
    """An event for which a trigger's `when` was false."""

    flow: str
    trigger_id: str
    asset_id: str
    time: datetime


async def of_flow(db: Queries, flow: str, positions: Collection[int]) -> list[Firing]:
    """The firings of a flow's triggers for these events. Those of a forced replay come last."""
    sql = """
        SELECT f.position, f.trigger_id, f.partition, f.forced, f.execution_id, e.state, e.error,
            EXISTS (SELECT FROM assetd.groups WHERE id = f.execution_id) AS is_waiting
        FROM assetd.firings f LEFT JOIN assetd.executions e ON e.id = f.execution_id
        WHERE f.position = ANY ($positions::bigint[]) AND f.flow = $flow ORDER BY f.forced, f.partition
    """
    return await db.records(Firing, sql, flow=flow, positions=positions)


async def last_passed_over(
    db: Queries, flows: Collection[str], asset_ids: Collection[str], partitions: Collection[str] | None
) -> PassedOver | None:
    """The last firing of these flows among each asset's last 1,000 events, if its `when` was false."""
    sql = """
        SELECT flow, trigger_id, asset_id, time FROM (
            SELECT f.*, e.asset_id, e.time FROM unnest($asset_ids::text[]) a (id), LATERAL (
                SELECT position, asset_id, time FROM assetd.asset_events WHERE asset_id = a.id
                ORDER BY position DESC LIMIT 1000
            ) e, LATERAL (SELECT * FROM assetd.firings WHERE position = e.position OFFSET 0) f
            WHERE flow = ANY ($flows::text[]) AND coalesce(partition = ANY ($partitions::text[]), true)
            ORDER BY f.position DESC, forced DESC LIMIT 1
        ) last
        WHERE execution_id IS NULL
    """
    return await db.record(PassedOver, sql, flows=flows, asset_ids=asset_ids, partitions=partitions)


async def latest_waiting(db: Queries, group_ids: Collection[str]) -> dict[str, dict[str, AssetEvent]]:
    """For each of these groups, the last of its stored events for each asset. Past 32 MiB the oldest are left out."""
    sql = f"""
        WITH latest AS (
            SELECT g.id, l.position FROM unnest($ids::text[]) g (id), LATERAL (
                SELECT position, sum(size) OVER (ORDER BY position DESC) - size AS bytes_after FROM (
                    SELECT DISTINCT ON (asset_id) e.* FROM assetd.firings f, LATERAL (
                        SELECT position, asset_id, size FROM assetd.asset_events WHERE position = f.position LIMIT 1
                    ) e
                    WHERE execution_id = g.id ORDER BY asset_id, e.position DESC
                ) by_asset
            ) l
            WHERE bytes_after < 33554432
        )
        SELECT e.*, {KNOWN_AS}, groups FROM (SELECT position, array_agg(id) AS groups FROM latest GROUP BY position) l,
            LATERAL (SELECT * FROM assetd.asset_events WHERE position = l.position LIMIT 1) e
    """
    latest: dict[str, dict[str, AssetEvent]] = {}
    for row in await db.fetch(sql, ids=group_ids):
        event = asset_event(row)
        for group_id in row["groups"]:
            latest.setdefault(group_id, {})[row["asset_id"]] = event
    return latest


async def waiting_in(db: Queries, group_ids: Collection[str]) -> AsyncIterator[tuple[AssetEvent, set[str]]]:
    """The events that wait in these groups, in their order, each with the partitions for which it waits."""
    sql = """
        SELECT position, array_agg(partition) FROM assetd.firings WHERE execution_id = ANY ($ids::text[])
        GROUP BY position ORDER BY position
    """
    partitions = {position: set(names) for position, names in await db.fetch(sql, ids=group_ids)}
    async for event in events_at(db, partitions):
        yield event, partitions[event.position]


async def events_at(db: Queries, positions: Collection[int]) -> AsyncIterator[AssetEvent]:
    """Those of these events that retention has left, in their order."""
    sql = f"SELECT *, {KNOWN_AS} FROM assetd.asset_events e WHERE position = ANY ($positions::bigint[]) ORDER BY 1"
    for some in batches(sorted(positions), 100):
        for row in await db.fetch(sql, positions=some):
            yield asset_event(row)
