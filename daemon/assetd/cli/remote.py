"""A command's session with a daemon, over HTTP."""

import asyncio
import json
import os
import re
import signal
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import orjson

from assetd.cli.output import note
from assetd.cli.session import Session
from assetd.model.errors import AssetdError, BadInput, Interrupted, TooLarge, Unavailable

R = TypeVar("R")

_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 600
_ERRORS: dict[int, type[AssetdError]] = {400: BadInput, 413: TooLarge, 503: Unavailable}


class Server:
    """Sends actions to a daemon. It follows no redirect and uses no proxy, so the token goes nowhere else."""

    def __init__(self, url: str, token: str) -> None:
        self.url = re.sub("//.*@", "//", url.strip().rstrip("/"))
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
                raise ValueError
            address = (parts.hostname.encode("idna").decode(), parts.port or (443 if parts.scheme == "https" else 80))
            HTTPConnection(*address)
        except (ValueError, HTTPException):
            raise BadInput(
                f"the server {self.url!r:.200} is not a URL such as https://assetd.example.com:8470"
            ) from None
        if "@" in url:
            raise BadInput(f"the URL of {self.url} holds a user or a password. Put the token in ASSETD_TOKEN instead")
        if re.search("[\0-\x1f\x7f]", token):
            raise BadInput("ASSETD_TOKEN holds a line break or another control character")
        secure = partial(HTTPSConnection, context=ssl.create_default_context()) if parts.scheme == "https" else None
        self._connection = partial(secure or HTTPConnection, *address, timeout=_CONNECT_SECONDS)
        self._path = quote(parts.path, safe="/%", errors="replace") + "/api/v1/actions/"
        self._headers = {"Content-Type": b"application/json"}
        self._headers |= {"Authorization": b"Bearer " + os.fsencode(token)} if token else {}

    def result(self, name: str, arguments: dict[str, Any]) -> Any:
        with self._post(name, arguments) as response:
            return orjson.loads(response.read() or b"null")

    def items(self, name: str, arguments: dict[str, Any]) -> Iterator[Any]:
        with self._post(name, arguments) as response:
            line: list[bytes] = []
            while piece := response.read1(2**16):  # Unlike readline, this notices chunks that are cut off.
                *whole, rest = piece.split(b"\n")
                for end in whole:
                    item, line = orjson.loads(b"".join([*line, end])), []
                    if item.keys() == {"problem"}:
                        raise _error(item["problem"])
                    yield item
                line.append(rest)
            if any(line) or response.length:
                raise IncompleteRead(b"".join(line))

    @contextmanager
    def _post(self, name: str, arguments: dict[str, Any]) -> Iterator[HTTPResponse]:
        body, connection = _encoded(arguments), self._connect()
        try:
            # A server that refuses a large request answers before it has read it.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST", self._path + name, body, self._headers)
            response = connection.getresponse()
            self._check(response, name)
            yield response
        except (OSError, HTTPException, orjson.JSONDecodeError) as error:
            cause = getattr(error, "strerror", None) or f"{type(error).__name__} {error}"
            hint = " If it uses TLS, write https://" if self.url.startswith("http:") else ""
            raise Unavailable(
                f"{self.url} gave no whole answer, so the command may or may not have been done: {cause!r:.160}.{hint}"
            ) from None
        finally:
            connection.close()

    def _connect(self) -> HTTPConnection:
        connection = self._connection()
        try:
            connection.connect()
        except ssl.SSLCertVerificationError as error:
            raise BadInput(
                f"the certificate of {self.url} is not trusted: {error.verify_message.rstrip('.')}. "
                "For a private authority, name its file in SSL_CERT_FILE"
            ) from None
        except ssl.SSLError as error:
            raise BadInput(f"{self.url} does not speak TLS ({error.reason}). If it has none, write http://") from None
        except OSError as error:
            raise Unavailable(f"cannot connect to {self.url}: {error.strerror or error}") from None
        connection.sock.settimeout(_ANSWER_SECONDS)
        return connection

    def _check(self, response: HTTPResponse, name: str) -> None:
        answered = f"{self.url} answered {response.status} {response.reason:.80}"
        if response.getheader("Assetd-Action") != name:
            if response.status >= 500:
                raise Unavailable(f"{answered}, so the command may or may not have been done")
            if response.status == 413:
                raise TooLarge(f"{answered}: a proxy takes no request of this size")
            if place := response.getheader("Location"):
                raise BadInput(f"{answered}, and points to {place!r:.200}. Use the URL that leads there at once")
            raise BadInput(f"{answered}, not as this version of assetd does. Give the daemon's URL, with no /api/v1")
        if response.status == 401:
            has_token = "Authorization" in self._headers
            cause = "does not know the token in ASSETD_TOKEN" if has_token else "needs a token. Put one in ASSETD_TOKEN"
            raise BadInput(f"{self.url} {cause}")
        if response.status >= 300:
            raise _error(orjson.loads(response.read()))


