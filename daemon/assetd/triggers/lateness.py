"""Finds the FreshnessTriggers and the Deadlines by which an asset is late."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, cast
from zoneinfo import ZoneInfo

from assetd.flows.triggers import Trigger, parse_trigger
from assetd.model.errors import BadInput
from assetd.model.facts import TODAY, Moment, Need, Wanted
from assetd.model.partitions import Partition
from assetd.model.times import parse_time
from assetd.storage import assets, events, names, triggers, troubles
from assetd.triggers.freshness import FreshnessTrigger
from assetd.triggers.inputs import checks_hold_at, is_there, to_seconds
from assetd.triggers.judge import Judge

if TYPE_CHECKING:  # A Deadline asks `why`, which asks here.
    from assetd.triggers.deadline import Deadline


class Lateness(NamedTuple):
    flow: str
    need: Need
    """It has the asset's id."""
    since: datetime
    is_deadline: bool = True
    is_written: bool = False
    """It lacks only the checks that the Deadline asks for."""

    def describe(self, with_flow: bool) -> str:
        flow = self.flow if with_flow else "a flow that this token may not see"
        if self.is_deadline:
            return f"it missed the deadline of {flow} at {to_seconds(self.since)}"
        return f"has been stale for {flow} since {to_seconds(self.since)}"


class Watchers:
    """The Deadlines and the FreshnessTriggers. They are read once, however many assets are asked about."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._stored: list[triggers.AgeWatcher] | None = None
        self._parsed: dict[tuple[str, str], Trigger] = {}

    async def lateness(self, asset_id: str) -> Lateness | None:
        """The first reason for which an asset of the catalog, or one of its partitions, is late."""
        db, deadlines = self._judge.db, {}
        if self._stored is None:
            self._stored = await triggers.watching_age(db)
        if not self._stored:
            return None
        ids = [asset_id, *(one.key for one in await names.of_asset(db, asset_id))]
        if not ((watching := self._watching(ids)) and (stored := await assets.find(db, asset_id))):
            return None
        for (flow, id), trigger in watching.items():
            if isinstance(trigger, FreshnessTrigger):
                stale = datetime.fromisoformat(str(stored.asset["updated"])) + trigger.max_staleness
                if stale <= db.now() and all(check.holds for check in trigger.checks(stored.asset, ids)):
                    return Lateness(flow, Need(asset_id), stale, is_deadline=False)
            elif not set(ids).isdisjoint(trigger.asset_ids()):
                deadlines[flow, id] = cast("Deadline", trigger)
        return next(iter(await still_missed(self._judge, deadlines, ids)), None)

    def _watching(self, ids: list[str]) -> dict[tuple[str, str], Trigger]:
        """Those that may watch an asset of these names. Only they are parsed."""
        found = {}
        for name in ids:
            for flow, id, source, _ in [one for one in self._stored or () if not one.naming or name in one.naming]:
                with suppress(BadInput):  # The clock loop suspends it.
                    found[flow, id] = self._parsed.get((flow, id)) or parse_trigger(source)
        self._parsed |= found
        return found


async def still_missed(
    judge: Judge, deadlines: Mapping[tuple[str, str], "Deadline"], only: Collection[str] | None = None
) -> list[Lateness]:
    """What these Deadlines, by flow and id, have missed and nothing has made up for. `only` names the assets.

    Without a partition only the last tick counts, since any write makes up for all before it.
    """
    asked = [(*key, troubles.MOST_COUNTED if trigger.partition else 1) for key, trigger in deadlines.items()]
    missed: dict[tuple[str, Need], tuple[Deadline, troubles.Firing]] = {}
    wanted = Wanted()
    for firing in await troubles.firings(judge.db, asked) if asked else ():
        trigger = deadlines[firing.flow, firing.trigger_id]
        partition = Partition.of(firing.partition, ZoneInfo(trigger.timezone)) if firing.partition else None
        for need in (Need(name, partition) for name in firing.missing if name in (only or trigger.all_of)):
            missed.setdefault((firing.flow, need), (trigger, firing))
            (wanted.checked if trigger.required_checks else wanted.written).add(need)
    if not missed:
        return []
    facts = await judge.facts(wanted)
    at, found = Moment(TODAY, facts.now), []
    written = await events.last_written(judge.db, [need.name for _, need in missed if not need.partition], at)
    for (flow, need), (trigger, firing) in missed.items():
        previous, checks = parse_time(firing.previous), trigger.required_checks
        is_old = not need.partition and (written[need.name] or previous) <= previous
        is_written = not is_old and is_there(need, facts, at)
        if not is_written or (checks and checks_hold_at(need, checks, facts, at)):
            found.append(Lateness(flow, need._replace(name=facts.id_of(need.name)), firing.tick, is_written=is_written))
    return found
