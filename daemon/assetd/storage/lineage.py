"""Reads and deletes lineage events, for the shipper. `changes` writes them."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.model.events import LineageEvent
from assetd.storage.queries import Queries

WANTED = """
    ($namespace::text IS NULL OR namespace = $namespace OR starts_with(namespace, $namespace || '.'))
    AND ($flow_id::text IS NULL OR flow_id = $flow_id) AND ($task_id::text IS NULL OR task_id = $task_id)
"""
"""The condition for `Filters`."""


class Filters(NamedTuple):
    """The flows and tasks whose events are wanted. A namespace includes its children."""

    namespace: str | None
    flow_id: str | None
    task_id: str | None


class Page(NamedTuple):
    events: list[LineageEvent]
    read_to: int | None
    """The position of the last event that was looked at, wanted or not. None if there was none."""


async def page(db: Queries, after: int, up_to: int, filters: Filters) -> Page:
    """The matching events in (after, up_to], as far as the first 8 MiB go."""
    sql = f"""
        SELECT position, time, CASE WHEN wanted THEN body END
        FROM (
            SELECT position, time, body, {WANTED} AS wanted,
                sum(octet_length(body)) OVER (ORDER BY position) - octet_length(body) AS bytes_before
            FROM assetd.lineage_events WHERE position > $after AND position <= $up_to
        ) page
        WHERE bytes_before < 8388608 ORDER BY position
    """
    rows = await db.fetch(sql, after=after, up_to=up_to, **filters._asdict())
    return Page([LineageEvent(*row) for row in rows if row[2]], rows[-1][0] if rows else None)


async def next_position(db: Queries, after: int) -> int | None:
    """The position of the first event that is still stored past this one."""
    sql = "SELECT min(position) FROM assetd.lineage_events WHERE position > $after"
    position: int | None = await db.value(sql, after=after)
    return position


async def position_before(db: Queries, moment: datetime) -> int:
    """The position just before the first event at or after a time. Time never falls as positions rise."""
    sql = """
        SELECT coalesce(
            (SELECT position - 1 FROM assetd.lineage_events WHERE time >= $moment ORDER BY time, position LIMIT 1),
            (SELECT lineage FROM assetd.head)
        )
    """
    return int(await db.value(sql, moment=moment))


async def count(db: Queries, *, after: int, up_to: int) -> int:
    sql = "SELECT count(*) FROM assetd.lineage_events WHERE position > $after AND position <= $up_to"
    return int(await db.value(sql, after=after, up_to=up_to))


async def delete(db: Queries, positions: Sequence[int]) -> int:
    """Deletes these events, but for those that some exporter never got, and says how many went."""
    sql = """
        WITH deleted AS (
            DELETE FROM assetd.lineage_events
            WHERE position = ANY ($positions::bigint[]) AND NOT dropped
                AND position NOT IN (SELECT position FROM assetd.parked WHERE position IS NOT NULL AND seq = 0)
            RETURNING 1
        )
        SELECT count(*) FROM deleted
    """
    return int(await db.value(sql, positions=positions))
