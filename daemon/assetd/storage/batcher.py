"""Group commit: whatever arrives while one batch is being written forms the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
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
            batch = next(batches(self._take(), _FULL, lambda one: one.weight))
            results = await in_halves([one.item for one in batch], self._try, on=Exception)
            for one, result in zip(batch, results, strict=True):
                if one.future.cancelled():
                    continue
                if isinstance(result, Exception):
                    one.future.set_exception(result)
                else:
                    one.future.set_result(result)

    def _take(self) -> Iterator[_Submitted[Item, Result]]:
        while self._waiting:
            yield self._waiting.popleft()

    async def _try(self, items: Sequence[Item]) -> Sequence[Result | Exception]:
        """Writes the items. An outage is no item's fault, so it fails them all at once."""
        try:
            return await self._write(list(items))
        except Unavailable as error:
            return [error] * len(items)
