"""Tasks that upload to, download from and list a bucket of S3."""

import asyncio
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import anyio
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from assetd.expressions import patterns
from assetd.model.batches import batches
from assetd.model.errors import BadInput, TooLarge
from assetd.model.fields import FROM_JSON_TEXT, Count
from assetd.model.times import iso
from assetd.model.values import Json, dumps
from assetd.plugin import ANY_CASE, Context, Map, Problem, Task, Text, matching
from assetd.runner.attempt import RunnerContext
from assetd.runner.files import name_of, spelled_path
from assetd.stores.address import check_endpoint, check_name
from assetd.stores.failures import MissingObject
from assetd.stores.store import Store, StoredObject, Transfer, require_obstore

_HEADERS = (
    *("Content-Type", "Content-Encoding", "Content-Disposition", "Content-Language"),
    *("Cache-Control", "Storage-Class"),
)
_SELECTING = ("prefix", "delimiter", "regexp")
_LOOKUPS_AT_ONCE = 16


def _for_a_header(value: str) -> str:
    """The value may be a secret, so the message does not quote it."""
    if not re.fullmatch(r"[ -~]*", value.strip()):
        raise BadInput("travels in an HTTP header, so it must be one line of ASCII")
    return value.strip()


def _metadata(given: dict[str, str]) -> dict[str, str]:
    """With names in lower case, as S3 keeps them."""
    taken = {spelling.lower() for header in _HEADERS for spelling in (header, header.replace("-", ""))}
    for name in given:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise BadInput(f"{name!r:.80} cannot be a name. Use letters, digits and . _ -")
        if name.lower() in taken:  # obstore would send it as that header.
            raise BadInput(f"{name!r} is the name of a header, or of another entry in another case. Rename it")
        taken.add(name.lower())
    return {name.lower(): value for name, value in given.items()}


def _filled(value: str) -> str:
    if not value:
        raise BadInput("is empty. Give it a value, or remove it")
    return value


def _uris(given: Any) -> Any:
    """Gives one error, where the union of three types would give three."""
    items = given.values() if isinstance(given, dict) else given if isinstance(given, list) else [given]
    if wrong := [item for item in items if not isinstance(item, str)]:
        raise BadInput(f"must be a URI, a list of URIs or a map of names to URIs, and holds {wrong[0]!r:.80}")
    return given


Header = Annotated[Text, AfterValidator(_for_a_header)]
Credential = Annotated[Header, AfterValidator(_filled)]
Files = Annotated[str | list[str] | dict[str, str], BeforeValidator(_uris), FROM_JSON_TEXT]


class _InBucket(Task):
    bucket: Annotated[str, matching(r"(?a)\w[\w.-]{0,254}", "the bucket's name alone, with no s3:// and no path")]
    region: Annotated[str, matching(r"(?a)[\w-]{1,64}", "a region such as eu-central-1")] | None = None
    endpoint_override: Annotated[str, AfterValidator(check_endpoint)] | None = None
    access_key_id: Credential | None = None
    secret_key_id: Credential | None = None
    session_token: Credential | None = None
    force_path_style: bool = True
    compatibility_mode: bool = False
    """In Kestra it chooses the client that other servers than AWS's need. Ours is always of that kind."""

    @model_validator(mode="after")
    def _has_whole_credentials(self) -> Self:
        given = (self.access_key_id, self.secret_key_id, self.session_token)
        if any(given) and not all(given[:2]):
            raise BadInput("needs both `accessKeyId` and `secretKeyId`, or else no credentials, to use the machine's")
        return self

    @classmethod
    def advice(cls, source: Json) -> Iterator[Problem]:
        try:
            require_obstore("S3")
        except BadInput as error:
            yield Problem((), f"will fail: {error}")

    def store(self) -> Store:
        options = {
            "region": self.region,
            "endpoint": self.endpoint_override,
            "accessKeyId": self.access_key_id,
            "secretAccessKey": self.secret_key_id,
            "sessionToken": self.session_token,
        }
        is_address = re.fullmatch(r"[\d.]+|.*:.*", urlsplit(self.endpoint_override or "").hostname or "")
        if not (self.force_path_style or is_address):
            options["virtualHostedStyleRequest"] = "true"
            options["endpoint"] = self.endpoint_override and self.endpoint_override.replace(
                "//", f"//{self.bucket}.", 1
            )
        return Store(f"s3://{self.bucket}", {name: value for name, value in options.items() if value})


