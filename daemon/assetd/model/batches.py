"""The two ways to split work: by weight beforehand, and in halves when it has failed."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Error = TypeVar("Error", bound=Exception)


def batches(items: Iterable[Item], full: int, weight: Callable[[Item], float] | None = None) -> Iterator[list[Item]]:
    """The items in order, in batches. A batch ends with the item that brings its weight to `full`, or its length."""
    if weight is None:
        rest = iter(items)
        yield from iter(lambda: list(islice(rest, full)), [])
        return
    batch: list[Item] = []
    total = 0.0
    for item in items:
        batch.append(item)
        total += weight(item)
        if total >= full:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


async def in_halves(
    items: Sequence[Item], work: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]], on: type[Error]
) -> list[Result | Error]:
    """A result for each item. If `work` raises `on`, each half is tried alone, and a single item gets that error."""
    try:
        return list(await work(items)) if items else []
    except on as error:
        if len(items) == 1:
            return [error]
    half = len(items) // 2
    return await in_halves(items[:half], work, on) + await in_halves(items[half:], work, on)


async def each(items: AsyncIterable[Item] | Iterable[Item]) -> AsyncIterator[Item]:
    """The items of either kind of iterable."""
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
