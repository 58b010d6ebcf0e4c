"""Says why an asset's events did or did not start a flow. Filters are judged by the daemon's own checks, and an
event's fate is read from what the daemon stored."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from assetd.catalog.reading import show
from assetd.flows.flow import Flow
from assetd.flows.triggers import AssetTrigger, EventTrigger, FreshnessTrigger
from assetd.model.assets import EXTERNAL, Asset
from assetd.model.errors import BadInput, NotFound
from assetd.model.events import AssetEvent
from assetd.model.filters import Check, look_up
from assetd.model.times import iso
from assetd.model.values import Json, within
from assetd.storage import triggers as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database
from assetd.storage.events import asset_event
from assetd.triggers.dispatch import stored_group
from assetd.triggers.stored import read_event_trigger

Fate = tuple[str, str]
"""Its name, and the reason in words."""

_DISABLED = ("PASSED_OVER", "passed over: the trigger or its flow is disabled or removed")


@dataclass
class _Place:
    """Where a trigger stands, or would stand if its file were loaded now."""

    flow: str
    since: int
    read_to: int
    due: datetime | None
    waiting: Any = None
    hold_up: str | None = None
    """Why it reads no event and starts nothing for now."""


async def explain(db: Database, flow: Flow, asset_id: str, limit: int, *, in_files: bool = False) -> list[Json]:
    """One entry for each EventTrigger and event, oldest first, and one for each FreshnessTrigger.

    `in_files` says that the flow is as its file has it, and not as it is stored.
    """
    losses = await db.fetch(sql.GIVEN_UP_OF_FLOW, flow.key)
    triggers = {trigger.id: trigger for trigger in flow.triggers if isinstance(trigger, AssetTrigger)}
    for loss in reversed(losses):  # A trigger that is gone still has to account for what it gave up.
        with suppress(BadInput):
            triggers.setdefault(loss["trigger_id"], read_event_trigger(loss["source"]))
    if not triggers:
        raise BadInput(f"the flow {flow.key} has no EventTrigger or FreshnessTrigger, so no asset can start it")
    events = await db.fetch(sql.EVENTS_TO_EXPLAIN, asset_id, limit or None)
    places = await _places(db, flow, in_files)
    rows = await db.fetch(sql.FIRINGS, flow.key, [event["position"] for event in events])
    firings = {(row["position"], row["trigger_id"]): row for row in rows}
    entries: list[Json] = []
    for trigger in triggers.values():
        place, own = places.get(trigger.id), []
        lost = [loss for loss in losses if loss["trigger_id"] == trigger.id]
        if isinstance(trigger, FreshnessTrigger):
            with suppress(NotFound):  # A deleted asset still has events.
                own = [_freshness(trigger, await show(db, asset_id), place, db.now())]
        elif isinstance(trigger, EventTrigger):
            wait = await _wait(db, trigger, place)
            own = [
                _event(trigger, row, place, firings.get((row["position"], trigger.id)), wait, lost) for row in events
            ]
        entries += (entry | {"givenUp": [_describe_loss(loss) for loss in lost]} for entry in own)
    if not entries:
        raise NotFound(f"there is no asset {asset_id!r:.160}, or it has no events. `assetd asset list` shows the ids")
    return entries


async def _places(db: Database, flow: Flow, in_files: bool) -> dict[str, _Place]:
    """The places of the flow's enabled triggers. One that only the file has yet gets that of a new trigger."""
    stored = {row["id"]: row for row in await db.fetch(sql.OF_FLOW, flow.key)}
    new = await db.value(sql.NEW_TRIGGERS_PLACE)
    places = {}
    for trigger in (trigger for trigger in flow.triggers if not (flow.disabled or trigger.disabled)):
        if row := stored.get(trigger.id):
            cause = f"the trigger has failed: {row['error']}" if row["error"] else "the flow's file is missing"
            hold_up = cause if row["suspended"] and not in_files else None
            places[trigger.id] = _Place(flow.key, row["since"], row["read_to"], row["due"], row["waiting"], hold_up)
        elif in_files:
            places[trigger.id] = _Place(flow.key, new, new, None)
    return places


def _describe_loss(loss: Row) -> Json:
    return {"time": iso(loss["time"]), "reason": loss["reason"], "waiting": loss["waiting"], "unread": loss["unread"]}


def _entry(trigger: AssetTrigger, checks: list[Check], fate: Fate, hints: Iterable[str], execution: Any = None) -> Json:
    return {
        "triggerId": trigger.id,
        "filters": [check._asdict() for check in checks],
        "fate": fate[0],
        "reason": fate[1],
        "executionId": execution,
        "hints": list(hints),
    }


async def _wait(db: Database, trigger: EventTrigger, place: _Place | None) -> Fate:
    if place and place.hold_up:
        return "WAITING", f"waits in a debounce or allOf, and is kept there while {place.hold_up}"
    if not (place and place.waiting):
        return "WAITING", "waits in a debounce or allOf"  # It was read after the trigger's row was.
    group = await stored_group(db, place.flow, trigger, place.waiting)
    if due := group.due(trigger):
        late = "" if due > db.now() else ", which has passed: `assetd run` or `assetd catch-up` will start the flow"
        return "WAITING", f"waits in a debounce until {iso(due)}{late}"
    return "WAITING", f"waits in allOf, which still lacks {', '.join(group.missing(trigger))}"


