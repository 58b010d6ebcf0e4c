"""Finds the FreshnessTriggers and the Deadlines by which an asset is late."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, cast
from zoneinfo import ZoneInfo

from assetd.flows.triggers import parse_trigger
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


async def lateness(judge: Judge, asset_id: str) -> Lateness | None:
    """The first reason for which an asset of the catalog, or one of its partitions, is late."""
    db, deadlines = judge.db, {}
    ids = [asset_id, *(one.key for one in await names.of_asset(db, asset_id))]
    if not ((watching := await triggers.watching_age(db, ids)) and (stored := await assets.find(db, asset_id))):
        return None
    for one in watching:
        try:
            trigger = parse_trigger(one.source)
        except BadInput:  # The clock loop suspends it.
            continue
        if isinstance(trigger, FreshnessTrigger):
            stale = datetime.fromisoformat(str(stored.asset["updated"])) + trigger.max_staleness
            if stale <= db.now() and all(check.holds for check in trigger.checks(stored.asset, ids)):
                return Lateness(one.flow, Need(asset_id), stale, is_deadline=False)
        else:
            deadlines[one.flow, one.id] = cast("Deadline", trigger)
    return next(iter(await still_missed(judge, deadlines, ids)), None)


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
