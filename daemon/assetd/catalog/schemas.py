"""The columns of the assets of one transaction, and the changes to them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from assetd.model.schemas import Layout, SchemaChangeJson, schema_change
from assetd.storage.schemas import StoredSchema

_UNKNOWN = Layout({}, {})


@dataclass
class Schemas:
    """Each method takes the position of the first lineage event for which its change holds."""

    current: dict[str, StoredSchema] = field(default_factory=dict)
    ended: dict[str, int] = field(default_factory=dict)
    """The assets whose stored schemas have ended, each with that position."""
    _passed: list[StoredSchema] = field(default_factory=list)
    """The schemas that have both begun and ended in this transaction."""

    def write(self, asset_id: str, layout: Layout, position: int) -> SchemaChangeJson | None:
        """Takes the columns of a write, and says how they differ from the last write's. What it leaves out stays."""
        stored = self.current.get(asset_id)
        old = stored.layout if stored and stored.written else _UNKNOWN
        columns = {name: type or old.columns.get(name) for name, type in layout.columns.items()} or old.columns
        new = Layout(columns, layout.sources or (old.sources if columns.keys() == old.columns.keys() else {}))
        if not _is_same(new, old):
            self.end(asset_id, position)
            self.current[asset_id] = StoredSchema(asset_id, new, True, position)
        return schema_change(old, new)

    def view(self, asset_id: str, layout: Layout, position: int) -> bool:
        """Takes the columns that a reader saw, unless a write has given them. Says whether they are now the asset's."""
        stored = self.current.get(asset_id)
        if stored and stored.written:
            return stored.layout.columns == layout.columns
        if any(layout) and not (stored and _is_same(stored.layout, layout)):
            self.end(asset_id, position)
            self.current[asset_id] = StoredSchema(asset_id, layout, False, stored.since if stored else position)
        return True

    def end(self, asset_id: str, position: int) -> None:
        last = self.current.pop(asset_id, None)
        if asset_id in self.ended and last and last.written:
            self._passed.append(last._replace(until=position))
        self.ended.setdefault(asset_id, position)

    def added(self) -> Iterator[StoredSchema]:
        yield from self._passed
        yield from (self.current[asset_id] for asset_id in self.ended if asset_id in self.current)


def _is_same(one: Layout, other: Layout) -> bool:
    return one == other and list(one.columns) == list(other.columns)
