"""The files that tasks hand on: which URIs name one, and how it is read from `stateDir` or from `storage`."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import anyio

from assetd.model.errors import AssetdError
from assetd.model.executions import derived_id, new_id
from assetd.runtime import Runtime
from assetd.stores.failures import MissingObject

INTERNAL_PREFIX = ".assetd-"
"""The prefix of the runner's files in a working directory. They may hold secrets."""
URI_PATH = r"[A-Za-z0-9_.~%/-]+"
"""The characters of a task's URI, none of which needs escaping in a script."""

_ID = "[A-Za-z0-9]{22}"
_ON_A_DISK = re.compile(rf"file:///(.*/)?files/{_ID}/{_ID}/.")
_IN_A_STORE = re.compile(
    rf"/(?P<key>task-files/[0-9a-f]{{32}}/[A-Za-z0-9]+/(?P<upload>{_ID})/(?P<name>[\w.~-]*[\w~-]))\Z", re.ASCII
)


class Source(NamedTuple):
    """Where a file is read from: a `path` on this machine, or else the object `key` of a bucket."""

    path: Path | None = None
    key: str = ""


def safe_name(name: str) -> str:
    """The name of a file, in characters that need no escaping in a URI or a script."""
    return re.sub(r"%|\.\Z", "_", quote(os.fsencode(name)))[-200:]


class TaskFiles:
    """Reads files by their URIs. A URI may be anyone's data, so it leads only to what tasks and exporters wrote."""

    def __init__(self, runtime: Runtime) -> None:
        self.store = runtime.storage
        self.prefix = f"task-files/{runtime.db.id}"
        """Where in the store the files of this database are."""
        self._state_dir = runtime.config.state_dir
        storage = runtime.config.storage
        self.directory = storage.directory if storage else None
        """The path of `storage`, if it is no bucket."""
        self._url = f"{storage.url.rstrip('/')}/" if storage else ""

    def new_key(self, execution_id: str, file: Path) -> str:
        """A key that no other upload has, so that a daemon that was only frozen overwrites nothing."""
        name = safe_name(file.name)
        return f"{self.prefix}/{execution_id}/{_signed(new_id(), name)}/{name}"

    def uri(self, key: str) -> str:
        return self._url + key

    def is_handed_on(self, text: str) -> bool:
        """Whether the text is exactly the URI of a task's file, and so is no place for a secret."""
        if text.startswith(self._state_dir.as_uri()) and os.path.exists(path_of(text)):
            return True
        if not (self._url and text.startswith(self._url)):
            return False
        if found := _IN_A_STORE.fullmatch(text, len(self._url) - 1):
            return found["upload"] == _signed(found["upload"], found["name"])
        return False

    def looks_handed_on(self, uri: str) -> bool:
        """Whether the URI has the form of one that a task handed on, with this `stateDir` and `storage` or others."""
        in_exports = self._url and uri.startswith(f"{self._url}exports/")
        return bool(in_exports or _ON_A_DISK.match(uri) or _IN_A_STORE.search(uri))

    def find(self, uri: str) -> Source:
        """Where the URI leads. Raises AssetdError if that is nowhere, or to a file that no task made."""
        found = _IN_A_STORE.search(uri)
        # Only the key counts, since the store may have been moved, or be mounted elsewhere on this machine.
        if self.store and found and found["key"].startswith(f"{self.prefix}/"):
            if not self.directory:
                return Source(key=found["key"])
            return self._existing(self.directory / found["key"], uri)
        if self.store and not self.directory and uri.startswith(f"{self._url}exports/"):
            return Source(key=uri.removeprefix(self._url))
        if uri.startswith("file:///") and "\0" not in unquote(uri):
            areas = [self._state_dir / "files", self._state_dir / "exports"]
            areas += [self.directory / "exports"] if self.directory else []
            file = Path(os.path.realpath(path_of(uri)))
            if any(file.is_relative_to(area.resolve()) for area in areas):
                return self._existing(file, uri)
        if self.looks_handed_on(uri):
            raise self.missing(uri)
        raise AssetdError(f"{uri!r:.300} is not a file that a task made, in this daemon's `stateDir` or in `storage`")

    async def size(self, uri: str) -> int:
        path, key = await anyio.to_thread.run_sync(self.find, uri)
        if path:
            return (await anyio.Path(path).stat()).st_size
        if self.store and (found := await self.store.find(key)):
            return found.size
        raise self.missing(uri)

    async def copy(self, uri: str, target: Path) -> None:
        path, key = await anyio.to_thread.run_sync(self.find, uri)
        await anyio.Path(target.parent).mkdir(parents=True, exist_ok=True)
        with self._reading(uri):
            if path:
                await anyio.to_thread.run_sync(shutil.copyfile, path, target)
            elif self.store:
                await self.store.download(key, target)

    def missing(self, uri: str) -> AssetdError:
        if _ON_A_DISK.match(uri) or not (self.store or _IN_A_STORE.search(uri)):
            remedy = "It was made without `storage`" if self.store else "To share files, set `storage` in the config"
            cause = f"is not in this daemon's state directory: another daemon made it, or it was removed. {remedy}"
        elif self.store:
            cause = f"is not in `storage` ({self._url}): it was removed, or made with another `storage` or database"
        else:
            cause = "was made with `storage` in the config, and this daemon has none"
        return AssetdError(f"{uri:.400} {cause}")

    def _existing(self, file: Path, uri: str) -> Source:
        if not os.path.isfile(file):
            raise self.missing(uri)
        return Source(file)

    @contextmanager
    def _reading(self, uri: str) -> Iterator[None]:
        try:
            yield
        except MissingObject:
            raise self.missing(uri) from None


def path_of(uri: str) -> Path:
    return Path(unquote(uri.removeprefix("file://"), errors="surrogateescape"))


def _signed(upload: str, name: str) -> str:
    """The id with a digest of the name as its second half. It tells a URI from one to which text was added."""
    return upload[:11] + derived_id(upload[:11], name)[:11]
