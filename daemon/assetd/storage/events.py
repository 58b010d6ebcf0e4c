"""Reads the log of asset events. `changes` writes it."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple

import orjson

from assetd.model.events import AssetEvent, Cause
from assetd.model.facts import Moment
from assetd.model.filters import Condition
from assetd.model.limits import MIB
from assetd.model.runs import TaskRunRef
from assetd.model.values import Json
from assetd.storage.conditions import described, verdict
from assetd.storage.connection import Row
from assetd.storage.names import known_as, resolved
from assetd.storage.queries import Queries, holding
from assetd.storage.scopes import in_scope

# The columns of an event `e`, with only the id and the namespace of its asset.
_BRIEF = """
    e.position, e.kind, e.time, e.origin, e.quiet, NULL::json AS chain, NULL::json AS changed, NULL::json AS details,
    json_build_object('id', e.asset_id, 'namespace', e.asset -> 'namespace') AS asset
"""
KNOWN_AS = f"{known_as('e.asset_id')} AS known_as"
"""The column that an event `e` needs for triggers to judge it. A rename changes its `asset_id`, and not its `asset`."""
RUN_OF_LINEAGE = """split_part(substr(body, 1, 16384), ',"errorMessage":', 1) || '}'"""
"""SQL for the first keys of a lineage event, which name its run. The rest holds all of its assets."""
RUN_FIELDS = ("namespace", "flowId", "executionId", "taskId", "taskRunId", "state")
"""Those of these keys by which usages are searched."""
BLOCK = 64
"""The events for which the index of usages has one row."""


class Page(NamedTuple):
    events: list[AssetEvent]
    is_last: bool


class Usage(NamedTuple):
    """A task run's read or write of an asset, which a USED event records."""

    position: int
    asset_id: str
    id_then: str
    namespace: str | None
    """The asset's id and namespace at the time."""
    output: bool
    time: datetime
    run: Json
    """The first keys of the lineage event, which name the run."""


class UsageSearch(NamedTuple):
    conditions: Sequence[Condition]
    """On `assetId` and on `RUN_FIELDS`."""
    words: Sequence[str]
    """Each is part of the asset's id in lower case."""


class Usages(NamedTuple):
    found: list[Usage]
    """Those that may pass the search, newest first."""
    read_to: int | None
    """The position of the oldest event that was looked at, if there was any."""


class Explained(NamedTuple):
    event: AssetEvent
    writer_state: str | None
    """For the USED event of an output: how the run that was to write it ended."""


def asset_event(row: Row) -> AssetEvent:
    cause, details = Cause(row["origin"], tuple(row["chain"] or ())), row["details"] or {}
    event = AssetEvent(row["position"], row["kind"], row["time"], row["asset"], cause, row["changed"], row["quiet"])
    event.unchanged, event.schema_change = details.get("unchanged"), details.get("schemaChange")
    event.partitions, event.checks = details.get("partitions", ()), details.get("checks")
    event.run = TaskRunRef(*run) if (run := row.get("run")) else None
    event.known_as = row.get("known_as", ())
    return event


def _of_asset(asset_id: str | None) -> str:
    """An optional condition. It makes a statement of its own, and so a plan that uses the index on assets."""
    return f"AND e.asset_id = {resolved('$asset_id::text')}" if asset_id else ""


async def after(db: Queries, position: int, asset_id: str | None = None, limit: int = 500) -> list[AssetEvent]:
    """The events past a position, oldest first, up to the first that passes 2 MiB."""
    sql = f"""
        SELECT * FROM (
            SELECT *, sum(size) OVER (ORDER BY position) - size AS bytes_before FROM assetd.asset_events e
            WHERE position > $position {_of_asset(asset_id)} ORDER BY position LIMIT $limit
        ) page
        WHERE bytes_before < 2097152 ORDER BY position
    """
    return [*map(asset_event, await db.fetch(sql, position=position, asset_id=asset_id, limit=limit))]


