"""Reads executions, and starts, kills and retries them by hand."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from assetd.expressions import Scope
from assetd.flows.inputs import resolve_inputs
from assetd.model.errors import BadInput, NotFound, Refused
from assetd.model.executions import NewExecution
from assetd.model.limits import MIB
from assetd.model.states import UNFINISHED, State
from assetd.model.times import iso
from assetd.model.values import Json, storable
from assetd.runtime import Runtime
from assetd.storage import executions as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database
from assetd.storage.events import asset_event

NEWEST = 2**63 - 1
_TROUBLED = (State.WARNING, State.FAILED, State.KILLED, State.CANCELLED)


def describe(row: Row) -> Json:
    return {
        "id": row["id"],
        "namespace": row["namespace"],
        "flowId": row["flow_id"],
        "flowRevision": row["revision"],
        "state": row["state"],
        "error": row["error"],
        "triggerId": row["trigger_id"],
        "trigger": row["trigger"],
        "inputs": row["inputs"] or {},
        "parentId": row["parent"],
        "created": iso(row["created"]),
        **_dates(row),
    }


def started_by(execution: Json) -> str:
    if not execution["triggerId"]:
        return f"subflow of {execution['parentId']}" if execution["parentId"] else "hand"
    asset = execution["trigger"].get("asset")
    return f"{execution['triggerId']}: {asset['event']} {asset['id']}" if asset else str(execution["triggerId"])


def _dates(row: Row) -> Json:
    return {"startDate": row["started"] and iso(row["started"]), "endDate": row["ended"] and iso(row["ended"])}


async def find(db: Database, execution_id: str) -> Row:
    if row := await db.row(sql.FIND, storable(execution_id)):
        return row
    raise NotFound(f"there is no execution {execution_id!r:.80}")


async def show(db: Database, execution_id: str, most_events: int | None = None) -> Json:
    """With the events that caused it, and its task runs."""
    execution = await find(db, execution_id)
    causes = await db.fetch(sql.CAUSES, execution_id, most_events)
    return _in_detail(execution, causes, await db.fetch(sql.TASK_RUNS, execution_id))


async def show_briefly(db: Database, execution_id: str, most_events: int, most_runs: int) -> Json:
    """Like `show`, but an event's asset has only an id and a namespace, and outputs are the start of their JSON."""
    execution = await find(db, execution_id)
    causes = await db.fetch(sql.BRIEF_CAUSES, execution_id, most_events)
    return _in_detail(execution, causes, (await db.fetch(sql.BRIEF_TASK_RUNS, execution_id, most_runs))[::-1])


def _in_detail(execution: Row, causes: list[Row], task_runs: list[Row]) -> Json:
    runs = [
        {"id": run["id"], "taskId": run["task_id"], "state": run["state"], "attempts": run["attempt"], **_dates(run)}
        | {"outputs": run["outputs"] or {}, "error": run["error"]}
        for run in task_runs
    ]
    return describe(execution) | {"events": [asset_event(row).to_json() for row in reversed(causes)], "taskRuns": runs}


async def newest(db: Database, flow: str | None, state: State | None, before: int = NEWEST) -> AsyncIterator[Row]:
    by_state = sql.LIST_TROUBLED if state in _TROUBLED else sql.LIST_UNFINISHED if state in UNFINISHED else sql.LIST
    query = sql.LIST_OF_FLOW if flow else by_state
    while sizes := await db.fetch(query, before, 100, state, *([flow] if flow else [])):
        for page in _pages(sizes):
            for row in await db.fetch(sql.LISTED, page):
                if state in (None, row["state"]):  # It may have moved on between the two statements.
                    yield row
        before = sizes[-1]["seq"]


def _pages(sizes: list[Row]) -> Iterator[list[int]]:
    """The executions' numbers, up to 2 MiB of triggers and inputs at a time."""
    page, size = [], 0
    for row in sizes:
        page.append(row["seq"])
        size += row["size"]
        if size >= 2 * MIB or row is sizes[-1]:
            yield page
            page, size = [], 0


async def logs(db: Database, execution_id: str, after: int = 0) -> AsyncIterator[Json]:
    while rows := await db.fetch(sql.LOGS, execution_id, after):
        for row in rows:
            line = {"seq": row["seq"], "executionId": execution_id, "taskId": row["task_id"]}
            yield line | {"timestamp": iso(row["time"]), "level": row["level"], "message": row["message"]}
        after = rows[-1]["seq"]


async def start(runtime: Runtime, key: str, inputs: Json, trigger: Json | None = None) -> str:
    """Queues an execution. Inputs are checked here as far as that needs no expression."""
    db, stored = runtime.db, await runtime.flows.find(key)
    if stored["disabled"]:
        raise BadInput(f"the flow {key} is disabled. Remove `disabled: true` to run it")
    flow = await runtime.flows.revision(key, stored["revision"])
    later: dict[str, Any] = {one.id: one for one in flow.inputs if one.rendered.templates or one.condition.templates}
    plain = [one for one in flow.inputs if one.id not in later]
    await resolve_inputs(plain, {name: value for name, value in inputs.items() if name not in later}, Scope())
    execution = NewExecution(key, stored["revision"], db.now(), trigger=trigger, inputs=inputs or None)
    await db.fetch(sql.ENQUEUE, [execution])
    await db.wakeups.notify("queue")
    return execution.id


async def kill(db: Database, execution_ids: Sequence[str], *, skip_finally: bool = False) -> list[Row]:
    rows = await db.fetch(sql.KILL, execution_ids, 2 if skip_finally else 1)
    await db.wakeups.notify("leases")
    await db.wakeups.notify("queue")
    return rows


async def retry(db: Database, execution_id: str) -> None:
    state = (await find(db, execution_id))["state"]
    if not await db.fetch(sql.RETRY, execution_id):
        raise Refused(f"the execution is {state}. Only one that is FAILED, KILLED or CANCELLED can be retried")
    await db.wakeups.notify("queue")
