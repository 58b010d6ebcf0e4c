"""Gathers matched events in groups, and decides which executions they start. It does no I/O.

It goes by the events' own times and positions, so a backlog starts nothing that the same events would have held live.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from assetd.model.events import WRITES, AssetEvent
from assetd.model.executions import NewExecution
from assetd.model.facts import TODAY, Moment, Wanted, Work
from assetd.model.groups import Group, GroupKey, Hold
from assetd.model.partitions import Partition
from assetd.model.states import State
from assetd.model.values import Json, dumps
from assetd.storage import cursor
from assetd.storage.facts import Answers, Asked, GroupFacts, Verdicts
from assetd.triggers.holds import add_wanted, debounce_hold, holds_on, watched_hold
from assetd.triggers.matcher import LoadedTrigger

Match = tuple[LoadedTrigger, AssetEvent, Sequence[str]]
"""A trigger, an event that it matches, and the partitions of the groups that the event joins."""
Declined = dict[tuple[LoadedTrigger, int], dict[str, str | None]]
"""By trigger and position: the partitions for which `when` does not hold, each with its error if it has failed."""

STOPPED_A_LOOP = "stopped a loop"
USE_REPLAY = ". Mend that, and run `assetd replay` with --failed, which asks `when` again and judges the holds"
"""Ends the error of an execution that stands for an event for which `when` has failed."""

_MOST_KEYS = 100
"""Past this, an execution for one partition gets only its own of an event's keys. Else each would hold them all."""
_MANY_INPUTS = 100
_LONGEST_ERROR = 2000


@dataclass
class Start:
    """A group that becomes an execution. With an `error`, that is created as ended."""

    loaded: LoadedTrigger
    group: Group
    error: str | None = None
    ends_as: State = State.CANCELLED

    @cached_property
    def execution(self) -> NewExecution:
        loaded, group = self.loaded, self.group
        partition = loaded.trigger.partition(group.key.partition)
        assets = [event.variable() for event in sorted(group.latest.values(), key=lambda event: event.position)]
        variables = group.backfill or trigger_variables(assets, partition)
        return NewExecution(
            flow=loaded.flow,
            revision=loaded.revision,
            origin=group.cause.origin,
            chain=(*group.cause.chain, loaded.key),
            trigger_id=loaded.trigger.id,
            trigger=variables,
            state=self.ends_as if self.error else State.QUEUED,
            error=self.error and self.error[:_LONGEST_ERROR],
            partition=group.key.partition or None,
            backfill=bool(group.backfill),
            id=group.id,
        )


def trigger_variables(assets: list[Json], partition: Partition | None) -> Json:
    if not partition:
        return {"asset": assets[-1], "assets": assets}
    assets = [_narrowed(asset, partition) for asset in assets]
    return ({"asset": assets[-1]} if assets else {}) | {"assets": assets} | partition.variables()


def _narrowed(asset: Json, partition: Partition) -> Json:
    keys = asset["partitions"]
    long = [name for name in ("metadata", "written") if _is_long(asset[name].get("partition"))]
    if len(keys) > _MOST_KEYS:
        keys = partition.overlapping_among(keys)
    if len(asset.get("checks", ())) > _MOST_KEYS:
        own = {None, *keys}
        asset = asset | {"checks": [one for one in asset["checks"] if one["partition"] in own]}
    return asset | {"partitions": keys} | {name: asset[name] | {"partition": keys} for name in long}


def _is_long(given: object) -> bool:
    """Whether a `partition` in the metadata has many keys, be it a list or the JSON text of one."""
    return len(given) > _MOST_KEYS if isinstance(given, list) else isinstance(given, str) and len(given) > 2000


def describe(holds: Iterable[Hold]) -> str:
    return "; ".join(f"{hold.kind}: {hold.detail}" for hold in holds)


def wanted_by(matches: Iterable[Match], wanted: Wanted) -> Wanted:
    """Adds the facts for the groups that these events join."""
    joining: dict[tuple[LoadedTrigger, str], tuple[set[str], set[str]]] = {}
    for loaded, event, partitions in matches:
        for partition in partitions if loaded.trigger.gathers_events else ():
            assets, runs = joining.setdefault((loaded, partition), (set(), set()))
            assets.add(event.ids[0])
            runs.update(event.run.within if event.run else ())
    for (loaded, partition), (assets, runs) in joining.items():
        add_wanted(wanted, loaded.trigger, loaded.group_key(partition), assets, runs)
    return wanted


