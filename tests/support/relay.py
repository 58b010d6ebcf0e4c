import asyncio
from contextlib import suppress

from support.postgres import run


class Relay:
    """Passes TCP on to a port of loopback, until it is told to cut its connections or to fall silent."""

    def __init__(self, target):
        self.stalled = 0
        self._target = target
        self._writers = set()
        self._closed = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._server = run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]

    def url(self, direct):
        return direct.replace(f":{self._target}/", f":{self.port}/")

    def cut(self):
        self._on_loop(lambda: [writer.transport.abort() for writer in list(self._writers)])

    def silence(self):
        """Connections stay open, and new ones are accepted, but no byte passes."""
        self._on_loop(self._flowing.clear)

    def close(self):
        self._closed = True
        self._on_loop(self._server.close)
        self.cut()
        self._on_loop(self._flowing.set)

    def _on_loop(self, action):
        async def act():
            action()

        run(act())

    async def _serve(self, reader, writer):
        try:
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._target)
        except OSError:
            writer.transport.abort()
            return
        if self._closed:  # It was accepted before the close, and too late for the cut.
            writer.transport.abort()
            server_writer.transport.abort()
            return
        self._writers |= {writer, server_writer}
        await asyncio.gather(self._pass(reader, server_writer), self._pass(server_reader, writer))
        self._writers -= {writer, server_writer}

    async def _pass(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                self.stalled += not self._flowing.is_set()
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        writer.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
