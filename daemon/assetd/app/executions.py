"""Reading executions. `starting` queues them by hand, and `mending` retries and kills them."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, Position, action
from assetd.app.flows import FlowKey, readable
from assetd.app.runs import having_foreign_parents
from assetd.flows.steps import SUBFLOW
from assetd.model.actors import Actor
from assetd.model.errors import NotFound
from assetd.model.events import EventJson
from assetd.model.executions import TaskRun
from assetd.model.fields import ANY_CASE, FROM_JSON_TEXT
from assetd.model.partitions import Partition
from assetd.model.states import State
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.model.withheld import told
from assetd.runtime import Runtime
from assetd.storage import assets, events, executions, flows, operations
from assetd.storage.executions import BriefTaskRun, Related, StoredExecution

AnyState = Annotated[State, ANY_CASE]

NEWEST = 2**63 - 1


class ExecutionJson(TypedDict):
    id: str
    namespace: str
    flowId: str
    flowRevision: int
    state: State
    error: str | None
    triggerId: str | None
    trigger: Json | None
    inputs: Json
    parentId: str | None
    isSubflow: bool
    """It is one even if its parent is hidden from the token."""
    partition: str | None
    created: str
    startDate: str | None
    endDate: str | None
    labels: dict[str, str]
    outputs: Json


class ListedExecutionJson(ExecutionJson):
    seq: int
    """Give it as `before` for the executions that follow."""


class SubflowJson(TypedDict):
    id: str
    flow: str
    state: State


class TaskRunJson(TypedDict):
    id: str
    taskId: str
    state: str
    attempts: int
    startDate: str
    endDate: str | None
    outputs: Json | str
    error: str | None
    subflow: SubflowJson | None


class OperationJson(TypedDict):
    time: str
    action: operations.Kind
    by: str


class ExecutionDetailsJson(ExecutionJson):
    events: Annotated[list[EventJson] | list[Json], Field(description="With `mostTasks`, each asset is only an id.")]
    taskRuns: list[TaskRunJson]
    operations: list[OperationJson]


class LogLineJson(TypedDict):
    seq: int
    executionId: str
    taskId: str | None
    timestamp: str
    level: str
    message: str


@action("read")
async def newest(
    runtime: Runtime,
    actor: Actor,
    *,
    flow: FlowKey | None = None,
    state: AnyState | None = None,
    partition: Key | None = None,
    labels: Annotated[dict[Key, Key], FROM_JSON_TEXT] | None = None,
    before: Position = NEWEST,
) -> AsyncIterator[ListedExecutionJson]:
    """List executions, newest first."""
    wanted = [flow] if flow else None
    if flow and await flows.every(runtime.db):  # Before the first load, any name may yet be that of a flow.
        await runtime.flows.find(flow, actor, even_removed=True)
    elif not flow and actor.scope is not None:
        wanted = [one.key for one in await flows.every(runtime.db) if actor.sees(one.namespace)]
    keys = [] if partition is None else [partition, Partition.of(partition, UTC).name]
    found = executions.newest(runtime.db, flows=wanted, state=state, before=before, partitions=keys, labels=labels)
    async for execution in found:
        if actor.sees(execution.namespace):
            yield {**await _describe(runtime, actor, execution), "seq": execution.seq}


@action("read")
async def get(runtime: Runtime, actor: Actor, id: Key) -> ExecutionJson:
    """Show an execution, without its events and tasks."""
    return await _describe(runtime, actor, await find(runtime, actor, id))


@action("read")
async def show(
    runtime: Runtime, actor: Actor, id: Key, *, most_events: Amount | None = None, most_tasks: Amount | None = None
) -> ExecutionDetailsJson:
    """Show an execution, the events that caused it, its tasks, and what was done to it by hand.

    With `most_tasks` it is brief: the tasks' outputs are the start of their JSON, and an event's asset is only its id.
    """
    db, execution = runtime.db, await find(runtime, actor, id)
    causes = await events.causes(db, id, most_events, briefly=bool(most_tasks))
    runs = await (executions.last_task_runs(db, id, most_tasks) if most_tasks else executions.task_runs(db, id))
    return {
        **await _describe(runtime, actor, execution),
        "events": [event.to_json() for event in causes if actor.sees(event.asset["namespace"])],
        "taskRuns": await describe_runs(runtime, actor, execution, runs),
        "operations": [
            OperationJson(time=iso(one.time), action=one.action, by=actor.may_know(one.actor))
            for one in await operations.of_execution(db, id)
        ],
    }


@action("read")
async def logs(
    runtime: Runtime, actor: Actor, id: Key, *, after: Position = 0, task: Key | None = None
) -> AsyncIterator[LogLineJson]:
    """List the lines that an execution's tasks have logged, past the line whose `seq` is `after`."""
    if actor.scope is not None:
        await find(runtime, actor, id)
    while page := await executions.log_lines(runtime.db, id, after, task):
        for seq, time, task_id, level, message in page:
            yield LogLineJson(
                seq=seq, executionId=id, taskId=task_id, timestamp=iso(time), level=level, message=told(actor, message)
            )
        after = page[-1].seq


