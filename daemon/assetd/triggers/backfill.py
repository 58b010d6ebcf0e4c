"""Queues a flow for a range of partitions, or for the ticks of its Schedule between two times."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from assetd.catalog.search import scan
from assetd.flows.flow import Flow
from assetd.flows.store import FlowStore
from assetd.flows.triggers import Trigger
from assetd.model.assets import Asset
from assetd.model.batches import batches
from assetd.model.errors import BadInput
from assetd.model.events import AssetEvent, Cause
from assetd.model.executions import NewExecution
from assetd.model.facts import TODAY, Moment, Need, WrittenPartition
from assetd.model.groups import Group
from assetd.model.partitions import Period, checked_key, period_of
from assetd.model.problems import remedy
from assetd.model.times import parse_time
from assetd.model.values import Json, some_of
from assetd.storage import assets, cursor, executions, firings, groups, operations, partitions
from assetd.storage.database import Database
from assetd.storage.facts import Answers, Asked, GroupFacts, Verdicts
from assetd.triggers.event import EventTrigger
from assetd.triggers.holds import holds_on
from assetd.triggers.inputs import is_there, written_parts
from assetd.triggers.judge import Judge, wanted_for
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import Start, plan_of, trigger_variables
from assetd.triggers.schedule import Schedule
from assetd.triggers.when import Conditions, Verdict

T = TypeVar("T")

MANY_PERIODS = 10_000
CANCELLED = "the backfill was cancelled"
_JUDGED_TOGETHER = 1000
"""Periods times inputs."""
_READS_THE_WRITE = re.compile(r"\b(metadata|written|run)\b")
_HAS_ZONE = re.compile(r"[T ]\d.*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)(\[.*\])?$", re.I)


class Filled(NamedTuple):
    """What a backfill does for one partition or tick."""

    key: str
    state: Literal["QUEUED", "WAITING", "SKIPPED"]
    execution_id: str | None = None
    reason: str | None = None


class Range(NamedTuple):
    first: str
    last: str
    only_missing: bool
    dry_run: bool
    allows_many: bool
    by: str

    def bounded(self, items: Iterator[T]) -> Iterator[T]:
        if self.allows_many:
            return items
        if len(some := list(islice(items, MANY_PERIODS + 1))) > MANY_PERIODS:
            raise BadInput(f"that range has more than {MANY_PERIODS:,} periods. If you mean it, add --allow-many")
        return iter(some)


def has_periods(trigger: Trigger) -> bool:
    return type(trigger) is Schedule or (isinstance(trigger, EventTrigger) and bool(trigger.partition_by))


def trigger_to_fill(flow: Flow, trigger_id: str | None, *, or_schedule: bool) -> EventTrigger | Schedule | None:
    """The trigger with that id, or else the flow's only one with `partitionBy`, or else its only Schedule."""
    partitioned = [one for one in flow.triggers if isinstance(one, EventTrigger) and one.partition_by]
    schedules = [one for one in flow.triggers if isinstance(one, Schedule) and type(one) is Schedule and or_schedule]
    by_id: dict[str, EventTrigger | Schedule] = {one.id: one for one in partitioned} | {
        one.id: one for one in schedules
    }
    if trigger_id and by_id and trigger_id not in by_id:
        raise BadInput(f"{flow.key} has no trigger {trigger_id!r:.160} that fits. {remedy(trigger_id, by_id)}")
    fitting = [trigger_id] if trigger_id else [one.id for one in partitioned] or [one.id for one in schedules]
    fitting = [name for name in fitting if name in by_id and not by_id[name].disabled] or fitting
    if len(fitting) > 1:
        raise BadInput(f"{flow.key} has several triggers that fit. Add --trigger with one of: {', '.join(fitting)}")
    return by_id.get(fitting[0]) if fitting else None


def _period(key: str, flag: str) -> Period:
    if not (period := period_of(key)):
        raise BadInput(f"{flag} {key!r:.80} is no period. Write 2026-03-01, 2026-03-01T05, 2026-W09 or 2026-03")
    return period


def partition_named(trigger: EventTrigger, key: str) -> str:
    """The one partition of the trigger that a key stands for."""
    if trigger.partition_by != "KEY" and _period(key, "--partition").grain != trigger.partition_by:
        raise BadInput(
            f"--partition {key} is no {trigger.partition_by}, which is what the trigger {trigger.id} goes by"
        )
    return trigger.partitions_of_key(checked_key(key))[0]


