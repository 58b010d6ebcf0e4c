"""Group commit: whatever arrives while one batch is being written forms the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from assetd.model.batches import batches, in_halves
from assetd.model.errors import Unavailable

Item = TypeVar("Item")
Result = TypeVar("Result")

_FULL = 1000


class _Submitted(NamedTuple, Generic[Item, Result]):
    item: Item
    weight: int
    future: asyncio.Future[Result]

    def answer(self, result: Result | Exception) -> None:
        if self.future.cancelled():
            return
        if isinstance(result, Exception):
            self.future.set_exception(result)
        else:
            self.future.set_result(result)


class Batcher(Generic[Item, Result]):
    """`write` stores all of its items or none, and returns a result or an exception for each.

    If it raises, the batch is halved until the item that causes that stands alone, so that it fails no other.
    """

    def __init__(self, write: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._write = write
        self._waiting: deque[_Submitted[Item, Result]] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def submit(self, item: Item, weight: int = 1) -> Result:
        """Waits until the item is written. Cancelling the caller does not take the item back."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append(_Submitted(item, weight, future))
        # The writer is a task of its own, so that one caller's cancellation cannot cut off the others' batch.
        if self._writer is None or self._writer.done():
            self._writer = loop.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            batch = next(batches(self._waiting, _FULL, lambda one: one.weight))
            for _ in batch:
                self._waiting.popleft()
            for one, error in zip(batch, await in_halves(batch, self._settle, on=Exception), strict=True):
                if error is not None:
                    one.answer(error)

    async def _settle(self, part: Sequence[_Submitted[Item, Result]]) -> list[None]:
        """Writes these items, and answers their callers at once. An outage is no item's fault, so it fails them all."""
        try:
            results = await self._write([one.item for one in part])
        except Unavailable as error:
            results = [error] * len(part)
        for one, result in zip(part, results, strict=True):
            one.answer(result)
        return [None] * len(part)
