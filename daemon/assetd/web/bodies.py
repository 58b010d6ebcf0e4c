"""Reads request bodies in bounded time and memory."""

import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from assetd.model.errors import BadInput, TooLarge
from assetd.model.limits import MIB

PATIENCE = 10
"""Seconds that a client has for its headers, and for its body. Each MiB that arrives earns one more."""
_MOST_REQUESTS = 512


class Bodies:
    def __init__(self) -> None:
        self._requests = 0
        self._bytes = 0

    @asynccontextmanager
    async def read(self, request: web.Request, limit: int) -> AsyncIterator[bytearray]:
        """The body counts against the listener's budget, twice `limit`, until the request is answered."""
        if self._requests >= _MOST_REQUESTS:
            raise _overloaded()
        body = bytearray()
        self._requests += 1
        try:
            if request.body_exists and request.method in ("POST", "PUT"):
                await self._fill(body, request, limit)
            yield body
        finally:
            self._requests -= 1
            self._bytes -= len(body)

    async def _fill(self, body: bytearray, request: web.Request, limit: int) -> None:
        too_large = f"the body is larger than limits.httpBodySize ({limit} bytes, after decompression)"
        if (request.content_length or 0) > limit:
            raise TooLarge(too_large)
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise web.HTTPUnsupportedMediaType(text="The Content-Encoding must be gzip, or none")
        inflater, received = zlib.decompressobj(zlib.MAX_WBITS | 16), 0
        with anyio.move_on_after(PATIENCE) as patience:
            async for chunk in request.content.iter_any():
                received += len(chunk)
                patience.deadline += len(chunk) / MIB
                while chunk:
                    try:
                        piece = inflater.decompress(chunk, MIB) if encoding == "gzip" else chunk
                    except zlib.error as error:
                        raise BadInput(f"the body is not valid gzip: {error}") from None
                    chunk = inflater.unconsumed_tail
                    body += piece
                    self._bytes += len(piece)
                    if max(len(body), received) > limit:
                        raise TooLarge(too_large)
                    if self._bytes > 2 * limit:
                        raise _overloaded()
        if patience.cancelled_caught:
            raise web.HTTPRequestTimeout(text=f"The body took longer than {PATIENCE} s to arrive")
        if encoding == "gzip" and (not inflater.eof or inflater.unused_data):
            raise BadInput("the body is not one whole gzip stream")


def _overloaded() -> web.HTTPException:
    return web.HTTPServiceUnavailable(text="Too many requests are under way. Try again", headers={"Retry-After": "1"})
