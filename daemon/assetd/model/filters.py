"""Conditions on an asset, for triggers, tasks and searches."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import model_validator

from assetd.model.assets import Asset
from assetd.model.errors import BadInput
from assetd.model.fields import ANY_CASE, AssetId, Model, Name, Namespace
from assetd.model.values import as_text, within

NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,4})?")
_ORDERS = {
    "GREATER_THAN": operator.gt,
    "GREATER_THAN_OR_EQUAL_TO": operator.ge,
    "LESS_THAN": operator.lt,
    "LESS_THAN_OR_EQUAL_TO": operator.le,
}

Comparison = Literal[
    "EQUAL_TO",
    "NOT_EQUAL_TO",
    "IN",
    "NOT_IN",
    "CONTAINS",
    "STARTS_WITH",
    "GREATER_THAN",
    "GREATER_THAN_OR_EQUAL_TO",
    "LESS_THAN",
    "LESS_THAN_OR_EQUAL_TO",
    "IS_NULL",
    "IS_NOT_NULL",
]


class Check(NamedTuple):
    """The result of testing an asset against one filter, with the values that explain it."""

    filter: str
    wanted: Any
    actual: Any
    holds: bool


def look_up(metadata: Mapping[str, Any], field: str) -> Any:
    """The value of a metadata field, or None. A dotted field is tried first as a literal key, then as a path."""
    if field in metadata:
        return metadata[field]
    value: Any = metadata
    for key in field.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Condition(Model):
    """A comparison of one metadata field with a value."""

    field: Name
    type: Annotated[Comparison, ANY_CASE] = "EQUAL_TO"
    value: Any = None

    @model_validator(mode="after")
    def _value_fits_type(self) -> Self:
        if (self.value is None) != self.type.startswith("IS_"):
            raise BadInput(f"{self.type} {'needs a value' if self.value is None else 'takes no value'}")
        if self.type in ("IN", "NOT_IN") and not isinstance(self.value, list):
            raise BadInput(f"{self.type} needs a list as its value, such as [a, b]")
        return self

    def check(self, metadata: Mapping[str, Any]) -> Check:
        actual = look_up(metadata, self.field)
        return Check(f"metadata.{self.field} {self.type}", self.value, actual, self._holds(actual))

    def _holds(self, actual: Any) -> bool:
        if actual is None:
            return self.type in ("IS_NULL", "NOT_EQUAL_TO", "NOT_IN")
        text, wanted = as_text(actual), as_text(self.value)
        match self.type:
            case "EQUAL_TO" | "NOT_EQUAL_TO":
                return (text == wanted) == (self.type == "EQUAL_TO")
            case "IN" | "NOT_IN":
                return (text in map(as_text, self.value)) == (self.type == "IN")
            case "IS_NULL" | "IS_NOT_NULL":
                return self.type == "IS_NOT_NULL"
            case "CONTAINS":
                return wanted in (map(as_text, actual) if isinstance(actual, list) else text)
            case "STARTS_WITH":
                return text.startswith(wanted)
        if NUMBER.fullmatch(wanted):
            return bool(NUMBER.fullmatch(text) and _ORDERS[self.type](Decimal(text), Decimal(wanted)))
        return bool(_ORDERS[self.type](text, wanted))


class AssetFilter(Model):
    asset_id: AssetId | None = None
    namespace: Namespace | None = None
    include_child_namespaces: bool = False
    asset_type: Name | None = None
    metadata_query: list[Condition] = []

    def checks(self, asset: Asset, ids: Sequence[str] = ()) -> Iterator[Check]:
        """The result of each filter that is set. `ids` are the asset's id and its other names, where they matter."""
        if self.asset_id:
            ids = ids or (asset["id"],)
            yield Check("assetId", self.asset_id, ids[0], self.asset_id in ids)
        if self.namespace:
            actual = asset["namespace"]
            holds = within(actual, self.namespace) if self.include_child_namespaces else actual == self.namespace
            yield Check("namespace", self.namespace, actual, holds)
        if self.asset_type:
            yield Check("assetType", self.asset_type, asset["type"], asset["type"] == self.asset_type)
        for condition in self.metadata_query:
            yield condition.check(asset["metadata"])

    def accepts(self, asset: Asset) -> bool:
        return all(check.holds for check in self.checks(asset))


class AssetSearch(AssetFilter):
    """A filter, with what only a search of the catalog can ask for."""

    types: Sequence[str] = ()
    where: Sequence[Condition] = ()
    """Conditions on the asset's own fields, such as `id`."""
    updated_after: datetime | None = None
    updated_by: datetime | None = None

    @staticmethod
    def of(wanted: AssetFilter, **more: Any) -> "AssetSearch":
        given = {name: value for name, value in wanted if name in AssetSearch.model_fields}
        return AssetSearch.model_construct(**given | more)

    def accepts(self, asset: Asset) -> bool:
        updated = datetime.fromisoformat(str(asset["updated"]))
        return (
            not (self.updated_after and updated <= self.updated_after)
            and not (self.updated_by and updated > self.updated_by)
            and (not self.types or asset["type"] in self.types)
            and all(condition.check(asset).holds for condition in self.where)
            and super().accepts(asset)
        )
