"""Decides which executions the matched events start, applying the loop guard, allOf and debounce.

It goes by the events' own times, so the result does not depend on where a batch ends or on when it is read.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from assetd.model.events import AssetEvent
from assetd.model.executions import NewExecution
from assetd.model.states import State
from assetd.model.values import dumps
from assetd.storage import cursor
from assetd.triggers.groups import Group
from assetd.triggers.matcher import LoadedTrigger


@dataclass
class Start:
    """A group that is ready to start its execution. If it `looped`, the execution is created as CANCELLED."""

    loaded: LoadedTrigger
    group: Group
    looped: bool = False

    @cached_property
    def execution(self) -> NewExecution:
        loaded, (origin, chain) = self.loaded, self.group.cause
        assets = [event.variable() for event in sorted(self.group.latest.values(), key=lambda event: event.position)]
        execution = NewExecution(loaded.flow, loaded.revision, origin, (*chain, loaded.key), loaded.trigger.id)
        execution.trigger = {"asset": assets[-1], "assets": assets}
        if self.looped:
            last_time_round = len(chain) - 1 - chain[::-1].index(loaded.key)
            execution.state = State.CANCELLED
            execution.error = (
                f"stopped a loop: {' -> '.join((*chain[last_time_round:], loaded.key))}, through the asset "
                f"{assets[-1]['id']}. Narrow the trigger's filters, or raise its maxReentries"
            )
        return execution


@dataclass
class Planner:
    """Gathers matched events in groups, and moves each group that is ready to `starts`."""

    waiting: dict[LoadedTrigger, Group | None] = field(default_factory=dict)
    """The group that waits in each trigger, or None if that group has just started."""
    starts: list[Start] = field(default_factory=list)

    def add(self, loaded: LoadedTrigger, event: AssetEvent) -> None:
        """Adds a matched event to its trigger's group, and starts the group if it need not wait."""
        trigger = loaded.trigger
        looped = event.cause.chain.count(loaded.key) > trigger.max_reentries
        self.release(loaded, event.time)
        waiting = None if looped else self.waiting.get(loaded)
        group = waiting or Group(event.time, event.time, event.cause, trigger.awaited)
        group.add(event)
        if trigger.debounce and not (trigger.all_of or trigger.asset_id):
            group.size += len(dumps(event.asset).encode())
        if looped or not trigger.gathers_events:
            self.starts.append(Start(loaded, group, looped))
        else:
            self.waiting[loaded] = group
            self.release(loaded, event.time)

    def release(self, loaded: LoadedTrigger, now: datetime) -> None:
        """Moves the trigger's waiting group to `starts`, if it is due by `now`."""
        group = self.waiting.get(loaded)
        if group and (due := loaded.trigger.due(group)) and due <= now:
            self.starts.append(Start(loaded, group))
            self.waiting[loaded] = None


def plan_of(
    starts: list[Start],
    waiting: Mapping[LoadedTrigger, Group | None],
    *,
    turn: int,
    position: int | None,
    forced: bool = False,
) -> cursor.Plan:
    """What the database has to store, for these groups to start and those to wait."""
    fired = [
        cursor.Fired(one.loaded.flow, one.loaded.trigger.id, one.group.positions, one.execution.id, one.group.stored)
        for one in starts
    ]
    fired += (cursor.Fired(one.flow, one.trigger.id, group.positions, None) for one, group in waiting.items() if group)
    waits = [
        cursor.StillWaiting(one.flow, one.trigger.id, group.to_json(), one.trigger.due(group))
        if group
        else cursor.StillWaiting(one.flow, one.trigger.id, None, None)
        for one, group in waiting.items()
    ]
    return cursor.Plan(turn, position, [start.execution for start in starts], fired, waits, forced)