@dataclass
class Planner:
    """Moves each group on which no hold is left to `starts`. After `add` for each event come `review` and `settle`."""

    facts: GroupFacts
    is_replay: bool = False
    """A replay goes by today's facts. Its groups for partitions are judged only once they have all their events."""
    waiting: dict[GroupKey, tuple[LoadedTrigger, Group]] = field(default_factory=dict)
    starts: list[Start] = field(default_factory=list)
    declined: Declined = field(default_factory=dict)
    passed_over: list[cursor.Fired] = field(default_factory=list)
    """The events for which `when` is false."""
    verdicts: Verdicts = field(default_factory=Verdicts)
    """Those that this plan adds to the facts."""
    _awaited: dict[str, set[str]] = field(default_factory=dict)
    """By group, for one with many inputs: the assets that must have an event before it is judged in passing again."""

    def add(self, loaded: LoadedTrigger, event: AssetEvent, partitions: Sequence[str]) -> None:
        if self.declined and not (partitions := self._allowed(loaded, event, partitions)):
            return
        trigger, looped = loaded.trigger, event.cause.chain.count(loaded.key) > loaded.trigger.max_reentries
        for key in map(loaded.group_key, partitions):
            if key in self.waiting:
                self._judge_in_passing(key, event.position - 1, event)
            if self.declined:
                self._note_verdict(loaded, event, key, Answers(passed=event.position))
            if trigger.gathers_events and not looped:
                _, group = self.waiting.setdefault(key, (loaded, Group(key, event.time, event.time, event.cause)))
                trigger.gather(group, event)
                self._awaited.get(group.id, set()).difference_update(map(self.facts.id_of, event.ids))
                self._judge_in_passing(key, event.position, event)
        if looped or not trigger.gathers_events:
            alone = Group(loaded.group_key(""), event.time, event.time, event.cause)
            alone.add(event)
            self.starts.append(Start(loaded, alone, _stopped_loop(loaded, event) if looped else None))

    def _allowed(self, loaded: LoadedTrigger, event: AssetEvent, partitions: Sequence[str]) -> list[str]:
        """The partitions for which `when` holds. Each for which it has failed gets a FAILED execution."""
        declined = self.declined.get((loaded, event.position), {})
        for key in (loaded.group_key(name) for name in partitions if name in declined):
            self._note_verdict(loaded, event, key, Answers(declined=event.position))
            if error := declined[key.partition]:
                alone = Group(key, event.time, event.time, event.cause)
                alone.add(event)
                error = error[: _LONGEST_ERROR - len(USE_REPLAY)].rstrip(".") + USE_REPLAY
                self.starts.append(Start(loaded, alone, error, State.FAILED))
            else:
                self.passed_over.append(cursor.Fired(key, [event.position], None))
        return [name for name in partitions if name not in declined]

    def _note_verdict(self, loaded: LoadedTrigger, event: AssetEvent, group: GroupKey, answers: Answers) -> None:
        if loaded.trigger.has_when and event.kind in WRITES and (part := loaded.trigger.partition(group.partition)):
            new = [(Asked(group, event.ids[0], key), answers) for key in part.overlapping_among(event.partitions)]
            self.verdicts.add(new)
            self.facts.verdicts.add(new)

    def _judge_in_passing(self, key: GroupKey, position: int, event: AssetEvent) -> None:
        """Starts a group between two events. One that waits for upstream work is only started by `settle`."""
        (loaded, group), at = self.waiting[key], Moment(TODAY if self.is_replay else position, event.time)
        trigger = loaded.trigger
        if self.is_replay and key.partition:
            return
        is_decided = group.ready if trigger.wait_for_upstream else debounce_hold(group, trigger, at)
        if (is_decided or self._awaited.get(group.id)) and not self._has_expired(loaded, group, at):
            return
        first = next(holds_on(group, loaded, self.facts, at), None)
        self._note_ready(group, first, at)
        if first and not group.ready and len(trigger.all_of or group.assets) > _MANY_INPUTS:
            self._awaited[group.id] = set(map(self.facts.id_of, first.assets)) if first.kind == "INPUT" else {""}
        if not self._expire_if_due(loaded, group, bool(first), at) and not first and not trigger.wait_for_upstream:
            self._start(loaded, group)

    def review(self, at: Moment) -> list[tuple[LoadedTrigger, Group]]:
        """Judges the groups after the last event. Gives those that only upstream work might hold, for `settle`."""
        undecided = []
        for loaded, group in list(self.waiting.values()):
            holds = list(holds_on(group, loaded, self.facts, at))
            if holds or not loaded.trigger.wait_for_upstream:
                self._decide(loaded, group, holds, at)
            else:
                self._note_ready(group, None, at)
                group.is_stuck = False
                undecided.append((loaded, group))
        return undecided

    def settle(self, undecided: Iterable[tuple[LoadedTrigger, Group]], at: Moment) -> None:
        """Decides on the rest, once the facts have what lies upstream of them."""
        for loaded, group in undecided:
            self._decide(loaded, group, list(holds_on(group, loaded, self.facts, at)), at)

    def work(self) -> list[Work]:
        """What this plan sets off, or keeps waiting only for a time."""
        starting = [start.group for start in self.starts if not start.error]
        moving = [group for _, group in self.waiting.values() if not group.is_stuck]
        return [
            Work(one.id, "HELD", one.key.flow, one.key.partition or None, one.cause.origin) for one in starting + moving
        ]

    def _decide(self, loaded: LoadedTrigger, group: Group, holds: list[Hold], at: Moment) -> None:
        self._note_ready(group, holds[0] if holds else None, at)
        if self._expire_if_due(loaded, group, bool(holds), at):
            return None
        if not holds:
            return self._start(loaded, group)
        watched = watched_hold(holds)
        expires = group.first + loaded.trigger.expire_after if loaded.trigger.expire_after else None
        group.is_stuck, group.awaits, group.is_for_table = watched.is_stuck, watched.awaits, watched.is_for_table
        group.due = min(filter(None, (watched.until, expires)), default=None)
        group.within = {key for key in group.within if self.facts.going([key], at)}
        return None

    def _note_ready(self, group: Group, first: Hold | None, at: Moment) -> None:
        group.ready = None if first and first.kind in ("INPUT", "CHECKS") else group.ready or at.time

    def _has_expired(self, loaded: LoadedTrigger, group: Group, at: Moment) -> bool:
        after = loaded.trigger.expire_after
        return bool(after and not self.is_replay and group.first + after <= at.time)

    def _expire_if_due(self, loaded: LoadedTrigger, group: Group, is_held: bool, at: Moment) -> bool:
        """Cancels a group that is held past `expireAfter`, or whose checks had not passed by then."""
        if not (self._has_expired(loaded, group, at) and (after := loaded.trigger.expire_after)):
            return False
        facts = self.facts if is_held else self.facts.checked_by(group.first + after)
        if holds := describe(holds_on(group, loaded, facts, at)):
            self._start(loaded, group, f"the group expired after the trigger's expireAfter, still held by {holds}")
        return bool(holds)

    def put_off_past(self, most_bytes: int, until: datetime) -> None:
        """Leaves to a later plan the partitions whose executions pass that size. One event may start thousands."""
        starts, self.starts = self.starts, []
        counts = Counter(start.group.key for start in starts)
        for start in starts:
            group = start.group
            can_wait = group.key.partition and start.ends_as is not State.FAILED
            if can_wait and most_bytes <= 0 and counts[group.key] == 1 and group.key not in self.waiting:
                group.is_stuck, group.awaits, group.due = False, None, until
                self.waiting[group.key] = start.loaded, group
            else:
                if group.key.partition and most_bytes <= 0 and start.ends_as is State.FAILED:
                    group.latest.clear()  # It never runs, so it can do without its asset.
                most_bytes -= len(dumps(start.execution.trigger)) if group.key.partition else 0
                self.starts.append(start)

    def _start(self, loaded: LoadedTrigger, group: Group, error: str | None = None) -> None:
        del self.waiting[group.key]
        self.starts.append(Start(loaded, group, error))
        if group.key.partition and not error:
            self.facts.unfinished[group.key] = group.id


def _stopped_loop(loaded: LoadedTrigger, event: AssetEvent) -> str:
    loop = describe_loop(event.cause.chain, loaded.key)
    return f"{loop}, through the asset {event.ids[0]}. Narrow the trigger's filters, or raise its maxReentries"


def describe_loop(chain: Sequence[str], key: str) -> str:
    last_time_round = len(chain) - 1 - chain[::-1].index(key) if key in chain else 0
    return f"{STOPPED_A_LOOP}: {' -> '.join((*chain[last_time_round:], key))}"


def plan_of(
    starts: Sequence[Start], waiting: Sequence[Group], *, turn: int, position: int | None = None, forced: bool = False
) -> cursor.Plan:
    """What the database has to store, for these groups to start and those to wait."""
    groups = [*(start.group for start in starts), *waiting]
    fired = [cursor.Fired(group.key, group.positions, group.id) for group in groups]
    return cursor.Plan(
        turn,
        position,
        executions=[start.execution for start in starts],
        fired=fired,
        waiting=waiting,
        ended=[start.group for start in starts if start.group.stored],
        forced=forced,
    )
