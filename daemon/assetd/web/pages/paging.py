"""Cuts a long list into pages."""

from collections.abc import AsyncIterator, Callable
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from assetd.web.routes import Call

T = TypeVar("T")

PAGE = 50
_PAGE_LENGTH = 1_000_000


class Page(NamedTuple, Generic[T]):
    items: list[T]
    last: T | None
    """The last of them, if more follow."""


async def first_page(items: AsyncIterator[T], size: int, length_of: Callable[[T], int] = lambda item: 0) -> Page[T]:
    """Up to `size` items, or as many as fill a page with their text."""
    found: list[T] = []
    length = 0
    async for item in items:
        if len(found) == size or length >= _PAGE_LENGTH:
            return Page(found, found[-1])
        found.append(item)
        length += length_of(item)
    return Page(found, None)


def most_rows(call: Call) -> int:
    """How many rows a list within a page has, at first and when the reader asks for more."""
    return 2000 if call.text("all") else PAGE


def query(**parameters: object) -> str:
    """A link to the same page with these parameters. Empty ones are left out."""
    return "?" + urlencode({name: value for name, value in parameters.items() if value})
