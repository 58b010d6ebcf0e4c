"""The list of executions, and the page of one."""

from aiohttp import web

from assetd.app import executions, flows
from assetd.app.executions import NEWEST
from assetd.model.errors import BadInput
from assetd.model.executions import started_by
from assetd.model.states import State
from assetd.model.values import Json
from assetd.web.pages.paging import PAGE, first_page, query
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route

_LOG_LINES = 1000


async def execution_list(call: Call) -> web.Response:
    flow, state = call.text("flow").strip(), call.text("state").upper()
    if state and state not in list(State):
        raise BadInput(f"state must be one of {', '.join(State)}")
    known, before = await call(flows.names), call.number("before", NEWEST)
    by_id = [one["key"] for one in known if one["id"] == flow]
    key = by_id[0] if len(by_id) == 1 else flow
    found: list[Json] = []
    last = None
    if not key or any(one["key"] == key for one in known):
        found, last = await _executions(call, key, State(state) if state else None, before, PAGE)
    more = last and query(flow=flow, state=state, before=last["seq"])
    return await show(
        call, "executions", executions=found, flow=flow, state=state, states=State, flows=known, more=more
    )


async def execution(call: Call, id: str) -> web.Response:
    shown = await call(executions.show, id, most_events=200, most_tasks=501)
    task = call.text("task")
    lines = call(executions.logs, id, after=call.number("from", 1) - 1)
    wanted = (line async for line in lines if task in ("", line["taskId"]))
    logs, last = await first_page(wanted, _LOG_LINES, lambda line: len(line["message"]))
    return await show(
        call,
        "execution",
        execution={**shown, "startedBy": started_by(shown)},
        events=shown["events"],
        logs=logs,
        task=task,
        more=last and query(**{"task": task, "from": last["seq"] + 1}),
    )


async def _executions(
    call: Call, flow: str | None, state: State | None, before: int, size: int
) -> tuple[list[Json], Json | None]:
    """A page of executions, without their triggers and inputs, which may be large."""
    every = call(executions.newest, flow=flow, state=state, before=before)
    listed = ({**one, "startedBy": started_by(one), "trigger": None, "inputs": None} async for one in every)
    return await first_page(listed, size)


ROUTES = [Route("GET", "/executions", execution_list), Route("GET", "/executions/{id}", execution)]
