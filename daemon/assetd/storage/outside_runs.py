"""The runs of outside jobs: those that came over OpenLineage, and the lineage events of plain reports.

Jobs are given by their `Spellings`, since namespace.id does not say where the namespace ends.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

from assetd.model.links import Spellings
from assetd.model.values import Json, dumps
from assetd.storage.queries import Queries

SPELLED = "unnest($namespaces::text[], $flow_ids::text[]) spelled (namespace, flow_id)"
SPELLED_HASH = "ANY (ARRAY[assetd.flow_hash(spelled.namespace, spelled.flow_id)])"
"""With `=` the planner would take the flow for a constant, and might follow another index that has the right order."""

_MOST_WITH_ONE_ID = 5000
_IS_OUTSIDE = """(
    strpos(substr(body, 1, 4096), '"flowRevision":null') > 0
    OR (SELECT true FROM assetd.flows WHERE key = r.namespace || '.' || r.flow_id) IS NULL
)"""
_OPENLINEAGE = """
    SELECT key, NULL::bigint AS position, r.started AS time, r.started, about, ended,
        coalesce(fields.state, 'RUNNING') AS state, coalesce(marks, '[]') AS marks,
        ARRAY(SELECT json_object_keys(inputs)) AS inputs, ARRAY(SELECT json_object_keys(outputs)) AS outputs
    FROM ({}) r, json_to_record(r.state)
        AS fields (about json, state text, ended timestamptz, inputs json, outputs json, marks json)
    ORDER BY r.started DESC, key DESC
"""
_REPORTS = """
    SELECT NULL::uuid AS key, position, time, "startDate" AS started, "endDate" AS ended, state, '[]'::json AS marks,
        json_build_object(
            'run_id', coalesce("taskRunId", 'report-' || position), 'namespace', namespace, 'flow_id', flow_id,
            'job', flow_id || '.' || task_id, 'parent_id', "executionId", 'parent_job', flow_id, 'error', "errorMessage"
        ) AS about,
        ARRAY(SELECT json_array_elements(inputs) ->> 'id') AS inputs,
        ARRAY(SELECT json_array_elements(outputs) ->> 'id') AS outputs
    FROM ({}) r, json_to_record(body::json) AS fields (
        "taskRunId" text, "executionId" text, state text, "errorMessage" text, "startDate" timestamptz,
        "endDate" timestamptz, inputs json, outputs json
    )
    ORDER BY position DESC