async def find(runtime: Runtime, actor: Actor, execution_id: str) -> StoredExecution:
    execution = await executions.find(runtime.db, execution_id)
    if not execution or not actor.sees(execution.namespace):
        raise NotFound(f"there is no execution {execution_id!r:.80}. For an outside job's run, use `assetd job show`")
    return execution


async def _describe(runtime: Runtime, actor: Actor, execution: StoredExecution) -> ExecutionJson:
    trigger, error = execution.trigger, execution.error
    if trigger and actor.access != "operate":  # A webhook's request may hold its sender's credentials.
        trigger = {name: value for name, value in trigger.items() if name not in ("body", "headers", "parameters")}
    if actor.scope is not None:
        trigger, error = trigger and await _without_hidden(runtime, actor, trigger), told(actor, error)
    # Once the parent is no longer kept, nothing says whose it was.
    sees_parent = actor.sees(execution.parent_namespace) if execution.parent_namespace else actor.scope is None
    return ExecutionJson(
        id=execution.id,
        namespace=execution.namespace,
        flowId=execution.flow_id,
        flowRevision=execution.revision,
        state=execution.state,
        error=error,
        triggerId=execution.trigger_id,
        trigger=trigger,
        inputs=execution.inputs or {},
        parentId=execution.parent if sees_parent else None,
        isSubflow=bool(execution.parent),
        partition=execution.partition,
        created=iso(execution.created),
        startDate=iso(execution.started) if execution.started else None,
        endDate=iso(execution.ended) if execution.ended else None,
        labels=execution.labels or {},
        outputs=execution.outputs or {},
    )


async def _without_hidden(runtime: Runtime, actor: Actor, trigger: Json) -> Json:
    """The variables, less all that the actor may not see. A Deadline's reasons may name any asset."""

    def seen(asset: Json) -> Json:
        if not (run := asset.get("run")):
            return asset
        own = run | {"errorMessage": told(actor, run.get("errorMessage"))}
        own |= {"executionId": None} if run.get("taskRunId") in with_foreign_parent else {}
        return asset | {"run": own if actor.sees(run["namespace"]) else None}

    if "executionId" in trigger and not actor.sees(trigger["namespace"]):
        return {}
    runs = [one["run"] for one in (trigger.get("asset", {}), *trigger.get("assets", ())) if one.get("run")]
    with_foreign_parent = await having_foreign_parents(runtime, actor, runs)
    shown = {name: value for name, value in trigger.items() if name not in ("asset", "reasons")}
    if "asset" in trigger and actor.sees(trigger["asset"]["namespace"]):
        shown["asset"] = seen(trigger["asset"])
    if "assets" in shown:
        shown["assets"] = [seen(asset) for asset in shown["assets"] if actor.sees(asset["namespace"])]
    if "error" in shown:
        shown["error"] = told(actor, shown["error"])
    if "missing" in shown:
        named = await assets.mentioned(runtime.db, shown["missing"])
        shown["missing"] = [key for key in shown["missing"] if actor.sees(named[key].namespace)]
    return shown


async def describe_runs(
    runtime: Runtime, actor: Actor, execution: StoredExecution, runs: Sequence[TaskRun | BriefTaskRun]
) -> list[TaskRunJson]:
    """The task runs with their subflows. A Subflow's outputs are those of its subflow, and are hidden with that."""
    found = await executions.related(runtime.db, {run.called for run in runs if run.called})
    subflows = {id: one for id, one in found.items() if one.parent == execution.id and actor.sees(one.namespace)}
    hidden = {run.task_id for run in runs if run.called and run.called not in subflows and actor.scope is not None}
    if hidden and (flow := await readable(runtime, execution.flow, execution.revision)):
        hidden -= {step.id for _, step in flow.steps() if step.common.type != SUBFLOW}

    def described(run: TaskRun | BriefTaskRun, subflow: Related | None) -> TaskRunJson:
        return TaskRunJson(
            id=run.id,
            taskId=run.task_id,
            state=run.state,
            attempts=run.attempt,
            startDate=iso(run.started),
            endDate=iso(run.ended) if run.ended else None,
            outputs={} if run.task_id in hidden and not subflow else run.outputs or {},
            error=told(actor, run.error),
            subflow=SubflowJson(id=subflow.id, flow=subflow.flow, state=subflow.state) if subflow else None,
        )

    return [described(run, subflows.get(run.called or "")) for run in runs]
