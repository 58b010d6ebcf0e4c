"""Kestra's routes for executions and their logs, with Kestra's shapes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, get_args

from aiohttp import web
from pydantic import Field
from typing_extensions import TypeAliasType, TypedDict

from assetd.app import executions, flows, mending, starting
from assetd.app.executions import ExecutionJson, TaskRunJson
from assetd.model.errors import BadInput, DisabledFlow, UnknownFlow
from assetd.model.fields import ANY_CASE
from assetd.model.problems import Invalid
from assetd.model.reports import check_size
from assetd.model.states import State
from assetd.model.values import Json, loads, storable
from assetd.web import following, forms, streams
from assetd.web.routes import Call, Route
from assetd.web.search import QUERY, Search

Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"]
MinLevel = Annotated[Level, ANY_CASE]
Inputs = TypeAliasType("Inputs", Annotated[Json, Field(description="The inputs by id, as JSON or as multipart parts.")])


class HistoryJson(TypedDict):
    state: str
    date: str


class KestraStateJson(TypedDict):
    current: str
    histories: list[HistoryJson]
    startDate: str
    endDate: str | None
    duration: str | None


class LabelJson(TypedDict):
    key: str
    value: str


class KestraTriggerJson(TypedDict):
    id: str
    variables: Json


class KestraTaskRunJson(TypedDict):
    id: str
    executionId: str
    namespace: str
    flowId: str
    taskId: str
    outputs: Json | str
    state: KestraStateJson
    error: str | None


class KestraExecutionJson(TypedDict):
    tenantId: str
    id: str
    originalId: str
    namespace: str
    flowId: str
    flowRevision: int
    state: KestraStateJson
    labels: list[LabelJson]
    inputs: Json
    outputs: Json
    parentId: None
    """In Kestra it names the execution that this one replays. A retry here keeps its id."""
    trigger: KestraTriggerJson | None
    metadata: Json
    deleted: bool
    error: str | None
    taskRunList: NotRequired[list[KestraTaskRunJson]]


class ExecutionPageJson(TypedDict):
    results: list[KestraExecutionJson]
    total: int


class LogEntryJson(TypedDict):
    namespace: str
    flowId: str
    executionId: str
    taskId: str | None
    timestamp: str
    level: str
    message: str


async def create(call: Call, namespace: str, id: str) -> KestraExecutionJson:
    """Start a flow. 404 if there is none, 409 if it is disabled, and 422 for wrong inputs."""
    call.refuse_other_than("labels", "wait")
    if (wait := call.text("wait").lower()) not in ("", "true", "false"):
        raise BadInput("wait must be true or false")
    key = call.request.headers.get("Idempotency-Key")
    inputs, labels = await _inputs(call), _labels(call.request.query.getall("labels", []))
    with call.bodies.waiting() if wait == "true" else nullcontext():
        try:
            queued = await call.uninterrupted(
                lambda: call(starting.start, f"{namespace}.{id}", inputs=inputs, labels=labels, idempotency_key=key)
            )
        except UnknownFlow as error:
            raise web.HTTPNotFound(text=str(error)) from None
        except DisabledFlow as error:
            raise web.HTTPConflict(text=str(error)) from None
        except Invalid as error:
            raise web.HTTPUnprocessableEntity(text=storable(str(error))) from None
        if wait == "true":
            await following.ended(call, queued["id"])
    # An outage must not give a 503 now, or the caller would start a second execution.
    return await call.runtime.db.with_retries(lambda: get(call, queued["id"]))


async def _inputs(call: Call) -> Any:
    check_size(len(call.body), call.runtime.config.limits)
    content_type = call.request.content_type
    if not call.body:
        return None
    if content_type == "multipart/form-data":
        return await asyncio.to_thread(forms.fields, call.request.headers["Content-Type"], call.body)
    if "json" not in content_type:
        raise web.HTTPUnsupportedMediaType(text="Send the inputs as application/json or as multipart/form-data")
    return loads(call.body)


def _labels(given: list[str]) -> dict[str, str]:
    if wrong := [label for label in given if ":" not in label]:
        raise web.HTTPUnprocessableEntity(text=f"labels: write each as KEY:VALUE, not {wrong[0]!r:.80}")
    return dict(label.split(":", 1) for label in given)


async def get(call: Call, execution_id: str) -> KestraExecutionJson:
    """Show an execution with its task runs."""
    shown = await call(executions.show, execution_id, most_events=0)
    return {**describe(call, shown), "taskRunList": [_describe_run(shown, run) for run in shown["taskRuns"]]}


async def follow(call: Call, execution_id: str) -> web.StreamResponse:
    """Send an execution as server-sent events, each time that its state changes, until it has ended."""

    async def changes() -> AsyncIterator[tuple[str, KestraExecutionJson]]:
        state = None
        async for execution in following.polls(call, execution_id):
            if execution["state"] != state:
                shown = await get(call, execution_id)
                state = shown["state"]["current"]
                yield "end" if shown["state"]["endDate"] else "progress", shown

    with call.bodies.waiting():
        return await streams.send_events(call.request, changes())


async def search(call: Call) -> web.StreamResponse:
    """Search the executions, newest first."""
    query = Search(call, ("id", "namespace", "flowId", "state", "triggerId", "labels", "startDate", "endDate"))
    wanted, known = query.equal, {one["key"] for one in await call(flows.names)}
    flow = f"{wanted['namespace']}.{wanted['flowId']}" if wanted.keys() >= {"namespace", "flowId"} else None
    state = State.__members__.get(wanted.get("state", ""))
    if flow and flow not in known:
        return await query.answer(None)
    found = call(executions.newest, flow=flow, state=state, labels=query.equal_by_key or None)
    return await query.answer(found, lambda execution: describe(call, execution))


async def kill(call: Call, execution_id: str) -> KestraExecutionJson:
    """Kill an execution and its subflows. 409 if it has ended."""
    if call.text("isOnKillCascade").lower() == "false":
        raise BadInput("isOnKillCascade: an execution's subflows are always killed with it")
    await call.uninterrupted(lambda: call(mending.kill, execution_id))
    return await get(call, execution_id)


async def restart(call: Call, execution_id: str) -> KestraExecutionJson:
    """Retry a failed, killed or cancelled execution. 409 for any other."""
    execution = await call(executions.get, execution_id)
    revision = call.number("revision", execution["flowRevision"])
    if latest := revision != execution["flowRevision"]:
        wanted = (execution["namespace"], execution["flowId"], revision)
        if all((one["namespace"], one["id"], one["revision"]) != wanted for one in await call(flows.current)):
            raise BadInput("revision: give the execution's own revision, or its flow's latest")
    await call.uninterrupted(lambda: call(mending.retry, execution_id, latest=latest))
    return await get(call, execution_id)


async def logs(
    call: Call, execution_id: str, min_level: MinLevel = "TRACE", task_id: str | None = None
) -> web.StreamResponse:
    """List the lines that an execution's tasks have logged."""
    call.refuse_other_than("minLevel", "taskId")
    entries = _log_entries(call, await call(executions.get, execution_id), min_level, 0)
    wanted = (entry async for _, entry in entries if task_id in (None, entry["taskId"]))
    return await streams.send_array(call.request, wanted)


