"""The routes for monitors."""

from aiohttp import web
from typing_extensions import TypedDict

from assetd.model.errors import Forbidden
from assetd.web.metrics import CONTENT_TYPE, exposition
from assetd.web.routes import Call, Route


class ProbeJson(TypedDict):
    status: str


async def healthz(call: Call | None = None) -> ProbeJson:
    """The process is alive, whatever the state of the database."""
    return ProbeJson(status="alive")


async def readyz(call: Call) -> ProbeJson:
    """The daemon is serving and the database answers. 503 if not."""
    await call.runtime.db.ping()
    return ProbeJson(status="ready")


async def metrics(call: Call) -> web.Response:
    """Metrics for Prometheus."""
    if call.actor.scope is not None:
        raise Forbidden("the metrics cover all namespaces, so they need a token that is not limited to some")
    body = await exposition(call)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})


ROUTES = [
    Route("GET", "/healthz", healthz, public=True),
    Route("GET", "/readyz", readyz, public=True),
    Route("GET", "/metrics", metrics, gives=str, media="text/plain"),
]
