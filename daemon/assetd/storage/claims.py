"""How a worker gets executions: it claims them, and renews their leases."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from assetd.model.values import Json
from assetd.storage.queries import Queries


class ClaimedExecution(NamedTuple):
    """An execution, as it stood when this worker got its lease."""

    id: str
    flow: str
    revision: int
    trigger_id: str | None
    trigger: Json | None
    tick: datetime | None
    partition: str | None
    inputs: Json | None
    depth: int
    origin: datetime
    chain: list[str]
    started: datetime
    lease: UUID
    saves: int
    resumptions: int
    retries: int
    kills: int
    labels: dict[str, str] | None = None


async def claim(
    db: Queries,
    *,
    lease: UUID,
    ttl: timedelta,
    slots: int,
    running: Sequence[str],
    running_by_flow: Mapping[str, int],
    most_per_flow: int,
    only: Sequence[str] | None,
) -> list[ClaimedExecution]:
    """Leases up to `slots` executions that are ready, oldest first. With `only`, it takes none but those."""
    sql = f"""
        SELECT {", ".join(ClaimedExecution._fields)}
        FROM assetd.claim($lease, $ttl, $slots, $running, $running_by_flow, $most_per_flow, $only) ORDER BY seq
    """
    return await db.records(
        ClaimedExecution,
        sql,
        lease=lease,
        ttl=ttl,
        slots=slots,
        running=running,
        running_by_flow=running_by_flow,
        most_per_flow=most_per_flow,
        only=only,
    )


async def renew(db: Queries, leases: Mapping[str, UUID], ttl: timedelta) -> dict[str, int]:
    """Renews the executions' leases. For each that is still the caller's, gives how often it was asked to end."""
    # A row that is locked is being saved, which renews it too.
    sql = """
        WITH own AS (
            SELECT id, kills FROM assetd.executions WHERE id = ANY ($ids::text[]) AND lease = ANY ($leases::uuid[])
        ), renewed AS (
            UPDATE assetd.executions SET due = now() + $ttl WHERE id = ANY (ARRAY(
                SELECT id FROM assetd.executions WHERE id = ANY ($ids::text[]) AND lease = ANY ($leases::uuid[])
                FOR UPDATE SKIP LOCKED
            ))
        )
        TABLE own
    """
    rows = await db.fetch(sql, ids=list(leases), leases=set(leases.values()), ttl=ttl)
    return {row["id"]: row["kills"] for row in rows}


async def needed_for(db: Queries, ids: Sequence[str]) -> list[str]:
    """What must run for these executions to end: they, their subflows, and what is ahead under a concurrency limit."""
    sql = """
        WITH RECURSIVE needed (id, flow, seq) AS (
            SELECT id, flow, seq FROM assetd.executions WHERE id = ANY ($ids::text[])
            UNION
            SELECT other.* FROM needed, LATERAL (
                SELECT id, flow, seq FROM assetd.executions WHERE parent = needed.id
                UNION ALL
                SELECT id, flow, seq FROM assetd.executions
                WHERE flow = needed.flow AND state = 'RUNNING'
                  AND flow IN (SELECT key FROM assetd.flows WHERE concurrency_limit > 0)
                UNION ALL (
                    SELECT id, flow, seq FROM assetd.executions
                    WHERE flow = needed.flow AND state = 'QUEUED' AND NOT backfill AND seq < needed.seq
                      AND flow IN (SELECT key FROM assetd.flows WHERE concurrency_limit > 0)
                    ORDER BY seq LIMIT 100
                )
            ) other
        )
        SELECT id FROM needed
    """
    return await db.values(sql, ids=ids)
