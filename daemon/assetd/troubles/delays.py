"""The groups that are held or have expired, the deadlines that are still missed, and the assets that are stale."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from assetd.flows.triggers import parse_trigger
from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.model.facts import Need
from assetd.model.partitions import sort_key
from assetd.model.values import Json
from assetd.storage import assets, groups, troubles
from assetd.triggers.deadline import Deadline
from assetd.triggers.event import EventTrigger
from assetd.triggers.freshness import FreshnessTrigger
from assetd.triggers.holds import watched_hold
from assetd.triggers.judge import Held, Judge
from assetd.triggers.lateness import still_missed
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
        deadlines, expiring = {}, set()
        for stored in await troubles.watching_triggers(self._db, self._actor.scope):
            with suppress(BadInput):  # Its next tick suspends it, and that is a trouble of its own.
                if isinstance(trigger := parse_trigger(stored.source), Deadline):
                    deadlines[stored.flow, stored.id] = trigger
                elif isinstance(trigger, FreshnessTrigger) and stored.memo and stored.memo.get("stale"):
                    await self._add_stale(stored.flow, trigger, stored.memo)
                elif isinstance(trigger, EventTrigger):
                    expiring.add(stored.flow)
        await self._add_deadlines(deadlines)
        if expiring:
            await self._add_expired(expiring)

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
        finding.remedy = None if any(one.kind == "RUNNING" for one in holds) else "RELEASE"

        def needs(kind: str) -> list[Need]:
            names = (name for one in holds if one.kind == kind for name in one.assets)
            return [
                Need(self._assets[name].id, None if name in trigger.unpartitioned else trigger.partition(key))
                for name in names
            ]

        is_overdue = self._db.now() - group.first > self._max_held + (trigger.debounce or timedelta())
        return Delay(finding, needs("INPUT"), needs("CHECKS"), is_overdue)

    async def _add_deadlines(self, deadlines: dict[tuple[str, str], Deadline]) -> None:
        missed = await still_missed(self._judge, deadlines)
        await self._learn(one.need.name for one in missed)
        for flow, need, tick, _, is_written in missed:
            name = (asset := self._seen(need.name)) or _FOREIGN
            finding = Finding("DEADLINE", flow, f"{name} has missed the deadline of {flow}", tick)
            finding.plural = f"partitions of {name} have missed the deadline of {flow}" if need.partition else None
            finding.flow, finding.asset = flow, asset
            finding.partitions = [need.partition.name] if need.partition else []
            self.found.append(Delay(finding, [], [need]) if is_written else Delay(finding, [need], []))

    async def _add_expired(self, flows: set[str]) -> None:
        """A group that has expired waits no more, but its flow has still not run."""
        for one in await troubles.expired(self._db, flows):
            summary = f"{one.flow} has given up waiting{f' for {one.partition}' if one.partition else ''}"
            finding = Finding("HELD", f"{one.flow}/expired", summary, one.ended, flow=one.flow, execution_id=one.id)
            finding.plural = f"groups of {one.flow} have given up waiting"
            finding.error = one.error if self._actor.scope is None else None  # It may name others' assets.
            finding.partitions = [one.partition] if one.partition else []
            self.found.append(Delay(finding, [], []))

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
