"""Reading executions. `starting` queues them by hand, and `mending` retries and kills them."""

from collections.abc import AsyncIterator
from datetime import UTC
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, Position, action
from assetd.app.flows import FlowKey
from assetd.model.actors import Actor
from assetd.model.errors import NotFound
from assetd.model.events import EventJson
from assetd.model.executions import TaskRun
from assetd.model.fields import ANY_CASE, FROM_JSON_TEXT
from assetd.model.partitions import Partition
from assetd.model.states import State
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import events, executions, flows, operations
from assetd.storage.executions import BriefTaskRun, StoredExecution
from assetd.triggers.when import WHEN_FAILED

AnyState = Annotated[State, ANY_CASE]

NEWEST = 2**63 - 1
_NAMING_ANY_NAMESPACE = (
    WHEN_FAILED,
    "stopped a loop",
    "the group expired",
    "the group was dropped",
    "the trigger was edited",
)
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
    if flow and await flows.every(runtime.db):  # Before the first load, any name may yet be that of a flow.
        await runtime.flows.find(flow, actor, even_removed=True)
    keys = [] if partition is None else [partition, Partition.of(partition, UTC).name]
    found = executions.newest(runtime.db, flow=flow, state=state, before=before, partitions=keys, labels=labels)
    async for execution in found:
        if actor.sees(execution.namespace):
            yield {**_describe(execution, actor), "seq": execution.seq}


@action("read")
async def get(runtime: Runtime, actor: Actor, id: Key) -> ExecutionJson:
    """Show an execution, without its events and tasks."""
    return _describe(await find(runtime, actor, id), actor)


@action("read")
async def show(
    runtime: Runtime, actor: Actor, id: Key, *, most_events: Amount | None = None, most_tasks: Amount | None = None
) -> ExecutionDetailsJson:
    """Show an execution, the events that caused it, its tasks, and what was done to it by hand.

    With `most_tasks` it is brief: the tasks' outputs are the start of their JSON, and an event's asset is only its id.
    """
    db, execution = runtime.db, await get(runtime, actor, id)
    causes = await events.causes(db, id, most_events, briefly=bool(most_tasks))
    runs = await (executions.last_task_runs(db, id, most_tasks) if most_tasks else executions.task_runs(db, id))
    return {
        **execution,
        "events": [event.to_json() for event in causes if actor.sees(event.asset["namespace"])],
        "taskRuns": [_describe_run(run) for run in runs],
        "operations": [
            OperationJson(time=iso(one.time), action=one.action, by=one.actor)
            for one in await operations.of_execution(db, id)
        ],
    }


@action("read")
async def logs(runtime: Runtime, actor: Actor, id: Key, *, after: Position = 0) -> AsyncIterator[LogLineJson]:
    """List the lines that an execution's tasks have logged, past the line whose `seq` is `after`."""
    if actor.scope is not None:
        await find(runtime, actor, id)
    while page := await executions.log_lines(runtime.db, id, after):
        for seq, time, task_id, level, message in page:
            yield LogLineJson(
                seq=seq, executionId=id, taskId=task_id, timestamp=iso(time), level=level, message=message
            )
        after = page[-1].seq


async def find(runtime: Runtime, actor: Actor, execution_id: str) -> StoredExecution:
    execution = await executions.find(runtime.db, execution_id)
    if not execution or not actor.sees(execution.namespace):
        raise NotFound(f"there is no execution {execution_id!r:.80}. For an outside job's run, use `assetd job show`")
    return execution


def _describe(execution: StoredExecution, actor: Actor) -> ExecutionJson:
    trigger, error = execution.trigger, execution.error
    if trigger and actor.access != "operate":  # A webhook's request may hold its sender's credentials.
        trigger = {name: value for name, value in trigger.items() if name not in ("body", "headers", "parameters")}
    if actor.scope is not None:
        trigger = trigger and _without_hidden(trigger, actor)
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
        parentId=execution.parent if actor.sees(execution.parent_namespace) else None,
        partition=execution.partition,
        created=iso(execution.created),
        startDate=iso(execution.started) if execution.started else None,
        endDate=iso(execution.ended) if execution.ended else None,
        labels=execution.labels or {},
        outputs=execution.outputs or {},
    )


def _without_hidden(trigger: Json, actor: Actor) -> Json:
    """The variables, less all that the actor may not see. A Deadline's reasons may name any asset."""

    def seen(asset: Json) -> Json:
        return asset | {"run": None} if asset.get("run") and not actor.sees(asset["run"]["namespace"]) else asset

    if "executionId" in trigger and not actor.sees(trigger["namespace"]):
        return {}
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
