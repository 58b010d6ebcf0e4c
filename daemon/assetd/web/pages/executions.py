"""The list of executions, and the page of one: why did it fail, and what does that hold up?"""

from typing import Any

from aiohttp import web

from assetd.app import assets, executions, flows, outcomes, readiness
from assetd.app.executions import NEWEST
from assetd.formats.terminal import plain
from assetd.model.errors import BadInput, NotFound
from assetd.model.states import State
from assetd.model.values import Json
from assetd.web.pages.links import url
from assetd.web.pages.lookups import chosen_flow, if_found
from assetd.web.pages.paging import PAGE, Page, first_page, most_rows, query
from assetd.web.pages.rendering import see_other, show
from assetd.web.routes import Call, Route

_LOG_LINES = 1000


async def execution_list(call: Call) -> web.Response:
    flow, state = await chosen_flow(call), call.text("state").upper()
    if state and state not in list(State):
        raise BadInput(f"state must be one of {', '.join(State)}")
    found, last = Page[Json]([], None)
    if flow["is_valid"]:
        before = call.number("before", NEWEST)
        found, last = await listed_executions(call, flow["key"], State(state) if state else None, before, PAGE)
    more = last and query(flow=flow["key"], state=state, before=last["seq"])
    return await show(call, "executions", executions=found, flow=flow, state=state, states=State, more=more)


async def listed_executions(call: Call, flow: str | None, state: State | None, before: int, size: int) -> Page[Json]:
    """A page of executions, without most of their triggers and inputs, which may be large."""

    def brief(one: Any) -> Json:
        asset = (one["trigger"] or {}).get("asset")
        return {**one, "trigger": None, "inputs": None, "event": asset and (asset["event"], asset["id"])}

    every = call(executions.newest, flow=flow, state=state, before=before)
    return await first_page((brief(one) async for one in every), size)


async def execution(call: Call, id: str) -> web.Response:
    most = most_rows(call)
    try:
        shown = await call(executions.show, id, most_events=most + 1, most_tasks=most + 1)
    except NotFound:
        if await if_found(call(readiness.group, id, most_events=0)):
            return see_other(url("group", id))
        raise NotFound(f"there is no execution {id!r:.80}, or it is no longer kept") from None
    key, trigger = f"{shown['namespace']}.{shown['flowId']}", shown["trigger"] or {}
    outcome = await call(outcomes.of_execution, id, most_outputs=most)
    named = [*trigger.get("missing", ())[:most], *(one["id"] for one in trigger.get("assets", ())[:most])]
    reasons = [trigger.get("reasons", {}).get(id, "") for id in trigger.get("missing", ())[:most]]
    named += (line.split()[0].rstrip(":,") for reason in reasons for line in reason.splitlines() if line.strip())
    origin = shown["parentId"] or trigger.get("executionId")
    listed = await call(flows.search, words=key) if shown["state"] == State.QUEUED else []

    task, first = call.text("task"), call.number("from", 1)
    lines = call(executions.logs, id, after=first - 1, task=task or None)
    logs, last = await first_page(lines, _LOG_LINES, lambda line: len(line["message"]))
    return await show(
        call,
        "execution",
        execution=shown,
        key=key,
        trigger=trigger,
        outcome=outcome,
        origin=origin and await if_found(call(executions.get, origin)),
        known=await call(assets.known, [*named, *(one["id"] for one in outcome["outputs"])]),
        flow_keys=[one["key"] for one in await call(flows.names)] if reasons else [],
        is_paused=any(one["key"] == key and one["paused"] for one in listed),
        most=most,
        logs=[line | {"message": plain(line["message"])} for line in logs],
        task=task,
        starts_late=first > 1,
        more=last and query(**{"task": task, "from": last["seq"] + 1}),
    )


ROUTES = [Route("GET", "/executions", execution_list), Route("GET", "/executions/{id}", execution)]