async def follow_logs(call: Call, execution_id: str, min_level: MinLevel = "TRACE") -> web.StreamResponse:
    """Send those lines as server-sent events, until the execution has ended."""

    async def entries() -> AsyncIterator[tuple[str, LogEntryJson]]:
        after = 0
        async for execution in following.polls(call, execution_id):
            async for seq, entry in _log_entries(call, execution, min_level, after):
                after = seq
                yield "progress", entry

    with call.bodies.waiting():
        return await streams.send_events(call.request, entries())


async def _log_entries(
    call: Call, execution: ExecutionJson, min_level: Level, after: int
) -> AsyncIterator[tuple[int, LogEntryJson]]:
    too_low = get_args(Level)[: get_args(Level).index(min_level)]
    async for line in call(executions.logs, execution["id"], after=after):
        if line["level"] not in too_low:
            entry = LogEntryJson(
                namespace=execution["namespace"],
                flowId=execution["flowId"],
                executionId=execution["id"],
                taskId=line["taskId"],
                timestamp=line["timestamp"],
                level=line["level"],
                message=line["message"],
            )
            yield line["seq"], entry


def describe(call: Call, execution: ExecutionJson) -> KestraExecutionJson:
    trigger_id = execution["triggerId"]
    return KestraExecutionJson(
        tenantId=call.runtime.config.tenant,
        id=execution["id"],
        originalId=execution["id"],
        namespace=execution["namespace"],
        flowId=execution["flowId"],
        flowRevision=execution["flowRevision"],
        state=_state(execution["state"], execution["created"], execution["startDate"], execution["endDate"]),
        labels=[LabelJson(key=key, value=value) for key, value in execution["labels"].items()],
        inputs=execution["inputs"],
        outputs=execution["outputs"],
        parentId=None,
        trigger=KestraTriggerJson(id=trigger_id, variables=execution["trigger"] or {}) if trigger_id else None,
        metadata={"originalCreatedDate": execution["created"]},
        deleted=False,
        error=execution["error"],
    )


