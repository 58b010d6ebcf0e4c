"""What came of an execution: why it failed, and which assets it has and has not written."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, action
from assetd.app.executions import LogLineJson, TaskRunJson, describe_runs, find
from assetd.app.flows import readable
from assetd.flows.declared import declared_outputs
from assetd.formats.terminal import message_in, plain
from assetd.model.actors import Actor
from assetd.model.links import Job
from assetd.model.states import SUCCEEDED, UNFINISHED, State
from assetd.model.times import iso
from assetd.model.withheld import told
from assetd.runner.unreached import bound_to_run
from assetd.runtime import Runtime
from assetd.storage import assets, executions, flows, jobs, links
from assetd.storage.executions import StoredExecution

_ERROR_LINES, _LAST_LINES = 8, 4
_MOST_FOLLOWED, _MOST_FED = 10, 20


class CauseJson(TypedDict):
    executionId: str
    flow: str
    taskRun: TaskRunJson
    lines: list[LogLineJson]
    """The end of what the task has logged, above all at ERROR, without progress bars."""


class OutputAssetJson(TypedDict):
    id: str
    executionId: str
    taskId: str
    taskState: Annotated[str | None, Field(description="Null if the task has never started.")]
    written: bool
    updated: str | None
    """When the asset was last written, by any run."""
    feeds: list[str] | None
    """For the first few that are not written: some of the assets that are made from it."""


class ExecutionOutcomeJson(TypedDict):
    causes: list[CauseJson]
    """The task that decided its state. If that called a subflow, then the one that decided there, and so on."""
    outputs: list[OutputAssetJson]
    """Those that are not written come first."""
    hasMoreOutputs: bool


@action("read")
async def of_execution(runtime: Runtime, actor: Actor, id: Key, *, most_outputs: Amount = 100) -> ExecutionOutcomeJson:
    """Say why an execution has not succeeded, and which assets it has written or was to write."""
    family, causes = [await find(runtime, actor, id)], []
    while cause := await _cause(runtime, actor, family[-1]):
        causes.append(cause)
        if not (subflow := cause["taskRun"]["subflow"]):
            break
        family.append(await find(runtime, actor, subflow["id"]))

    found = [one for each in reversed(family) for one in await _outputs(runtime, actor, each, most_outputs + 1)]
    named = await assets.mentioned(runtime.db, {one["id"] for one in found})
    outputs: dict[str, OutputAssetJson] = {}
    for one in sorted(found, key=lambda one: one["written"]):
        if actor.sees((asset := named[one["id"]]).namespace):
            one["id"], one["updated"] = asset.id, iso(asset.updated) if asset.updated else None
            outputs.setdefault(asset.id, one)
    shown = [*outputs.values()][:most_outputs]
    for one in [one for one in shown if not one["written"]][:_MOST_FOLLOWED]:
        one["feeds"] = await _fed_by(runtime, actor, one["id"])
    return ExecutionOutcomeJson(causes=causes, outputs=shown, hasMoreOutputs=len(found) > most_outputs)


async def _cause(runtime: Runtime, actor: Actor, execution: StoredExecution) -> CauseJson | None:
    """The innermost task whose error has become the execution's. Other tasks may have failed and been forgiven."""
    if not execution.error:
        return None
    db = runtime.db
    runs = await executions.last_task_runs(db, execution.id, 100, execution.state)
    if not (deciding := [run for run in runs if run.error and f"{run.task_id}: {run.error}"[:3000] in execution.error]):
        return None
    run = deciding[-1]
    [described] = await describe_runs(runtime, actor, execution, [run])
    telling = set()
    for level, most in (("ERROR", _ERROR_LINES), (None, _LAST_LINES)):
        lines = await executions.last_lines(db, execution.id, run.task_id, level, run.attempt_started)
        telling.update([line for line in lines if line.message != run.error and message_in(line.message)][-most:])
    return CauseJson(
        executionId=execution.id,
        flow=execution.flow,
        taskRun=described,
        lines=[
            LogLineJson(
                seq=seq,
                executionId=execution.id,
                taskId=task_id,
                timestamp=iso(time),
                level=level,
                message=told(actor, plain(message)),
            )
            for seq, time, task_id, level, message in sorted(telling)
        ],
    )


async def _outputs(runtime: Runtime, actor: Actor, execution: StoredExecution, limit: int) -> list[OutputAssetJson]:
    """What its tasks have reported last, and for one that has failed what the others were to write."""

    def output(id: str, task_id: str, state: str | None) -> OutputAssetJson:
        return OutputAssetJson(
            id=id,
            executionId=execution.id,
            taskId=task_id,
            taskState=state,
            written=state in SUCCEEDED,
            updated=None,
            feeds=None,
        )

    reported: dict[str, OutputAssetJson] = {}
    for one in await executions.outputs(runtime.db, execution, limit):
        reported.setdefault(one.asset_id, output(*one))
    if execution.state in (*SUCCEEDED, *UNFINISHED):
        return [*reported.values()]
    told_of = {one["taskId"] for one in reported.values() if not one["written"]}
    return [*reported.values(), *(output(*one) for one in await _owed(runtime, actor, execution, told_of, limit))]


async def _owed(
    runtime: Runtime, actor: Actor, execution: StoredExecution, told_of: set[str], limit: int
) -> list[tuple[str, str, State | None]]:
    """The assets of the tasks that have not succeeded, each with its task and that one's state.

    They are those that a task declares, or else last wrote. For a Subflow that has not started, they are its flow's.
    """
    db, flow = runtime.db, await readable(runtime, execution.flow, execution.revision)
    if not flow:
        return []
    runs, owed = await executions.last_run_of_each_task(db, execution.id), []
    for step in bound_to_run(flow.tasks, runs):
        state = runs[step.id].state if step.id in runs else None
        if state in SUCCEEDED:
            continue
        ids = [one.id for one in declared_outputs(flow, step)]
        if step.assets and not ids and step.id not in told_of:
            job = Job(flow.namespace, flow.id, step.id)
            ids += (await jobs.last_outputs(db, {job: True})).get(job, ())
        if not state and step.subflow and (called := await flows.find(db, step.subflow)):
            kept, scope = runtime.config.retention.events, actor.scope
            linked = await links.of_flow(
                db, called.namespace, called.id, output=True, scope=scope, kept=kept, after="", limit=limit
            )
            ids += (one.key for one in linked if not one.stale and actor.sees(called.namespace))
        owed += [(id, step.id, state) for id in ids[:limit]]
    return owed


async def _fed_by(runtime: Runtime, actor: Actor, id: str) -> list[str]:
    kept = runtime.config.retention.events
    found = await links.neighbours(runtime.db, [id], upstream=False, kept=kept, stale_too=False, limit=_MOST_FED)
    seen = (one.other for one in found if actor.sees(one.namespace) and actor.sees(one.other_namespace))
    return sorted({other for other in seen if other and other != id})