"""


class OutsideRun(NamedTuple):
    key: UUID | None
    position: int | None
    """A run that came over OpenLineage has a key, and a report has a position."""
    time: datetime
    """Its start, or for a report its arrival. Each kind is read in that order."""
    about: Json
    """The fields of `openlineage.state.About`."""
    state: str
    started: datetime
    ended: datetime | None
    inputs: list[str]
    outputs: list[str]
    marks: list[Json]
    """The starts and the ends of its attempts."""


class Place(NamedTuple):
    """How far back both kinds of runs have been read."""

    position: int = 2**63 - 1
    started: datetime = datetime.max.replace(tzinfo=UTC)
    key: UUID = UUID(int=0)

    def past(self, run: OutsideRun) -> "Place":
        return self._replace(started=run.started, key=run.key) if run.key else self._replace(position=run.position or 0)


class Reports(NamedTuple):
    runs: list[OutsideRun]
    read_to: int
    time: datetime
    """The position and the time of the oldest event that was looked at."""


def with_id(name: str) -> str:
    """SQL for the lineage events of reports whose `taskRunId` or `executionId` may be `$json_id`, newest first."""
    indexed = f"""assetd.id_hash(body, ',"{name}":')"""
    return f"""
        SELECT * FROM assetd.lineage_events WHERE received IS NULL AND {indexed} IS NOT NULL
            AND {indexed} = ANY (ARRAY[assetd.id_hash(E'\\n' || $json_id::text || ',"', E'\\n')])
            AND position < $position
        ORDER BY {indexed} DESC, position DESC LIMIT {_MOST_WITH_ONE_ID}
    """


def _newest_first(*kinds: Sequence[OutsideRun]) -> list[OutsideRun]:
    return sorted((run for runs in kinds for run in runs), key=lambda run: run.time, reverse=True)


async def started_before(db: Queries, place: Place) -> list[OutsideRun]:
    """The next runs that came over OpenLineage, latest start first."""
    page = """
        SELECT * FROM assetd.openlineage_runs WHERE started IS NOT NULL AND (started, key) < ($started, $key)
        ORDER BY started DESC, key DESC LIMIT 50
    """
    return await db.records(OutsideRun, _OPENLINEAGE.format(page), **place._asdict())


async def reports_before(db: Queries, position: int) -> Reports | None:
    """The next reports, newest first, among 10,000 lineage events. None says that the log has no more."""
    looked_at = "SELECT * FROM assetd.lineage_events WHERE position < $position ORDER BY position DESC LIMIT 10000"
    page = f"SELECT * FROM ({looked_at}) r WHERE received IS NULL AND {_IS_OUTSIDE} ORDER BY position DESC LIMIT 100"
    if runs := await db.records(OutsideRun, _REPORTS.format(page), position=position):
        return Reports(runs, runs[-1].position or 0, runs[-1].time)
    last = await db.row(f"SELECT position, time FROM ({looked_at}) r ORDER BY position LIMIT 1", position=position)
    return Reports([], *last) if last else None


async def of_jobs(db: Queries, flows: Spellings, place: Place, limit: int) -> list[OutsideRun]:
    """The next runs of these jobs, newest first: up to `limit` of each job and kind."""
    runs = f"""
        SELECT r.* FROM {SPELLED}, LATERAL (
            SELECT * FROM assetd.openlineage_runs
            WHERE flow IS NOT NULL AND flow = {SPELLED_HASH} AND (started, key) < ($started, $key)
            ORDER BY flow DESC, started DESC, key DESC LIMIT $limit
        ) r
    """
    reports = f"""
        SELECT r.* FROM {SPELLED}, LATERAL (
            SELECT * FROM assetd.lineage_events
            WHERE received IS NULL AND assetd.flow_hash(namespace, flow_id) = {SPELLED_HASH} AND position < $position
            ORDER BY assetd.flow_hash(namespace, flow_id) DESC, position DESC LIMIT $limit
        ) r
    """
    given = {**flows._asdict(), **place._asdict(), "limit": limit}
    return _newest_first(
        await db.records(OutsideRun, _OPENLINEAGE.format(runs), **given),
        await db.records(OutsideRun, _REPORTS.format(reports), **given),
    )


async def find(db: Queries, run_id: str, flow: str | None, task_id: str | None) -> list[OutsideRun]:
    """The runs with this id, newest first. Of reports, whose ids may repeat, only those of that flow and task."""
    number = run_id.removeprefix("report-")
    is_numbered = run_id != number and number.isascii() and number.isdigit() and len(number) < 19
    reports = f"""
        SELECT * FROM (
            ({with_id("taskRunId")})
            UNION ALL
            SELECT * FROM (SELECT * FROM assetd.lineage_events WHERE position = $number LIMIT 1) e
            WHERE received IS NULL
        ) r
        WHERE coalesce(namespace || '.' || flow_id = $flow, true) AND coalesce(task_id = $task_id, true)
            AND {_IS_OUTSIDE}
        LIMIT 50
    """
    given = {"id": run_id, "json_id": dumps(run_id), "number": int(number) if is_numbered else 0}
    runs = "SELECT * FROM assetd.openlineage_runs WHERE run_id = $id LIMIT 50"
    found = _newest_first(
        await db.records(OutsideRun, _OPENLINEAGE.format(runs), id=run_id),
        await db.records(
            OutsideRun, _REPORTS.format(reports), **given, flow=flow, task_id=task_id, position=Place().position
        ),
    )
    return [run for run in found if run.about["run_id"] == run_id]


async def parent_namespaces(db: Queries, run_ids: Collection[str]) -> list[tuple[str, str | None]]:
    """Each of these runs that came over OpenLineage, with the namespace of its parent."""
    sql = """
        SELECT id, state -> 'about' ->> 'parent_namespace' FROM unnest($ids::text[]) id,
            LATERAL (SELECT state FROM assetd.openlineage_runs WHERE run_id = id LIMIT 50) r
    """
    return [(id, namespace) for id, namespace in await db.fetch(sql, ids=run_ids)] if run_ids else []


async def children(db: Queries, run_id: str, flow: str | None, place: Place, limit: int) -> list[OutsideRun]:
    """The next runs whose parent has this id, newest first. Of reports, only those of that flow."""
    runs = """
        SELECT * FROM assetd.openlineage_runs
        WHERE parent_id IS NOT NULL AND parent_id = ANY (ARRAY[$id::text]) AND (started, key) < ($started, $key)
        ORDER BY parent_id DESC, started DESC, key DESC LIMIT $limit
    """
    reports = f"""
        SELECT * FROM ({with_id("executionId")}) r
        WHERE coalesce(namespace || '.' || flow_id = $flow, true) AND {_IS_OUTSIDE} LIMIT $limit
    """
    given = {**place._asdict(), "id": run_id, "json_id": dumps(run_id), "flow": flow, "limit": limit}
    found = _newest_first(
        await db.records(OutsideRun, _OPENLINEAGE.format(runs), **given),
        await db.records(OutsideRun, _REPORTS.format(reports), **given),
    )
    return [run for run in found if run.about["parent_id"] == run_id][:limit]
