"""The overview: is anything wrong?"""

from aiohttp import web

from assetd.app import status
from assetd.app.executions import NEWEST
from assetd.model.states import State
from assetd.web.pages.executions import _executions
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route


async def overview(call: Call) -> web.Response:
    found = await call(status.show) if call.actor.scope is None else None
    failures, _ = await _executions(call, None, State.FAILED, NEWEST, 10)
    return await show(call, "overview", status=found, problems=found["problems"] if found else [], failures=failures)


ROUTES = [Route("GET", "/", overview)]
