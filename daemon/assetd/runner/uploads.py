"""Moves what a task wrote into its `files_dir` to `storage`, so that any daemon can go on with the execution."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

import anyio

from assetd.model.errors import AssetdError
from assetd.model.values import Json
from assetd.runner.files import URI_PATH, TaskFiles, path_of, several_at_once
from assetd.stores.disk import sync_to_disk

_LARGE = 8 * 2**20


class Upload(NamedTuple):
    """A file's URI in the store, and the size and time that the file had."""

    uri: str
    size: int
    modified: str
    """In nanoseconds, which are too many for a number in JSON."""


class Uploads:
    """The uploads of one task run. A file's name is its path below the directory."""

    def __init__(self, files: TaskFiles, directory: Path, saved: Json) -> None:
        self._saved = {os.fsdecode(unquote_to_bytes(name)): Upload(*one) for name, one in saved.items()}
        """The files as they were when the task last stored its memo."""
        self._files = files
        self._directory = directory
        self._execution_id = directory.parent.name
        # The start is open, since a URI in the memo may be from a daemon with another state directory.
        self._own = f"/files/{self._execution_id}/{directory.name}/"

    async def save(self) -> Json:
        """Uploads each file that is new or changed, for a task that may go on elsewhere. Returns the next `saved`."""
        uploads = await self._upload(await anyio.to_thread.run_sync(self._names)) if self._files.store else {}
        return {quote(os.fsencode(name)): [*upload] for name, upload in uploads.items()}

    async def restore(self) -> None:
        """Brings back the files as they were saved."""

        async def download(name: str) -> None:
            file, upload = self._directory / name, self._saved[name]
            await self._files.copy(upload.uri, file)
            await anyio.to_thread.run_sync(lambda: os.utime(file, ns=(int(upload.modified),) * 2))

        changed = await anyio.to_thread.run_sync(lambda: [name for name in self._saved if not self._is_saved(name)])
        await several_at_once(download, changed)

    async def hand_on(self, value: Any) -> Any:
        """Moves the files that the value names by URI to the store, and returns it with their new URIs."""
        named: set[str] = set()

        def note(name: str) -> str:
            named.add(name)
            return name

        present = await anyio.to_thread.run_sync(self._names)
        await anyio.to_thread.run_sync(self._replaced, value, present, note)
        uploads = await self._upload(named)
        await anyio.to_thread.run_sync(self._remove, named)
        return await anyio.to_thread.run_sync(self._replaced, value, present, lambda name: uploads[name].uri)

    def _replaced(self, value: Any, present: Collection[str], new_uri: Callable[[str], str]) -> Any:
        def in_text(found: re.Match[str]) -> str:
            if self._own not in (uri := found[0]):
                return uri
            for end in (len(uri), len(uri.rstrip("."))):
                if (name := str(path_of(uri[:end])).partition(self._own)[2]) in present:
                    return new_uri(name) + uri[end:]
            raise AssetdError(f"{uri:.400} cannot go to `storage`: the task names it, and there is no such file")

        def walk(item: Any) -> Any:
            if isinstance(item, dict):
                return {walk(key): walk(inner) for key, inner in item.items()}
            if isinstance(item, list | tuple):
                return [*map(walk, item)]
            if not isinstance(item, str) or self._own not in item:
                return item
            start, _, name = item.partition(self._own)
            if start + self._own == f"file://{self._directory}/" and name in present:  # It was not percent-encoded.
                return new_uri(name)
            return re.sub(f"file://{URI_PATH}", in_text, item)

        return walk(value)

    async def _upload(self, names: Collection[str]) -> dict[str, Upload]:
        files, uploads, keys = self._files, {}, []
        one_large_file = anyio.Lock()  # It goes in several parts at once, each of which is held in memory.

        async def upload(name: str) -> None:
            assert files.store
            file = self._directory / name
            if await anyio.to_thread.run_sync(self._is_saved, name) and files.is_handed_on(self._saved[name].uri):
                uploads[name] = self._saved[name]
                return
            key, stat = files.new_key(self._execution_id, file), await anyio.Path(file).stat()
            async with one_large_file if stat.st_size > _LARGE else anyio.Lock():
                await files.store.upload(key, file)
            uploads[name] = Upload(files.uri(key), stat.st_size, str(stat.st_mtime_ns))
            keys.append(key)

        try:
            await several_at_once(upload, names)
            if files.directory:
                written = {files.directory / part for key in keys for part in (Path(key), *Path(key).parents)}
                await several_at_once(lambda path: anyio.to_thread.run_sync(sync_to_disk, path), written)
        except (AssetdError, OSError) as error:
            raise AssetdError(f"storage: {error}") from None
        return uploads

    def _names(self) -> set[str]:
        return {str(file.relative_to(self._directory)) for file in self._directory.rglob("*") if file.is_file()}

    def _is_saved(self, name: str) -> bool:
        if name not in self._saved or not os.path.isfile(self._directory / name):
            return False
        stat = (self._directory / name).stat()
        return self._saved[name][1:] == (stat.st_size, str(stat.st_mtime_ns))

    def _remove(self, names: Collection[str]) -> None:
        for name in names:
            (self._directory / name).unlink(missing_ok=True)
