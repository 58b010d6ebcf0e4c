"""The routes for monitors."""

import anyio
from aiohttp import web

from assetd.model.errors import Forbidden, Unavailable
from assetd.operations.metrics import CONTENT_TYPE, exposition
from assetd.storage import daemons
from assetd.web.routes import Call, Route, answer


async def healthz(call: Call | None = None) -> web.Response:
    """The process is alive, whatever the state of the database."""
    return answer({"status": "alive"})


async def readyz(call: Call) -> web.Response:
    """The daemon is serving and the database answers. 503 if not."""
    with anyio.move_on_after(2):
        await call.services.db.value(daemons.NOW)
        return answer({"status": "ready"})
    raise Unavailable("the database did not answer in time")


async def metrics(call: Call) -> web.Response:
    """Metrics for Prometheus."""
    if call.actor.scope is not None:
        raise Forbidden("the metrics cover all namespaces, so they need a token that is not limited to some")
    return web.Response(body=await exposition(call.services, call.worker), headers={"Content-Type": CONTENT_TYPE})


ROUTES = [
    Route("GET", "/healthz", healthz, gives="Probe", public=True),
    Route("GET", "/readyz", readyz, gives="Probe", public=True),
    Route("GET", "/metrics", metrics, gives="Metrics"),
]
