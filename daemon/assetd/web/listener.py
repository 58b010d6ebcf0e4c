"""Accepts connections, and takes each request through access, limits and its route."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import anyio
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from assetd.config.settings import Http, Tls
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput, Forbidden, NotFound, Refused, Unavailable
from assetd.model.values import Json
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.web import actions, assets, executions, flows, kv, openapi, outages, pages, probes, reports, webhooks
from assetd.web.access import authenticate, refuse_foreign_forms, wants_page
from assetd.web.bodies import CLIENT_TIMEOUT, Bodies, Overloaded
from assetd.web.pages.signing_in import refusal
from assetd.web.problems import UNAVAILABLE, problem, status_of
from assetd.web.refusals import Reason, Refusals, path_to_log, reason_of
from assetd.web.routes import Call, Route, answer

log = structlog.get_logger()

_MOST_CONNECTIONS = 768
_LONGEST_ADDRESS = 32 * 1024
"""That of a run's page holds three names, each of up to 500 letters that may take 12 characters."""
_HUNG_UP = "The connection was closed before all of the request was applied"
_MALFORMED = "The body is cut off or malformed"
_API = [one for part in (reports, assets, executions, webhooks, flows, kv, actions, probes) for one in part.ROUTES]


@cache
def _document() -> Json:
    return openapi.document(_API)


async def _describe(call: Call) -> Json:
    return _document()


ROUTES = [
    *_API,
    *actions.UNLISTED,
    *(replace(route, is_page=True) for route in pages.ROUTES),
    replace(assets.ROUTES[0], path="/api/v1/{tenant}/assets/"),
    Route("GET", "/openapi.json", _describe, public=True),
]


async def _name_action(request: web.Request, response: web.StreamResponse) -> None:
    """By this header `assetd --server` tells an action's answer from that of a proxy, or of a wrong URL."""
    if request.path.startswith(actions.PREFIX) and not request.match_info.http_exception:
        response.headers["Assetd-Action"] = request.path.removeprefix(actions.PREFIX)


