"""The files that tasks hand on: which URIs name one, and how it is read from `stateDir` or from `storage`."""

import os
import re
import shutil
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote

import anyio

from assetd.model.errors import AssetdError, first_cause
from assetd.model.executions import derived_id, new_id
from assetd.runtime import Runtime
from assetd.stores.address import check_name
from assetd.stores.failures import MissingObject

INTERNAL_PREFIX = ".assetd-"
"""The prefix of the runner's files in a working directory. They may hold secrets."""
URI_PATH = r"[A-Za-z0-9_.~%/-]+"
"""The characters of a task's URI, none of which needs escaping in a script."""

_ID = "[A-Za-z0-9]{22}"
_NAME = r"(?:[\w.~-]{200}/)*[\w.~-]*[\w~-]"
_ON_A_DISK = re.compile(rf"file:///(.*/)?(?P<directory>files/(?P<execution>{_ID})/{_ID})/.")
_IN_A_STORE = re.compile(
    rf"/(?P<key>task-files/[0-9a-f]{{32}}/(?P<execution>{_ID})/(?P<upload>{_ID})/(?P<name>{_NAME}))\Z", re.ASCII
)
_AROUND_A_STORED_FILE = re.compile(rf"/task-files/[0-9a-f]{{32}}/{_ID}/{_ID}(/[\w.~-]*[*?\[]|/?(?![\w.~/-]))", re.ASCII)
_SPELLED_ON_A_DISK = re.compile(rf"/files/{_ID}/{_ID}/{re.escape(INTERNAL_PREFIX)}\d+/(?P<name>{_NAME})\Z", re.ASCII)
_EXPORTED = re.compile(r"/exports/[\w.=%-]{1,400}Z-\d{15}-\d{15}-[\w-]{1,200}\.(ion|json)\Z", re.ASCII)
_AT_ONCE = 8

Item = TypeVar("Item")


class MissingFile(AssetdError):
    pass


class Source(NamedTuple):
    """Where a file is read from: a `path` on this machine, or else the object `key` of a bucket."""

    path: Path | None = None
    key: str = ""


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
        name = _spelled(name_of(file.as_uri()))
        return f"{self.prefix}/{execution_id}/{_signed(new_id(), name)}/{name}"

    def execution_of(self, key: str) -> str | None:
        """The id of the execution, if the key is one from `new_key`."""
        found = _IN_A_STORE.fullmatch(f"/{key}")
        return found["execution"] if found else None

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
        return bool(_EXPORTED.fullmatch(text, len(self._url) - 1))

    def looks_handed_on(self, uri: str) -> bool:
        """Whether the URI has the form of one that a task handed on, with this `stateDir` and `storage` or others."""
        return is_task_file(uri) or bool(
            uri.startswith(("file:///", self._url or "file:///")) and _EXPORTED.search(uri)
        )

    def is_uri(self, text: str) -> bool:
        """Whether the text is meant as the URI of a file to read, and not as the content of one."""
        if not re.fullmatch(r"[a-z0-9]+://\S+", text):
            return False
        in_exports = self._url and text.startswith(f"{self._url}exports/")
        return bool(in_exports or text.startswith("file:///") or is_task_file(text) or _EXPORTED.search(text))

    def is_readable(self, uri: str) -> bool:
        try:
            return bool(self.find(uri))
        except AssetdError:
            return False

    def is_lost(self, uri: str, execution_id: str) -> bool:
        """Whether a missing file should be in a store, or was made by this execution on another daemon's disk."""
        if (found := _ON_A_DISK.match(uri)) and found["execution"] == execution_id:
            return not os.path.isdir(self._state_dir / found["directory"])
        return bool(_IN_A_STORE.search(uri))

    def find(self, uri: str) -> Source:
        """Where the URI leads. Raises AssetdError if that is nowhere, or to a file that no task made."""
        found = _IN_A_STORE.search(uri)
        # Only the key counts, since the store may have been moved, or be mounted elsewhere on this machine.
        if self.store and found and found["key"].startswith(f"{self.prefix}/"):
            if not self.directory:
                return Source(key=found["key"])
            return self._existing(self.directory / found["key"], uri)
        if self.store and not self.directory and uri.startswith(f"{self._url}exports/"):
            return Source(key=check_name(uri.removeprefix(self._url)))
        if uri.startswith("file:///") and "\0" not in unquote(uri):
            areas = [self._state_dir / "files", self._state_dir / "exports"]
            areas += [self.directory / "exports"] if self.directory else []
            file = Path(os.path.realpath(path_of(uri)))
            if any(file.is_relative_to(area.resolve()) for area in areas):
                return self._existing(file, uri)
        if is_task_file(uri) or (self.looks_handed_on(uri) and not os.path.exists(path_of(uri))):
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
        try:
            if path:
                await anyio.to_thread.run_sync(shutil.copyfile, path, target)
            elif self.store:
                await self.store.download(key, target)
        except MissingObject:
            raise self.missing(uri) from None

    def missing(self, uri: str) -> MissingFile:
        if not (_IN_A_STORE.search(uri) or (self.store and uri.startswith(self._url))):
            remedy = "It was made without `storage`" if self.store else "To share files, set `storage` in the config"
            cause = f"is not in this daemon's state directory: another daemon made it, or it was removed. {remedy}"
        elif self.store:
            cause = f"is not in `storage` ({self._url}): it was removed, or made with another `storage` or database"
        else:
            cause = "was made with `storage` in the config, and this daemon has none"
        return MissingFile(f"{uri:.400} {cause}")

    def _existing(self, file: Path, uri: str) -> Source:
        if not os.path.isfile(file):
            raise self.missing(uri)
        return Source(file)


