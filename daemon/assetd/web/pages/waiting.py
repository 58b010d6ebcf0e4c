"""The groups of events that wait, and the page of one: what holds it, and what does it hold up?"""

from aiohttp import web

from assetd.app import executions, flows, readiness
from assetd.model.errors import NotFound
from assetd.web.pages.links import url
from assetd.web.pages.lookups import chosen_flow, if_found
from assetd.web.pages.paging import PAGE, most_rows, query
from assetd.web.pages.rendering import see_other, show
from assetd.web.routes import Call, Route


async def group_list(call: Call) -> web.Response:
    flow, found, more = await chosen_flow(call), [], None
    if flow["is_valid"]:
        every = call(readiness.waiting, flow=flow["key"], after=call.text("after"), suspended=True, limit=PAGE + 1)
        found = [one async for one in every]
    if found[PAGE:]:
        last = found[PAGE - 1]
        after = f"{last['namespace']}.{last['flowId']}/{last['triggerId']}/{last['partition'] or ''}"
        more = query(flow=flow["key"], after=after)
    return await show(call, "waiting", groups=found[:PAGE], flow=flow, more=more)


async def group(call: Call, id: str) -> web.Response:
    most = most_rows(call)
    if not (found := await if_found(call(readiness.group, id, most_events=most + 1))):
        if await if_found(call(executions.get, id)):
            return see_other(url("execution", id))
        raise NotFound(f"no group {id!r:.80} waits, and no execution has come of one")
    key = f"{found['namespace']}.{found['flowId']}"
    outputs = await call(flows.linked_assets, key, side="outputs")
    return await show(call, "group", group=found, key=key, outputs=outputs, most=most)


ROUTES = [Route("GET", "/waiting", group_list), Route("GET", "/waiting/{id}", group)]
