"""Decides what matched events start: the loop guard, allOf and debounce. Time is the events' own, so the result
does not depend on where a batch ends or on when it is read."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from assetd.flows.triggers import EventTrigger
from assetd.model.events import AssetEvent, Cause
from assetd.model.executions import NewExecution
from assetd.model.states import State
from assetd.model.values import Json
from assetd.triggers.matcher import Armed


@dataclass
class Group:
    """Events that will start one execution."""

    first: datetime
    last: datetime
    cause: Cause
    seen: set[str] = field(default_factory=set)
    """The assets of `allOf` that have had their event."""
    stored: bool = False
    """Whether earlier events of it wait in the database. `positions` and `latest` hold only the others."""
    positions: list[int] = field(default_factory=list)
    latest: dict[str, AssetEvent] = field(default_factory=dict)

    def add(self, event: AssetEvent, trigger: EventTrigger) -> None:
        asset_id = event.asset["id"]
        self.last = event.time
        self.positions.append(event.position)
        self.latest[asset_id] = event
        if asset_id in trigger.awaited:
            self.seen.add(asset_id)
        if event.cause is not self.cause:
            chain = Counter(self.cause.chain) | Counter(event.cause.chain)
            self.cause = Cause(min(self.cause.origin, event.cause.origin), tuple(chain.elements()))

    def missing(self, trigger: EventTrigger) -> list[str]:
        return [asset_id for asset_id in trigger.all_of if asset_id not in self.seen]

    def due(self, trigger: EventTrigger) -> datetime | None:
        if not trigger.awaited <= self.seen:
            return None
        if not trigger.debounce:
            return self.last
        quiet = self.last + trigger.debounce
        return min(quiet, self.first + trigger.max_wait) if trigger.max_wait else quiet

    def to_json(self) -> Json:
        origin, chain = self.cause
        return {"first": self.first, "last": self.last, "origin": origin, "chain": chain, "seen": sorted(self.seen)}

    @classmethod
    def from_json(cls, summary: Any) -> "Group":
        first, last, origin = (datetime.fromisoformat(summary[name]) for name in ("first", "last", "origin"))
        return cls(first, last, Cause(origin, tuple(summary["chain"])), set(summary["seen"]), stored=True)


@dataclass
class Start:
    armed: Armed
    group: Group
    looped: bool = False

    def execution(self) -> NewExecution:
        armed, (origin, chain) = self.armed, self.group.cause
        assets = [event.variable() for event in sorted(self.group.latest.values(), key=lambda event: event.position)]
        execution = NewExecution(armed.flow, armed.revision, origin, (*chain, armed.key), armed.trigger.id)
        execution.trigger = {"asset": assets[-1], "assets": assets}
        if self.looped:
            last_time_round = len(chain) - 1 - chain[::-1].index(armed.key)
            execution.state = State.CANCELLED
            execution.error = (
                f"stopped a loop: {' -> '.join((*chain[last_time_round:], armed.key))}, through the asset "
                f"{assets[-1]['id']}. Narrow the trigger's filters, or raise its maxReentries"
            )
        return execution


@dataclass
class Plan:
    waiting: dict[Armed, Group | None] = field(default_factory=dict)
    """None where a group has just left."""
    starts: list[Start] = field(default_factory=list)

    def add(self, armed: Armed, event: AssetEvent) -> None:
        trigger = armed.trigger
        looped = event.cause.chain.count(armed.key) > trigger.max_reentries
        self.release(armed, event.time)
        group = (None if looped else self.waiting.get(armed)) or Group(event.time, event.time, event.cause)
        group.add(event, trigger)
        if looped or not (trigger.all_of or trigger.debounce or group.stored):
            self.starts.append(Start(armed, group, looped))
        else:
            self.waiting[armed] = group
            self.release(armed, event.time)

    def release(self, armed: Armed, now: datetime) -> None:
        group = self.waiting.get(armed)
        if group and (due := group.due(armed.trigger)) and due <= now:
            self.starts.append(Start(armed, group))
            self.waiting[armed] = None