def _event(
    trigger: EventTrigger, row: Row, place: _Place | None, firing: Row | None, wait: Fate, losses: list[Row]
) -> Json:
    event = asset_event(row)
    checks = list(trigger.event_checks(event))
    hints = list(_doubts(event) if firing else _hints(trigger, event.asset, checks))
    if row["writer_state"] in ("FAILED", "KILLED") and not firing:
        hints.append(f"The run that was to write the asset ended {row['writer_state']}, so there is no UPDATED event.")
    if firing:
        fate = _started(firing) if firing["execution_id"] else wait
    else:
        fate = _given_up(event, losses) or _passed(event, checks, place)
    entry = {"position": event.position, "event": event.kind, "eventTime": iso(event.time)}
    return entry | _entry(trigger, checks, fate, hints, firing and firing["execution_id"])


def _given_up(event: AssetEvent, losses: list[Row]) -> Fate | None:
    for loss in () if event.quiet else losses:
        with suppress(BadInput):
            among = (loss["first_waiting"] or loss["read_to"] + 1) <= event.position <= loss["head"]
            if among and read_event_trigger(loss["source"]).matches(event):
                total = loss["waiting"] + loss["unread"]
                return "PASSED_OVER", (
                    f"given up, as 1 of {total:,}, when the trigger was dropped because {loss['reason']}. "
                    f"To run it once the trigger is back: assetd replay {loss['flow']} --since {iso(event.time)}"
                )
    return None


def _started(firing: Row) -> Fate:
    state = f"is {firing['state']}" if firing["state"] else "retention has removed"
    error = f": {firing['error']}" if firing["error"] else ""
    return "STARTED", f"started the execution {firing['execution_id']}, which {state}{error}"


def _unmatched(checks: list[Check]) -> Fate | None:
    failed = " and ".join(f"`{check.filter}`" for check in checks if not check.holds)
    return ("PASSED_OVER", f"passed over: it does not match the trigger's {failed}") if failed else None


def _passed(event: AssetEvent, checks: list[Check], place: _Place | None) -> Fate:
    if not place:
        return _DISABLED
    if fate := _unmatched(checks):
        return fate
    if event.quiet:
        why = "it was reported with --no-trigger, or by an OpenLineage DatasetEvent or JobEvent"
    elif event.position <= place.since:
        why = "it came before the trigger was loaded or enabled"
    elif event.position > place.read_to and place.hold_up:
        return "UNREAD", f"matches, but is not read while {place.hold_up}"
    elif event.position > place.read_to:
        return "UNREAD", "matches, but is not read yet: `assetd run` or `assetd catch-up` will read it"
    else:
        why = "it did not match until the trigger was edited"
    return "PASSED_OVER", f"passed over: {why}. To run it: assetd replay {place.flow} --since {iso(event.time)}"


def _freshness(trigger: FreshnessTrigger, asset: Any, place: _Place | None, now: datetime) -> Json:
    updated = datetime.fromisoformat(asset["updated"])
    age, checks = now - updated, list(trigger.checks(asset))
    stale = age >= trigger.max_staleness
    if not place:
        fate = _DISABLED
    elif unmatched := _unmatched(checks):
        fate = unmatched
    elif stale and place.hold_up:
        fate = "WAITING", f"is stale, but no check runs while {place.hold_up}"
    elif stale:
        fate = "WAITING", f"is stale, and will start the flow at the next check, due at {iso(place.due or now)}"
    else:
        fate = "PASSED_OVER", f"passed over: it is fresh until {iso(updated + trigger.max_staleness)}"
    wanted, actual = (f"{span.total_seconds():,.0f} s old" for span in (trigger.max_staleness, age))
    checks.append(Check("maxStaleness", f"at least {wanted}", actual, stale))
    entry = {"position": None, "event": None, "eventTime": asset["updated"]}
    return entry | _entry(trigger, checks, fate, _hints(trigger, asset, checks))


def _hints(trigger: AssetTrigger, asset: Asset, checks: list[Check]) -> Iterator[str]:
    """The usual mistakes behind a filter that does not hold."""
    for name, wanted, actual, holds in checks:
        if holds:
            continue
        if name == "events" and not wanted:
            yield "The trigger has no `events`, so it never fires. Add `events: [CREATED, UPDATED]`."
        elif name == "events" and {"CREATED", "UPDATED"} & {*wanted} and actual in ("CREATED", "UPDATED"):
            yield "Only an asset's first write is CREATED, even a placeholder's. List both CREATED and UPDATED."
        elif name == "events" and actual == "USED":
            return  # Each write has a USED event beside it, and hints on both would come twice.
        elif name == "namespace" and actual is None:
            yield "The asset is Global: it has no namespace. Declare it with one, or remove the trigger's `namespace`."
        elif name == "namespace" and within(actual, wanted):
            yield "`namespace` must match exactly. Add `includeChildNamespaces: true` to take in its children."
        elif name == "assetType" and actual.lower().endswith("." + wanted.lower()):
            yield f"`assetType` must be the full type. Write `assetType: {actual}`."
        elif name == "assetType" and actual == EXTERNAL:
            yield "The asset is a placeholder: it was read, but nothing has declared it with a `type` yet."
    for condition in trigger.metadata_query:
        if condition.check(asset["metadata"]).holds:
            continue
        if look_up(asset["metadata"], condition.field) is None:
            keys = ", ".join(asset["metadata"]) or "none"
            yield f"The asset's metadata has no value for `{condition.field}`. Its keys: {keys:.300}."
        elif condition.type == "EQUAL_TO" and isinstance(condition.value, list):
            yield "EQUAL_TO compares with the whole list. For any one of its values, write `type: IN`."


def _doubts(event: AssetEvent) -> Iterator[str]:
    """The usual surprises in an event that did fire."""
    if event.kind == "USED":
        yield "USED fires on every read, write and failed run. For new data, use CREATED and UPDATED."
    if event.kind == "UPDATED" and not event.changed:
        yield (
            "Every write is UPDATED, and this one changed no metadata. "
            "To skip such writes, report a value such as rowCount, and add `onlyIfChanged: [rowCount]`."
        )
