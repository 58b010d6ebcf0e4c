"""The columns of the assets of one transaction, and the changes to them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from assetd.model.links import Job
from assetd.model.schemas import Layout, SchemaChangeJson, schema_change
from assetd.storage.schemas import StoredSchema

_UNKNOWN = Layout({}, {})
_MOST_JOBS = 20
"""Sources that more jobs have given hold for all. Some jobs have a new name on each run."""


@dataclass
class Schemas:
    """Each method takes the position of the first lineage event for which its change holds."""

    current: dict[str, StoredSchema] = field(default_factory=dict)
    ended: dict[str, int] = field(default_factory=dict)
    """The assets whose stored schemas have ended, each with that position."""
    _passed: list[StoredSchema] = field(default_factory=list)
    """The schemas that have both begun and ended in this transaction."""

    def write(self, asset_id: str, layout: Layout, job: Job, position: int) -> SchemaChangeJson | None:
        """Takes the columns of a write, and says how they differ from the last write's. What it leaves out stays."""
        stored = self.current.get(asset_id)
        old, jobs = (stored.layout, stored.jobs) if stored and stored.written else (_UNKNOWN, ())
        columns = {name: type or old.columns.get(name) for name, type in layout.columns.items()} or old.columns
        new = Layout(columns, layout.sources or (old.sources if columns.keys() == old.columns.keys() else {}))
        givers = jobs
        if layout.sources and layout.sources != old.sources:
            givers = (job,)
        elif layout.sources and jobs and job not in jobs:
            givers = (*jobs, job) if len(jobs) < _MOST_JOBS else ()
        if givers != jobs or not _is_same(new, old):
            self._replace(StoredSchema(asset_id, new, True, position, jobs=givers), position)
        return schema_change(old, new)

    def view(self, asset_id: str, layout: Layout, job: Job, position: int) -> bool:
        """Takes the columns that a reader saw, unless a write has given them. Says whether they are now the asset's."""
        stored = self.current.get(asset_id)
        if stored and stored.written:
            if layout.sources and _is_same(layout, stored.layout):  # As when a parent run repeats its child's write.
                self.write(asset_id, layout, job, position)
            return stored.layout.columns == layout.columns
        if any(layout) and not (stored and _is_same(stored.layout, layout)):
            self._replace(StoredSchema(asset_id, layout, False, stored.since if stored else position), position)
        return True

    def move(self, old: str, new: str, position: int) -> None:
        """Gives `new` the schema of `old`, unless its own is as good. Past events find theirs under their own ids."""
        moved, kept = self.current.get(old), self.current.get(new)
        self.end(old, position)
        if moved and (not kept or moved.written > kept.written):
            self._replace(moved._replace(asset_id=new, since=position), position)

    def _replace(self, schema: StoredSchema, position: int) -> None:
        self.end(schema.asset_id, position)
        self.current[schema.asset_id] = schema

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
