"""Reads jobs: the tasks that have reported, of assetd's flows and of outside ones. `changes` writes them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.model.links import Job, Spellings
from assetd.model.runs import TaskRunRef
from assetd.storage.outside_runs import SPELLED, SPELLED_HASH
from assetd.storage.queries import Queries, holding

_MOST_LOOKED_AT = 5000


class NamedJob(NamedTuple):
    key: str
    namespace: str
    flow_id: str
    is_wanted: bool
    is_last_looked_at: bool


class FailedJob(NamedTuple):
    time: str
    run: TaskRunRef


async def last_outputs(db: Queries, jobs: Mapping[Job, bool]) -> dict[Job, Sequence[str]]:
    """What each of these jobs last wrote, if it is given as failed or is stored so."""
    sql = """
        SELECT w.namespace, w.flow_id, w.task_id, (
            SELECT outputs::json FROM assetd.jobs
            WHERE flow = assetd.flow_hash(w.namespace, w.flow_id) AND task_id = w.task_id
                AND (w.has_failed OR failure <> '[]')
        )
        FROM unnest($namespaces::text[], $flows::text[], $tasks::text[], $failed::boolean[])
            w (namespace, flow_id, task_id, has_failed)
    """
    namespaces, flows, tasks = zip(*jobs, strict=True)
    rows = await db.fetch(sql, namespaces=namespaces, flows=flows, tasks=tasks, failed=list(jobs.values()))
    return {Job(*job): outputs for *job, outputs in rows if outputs}


async def failed(db: Queries, since: datetime, limit: int) -> tuple[list[FailedJob], int]:
    """The outside jobs whose latest run has failed since that time, newest first, and how many there are."""
    sql = """
        SELECT failure::json, count(*) OVER () FROM assetd.jobs WHERE failure <> '[]' AND seen >= $since
        ORDER BY seen DESC LIMIT $limit
    """
    rows = await db.fetch(sql, since=since, limit=limit)
    return [FailedJob(time, TaskRunRef(*run)) for (time, run), _ in rows], rows[0][1] if rows else 0


async def failures_of(db: Queries, flows: Spellings, limit: int) -> list[FailedJob]:
    """The tasks whose latest run has failed, newest first: up to `limit` of each of these outside jobs."""
    sql = f"""
        SELECT failure::json FROM {SPELLED}, LATERAL (
            SELECT * FROM (SELECT failure FROM assetd.jobs WHERE flow = {SPELLED_HASH} ORDER BY flow OFFSET 0) tasks
            WHERE failure <> '[]' ORDER BY failure DESC LIMIT $limit
        ) j
        ORDER BY j.failure DESC
    """
    rows = await db.values(sql, **flows._asdict(), limit=limit)
    return [FailedJob(time, TaskRunRef(*run)) for time, run in rows]


async def find(db: Queries, flow: Spellings) -> tuple[str, str] | None:
    """The namespace and the id of a job of which a task has reported, or a run has begun."""
    sql = f"""
        SELECT * FROM {SPELLED}
        WHERE (SELECT true FROM assetd.jobs WHERE flow = {SPELLED_HASH} ORDER BY flow LIMIT 1) OR (
            SELECT true FROM assetd.openlineage_runs WHERE flow IS NOT NULL AND flow = {SPELLED_HASH}
            ORDER BY flow LIMIT 1
        )
    """
    row = await db.row(sql, **flow._asdict())
    return (row["namespace"], row["flow_id"]) if row else None


async def named(
    db: Queries, *, namespace: str | None, words: Sequence[str], failing: bool, after: str, limit: int
) -> list[NamedJob]:
    """The next outside jobs whose keys hold all the words. No index finds those, so it gives up after 5,000 tasks."""
    key = "(namespace || '.' || flow_id)"
    sql = f"""
        SELECT DISTINCT ON (key) key, namespace, flow_id, is_wanted, number = {_MOST_LOOKED_AT} AS is_last_looked_at
        FROM (
            SELECT *, key COLLATE "default" ILIKE ALL ($patterns::text[])
                AND (SELECT true FROM assetd.flows WHERE flows.key = j.key) IS NULL AS is_wanted
            FROM (
                SELECT {key} AS key, namespace, flow_id, row_number() OVER (ORDER BY {key}) AS number FROM assetd.jobs
                WHERE {key} > greatest($after::text, $namespace::text || '.')
                    AND {key} < coalesce($namespace || '/', '~') AND starts_with(namespace, coalesce($namespace, ''))
                    {"AND failure <> '[]'" if failing else ""}
                ORDER BY {key} LIMIT {_MOST_LOOKED_AT}
            ) j
        ) j
        WHERE is_wanted OR number = {_MOST_LOOKED_AT} ORDER BY key, number DESC LIMIT $limit
    """
    return await db.records(NamedJob, sql, namespace=namespace, patterns=holding(words), after=after, limit=limit)
