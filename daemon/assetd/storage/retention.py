"""Deletes what is older than a time. Each statement takes one small batch, so that no lock is held for long."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from assetd.storage import head
from assetd.storage.events import BLOCK, position_before
from assetd.storage.queries import Queries
from assetd.storage.started_runs import is_going


class Ended(NamedTuple):
    """An execution, in the order in which they ended."""

    ended: datetime
    id: str


async def _until_none(db: Queries, delete: str, **arguments: Any) -> int:
    """Repeats a DELETE until it finds nothing, and gives how many rows went."""
    total = 0
    while count := await db.value(f"WITH gone AS ({delete} RETURNING 1) SELECT count(*) FROM gone", **arguments):
        total += count
    return total


_READ_BY_ALL = """least(
    (SELECT position FROM assetd.cursor),
    (SELECT min(greatest(since, position)) FROM assetd.triggers WHERE suspended AND NOT timed),
    (SELECT min(read_to) FROM assetd.given_up WHERE unread IS NULL)
)"""


async def delete_events(db: Queries, before: datetime) -> int:
    """Deletes the old events that every trigger has read, and that wait in none."""
    sql = f"""
        WITH page AS (
            SELECT position, time FROM assetd.asset_events WHERE position > $after AND position <= {_READ_BY_ALL}
            ORDER BY position LIMIT 1000
        ), old AS (
            SELECT position FROM page WHERE time < $before AND (
                SELECT true FROM assetd.firings f WHERE position = page.position
                    AND (SELECT true FROM assetd.groups WHERE id = f.execution_id) LIMIT 1
            ) IS NULL
        ), firings AS (
            DELETE FROM assetd.firings WHERE position = ANY (ARRAY(TABLE old))
        ), events AS (
            DELETE FROM assetd.asset_events WHERE position = ANY (ARRAY(TABLE old)) RETURNING 1
        )
        SELECT (SELECT count(*) FROM events), CASE WHEN max(time) < $before THEN max(position) END FROM page
    """
    total, after = 0, 0
    while after is not None:
        [(count, after)] = await db.fetch(sql, before=before, after=after)
        total += count
    return total


async def delete_usage_tags(db: Queries, before: datetime) -> None:
    """Deletes the tags of the old blocks that have no event left. One that waits in a group keeps only its own."""
    sql = f"""
        DELETE FROM assetd.usage_tags WHERE first = ANY (ARRAY(
            SELECT first FROM assetd.usage_tags WHERE first <= $up_to AND (
                SELECT true FROM assetd.asset_events WHERE position >= first AND position < first + {BLOCK} LIMIT 1
            ) IS NULL
            ORDER BY first LIMIT 1000
        ))
    """
    await _until_none(db, sql, up_to=await position_before(db, before, (await head.read(db)).event))


async def delete_past_facts(db: Queries, run_timeout: timedelta) -> None:
    """Deletes the results and the outside runs that are over for every trigger. A late Deadline may still ask."""
    nobody_asks = "NOT EXISTS (SELECT FROM assetd.triggers WHERE watches AND timed AND due <= now())"
    results = f"""
        DELETE FROM assetd.results WHERE {nobody_asks}
            AND id = ANY (ARRAY(SELECT id FROM assetd.results WHERE until < {_READ_BY_ALL} LIMIT 5000))
    """
    runs = f"""
        DELETE FROM assetd.started_runs WHERE {nobody_asks} AND key = ANY (ARRAY(
            SELECT key FROM assetd.started_runs r
            WHERE (closed <= {_READ_BY_ALL} OR heard < now() - 100 * $run_timeout::interval)
                AND NOT {is_going("r.root")}
            LIMIT 1000 FOR UPDATE SKIP LOCKED
        ))
    """
    await _until_none(db, results)
    await _until_none(db, runs, run_timeout=run_timeout)


async def delete_stray_results(db: Queries, before: datetime) -> None:
    """Deletes the old failures and failed checks of assets that have never come to exist."""
    sql = """
        DELETE FROM assetd.results r WHERE until IS NULL AND failed AND time < $before
            AND (SELECT true FROM assetd.assets WHERE id = r.asset_id) IS NULL
    """
    await db.fetch(sql, before=before)


async def delete_given_up(db: Queries, before: datetime) -> None:
    await db.fetch("DELETE FROM assetd.given_up WHERE time < $before AND unread IS NOT NULL", before=before)


async def delete_lineage(db: Queries, before: datetime, up_to: int) -> int:
    sql = """
        DELETE FROM assetd.lineage_events WHERE time < $before AND position = ANY (ARRAY(
            SELECT position FROM assetd.lineage_events WHERE position <= $up_to ORDER BY position LIMIT 1000
        ))
    """
    return await _until_none(db, sql, before=before, up_to=up_to)


async def ended_executions(db: Queries, before: datetime, after: Ended) -> list[Ended]:
    """The next 500 executions that ended before a time."""
    sql = """
        SELECT ended, id FROM assetd.executions
        WHERE ended < $before AND ended >= $ended AND (ended, id) > ($ended, $id) ORDER BY ended, id LIMIT 500
    """
    return await db.records(Ended, sql, before=before, **after._asdict())


async def delete_logs(db: Queries, execution_ids: Sequence[str]) -> int:
    sql = """
        DELETE FROM assetd.logs WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM assetd.logs WHERE execution_id = ANY ($ids::text[]) LIMIT 5000
        ))
    """
    return await _until_none(db, sql, ids=execution_ids)


async def delete_executions(db: Queries, ids: Sequence[str], before: datetime) -> int:
    """Deletes these executions with their task runs. A subflow stays while its parent may still ask how it ended."""
    sql = """
        WITH gone AS (
            DELETE FROM assetd.executions e WHERE id = ANY ($ids::text[]) AND ended < $before
                AND coalesce((SELECT ended IS NOT NULL FROM assetd.executions WHERE id = e.parent), true)
            RETURNING id
        ), runs AS (
            DELETE FROM assetd.task_runs WHERE execution_id = ANY (ARRAY(TABLE gone))
        ), operations AS (
            DELETE FROM assetd.operations WHERE execution_id = ANY (ARRAY(TABLE gone))
        )
        SELECT count(*) FROM gone
    """
    return int(await db.value(sql, ids=ids, before=before))


async def delete_receipts(db: Queries, before: datetime) -> int:
    sql = """
        DELETE FROM assetd.receipts WHERE fingerprint = ANY (ARRAY(
            SELECT fingerprint FROM assetd.receipts WHERE time < $before ORDER BY time LIMIT 1000
        ))
    """
    return await _until_none(db, sql, before=before)


async def delete_earlier_reads(db: Queries, before: datetime) -> None:
    sql = """
        DELETE FROM assetd.earlier_reads WHERE time < $before AND execution = ANY (ARRAY(
            SELECT execution FROM assetd.earlier_reads WHERE time < $before ORDER BY time LIMIT 1000
        ))
    """
    await _until_none(db, sql, before=before)


async def delete_openlineage_runs(db: Queries, before: datetime) -> int:
    sql = """
        WITH gone AS (
            DELETE FROM assetd.openlineage_runs WHERE updated < $before AND key = ANY (ARRAY(
                SELECT key FROM assetd.openlineage_runs WHERE updated < $before ORDER BY updated LIMIT 1000
            )) RETURNING key
        ), outputs AS (
            DELETE FROM assetd.openlineage_outputs WHERE run = ANY (ARRAY(TABLE gone))
        )
        SELECT count(*) FROM gone
    """
    total = 0
    while count := await db.value(sql, before=before):
        total += count
    return total


async def not_ended_before(db: Queries, ids: Sequence[str], before: datetime) -> set[str]:
    """Those of these executions that are unfinished, or ended since that time."""
    sql = "SELECT id FROM assetd.executions WHERE id = ANY ($ids::text[]) AND (ended IS NULL OR ended >= $before)"
    return set(await db.values(sql, ids=ids, before=before))
