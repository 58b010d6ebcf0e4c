"""Finds the EventTriggers that an event matches, in a time that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from assetd.model.assets import Asset
from assetd.model.events import AssetEvent
from assetd.model.filters import look_up
from assetd.model.groups import Group, GroupKey
from assetd.model.values import as_text
from assetd.triggers.event import EventTrigger

Feature = tuple[str, ...]
"""A fact about an asset by which triggers are indexed, such as ("id", "orders") or ("metadata", "tier", "gold")."""
_ANY: Feature = ()


@dataclass(frozen=True, eq=False)
class LoadedTrigger:
    """An enabled EventTrigger of a loaded flow."""

    flow: str
    revision: int
    trigger: EventTrigger
    since: int = 0

    @cached_property
    def key(self) -> str:
        return f"{self.flow}/{self.trigger.id}"

    def group_key(self, partition: str) -> GroupKey:
        return GroupKey(self.flow, self.trigger.id, partition)

    def new_partitions(self, event: AssetEvent, taken: Set[str] | None) -> list[str]:
        """The groups that a matching event joins, if it has been given to the trigger for the partitions `taken`."""
        partitions = self.trigger.partitions_of(event)
        if not taken:
            return partitions
        # If it was taken for others, the trigger has been edited since, and the event counts as dealt with.
        return [one for one in partitions if one not in taken] if taken <= {*partitions} else []


class Matcher:
    """An index of triggers, each under the rarest feature that it requires.

    The index only finds candidates. Each of those then checks the event itself.
    """

    def __init__(self, triggers: Iterable[LoadedTrigger]) -> None:
        self.triggers = {one.key: one for one in triggers}
        self.kinds = sorted({kind for one in self.triggers.values() for kind in one.trigger.events})
        self.with_when = {(one.flow, one.trigger.id) for one in self.triggers.values() if one.trigger.has_when}
        self._index: dict[Feature, list[LoadedTrigger]] = defaultdict(list)
        self._paths: dict[str, set[str]] = defaultdict(set)
        self._prefix_lengths = {len(prefix) for one in self.triggers.values() for prefix in one.trigger.prefixes}
        requirements = {one: list(_requirements(one.trigger)) for one in self.triggers.values()}
        frequency = Counter(
            feature for choices in requirements.values() for required in choices for feature in required
        )
        self._required = set(frequency)
        for one, choices in requirements.items():
            for feature in min(choices, key=lambda required: max(map(frequency.__getitem__, required), default=0)):
                self._index[feature].append(one)
                if feature[:1] == ("metadata",):
                    for first_key in (feature[1], feature[1].partition(".")[0]):
                        self._paths[first_key].add(feature[1])

    def of_group(self, group: Group) -> LoadedTrigger | None:
        return self.triggers.get(f"{group.key.flow}/{group.key.trigger_id}")

    def matching(self, event: AssetEvent) -> list[LoadedTrigger]:
        return [one for one in self._candidates(event.asset, event.ids) if one.trigger.matches(event)]

    def watching(self, asset: Asset, ids: Sequence[str]) -> list[LoadedTrigger]:
        """The triggers whose filters an asset passes, whatever the event."""
        return [one for one in self._candidates(asset, ids) if all(c.holds for c in one.trigger.checks(asset, ids))]

    def names(self, asset_id: str) -> bool:
        """Whether any trigger goes by this id. If none does, the asset would match the same ones under another such."""
        return any(feature in self._required for feature in self._of_id(asset_id))

    def _candidates(self, asset: Asset, ids: Sequence[str]) -> Iterable[LoadedTrigger]:
        return {one: None for feature in self._features(asset, ids) for one in self._index.get(feature, ())}

    def _features(self, asset: Asset, ids: Sequence[str]) -> Iterator[Feature]:
        yield from (_ANY, ("type", asset["type"]))
        for name in ids:
            yield from self._of_id(name)
        namespace = asset["namespace"]
        while namespace:
            yield "namespace", namespace
            namespace = namespace.rpartition(".")[0]
        for key in asset["metadata"]:
            for field in self._paths.get(key, ()):
                yield "metadata", field, as_text(look_up(asset["metadata"], field))

    def _of_id(self, name: str) -> list[Feature]:
        return [("id", name), *(("prefix", name[:length]) for length in self._prefix_lengths)]


def _requirements(trigger: EventTrigger) -> Iterator[set[Feature]]:
    """What a trigger requires: an asset that matches has one feature from each of these sets."""
    if named := {("id", one) for one in trigger.asset_ids()} | {("prefix", one) for one in trigger.prefixes}:
        yield {*named}
    for condition in trigger.metadata_query:
        if condition.type in ("EQUAL_TO", "IN"):
            wanted = condition.value if condition.type == "IN" else [condition.value]
            yield {("metadata", condition.field, as_text(value)) for value in wanted}
    if trigger.namespace:
        yield {("namespace", trigger.namespace)}
    yield {("type", trigger.asset_type) if trigger.asset_type else _ANY}
