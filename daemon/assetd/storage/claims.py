"""How a worker gets executions: it looks for them, claims them, and renews their leases."""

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


class Backlog(NamedTuple):
    """What a flow has that could be claimed. Nothing queued counts while the flow is paused or at its limit."""

    flow: str
    due: datetime | None = None
    """That of the first execution to resume."""
    seq: int | None = None
    """That of the first queued execution which is no backfill's."""
    backfill: bool = False
    overflows: bool = False
    """It is at a limit that cancels or fails what is queued. A claim does that, even one for no slots."""

    @property
    def is_live(self) -> bool:
        return self.due is not None or self.seq is not None


class Seen(NamedTuple):
    """The snapshot and the time of a look."""

    snapshot: str
    at: datetime


class Share(NamedTuple):
    """How many executions to claim of a flow: those to resume from `due` on, and then queued ones from `seq` on."""

    flow: str
    slots: int
    due: datetime | None = None
    seq: int | None = None
    backfill: bool = False


async def look(
    db: Queries, since: Seen | None, known: Sequence[Backlog], only: Sequence[str] | None
) -> tuple[Seen, dict[str, Backlog]]:
    """What is left of the `known` backlogs, and what has come `since` an earlier look. Without one, it gives all."""
    sql = """
        SELECT pg_current_snapshot()::text, now(), b.* FROM (SELECT) always
        LEFT JOIN assetd.backlogs($snapshot::text::pg_snapshot, $at, $known, $only) b
            ON b.due IS NOT NULL OR b.seq IS NOT NULL OR b.backfill
    """
    snapshot, at = since or (None, None)
    rows = await db.fetch(sql, snapshot=snapshot, at=at, known=[one._asdict() for one in known], only=only)
    return Seen(*rows[0][:2]), {row["flow"]: Backlog(*row[2:]) for row in rows if row["flow"]}


async def claim(
    db: Queries,
    shares: Sequence[Share],
    *,
    lease: UUID,
    ttl: timedelta,
    running: Sequence[str],
    only: Sequence[str] | None,
) -> list[ClaimedExecution]:
    """Leases what it can of each share, and gives it oldest first. With `only`, it takes none but those."""
    sql = f"""
        SELECT {", ".join(ClaimedExecution._fields)}
        FROM assetd.claim($lease, $ttl, $shares, $running, $only) ORDER BY seq
    """
    given = [share._asdict() for share in shares]
    return await db.records(ClaimedExecution, sql, lease=lease, ttl=ttl, shares=given, running=running, only=only)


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
    """What must run next for these executions to end: they, their subflows, and what is ahead under a limit.

    It reads no subflow that has ended, and only the first of many. So to keep the subflows of an execution that ends
    meanwhile, pass the last answer too: one that has ended stays in the answer while it has unfinished subflows.
    """
    columns = "id, flow, seq, ended IS NULL AS unfinished, state = 'RUNNING' AND lease IS NULL AS waits"
    subflows = f"""
        SELECT {columns} FROM assetd.executions WHERE parent = ANY (ARRAY[needed.id]) AND ended IS NULL
    """
    is_limited = "needed.unfinished AND (SELECT concurrency_limit > 0 FROM assetd.flows WHERE key = needed.flow)"
    # A parent can only be waiting for its last subflow.
    sql = f"""
        WITH RECURSIVE needed AS (
            SELECT {columns} FROM assetd.executions WHERE id = ANY ($ids::text[])
            UNION
            SELECT other.* FROM needed, LATERAL (
                ({subflows} ORDER BY parent, seq LIMIT 100)
                UNION ALL ({subflows} AND needed.waits ORDER BY parent DESC, seq DESC LIMIT 1)
                UNION ALL (
                    SELECT {columns} FROM assetd.executions
                    WHERE {is_limited} AND flow = needed.flow AND state = 'RUNNING' ORDER BY due
                ) UNION ALL (
                    SELECT {columns} FROM assetd.executions
                    WHERE {is_limited} AND flow = needed.flow AND state = 'QUEUED'
                        AND backfill BETWEEN false AND false AND seq < needed.seq
                    ORDER BY backfill, seq LIMIT 100
                )
            ) other
        )
        SELECT id FROM needed WHERE unfinished OR EXISTS ({subflows} ORDER BY parent, seq OFFSET 0)
    """
    return await db.values(sql, ids=ids)
