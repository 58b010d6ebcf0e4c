"""Reading executions, and starting, killing and retrying them by hand."""

from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC

from typing_extensions import TypedDict

from assetd.app.actions import Key, action
from assetd.app.flows import FlowKey
from assetd.app.readiness import judge_of
from assetd.expressions import Scope
from assetd.flows.inputs import resolve_inputs
from assetd.model.actors import Actor
from assetd.model.errors import BadInput, NotFound, Refused
from assetd.model.events import EventJson
from assetd.model.executions import NewExecution, TaskRun
from assetd.model.partitions import Partition, checked_key
from assetd.model.states import State
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import events, executions, flows
from assetd.storage.executions import BriefTaskRun, StoredExecution
from assetd.storage.flows import StoredFlow
from assetd.triggers.backfill import PartitionFiller, partition_named, trigger_to_fill
from assetd.triggers.event import EventTrigger
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import Start

NEWEST = 2**63 - 1
_NAMING_ANY_NAMESPACE = ("stopped a loop", "the group expired", "the group was dropped", "the trigger was edited")
"""How the errors begin that name the flows and assets of any namespace."""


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
    partition: str | None
    created: str
    startDate: str | None
    endDate: str | None
    labels: dict[str, str]
    outputs: Json


class ListedExecutionJson(ExecutionJson):
    seq: int
    """Give it as `before` for the executions that follow."""


class TaskRunJson(TypedDict):
    id: str
    taskId: str
    state: str
    attempts: int
    startDate: str
    endDate: str | None
    outputs: Json | str
    error: str | None


class ExecutionDetailsJson(ExecutionJson):
    events: list[EventJson]
    taskRuns: list[TaskRunJson]


class LogLineJson(TypedDict):
    seq: int
    executionId: str
    taskId: str | None
    timestamp: str
    level: str
    message: str


class QueuedJson(TypedDict):
    id: str
    paused: bool
    """Its flow is paused, so it waits."""


@action("read")
async def newest(
    runtime: Runtime,
    actor: Actor,
    *,
    flow: FlowKey | None = None,
    state: State | None = None,
    partition: Key | None = None,
    before: int = NEWEST,
) -> AsyncIterator[ListedExecutionJson]:
    """List executions, newest first."""
    if flow and await flows.every(runtime.db):  # Before the first load, any name may yet be that of a flow.
        await runtime.flows.find(flow, actor, even_removed=True)
    keys = [] if partition is None else [partition, Partition.of(partition, UTC).name]
    async for execution in executions.newest(runtime.db, flow=flow, state=state, before=before, partitions=keys):
        if actor.sees(execution.namespace):
            yield {**_describe(execution, actor), "seq": execution.seq}


@action("read")
async def get(runtime: Runtime, actor: Actor, id: Key) -> ExecutionJson:
    """Show an execution, without its events and tasks."""
    return _describe(await find(runtime, actor, id), actor)


@action("read")
async def show(
    runtime: Runtime, actor: Actor, id: Key, *, most_events: int | None = None, most_tasks: int | None = None
) -> ExecutionDetailsJson:
    """Show an execution, the events that caused it, and its tasks.

    With `most_tasks` it is brief: the tasks' outputs are the start of their JSON, and an event's asset is only its id.
    """
    db, execution = runtime.db, await get(runtime, actor, id)
    causes = await events.causes(db, id, most_events, briefly=bool(most_tasks))
    runs = await (executions.last_task_runs(db, id, most_tasks) if most_tasks else executions.task_runs(db, id))
    return {
        **execution,
        "events": [event.to_json() for event in causes if actor.sees(event.asset["namespace"])],
        "taskRuns": [_describe_run(run) for run in runs],
    }


@action("read")
async def logs(runtime: Runtime, actor: Actor, id: Key, *, after: int = 0) -> AsyncIterator[LogLineJson]:
    """List the lines that an execution's tasks have logged, past the line whose `seq` is `after`."""
    if actor.scope is not None:
        await find(runtime, actor, id)
    while page := await executions.log_lines(runtime.db, id, after):
        for seq, time, task_id, level, message in page:
            yield LogLineJson(
                seq=seq, executionId=id, taskId=task_id, timestamp=iso(time), level=level, message=message
            )
        after = page[-1].seq


@action("operate")
async def start(
    runtime: Runtime,
    actor: Actor,
    flow: FlowKey,
    *,
    inputs: Json | None = None,
    partition: Key | None = None,
    trigger: Key | None = None,
) -> QueuedJson:
    """Queue an execution of a flow. For a partition it gets the variables that its trigger would give, and no hold."""
    if partition is None:
        if trigger is not None:
            raise BadInput("--trigger only says whose partition is meant. Add --partition")
        return await enqueue(runtime, actor, flow, inputs or {}, trigger=None)
    stored = await _runnable(runtime, actor, flow, inputs or {})
    parsed = await runtime.flows.revision(flow, stored.revision)
    chosen = trigger_to_fill(parsed, trigger, or_schedule=False)
    if isinstance(chosen, EventTrigger):
        loaded = LoadedTrigger(flow, stored.revision, chosen)
        filler = await PartitionFiller(await judge_of(runtime), loaded).open()
        [group], _ = await filler.groups_for([partition_named(chosen, partition)])
        execution = replace(Start(loaded, group).execution, backfill=False)
    else:
        variables = Partition.of(checked_key(partition), UTC).variables()
        execution = NewExecution(flow, stored.revision, runtime.db.now(), trigger=variables)
        execution.partition = variables["partition"]
    return await _queue(runtime, stored, replace(execution, inputs=inputs or None))


