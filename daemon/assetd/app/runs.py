"""The runs of outside jobs."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, PageSize, action
from assetd.model.actors import Actor
from assetd.model.errors import BadInput, NotFound
from assetd.model.fields import ANY_CASE
from assetd.model.links import Spellings
from assetd.model.runs import run_id_of
from assetd.model.times import iso, parse_time
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import assets, outside_runs
from assetd.storage.database import Database
from assetd.storage.outside_runs import OutsideRun, Place

JobKey = Annotated[Key, Field(description="The job, as the namespace.flowId of its lineage events.")]

_MOST_CHILDREN = 1000
_MOST_SORTED = 1000
"""The reports that are held back to be sorted. Their log is in the order of arrival, not of their start."""
_STATES = ("RUNNING", "FAILED", "KILLED", "WARNING", "SUCCESS")
"""A run that is known only by its children has the first of these that one of them has."""


class RunJson(TypedDict):
    id: str
    namespace: str
    job: str
    flow: str | None
    """The namespace.flowId of its lineage events. It is null for a parent that has never reported itself."""
    state: str
    startDate: str
    endDate: str | None
    error: str | None
    parent: str | None
    parentJob: str | None
    inputs: list[str]
    outputs: list[str]


class AttemptJson(TypedDict):
    endDate: str
    state: str
    error: str | None


class RunDetailsJson(RunJson):
    children: list[RunJson]
    earlierAttempts: list[AttemptJson]


class RunPageJson(TypedDict):
    runs: list[RunJson]
    next: str | None
    """Give it as `before` for the runs that follow."""


@action("read")
async def page(
    runtime: Runtime,
    actor: Actor,
    *,
    job: JobKey | None = None,
    parent: Annotated[Key | None, Field(description="The id of a run. `job` then chooses among reports.")] = None,
    before: Key = "",
    limit: PageSize = 50,
) -> RunPageJson:
    """List a page of a job's runs, or of a run's children, newest first."""
    db, place = runtime.db, _place(before)
    if parent is not None:
        found = await outside_runs.children(db, parent, job, place, limit + 1)
    elif job is not None:
        found = await outside_runs.of_jobs(db, Spellings.of(actor.sees, job), place, limit + 1)
    else:
        raise BadInput("give a job or a parent. `assetd job list` shows the runs of all jobs")
    for run in found[:limit]:
        place = place.past(run)
    following = f"{place.position}_{iso(place.started)}_{place.key.hex}" if found[limit:] else None
    return RunPageJson(runs=await describe(db, found[:limit], actor), next=following)


def _place(before: str) -> Place:
    if not before:
        return Place()
    try:
        position, started, key = before.split("_")
        return Place(min(abs(int(position)), Place().position), parse_time(started), UUID(key))
    except (ValueError, BadInput):
        raise BadInput("before must be what the previous page has as `next`") from None


@action("read")
async def newest(
    runtime: Runtime,
    actor: Actor,
    *,
    job: Annotated[
        Key | None, Field(description="Only the runs of the job with this name, and their children.")
    ] = None,
    state: Annotated[
        Literal["RUNNING", "SUCCESS", "WARNING", "FAILED", "KILLED"] | None, ANY_CASE, Field(description="Only these.")
    ] = None,
) -> AsyncIterator[RunJson]:
    """List the runs of outside jobs, newest first."""
    async for run in _newest_first(runtime.db, actor):
        if state in (None, run["state"]) and (not job or _is_called(job, run, run["job"], run["parentJob"])):
            yield run


@action("read")
async def show(
    runtime: Runtime,
    actor: Actor,
    id: Annotated[Key, Field(description="A run's id, or a job's name for its last run.")],
    *,
    job: Annotated[Key | None, Field(description="Its job, as namespace.flowId, if the id is not unique.")] = None,
    task: Annotated[Key | None, Field(description="Likewise its task.")] = None,
    by_name: Annotated[bool, Field(description="Failing a run, look for a job. That reads all runs.")] = True,
) -> RunDetailsJson:
    """Show a run of an outside job, with the runs that it is the parent of."""
    if details := await _find(runtime.db, actor, id, job, task):
        return details
    if not by_name:
        raise NotFound(f"there is no run {id!r:.160}, or it is no longer kept")
    async for run in _newest_first(runtime.db, actor):
        if _is_called(id, run, run["job"], run["parentJob"]) and id not in (run["id"], run["parent"]):
            parent = None if _is_called(id, run, run["job"]) else run["parent"]
            return await show(runtime, actor, parent or run["id"])
    raise NotFound(f"there is no outside run or job {id!r:.160}. `assetd job list` shows them")


def _is_called(name: str, run: RunJson, *jobs: str | None) -> bool:
    """Whether the name is that of one of these jobs, with or without the run's namespace."""
    prefixes = ("", f"{run['namespace']}.", f"{run['namespace']}/")
    return any(name == prefix + job for job in jobs if job for prefix in prefixes)


