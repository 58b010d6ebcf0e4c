"""A client and a sink that speak just enough HTTP, so that the measuring side takes little of the CPU."""

import asyncio
import json
import re
import time

_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)


class Client:
    async def connect(self, port, token=None):
        self._access = f"Authorization: Bearer {token}\r\n" if token else ""
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port, limit=2**26)
        return self

    async def send(self, method, path, body=b""):
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        self._writer.write(f"{head}{self._access}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        content = await self._reader.readexactly(int(_LENGTH.search(answer)[1]))
        assert answer.startswith(b"HTTP/1.1 200"), answer + content[:500]

    async def report(self, reports):
        await self.send(
            "POST", "/api/v1/main/reports", reports if isinstance(reports, bytes) else json.dumps(reports).encode()
        )


class Sink:
    """Answers 200 to everything, and notes by path when each request arrived."""

    async def start(self):
        self.arrivals = {}
        self._waiting = {}
        self.server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self), "127.0.0.1", 0, backlog=1024
        )
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    def arrived(self, path):
        times = self.arrivals.setdefault(path, [])
        times.append(time.perf_counter())
        if waiter := self._waiting.pop((path, len(times)), None):
            waiter.set_result(None)

    async def nth(self, path, count):
        """When that many requests had come to the path."""
        if len(self.arrivals.get(path, ())) < count:
            self._waiting[path, count] = waiter = asyncio.get_running_loop().create_future()
            await asyncio.wait_for(waiter, 600)
        return self.arrivals[path][count - 1]

    async def time(self, path, cause):
        """Seconds from starting the coroutine to the next request."""
        count, began = len(self.arrivals.get(path, ())), time.perf_counter()
        await cause
        return await self.nth(path, count + 1) - began


class _Connection(asyncio.Protocol):
    def __init__(self, sink):
        self._sink = sink
        self._buffer = b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._buffer += data
        while (end := self._buffer.find(b"\r\n\r\n")) >= 0:
            length = _LENGTH.search(self._buffer, 0, end)
            end += 4 + (int(length[1]) if length else 0)
            if len(self._buffer) < end:
                return
            self._sink.arrived(self._buffer.split(b" ", 2)[1].decode())
            self._buffer = self._buffer[end:]
            self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
