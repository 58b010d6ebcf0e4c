"""Reads executions, and starts, kills and retries them by hand."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from assetd.expressions import Scope
from assetd.flows.inputs import resolve_inputs
from assetd.model.errors import BadInput, NotFound, Refused
from assetd.model.executions import NewExecution, TaskRun
from assetd.model.states import State
from assetd.model.times import iso
from assetd.model.values import Json, storable
from assetd.runtime import Runtime
from assetd.storage import events, executions
from assetd.storage.database import Database
from assetd.storage.executions import BriefTaskRun, StoredExecution

NEWEST = 2**63 - 1


def describe(one: StoredExecution) -> Json:
    return {
        "id": one.id,
        "namespace": one.namespace,
        "flowId": one.flow_id,
        "flowRevision": one.revision,
        "state": one.state,
        "error": one.error,
        "triggerId": one.trigger_id,
        "trigger": one.trigger,
        "inputs": one.inputs or {},
        "parentId": one.parent,
        "created": iso(one.created),
        **_dates(one),
    }


def started_by(execution: Json) -> str:
    if not execution["triggerId"]:
        return f"subflow of {execution['parentId']}" if execution["parentId"] else "hand"
    asset = execution["trigger"].get("asset")
    return f"{execution['triggerId']}: {asset['event']} {asset['id']}" if asset else str(execution["triggerId"])


def _dates(one: StoredExecution | TaskRun | BriefTaskRun) -> Json:
    return {"startDate": one.started and iso(one.started), "endDate": one.ended and iso(one.ended)}


async def find(db: Database, execution_id: str) -> StoredExecution:
    if execution := await executions.find(db, storable(execution_id)):
        return execution
    raise NotFound(f"there is no execution {execution_id!r:.80}")


async def show(db: Database, execution_id: str, most_events: int | None = None, most_runs: int | None = None) -> Json:
    """An execution with the events that caused it, and its task runs. With `most_runs`, both are cut short."""
    execution = await find(db, execution_id)
    causes = await events.causes(db, execution_id, most_events, briefly=bool(most_runs))
    runs = await (
        executions.last_task_runs(db, execution_id, most_runs) if most_runs else executions.task_runs(db, execution_id)
    )
    described = [
        {"id": run.id, "taskId": run.task_id, "state": run.state, "attempts": run.attempt, **_dates(run)}
        | {"outputs": run.outputs or {}, "error": run.error}
        for run in runs
    ]
    return describe(execution) | {"events": [event.to_json() for event in causes], "taskRuns": described}


async def logs(db: Database, execution_id: str, after: int = 0) -> AsyncIterator[Json]:
    while page := await executions.log_lines(db, execution_id, after):
        for one in page:
            line = {"seq": one.seq, "executionId": execution_id, "taskId": one.task_id}
            yield line | {"timestamp": iso(one.time), "level": one.level, "message": one.message}
        after = page[-1].seq


async def start(runtime: Runtime, key: str, inputs: Json, trigger: Json | None = None) -> str:
    """Queues an execution. Inputs are checked here as far as that needs no expression."""
    db, stored = runtime.db, await runtime.flows.find(key)
    if stored.disabled:
        raise BadInput(f"the flow {key} is disabled. Remove `disabled: true` to run it")
    flow = await runtime.flows.revision(key, stored.revision)
    later: dict[str, Any] = {one.id: one for one in flow.inputs if one.rendered.templates or one.condition.templates}
    plain = [one for one in flow.inputs if one.id not in later]
    await resolve_inputs(plain, {name: value for name, value in inputs.items() if name not in later}, Scope())
    execution = NewExecution(key, stored.revision, db.now(), trigger=trigger, inputs=inputs or None)
    await executions.enqueue(db, [execution])
    await db.wakeups.notify("queue")
    return execution.id


async def kill(db: Database, execution_ids: Sequence[str], *, skip_finally: bool = False) -> dict[str, State]:
    states = await executions.kill(db, execution_ids, skip_finally=skip_finally)
    await db.wakeups.notify("leases")
    await db.wakeups.notify("queue")
    return states


async def retry(db: Database, execution_id: str) -> None:
    state = (await find(db, execution_id)).state
    if not await executions.retry(db, execution_id):
        raise Refused(f"the execution is {state}. Only one that is FAILED, KILLED or CANCELLED can be retried")
    await db.wakeups.notify("queue")
