"""Reads request bodies in bounded time and memory."""

import io
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
from aiohttp import web

from assetd.model.errors import AssetdError, BadInput, TooLarge
from assetd.model.limits import MIB, Limits

CLIENT_TIMEOUT = 10
"""The seconds that a client has for its headers, and again for its body. Each MiB that arrives adds a second."""
_MOST_REQUESTS = 512
_MOST_WAITING = 128
_MOST_VALUES = 2_000_000


class Overloaded(AssetdError):
    def __init__(self) -> None:
        super().__init__("Too many requests are under way. Try again")


def check_values(body: bytes) -> None:
    """Refuses JSON that would take far more memory than its text."""
    if sum(map(body.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise TooLarge(f"a request may hold {_MOST_VALUES:,} JSON values. Split it")


class Bodies:
    """Reads a listener's request bodies, and bounds the number and the total size of those under way."""

    def __init__(self) -> None:
        self._requests = 0
        self._waiting = 0
        self._bytes = 0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts a request that lasts as long as an execution. These get only a part of the room."""
        if self._waiting >= _MOST_WAITING:
            raise Overloaded
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    @asynccontextmanager
    async def read(self, request: web.Request, limits: Limits, *, small: bool) -> AsyncIterator[bytes]:
        """Reads a body of at most `httpBodySize`, or a `small` one of at most `reportSize`.

        Until the request is answered, the body counts against the listener's budget, which is twice `httpBodySize`.
        """
        if self._requests >= _MOST_REQUESTS:
            raise Overloaded
        body = io.BytesIO()
        self._requests += 1
        try:
            if request.body_exists and request.method in ("POST", "PUT"):
                await self._fill(body, request, limits, small)
            yield body.getvalue()
        finally:
            self._requests -= 1
            self._bytes -= body.tell()

    async def _fill(self, body: io.BytesIO, request: web.Request, limits: Limits, small: bool) -> None:
        name, limit = ("reportSize", limits.report_size) if small else ("httpBodySize", limits.http_body_size)
        too_large = f"the body is larger than limits.{name} ({limit} bytes, after decompression)"
        if (request.content_length or 0) > limit:
            raise TooLarge(too_large)
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise web.HTTPUnsupportedMediaType(text="The Content-Encoding must be gzip, or none")
        inflater, received = zlib.decompressobj(zlib.MAX_WBITS | 16), 0
        with anyio.move_on_after(CLIENT_TIMEOUT) as time_limit:
            async for chunk in request.content.iter_any():
                received += len(chunk)
                time_limit.deadline += len(chunk) / MIB
                while chunk:
                    try:
                        piece = inflater.decompress(chunk, MIB) if encoding == "gzip" else chunk
                    except zlib.error as error:
                        raise BadInput(f"the body is not valid gzip: {error}") from None
                    chunk = inflater.unconsumed_tail
                    self._bytes += body.write(piece)
                    if max(body.tell(), received) > limit:
                        raise TooLarge(too_large)
                    if self._bytes > 2 * limits.http_body_size:
                        raise Overloaded
        if time_limit.cancelled_caught:
            raise web.HTTPRequestTimeout(text=f"The body took longer than {CLIENT_TIMEOUT} s to arrive")
        if encoding == "gzip" and (not inflater.eof or inflater.unused_data):
            raise BadInput("the body is not one whole gzip stream")
