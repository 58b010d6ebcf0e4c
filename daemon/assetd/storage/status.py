"""Statements that look across the tables: for `status`, and for `catch-up`."""

from datetime import datetime, timedelta
from typing import NamedTuple

from assetd.storage.groups import SIGNALLED
from assetd.storage.queries import Queries
from assetd.storage.results import NO_LONGER_CHECKED


class Backlog(NamedTuple):
    now: datetime
    event: int
    lineage: int
    cursor: int
    unread_since: datetime | None
    inbox: int
    inbox_since: datetime | None
    parked: int
    running: int
    any_suspended: bool
    any_waiting: bool
    any_missing: bool
    any_source: bool
    any_failed: bool
    any_failed_check: bool
    any_failed_job: bool
    """These spare a healthy system's status the statements that would find nothing."""


class FlowQueue(NamedTuple):
    flow: str
    paused: bool
    queued: int
    since: datetime | None


class NextTick(NamedTuple):
    flow: str
    id: str
    due: datetime


class SuspendedTrigger(NamedTuple):
    flow: str
    id: str
    error: str | None
    missing_since: datetime | None
    lag: int
    waiting: int


class LastShipment(NamedTuple):
    execution_id: str
    ended: datetime
    state: str
    error: str | None


class FailingFlow(NamedTuple):
    """A flow's latest failed execution, and how many have failed."""

    flow: str
    id: str
    error: str | None
    ended: datetime
    failures: int


class FailedExecution(NamedTuple):
    id: str
    flow: str
    state: str
    error: str | None


async def backlog(db: Queries) -> Backlog:
    sql = """
        SELECT h.event, h.lineage, c.position AS cursor, clock_timestamp() AS now,
            (SELECT time FROM assetd.asset_events WHERE position > c.position ORDER BY position LIMIT 1)
                AS unread_since,
            (SELECT count(*) FROM assetd.inbox) AS inbox,
            (SELECT received FROM assetd.inbox ORDER BY id LIMIT 1) AS inbox_since,
            (SELECT count(*) FROM assetd.parked) AS parked,
            (SELECT count(*) FROM assetd.executions WHERE state = 'RUNNING') AS running,
            EXISTS (SELECT FROM assetd.triggers WHERE suspended) AS any_suspended,
            (SELECT min(id) FROM assetd.groups) IS NOT NULL AS any_waiting,
            EXISTS (SELECT FROM assetd.results WHERE until IS NULL AND failed AND name <> '') AS any_failed_check,
            EXISTS (SELECT FROM assetd.jobs WHERE failure <> '[]') AS any_failed_job,
            EXISTS (SELECT FROM assetd.flows WHERE missing_since IS NOT NULL) AS any_missing,
            (SELECT min(id) FROM assetd.sources) IS NOT NULL AS any_source,
            (SELECT seq FROM assetd.executions WHERE state = 'FAILED' ORDER BY seq DESC LIMIT 1)
                IS NOT NULL AS any_failed
        FROM assetd.head h, assetd.cursor c WHERE h.one AND c.one
    """
    return (await db.records(Backlog, sql))[0]


async def queues(db: Queries) -> list[FlowQueue]:
    """The flows that have queued executions, or are paused."""
    sql = """
        SELECT f.key AS flow, f.paused, coalesce(q.count, 0) AS queued,
            (SELECT created FROM assetd.executions WHERE seq = q.first) AS since
        FROM assetd.flows f LEFT JOIN (
            SELECT flow, count(*), min(seq) AS first FROM assetd.executions WHERE state = 'QUEUED' GROUP BY flow
        ) q ON q.flow = f.key
        WHERE q.count > 0 OR (f.paused AND NOT f.removed) ORDER BY f.key
    """
    return await db.records(FlowQueue, sql)


async def next_ticks(db: Queries) -> list[NextTick]:
    sql = """
        SELECT flow, id, due FROM assetd.triggers WHERE timed AND due IS NOT NULL AND NOT suspended
        ORDER BY due LIMIT 20
    """
    return await db.records(NextTick, sql)


async def suspended_triggers(db: Queries) -> list[SuspendedTrigger]:
    sql = """
        SELECT t.flow, t.id, t.error, f.missing_since,
            CASE WHEN timed THEN 0 ELSE (SELECT event FROM assetd.head) - greatest(since, position) END AS lag,
            (SELECT count(DISTINCT position) FROM assetd.firings WHERE execution_id = ANY (ARRAY(
                SELECT id FROM assetd.groups WHERE flow = t.flow AND trigger_id = t.id
            ))) + (SELECT count(*) FROM assetd.endings WHERE (flow, trigger_id) = (t.flow, t.id)) AS waiting
        FROM assetd.triggers t JOIN assetd.flows f ON f.key = t.flow WHERE suspended ORDER BY t.flow, t.id
    """
    return await db.records(SuspendedTrigger, sql)


async def oldest_lineage_after(db: Queries, position: int) -> datetime | None:
    sql = "SELECT time FROM assetd.lineage_events WHERE position > $position ORDER BY position LIMIT 1"
    time: datetime | None = await db.value(sql, position=position)
    return time