class Upload(_InBucket):
    from_: Files = Field(alias="from")
    key: Text
    content_type: Header | None = None
    content_encoding: Header | None = None
    content_disposition: Header | None = None
    content_language: Header | None = None
    cache_control: Header | None = None
    storage_class: Header | None = None
    metadata: Annotated[Map[Header], AfterValidator(_metadata)] = {}
    tagging: Map[Text] = {}

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        store, uris = self.store(), self._named_uris()
        # A computed list has one file only by chance. Stored as `key`, it would replace that of an earlier run.
        is_computed = isinstance(self.from_, list) and str(context.source["from"]).lstrip().startswith("{")
        is_alone = len(uris) == 1 and not (is_computed or self.key.endswith("/"))
        keys = [check_name(self.key)] if is_alone else self._keys_below([name for name, _ in uris])
        files = [await context.fetch(uri) for _, uri in uris]  # All first, so that a wrong URI writes nothing.
        headers = {name: value for name in _HEADERS if (value := getattr(self, name.lower().replace("-", "_")))}
        sent: Json = {}
        for (name, _), key, file in zip(uris, keys, files, strict=True):
            transfer = await store.upload(key, file, attributes=headers | self.metadata, tags=self.tagging)
            context.log("INFO", f"Uploaded {transfer.size} bytes to {store.url}{key}")
            sent[name] = _described(transfer)
        if not sent:
            context.log("INFO", "Nothing is uploaded: `from` is empty.")
        return {"bucket": self.bucket, "key": self.key} | (sent.popitem()[1] if is_alone else {"files": sent})

    def _named_uris(self) -> list[tuple[str, str]]:
        if isinstance(self.from_, dict):
            return [(name, uri.strip()) for name, uri in self.from_.items()]
        uris = [self.from_] if isinstance(self.from_, str) else self.from_
        return [(name_of(uri), uri) for uri in map(str.strip, uris)]

    def _keys_below(self, names: list[str]) -> list[str]:
        keys: dict[str, None] = {}
        for name in names:
            key = check_name(f"{self.key.rstrip('/')}/{name}" if self.key else name)
            if key in keys:
                raise BadInput(f"from: two files would both be {key!r:.200}. Give a map of names to URIs")
            keys[key] = None
        return [*keys]


class _Selecting(_InBucket):
    prefix: Text | None = None
    delimiter: Text | None = None
    regexp: Annotated[Text, AfterValidator(patterns.check_pattern)] | None = None
    max_keys: Count | None = None
    max_files: Count | None = None

    async def select(self, context: Context, store: Store, kind: str) -> list[StoredObject]:
        """The objects that the properties ask for, by key. `kind` is a value of List's `filter`."""
        found: list[StoredObject] = []
        seen = length = 0
        async for page in store.pages((self.prefix or "").rpartition("/")[0]):
            listed = await self._under_prefix(store, page)
            taken = listed[: self.max_keys - seen] if self.max_keys else listed
            seen += len(taken)
            wanted = await self._filtered(taken, kind)
            kept = wanted[: self.max_files - len(found)] if self.max_files else wanted
            found += kept
            length += len(dumps([*map(_listed, kept)])) if kept else 0
            if length > (limit := context.limits.task_output_size):
                raise TooLarge(
                    f"the list is larger than limits.taskOutputSize ({limit} bytes). Narrow `prefix` or `regexp`"
                )
            if len(kept) < len(wanted) or len(taken) < len(listed):
                bound = f"maxFiles ({self.max_files})" if len(kept) < len(wanted) else f"maxKeys ({self.max_keys})"
                context.log("WARN", f"The list is cut at {bound}: there are more objects.")
                break
        return sorted(found)

    async def _under_prefix(self, store: Store, page: list[StoredObject]) -> list[StoredObject]:
        """What S3 would list for `prefix` and `delimiter`. obstore takes only whole directories for a prefix."""
        prefix = self.prefix or ""

        def fits(key: str) -> bool:
            return key.startswith(prefix) and not (self.delimiter and self.delimiter in key[len(prefix) :])

        maybe_folders = [one.name for one in page if not one.size and (fits(one.name) or fits(f"{one.name}/"))]
        folders = await _folders(store, maybe_folders)
        keyed = (one._replace(name=f"{one.name}/") if not one.size and one.name in folders else one for one in page)
        return [one for one in keyed if fits(one.name)]

    async def _filtered(self, objects: list[StoredObject], kind: str) -> list[StoredObject]:
        of_kind = [one for one in objects if kind in ("BOTH", "DIRECTORY" if one.name.endswith("/") else "FILES")]
        if self.regexp is None:
            return of_kind
        names = await patterns.matching_whole(self.regexp, [one.name for one in of_kind])
        return [one for one in of_kind if one.name in names]


