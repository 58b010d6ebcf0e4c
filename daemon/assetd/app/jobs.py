"""The runs of outside jobs, which report over OpenLineage or with plain reports."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal
from uuid import UUID

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, action
from assetd.model.actors import Actor
from assetd.model.errors import NotFound
from assetd.model.fields import ANY_CASE
from assetd.model.times import iso
from assetd.model.values import dumps
from assetd.runtime import Runtime
from assetd.storage import assets, jobs
from assetd.storage.database import Database

_MOST_CHILDREN = 1000
_MOST_SORTED = 1000
"""The reports that are held back to be sorted. Their log is in the order of arrival, not of their start."""
_STATES = ("RUNNING", "FAILED", "KILLED", "WARNING", "SUCCESS")
"""A run that is known only by its children has the first of these that one of them has."""
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


class RunJson(TypedDict):
    id: str
    namespace: str
    job: str
    state: str
    startDate: str
    endDate: str | None
    error: str | None
    parent: str | None
    parentJob: str | None
    inputs: list[str]
    outputs: list[str]


class RunDetailsJson(RunJson):
    children: list[RunJson]


@action("read")
async def search(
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
) -> RunDetailsJson:
    """Show a run of an outside job, with the runs that it is the parent of."""
    # A usage of a later attempt, or of a stream, adds a suffix to the run's id.
    for run_id in dict.fromkeys((id, id.rpartition("@")[0] or id)):
        found = await _described(runtime.db, await jobs.run_and_children(runtime.db, run_id, _MOST_CHILDREN), actor)
        if details := _details(run_id, found):
            return details
    if details := _details(id, await _reports_of(runtime.db, id, actor)):
        return details
    async for run in _newest_first(runtime.db, actor):
        if _is_called(id, run, run["job"], run["parentJob"]) and id not in (run["id"], run["parent"]):
            parent = None if _is_called(id, run, run["job"]) else run["parent"]
            return await show(runtime, actor, parent or run["id"])
    raise NotFound(f"there is no outside run or job {id!r:.160}. `assetd job list` shows them")


def _is_called(name: str, run: RunJson, *jobs: str | None) -> bool:
    """Whether the name is that of one of these jobs, with or without the run's namespace."""
    prefixes = ("", f"{run['namespace']}.", f"{run['namespace']}/")
    return any(name == prefix + job for job in jobs if job for prefix in prefixes)


def _details(run_id: str, found: list[RunJson]) -> RunDetailsJson | None:
    children = [one for one in found if one["parent"] == run_id != one["id"]]
    if run := next((one for one in found if one["id"] == run_id), None):
        return {**run, "children": children}
    if not children:
        return None
    state = min((one["state"] for one in children), key=_STATES.index)
    return RunDetailsJson(
        id=run_id,
        namespace=children[0]["namespace"],
        job=children[0]["parentJob"] or "",
        state=state,
        startDate=min(one["startDate"] for one in children),
        endDate=None if state == "RUNNING" else max(one["endDate"] or "" for one in children),
        error=next((one["error"] for one in children if one["error"]), None),
        parent=None,
        parentJob=None,
        inputs=sorted({asset_id for one in children for asset_id in one["inputs"]}),
        outputs=sorted({asset_id for one in children for asset_id in one["outputs"]}),
        children=children,
    )


async def _reports_of(db: Database, run_id: str, actor: Actor) -> list[RunJson]:
    """The plain reports with this id, or this execution's. No index finds them, since it would slow every report."""
    number = run_id.removeprefix("report-")
    is_numbered = run_id != number and number.isascii() and number.isdigit() and len(number) < 19
    position, text = (
        (int(number) + 1, f'{{"position":{number},') if is_numbered else (2**63 - 1, f'Id":{dumps(run_id)},')
    )
    found: list[RunJson] = []
    while len(found) < _MOST_CHILDREN and (page := await jobs.reports_before(db, position, text)):
        found += await _visible(db, [*map(_report, page.bodies)], actor)
        if any(one["id"] == run_id for one in found):
            break
        position = page.read_to
    return found


async def _newest_first(db: Database, actor: Actor) -> AsyncIterator[RunJson]:
    """Both kinds of runs. The log of plain reports is read only as far back as the other runs have come."""
    reports: list[RunJson] = []
    position: int | None = 2**63 - 1
    read_to = iso(_END_OF_TIME)

    async def reports_since(time: str) -> AsyncIterator[RunJson]:
        nonlocal position, read_to
        while True:
            while reports and reports[0]["startDate"] >= (time if len(reports) > _MOST_SORTED else max(time, read_to)):
                yield reports.pop(0)
            if len(reports) > _MOST_SORTED or position is None or read_to < time:
                return
            page = await jobs.reports_before(db, position)
            position, read_to = (page.read_to, iso(page.time)) if page else (None, "")
            reports.extend(await _visible(db, [*map(_report, page.bodies)], actor) if page else ())
            reports.sort(key=lambda report: report["startDate"], reverse=True)

    last = (_END_OF_TIME, UUID(int=0))
    while runs := await jobs.runs_before(db, *last):
        last = (runs[-1].started, runs[-1].key)
        for run in await _described(db, runs, actor):
            async for report in reports_since(run["startDate"]):
                yield report
            yield run
    async for report in reports_since(""):
        yield report


async def _described(db: Database, runs: Sequence[jobs.OutsideRun], actor: Actor) -> list[RunJson]:
    described = [
        RunJson(
            id=run.about["run_id"],
            namespace=run.about["namespace"],
            job=run.about["job"],
            state=run.state,
            startDate=iso(run.started),
            endDate=iso(run.ended) if run.ended else None,
            error=run.about.get("error"),
            parent=run.about.get("parent_id"),
            parentJob=run.about.get("parent_job"),
            inputs=run.inputs,
            outputs=run.outputs,
        )
        for run in runs
    ]
    return await _visible(db, described, actor)


def _report(text: str) -> RunJson:
    body = orjson.loads(text)
    return RunJson(
        id=body["taskRunId"] or f"report-{body['position']}",
        namespace=body["namespace"],
        job=f"{body['flowId']}.{body['taskId']}",
        state=body["state"],
        startDate=body["startDate"],
        endDate=body["endDate"],
        error=body["errorMessage"],
        parent=body["executionId"],
        parentJob=body["flowId"],
        inputs=[asset["id"] for asset in body["inputs"]],
        outputs=[asset["id"] for asset in body["outputs"]],
    )


async def _visible(db: Database, runs: list[RunJson], actor: Actor) -> list[RunJson]:
    """The runs that the actor may see, with the present ids of the assets that it may see."""
    runs = [run for run in runs if actor.sees(run["namespace"])]
    known = await assets.briefly(db, {key for run in runs for key in (*run["inputs"], *run["outputs"])}) if runs else {}

    def ids(keys: list[str]) -> list[str]:
        return list(dict.fromkeys(known[key].id for key in keys if actor.sees(known[key].namespace)))

    return [run | {"inputs": ids(run["inputs"]), "outputs": ids(run["outputs"])} for run in runs]
