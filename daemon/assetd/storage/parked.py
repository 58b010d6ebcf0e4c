"""What is parked: reports of the inbox that could not be applied, and lineage events that an endpoint refused."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.storage.queries import Queries, Transaction
from assetd.storage.received import Place, Relayed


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
        WHERE position IN (SELECT position FROM assetd.parked WHERE seq = 0 AND ({wanted}))
    """
    await tx.fetch(sql, ids=ids)
    return await tx.values(f"DELETE FROM assetd.parked WHERE {wanted} RETURNING id", ids=ids)


async def park_reports(tx: Transaction, bodies: Sequence[str], reasons: Sequence[str]) -> list[int]:
    """Parks reports as the inbox does, so that a retry sends them through it. Gives their ids."""
    sql = """
        INSERT INTO assetd.parked (source, reason, body)
        SELECT 'inbox', * FROM unnest($reasons::text[], $bodies::text[]) RETURNING id
    """
    return await tx.values(sql, reasons=reasons, bodies=bodies)


async def park_event(db: Queries, exporter: str, place: Place, body: str, reason: str) -> None:
    sql = """
        INSERT INTO assetd.parked (source, position, seq, reason, body)
        VALUES ($exporter, $position, $seq, $reason, $body)
        ON CONFLICT (source, position, seq) DO UPDATE SET reason = excluded.reason, retry = false, time = now()
    """
    await db.fetch(sql, exporter=exporter, **place._asdict(), reason=reason, body=body)


async def count_marked(db: Queries, exporter: str, *, relays: bool) -> int:
    """How many of an exporter's events are marked for a retry. Received ones wait until it relays."""
    sql = "SELECT count(*) FROM assetd.parked WHERE source = $exporter AND retry AND (seq = 0 OR $relays)"
    return int(await db.value(sql, exporter=exporter, relays=relays))


async def marked(db: Queries, exporter: str, after: Place, *, relays: bool) -> list[Relayed]:
    """The next few of those events."""
    sql = """
        SELECT position, seq, time, '' AS job, body FROM assetd.parked
        WHERE source = $exporter AND retry AND (seq = 0 OR $relays) AND (position, seq) > ($position, $seq)
        ORDER BY position, seq LIMIT 20
    """
    return await db.records(Relayed, sql, exporter=exporter, **after._asdict(), relays=relays)


async def delete_marked(db: Queries, exporter: str, places: Sequence[Place]) -> None:
    """Deletes the events that were retried. One that was parked again has lost its mark, and stays."""
    sql = """
        DELETE FROM assetd.parked WHERE source = $exporter AND retry
            AND (position, seq) IN (SELECT * FROM unnest($positions::bigint[], $seqs::bigint[]))
    """
    await db.fetch(sql, exporter=exporter, positions=[one.position for one in places], seqs=[one.seq for one in places])


async def unmark(db: Queries, exporter: str) -> None:
    await db.fetch("UPDATE assetd.parked SET retry = false WHERE source = $exporter", exporter=exporter)
