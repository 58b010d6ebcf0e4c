"""Group commit: whatever arrives while one batch is being written forms the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from assetd.model.errors import Unavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

_FULL = 1000


class Batcher(Generic[Item, Result]):
    """`write` stores all of its items or none, and returns a result or an exception for each."""

    def __init__(self, write: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._write = write
        self._waiting: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def submit(self, item: Item, weight: int = 1) -> Result:
        """Cancelling the caller does not take the item back."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((item, weight, future))
        # The writer is a task of its own, so that one caller's cancellation cannot cut off the others' batch.
        if self._writer is None or self._writer.done():
            self._writer = loop.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            batch, room = [], _FULL
            while self._waiting and room > 0:
                item, weight, future = self._waiting.popleft()
                batch.append((item, future))
                room -= weight
            await self._settle(batch)

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._write([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, Unavailable):
                for one in batch:
                    await self._settle([one])
                return
            results = [error] * len(batch)
        for (_, future), result in zip(batch, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
