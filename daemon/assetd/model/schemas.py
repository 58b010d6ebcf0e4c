"""The columns of an asset, and the columns of other assets that they come from."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field
from typing_extensions import TypedDict

from assetd.model.fields import AssetId, Model, Name, Prose
from assetd.model.limits import Limits
from assetd.model.problems import Invalid, Problem, read_entries, validate

MOST_COLUMNS = 5000
MOST_SOURCES = 50_000
"""The limits on one asset's columns, and on the sources of them all."""
LONGEST_TYPE = 4000
ALL_COLUMNS = ""
"""Stands for a column whose sources bear on every row, as those of a filter or a join do."""


class Layout(NamedTuple):
    """What is known of an asset's columns. A part that is not known is empty. It is stored as JSON."""

    columns: dict[str, str | None]
    """The type of each column, in their order."""
    sources: dict[str, list[list[str]]]
    """For each column, its sources as pairs of an asset's id and a column."""

    def source_assets(self) -> set[str]:
        return {asset_id for pairs in self.sources.values() for asset_id, _ in pairs}


class SchemaChangeJson(TypedDict):
    added: list[str]
    removed: list[str]
    retyped: list[str]


def schema_change(old: Layout, new: Layout) -> SchemaChangeJson | None:
    """How the columns differ, if they do. Their order, a type's letter case and a type that is not known are none."""
    before, after = old.columns, new.columns
    change = SchemaChangeJson(
        added=[name for name in after if name not in before],
        removed=[name for name in before if name not in after],
        retyped=[name for name, type in after.items() if type and (before.get(name) or type).lower() != type.lower()],
    )
    return change if before and after and any(change.values()) else None


class Source(Model):
    asset: AssetId
    column: Name


class SchemaColumn(Model):
    name: Name
    type: Annotated[Prose, Field(max_length=LONGEST_TYPE)] | None = None
    sources: list[Source] = Field([], alias="from", max_length=MOST_COLUMNS, fail_fast=True)


class Schema(Model):
    """An entry of `schemas`."""

    asset: AssetId
    columns: list[SchemaColumn] = Field(max_length=MOST_COLUMNS, fail_fast=True)

    def layout(self) -> Layout:
        sources = {one.name: [[source.asset, source.column] for source in one.sources] for one in self.columns}
        return Layout({one.name: one.type or None for one in self.columns}, {k: v for k, v in sources.items() if v})


def read_schemas(given: Any, limits: Limits) -> Iterator[Schema | str]:
    """Each entry of a `schemas` list, or in its place a warning."""
    return read_entries("schemas", given, lambda entry: _checked(entry, limits))


def _checked(entry: Any, limits: Limits) -> Schema:
    columns = entry.get("columns") if isinstance(entry, dict) else None
    if isinstance(columns, list) and len(columns) > MOST_COLUMNS:
        raise Invalid([Problem(("columns",), f"has {len(columns):,} entries, and the limit is {MOST_COLUMNS:,}")])
    schema = validate(Schema, entry, limits, most=1)
    seen = set()
    for index, column in enumerate(schema.columns):
        if column.name in seen:
            raise Invalid([Problem(("columns", index, "name"), f"{column.name!r:.80} is listed twice")])
        seen.add(column.name)
    if sum(len(column.sources) for column in schema.columns) > MOST_SOURCES:
        raise Invalid([Problem(("columns",), f"name more than {MOST_SOURCES:,} sources, which is the limit")])
    return schema
