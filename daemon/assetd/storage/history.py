"""An asset's events as people read them: by sort, newest first, with their runs and what they started."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import orjson

from assetd.model.assets import Asset
from assetd.model.events import AssetEvent, Sort
from assetd.model.runs import TaskRunRef
from assetd.storage.connection import Row
from assetd.storage.events import RUN_OF_LINEAGE, asset_event
from assetd.storage.names import resolved
from assetd.storage.queries import Queries
from assetd.storage.scopes import in_scope

_KINDS: dict[Sort, tuple[str, ...]] = {
    "writes": ("CREATED", "UPDATED", "SCHEMA_CHANGED", "DELETED"),
    "reads": ("USED",),
    "failures": ("FAILED",),
    "checks": ("CHECK_FAILED", "CHECK_PASSED"),
}


class Entry(NamedTuple):
    event: AssetEvent
    asset_id: str
    """The id that its asset has now."""


class Outcome(NamedTuple):
    """What one trigger made of an event."""

    position: int
    flow: str
    trigger_id: str
    partition: str
    id: str | None
    state: str


class LastSeen(NamedTuple):
    """An asset as its last event has it."""

    asset: Asset
    deleted: datetime | None


def _of_asset(asset_id: str, condition: str, order: str, limit: str = "1", alias: str = "") -> str:
    """SQL for an asset's first or last events that meet a condition.

    With a plain `=`, a plan may walk the whole log by position. This order can only come from an index on assets.
    """
    return f"""
        SELECT * FROM assetd.asset_events {alias} WHERE asset_id = ANY (ARRAY[{asset_id}]) AND {condition}
        ORDER BY asset_id {order}, position {order} LIMIT {limit}
    """


def _entries(events: str, asset: str) -> str:
    """SQL for entries. An event of schema 1 has no run, so that is read from the lineage event of its run's USED."""
    return f"""
        SELECT position, kind, time, origin, quiet, chain, changed, output, details, run, asset_id, {asset} AS asset,
            CASE WHEN run IS NULL THEN (
                SELECT {RUN_OF_LINEAGE} FROM assetd.lineage_events WHERE position = coalesce(e.lineage, (
                    SELECT CASE WHEN time = e.time AND run IS NULL THEN lineage END
                    FROM ({_of_asset("e.asset_id", "position > e.position", "ASC")}) following
                ))
            ) END AS reported
        FROM ({events}) e ORDER BY position DESC
    """


def _entry(row: Row) -> Entry:
    event = asset_event(row)
    event.output = row["output"]
    if row["reported"]:
        keys = ("namespace", "flowId", "taskId", "executionId", "taskRunId", "state")
        event.run = TaskRunRef(*map(orjson.loads(row["reported"]).get, keys))
    return Entry(event, row["asset_id"])


async def page(
    db: Queries, key: str, sorts: Collection[Sort], *, before: int, limit: int, scope: Sequence[str] | None
) -> list[Entry]:
    """An asset's last events of these sorts before a position. Their assets have only an id and a namespace.

    The USED event of an output is left out, unless it is all that tells of a run that did not write: one that was
    killed or refused, or that failed under schema 1. Those are looked for only as far back as the others reach.
    """
    older = "position < $before AND " + in_scope("asset ->> 'namespace'")
    unwritten = f"""
        {older} AND $with_failures AND output AND run ->> 5 NOT IN ('SUCCESS', 'WARNING')
        AND position > (SELECT CASE WHEN count(*) = $limit THEN min(position) ELSE 0 END FROM plain)
        AND NOT EXISTS (
            SELECT FROM ({_of_asset("e.asset_id", "position < e.position", "DESC", "3")}) earlier
            WHERE kind IN ('FAILED', 'CREATED', 'UPDATED') AND output IS NULL AND time = e.time
                AND run::text = e.run::text
        )
    """
    of_kind = _of_asset("(TABLE wanted)", f"{older} AND kind = k.kind AND output IS NOT TRUE", "DESC", "$limit")
    events = f"""
        WITH wanted AS (SELECT {resolved("$key::text")}), plain AS (
            SELECT e.* FROM unnest($kinds::text[]) k (kind), LATERAL ({of_kind}) e ORDER BY position DESC LIMIT $limit
        )
        TABLE plain UNION ALL ({_of_asset("(TABLE wanted)", unwritten, "DESC", "$limit", alias="e")})
        ORDER BY position DESC LIMIT $limit
    """
    sql = _entries(events, "json_build_object('id', asset -> 'id', 'namespace', asset -> 'namespace')")
    kinds = sorted({kind for sort in sorts for kind in _KINDS[sort]})
    wanted = {"key": key, "kinds": kinds, "with_failures": "failures" in sorts, "scope": scope}
    return [*map(_entry, await db.fetch(sql, before=before, limit=limit, **wanted))]


async def at(db: Queries, position: int) -> Entry | None:
    sql = _entries("SELECT * FROM assetd.asset_events WHERE position = $position", "asset")
    return _entry(row) if (row := await db.row(sql, position=position)) else None


async def asset_before(db: Queries, entry: Entry) -> Asset | None:
    """The asset as its previous event has it."""
    sql = f"SELECT asset FROM ({_of_asset('$id::text', 'position < $position', 'DESC')}) e"
    found: Asset | None = await db.value(sql, id=entry.asset_id, position=entry.event.position)
    return found


async def outcomes(db: Queries, positions: Collection[int], *, each: int, scope: Sequence[str] | None) -> list[Outcome]:
    """The first outcomes of each of these events."""
    sql = f"""
        SELECT position, flow, trigger_id, partition, execution_id AS id, CASE
            WHEN execution_id IS NULL THEN 'PASSED_OVER'
            WHEN (SELECT true FROM assetd.groups WHERE id = execution_id) THEN 'WAITING'
            ELSE coalesce((SELECT state FROM assetd.executions WHERE id = execution_id), 'REMOVED')
        END AS state
        FROM unnest($positions::bigint[]) p (wanted), LATERAL (
            SELECT * FROM assetd.firings f WHERE position = wanted
                AND {in_scope("(SELECT namespace FROM assetd.flows WHERE key = f.flow)")}
            ORDER BY flow, trigger_id, forced, partition LIMIT $each
        ) f
    """
    return await db.records(Outcome, sql, positions=positions, each=each, scope=scope)


async def last_seen(db: Queries, ids: Collection[str]) -> dict[str, LastSeen]:
    """What the events still tell of these assets, which matters for those that do not exist."""
    deletion = _of_asset("id", "kind = 'DELETED' AND output IS NOT TRUE", "DESC")
    sql = f"""
        SELECT id, asset, (SELECT time FROM ({deletion}) d)
        FROM unnest($ids::text[]) w (id), LATERAL ({_of_asset("id", "true", "DESC")}) e
    """
    return {id: LastSeen(asset, deleted) for id, asset, deleted in await db.fetch(sql, ids=ids)} if ids else {}
