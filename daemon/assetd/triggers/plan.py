"""Decides what matched events start: the loop guard, allOf and debounce. Time is the events' own, so the result
does not depend on where a batch ends or on when it is read."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from assetd.flows.triggers import EventTrigger
from assetd.model.errors import BadInput
from assetd.model.events import AssetEvent, Cause
from assetd.model.executions import NewExecution
from assetd.model.states import State
from assetd.model.times import parse_time
from assetd.model.values import Json, dumps
from assetd.triggers.matcher import LoadedTrigger

_FULL = 8 * 2**20
"""Bytes of events that end a debounce early. Each may be of another asset, which its execution would have to hold."""


@dataclass
class Group:
    """Events that will start one execution."""

    first: datetime
    last: datetime
    cause: Cause
    awaited: frozenset[str]
    seen: set[str] = field(default_factory=set)
    """Those of `awaited`, the assets of `allOf`, that have had their event."""
    size: int = 0
    stored: bool = False
    """Whether earlier events of it wait in the database. `positions` and `latest` hold only the others."""
    positions: list[int] = field(default_factory=list)
    latest: dict[str, AssetEvent] = field(default_factory=dict)

    def add(self, event: AssetEvent) -> None:
        asset_id = event.asset["id"]
        self.last = event.time
        self.positions.append(event.position)
        self.latest[asset_id] = event
        if asset_id in self.awaited:
            self.seen.add(asset_id)
        if event.cause is not self.cause:
            # Each trigger counts as often as in the chain that has it most, and the longer chain keeps its order.
            longer, shorter = sorted((self.cause.chain, event.cause.chain), key=len, reverse=True)
            others = (Counter(shorter) - Counter(longer)).elements() if shorter else ()
            self.cause = Cause(min(self.cause.origin, event.cause.origin), (*others, *longer))

    def missing(self, trigger: EventTrigger) -> list[str]:
        return [asset_id for asset_id in trigger.all_of if asset_id not in self.seen]

    def due(self, trigger: EventTrigger) -> datetime | None:
        if not trigger.awaited <= self.seen:
            return None
        if not trigger.debounce or self.size >= _FULL:
            return self.last
        quiet = self.last + trigger.debounce
        return min(quiet, self.first + trigger.max_wait) if trigger.max_wait else quiet

    def to_json(self) -> Json:
        origin, chain = self.cause
        times = {"first": self.first, "last": self.last, "origin": origin}
        return times | {"chain": chain, "awaited": sorted(self.awaited), "seen": sorted(self.seen), "size": self.size}

    @classmethod
    def from_json(cls, summary: Any) -> "Group":
        try:
            first, last, origin = (parse_time(summary[name]) for name in ("first", "last", "origin"))
            cause = Cause(origin, tuple(summary["chain"]))
            awaited, seen, size = frozenset(summary["awaited"]), set(summary["seen"]), int(summary["size"])
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(f"the summary of the events that wait in it cannot be read: {error!r:.200}") from None
        return cls(first, last, cause, awaited, seen, size, stored=True)


@dataclass
class Start:
    armed: LoadedTrigger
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
    waiting: dict[LoadedTrigger, Group | None] = field(default_factory=dict)
    """None where a group has just left."""
    starts: list[Start] = field(default_factory=list)

    def add(self, armed: LoadedTrigger, event: AssetEvent) -> None:
        trigger = armed.trigger
        looped = event.cause.chain.count(armed.key) > trigger.max_reentries
        self.release(armed, event.time)
        waiting = None if looped else self.waiting.get(armed)
        group = waiting or Group(event.time, event.time, event.cause, trigger.awaited)
        group.add(event)
        if trigger.debounce and not (trigger.all_of or trigger.asset_id):
            group.size += len(dumps(event.asset).encode())
        if looped or not (trigger.all_of or trigger.debounce):
            self.starts.append(Start(armed, group, looped))
        else:
            self.waiting[armed] = group
            self.release(armed, event.time)

    def release(self, armed: LoadedTrigger, now: datetime) -> None:
        group = self.waiting.get(armed)
        if group and (due := group.due(armed.trigger)) and due <= now:
            self.starts.append(Start(armed, group))
            self.waiting[armed] = None
