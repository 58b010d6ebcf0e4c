"""Retrying, killing, pausing, releasing and dropping. At each address GET asks, and POST does it."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from assetd.app import executions, flows, mending, readiness
from assetd.app.actions import Action
from assetd.model.states import State
from assetd.model.times import iso, parse_time
from assetd.web.pages.links import url
from assetd.web.pages.lookups import if_found
from assetd.web.pages.paging import first_page
from assetd.web.pages.rendering import see_other, show
from assetd.web.routes import Call, Route

Handler = Callable[..., Awaitable[web.Response]]

_MOST_COUNTED = 200


def asked_and_done(path: str, ask: Handler, do: Handler) -> list[Route]:
    return [Route("GET", path, ask, needs="operate"), Route("POST", path, do, needs="operate")]


def _doing(action: Action[..., Any], kind: str) -> Handler:
    """The handler for an action that takes only an id. It leads on to the page of what has that id."""

    async def do(call: Call, id: str) -> web.Response:
        await call(action, id)
        return see_other(url(kind, id))

    return do


async def ask_about_execution(call: Call, id: str) -> web.Response:
    execution = await call(executions.get, id)
    verb = call.request.path.rpartition("/")[2]
    return await show(call, verb, execution=execution, revision=await _latest_revision(call, execution))


async def retry(call: Call, id: str) -> web.Response:
    """If the flow has changed since, which is how most failures are mended, it first asks which revision to run."""
    form, execution = call.form(), await call(executions.get, id)
    if "revision" not in form and await _latest_revision(call, execution) != execution["flowRevision"]:
        return see_other(url("execution", id, "retry"))
    await call(mending.retry, id, latest=form.get("revision") == "latest", from_start="fromStart" in form)
    return see_other(url("execution", id))


async def _latest_revision(call: Call, execution: executions.ExecutionJson) -> int:
    flow = await call(flows.show, f"{execution['namespace']}.{execution['flowId']}")
    return execution["flowRevision"] if flow["removed"] else flow["revision"]


async def ask_to_retry_all(call: Call, id: str) -> web.Response:
    since = iso(parse_time(call.text("since"))) if call.text("since") else ""
    every = call(executions.newest, flow=id, state=State.FAILED)
    ends, last = await first_page((one["endDate"] or "" async for one in every), _MOST_COUNTED)
    count = sum(end >= since for end in ends)
    return await show(call, "retry_all", flow=id, since=since, count=count, has_more=bool(last and last >= since))


async def retry_all(call: Call, id: str) -> web.Response:
    form, since = call.form(), parse_time(call.text("since")) if call.text("since") else None
    latest, from_start = form.get("revision") == "latest", "fromStart" in form
    outcomes = [
        one async for one in call(mending.retry_many, flow=id, since=since, latest=latest, from_start=from_start)
    ]
    if not (refused := [one for one in outcomes if one["error"]]):
        return see_other(url("flow", id))
    return await show(call, "retried", flow=id, queued=len(outcomes) - len(refused), refused=refused)


async def ask_about_flow(call: Call, id: str) -> web.Response:
    verb = call.request.path.rpartition("/")[2]
    if verb == "cancel-backfill":
        call.actor.require_all_namespaces()
    return await show(call, "ask_flow", flow=(await call(flows.show, id))["key"], verb=verb)


async def ask_about_group(call: Call, id: str) -> web.Response:
    call.actor.require_all_namespaces()
    if not (found := await if_found(call(readiness.group, id, most_events=0))):
        return see_other(url("group", id))
    return await show(call, "ask_group", group=found, drops=call.request.path.endswith("/drop"))


ROUTES = [
    *asked_and_done("/executions/{id}/retry", ask_about_execution, retry),
    *asked_and_done("/executions/{id}/kill", ask_about_execution, _doing(mending.kill, "execution")),
    *asked_and_done("/flows/{id}/retry", ask_to_retry_all, retry_all),
    *asked_and_done("/flows/{id}/pause", ask_about_flow, _doing(flows.pause, "flow")),
    *asked_and_done("/flows/{id}/resume", ask_about_flow, _doing(flows.resume, "flow")),
    *asked_and_done("/flows/{id}/cancel-backfill", ask_about_flow, _doing(readiness.cancel_backfill, "flow")),
    *asked_and_done("/waiting/{id}/release", ask_about_group, _doing(readiness.release, "execution")),
    *asked_and_done("/waiting/{id}/drop", ask_about_group, _doing(readiness.drop, "execution")),
]
