"""Makes the files that a script or a query names by URI readable on this machine."""

import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote

import anyio

from assetd.plugin import AssetdError
from assetd.runner.attempt import RunnerContext
from assetd.runner.files import URI_PATH, MissingFile, is_task_file, name_of, path_of, refuse_globs, several_at_once
from assetd.stores.address import BUCKET_SCHEME

_URI = re.compile(rf"file:///{URI_PATH}|{BUCKET_SCHEME}://[\w.@~%/=-]+", re.ASCII)


class LocalCopies:
    def __init__(self, context: RunnerContext) -> None:
        self.originals: dict[str, str] = {}
        """For each path or URI that was given in place of a file's own URI, that URI."""
        self._context = context
        self._files = context.files
        self._paths: dict[str, str] = {}
        self._uris: dict[str, str] = {}
        self._downloads: dict[str, tuple[Path, os.stat_result]] = {}
        self._missing: list[str] = []

    def names_a_file(self, code: str) -> bool:
        return any(self._files.looks_handed_on(uri.rstrip(".")) for uri in _URI.findall(code))

    async def with_paths(self, code: str) -> str:
        """The code with the path of a copy for each URI, so that it cannot change what another task stored."""
        refuse_globs(code)
        await self._for_each(await self._needed(code, as_paths=True) - self._paths.keys(), self._copy, required=True)
        return _replaced(code, self._paths)

    async def with_file_uris(self, text: str, *, required: bool = True) -> str:
        """The text with a file:// URI for each file. Unless they are `required`, none that is missing is an error."""
        if required:
            refuse_globs(text)
        await self._for_each(await self._needed(text, as_paths=False) - self._uris.keys(), self._fetch, required)
        return _replaced(text, self._uris)

    def explained(self, error: str) -> str:
        """The task's error, with the missing file that may have caused it."""
        return f"{error}. {self._missing[0]}" if self._missing else error

    async def refuse_changes(self) -> None:
        """Fails a task that meant to change a stored file, and changed only what was downloaded for it."""

        def check() -> None:
            for uri, (file, before) in self._downloads.items():
                now = file.stat() if file.exists() else before
                if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                    raise AssetdError(f"{uri} is in `storage`, and cannot be changed. Keep a new file in outputFiles")

        if self._downloads:
            await anyio.to_thread.run_sync(check)

    async def _copy(self, uri: str) -> None:
        file = self._context.new_copy(re.sub(r"%|\.\Z", "_", quote(os.fsencode(name_of(uri))))[-200:])
        await self._files.copy(uri, file)
        # The code is escaped already, so the path may hold only such characters as the URI did.
        path = str(file if re.fullmatch(URI_PATH, str(file)) else file.relative_to(self._context.working_dir))
        self._paths[uri], self.originals[path] = path, uri

    async def _fetch(self, uri: str) -> None:
        file = await self._context.fetch(uri)
        self._uris[uri], self.originals[file.as_uri()] = file.as_uri(), uri
        if file.is_relative_to(self._context.working_dir):
            self._downloads[uri], self.originals[str(file)] = (file, await anyio.Path(file).stat()), uri

    async def _for_each(self, uris: set[str], work: Callable[[str], Awaitable[None]], required: bool) -> None:
        """Code may only mention a URI, or test whether its file is there, so most missing files are a warning."""

        async def attempt(uri: str) -> None:
            try:
                await work(uri)
            except MissingFile as error:
                if required and await anyio.to_thread.run_sync(self._files.is_lost, uri, self._context.execution_id):
                    raise
                self._missing.append(str(error))
                self._context.log("WARN", str(error))

        await several_at_once(attempt, uris)

    async def _needed(self, text: str, *, as_paths: bool) -> set[str]:
        """The URIs to replace, including those of missing files."""

        def needs(found: re.Match[str]) -> bool:
            uri, is_local = _uri_in(found), found[0].startswith("file:")
            if is_local and as_paths and self._files.is_readable(uri):
                return True
            if not self._files.looks_handed_on(uri):
                return False
            if is_local and _is_beside_a_file(path_of(uri), text[found.end() : found.end() + 1]):
                return False
            return not (is_local and os.path.exists(path_of(uri))) or (as_paths and is_task_file(uri))

        if not _URI.search(text):
            return set()
        return await anyio.to_thread.run_sync(lambda: {_uri_in(found) for found in _URI.finditer(text) if needs(found)})


def _uri_in(found: re.Match[str]) -> str:
    """The URI, without a full stop that follows it."""
    uri = found[0]
    return uri if not uri.endswith(".") or os.path.isfile(path_of(uri)) else uri.rstrip(".")


def _is_beside_a_file(path: Path, following: str) -> bool:
    """Whether the code made this of a file's URI: its directory, the start of a glob, or the name with a suffix."""
    is_glob = following in ("*", "?", "[") and os.path.isdir(path.parent)
    return os.path.isdir(path) or (not os.path.exists(path) and (is_glob or os.path.isfile(path.parent / path.stem)))


def _replaced(text: str, new: dict[str, str]) -> str:
    def replace(found: re.Match[str]) -> str:
        uri = found[0] if found[0] in new else found[0].rstrip(".")
        return new.get(uri, uri) + found[0][len(uri) :]

    return _URI.sub(replace, text) if new else text
