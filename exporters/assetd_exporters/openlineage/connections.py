"""Posts to one URL over HTTP/1.1, on connections that are kept open.

A general client spends more on each request than all the rest of shipping does. This one builds the head once, and
knows no redirects, cookies or compressed answers. A connection is used again only if its last answer ended exactly
where its framing said, and nothing has come since. So no answer is ever taken for that of another request.
"""

import asyncio
import base64
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import NamedTuple, cast

import aiohappyeyeballs

from assetd.plugin import as_written

LONGEST_BODY = 2**20
_LONGEST_HEAD = 2**16
_IDLE_SECONDS = 15  # A firewall may have forgotten a connection that was idle for longer.
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\0-\x08\n-\x1f\x7f]*", re.ASCII)
_STATUS = re.compile(r"HTTP/1\.[01] [1-9][0-9][0-9](?: |\Z)")
_END_OF_HEAD, _END_OF_LINE = re.compile(rb"\n\r?\n"), re.compile(rb"\n")
_CHUNK = re.compile(r"([0-9A-Fa-f]{1,16})[ \t]*(?:;.*)?")


class NoConnection(Exception):
    """Nothing was sent."""


class NoAnswer(Exception):
    """The request may have arrived, or not."""


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes
    """As much as came, up to LONGEST_BODY. The status alone says whether the request was taken."""


class Connections:
    def __init__(self, url: str, tls: ssl.SSLContext | None, timeout: float) -> None:
        self.url = as_written(url)
        self._tls = (tls or _usual_tls()) if self.url.scheme == "https" else None
        self._timeout = timeout
        self._idle: list[_Connection] = []

    def head(self, headers: Mapping[str, str]) -> bytes:
        """The start of a request, for `post`. Of two headers with one name, the later counts. May raise ValueError."""
        url = self.url
        given = {"Host": str(url.host_port_subcomponent), "Accept": "*/*", **headers, "Accept-Encoding": "identity"}
        lines = {name.lower(): f"{name}: {value}" for name, value in given.items()}
        if url.user or url.password:
            if "authorization" in lines:
                raise ValueError("there are credentials both in the URL and in a header")
            credentials = f"{url.user or ''}:{url.password or ''}".encode("latin-1")
            lines["authorization"] = f"Authorization: Basic {base64.b64encode(credentials).decode()}"
        kept = [line for name, line in lines.items() if name not in ("content-length", "transfer-encoding")]
        if not all(map(_HEADER.fullmatch, kept)):
            raise ValueError("a header holds a character that is not allowed there, such as a line feed")
        return "\r\n".join([f"POST {url.raw_path_qs} HTTP/1.1", *kept, "Content-Length: "]).encode()

    async def post(self, head: bytes, body: bytes) -> Answer:
        """Raises NoConnection, NoAnswer, or SSLError if the handshake fails."""
        began = monotonic()
        connection = self._reused(began) or await self._connect()
        try:
            request = b"%b%d\r\n\r\n%b" % (head, len(body), body)
            return await connection.exchange(request, began + self._timeout - monotonic())
        finally:
            if connection.is_reusable:
                connection.idle_since = monotonic()
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _reused(self, now: float) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            if connection.is_reusable and now < connection.idle_since + _IDLE_SECONDS:
                return connection
            connection.close()
        return None

    async def _connect(self) -> "_Connection":
        """Races the host's addresses, which uvloop cannot do, so that a dead one does not use up the time."""
        loop, host, port = asyncio.get_running_loop(), str(self.url.raw_host), self.url.port
        name = host.rstrip(".") if self._tls else None
        try:
            async with asyncio.timeout(self._timeout):
                addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                first = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)
                return (await loop.create_connection(_Connection, sock=first, ssl=self._tls, server_hostname=name))[1]
        except TimeoutError:
            raise NoAnswer("timed out") from None
        except ssl.SSLError:
            raise
        except OSError as error:
            raise NoConnection(f"cannot connect to {host}:{port}: {error}") from None


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.is_reusable = False
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._buffer = bytearray()
        self._waiter: asyncio.Future[None] | None = None
        self._ended = ""
        """Why nothing more will come."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.is_reusable:  # Nothing was asked.
            self.close()
        self._buffer += data
        self._wake()

    def eof_received(self) -> None:
        self.close("the server closed the connection")

    def connection_lost(self, error: Exception | None) -> None:
        self.close(str(error or "") or "the server closed the connection")

    def close(self, reason: str = "the connection was closed") -> None:
        self.is_reusable = False
        if not self._ended:
            self._ended = reason
            self._transport.abort()
            self._wake()

    async def exchange(self, request: bytes, seconds: float) -> Answer:
        self.is_reusable = False
        if self._buffer or self._transport.is_closing():
            raise NoAnswer(self._ended or "the server spoke or hung up before the request")
        timer = self._loop.call_later(seconds, self.close, "timed out")
        try:
            self._transport.write(request)
            status = 100
            while status < 200:
                version, status, headers = _parse_head(await self._until(_END_OF_HEAD))
            body = bytearray()
            with suppress(NoAnswer):
                await self._read_body(status, headers, body)
                stays_open = version == "HTTP/1.1" and "close" not in headers.get("connection", "").lower()
                is_clean = not (self._ended or self._buffer or self._transport.get_write_buffer_size())
                self.is_reusable = stays_open and is_clean
            return Answer(status, headers, bytes(body))
        finally:
            timer.cancel()

    async def _read_body(self, status: int, headers: dict[str, str], body: bytearray) -> None:
        """Adds to `body` what comes. Raises NoAnswer unless that ends where the head or the chunks say."""
        length, coding = headers.get("content-length", ""), headers.get("transfer-encoding", "").lower()
        if status in (204, 304):
            return
        if coding != "chunked":
            is_known = not coding and length.isdecimal() and len(length) < 20
            await self._read(int(length) if is_known else LONGEST_BODY + 1, body)
            return
        while chunk := _CHUNK.fullmatch(await self._until(_END_OF_LINE)):
            if not (size := int(chunk[1], 16)):
                while await self._until(_END_OF_LINE):  # Trailers.
                    pass
                return
            await self._read(size, body)
            if await self._until(_END_OF_LINE):
                break
        raise NoAnswer("a chunk is malformed")

    async def _read(self, count: int, body: bytearray) -> None:
        while count:
            if len(body) == LONGEST_BODY:
                raise NoAnswer("the answer is too long")
            if not self._buffer:
                await self._more()
            piece = self._buffer[: min(count, LONGEST_BODY - len(body))]
            del self._buffer[: len(piece)]
            body += piece
            count -= len(piece)

    async def _until(self, end: re.Pattern[bytes]) -> str:
        while not (found := end.search(self._buffer)):
            if len(self._buffer) > _LONGEST_HEAD:
                raise NoAnswer("the head of its answer is too long")
            await self._more()
        text = self._buffer[: found.start()].decode("latin-1").removesuffix("\r")
        del self._buffer[: found.end()]
        return text

    def _more(self) -> asyncio.Future[None]:
        if self._ended:
            raise NoAnswer(self._ended)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


@cache
def _usual_tls() -> ssl.SSLContext:
    """Made once, since loading the system's certificates holds up the loop."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _parse_head(text: str) -> tuple[str, int, dict[str, str]]:
    first, *lines = text.split("\n")
    if not _STATUS.match(first.removesuffix("\r")):
        raise NoAnswer("what it sent is not HTTP/1.1")
    headers: dict[str, str] = {}
    for line in lines:
        name, _, value = line.partition(":")
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if headers.get(name, value) != value else value
    return first[:8], int(first[9:12]), headers
