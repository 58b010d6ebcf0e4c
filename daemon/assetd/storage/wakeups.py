"""Runs the polling loops, and wakes them early when there is work for them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import anyio

from assetd.model.errors import BadInput, Unavailable
from assetd.storage.connection import connect, is_transient

if TYPE_CHECKING:
    from assetd.storage.database import Database

Topic = Literal[
    "inbox",
    "events",
    "endings",
    "checks",
    "ticks",
    "queue",
    "survey",
    "leases",
    "heartbeat",
    "retention",
    "sources",
    "search",
]
POLL = 2.0
"""Seconds between two polls of an idle loop."""


class _Loop:
    """A bare future and a timer. Each report passes through here, and an event in a cancel scope costs far more."""

    def __init__(self) -> None:
        self._woken: asyncio.Future[None] = asyncio.Future()

    def wake(self) -> None:
        if not self._woken.done():
            self._woken.set_result(None)

    async def rest(self, seconds: float) -> None:
        """Waits that long, unless it is woken, or has been since its last rest."""
        if seconds > 0 and not self._woken.done():
            timer = asyncio.get_running_loop().call_later(seconds, self.wake)
            try:
                await self._woken
            finally:
                timer.cancel()
        self._woken = asyncio.Future()


class Wakeups:
    """Polling is the truth. A wake-up that is lost costs the wait for the next poll, and nothing else."""

    def __init__(self, db: "Database") -> None:
        self._db = db
        self._loops: dict[str, set[_Loop]] = defaultdict(set)

    async def repeat(self, topic: Topic, step: Callable[[], Awaitable[float]]) -> None:
        """Runs `step` for ever. It returns the seconds until its next poll; a wake-up cuts those short."""
        loop = _Loop()
        self._loops[topic].add(loop)
        try:
            while True:
                await loop.rest(await self._db.with_retries(step))
        finally:
            self._loops[topic].discard(loop)

    async def notify(self, topic: Topic) -> None:
        """Wakes this process's loop for the topic, or else those of the daemons."""
        if not self.notify_here(topic):
            await self.notify_all(topic)

    async def notify_all(self, topic: Topic) -> None:
        """Wakes the topic's loops in every process."""
        self.notify_here(topic)
        with suppress(Unavailable):
            await self._db.fetch("SELECT pg_notify('assetd', $topic)", topic=topic)

    def notify_here(self, topic: str) -> bool:
        """Wakes this process's loop for the topic, and says whether it has one."""
        loops = self._loops.get(topic, ())
        for loop in loops:
            loop.wake()
        return bool(loops)

    def notify_here_in(self, topic: Topic, seconds: float) -> None:
        """Wakes this process's loop after a short wait. A long wait is left to the polls."""
        if seconds < 10 * POLL:
            asyncio.get_running_loop().call_later(seconds + 0.005, self.notify_here, topic)

    async def listen(self) -> None:
        """Passes on the wake-ups of other processes. Behind a pooler there are none."""
        while not self._db.is_pooled:
            try:
                connection = await connect(self._db.url)
                try:
                    await connection.add_listener("assetd", self._notified)
                    while True:
                        await anyio.sleep(5)
                        await connection.execute("SELECT", timeout=5)
                finally:
                    connection.terminate()
            except Exception as error:
                if not isinstance(error, BadInput) and not is_transient(error):
                    raise
            await anyio.sleep(1)

    def _notified(self, connection: object, pid: int, channel: str, topic: object) -> None:
        self.notify_here(str(topic))
