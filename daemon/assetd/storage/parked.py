"""What is parked: reports of the inbox that could not be applied, and lineage events that an endpoint refused."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.model.events import LineageEvent
from assetd.storage.queries import Queries, Transaction


class Item(NamedTuple):
    id: int
    source: str
    """`inbox`, or the name of an exporter."""
    position: int | None
    time: datetime
    reason: str
    body: str
    retry: bool


async def oldest(db: Queries, limit: int | None) -> list[Item]:
    sql = "SELECT id, source, position, time, reason, body, retry FROM assetd.parked ORDER BY id LIMIT $limit"
    return await db.records(Item, sql, limit=limit)


async def retry(tx: Transaction, ids: Sequence[int] | None) -> dict[int, str]:
    """Returns reports to the inbox, and marks events for their exporters' next runs. Gives each item's source.

    None means all items.
    """
    sql = """
        WITH reports AS (
            DELETE FROM assetd.parked WHERE source = 'inbox' AND ($ids::bigint[] IS NULL OR id = ANY ($ids))
            RETURNING id, source, body
        ), requeued AS (
            INSERT INTO assetd.inbox (report) SELECT body::jsonb FROM reports ORDER BY id
        ), events AS (
            UPDATE assetd.parked SET retry = true
            WHERE source <> 'inbox' AND ($ids::bigint[] IS NULL OR id = ANY ($ids)) RETURNING id, source
        )
        SELECT id, source FROM reports UNION ALL SELECT id, source FROM events
    """
    return {row["id"]: row["source"] for row in await tx.fetch(sql, ids=ids)}


async def drop(tx: Transaction, ids: Sequence[int] | None) -> list[int]:
    """Deletes these items, or with None all, and gives their ids. No shipper will delete their lineage events."""
    wanted = "$ids::bigint[] IS NULL OR id = ANY ($ids)"
    sql = f"""
        UPDATE assetd.lineage_events SET dropped = true
        WHERE position IN (SELECT position FROM assetd.parked WHERE {wanted})
    """
    await tx.fetch(sql, ids=ids)
    return await tx.values(f"DELETE FROM assetd.parked WHERE {wanted} RETURNING id", ids=ids)


async def park_event(db: Queries, exporter: str, event: LineageEvent, reason: str) -> None:
    sql = """
        INSERT INTO assetd.parked (source, position, reason, body) VALUES ($exporter, $position, $reason, $body)
        ON CONFLICT (source, position) DO UPDATE SET reason = excluded.reason, retry = false, time = now()
    """
    await db.fetch(sql, exporter=exporter, position=event.position, reason=reason, body=event.json)


async def count_marked(db: Queries, exporter: str) -> int:
    """How many of an exporter's events are marked for a retry."""
    sql = "SELECT count(*) FROM assetd.parked WHERE source = $exporter AND retry"
    return int(await db.value(sql, exporter=exporter))


async def marked(db: Queries, exporter: str, after: int) -> list[LineageEvent]:
    """The next few of an exporter's events that are marked for a retry."""
    sql = """
        SELECT position, time, body AS json FROM assetd.parked
        WHERE source = $exporter AND retry AND position > $after ORDER BY position LIMIT 20
    """
    return await db.records(LineageEvent, sql, exporter=exporter, after=after)


async def delete_marked(db: Queries, exporter: str, positions: Sequence[int]) -> None:
    """Deletes the events that were retried. One that was parked again has lost its mark, and stays."""
    sql = "DELETE FROM assetd.parked WHERE source = $exporter AND retry AND position = ANY ($positions::bigint[])"
    await db.fetch(sql, exporter=exporter, positions=positions)


async def unmark(db: Queries, exporter: str) -> None:
    await db.fetch("UPDATE assetd.parked SET retry = false WHERE source = $exporter", exporter=exporter)
