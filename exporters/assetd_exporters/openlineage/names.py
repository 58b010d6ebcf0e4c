"""Names the dataset that an asset stands for."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import model_validator

from assetd.plugin import Model, Name, as_text, matching

_KEY = re.compile(r"\{([^{}]+)\}")
Format = Annotated[
    str, matching(r"(?=.{1,500}$)(?:[^{}\0]|\{[^{}\0]+\})+", "text with metadata keys in braces, as in {schema}.{name}")
]


class Mapping(Model):
    """Names a dataset by the values of two metadata keys, or by text with such keys in braces."""

    namespace: Name | None = None
    name: Name | None = None
    namespace_format: Format | None = None
    name_format: Format | None = None

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        for part, key, text in (
            ("namespace", self.namespace, self.namespace_format),
            ("name", self.name, self.name_format),
        ):
            if key and text:
                raise ValueError(f"has both {part} and {part}Format. Keep one")
        return self


def dataset_name(asset: Any, mapping: Mapping | None, warn: Callable[[str], None]) -> tuple[str, str]:
    """The namespace and the name. A format yields to the name that the dataset arrived with, and a key does not."""
    metadata = asset["metadata"]

    def value(key: str) -> str:
        if metadata.get(key) in (None, ""):
            warn(f"some assets of type {asset['type']} lack the mapped metadata key {key!r}, and keep their usual name")
            return ""
        return as_text(metadata[key])

    def part(key: str | None, text: str | None, arrived: Any, usual: str) -> str:
        if text and not arrived and all(value(one) for one in _KEY.findall(text)):
            return _KEY.sub(lambda found: value(found[1]), text)
        return (key and value(key)) or as_text(arrived or usual)

    by, place = mapping or _NO_MAPPING, asset["namespace"] or asset["tenantId"]
    arrived = metadata.get("openlineage_namespace"), metadata.get("openlineage_name")
    namespace, name = arrived if any(arrived) else asset.get("dataset") or arrived
    return (
        part(by.namespace, by.namespace_format, namespace, place),
        part(by.name, by.name_format, name, asset["id"]),
    )


_NO_MAPPING = Mapping()
