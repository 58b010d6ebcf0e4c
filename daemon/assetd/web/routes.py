"""What a route is: a path with an action, or with a handler where the wire's format is not the action's own."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ParamSpec, TypeVar, cast
from urllib.parse import parse_qsl

import orjson
from aiohttp import web

from assetd.app.actions import Action, Signature
from assetd.model.actors import Access, Actor
from assetd.model.errors import BadInput
from assetd.model.problems import remedy
from assetd.model.reports import check_size
from assetd.model.values import loads, storable
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.web.bodies import Bodies, check_values
from assetd.web.refusals import Refusals
from assetd.web.streams import send_lines

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Call:
    """One request, as a handler gets it. Call it with an action and that action's arguments."""

    request: web.Request
    actor: Actor
    body: bytes
    runtime: Runtime
    worker: Worker
    refusals: Refusals
    bodies: Bodies

    def __call__(self, action: Action[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return action(self.runtime, self.actor, *args, **kwargs)

    async def uninterrupted(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does work that writes. A client that hangs up cancels its handler, but not this, once it has begun."""
        if self.request.transport is None:
            raise ConnectionResetError
        working = asyncio.ensure_future(work())
        try:
            return await asyncio.shield(working)
        except asyncio.CancelledError:
            cast("asyncio.Task[Any]", asyncio.current_task()).uncancel()
            return await working

    def text(self, name: str) -> str:
        return storable(self.request.query.get(name, ""))

    def form(self) -> dict[str, str]:
        """The fields of a page's form."""
        fields = parse_qsl(self.body.decode(errors="replace").replace("%0D%0A", "%0A"), keep_blank_values=True)
        return {storable(name): storable(value) for name, value in fields}

    def refuse_other_than(self, *names: str) -> None:
        """For a route where passing over one of Kestra's query parameters would give a wrong result."""
        if unknown := [name for name in self.request.query if name not in names]:
            raise BadInput(f"the parameter {unknown[0]!r:.80} is not supported. {remedy(unknown[0], names)}")

    def number(self, name: str, default: int, most: int = 2**63 - 1) -> int:
        text = self.text(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
            raise BadInput(f"{name} must be a whole number from 1 to {most}")
        return int(text)


@dataclass
class Route:
    """Its target's parameters come from the path, and the rest from the query, or with POST and PUT from a JSON body.

    A handler takes a Call first. The result is answered as JSON, None as 204, a stream as JSON Lines, and a response as
    it is. The OpenAPI document is made from the same types.
    """

    method: str
    path: str
    target: Action[..., Any] | Callable[..., Awaitable[Any]]
    takes: Any = None
    """The type of the body, for a handler that reads it itself."""
    gives: Any = None
    """The type of the answer, for a handler that returns a response."""
    media: str = "application/json"
    """The content type of that answer."""
    query: dict[str, str] = field(default_factory=dict)
    """The parameters that a handler reads itself, each with its meaning."""
    headers: dict[str, str] = field(default_factory=dict)
    needs: Access | None = None
    """The access that a handler needs, if that is not `read` for GET and `write` for any other method."""
    public: bool = False
    takes_forms: bool = False
    """Kestra's clients send it a content type that HTML forms send too."""
    is_page: bool = False
    """It takes the cookie of one who has signed in, and refuses another site's forms."""
    large: bool = False
    """Its JSON body may be larger than one report."""

    @cached_property
    def access(self) -> Access:
        if isinstance(self.target, Action):
            return self.target.access
        return self.needs or ("read" if self.method == "GET" else "write")

    @cached_property
    def changes(self) -> bool:
        return self.target.changes if isinstance(self.target, Action) else self.method != "GET"

    @cached_property
    def signature(self) -> Signature:
        # Kestra's clients send fields that assetd has no use for.
        return self.target.signature if isinstance(self.target, Action) else Signature(self.target, 1, extra="ignore")

    @cached_property
    def in_path(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @cached_property
    def _names(self) -> list[str]:
        return list(self.signature.keys.values())

    @cached_property
    def _has_own_parameters(self) -> bool:
        return any(name not in self.in_path for name in self._names)

    @cached_property
    def has_json_body(self) -> bool:
        return self.method in ("POST", "PUT") and self._has_own_parameters and not self.takes

    async def answer(self, call: Call) -> web.StreamResponse:
        target, given = self.target, await self._arguments(call)
        if not isinstance(target, Action):
            work = partial(target, call, **(self.signature.validate(given, call.runtime) if self._names else {}))
            result = await (call.uninterrupted(work) if self.is_page and self.changes else work())
        elif target.streams:
            result = await send_lines(call.request, target.with_json(call.runtime, call.actor, given))
        elif not target.changes:
            result = await target.with_json(call.runtime, call.actor, given)
        else:
            result = await call.uninterrupted(lambda: target.with_json(call.runtime, call.actor, given))
        if isinstance(result, web.StreamResponse):
            return result
        return web.Response(status=204) if result is None else answer(result)

    async def _arguments(self, call: Call) -> Any:
        request = call.request
        outside = {name: storable(text) for name, text in request.match_info.items() if name in self._names}
        if not self.has_json_body:
            # An action refuses a mistyped parameter, unless it takes none at all: Kestra's clients add some.
            names = request.query if self._has_own_parameters else ()
            return {name: call.text(name) for name in names} | outside
        if request.query and not self.in_path:  # Such as ?dryRun=true, which must not be passed over.
            raise BadInput("with POST, the parameters go in a JSON body, not in the query")
        if "idempotencyKey" in self._names and "Idempotency-Key" in request.headers:
            outside["idempotencyKey"] = request.headers["Idempotency-Key"]
        if self.large:
            check_values(call.body)
            body = await asyncio.to_thread(loads, call.body or b"{}", keep_bad_values=True)
        else:
            check_size(len(call.body), call.runtime.config.limits)
            body = loads(call.body or b"{}", keep_bad_values=True) or {}
        return body | outside if isinstance(body, dict) else body


def answer(value: Any, status: int = 200) -> web.Response:
    body = orjson.dumps(value, option=orjson.OPT_UTC_Z)
    return web.Response(body=body, status=status, content_type="application/json")
