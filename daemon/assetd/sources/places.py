"""The two kinds of place that a source can watch: a bucket, and a directory."""

import errno
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote

import anyio

from assetd.config.sources import Source
from assetd.model.batches import batches
from assetd.model.values import Json
from assetd.stores.address import parse_url
from assetd.stores.failures import StoreError
from assetd.stores.listing import PAGE
from assetd.stores.pattern import Pattern
from assetd.stores.store import Store

OnGap = Callable[[str, str], None]
"""Gets a path at or below which objects may be missing from a listing, and a sentence that says why."""
_SLICE = 250
_BUSY_SECONDS, _PAUSE_SECONDS = 0.0004, 0.008
_NO_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Entry(NamedTuple):
    name: str
    size: int
    etag: str
    modified: float
    arrived: float
    """When it last changed in this place. Unlike a file's `modified`, no writer can set that."""

    @property
    def version(self) -> str:
        return f"{self.size} {self.etag} {int(self.modified * 1000)}"


class Bucket:
    def __init__(self, source: Source) -> None:
        self._store = Store(source.url, source.options)
        self._bucket = parse_url(source.url).bucket

    async def pages(self, directory: str, on_gap: OnGap) -> AsyncIterator[list[Entry]]:
        def on_bad_key(inside: str, name: str) -> None:
            on_gap(inside, f"the name {name!r:.200} cannot be listed, and hides those before it. Rename or delete it")

        async for page in self._store.pages(directory, on_bad_key):
            yield [Entry(name, size, etag, time := modified.timestamp(), time) for name, size, etag, modified in page]

    async def is_folder(self, entry: Entry) -> bool:
        """The marker `dir/` is listed as the empty object `dir`, and no object has that name."""
        if entry.size:
            return False
        found = await self._store.find(entry.name)
        return not found or found.etag != entry.etag

    def address(self, name: str) -> Json:
        uri = self._store.url + name
        return {"path": uri[len(self._bucket) + 1 :], "uri": uri, "bucket": self._bucket.partition("://")[2]}


class Directory:
    """It is walked here, since obstore's walk ends at the first odd name or link, and gives no ctime."""

    def __init__(self, source: Source, pattern: Pattern) -> None:
        self._root = source.url
        self._pattern = pattern

    async def pages(self, directory: str, on_gap: OnGap) -> AsyncIterator[list[Entry]]:
        slices, thread = batches(self._walk(directory, on_gap), _SLICE), anyio.CapacityLimiter(1)
        page: list[Entry] = []
        while found := await _next_slice(slices, thread):
            page += found
            if len(page) >= PAGE:
                yield page
                page = []
        yield page

    async def is_folder(self, entry: Entry) -> bool:
        return False

    def address(self, name: str) -> Json:
        return {"path": self._root + name, "uri": f"file://{quote(self._root + name)}"}

    def _walk(self, start: str, on_gap: OnGap) -> Iterator[Entry]:
        """The files below a directory. It follows links, but none that leads back to where it came from."""
        pending = [(start and f"{start}/", [os.path.realpath(self._root + start) + "/"])]
        while pending:
            directory, way = pending.pop()
            try:
                for name, found in _entries(self._root, directory, on_gap):
                    if stat.S_ISREG(found.st_mode):
                        etag = f"{found.st_mtime_ns:x}-{found.st_size:x}"
                        yield Entry(name, found.st_size, etag, found.st_mtime, found.st_ctime)
                    elif stat.S_ISDIR(found.st_mode) and self._pattern.leads_into(name):
                        real = os.path.realpath(self._root + name).rstrip("/") + "/"
                        if not any(earlier.startswith(real) for earlier in way):
                            pending.append((f"{name}/", [*way, real]))
            except OSError as error:
                if not directory:
                    raise StoreError(f"cannot list {self._root}: {error.strerror}") from None
                if error.errno not in _NO_FILE:
                    on_gap(directory, f"cannot list {directory!r:.200}: {error.strerror}")


async def _next_slice(slices: Iterator[list[Entry]], thread: anyio.CapacityLimiter) -> list[Entry] | None:
    """Walks on in a thread. A mount that hangs takes none of those that others wait for, and holds up no stop.

    The walk competes with the event loop for the GIL, so it pauses if the loop has had other work meanwhile.
    """
    before = time.thread_time()
    found = await anyio.to_thread.run_sync(next, slices, None, abandon_on_cancel=True, limiter=thread)
    if time.thread_time() - before > _BUSY_SECONDS:
        await anyio.sleep(_PAUSE_SECONDS)
    return found


def _entries(root: str, directory: str, on_gap: OnGap) -> Iterator[tuple[str, os.stat_result]]:
    """Each name in a directory, with what it leads to. Those that lead nowhere, or have just gone, are left out."""
    descriptor = os.open(root + directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            for entry in entries:
                name = directory + entry.name
                try:
                    yield name, entry.stat()
                except OSError as error:
                    if error.errno not in _NO_FILE:
                        on_gap(name, f"cannot read {name!r:.200}: {error.strerror}")
    finally:
        os.close(descriptor)