def is_task_file(uri: str) -> bool:
    """Whether the URI has the form of a file from a task's `files_dir`, on any disk or in any store."""
    return bool(_ON_A_DISK.match(uri) or _IN_A_STORE.search(uri))


def refuse_globs(code: str) -> None:
    """Raises AssetdError if the code looks for the other files of a task beside a stored one. It would miss them."""
    if _AROUND_A_STORED_FILE.search(code):
        raise AssetdError("a file in `storage` is alone in its directory, so no glob finds the others. Name each URI")


async def several_at_once(work: Callable[[Item], Awaitable[None]], items: Collection[Item]) -> None:
    """Does the work for each item. The first error ends it all, and is raised as it is."""
    left = iter(items)

    async def take_turns() -> None:
        for item in left:
            await work(item)

    try:
        async with anyio.create_task_group() as tasks:
            for _ in range(min(_AT_ONCE, len(items))):
                tasks.start_soon(take_turns)
    except ExceptionGroup as errors:
        raise first_cause(errors) from None


def path_of(uri: str) -> Path:
    return Path(unquote(uri.removeprefix("file://"), errors="surrogateescape"))


def name_of(uri: str) -> str:
    """The name that the task gave the file."""
    if found := _IN_A_STORE.search(uri) or _SPELLED_ON_A_DISK.search(uri):
        return unquote(found["name"].replace("/", "").replace("~", "%"), errors="surrogateescape").rpartition("/")[2]
    return path_of(uri).name


def spelled_path(number: int, name: str) -> str:
    """A path below `files_dir` for a file of any name. Its URI needs no decoding, and `name_of` gives the name back."""
    return f"{INTERNAL_PREFIX}{number}/{_spelled(name)}"


def _spelled(name: str) -> str:
    """The name for a key: percent-encoded with ~ for %, so that no one decodes it, in parts that any store takes."""
    encoded = re.sub(r"~|\.\Z", lambda found: f"%{ord(found[0]):X}", quote(os.fsencode(name))).replace("%", "~")
    return "/".join(re.findall(".{1,200}", encoded))


def _signed(upload: str, name: str) -> str:
    """The id with a digest of the name as its second half. It tells a URI from one to which text was added."""
    return upload[:11] + derived_id(upload[:11], name)[:11]
