"""What a route is, and what its handler gets. The OpenAPI document is made from the same table."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import orjson
from aiohttp import web

from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.model.values import storable
from assetd.openlineage.receiver import Receiver
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.web.refusals import Refusals

T = TypeVar("T")


@dataclass
class Call:
    request: web.Request
    actor: Actor
    body: bytes
    runtime: Runtime
    receiver: Receiver
    worker: Worker
    refusals: Refusals

    @property
    def id(self) -> str:
        return storable(self.request.match_info["id"])

    def text(self, name: str) -> str:
        return storable(self.request.query.get(name, ""))

    def number(self, name: str, default: int, most: int = 2**63 - 1) -> int:
        text = self.text(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 20 and 1 <= int(text) <= most):
            raise BadInput(f"{name} must be a whole number from 1 to {most}")
        return int(text)


Handler = Callable[[Call], Awaitable[web.StreamResponse]]


@dataclass
class Route:
    method: str
    path: str
    handler: Handler
    takes: str | None = None
    gives: str | None = None
    """Names of schemas in the OpenAPI document."""
    query: dict[str, str] = field(default_factory=dict)
    public: bool = False


def answer(value: Any, status: int = 200) -> web.Response:
    body = orjson.dumps(value, option=orjson.OPT_UTC_Z)
    return web.Response(body=body, status=status, content_type="application/json")


async def committing(call: Call, work: Callable[[], Awaitable[T]]) -> T:
    """Does work that writes. A client that hangs up cancels its handler, but not this, once it has begun."""
    if call.request.transport is None:
        raise ConnectionResetError
    working = asyncio.ensure_future(work())
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        cast("asyncio.Task[Any]", asyncio.current_task()).uncancel()
        return await working
