"""Posts to one URL over HTTP/1.1, on connections that are kept open.

aiohttp's client spends more on each request than all the rest of shipping does. This one builds the head once, leaves
the answer to httptools, and knows no redirects, cookies or compressed answers. A connection is used again only if its
last answer was whole, and nothing has come since. So no answer is ever taken for that of another request.
"""

import asyncio
import base64
import re
import socket
import ssl
from collections.abc import Mapping
from functools import cache
from time import monotonic
from typing import NamedTuple, cast

import aiohappyeyeballs
import httptools

from assetd.plugin import as_written

LONGEST_BODY = 2**20
_LONGEST_HEAD = 2**16
_IDLE_SECONDS = 15  # A firewall may have forgotten a connection that was idle for longer.
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\0-\x08\n-\x1f\x7f]*", re.ASCII)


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
    """Takes one request at a time. The parser calls the methods that begin with `on_`."""

    def __init__(self) -> None:
        self.is_reusable = False
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)
        self._answer: asyncio.Future[Answer] = self._loop.create_future()
        self._answer.cancel()
        self._received = self._status = 0
        self._headers: dict[str, str] = {}
        self._body = bytearray()

    async def exchange(self, request: bytes, seconds: float) -> Answer:
        self.is_reusable = False
        if self._transport.is_closing():
            raise NoAnswer("the server spoke or hung up before the request")
        self._answer, self._received, self._status = self._loop.create_future(), 0, 0
        timer = self._loop.call_later(seconds, self.close, "timed out")
        try:
            self._transport.write(request)
            return await self._answer
        finally:
            timer.cancel()

    def close(self, reason: str = "the connection was closed") -> None:
        self.is_reusable = False
        self._transport.abort()
        if self._answer.done():
            return
        if self._status >= 200:
            self._answer.set_result(Answer(self._status, self._headers, bytes(self._body[:LONGEST_BODY])))
        else:
            self._answer.set_exception(NoAnswer(reason))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.close(str(error or "") or "the server closed the connection")

    def eof_received(self) -> None:
        self.connection_lost(None)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close("what it sent is not HTTP/1.1")
        if len(self._body) > LONGEST_BODY or (self._status < 200 and self._received > _LONGEST_HEAD):
            self.close("its answer is too long")

    def on_message_begin(self) -> None:
        if self._answer.done():
            self.close()  # Nothing was asked.
        self._headers, self._body = {}, bytearray()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, piece: bytes) -> None:
        self._body += piece

    def on_message_complete(self) -> None:
        if self._status >= 200 and not self._answer.done():
            self.is_reusable = self._parser.should_keep_alive() and not self._transport.get_write_buffer_size()
            self._answer.set_result(Answer(self._status, self._headers, bytes(self._body[:LONGEST_BODY])))


@cache
def _usual_tls() -> ssl.SSLContext:
    """Made once, since loading the system's certificates holds up the loop."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