async def between(
    db: Queries,
    *,
    after: int,
    up_to: int,
    kinds: Sequence[str],
    since: datetime | None = None,
    until: datetime | None = None,
) -> Page:
    """The next 500 events of these kinds in (after, up_to], or 8 MiB of them. `until` itself is left out."""
    sql = f"""
        SELECT *, {KNOWN_AS} FROM (
            SELECT *, sum(size) OVER (ORDER BY position) - size AS bytes_before FROM assetd.asset_events
            WHERE position > $after AND position <= $up_to AND kind = ANY ($kinds::text[])
              AND time >= coalesce($since::timestamptz, '-infinity')
              AND time < coalesce($until::timestamptz, 'infinity')
            ORDER BY position LIMIT $limit
        ) e
        WHERE bytes_before < $most_bytes ORDER BY position
    """
    limit, most_bytes = 500, 8 * MIB
    rows = await db.fetch(
        sql, after=after, up_to=up_to, kinds=kinds, since=since, until=until, limit=limit, most_bytes=most_bytes
    )
    return Page([*map(asset_event, rows)], len(rows) < limit and sum(row["size"] for row in rows) < most_bytes)


async def position_before(db: Queries, moment: datetime, head: int) -> int:
    """The position before the first event of that time, or else the head. Time never falls, so it bisects."""
    sql = "SELECT position, time FROM assetd.asset_events WHERE position > $after ORDER BY position LIMIT 1"
    low, high, found = 0, head, head
    middle = head - 1  # Most often the time is the present.
    while low < high:
        following = await db.row(sql, after=middle)
        if following and following["time"] < moment:
            low = following["position"]
        else:
            high, found = middle, min(found, following["position"] - 1) if following else found
        middle = (low + high) // 2
    return found


async def last_written(db: Queries, keys: Sequence[str], at: Moment) -> dict[str, datetime | None]:
    """When each of these assets had last been written at that moment. It is None for one that does not exist."""
    sql = f"""
        SELECT w.key, (
            SELECT coalesce(
                (SELECT time FROM assetd.asset_events WHERE asset_id = a.id AND position <= $position
                    AND kind IN ('CREATED', 'UPDATED') AND output IS NOT FALSE ORDER BY position DESC LIMIT 1),
                CASE WHEN updated <= $time THEN updated END
            )
            FROM assetd.assets a WHERE id = {resolved("w.key")} AND writes IS NOT NULL
        )
        FROM unnest($keys::text[]) w (key)
    """
    return {row[0]: row[1] for row in await db.fetch(sql, keys=keys, **at._asdict())}


async def position_before_last(db: Queries, count: int, asset_id: str | None, scope: Sequence[str] | None) -> int:
    """The position of the event before the last `count` in these namespaces, or 0 if there are no more than these."""
    sql = f"""
        SELECT position FROM assetd.asset_events e WHERE {in_scope("asset ->> 'namespace'")} {_of_asset(asset_id)}
        ORDER BY position DESC OFFSET $count LIMIT 1
    """
    return int(await db.value(sql, count=count, asset_id=asset_id, scope=scope) or 0)


async def newest_first(db: Queries, asset_id: str, kinds: Sequence[str]) -> AsyncIterator[AssetEvent]:
    """An asset's events of these kinds, as triggers see them. It reads a page at a time."""
    sql = f"""
        SELECT *, {KNOWN_AS} FROM (
            SELECT *, sum(size) OVER (ORDER BY position DESC) - size AS bytes_before FROM assetd.asset_events e
            WHERE position < $before AND kind = ANY ($kinds::text[]) {_of_asset(asset_id)}
            ORDER BY position DESC LIMIT 200
        ) e
        WHERE bytes_before < 2097152 ORDER BY position DESC
    """
    before = 2**63 - 1
    while rows := await db.fetch(sql, asset_id=asset_id, kinds=kinds, before=before):
        for row in rows:
            yield asset_event(row)
        before = rows[-1]["position"]


