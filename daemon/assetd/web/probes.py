"""The routes for monitors."""

from aiohttp import web

from assetd.model.errors import Forbidden
from assetd.web.metrics import CONTENT_TYPE, exposition
from assetd.web.routes import Call, Route, answer


async def healthz(call: Call | None = None) -> web.Response:
    """The process is alive, whatever the state of the database."""
    return answer({"status": "alive"})


async def readyz(call: Call) -> web.Response:
    """The daemon is serving and the database answers. 503 if not."""
    await call.runtime.db.ping()
    return answer({"status": "ready"})


async def metrics(call: Call) -> web.Response:
    """Metrics for Prometheus."""
    if call.actor.scope is not None:
        raise Forbidden("the metrics cover all namespaces, so they need a token that is not limited to some")
    body = await exposition(call.runtime, call.worker, call.refusals.counts)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})


ROUTES = [
    Route("GET", "/healthz", healthz, gives="Probe", public=True),
    Route("GET", "/readyz", readyz, gives="Probe", public=True),
    Route("GET", "/metrics", metrics, gives="Metrics"),
]