async def _find(db: Database, actor: Actor, id: str, job: str | None, task: str | None) -> RunDetailsJson | None:
    for run_id in dict.fromkeys((id, run_id_of(id))):
        found = [one for one in await outside_runs.find(db, run_id, job, task) if actor.sees(one.about["namespace"])]
        found = [one for one in found if _flow_of(one) == job] or found
        children = await describe(db, await outside_runs.children(db, run_id, job, Place(), _MOST_CHILDREN), actor)
        children = [one for one in children if one["parent"] == run_id != one["id"]]
        if found:
            [run] = await describe(db, found[:1], actor)
            return {**run, "children": children, "earlierAttempts": _earlier_attempts(found)}
        of_task = [one for one in children if one["job"] == f"{one['parentJob']}.{task}"] if task else []
        if len(of_task) == 1:
            return {**of_task[0], "children": [], "earlierAttempts": []}
        if children:
            return _parent_of(children, run_id)
    return None


def _earlier_attempts(found: Sequence[OutsideRun]) -> list[AttemptJson]:
    """How the first of these runs had ended before, newest first. A plain report is sent again for each attempt."""
    run = found[0]
    ends = [
        AttemptJson(endDate=iso(parse_time(mark["time"])), state=mark["state"], error=mark.get("error"))
        for mark in reversed(run.marks)
        if mark.get("reported") and parse_time(mark["time"]) != run.ended
    ]
    return ends + [
        AttemptJson(endDate=iso(one.ended), state=one.state, error=one.about["error"])
        for one in found[1:]
        if one.position and one.ended and (_flow_of(one), one.about["job"]) == (_flow_of(run), run.about["job"])
    ]


def _parent_of(children: list[RunJson], run_id: str) -> RunDetailsJson:
    """A run that has not reported itself."""
    state, first = min((one["state"] for one in children), key=_STATES.index), children[0]
    flow = f"{first['namespace']}.{first['parentJob']}"
    return RunDetailsJson(
        id=run_id,
        namespace=first["namespace"],
        job=first["parentJob"] or "",
        flow=flow if first["flow"] == flow else None,
        state=state,
        startDate=min(one["startDate"] for one in children),
        endDate=None if state == "RUNNING" else max(one["endDate"] or "" for one in children),
        error=next((one["error"] for one in children if one["error"]), None),
        parent=None,
        parentJob=None,
        inputs=sorted({asset_id for one in children for asset_id in one["inputs"]}),
        outputs=sorted({asset_id for one in children for asset_id in one["outputs"]}),
        children=children,
        earlierAttempts=[],
    )


async def _newest_first(db: Database, actor: Actor) -> AsyncIterator[RunJson]:
    """Both kinds of runs. The log of plain reports is read only as far back as the other runs have come."""
    reports: list[RunJson] = []
    place = Place()
    position: int | None = place.position
    read_to = iso(place.started)

    async def reports_since(time: str) -> AsyncIterator[RunJson]:
        nonlocal position, read_to
        while True:
            while reports and reports[0]["startDate"] >= (time if len(reports) > _MOST_SORTED else max(time, read_to)):
                yield reports.pop(0)
            if len(reports) > _MOST_SORTED or position is None or read_to < time:
                return
            read = await outside_runs.reports_before(db, position)
            position, read_to = (read.read_to, iso(read.time)) if read else (None, "")
            reports.extend(await describe(db, read.runs, actor) if read else ())
            reports.sort(key=lambda report: report["startDate"], reverse=True)

    while found := await outside_runs.started_before(db, place):
        place = place.past(found[-1])
        for run in await describe(db, found, actor):
            async for report in reports_since(run["startDate"]):
                yield report
            yield run
    async for report in reports_since(""):
        yield report


async def having_foreign_parents(runtime: Runtime, actor: Actor, runs: Sequence[Json]) -> set[str]:
    """The `taskRunId` of each of these whose `executionId` is an OpenLineage parent that the actor may not see."""
    if actor.scope is None:
        return set()
    ids = {run["taskRunId"] for run in runs if run.get("taskRunId") and run.get("executionId")}
    parents = await outside_runs.parent_namespaces(runtime.db, {*ids, *map(run_id_of, ids)})
    foreign = {run_id for run_id, namespace in parents if not actor.sees(namespace)}
    return {id for id in ids if foreign & {id, run_id_of(id)}}


def _flow_of(run: OutsideRun) -> str | None:
    return f"{run.about['namespace']}.{run.about['flow_id']}" if "flow_id" in run.about else None


async def describe(db: Database, found: Sequence[OutsideRun], actor: Actor) -> list[RunJson]:
    """The runs that the actor may see, with the parents and the present ids of the assets that it may see."""
    found = [run for run in found if actor.sees(run.about["namespace"])]
    keys = {key for run in found for key in (*run.inputs, *run.outputs)}
    known = await assets.mentioned(db, keys)

    def ids(keys: list[str]) -> list[str]:
        return list(dict.fromkeys(known[key].id for key in keys if actor.sees(known[key].namespace)))

    def of_parent(about: Json, name: str) -> str | None:
        return about.get(name) if actor.sees(about.get("parent_namespace")) else None

    return [
        RunJson(
            id=run.about["run_id"],
            namespace=run.about["namespace"],
            job=run.about["job"],
            flow=_flow_of(run),
            state=run.state,
            startDate=iso(run.started),
            endDate=iso(run.ended) if run.ended else None,
            error=run.about.get("error"),
            parent=of_parent(run.about, "parent_id"),
            parentJob=of_parent(run.about, "parent_job"),
            inputs=ids(run.inputs),
            outputs=ids(run.outputs),
        )
        for run in found
    ]