class PartitionFiller:
    """Makes the groups that live events would, from what the catalog has."""

    def __init__(self, judge: Judge, loaded: LoadedTrigger) -> None:
        self._judge = judge
        self._db = judge.db
        self._loaded = loaded
        self._trigger = loaded.trigger
        self._inputs: dict[str, Asset] = {}

    async def open(self) -> "PartitionFiller":
        """Finds the trigger's assets."""
        trigger = self._trigger
        if trigger.prefixes or not trigger.asset_ids():
            self._inputs = {asset["id"]: asset async for asset in scan(self._db, trigger)}
        named = await assets.with_names(self._db, trigger.asset_ids())
        self._inputs |= {name: asset for name, (asset, _) in named.items() if asset}
        return self

    async def fill(self, wanted: Range) -> AsyncIterator[Filled]:
        size = max(1, _JUDGED_TOGETHER // max(1, len(self._inputs)))
        for names in batches(wanted.bounded(await self._names(wanted)), size):
            done = await executions.succeeded(self._db, self._loaded.flow, names) if wanted.only_missing else set()
            outcomes = await self._queue([name for name in names if name not in done], wanted)
            for name in names:
                yield outcomes.get(name) or Filled(name, "SKIPPED", reason="it has had a successful execution")

    async def _names(self, wanted: Range) -> Iterator[str]:
        trigger, grain = self._trigger, self._trigger.partition_by
        if grain == "KEY" or not grain:
            if wanted.first > wanted.last:
                raise BadInput(f"--from {wanted.first} comes after --to {wanted.last}, when compared as text")
            ids, most = [one["id"] for one in self._inputs.values()], None if wanted.allows_many else MANY_PERIODS + 1
            return iter(await partitions.keys_between(self._db, ids, wanted.first, wanted.last, most))
        zone = ZoneInfo(trigger.timezone)
        start, end = _period(wanted.first, "--from").bounds(zone)[0], _period(wanted.last, "--to").bounds(zone)[1]
        if start >= end:
            raise BadInput(f"--from {wanted.first} comes after --to {wanted.last}")
        return (period.name for period in Period.between(grain, start, end, zone))

    async def groups_for(self, names: Sequence[str]) -> tuple[list[Group], GroupFacts]:
        """A group for each partition, with the assets that have it and the variables that their events would give."""
        now = self._db.now()
        made = [Group(self._loaded.group_key(name), now, now, Cause(now)) for name in names]
        for group in made:
            group.assets = dict.fromkeys(self._inputs, True)
        facts = await self._judge.facts(wanted_for((self._loaded, group) for group in made))
        at = Moment(TODAY, facts.now)
        for group in made:
            partition = self._trigger.partition(group.key.partition)
            assert partition
            there = [name for name in self._inputs if is_there(Need(name, partition), facts, at)]
            group.assets = dict.fromkeys(there, True)
            variables = [self._variable(name, written_parts(name, partition, facts, at)) for name in there]
            group.backfill = trigger_variables(sorted(variables, key=lambda one: one["eventTime"]), partition)
        return made, facts

    def _variable(self, name: str, parts: Sequence[WrittenPartition]) -> Json:
        """The input as the event of its latest write would show it. What that write carried is no longer known."""
        latest = max(parts, key=lambda one: one.last)
        time, asset = parse_time(latest.updated), self._inputs[name]
        if "partition" in asset["metadata"]:
            asset = asset | {"metadata": asset["metadata"] | {"partition": latest.key}}
        return AssetEvent(latest.last, "UPDATED", time, asset, Cause(time), partitions=[latest.key]).variable()

    async def _queue(self, names: Sequence[str], wanted: Range) -> dict[str, Filled]:
        """Judges the groups, and stores them. If a daemon has started one of them meanwhile, it judges them again."""
        while True:
            with suppress(cursor.Overlap):
                return await self._try_to_queue(names, wanted)

    def _asked_about(self, group: Group, name: str, facts: GroupFacts) -> list[WrittenPartition]:
        """The parts of an input whose writes `when` is asked about: those that would join the group."""
        trigger, partition = self._trigger, self._trigger.partition(group.key.partition)
        assert partition
        parts = [] if name in trigger.unpartitioned else written_parts(name, partition, facts, Moment(TODAY, facts.now))
        return [one for one in parts if trigger.partitions_of_key(one.key)]

    async def _apply_when(self, made: Sequence[Group], facts: GroupFacts) -> tuple[dict[str, str], Verdicts]:
        """Asks `when` about the latest write of each part. Gives why groups are skipped, and what has passed."""
        asking: dict[int, set[str]] = {}
        for group in made:
            for part in (part for name in group.assets for part in self._asked_about(group, name, facts)):
                asking.setdefault(part.last, set()).add(group.key.partition)
        by_position = {
            event.position: await self._judge.conditions.of_event(
                self._loaded, event.variable(), [*asking[event.position]]
            )
            async for event in firings.events_at(self._db, asking)
        }
        reasons, passed = {}, Verdicts()
        for group in made:
            refused: dict[str, Verdict] = {}
            for name in group.assets:
                for part in self._asked_about(group, name, facts):
                    verdict = by_position.get(part.last, {}).get(group.key.partition)
                    verdict = verdict or await self._without_event(group, name, part, facts)
                    if verdict.allows:
                        passed[Asked(group.key, facts.id_of(name), part.key)] = Answers(passed=part.last)
                    elif verdict.error or name not in refused:
                        refused[name] = verdict
            if refused and (reason := self._leave_out(group, refused, facts)):
                reasons[group.id] = reason
        return reasons, passed

    async def _without_event(self, group: Group, name: str, part: WrittenPartition, facts: GroupFacts) -> Verdict:
        """The verdict on a write whose event retention has removed. Today's metadata may be another partition's."""
        if not _READS_THE_WRITE.search(self._trigger.when or ""):
            asset, partition = self._variable(name, [part]), group.key.partition
            asset["metadata"] = {}
            return (await self._judge.conditions.of_event(self._loaded, asset, [partition]))[partition]
        answers = facts.verdicts.get(Asked(group.key, facts.id_of(name), part.key), Answers())
        if answers.passed >= part.last:
            return Verdict(True)
        cause = "its latest write did not pass `when`" if answers.declined >= part.last else "`when` cannot be asked"
        return Verdict(False, f"{cause}, and the event of {name} is no longer kept. Use `flow run --partition`")

    def _leave_out(self, group: Group, refused: dict[str, Verdict], facts: GroupFacts) -> str | None:
        """Takes from a group the inputs that `when` has refused. If it cannot do without them, it says why."""
        if error := next((one.error for one in refused.values() if one.error), None):
            return error
        if self._trigger.all_of or refused.keys() == group.assets.keys():
            return Verdict(False).reason + (f" for {some_of([*refused])}" if self._trigger.all_of else "")
        group.assets = {name: True for name in group.assets if name not in refused}
        ids = set(map(facts.id_of, group.assets))
        kept = [one for one in (group.backfill or {})["assets"] if one["id"] in ids]
        group.backfill = trigger_variables(kept, self._trigger.partition(group.key.partition))
        return None

    async def _try_to_queue(self, names: Sequence[str], wanted: Range) -> dict[str, Filled]:
        loaded, dry_run, outcomes = self._loaded, wanted.dry_run, {}
        made, facts = await self.groups_for(names)
        declined, passed = await self._apply_when(made, facts) if self._trigger.has_when else ({}, Verdicts())
        facts.verdicts.add(passed.items())
        starts, waiting = [], []
        async with self._db.transaction() as tx:
            turn = 0 if dry_run else await cursor.lock(tx)
            live = {one.key: one for one in await groups.of_partitions(tx, loaded.flow, self._trigger.id, names)}
            for group in made:
                name, holds = group.key.partition, list(holds_on(group, loaded, facts, Moment(TODAY, facts.now)))
                lacking = [hold.detail for hold in holds if hold.kind != "RUNNING"]
                if reason := declined.get(group.id):
                    outcomes[name] = Filled(name, "SKIPPED", reason=reason)
                elif lacking or not group.assets:
                    outcomes[name] = Filled(name, "SKIPPED", reason="; ".join(lacking) or "no input has all of it")
                elif group.key in live:
                    outcomes[name] = Filled(name, "WAITING", live[group.key].id, "a group waits for it already")
                elif holds:
                    group.awaits, group.due = holds[0].awaits, facts.now
                    waiting.append(group)
                    outcomes[name] = Filled(name, "WAITING", None if dry_run else group.id, holds[0].detail)
                else:
                    starts.append(Start(loaded, group))
                    outcomes[name] = Filled(name, "QUEUED", None if dry_run else group.id)
            if not dry_run:
                await cursor.store_plan(tx, plan_of(starts, waiting, turn=turn)._replace(verdicts=passed))
                ids = [start.group.id for start in starts] + [group.id for group in waiting]
                await operations.note(tx, ids, "backfill", wanted.by)
        await self._db.wakeups.notify("queue")
        if waiting or passed:
            await self._db.wakeups.notify("events")
        return outcomes


async def fill_ticks(
    db: Database, flow: str, revision: int, trigger: Schedule, wanted: Range, flows: FlowStore
) -> AsyncIterator[Filled]:
    """Queues the ticks that have passed. They run one at a time, as live ones do."""
    zone, now = ZoneInfo(trigger.timezone), db.now()
    start, end = times_of(wanted.first, "--from", zone)[0], times_of(wanted.last, "--to", zone)[1]
    if start > end:
        raise BadInput(f"--from {wanted.first} comes after --to {wanted.last}")

    def ticks() -> Iterator[datetime]:
        tick = start - timedelta.resolution
        while (tick := trigger.ticks.after(tick)) <= min(end, now):
            yield tick

    unfinished = await executions.unfinished_ticks(db, flow, trigger.id)
    conditions = Conditions(db, flows)
    for some in batches(wanted.bounded(ticks()), 500):
        seconds = {tick: str(int(tick.timestamp())) for tick in some}
        done = await executions.succeeded(db, flow, [*seconds.values()]) if wanted.only_missing else set()
        outcomes, queued = [], []
        for tick in some:
            key, variables = trigger.ticks.local(tick), trigger.variables(tick)
            if seconds[tick] in done:
                outcomes.append(Filled(key, "SKIPPED", reason="it has had a successful execution"))
            elif tick in unfinished:
                outcomes.append(Filled(key, "SKIPPED", reason="its execution has not ended"))
            elif not (verdict := await conditions.verdict(flow, revision, trigger, variables)).allows:
                outcomes.append(Filled(key, "SKIPPED", reason=verdict.reason))
            elif wanted.dry_run:
                outcomes.append(Filled(key, "QUEUED"))
            else:
                chain = (f"{flow}/{trigger.id}",)
                queued.append(NewExecution(flow, revision, now, chain, trigger.id, variables, tick, backfill=True))
                outcomes.append(Filled(key, "QUEUED", queued[-1].id))
        if queued:
            async with db.transaction() as tx:
                await executions.enqueue(tx, queued)
                await operations.note(tx, [one.id for one in queued], "backfill", wanted.by)
            await db.wakeups.notify("queue")
        for outcome in outcomes:
            yield outcome


def times_of(text: str, flag: str, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """The first and the last instant that a time, a day, a week or a month means, in the schedule's zone by default."""
    if re.match(r"\s*[09]\d{3}", text):  # Its ticks, or its time in another zone, may not be a date at all.
        raise BadInput(f"{flag} {text!r:.80} is too far off. Use a year from 1000 to 8999")
    if (period := period_of(text)) and period.grain != "HOUR":
        start, end = period.bounds(zone)
        return start, end - timedelta.resolution
    try:
        time = parse_time(text)
    except BadInput as error:
        raise BadInput(f"{flag} {error}") from None
    time = time if _HAS_ZONE.search(text.strip()) else time.replace(tzinfo=zone)
    return time, time


async def cancel(judge: Judge, flow: str, by: str) -> tuple[int, int]:
    """Cancels all of a flow's backfills. Gives how many executions that ends, and how many are running and go on."""
    db = judge.db
    async with db.transaction() as tx:
        turn = await cursor.lock(tx)
        waiting = [(judge.matcher.of_group(group), group) for group in await groups.of_backfills(tx, flow)]
        starts = [Start(loaded, group, CANCELLED) for loaded, group in waiting if loaded]
        await cursor.store_plan(tx, plan_of(starts, [], turn=turn))
        cancelled, running = await executions.cancel_backfills(tx, flow, CANCELLED)
        cancelled += (start.execution.id for start in starts)
        await operations.note(tx, cancelled, "cancel", by)
    await db.wakeups.notify("events")
    return len(cancelled), running
