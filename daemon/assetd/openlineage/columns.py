"""Reads a dataset's `schema` and `columnLineage` facets. One that is malformed is left out, with a warning."""

from collections.abc import Callable, Iterator
from typing import Any

from assetd.model.errors import BadInput
from assetd.model.names import Dataset
from assetd.model.schemas import ALL_COLUMNS, LONGEST_TYPE, MOST_COLUMNS, MOST_SOURCES, Layout
from assetd.model.values import Json, storable
from assetd.openlineage.datasets import dig, identity

_DEEPEST = 20


def read_layout(dataset: Json, key_of: Callable[[Dataset], str] | None, warn: Callable[[str], None]) -> Layout:
    """The dataset's columns, and with `key_of`, which names the assets that they come from, their sources."""
    facets, layout = dig(dataset, "facets", kind=dict) or {}, Layout({}, {})
    try:
        layout = layout._replace(columns=_columns(_facet(facets, "schema")))
    except BadInput as error:
        warn(f"its schema facet is left out: {error}")
    try:
        layout = layout._replace(sources=_sources(_facet(facets, "columnLineage"), key_of) if key_of else {})
    except BadInput as error:
        warn(f"its columnLineage facet is left out: {error}")
    return layout


def _facet(facets: Json, name: str) -> Json:
    facet = _part(facets, name, dict)
    return {} if facet.get("_deleted") is True else facet


def _part(holder: Any, key: str, kind: type) -> Any:
    """The list or the map under a key. One that is missing is empty."""
    if not isinstance(holder, dict):
        raise BadInput(f"{holder!r:.40} stands where a map belongs")
    if not isinstance(value := holder.get(key), kind | None):
        raise BadInput(f"`{key}` is not a {'list' if kind is list else 'map'}")
    return value or kind()


def _name(value: Any) -> str:
    if type(value) not in (str, int) or not 0 < len(str(value)) <= 500:
        raise BadInput(f"a column's name must be text of 1 to 500 characters, not {value!r:.40}")
    return storable(str(value))


def _columns(facet: Json) -> dict[str, str | None]:
    columns: dict[str, str | None] = {}
    for count, (name, type) in enumerate(_fields(facet, "", 0)):
        if count == MOST_COLUMNS:
            raise BadInput(f"it has more than {MOST_COLUMNS:,} columns, which is the limit")
        columns.setdefault(name, type)
    return columns


def _fields(holder: Any, prefix: str, depth: int) -> Iterator[tuple[str, str | None]]:
    """Each field's name and type. A nested one is named as `parent.child`."""
    for one in _part(holder, "fields", list) if depth < _DEEPEST else ():
        has_fields = _part(one, "fields", list)
        name, type = prefix + _name(one.get("name")), one.get("type")
        if not isinstance(type, str | None):
            raise BadInput(f"the type of {name!r:.80} is not text")
        yield name, storable(type[:LONGEST_TYPE]) if type else None
        if has_fields:
            yield from _fields(one, name + ".", depth + 1)


def _sources(facet: Json, key_of: Callable[[Dataset], str]) -> dict[str, list[list[str]]]:
    fields = _part(facet, "fields", dict)
    if len(fields) > MOST_COLUMNS:
        raise BadInput(f"it has more than {MOST_COLUMNS:,} columns, which is the limit")
    given = {_name(name): _part(one, "inputFields", list) for name, one in fields.items()}
    given[ALL_COLUMNS] = _part(facet, "dataset", list)
    if sum(map(len, given.values())) > MOST_SOURCES:
        raise BadInput(f"it names more than {MOST_SOURCES:,} sources, which is the limit")

    def pair(source: Any) -> tuple[str, str]:
        try:
            return key_of(Dataset(*identity(source))), _name(source.get("field"))
        except BadInput as error:
            raise BadInput(f"one of its inputFields is wrong: {error}") from None

    # Sorted, since some tools list them in another order each time.
    return {name: [[*one] for one in sorted({*map(pair, found)})] for name, found in sorted(given.items()) if found}