@action("operate")
async def retry(runtime: Runtime, actor: Actor, id: Key) -> None:
    """Queue a failed, killed or cancelled execution again. The tasks that succeeded do not run again."""
    state = (await find(runtime, actor, id)).state
    if not await executions.retry(runtime.db, id):
        raise Refused(f"the execution is {state}. Only one that is FAILED, KILLED or CANCELLED can be retried")
    await runtime.db.wakeups.notify("queue")


@action("operate")
async def kill(runtime: Runtime, actor: Actor, id: Key) -> State:
    """End an execution and its subflows, and give its state. One that is running takes a moment to end."""
    state = (await find(runtime, actor, id)).state
    if not (now := (await executions.kill(runtime.db, [id], skip_finally=False)).get(id)):
        raise Refused(f"the execution has ended already: it is {state}")
    return now


async def find(runtime: Runtime, actor: Actor, execution_id: str) -> StoredExecution:
    execution = await executions.find(runtime.db, execution_id)
    if not execution or not actor.sees(execution.namespace):
        raise NotFound(f"there is no execution {execution_id!r:.80}. For an outside job's run, use `assetd job show`")
    return execution


async def enqueue(runtime: Runtime, actor: Actor, key: str, inputs: Json, trigger: Json | None) -> QueuedJson:
    stored = await _runnable(runtime, actor, key, inputs)
    execution = NewExecution(key, stored.revision, runtime.db.now(), trigger=trigger, inputs=inputs or None)
    return await _queue(runtime, stored, execution)


async def _runnable(runtime: Runtime, actor: Actor, key: str, inputs: Json) -> StoredFlow:
    """The flow, if it can run with these inputs. They are checked as far as that needs no expression."""
    stored = await runtime.flows.find(key, actor)
    if stored.disabled:
        raise BadInput(f"the flow {key} is disabled. Remove `disabled: true` to run it")
    flow = await runtime.flows.revision(key, stored.revision)
    later = {one.id for one in flow.inputs if one.rendered.templates or one.condition.templates}
    plain = [one for one in flow.inputs if one.id not in later]
    await resolve_inputs(plain, {name: value for name, value in inputs.items() if name not in later}, Scope())
    return stored


async def _queue(runtime: Runtime, flow: StoredFlow, execution: NewExecution) -> QueuedJson:
    await executions.enqueue(runtime.db, [execution])
    await runtime.db.wakeups.notify("queue")
    return QueuedJson(id=execution.id, paused=flow.paused)


def started_by(execution: ExecutionJson) -> str:
    """What started an execution, in a few words."""
    if not execution["triggerId"]:
        return f"subflow of {execution['parentId']}" if execution["parentId"] else "hand"
    asset = (execution["trigger"] or {}).get("asset")
    return f"{execution['triggerId']}: {asset['event']} {asset['id']}" if asset else execution["triggerId"]


def _describe(execution: StoredExecution, actor: Actor) -> ExecutionJson:
    trigger, error = execution.trigger, execution.error
    if actor.scope is not None:
        trigger = trigger and _without_hidden_assets(trigger, actor)
        error = next((start for start in _NAMING_ANY_NAMESPACE if error and error.startswith(start)), error)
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
        parentId=execution.parent,
        partition=execution.partition,
        created=iso(execution.created),
        startDate=iso(execution.started) if execution.started else None,
        endDate=iso(execution.ended) if execution.ended else None,
        labels=execution.labels or {},
        outputs=execution.outputs or {},
    )


def _without_hidden_assets(trigger: Json, actor: Actor) -> Json:
    """The variables, less the assets and runs that the actor may not see. A Deadline's reasons may name any."""

    def seen(asset: Json) -> Json:
        return asset | {"run": None} if asset.get("run") and not actor.sees(asset["run"]["namespace"]) else asset

    shown = {name: value for name, value in trigger.items() if name not in ("asset", "reasons")}
    if "asset" in trigger and actor.sees(trigger["asset"]["namespace"]):
        shown["asset"] = seen(trigger["asset"])
    if "assets" in shown:
        shown["assets"] = [seen(asset) for asset in shown["assets"] if actor.sees(asset["namespace"])]
    return shown


def _describe_run(run: TaskRun | BriefTaskRun) -> TaskRunJson:
    return TaskRunJson(
        id=run.id,
        taskId=run.task_id,
        state=run.state,
        attempts=run.attempt,
        startDate=iso(run.started),
        endDate=iso(run.ended) if run.ended else None,
        outputs=run.outputs or {},
        error=run.error,
    )
