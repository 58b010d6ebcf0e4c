"""Says what became of an asset's events in one EventTrigger, for `assetd explain`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from assetd.flows.triggers import DISABLED, Explanation, Fate, Question
from assetd.model.errors import BadInput
from assetd.model.events import AssetEvent
from assetd.model.filters import Check
from assetd.model.groups import Hold
from assetd.model.times import iso
from assetd.storage import events, firings
from assetd.storage.database import Database
from assetd.storage.firings import Firing
from assetd.triggers.event import EventTrigger, read_event_trigger
from assetd.triggers.filters import unmatched

_MOST_PARTITIONS = 50
"""For how many of its partitions an event is explained. Those for which it waits come first."""


async def explain_events(db: Database, trigger: EventTrigger, question: Question) -> list[Explanation]:
    """Judges the filters with the daemon's own checks, and reads each event's fate from what the daemon stored."""
    latest = await events.latest_to_explain(db, question.asset_id, question.limit)
    fired: dict[int, dict[str, Firing]] = {}
    for one in await firings.of_flow(db, question.flow, [event.position for event, _ in latest]):
        if one.trigger_id == trigger.id:
            fired.setdefault(one.position, {})[one.partition] = one
    shown = {
        position: sorted(of_event.values(), key=lambda one: not one.is_waiting)[:_MOST_PARTITIONS]
        for position, of_event in fired.items()
    }
    waiting = {one.execution_id or "" for some in shown.values() for one in some if one.is_waiting}
    holds = await question.holds_on(waiting)
    explanations = []
    for event, writer_state in latest:
        checks = list(trigger.event_checks(event))
        tested = checks
        if trigger.has_when and trigger.matches(event) and trigger.partitions_of(event):
            tested = [*checks, await question.check_when(event)]
        unfit = list(islice((key for key in event.partitions if not trigger.partitions_of_key(key)), 1))
        for firing in shown.get(event.position, ()):
            held = holds.get(firing.execution_id or "", ())
            fate = _waiting(firing, held, question) if firing.is_waiting else _not_waiting(firing)
            execution_id = None if firing.is_waiting else firing.execution_id
            hints = list(_surprises(event)) if firing.execution_id else []
            hints += (
                f"A key opens no group, as {trigger.why_no_group(replace(event, partitions=[one]))}." for one in unfit
            )
            details = execution_id, firing.partition or None, held
            explanations.append(Explanation(fate, event.time, tested, hints, event, *details))
        if event.position not in shown:
            fate = _given_up(event, question) or _not_fired(trigger, event, checks, question)
            hints = list(trigger.hints(event.asset, checks))
            if writer_state in ("FAILED", "KILLED"):
                hints += [f"The run that was to write the asset ended {writer_state}, so there is no UPDATED event."]
            explanations.append(Explanation(fate, event.time, tested, hints, event))
    return explanations


def _waiting(firing: Firing, held: Sequence[Hold], question: Question) -> Fate:
    waits = f"waits for the partition {firing.partition}" if firing.partition else "waits"
    if question.state and question.state.suspended_because:
        return Fate("WAITING", f"{waits} in its group, and is kept there while {question.state.suspended_because}")
    if held:
        return Fate("WAITING", f"{waits} {', and '.join(_in_words(hold, firing) for hold in held)}")
    starts = "`assetd run` or `assetd catch-up` will start the flow"
    return Fate("WAITING", f"{waits} only for a time or a hold which has passed: {starts}")


def _in_words(hold: Hold, firing: Firing) -> str:
    if hold.kind == "INPUT" and not firing.partition:
        return f"in allOf, which still lacks {', '.join(hold.assets)}"
    return f"in a {hold.detail}" if hold.kind == "DEBOUNCE" else f"under the hold {hold.kind} ({hold.detail})"


def _not_waiting(firing: Firing) -> Fate:
    partition = firing.partition and f" for {firing.partition}"
    if not firing.execution_id:
        return Fate("PASSED_OVER", f"passed over: `when` was false{partition}")
    state = f"is {firing.state}" if firing.state else "retention has removed"
    error = f": {firing.error}" if firing.error else ""
    return Fate("STARTED", f"started the execution {firing.execution_id}{partition}, which {state}{error}")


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


def _not_fired(trigger: EventTrigger, event: AssetEvent, checks: list[Check], question: Question) -> Fate:
    if not (state := question.state):
        return DISABLED
    if fate := unmatched(checks):
        return fate
    if not trigger.partitions_of(event):
        return Fate("PASSED_OVER", f"passed over: it opens no group, as {trigger.why_no_group(event)}")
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
