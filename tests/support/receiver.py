import asyncio
import json
from typing import NamedTuple

from aiohttp import web

from support.postgres import run


class Received(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """An HTTP server on loopback. `answer` gives a status, a response, or a coroutine for one of them."""

    def __init__(self, port=0, ssl=None):
        self.requests = []
        self.accepted = []
        self.answer = lambda received: 200
        run(self._start(port, ssl))
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}"

    async def _start(self, port, ssl):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=ssl).start()

    async def _handle(self, request):
        received = Received(request.method, request.path_qs, request.headers, await request.read())
        self.requests.append(received)
        answer = self.answer(received)
        answer = await answer if asyncio.iscoroutine(answer) else answer
        response = web.Response(status=answer) if isinstance(answer, int) else answer
        if response.status < 300:
            self.accepted.append(received)
        return response

    def __enter__(self):
        return self

    def __exit__(self, *error):
        run(self._runner.cleanup())
