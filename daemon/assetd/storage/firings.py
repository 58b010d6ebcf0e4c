"""Reads the firings: which event fired which trigger, and what that started. `cursor.store_plan` writes them."""

from collections.abc import Collection
from typing import NamedTuple

from assetd.model.events import AssetEvent
from assetd.storage.events import KNOWN_AS, asset_event
from assetd.storage.queries import Queries


class Firing(NamedTuple):
    position: int
    trigger_id: str
    execution_id: str | None
    """None while the event waits in the trigger."""
    state: str | None
    """That of the execution, unless retention has removed it."""
    error: str | None


class Started(NamedTuple):
    """An execution that the event at a position started."""

    position: int
    id: str
    flow: str
    namespace: str
    state: str


async def of_flow(db: Queries, flow: str, positions: Collection[int]) -> list[Firing]:
    """The firings of a flow's triggers for these events. Those of a forced replay come last."""
    sql = """
        SELECT f.position, f.trigger_id, f.execution_id, e.state, e.error
        FROM assetd.firings f LEFT JOIN assetd.executions e ON e.id = f.execution_id
        WHERE f.position = ANY ($positions::bigint[]) AND f.flow = $flow ORDER BY f.forced
    """
    return await db.records(Firing, sql, flow=flow, positions=positions)


async def started_by(db: Queries, positions: Collection[int]) -> list[Started]:
    sql = """
        SELECT f.position, e.id, e.flow, e.state, (SELECT namespace FROM assetd.flows WHERE key = e.flow)
        FROM assetd.firings f JOIN assetd.executions e ON e.id = f.execution_id
        WHERE f.position = ANY ($positions::bigint[]) LIMIT 500
    """
    return await db.records(Started, sql, positions=positions)


async def latest_waiting(db: Queries, flow: str, trigger_id: str) -> dict[str, AssetEvent]:
    """For each asset, the last of its events that wait in a trigger."""
    sql = f"""
        SELECT *, {KNOWN_AS} FROM assetd.asset_events e WHERE position = ANY (ARRAY(
            SELECT max(position) FROM assetd.firings JOIN assetd.asset_events USING (position)
            WHERE flow = $flow AND trigger_id = $trigger_id AND execution_id IS NULL GROUP BY asset_id
        ))
        ORDER BY position
    """
    return {row["asset_id"]: asset_event(row) for row in await db.fetch(sql, flow=flow, trigger_id=trigger_id)}