async def last_shipment(db: Queries, flow: str, task_id: str, exporter: str) -> LastShipment | None:
    """How an exporter last fared, in the last 20 executions of its flow that were not to send a window again.

    The shipper's memo has its `error`, or its `date` once it has finished. With neither it never got that far, and
    shares the fate of its task, or of an execution that failed before the task.
    """
    # The flow is a range, which keeps it in the ordering, so that only the index on (flow, seq) can serve.
    sql = """
        SELECT e.id AS execution_id, e.ended,
            CASE WHEN own ->> 'error' IS NOT NULL THEN 'FAILED' WHEN own -> 'date' IS NOT NULL THEN 'SUCCESS'
                WHEN 'KILLED' IN (t.state, e.state) THEN 'KILLED' ELSE 'FAILED' END AS state,
            left(CASE WHEN own -> 'date' IS NULL THEN coalesce(own ->> 'error', t.error, e.error) END, 2000) AS error
        FROM (
            SELECT * FROM assetd.executions WHERE flow >= $flow AND flow <= $flow AND ended IS NOT NULL
            ORDER BY flow DESC, seq DESC LIMIT 20
        ) e LEFT JOIN LATERAL (
            SELECT state, error, memo -> $exporter::text AS own FROM assetd.task_runs
            WHERE execution_id = e.id AND task_id = $task_id ORDER BY started DESC LIMIT 1
        ) t ON true
        WHERE e.trigger -> 'resend' IS NULL
            AND (own IS NOT NULL OR t.error IS NOT NULL OR t.state IS NULL AND e.state = 'FAILED')
        ORDER BY e.ended DESC LIMIT 1
    """
    return await db.record(LastShipment, sql, flow=flow, task_id=task_id, exporter=exporter)


async def failing_flows(db: Queries) -> list[FailingFlow]:
    """The ten flows that failed last, among the last 1,000 failed executions and within a day."""
    sql = """
        SELECT * FROM (
            SELECT DISTINCT ON (flow) flow, id, error, ended, count(*) OVER (PARTITION BY flow) AS failures
            FROM (
                SELECT flow, id, error, ended FROM assetd.executions WHERE state = 'FAILED' ORDER BY seq DESC LIMIT 1000
            ) last
            WHERE ended > now() - interval '1 day' ORDER BY flow, ended DESC
        ) latest
        ORDER BY ended DESC LIMIT 10
    """
    return await db.records(FailingFlow, sql)


async def has_work_left(db: Queries, origin: datetime, run_timeout: timedelta) -> bool:
    """Whether any work is left that was set off by that time.

    It looks at one snapshot. Each stage hands over to the next in one transaction, so none can slip between the checks.
    """
    # A parent counts through its subflow. `stuck` are those that wait, however indirectly, for a paused flow, and may
    # so fill their own flow's concurrency limit.
    sql = f"""
        WITH RECURSIVE stuck (id, flow, parent) AS (
            SELECT e.id, e.flow, e.parent
            FROM assetd.flows f JOIN assetd.executions e ON e.flow = f.key AND e.state = 'QUEUED'
            WHERE f.paused AND e.parent IS NOT NULL
            UNION
            SELECT e.id, e.flow, e.parent FROM stuck JOIN assetd.executions e ON e.id = stuck.parent
            WHERE e.ended IS NULL AND e.lease IS NULL
        )
        SELECT EXISTS (SELECT FROM assetd.inbox WHERE received <= $origin)
            OR EXISTS (
                SELECT FROM assetd.asset_events
                WHERE position > (SELECT position FROM assetd.cursor) AND origin <= $origin
            )
            OR EXISTS (
                SELECT FROM assetd.triggers t JOIN assetd.endings e ON (e.flow, e.trigger_id) = (t.flow, t.id)
                WHERE t.follows IS NOT NULL AND NOT t.suspended AND e.origin <= $origin
            )
            OR EXISTS (SELECT FROM assetd.groups WHERE due <= $origin)
            OR EXISTS (SELECT FROM assetd.signals s, LATERAL ({SIGNALLED}) g WHERE g.origin <= $origin)
            OR EXISTS (
                SELECT FROM assetd.deferred_checks
                WHERE origin <= $origin AND asset_id = ANY (ARRAY({NO_LONGER_CHECKED}))
            )
            OR EXISTS (
                SELECT FROM assetd.triggers t WHERE due <= $origin AND NOT suspended AND NOT EXISTS (
                    SELECT FROM assetd.executions e WHERE e.id = t.execution_id AND e.ended IS NULL
                )
            )
            OR EXISTS (
                SELECT FROM assetd.flows f JOIN assetd.executions e ON e.flow = f.key AND e.state = 'QUEUED'
                WHERE NOT f.paused AND e.origin <= $origin
                    AND coalesce(f.concurrency_limit > (SELECT count(*) FROM stuck WHERE flow = f.key), true)
            )
            OR EXISTS (
                SELECT FROM assetd.executions e WHERE state = 'RUNNING' AND origin <= $origin AND (
                    lease IS NOT NULL
                    OR NOT EXISTS (SELECT FROM assetd.executions sub WHERE sub.parent = e.id AND sub.ended IS NULL)
                )
            )
    """
    return bool(await db.value(sql, origin=origin, run_timeout=run_timeout))


async def ended_since(db: Queries, moment: datetime) -> dict[str, int]:
    """How many of the executions that were set off by that time have ended since, by state."""
    sql = """
        SELECT state, count(*) FROM assetd.executions WHERE ended >= $moment AND origin <= $moment
        GROUP BY state ORDER BY state
    """
    return {row["state"]: row["count"] for row in await db.fetch(sql, moment=moment)}


async def failed_since(db: Queries, moment: datetime) -> list[FailedExecution]:
    """The first 20 of those executions that failed or were killed."""
    sql = """
        SELECT id, flow, state, error FROM assetd.executions
        WHERE ended >= $moment AND origin <= $moment AND state IN ('FAILED', 'KILLED') ORDER BY ended LIMIT 20
    """
    return await db.records(FailedExecution, sql, moment=moment)