class Listener:
    """The HTTP server. It binds before the database is up, so that the probes answer; `serve` opens the rest."""

    def __init__(self, settings: Http) -> None:
        self.settings = settings
        self._serving: tuple[Runtime, Worker] | None = None
        self._started = asyncio.Event()
        self._bodies = Bodies()
        self._refusals = Refusals()
        self._silent: set[web.RequestHandler] = set()

    def serve(self, runtime: Runtime, worker: Worker) -> None:
        """Opens the routes. It is called again after a reload."""
        assert runtime.config.http
        self.settings = runtime.config.http
        self._serving = runtime, worker
        self._started.set()

    def refuse(self) -> None:
        self._serving = None

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Binds the socket, and gives its URL."""
        app = web.Application(middlewares=[self._explain_errors])
        app.on_response_prepare.append(_name_action)
        for route in sorted(ROUTES, key=lambda route: len(route.in_path)):  # So `/search` comes before `/{id}`.
            path = route.path.replace("}", ":[^/]+}")  # By default a name in a path may hold no brace.
            app.router.add_route(route.method, path, partial(self._call, route))
        runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=75,
            max_line_size=_LONGEST_ADDRESS,
            shutdown_timeout=2,
            handler_cancellation=True,
        )
        await runner.setup()
        assert runner.server
        tls = _tls_context(self.settings.tls) if self.settings.tls else None
        try:
            server = await asyncio.get_running_loop().create_server(
                partial(self._accept, runner.server),
                *self.settings.address,
                backlog=512,
                ssl=tls,
                ssl_handshake_timeout=CLIENT_TIMEOUT if tls else None,
            )
        except OSError as error:
            raise AssetdError(f"http.listen: cannot listen on {self.settings.listen}: {error.strerror}") from None
        try:
            yield f"{'https' if tls else 'http'}://{self.settings.listen.rpartition(':')[0]}:{server.sockets[0].getsockname()[1]}"
        finally:
            server.close()
            with anyio.move_on_after(5, shield=True):
                await runner.cleanup()
            self._refusals.sum_up()

    def _accept(self, server: web.Server) -> asyncio.Protocol:
        if len(server.connections) >= _MOST_CONNECTIONS:
            self._refusals.note("overloaded", f"{_MOST_CONNECTIONS} connections are open")
            return _Full(self._pause_in_overload())
        connection = server()
        self._silent.add(connection)
        asyncio.get_running_loop().call_later(CLIENT_TIMEOUT, self._hang_up_if_silent, connection)
        return connection

    def _pause_in_overload(self) -> int:
        """The Retry-After for an overload. It is short, unless an outage is what makes the requests pile up."""
        return 1 if self._serving and not self._serving[0].db.outage.since else outages.RETRY_AFTER

    def _hang_up_if_silent(self, connection: web.RequestHandler) -> None:
        if connection in self._silent:
            self._silent.remove(connection)
            connection.force_close()

    async def _call(self, route: Route, request: web.Request) -> web.StreamResponse:
        actor = Actor()
        if route.is_page and route.changes:
            refuse_foreign_forms(request)
        if not route.public:
            actor = authenticate(
                request, self.settings, route.access, takes_forms=route.takes_forms, is_page=route.is_page
            )
        if route.target is probes.healthz:
            return answer(await probes.healthz())
        if not self._started.is_set() and route.target is reports.post_event:
            with anyio.CancelScope(deadline=outages.end_of_hold(request)):
                await self._started.wait()
        if not self._serving:
            raise Unavailable("the daemon is starting or stopping")
        runtime, worker = self._serving
        if request.match_info.get("tenant", runtime.config.tenant) != runtime.config.tenant:
            raise NotFound(f"this assetd holds the tenant {runtime.config.tenant}")
        async with self._bodies.read(request, runtime.config.limits, small=route.public or route.is_page) as body:
            return await route.answer(Call(request, actor, body, runtime, worker, self._refusals, self._bodies))

    @web.middleware
    async def _explain_errors(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        self._silent.discard(request.protocol)
        try:
            return await handler(request)
        except asyncio.CancelledError:
            self._note(request, "cut_off", _HUNG_UP)
            raise
        except Exception as error:
            response = self._explain(request, error)
        if not request.content.at_eof():
            response.force_close()
        return response

    def _explain(self, request: web.Request, error: Exception) -> web.Response:
        answer_with = partial(refusal, request) if wants_page(request) else problem
        cause: object = error
        reason: Reason | None = None
        if isinstance(error, web.HTTPException):
            response, cause = answer_with(error.status, error.text or ""), error.text
            response.headers.update({name: value for name, value in error.headers.items() if name != "Content-Type"})
        elif isinstance(error, Overloaded):
            response, reason = answer_with(503, str(error)), "overloaded"
            response.headers["Retry-After"] = str(self._pause_in_overload())
        elif isinstance(error, Unavailable):
            response = answer_with(503, UNAVAILABLE)
            response.headers["Retry-After"] = str(outages.RETRY_AFTER)
        elif isinstance(error, AssetdError):
            response = answer_with(status_of(error), str(error))
            of_assets = f"/api/v1/{self._serving[0].config.tenant}/assets" if self._serving else actions.PREFIX
            is_answer = isinstance(error, Refused) and not isinstance(error, Forbidden)
            if is_answer and request.path.startswith((of_assets, actions.PREFIX)):
                return response  # These answer a question, which is how a client takes a lock.
        elif isinstance(error, ConnectionError | HttpProcessingError | web.RequestPayloadError):
            response, reason = answer_with(400, _MALFORMED), "cut_off"
            cause = _HUNG_UP if isinstance(error, ConnectionError) else _MALFORMED
        else:
            log.error("http.crashed", method=request.method, path=path_to_log(request), exc_info=error)
            cause = "assetd failed. Its log has the cause"
            response = answer_with(500, cause)
        self._note(request, reason or reason_of(response.status), cause)
        return response

    def _note(self, request: web.Request, reason: Reason, cause: object) -> None:
        if request.method in ("POST", "PUT", "DELETE"):
            self._refusals.note(reason, cause, request)


class _Full(asyncio.Protocol):
    def __init__(self, retry_after: int) -> None:
        self._retry_after = retry_after

    def connection_made(self, transport: Any) -> None:
        head = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: %d\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        transport.write(head % self._retry_after)
        transport.close()


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise BadInput(f"http.tls: cannot load {tls.certificate} with {tls.key}: {error.strerror}") from None
    return context
