"""Objects into and out of a store. obstore is imported at first use, so a process that has no store never loads it."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
from pydantic.alias_generators import to_camel, to_snake

from assetd.model.errors import AssetdError, BadInput
from assetd.stores import listing
from assetd.stores.address import check_name, is_url, parse_url
from assetd.stores.failures import MissingObject, explain

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

_PART = 8 * 2**20
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 4
_OF_THE_CLIENT = ("allow_", "connect_timeout", "http1_", "http2_", "proxy_", "read_timeout", "root_", "timeout")
# A large object takes as long as it takes, so it is silence that ends a request.
_CLIENT = {"allow_http": "true", "connect_timeout": "10s", "read_timeout": "60s", "timeout": "24h"}
_BACKOFF = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=2), "base": 2}
_RETRIES = {"max_retries": 4, "retry_timeout": timedelta(minutes=1), "backoff": _BACKOFF}


class StoredObject(NamedTuple):
    name: str
    """The path below the store's URL."""
    size: int
    etag: str
    modified: datetime


class Transfer(NamedTuple):
    """The object that an upload wrote, or a download read."""

    size: int
    etag: str
    version: str | None
    attributes: dict[str, str]
    """Headers such as Content-Type, and under any other name the user's metadata."""


def require_obstore(url: str) -> None:
    if not find_spec("obstore"):
        raise BadInput(
            f"{url:.160} needs the extra `stores`. In assetd's source directory, run: pip install '.[stores]'"
        )


class Store:
    """What lies below one URL. Each method raises StoreError, which names the URL and the cause, and no secret."""

    def __init__(self, url: str, options: Mapping[str, str] | None = None) -> None:
        self._bucket, prefix = parse_url(url)
        self._prefix = prefix and f"{prefix}/"
        self.url = f"{self._bucket}/{self._prefix}"
        """It ends in a slash, so that an object's name can follow."""
        require_obstore(self.url)
        self._options = tuple(sorted((options or {}).items()))

    async def check_options(self) -> None:
        """Raises for an option that obstore does not take. It sends no request."""
        with self._doing("use"):
            await self._client()

    async def put(self, name: str, content: bytes, *, create: bool = False) -> str:
        """Writes an object in one request, and returns its etag. With `create`, ObjectExists if there is one."""
        with self._doing("write", name):
            mode: Any = "create" if create else "overwrite"
            client = await self._client()
            return _etag(await client.put_async(self._key(name), content, mode=mode, use_multipart=False))

    async def upload(
        self, name: str, file: Path, *, attributes: dict[str, str] | None = None, tags: dict[str, str] | None = None
    ) -> Transfer:
        """Streams a file to an object, which appears whole or not at all."""
        with self._doing("write", name):
            size, client = os.path.getsize(file), await self._client()
            answer = await client.put_async(
                self._key(name),
                file,
                attributes=attributes,
                tags=tags,
                chunk_size=max(_PART, size // _MOST_PARTS + 1),
                max_concurrency=_PARTS_AT_ONCE,
            )
            return Transfer(size, _etag(answer), answer["version"], attributes or {})

    async def download(self, name: str, file: Path, *, version: str | None = None) -> Transfer:
        """Streams an object to a file. If that fails, the file is removed."""
        try:
            async with await anyio.open_file(file, "wb") as target:
                with self._doing("read", name):
                    client = await self._client()
                    answer = await client.get_async(self._key(name), options={"version": version} if version else None)
                    found = Transfer(answer.meta["size"], _etag(answer.meta), answer.meta["version"], answer.attributes)
                    async for chunk in answer.stream(min_chunk_size=_PART):
                        await target.write(chunk)
        except BaseException:
            file.unlink(missing_ok=True)
            raise
        return found

    async def find(self, name: str) -> StoredObject | None:
        try:
            with self._doing("read", name):
                return self._object(await (await self._client()).head_async(self._key(name)))
        except MissingObject:
            return None

    async def delete(self, names: Sequence[str]) -> None:
        with self._doing("delete in"):
            await (await self._client()).delete_async([*map(self._key, names)])

    async def pages(
        self, directory: str = "", on_bad_key: Callable[[str, str], None] | None = None
    ) -> AsyncIterator[list[StoredObject]]:
        """Every object below the directory, at any depth. For `on_bad_key`, see `listing.pages`."""

        def tell(inside: str, key: str) -> None:
            if on_bad_key:
                on_bad_key(inside[len(self._prefix) :], key[len(self._prefix) :])

        with self._doing("list", directory):
            prefix = self._key(directory) if directory else self._prefix
            async for page in listing.pages(await self._client(), prefix, tell if on_bad_key else None):
                yield [*map(self._object, page)]

    def _key(self, name: str) -> str:
        return self._prefix + check_name(name)

    def _object(self, meta: ObjectMeta) -> StoredObject:
        return StoredObject(meta["path"][len(self._prefix) :], meta["size"], _etag(meta), meta["last_modified"])

    async def _client(self) -> ObjectStore:
        return await anyio.to_thread.run_sync(_connect, self._bucket, self._options)

    @contextmanager
    def _doing(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except AssetdError:
            raise
        except BaseException as error:
            if isinstance(error, Exception) or type(error).__name__ == "PanicException":
                raise explain(error, f"{verb} {self.url}{name:.300}") from None
            raise


def store_or_path(place: str, options: Mapping[str, str] | None = None) -> Store | Path:
    """The store that a bucket's URL names, or the path that a file:// URL or any other text names."""
    if not is_url(place):
        return Path(place)
    bucket, prefix = parse_url(place)
    return Path("/", prefix) if bucket == "file://" else Store(place, options)


def _etag(meta: Mapping[str, Any]) -> str:
    return str(meta["e_tag"] or "").strip('"')


@lru_cache(maxsize=32)
def _connect(bucket: str, options: tuple[tuple[str, str], ...]) -> ObjectStore:
    """A client takes 15 ms to load the certificates, and holds connections and credentials, so it is kept."""
    from obstore.exceptions import UnknownConfigurationKeyError
    from obstore.store import LocalStore, from_url

    if bucket == "file://":
        return LocalStore()
    given = {to_snake(key): value for key, value in options}
    client: Any = _CLIENT | {key: given.pop(key) for key in [*given] if key.startswith(_OF_THE_CLIENT)}
    settings: Any = {"config": given, "client_options": client, "retry_config": _RETRIES}
    try:
        store: ObjectStore = from_url(bucket, **settings)
    except UnknownConfigurationKeyError as error:
        unknown = to_camel(str(error).split("'")[1])
        raise BadInput(f"options: {unknown} is no option for {bucket}") from None
    return store
