"""EventTrigger: starts a flow for asset events. `dispatch` is the loop that gives them to it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from assetd.flows.triggers import DISABLED, Explanation, Fate, Question, parse_trigger
from assetd.model.errors import BadInput
from assetd.model.events import AssetEvent, Kind
from assetd.model.fields import ANY_CASE, AssetId, Duration, Many, Name
from assetd.model.filters import Check
from assetd.model.limits import MIB
from assetd.model.problems import Invalid, Problem
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.storage import events, firings
from assetd.storage.database import Database
from assetd.storage.firings import Firing
from assetd.triggers.filters import AssetTrigger, unmatched
from assetd.triggers.groups import Group

_FULL = 8 * MIB
"""Bytes of events that end a debounce early. Each may be of another asset, which its execution would have to hold."""


class EventTrigger(AssetTrigger):
    events: Many[Annotated[Kind, ANY_CASE]] = []
    only_if_changed: Many[Name] = []
    all_of: Many[AssetId] = []
    debounce: Duration | None = None
    max_wait: Duration | None = None
    max_reentries: int = Field(0, ge=0, le=1000)

    reads_events = True

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.max_wait and not self.debounce:
            raise Invalid([Problem(("maxWait",), "only bounds a debounce. Add `debounce`, or remove it")])
        if self.all_of and self.asset_id:
            raise Invalid([Problem(("allOf",), "names the assets itself. Remove `assetId`")])
        return self

    def advice(self, source: Json) -> Iterator[Problem]:
        yield from super().advice(source)
        if not self.events:
            yield Problem((), "has no `events`, so it never fires. Add `events: [CREATED, UPDATED]`")
        if "USED" in self.events:
            message = "USED fires on every read, write and failed run. For new data, use CREATED and UPDATED"
            yield Problem(("events",), message)

    def asset_ids(self) -> list[str]:
        return self.all_of or super().asset_ids()

    @cached_property
    def awaited(self) -> frozenset[str]:
        return frozenset(self.all_of)

    @property
    def gathers_events(self) -> bool:
        """Whether events may wait in it. If not, each starts an execution of its own."""
        return bool(self.all_of or self.debounce)

    def event_checks(self, event: AssetEvent) -> Iterator[Check]:
        """The one definition of a match: all of these hold."""
        yield Check("events", self.events, event.kind, event.kind in self.events)
        if self.all_of:
            yield Check("allOf", self.all_of, event.ids[0], not self.awaited.isdisjoint(event.ids))
        yield from self.checks(event.asset, event.ids)
        if self.only_if_changed and event.kind == "UPDATED":
            changed = event.changed or []
            yield Check(
                "onlyIfChanged", self.only_if_changed, changed, any(key in changed for key in self.only_if_changed)
            )

    def matches(self, event: AssetEvent) -> bool:
        return all(check.holds for check in self.event_checks(event))

    def missing(self, group: Group) -> list[str]:
        """The assets of `allOf` that have had no event in the group."""
        return [asset_id for asset_id in self.all_of if asset_id not in group.seen]

    def due(self, group: Group) -> datetime | None:
        """When the group starts its execution, or None while it lacks an asset."""
        if not self.awaited <= group.seen:
            return None
        if not self.debounce or group.size >= _FULL:
            return group.last
        quiet = group.last + self.debounce
        return min(quiet, group.first + self.max_wait) if self.max_wait else quiet

    async def stored_group(self, db: Database, flow: str, summary: Any) -> Group:
        """The group that waits in the database. If `allOf` was edited since, its events count towards the new one."""
        group = Group.from_json(summary)
        if group.awaited != self.awaited:
            waiting = await firings.latest_waiting(db, flow, self.id)
            group.awaited = self.awaited
            group.seen = {name for event in waiting.values() for name in self.awaited.intersection(event.ids)}
        return group

    async def explain(self, db: Database, question: Question) -> list[Explanation]:
        """Judges the filters with the daemon's own checks, and reads each event's fate from what the daemon stored."""
        latest = await events.latest_to_explain(db, question.asset_id, question.limit)
        fired = await firings.of_flow(db, question.flow, [event.position for event, _ in latest])
        own = {firing.position: firing for firing in fired if firing.trigger_id == self.id}
        waiting = await self._waiting_fate(db, question)
        explanations = []
        for event, writer_state in latest:
            checks, execution_id = list(self.event_checks(event)), None
            if firing := own.get(event.position):
                execution_id, hints = firing.execution_id, list(_surprises(event))
                fate = _started(firing) if execution_id else waiting
            else:
                fate = _given_up(event, question) or _not_fired(event, checks, question)
                hints = list(self.hints(event.asset, checks))
                if writer_state in ("FAILED", "KILLED"):
                    hints += [
                        f"The run that was to write the asset ended {writer_state}, so there is no UPDATED event."
                    ]
            explanations.append(Explanation(fate, event.time, checks, hints, event, execution_id))
        return explanations

    async def _waiting_fate(self, db: Database, question: Question) -> Fate:
        state = question.state
        if state and state.suspended_because:
            return Fate("WAITING", f"waits in a debounce or allOf, and is kept there while {state.suspended_because}")
        if not (state and state.waiting):  # An event may begin to wait after the trigger's state was read.
            return Fate("WAITING", "waits in a debounce or allOf")
        group = await self.stored_group(db, question.flow, state.waiting)
        if due := self.due(group):
            late = "" if due > db.now() else ", which has passed: `assetd run` or `assetd catch-up` will start the flow"
            return Fate("WAITING", f"waits in a debounce until {iso(due)}{late}")
        return Fate("WAITING", f"waits in allOf, which still lacks {', '.join(self.missing(group))}")


def read_event_trigger(source: Any, waiting: Any = None) -> EventTrigger:
    """A stored EventTrigger. Raises BadInput if it, or the summary of what waits in it, cannot be read."""
    trigger = parse_trigger(source)
    if not isinstance(trigger, EventTrigger):
        raise BadInput("it is stored as an EventTrigger, and is none")
    if waiting is not None:
        Group.from_json(waiting)
    return trigger


def _started(firing: Firing) -> Fate:
    state = f"is {firing.state}" if firing.state else "retention has removed"
    error = f": {firing.error}" if firing.error else ""
    return Fate("STARTED", f"started the execution {firing.execution_id}, which {state}{error}")


def _given_up(event: AssetEvent, question: Question) -> Fate | None:
    for loss in () if event.quiet else question.given_up:
        with suppress(BadInput):
            among = (loss.first_waiting or loss.read_to + 1) <= event.position <= loss.head
            if among and read_event_trigger(loss.source).matches(event):
                reason = (
                    f"given up, as 1 of {loss.waiting + loss.unread:,}, when the trigger was dropped because "
                    f"{loss.reason}. To run it once the trigger is back: {_replay_command(event, question)}"
                )
                return Fate("PASSED_OVER", reason)
    return None


def _not_fired(event: AssetEvent, checks: list[Check], question: Question) -> Fate:
    if not (state := question.state):
        return DISABLED
    if fate := unmatched(checks):
        return fate
    if event.quiet:
        why = "it was reported with --no-trigger, or by an OpenLineage DatasetEvent or JobEvent"
    elif event.position <= state.since:
        why = "it came before the trigger was loaded or enabled"
    elif event.position > state.read_to and state.suspended_because:
        return Fate("UNREAD", f"matches, but is not read while {state.suspended_because}")
    elif event.position > state.read_to:
        return Fate("UNREAD", "matches, but is not read yet: `assetd run` or `assetd catch-up` will read it")
    else:
        why = "it did not match until the trigger was edited"
    return Fate("PASSED_OVER", f"passed over: {why}. To run it: {_replay_command(event, question)}")


def _replay_command(event: AssetEvent, question: Question) -> str:
    return f"assetd replay {question.flow} --since {iso(event.time)}"


def _surprises(event: AssetEvent) -> Iterator[str]:
    """The usual surprises in an event that did fire."""
    if event.kind == "USED":
        yield "USED fires on every read, write and failed run. For new data, use CREATED and UPDATED."
    if event.kind == "UPDATED" and not event.changed:
        yield (
            "Every write is UPDATED, and this one changed no metadata. "
            "To skip such writes, report a value such as rowCount, and add `onlyIfChanged: [rowCount]`."
        )