async def latest_to_explain(db: Queries, asset_id: str, limit: int | None) -> list[Explained]:
    """An asset's last events, oldest first. Its last write is among them, however many reads came after it."""
    sql = f"""
        SELECT e.*, {KNOWN_AS}, CASE WHEN e.output THEN l.body::json ->> 'state' END AS writer_state
        FROM assetd.asset_events e LEFT JOIN assetd.lineage_events l ON l.position = e.lineage
        WHERE e.position = ANY (ARRAY(
            (SELECT position FROM assetd.asset_events WHERE asset_id = $id ORDER BY position DESC LIMIT $limit)
            UNION
            (SELECT position FROM assetd.asset_events WHERE asset_id = $id AND kind IN ('CREATED', 'UPDATED', 'DELETED')
                ORDER BY position DESC LIMIT 1)
        ))
        ORDER BY e.position
    """
    return [Explained(asset_event(row), row["writer_state"]) for row in await db.fetch(sql, id=asset_id, limit=limit)]


async def causes(db: Queries, execution_id: str, limit: int | None, *, briefly: bool = False) -> list[AssetEvent]:
    """The last events that started an execution, oldest first. `briefly`, their assets are only id and namespace."""
    sql = f"""
        SELECT {_BRIEF if briefly else "e.*"} FROM (
            SELECT position FROM assetd.firings WHERE execution_id IS NOT NULL AND execution_id = ANY (ARRAY[$id::text])
            ORDER BY execution_id DESC, position DESC LIMIT $limit
        ) f, LATERAL (SELECT * FROM assetd.asset_events WHERE position = f.position LIMIT 1) e
        ORDER BY e.position DESC
    """
    return [*map(asset_event, reversed(await db.fetch(sql, id=execution_id, limit=limit)))]


async def usages(db: Queries, wanted: UsageSearch, asset_id: str | None, positions: range) -> Usages:
    """The usages among the last 500 events at these positions, of an asset or of any."""
    looked_at = f"""
        SELECT * FROM assetd.asset_events e WHERE position >= $start AND position < $stop {_of_asset(asset_id)}
        ORDER BY position DESC LIMIT 500
    """
    return await _usages(db, looked_at, wanted, asset_id=asset_id, start=positions.start, stop=positions.stop)


async def usages_in_blocks(db: Queries, wanted: UsageSearch, firsts: Sequence[int]) -> Usages:
    looked_at = f"""
        SELECT e.* FROM unnest($firsts::bigint[]) first, LATERAL (
            SELECT * FROM assetd.asset_events WHERE position >= first AND position < first + {BLOCK} OFFSET 0
        ) e
    """
    return await _usages(db, looked_at, wanted, firsts=firsts)


async def _usages(db: Queries, looked_at: str, wanted: UsageSearch, **arguments: object) -> Usages:
    value = "CASE c.key[1] WHEN 'assetId' THEN to_json(e.asset_id) ELSE l.run::json #> c.key END"
    # The inner LIMIT keeps a plan that was made for a small table from joining both logs whole.
    # The outer join gives one row even if none passes, to tell `read_to`.
    sql = f"""
        WITH looked_at AS ({looked_at})
        SELECT (SELECT min(position) FROM looked_at) AS read_to, found.* FROM (SELECT) always LEFT JOIN (
            SELECT e.position, e.asset_id, e.asset ->> 'id', e.asset ->> 'namespace', e.output, l.time, l.run
            FROM looked_at e, LATERAL (
                SELECT time, {RUN_OF_LINEAGE} AS run FROM assetd.lineage_events WHERE position = e.lineage LIMIT 1
            ) l
            WHERE e.lineage IS NOT NULL AND lower(e.asset_id) LIKE ALL ($patterns) AND {verdict(value)} IS NOT FALSE
        ) found ON true
        ORDER BY position DESC
    """
    rows = await db.fetch(sql, conditions=described(wanted.conditions), patterns=holding(wanted.words), **arguments)
    found = [Usage._make([*fields, orjson.loads(run)]) for _, *fields, run in rows if run]
    return Usages(found, rows[0]["read_to"])
