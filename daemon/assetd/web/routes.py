"""What a route is: a path with an action, or with a handler where the wire's format is not the action's own."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ParamSpec, TypeVar, cast

import orjson
from aiohttp import web

from assetd.app.actions import Action, Signature
from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.model.reports import check_size
from assetd.model.values import loads, storable
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.web.refusals import Refusals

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

    def number(self, name: str, default: int, most: int = 2**63 - 1) -> int:
        text = self.text(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
            raise BadInput(f"{name} must be a whole number from 1 to {most}")
        return int(text)


@dataclass
class Route:
    """Its target's parameters come from the path, and the rest from the query, or with POST and PUT from a JSON body.

    A handler takes a Call first. The result is answered as JSON, None as 204, and a response as it is. The OpenAPI
    document is made from the same types.
    """

    method: str
    path: str
    target: Action[..., Awaitable[Any]] | Callable[..., Awaitable[Any]]
    takes: Any = None
    """The type of the body, for a handler that reads it itself."""
    gives: Any = None
    """The type of the answer, for a handler that returns a response."""
    query: dict[str, str] = field(default_factory=dict)
    """The parameters that a handler reads itself, each with its meaning."""
    public: bool = False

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
        target, given = self.target, self._arguments(call)
        if not isinstance(target, Action):
            result = await target(call, **(self.signature.validate(given, call.runtime) if self._names else {}))
        elif target.access == "read":
            result = await target.with_json(call.runtime, call.actor, given)
        else:
            result = await call.uninterrupted(lambda: target.with_json(call.runtime, call.actor, given))
        if isinstance(result, web.StreamResponse):
            return result
        return web.Response(status=204) if result is None else answer(result)

    def _arguments(self, call: Call) -> Any:
        request = call.request
        in_path = {name: storable(text) for name, text in request.match_info.items() if name in self._names}
        if not self.has_json_body:
            # An action refuses a mistyped parameter, unless it takes none at all: Kestra's clients add some.
            names = request.query if self._has_own_parameters else ()
            return {name: call.text(name) for name in names} | in_path
        check_size(len(call.body), call.runtime.config.limits)
        body = (loads(call.body) if call.body else None) or {}
        return body | in_path if isinstance(body, dict) else body


def answer(value: Any, status: int = 200) -> web.Response:
    body = orjson.dumps(value, option=orjson.OPT_UTC_Z)
    return web.Response(body=body, status=status, content_type="application/json")