def _error(problem: Any) -> AssetdError:
    return _ERRORS.get(problem["status"], AssetdError)(problem["detail"])


def _encoded(arguments: dict[str, Any]) -> bytes:
    """Unlike orjson, json keeps a NaN or half a surrogate pair, for the action to refuse as it does locally."""
    named = {re.sub("_(.)", lambda found: found[1].upper(), name): value for name, value in arguments.items()}
    try:
        text = json.dumps(named, default=_as_text, separators=(",", ":"), ensure_ascii=False)
    except RecursionError:
        raise TooLarge("the value is nested too deep to be sent. Flatten it") from None
    return text.encode(errors="backslashreplace")


def _as_text(value: datetime | timedelta) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    return f"P{value.days}DT{value.seconds}.{value.microseconds:06}S"


class _Answer:
    """The result of an action, to be awaited, or for one that streams to be iterated."""

    def __init__(self, server: Server, name: str, arguments: dict[str, Any]) -> None:
        self._server = server
        self._request = (name, arguments)

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return self._server.result(*self._request)

    async def __aiter__(self) -> AsyncIterator[Any]:
        for item in self._server.items(*self._request):
            yield item


class RemoteSession(Session):
    """The daemon has its own flows and does the work, so this is its own Runner too, and only waits."""

    began: datetime
    runs_here = False

    def __init__(self, server: Server) -> None:
        self._server = server

    def _call(self, name: str, arguments: dict[str, Any]) -> _Answer:
        return _Answer(self._server, name, arguments)

    async def with_retries(self, work: Callable[[], Awaitable[R]]) -> R:
        is_told = False
        while True:
            try:
                return await work()
            except Unavailable:
                if not is_told:
                    note(f"Still waiting, though {self._server.url} or its database does not answer.")
                is_told = True
            await asyncio.sleep(1)

    @asynccontextmanager
    async def runner(self, *, everything: bool = False) -> AsyncIterator["RemoteSession"]:
        self.began = await self.now()
        try:
            yield self
        except (KeyboardInterrupt, asyncio.CancelledError):
            raise Interrupted(Interrupted.BESIDE_A_DAEMON) from None

    def add(self, execution_id: str) -> None:
        pass

    async def until(self, done: Callable[[], Awaitable[bool]]) -> None:
        pause = 0.02
        while not await self.with_retries(done):
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, 0.5)

    async def store_flows(self, *, remove: bool = False, tell: bool = True) -> None:
        pass

    async def preview_flows(self) -> None:
        pass


@asynccontextmanager
async def remote_session(url: str) -> AsyncIterator[Session]:
    task = asyncio.current_task()
    assert task

    def interrupt(number: int, frame: object) -> None:
        """asyncio's own handler only cancels the task, which a request that blocks would not notice."""
        if asyncio.current_task():
            raise KeyboardInterrupt
        task.get_loop().call_soon_threadsafe(task.cancel)

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield RemoteSession(Server(url, os.environ.get("ASSETD_TOKEN", "").strip()))
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise Interrupted from None
