"""What one transaction adds to the partitions, the checks and the failures of assets."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from assetd.model.assets import StoredAsset, Writes
from assetd.model.checks import DataCheck
from assetd.model.events import AssetEvent
from assetd.model.facts import FAILURE
from assetd.model.partitions import EVERYTHING, WHOLE_TABLE, Span, sort_key, spans
from assetd.model.runs import TaskRunRef
from assetd.storage.partitions import PartitionWrites
from assetd.storage.results import DeferredChecks, FailedChecks, ResultChange

_MOST_SIGNALLED = 50
"""A change to more partitions than this wakes all the groups that await its asset."""


@dataclass
class Outcomes:
    with_results: set[str] = field(default_factory=set)
    """The assets for which a check or a failure stands."""
    failed_checks: dict[str, FailedChecks] = field(default_factory=dict)
    being_checked: set[str] = field(default_factory=set)
    """The assets that have deferred checks. These and `failed_checks` are loaded only for a change that has checks."""

    partitions: dict[str, dict[str, PartitionWrites]] = field(default_factory=dict)
    changes: list[ResultChange] = field(default_factory=list)
    deferred: list[DeferredChecks] = field(default_factory=list)
    signals: dict[tuple[str, Span], int] = field(default_factory=dict)

    def signal(self, key: str, position: int, partitions: Sequence[str] = ()) -> None:
        """Has the groups that await an asset or a run judged again, once the triggers have read up to the position."""
        narrowed = [WHOLE_TABLE, *(span for one in partitions[:_MOST_SIGNALLED] for span in spans(one))]
        for span in narrowed if 0 < len(partitions) <= _MOST_SIGNALLED else [EVERYTHING]:
            self.signals[key, span] = position

    def note_first_write(self, entry: StoredAsset, position: int) -> Writes:
        if not entry.writes:
            entry.writes = Writes(position)
            self.signal(entry.asset["id"], position)
        return entry.writes

    def note_write(self, entry: StoredAsset, event: AssetEvent, run: TaskRunRef) -> None:
        """Notes a run's write. That ends the results for what it wrote, but for the checks of its own root run."""
        asset_id, position, keys = entry.asset["id"], event.position, event.partitions
        before = self.note_first_write(entry, position)
        if keys:
            entry.writes = before._replace(partitioned=position, within=run.within)
        elif run.within or before.within or before.whole_within or asset_id in self.with_results:
            entry.writes = before._replace(
                within=run.within, whole_within=run.within, whole=position, whole_root=run.root
            )
        for key in keys:
            earlier = self.partitions.setdefault(asset_id, {}).get(key)
            first = earlier.first if earlier else position
            self.partitions[asset_id][key] = PartitionWrites(first, position, run.within, run.root)
        if asset_id in self.with_results:
            self.changes.append(ResultChange(asset_id, position, keys, None, run))
            failed, written = self.failed_checks.get(asset_id, {}), set(map(sort_key, keys or [""]))
            for place in [place for place, root in failed.items() if not (root and root == run.root)]:
                if place[1] in written:
                    del failed[place]
        if keys or asset_id in self.with_results:
            self.signal(asset_id, position, keys)

    def note_failure(self, asset_id: str, position: int, keys: Sequence[str], run: TaskRunRef) -> None:
        self._add(ResultChange(asset_id, position, keys, FAILURE, run, message=run.error))

    def note_recovery(self, asset_id: str, position: int, run: TaskRunRef) -> None:
        """Ends the failure of the whole table that a job has left, since it has now succeeded with nothing to write."""
        if asset_id in self.with_results:
            self._add(ResultChange(asset_id, position, (), FAILURE, run, passed=True))

    def note_check(self, asset_id: str, position: int, check: DataCheck, run: TaskRunRef) -> None:
        """Notes a result, in place of earlier ones of its name."""
        keys, name = check.partition, check.name
        self._add(ResultChange(asset_id, position, keys, name, run, check.passed, check.severity, check.message))
        failed = self.failed_checks.setdefault(asset_id, {})
        places = [(name, sort_key(key)) for key in keys or [""]]
        for place in places if keys else [place for place in failed if place[0] == name]:
            failed.pop(place, None)
        if check.has_failed:
            failed |= dict.fromkeys(places, run.root)

    def forget(self, asset_id: str, position: int) -> None:
        """Ends all that is known of an asset that is deleted."""
        self.partitions.pop(asset_id, None)
        self.failed_checks.pop(asset_id, None)
        self.being_checked.discard(asset_id)
        if asset_id in self.with_results:
            self.changes = [one for one in self.changes if one.asset_id != asset_id]
            self.deferred = [one for one in self.deferred if one.asset_id != asset_id]
        self.signal(asset_id, position)

    def _add(self, change: ResultChange) -> None:
        self.changes.append(change)
        self.with_results.add(change.asset_id)
        self.signal(change.asset_id, change.position, change.keys)
