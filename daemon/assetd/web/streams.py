"""Sends an answer while it is still being found, so that a long one takes little memory."""

from collections.abc import AsyncIterator
from typing import Any

import anyio
import orjson
from aiohttp import web

from assetd.model.errors import AssetdError, Unavailable
from assetd.model.limits import MIB
from assetd.web.bodies import CLIENT_TIMEOUT
from assetd.web.problems import describe_error

JSON_LINES = "application/x-ndjson"
EVENT_STREAM = "text/event-stream"
PART = 4 * MIB
_READER_TIMEOUT = 600
"""The seconds that a reader of lines may pause, as a person at a pager does."""


async def send_json(request: web.Request, parts: AsyncIterator[bytes]) -> web.StreamResponse:
    """Sends one document. All its parts but the last have at least the size PART."""
    first = await anext(parts)
    if len(first) < PART:
        return web.Response(body=first, content_type="application/json")
    return await _send(request, "application/json", first, parts, CLIENT_TIMEOUT)


async def send_array(request: web.Request, items: AsyncIterator[Any]) -> web.StreamResponse:
    async def parts() -> AsyncIterator[bytes]:
        text, comma = bytearray(b"["), b""
        async for item in items:
            text += comma + orjson.dumps(item)
            comma = b","
            if len(text) >= PART:
                yield bytes(text)
                text.clear()
        yield bytes(text) + b"]"

    return await send_json(request, parts())


async def send_lines(request: web.Request, items: AsyncIterator[Any]) -> web.StreamResponse:
    """Sends JSON Lines. An error after the first item becomes a last line, `{"problem": …}`."""

    async def lines() -> AsyncIterator[bytes]:
        has_begun = False
        try:
            async for item in items:
                has_begun = True
                yield orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
        except AssetdError as error:
            if not has_begun:
                raise
            yield orjson.dumps({"problem": describe_error(error)}) + b"\n"

    parts = lines()
    return await _send(request, JSON_LINES, await anext(parts, b""), parts, _READER_TIMEOUT)


async def send_events(request: web.Request, events: AsyncIterator[tuple[str, Any]]) -> web.StreamResponse:
    """Sends server-sent events, each from its id and its data."""
    parts = (b"id: %s\ndata: %s\n\n" % (name.encode(), orjson.dumps(data)) async for name, data in events)
    return await _send(request, EVENT_STREAM, await anext(parts, b""), parts, CLIENT_TIMEOUT)


async def _send(
    request: web.Request, content_type: str, first: bytes, rest: AsyncIterator[bytes], seconds: float
) -> web.StreamResponse:
    """A failure after the first part can only break the connection."""
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(request)
    try:
        part = first
        while part:
            with anyio.fail_after(seconds + CLIENT_TIMEOUT * len(part) / MIB):
                await response.write(part)
            part = await anext(rest, b"")
    except BaseException as error:
        if request.transport:
            request.transport.abort()
        if not isinstance(error, Unavailable | OSError):
            raise
    return response
