"""Loads the facts by which `holds` judges groups."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from assetd.config.settings import Config
from assetd.flows.store import FlowStore
from assetd.model.facts import TODAY, Moment, Need, Wanted, Work
from assetd.model.groups import Group, Hold
from assetd.storage import cursor, facts
from assetd.storage.database import Database
from assetd.storage.facts import GroupFacts, UnderWay
from assetd.triggers.holds import add_wanted, holds_on
from assetd.triggers.matcher import LoadedTrigger, Matcher
from assetd.triggers.stored import load_event_triggers
from assetd.triggers.upstream import Walk
from assetd.triggers.when import Conditions

Gathered = tuple[LoadedTrigger, Group]


class Held(NamedTuple):
    loaded: LoadedTrigger
    group: Group
    holds: list[Hold]


def wanted_for(groups: Iterable[Gathered]) -> Wanted:
    wanted = Wanted()
    for loaded, group in groups:
        add_wanted(wanted, loaded.trigger, group.key, group.assets, group.within)
    return wanted


class Judge:
    """Without a `matcher`, it loads the stored triggers only as `today` needs them."""

    def __init__(self, db: Database, config: Config, flows: FlowStore, matcher: Matcher | None = None) -> None:
        self.db = db
        self.config = config
        self.matcher = matcher or Matcher(())
        self.conditions = Conditions(db, flows)
        self._flows = flows
        self._has_all_triggers = matcher is not None

    @classmethod
    async def of_stored_triggers(cls, db: Database, config: Config, flows: FlowStore) -> "Judge":
        loaded, _ = await load_event_triggers(db)
        return cls(db, config, flows, Matcher(loaded))

    async def facts(self, wanted: Wanted, after: int = TODAY, up_to: int = TODAY) -> GroupFacts:
        """The facts for any moment between two positions, and for today."""
        if not wanted:
            return GroupFacts(self.db.now())
        timeout = self.config.openlineage.run_timeout
        known = await facts.load(self.db, wanted, after=after, up_to=up_to, run_timeout=timeout)
        if self.matcher.with_when and (
            asking := [key for key in wanted.partitions if (key.flow, key.trigger_id) in self.matcher.with_when]
        ):
            known.verdicts.add(await facts.verdicts(self.db, asking))
        return known

    async def under_way(self, at: Moment, groups: Sequence[Gathered] = (), without: Collection[str] = ()) -> UnderWay:
        ready = max((group.ready or at.time for _, group in groups), default=at.time)
        timeout = self.config.openlineage.run_timeout
        return await facts.under_way(self.db, at, set_off_by=ready, without=without, run_timeout=timeout)

    async def add_upstream(
        self,
        known: GroupFacts,
        groups: Sequence[Gathered],
        at: Moment,
        planned: Sequence[Work] = (),
        without: Collection[str] = (),
    ) -> None:
        """Adds to the facts what lies upstream of these groups. `planned` stands in for the stored groups `without`."""
        under_way = await self.under_way(at, groups, without)
        under_way.work.extend(planned)
        walk, failed = Walk(self.db, self._flows, self.matcher, self.config.retention.events), Wanted()
        for loaded, group in groups:
            if loaded.key not in known.upstream:
                known.upstream[loaded.key] = await walk.upstream_of(loaded, under_way)
            partition = loaded.trigger.partition(group.key.partition)
            failed.checked.update(Need(asset_id, partition) for asset_id in known.upstream[loaded.key].failed)
        more = await self.facts(failed, at.position, at.position)
        known.assets = more.assets | known.assets
        for asset_id, results in more.results.items():
            known.results[asset_id] = sorted(
                {one.id: one for one in results + known.results.get(asset_id, [])}.values()
            )
        for asset_id, parts in more.partitions.items():
            known.partitions[asset_id] = sorted(
                {one.key: one for one in parts + known.partitions.get(asset_id, [])}.values()
            )

    async def present(self) -> Moment:
        """The present, with the position up to which the triggers have read."""
        return Moment(*await cursor.position_and_time(self.db))

    async def _load_triggers(self, flows: Collection[str]) -> None:
        loaded, _ = await load_event_triggers(self.db, list(flows))
        if any(one.trigger.wait_for_upstream for one in loaded):  # Any trigger may lie on the way to that one.
            loaded, _ = await load_event_triggers(self.db)
            self._has_all_triggers = True
        self.matcher = Matcher(loaded)

    async def today(self, groups: Sequence[Group]) -> list[Held]:
        """The holds on stored groups as things stand. A group whose trigger is suspended is left out."""
        if groups and not self._has_all_triggers:
            await self._load_triggers({group.key.flow for group in groups})
        found = [(loaded, group) for group in groups if (loaded := self.matcher.of_group(group))]
        known = await self.facts(wanted_for(found))
        if behind := [(loaded, group) for loaded, group in found if loaded.trigger.wait_for_upstream]:
            await self.add_upstream(known, behind, await self.present())
        at = Moment(TODAY, known.now)
        return [Held(loaded, group, list(holds_on(group, loaded, known, at))) for loaded, group in found]
