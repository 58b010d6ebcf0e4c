"""The inbox, in which `assetd.report()` leaves reports."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.storage.queries import Transaction


class Item(NamedTuple):
    id: int
    received: datetime
    size: int
    body: str | None
    """None if it is too large, and so stayed on the server."""


class Failure(NamedTuple):
    """Why an item is parked."""

    id: int
    reason: str
    remainder: str | None = None
    """What is left to apply, if a part of it was applied."""


class Parked(NamedTuple):
    id: int
    reason: str


async def take(tx: Transaction, *, limit: int, largest: int) -> list[Item]:
    """Locks the oldest reports, and reads those that are no larger than `largest`.

    It takes 1 MiB at most, since the server ends a transaction that keeps it waiting. One daemon takes at a time, so
    that a later report is never applied first.
    """
    sql = """
        SELECT id, received, size, body FROM (
            SELECT id, received, size, CASE WHEN size <= $largest THEN body END AS body,
                sum(size) OVER (ORDER BY id) - size AS ahead
            FROM (
                SELECT * FROM assetd.inbox WHERE (SELECT pg_try_advisory_xact_lock(107152714003557))
                ORDER BY id LIMIT $limit FOR UPDATE
            ) taken,
                LATERAL (SELECT coalesce(report::text, 'null') AS body OFFSET 0) printed, octet_length(body) AS size
        ) measured
        WHERE ahead < 1048576 ORDER BY id
    """
    return await tx.records(Item, sql, limit=limit, largest=largest)


async def remove(tx: Transaction, ids: Sequence[int], failures: Sequence[Failure]) -> list[Parked]:
    """Removes these reports from the inbox, and parks those that failed."""
    sql = """
        WITH gone AS (DELETE FROM assetd.inbox WHERE id = ANY ($ids::bigint[]) RETURNING id, report)
        INSERT INTO assetd.parked (source, reason, body)
        SELECT 'inbox', reason, coalesce(remainder, report::text, 'null')
        FROM gone JOIN unnest($failed::bigint[], $reasons::text[], $remainders::text[]) AS bad (id, reason, remainder)
            USING (id)
        ORDER BY id
        RETURNING id, reason
    """
    return await tx.records(
        Parked,
        sql,
        ids=ids,
        failed=[one.id for one in failures],
        reasons=[one.reason for one in failures],
        remainders=[one.remainder for one in failures],
    )
