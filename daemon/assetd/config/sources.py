"""The entries of `sources` in the config."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from assetd.model.errors import BadInput
from assetd.model.fields import AssetId, Duration, Model, Name, Namespace, matching
from assetd.model.problems import Invalid, Problem
from assetd.stores.address import StoreOptions, is_url, parse_url
from assetd.stores.pattern import Pattern
from assetd.stores.store import require_obstore

_SHORTEST_SETTLE, _LONGEST_SETTLE = timedelta(seconds=2), timedelta(seconds=10)


def _one_spelling(text: str, info: ValidationInfo) -> str:
    """A bucket's URL or a directory's absolute path, with a slash at its end."""
    url = text if is_url(text) else Path(os.path.abspath(Path(info.context or "", os.path.expanduser(text)))).as_uri()
    bucket, prefix = parse_url(url)
    if "*" in prefix or "{partition}" in prefix:
        raise BadInput(f"{text!r:.160} must name a directory. Put * and {{partition}} in `pattern`")
    if bucket != "file://":
        require_obstore(url)
    return f"{bucket.removeprefix('file://')}/{prefix and f'{prefix}/'}"


def _pattern(text: str) -> str:
    Pattern(text)
    return text


class Source(Model):
    """A place to watch. Its asset and its URL identify it."""

    asset: AssetId
    url: Annotated[Name, AfterValidator(_one_spelling)]
    namespace: Namespace | None = None
    pattern: Annotated[Name, AfterValidator(_pattern)] = "**"
    complete_when: Annotated[str, matching(r"(?!\.\.?$)[^/*?\[\]{}\0]{1,255}", "a file's name, as _SUCCESS")] | None = (
        None
    )
    interval: Duration = timedelta(minutes=1)
    settle: Duration | None = None
    existing: bool = False
    options: Annotated[StoreOptions, Field(repr=False)] = {}

    @property
    def is_directory(self) -> bool:
        return self.url.startswith("/")

    @property
    def quiet_time(self) -> timedelta:
        """How long a file must have stayed unchanged. An object in a bucket appears whole."""
        if not self.is_directory:
            return timedelta()
        return self.settle or min(max(self.interval, _SHORTEST_SETTLE), _LONGEST_SETTLE)

    @model_validator(mode="after")
    def _options_have_a_bucket(self) -> Self:
        if self.options and self.is_directory:
            message = f"are for a URL such as s3://BUCKET/PATH, and {self.url:.160} is a directory"
            raise Invalid([Problem(("options",), message)])
        return self

    @model_validator(mode="after")
    def _marker_has_a_place(self) -> Self:
        try:
            if self.complete_when:
                Pattern(self.pattern).markers(self.complete_when)
        except BadInput as error:
            raise Invalid([Problem(("completeWhen",), str(error))]) from None
        return self


def _each_once(sources: list[Source]) -> list[Source]:
    first: dict[tuple[str, str], int] = {}
    for index, source in enumerate(sources):
        if (other := first.setdefault((source.asset, source.url), index)) != index:
            message = f"has the asset and the url of sources[{other}]. Keep one, with a pattern that covers both"
            raise Invalid([Problem((index,), message)])
    return sources


Sources = Annotated[list[Source], AfterValidator(_each_once)]
