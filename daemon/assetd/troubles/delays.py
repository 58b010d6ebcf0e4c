"""The groups that are held, the deadlines that are still missed, and the assets that are stale."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from assetd.flows.triggers import parse_trigger
from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.model.facts import TODAY, Moment, Need, Wanted
from assetd.model.partitions import Partition, sort_key
from assetd.model.times import parse_time
from assetd.model.values import Json
from assetd.storage import assets, events, groups, troubles
from assetd.storage.troubles import MOST_COUNTED
from assetd.triggers.deadline import Deadline
from assetd.triggers.freshness import FreshnessTrigger
from assetd.triggers.holds import watched_hold
from assetd.triggers.inputs import checks_hold_at, is_there
from assetd.triggers.judge import Held, Judge
from assetd.troubles.findings import Finding

_FOREIGN = "an asset of another namespace"


class Delay(NamedTuple):
    """Something that lacks some assets. Their needs have their ids."""

    finding: Finding
    missing: list[Need]
    unchecked: list[Need]
    """Those that are there, and have not passed their checks."""
    is_overdue: bool = True
    """It is wrong even if no failure explains it."""


class Delays:
    """`load` fills the two lists, with what the actor may see."""

    def __init__(self, judge: Judge, actor: Actor, max_held: timedelta) -> None:
        self.found: list[Delay] = []
        self.left_out: list[str] = []
        self._judge = judge
        self._db = judge.db
        self._actor = actor
        self._max_held = max_held
        self._assets: dict[str, assets.Mentioned] = {}

    async def load(self, failures: list[Finding]) -> None:
        await self._add_groups(failures)
        deadlines = {}
        for stored in await troubles.watching_triggers(self._db, self._actor.scope):
            with suppress(BadInput):  # Its next tick suspends it, and that is a trouble of its own.
                if isinstance(trigger := parse_trigger(stored.source), Deadline):
                    deadlines[stored.flow, stored.id] = trigger
                elif isinstance(trigger, FreshnessTrigger) and stored.memo and stored.memo.get("stale"):
                    await self._add_stale(stored.flow, trigger, stored.memo)
        if deadlines:
            await self._add_deadlines(deadlines)

    async def _learn(self, names: Iterable[str]) -> None:
        if new := set(names) - self._assets.keys():
            self._assets |= await assets.mentioned(self._db, new)

    def _seen(self, name: str) -> str | None:
        """The id that a name leads to, if the actor may see that asset."""
        return self._assets[name].id if self._actor.sees(self._assets[name].namespace) else None

    async def _add_groups(self, failures: list[Finding]) -> None:
        """Judges a sample of each trigger's groups, and those that await the very thing that has failed."""
        samples = await troubles.sample_groups(self._db, self._actor.scope)
        ids, cut = [id for one in samples for id in one.ids], {one.flow for one in samples if not one.is_whole}
        if cut:
            places = {(one.asset, sort_key(key)) for one in failures if one.asset for key in one.partitions}
            ids += await troubles.groups_awaiting(self._db, places)
        self.left_out += (f"So many groups wait in {flow} that not all were read" for flow in sorted(cut))
        visible = {one.flow for one in samples}
        found = [one for one in await groups.by_id(self._db, ids) if one.key.flow in visible] if ids else []
        held = [one for one in await self._judge.today(found) if one.holds]
        await self._learn(name for one in held for hold in one.holds for name in hold.assets)
        self.found += (self._group(one, has_more=one.loaded.flow in cut) for one in held)

    def _group(self, held: Held, *, has_more: bool) -> Delay:
        (loaded, group, holds), hold = held, watched_hold(held.holds)
        flow, trigger, key = loaded.flow, loaded.trigger, group.key.partition
        asset = self._seen(hold.assets[0]) if hold.assets else None
        others = f" and {len(hold.assets) - 1:,} more" if hold.assets[1:] else ""
        awaited = {
            "INPUT": f"{asset or _FOREIGN}{others}",
            "CHECKS": f"{asset or _FOREIGN} to pass its checks" if hold.assets else "a run to end",
            "UPSTREAM": "work upstream",
            "DEBOUNCE": "its events to pause",
            "RUNNING": "an earlier execution to end",
        }[hold.kind]
        finding = Finding("HELD", asset or flow, f"{flow} waits for {awaited}", group.first, has_more=has_more)
        finding.plural = f"groups of {flow} wait for {awaited}"
        finding.flow, finding.asset, finding.group_id, finding.partitions = flow, asset, group.id, [key] if key else []

        def needs(kind: str) -> list[Need]:
            names = (name for one in holds if one.kind == kind for name in one.assets)
            return [
                Need(self._assets[name].id, None if name in trigger.unpartitioned else trigger.partition(key))
                for name in names
            ]

        is_overdue = self._db.now() - group.first > self._max_held + (trigger.debounce or timedelta())
        return Delay(finding, needs("INPUT"), needs("CHECKS"), is_overdue)

    async def _add_deadlines(self, deadlines: dict[tuple[str, str], Deadline]) -> None:
        """Without a partition only the last tick counts, since any write makes up for all before it."""
        asked = [(*key, MOST_COUNTED if trigger.partition else 1) for key, trigger in deadlines.items()]
        missed: dict[tuple[str, Need], tuple[Deadline, troubles.Firing]] = {}
        wanted = Wanted()
        for firing in await troubles.firings(self._db, asked):
            trigger = deadlines[firing.flow, firing.trigger_id]
            partition = Partition.of(firing.partition, ZoneInfo(trigger.timezone)) if firing.partition else None
            for need in (Need(name, partition) for name in firing.missing if name in trigger.all_of):
                missed.setdefault((firing.flow, need), (trigger, firing))
                (wanted.checked if trigger.required_checks else wanted.written).add(need)
        if not missed:
            return
        facts = await self._judge.facts(wanted)
        await self._learn(need.name for _, need in missed)
        at = Moment(TODAY, facts.now)
        written = await events.last_written(self._db, [need.name for _, need in missed if not need.partition], at)
        for (flow, need), (trigger, firing) in missed.items():
            asset, own = self._seen(need.name), [need._replace(name=facts.id_of(need.name))]
            previous = parse_time(firing.previous)
            is_old = not need.partition and (written[need.name] or previous) <= previous
            is_missing = is_old or not is_there(need, facts, at)
            checks = trigger.required_checks
            if is_missing or (checks and checks_hold_at(need, checks, facts, at)):
                name = asset or _FOREIGN
                finding = Finding("DEADLINE", flow, f"{name} has missed the deadline of {flow}", firing.tick)
                finding.plural = f"partitions of {name} have missed the deadline of {flow}" if need.partition else None
                finding.flow, finding.asset = flow, asset
                finding.partitions = [need.partition.name] if need.partition else []
                self.found.append(Delay(finding, own, []) if is_missing else Delay(finding, [], own))

    async def _add_stale(self, flow: str, trigger: FreshnessTrigger, memo: Json) -> None:
        """The assets that its last check found stale, less those that were written since."""
        await self._learn(memo["stale"])
        ids = list(filter(None, map(self._seen, memo["stale"])))
        for id, updated in (await troubles.last_updates(self._db, ids)).items():
            if (since := updated + trigger.max_staleness) <= self._db.now():
                finding = Finding("STALE", flow, f"{id} is older than {flow} allows", since, flow=flow, asset=id)
                self.found.append(Delay(finding, [Need(id)], []))
        if memo["staleCount"] > len(memo["stale"]):
            self.left_out.append(f"{flow} has found so many assets stale that only {len(memo['stale'])} were read")
