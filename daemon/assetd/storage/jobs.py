"""Reads jobs, and the runs of outside ones: those that came over OpenLineage, and the lineage events of reports."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from assetd.model.links import Job
from assetd.model.runs import TaskRunRef
from assetd.model.values import Json
from assetd.storage.queries import Queries

_RUN = """
    SELECT key, r.started, about, coalesce(fields.state, 'RUNNING') AS state, ended,
        ARRAY(SELECT json_object_keys(inputs)) AS inputs, ARRAY(SELECT json_object_keys(outputs)) AS outputs
    FROM ({}) r,
        json_to_record(r.state) AS fields (about json, state text, ended timestamptz, inputs json, outputs json)
    ORDER BY r.started DESC, key DESC
"""


class OutsideRun(NamedTuple):
    key: UUID
    started: datetime
    about: Json
    state: str
    ended: datetime | None
    inputs: list[str]
    outputs: list[str]


class Reports(NamedTuple):
    bodies: list[str]
    read_to: int
    time: datetime
    """The position and the time of the oldest event that was looked at."""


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


async def runs_before(db: Queries, started: datetime, key: UUID) -> list[OutsideRun]:
    """The next runs, latest start first."""
    page = """
        SELECT * FROM assetd.openlineage_runs WHERE started IS NOT NULL AND (started, key) < ($started, $key)
        ORDER BY started DESC, key DESC LIMIT 50
    """
    return await db.records(OutsideRun, _RUN.format(page), started=started, key=key)


async def run_and_children(db: Queries, run_id: str, limit: int) -> list[OutsideRun]:
    found = """
        SELECT * FROM assetd.openlineage_runs WHERE run_id = $id
        UNION ALL
        (SELECT * FROM assetd.openlineage_runs WHERE parent_id = $id ORDER BY started DESC LIMIT $limit)
    """
    return await db.records(OutsideRun, _RUN.format(found), id=run_id, limit=limit)


async def reports_before(db: Queries, position: int, text: str = "") -> Reports | None:
    """The next lineage events, newest first, that are of no flow of assetd's and hold that text in their first keys."""
    sql = """
        WITH page AS (
            SELECT position, time, received, namespace, flow_id, body FROM assetd.lineage_events
            WHERE position < $position ORDER BY position DESC LIMIT 10000
        ), wanted AS (
            SELECT position, time, body, sum(octet_length(body)) OVER (ORDER BY position DESC) AS bytes FROM page
            WHERE received IS NULL AND strpos(substr(body, 1, 8192), $text) > 0 AND (
                strpos(substr(body, 1, 4096), '"flowRevision":null') > 0
                OR (SELECT true FROM assetd.flows WHERE key = page.namespace || '.' || page.flow_id) IS NULL
            )
            ORDER BY position DESC LIMIT 100
        )
        SELECT position, time, body FROM wanted WHERE bytes - octet_length(body) < 8388608
        UNION ALL
        (SELECT position, time, NULL FROM page WHERE NOT EXISTS (TABLE wanted) ORDER BY position LIMIT 1)
        ORDER BY position DESC
    """
    rows = await db.fetch(sql, position=position, text=text)
    return (
        Reports([row["body"] for row in rows if row["body"]], rows[-1]["position"], rows[-1]["time"]) if rows else None
    )
