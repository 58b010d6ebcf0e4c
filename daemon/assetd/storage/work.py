"""What some flows are doing and have last done. Unlike `facts.under_way`, it does not grow with the whole queue."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from assetd.model.facts import Work
from assetd.model.links import Job
from assetd.storage.queries import Queries


class LastExecution(NamedTuple):
    id: str
    state: str
    ended: datetime | None
    error: str | None


async def of_flows(db: Queries, flows: Collection[str], partitions: Collection[str]) -> list[Work]:
    """The running executions of these flows, the first 100 of each one's queue, and any for these partitions."""
    own = "SELECT id, state, flow, partition, origin FROM assetd.executions WHERE flow = wanted"
    sql = f"""
        SELECT e.* FROM unnest($flows::text[]) w (wanted), LATERAL (
            ({own} AND state = 'RUNNING')
            UNION ALL ({own} AND state = 'QUEUED' ORDER BY backfill, seq LIMIT 100)
            UNION ALL SELECT e.* FROM unnest($partitions::text[]) p (name),
                LATERAL ({own} AND partition = name AND ended IS NULL OFFSET 0) e
        ) e
    """
    return [Work(*row) for row in await db.fetch(sql, flows=flows, partitions=partitions)]


async def outside(db: Queries, run_timeout: timedelta) -> list[Work]:
    """The outside runs that are going. The key of each is its run's id, or empty if that is not on record."""
    sql = """
        SELECT (SELECT run_id FROM assetd.openlineage_runs WHERE key = r.key::uuid), namespace, flow_id, task_id,
            partition, origin, outputs
        FROM assetd.started_runs r WHERE closed IS NULL AND now() - $run_timeout::interval
            < greatest(heard, (SELECT heard FROM assetd.started_runs WHERE key = r.root AND closed IS NULL))
    """
    return [
        Work(id or "", "RUNNING", f"{namespace}.{flow_id}", key, origin, Job(namespace, flow_id, task_id), outputs)
        for id, namespace, flow_id, task_id, key, origin, outputs in await db.fetch(sql, run_timeout=run_timeout)
    ]


async def last_execution(db: Queries, flow: str, partition: str | None) -> LastExecution | None:
    """A flow's newest execution, or its newest for a partition."""
    of_partition = "(SELECT * FROM assetd.executions WHERE partition = $partition OFFSET 0) e"
    # With a plain `=`, a plan may walk all executions by `seq`.
    sql = f"""
        SELECT id, state, ended, error FROM {of_partition if partition else "assetd.executions"}
        WHERE flow = ANY (ARRAY[$flow::text]) ORDER BY flow DESC, seq DESC LIMIT 1
    """
    return await db.record(LastExecution, sql, flow=flow, partition=partition)


async def waiting_partitions(db: Queries, flows: Collection[str], each: int) -> set[str]:
    """The partitions for which these flows have a group or an unfinished execution: the last of each, by name."""
    sql = """
        SELECT g.partition FROM assetd.triggers t, LATERAL (
            SELECT partition FROM assetd.groups WHERE (flow, trigger_id) = (t.flow, t.id) AND partition > ''
            ORDER BY partition DESC LIMIT $each
        ) g
        WHERE t.flow = ANY ($flows::text[])
        UNION ALL
        SELECT e.partition FROM unnest($flows) w (wanted), LATERAL (
            SELECT partition FROM assetd.executions WHERE flow = wanted AND partition IS NOT NULL AND ended IS NULL
            ORDER BY partition DESC LIMIT $each
        ) e
    """
    return set(await db.values(sql, flows=flows, each=each))
