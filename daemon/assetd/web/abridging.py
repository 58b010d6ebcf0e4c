"""Reads a large OpenLineage event a piece at a time, and keeps only what assetd uses of it."""

from contextlib import suppress
from typing import Any

import orjson

from assetd.model.limits import MIB
from assetd.openlineage.events import COLUMN_FACETS, FACETS, MOST_COLUMN_BYTES, Abridged, free_excess_datasets
from assetd.web.pieces import Keys, Span

_HOLDERS_OF_FACETS = ("run", "job", "dataset", "inputs", "outputs")


async def read_event(event: Span) -> tuple[Any, int]:
    """The event, and its size."""
    if event.size <= MIB:
        return await event.read(), event.size
    trimmer = _Trimmer()
    if isinstance(value := await event.read(trimmer.trim), dict):
        value = Abridged(value)
        value.text, value.has_columns = memoryview(event.data)[event.start : event.end], trimmer.room >= 0
    return value, event.size


class _Trimmer:
    def __init__(self) -> None:
        self.room = MOST_COLUMN_BYTES
        self._seen: dict[Keys, set[tuple[str, str]]] = {("inputs",): set(), ("outputs",): set()}

    def trim(self, keys: Keys, part: Any) -> None:
        if keys in self._seen and isinstance(part, list):
            free_excess_datasets(part, self._seen[keys])
        self._drop_facets(keys, part)

    def _drop_facets(self, keys: Keys, part: Any) -> None:
        """Removes the facets that assetd does not use, and columns past their limit."""
        if isinstance(part, list) and len(keys) == 1:
            for dataset in filter(None, part):
                if isinstance(dataset, dict):
                    self._drop_facets(keys, dataset)
                    if dataset.get("facets") == {}:
                        del dataset["facets"]
        elif isinstance(part, dict) and len(keys) < 2:
            for key in part.keys() & (("facets", "inputFacets", "outputFacets") if keys else _HOLDERS_OF_FACETS):
                self._drop_facets((*keys, key), part[key])
        elif isinstance(part, dict) and len(keys) == 2 and keys[1].lower().endswith("facets"):
            for name in list(part):
                if name not in FACETS or (name in COLUMN_FACETS and not self._fits(part[name])):
                    del part[name]
        elif isinstance(part, dict | list) and keys[2:] and keys[2] in COLUMN_FACETS and not self._fits(part):
            part.clear()

    def _fits(self, value: Any) -> bool:
        with suppress(TypeError):  # Reading the facet names what is wrong with it.
            self.room -= len(orjson.dumps(value)) if self.room >= 0 else 0
        return self.room >= 0
