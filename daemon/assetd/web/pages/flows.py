"""The list of flows and outside jobs, the page of either, and the page of an outside run."""

from collections.abc import Callable
from typing import Literal

from aiohttp import web

from assetd.app import assets, executions, flows, jobs, readiness, runs
from assetd.app.executions import NEWEST
from assetd.app.flows import FlowDetailsJson, ListedFlowJson
from assetd.model.errors import BadInput, NotFound
from assetd.model.runs import run_id_of
from assetd.model.states import State
from assetd.model.values import Json
from assetd.web.pages.executions import listed_executions
from assetd.web.pages.links import url
from assetd.web.pages.lookups import if_found
from assetd.web.pages.paging import PAGE, most_rows, query
from assetd.web.pages.rendering import see_other, show
from assetd.web.routes import Call, Route

_LATEST, _RUNS = 10, 25
_FILTERS: dict[str, Callable[[ListedFlowJson], object]] = {
    "": lambda flow: not flow["removed"],
    "failing": lambda flow: not flow["removed"] and flow["lastResult"] and flow["lastResult"]["state"] == "FAILED",
    "paused": lambda flow: flow["paused"],
    "disabled": lambda flow: not flow["removed"] and flow["disabled"],
    "removed": lambda flow: flow["removed"],
}


async def flow_list(call: Call) -> web.Response:
    """A later page of either list stands alone."""
    words, only, after, jobs_after = call.text("q").strip(), call.text("only"), call.text("after"), call.text("jobs")
    if only not in _FILTERS:
        raise BadInput(f"only must be one of {', '.join(filter(None, _FILTERS))}")
    ours = outside = None
    if not jobs_after:
        ours = [one for one in await call(flows.search, words=words) if one["key"] > after and _FILTERS[only](one)]
    if not after and only in ("", "failing"):
        outside = await call(jobs.search, words=words, failing=bool(only), after=jobs_after, limit=_RUNS)
    return await show(
        call,
        "flows",
        words=words,
        only=only,
        filters=_FILTERS,
        flows=ours and ours[:PAGE],
        more_flows=ours and ours[PAGE:] and query(q=words, only=only, after=ours[PAGE - 1]["key"]),
        jobs=outside and outside["jobs"],
        more_jobs=outside and outside["next"] and query(q=words, only=only, jobs=outside["next"]),
    )


async def flow_or_job(call: Call, id: str) -> web.Response:
    if flow := await if_found(call(flows.show, id)):
        return await _flow(call, flow)
    job = await call(jobs.show, id)
    page = await call(runs.page, job=id, before=call.text("before"), limit=_RUNS)
    standing = {id for one in job["failures"] for id in (one["taskRunId"], run_id_of(one["taskRunId"] or ""))}
    failed = (one for one in page["runs"] if one["state"] == State.FAILED and one["id"] in standing)
    unwritten = sorted({asset_id for one in failed for asset_id in one["outputs"]})
    sides, most = await _sides(call, id), most_rows(call)
    known = await _known(call, sides, *unwritten[:most])
    return await show(call, "job", job=job, page=page, unwritten=unwritten, sides=sides, known=known, most=most)


async def _flow(call: Call, flow: FlowDetailsJson) -> web.Response:
    key, result = flow["key"], flow["lastResult"]
    sides = await _sides(call, key)
    return await show(
        call,
        "flow",
        flow=flow,
        last=result and await if_found(call(executions.get, result["id"])),
        sides=sides,
        known=await _known(call, sides, *(id for one in flow["triggers"] for id in one["assets"])),
        groups=[one async for one in call(readiness.waiting, flow=key, suspended=True, limit=_LATEST + 1)],
        executions=await listed_executions(call, key, None, NEWEST, _LATEST),
        most=_LATEST,
    )


async def _sides(call: Call, key: str) -> Json:
    """A page of what a flow or a job reads, and one of what it writes."""
    sides: tuple[Literal["inputs", "outputs"], ...] = ("inputs", "outputs")
    return {side: await call(flows.linked_assets, key, side=side, after=call.text(side), limit=_RUNS) for side in sides}


async def _known(call: Call, sides: Json, *others: str) -> list[str]:
    return await call(assets.known, [*others, *(one["id"] for side in sides.values() for one in side["assets"])])


async def run(call: Call, id: str) -> web.Response:
    """An outside run. The link may also be to an execution of ours, or to a run of which only its job is left."""
    key, task = call.text("flow") or None, call.text("task") or None
    ours = await if_found(call(executions.get, id))
    if ours and key in (None, f"{ours['namespace']}.{ours['flowId']}"):
        return see_other(url("execution", id))
    if not (found := await if_found(call(runs.show, id, job=key, task=task, by_name=False))):
        if key and await _has_page(call, key):
            return await show(call, "forgotten_run", id=id, key=key)
        raise NotFound(f"there is no run {id!r:.160}, or it is no longer kept")
    page = await call(runs.page, parent=found["id"], job=key, before=call.text("before")) if found["children"] else None
    most = most_rows(call)
    # A parent may name all that its children write, so the newest child that names an asset decides.
    states = {id: one["state"] for one in (found, *reversed(found["children"])) for id in one["outputs"]}
    unwritten = [id for id, state in states.items() if state in (State.FAILED, State.KILLED)]
    written = sorted(states.keys() - unwritten)
    known = await call(assets.known, [*found["inputs"][:most], *unwritten[:most], *written[:most]])
    shown = {"run": found, "page": page, "unwritten": unwritten, "written": written}
    return await show(call, "run", **shown, known=known, most=most, key=key)


async def _has_page(call: Call, key: str) -> bool:
    job, flow = await if_found(call(jobs.show, key)), await if_found(call(flows.show, key))
    return bool(job or flow)


ROUTES = [Route("GET", "/flows", flow_list), Route("GET", "/flows/{id}", flow_or_job), Route("GET", "/runs/{id}", run)]