class List(_Selecting):
    filter: Annotated[Literal["FILES", "DIRECTORY", "BOTH"], ANY_CASE] = "BOTH"

    async def run(self, context: Context) -> Json:
        return {"objects": [*map(_listed, await self.select(context, self.store(), self.filter))]}


class Download(_Selecting):
    key: Text | None = None
    version_id: Annotated[Text, AfterValidator(_filled)] | None = None

    @classmethod
    def mistakes(cls, source: Json) -> Iterator[Problem]:
        given = {name for name, value in source.items() if value is not None}
        if "key" in given:
            for name in sorted(given & {*_SELECTING, "maxKeys", "maxFiles"}):
                yield Problem((name,), "is for a download of several objects, and `key` names one. Remove either")
        elif not given & {*_SELECTING}:
            yield Problem((), "needs `key` for one object, or `prefix`, `delimiter` or `regexp` for several")
        elif "versionId" in given:
            yield Problem(("versionId",), "needs `key`")

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        store = self.store()
        if self.key is not None:
            return await self._download(context, store, self.key, 0)
        if not (objects := await self.select(context, store, "FILES")):
            context.log("WARN", "Nothing is downloaded: no object matches.")
        return {"files": {one.name: await self._download(context, store, one.name, n) for n, one in enumerate(objects)}}

    async def _download(self, context: RunnerContext, store: Store, key: str, number: int) -> Json:
        name = PurePosixPath(check_name(key)).name
        # A file's URI is never masked, so its name may hold no secret.
        file = context.files_dir / spelled_path(number, name if context.secrets.mask(name) == name else "download")
        await anyio.Path(file.parent).mkdir(parents=True, exist_ok=True)
        transfer = await store.download(key, file, version=self.version_id)
        if not (transfer.size or transfer.etag):  # SeaweedFS answers so for the folder of other keys.
            raise MissingObject(f"cannot read {store.url}{key:.300}: that is a folder. For its objects, use `prefix`")
        metadata = {name: value for name, value in transfer.attributes.items() if name not in _HEADERS}
        content = {"uri": file.as_uri(), "contentType": transfer.attributes.get("Content-Type"), "metadata": metadata}
        return content | _described(transfer)


async def _folders(store: Store, names: list[str]) -> set[str]:
    """Which of these empty objects mark a folder. obstore lists `dir/` as `dir`, and no object has that name."""
    folders: set[str] = set()
    for some in batches(names, _LOOKUPS_AT_ONCE):
        answers = await asyncio.gather(*map(store.find, some))
        folders.update(name for name, found in zip(some, answers, strict=True) if not found or found.size)
    return folders


def _listed(one: StoredObject) -> Json:
    return {"key": one.name, "size": one.size, "etag": one.etag, "lastModified": iso(one.modified)}


def _described(transfer: Transfer) -> Json:
    """Kestra's field is `eTag` here and `etag` in a list, so a flow may have either."""
    return {"contentLength": transfer.size, "eTag": transfer.etag, "etag": transfer.etag, "versionId": transfer.version}
