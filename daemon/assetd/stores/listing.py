"""Lists a bucket, also around a key that obstore cannot take."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from assetd.model.batches import batches

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

PAGE = 1000
_NAMED_KEY = re.compile(r'Path "(.*?)"(?:: Encountered illegal| contained empty path segment)', re.DOTALL)
_FAULT = re.compile(r"[\x00-\x1f\x7f]|(?<=/)/|(?<![^/])\.\.?(?:/|\Z)")


async def pages(
    client: ObjectStore, prefix: str, on_bad_key: Callable[[str, str], None] | None
) -> AsyncIterator[Sequence[ObjectMeta]]:
    """Every object below the prefix. With `on_bad_key` it goes on past such a key, and may give an object twice.

    That key fails the server's whole page. So the directories are then listed one by one, and the one that holds it is
    listed from behind it. `on_bad_key` gets that directory, in which some objects were not listed, and the key.
    """
    from obstore.exceptions import InvalidPathError

    offset = None
    while True:
        try:
            async for page in _one_ahead(client.list(prefix or None, offset=offset, chunk_size=PAGE)):
                yield page
            return
        except InvalidPathError as error:
            named = _NAMED_KEY.search(str(error))
            if not (on_bad_key and named and (behind := _behind(named[1])) and behind > (offset or "")):
                raise
        if offset is None:
            with suppress(InvalidPathError):
                level = await client.list_with_delimiter_async(prefix or None)
                break
        on_bad_key(prefix, named[1])
        offset = behind
    for page in batches(level["objects"], PAGE):
        yield page
    for directory in level["common_prefixes"]:
        async for page in pages(client, f"{directory}/", on_bad_key):
            yield page


async def _one_ahead(stream: AsyncIterator[Sequence[ObjectMeta]]) -> AsyncIterator[Sequence[ObjectMeta]]:
    """The pages. Each is fetched while the caller works on the one before."""
    coming = asyncio.ensure_future(anext(stream, None))
    try:
        while page := await coming:
            coming = asyncio.ensure_future(anext(stream, None))
            await asyncio.sleep(0)  # This starts it.
            yield page
    finally:
        coming.cancel()


def _behind(key: str) -> str | None:
    """A name that obstore takes, and that sorts just after every key which begins as this one does up to its fault."""
    if not (fault := _FAULT.search(key)):
        return None
    start = key[: fault.end()]
    return start + "0" if start.endswith(".") else start[:-1] + max(" ", chr(ord(start[-1]) + 1))