def _describe_run(execution: ExecutionJson, run: TaskRunJson) -> KestraTaskRunJson:
    return KestraTaskRunJson(
        id=run["id"],
        executionId=execution["id"],
        namespace=execution["namespace"],
        flowId=execution["flowId"],
        taskId=run["taskId"],
        outputs=run["outputs"],
        state=_state(run["state"], run["startDate"], run["startDate"], run["endDate"]),
        error=run["error"],
    )


def _state(current: str, created: str, started: str | None, ended: str | None) -> KestraStateJson:
    steps = (("CREATED", created), ("RUNNING", started), (current, ended))
    lasted = ended and (datetime.fromisoformat(ended) - datetime.fromisoformat(created)).total_seconds()
    return KestraStateJson(
        current=current,
        histories=[HistoryJson(state=state, date=date) for state, date in steps if date],
        startDate=created,
        endDate=ended,
        duration=f"PT{lasted:.3f}S" if ended else None,
    )


_EXECUTIONS, _LOGS = "/api/v1/{tenant}/executions", "/api/v1/{tenant}/logs/{executionId}"
_CREATE_QUERY = {"labels": "KEY:VALUE, once for each label.", "wait": "true answers when the execution has ended."}
ROUTES = [
    Route(
        "POST",
        _EXECUTIONS + "/{namespace}/{id}",
        create,
        takes=Inputs,
        query=_CREATE_QUERY,
        headers={"Idempotency-Key": "A repeat with this key gives the same execution."},
        needs="operate",
        takes_forms=True,
    ),
    Route("GET", _EXECUTIONS + "/search", search, gives=ExecutionPageJson, query=QUERY),
    Route("GET", _EXECUTIONS + "/{executionId}", get),
    Route("GET", _EXECUTIONS + "/{executionId}/follow", follow, gives=KestraExecutionJson, media=streams.EVENT_STREAM),
    Route("DELETE", _EXECUTIONS + "/{executionId}/actions/kill", kill, needs="operate"),
    Route(
        "POST",
        _EXECUTIONS + "/{executionId}/actions/restart",
        restart,
        query={"revision": "The execution's own, or its flow's latest."},
        needs="operate",
    ),
    Route("GET", _LOGS, logs, gives=list[LogEntryJson]),
    Route("GET", _LOGS + "/follow", follow_logs, gives=LogEntryJson, media=streams.EVENT_STREAM),
]
