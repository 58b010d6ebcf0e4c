"""The pool of connections.

asyncpg's own starts a task for each release, to reset the session, and that costs more than a short statement does.
assetd sets no session state.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import anyio
import asyncpg

from assetd.storage.connection import Connection

SIZE = 10
_LONGEST_IDLE_SECONDS = 300


class Pool:
    def __init__(self, connect: Callable[[], Awaitable[Connection]]) -> None:
        self._connect = connect
        self._slots = asyncio.Semaphore(SIZE)
        self._idle: deque[tuple[Connection, float]] = deque()
        """Each with the time when it came back. The last is used first, so that a few stay warm and the rest expire."""
        self._lent: dict[Connection, bool] = {}
        """Each with whether it may be used again."""
        self._is_closed = False

    async def lend(self) -> AbstractContextManager[Connection]:
        """A connection for one block, as in `with await pool.lend() as connection`."""
        await self._slots.acquire()
        try:
            if not self._is_closed:
                connection = self._take_idle() or await self._connect()
                if not self._is_closed:
                    return self._loan(connection)
                connection.terminate()
            raise asyncpg.InterfaceError("the pool is closed")
        except BaseException:
            self._slots.release()
            raise

    def _take_idle(self) -> Connection | None:
        while self._idle and self._idle[0][1] < time.monotonic() - _LONGEST_IDLE_SECONDS:
            self._idle.popleft()[0].terminate()
        while self._idle:
            connection, _ = self._idle.pop()
            if not connection.is_closed():
                return connection
        return None

    @contextmanager
    def _loan(self, connection: Connection) -> Iterator[Connection]:
        self._lent[connection] = True
        try:
            yield connection
        except (TimeoutError, asyncio.CancelledError):
            connection.terminate()  # Its statement is still under way, and the server may never answer.
            raise
        finally:
            if self._lent.pop(connection) and not connection.is_closed() and not connection.is_in_transaction():
                self._idle.append((connection, time.monotonic()))
            else:
                connection.terminate()
            self._slots.release()

    def expire(self) -> None:
        """Ends the idle connections now, and the others when they come back."""
        while self._idle:
            self._idle.pop()[0].terminate()
        self._lent = dict.fromkeys(self._lent, False)

    async def close(self) -> None:
        """Gives the statements under way a second, and ends every connection."""
        self._is_closed = True
        with anyio.move_on_after(1, shield=True), suppress(Exception):
            while self._lent:
                await anyio.sleep(0.005)
            await asyncio.gather(*(connection.close() for connection, _ in self._idle))
        self.expire()
        for connection in self._lent:
            connection.terminate()
