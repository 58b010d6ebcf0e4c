"""Says why an asset's events did or did not start a flow. Filters are judged by the daemon's own checks, and an
event's fate is read from what the daemon stored."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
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

Fate = tuple[str, str]
"""Its name, and the reason in words."""

_DISABLED = ("PASSED_OVER", "passed over: the trigger or its flow is disabled")


async def explain(db: Database, flow: Flow, asset_id: str, limit: int) -> list[Json]:
    """One entry for each EventTrigger and event, oldest first, and one for each FreshnessTrigger."""
    if not any(isinstance(trigger, AssetTrigger) for trigger in flow.triggers):
        raise BadInput(f"the flow {flow.key} has no EventTrigger or FreshnessTrigger, so no asset can start it")
    events = await db.fetch(sql.EVENTS_TO_EXPLAIN, asset_id, limit or None)
    armed = {row["id"]: row for row in await db.fetch(sql.OF_FLOW, flow.key)}
    rows = await db.fetch(sql.FIRINGS, flow.key, [event["position"] for event in events])
    firings = {(row["position"], row["trigger_id"]): row for row in rows}
    entries = []
    for trigger in flow.triggers:
        state = armed.get(trigger.id)
        if isinstance(trigger, FreshnessTrigger):
            with suppress(NotFound):  # A deleted asset still has events.
                entries.append(_freshness(trigger, await show(db, asset_id), state, db.now()))
        elif isinstance(trigger, EventTrigger):
            wait = await _wait(db, trigger, state)
            entries += (_event(trigger, row, state, firings.get((row["position"], trigger.id)), wait) for row in events)
    if not entries:
        raise NotFound(f"there is no asset {asset_id!r:.160}, or it has no events. `assetd asset list` shows the ids")
    return entries


def _entry(trigger: AssetTrigger, checks: list[Check], fate: Fate, hints: Iterable[str], execution: Any = None) -> Json:
    return {
        "triggerId": trigger.id,
        "filters": [check._asdict() for check in checks],
        "fate": fate[0],
        "reason": fate[1],
        "executionId": execution,
        "hints": list(hints),
    }


async def _wait(db: Database, trigger: EventTrigger, armed: Row | None) -> Fate:
    if not (armed and armed["waiting"]):
        return "WAITING", "waits in a debounce or allOf"  # It was read after the trigger's row was.
    group = await stored_group(db, armed["flow"], trigger, armed["waiting"])
    if due := group.due(trigger):
        late = "" if due > db.now() else ", which has passed: `assetd run` or `assetd catch-up` will start the flow"
        return "WAITING", f"waits in a debounce until {iso(due)}{late}"
    return "WAITING", f"waits in allOf, which still lacks {', '.join(group.missing(trigger))}"


def _event(trigger: EventTrigger, row: Row, armed: Row | None, firing: Row | None, wait: Fate) -> Json:
    event = asset_event(row)
    checks = list(trigger.event_checks(event))
    hints = list(_doubts(event) if firing else _hints(trigger, event.asset, checks))
    if row["writer_state"] in ("FAILED", "KILLED") and not firing:
        hints.append(f"The run that was to write the asset ended {row['writer_state']}, so there is no UPDATED event.")
    fate = _passed(event, checks, armed) if not firing else _started(firing) if firing["execution_id"] else wait
    entry = {"position": event.position, "event": event.kind, "eventTime": iso(event.time)}
    return entry | _entry(trigger, checks, fate, hints, firing and firing["execution_id"])


def _started(firing: Row) -> Fate:
    state = f"is {firing['state']}" if firing["state"] else "retention has removed"
    error = f": {firing['error']}" if firing["error"] else ""
    return "STARTED", f"started the execution {firing['execution_id']}, which {state}{error}"


def _unmatched(checks: list[Check]) -> Fate | None:
    failed = " and ".join(f"`{check.filter}`" for check in checks if not check.holds)
    return ("PASSED_OVER", f"passed over: it does not match the trigger's {failed}") if failed else None


def _passed(event: AssetEvent, checks: list[Check], armed: Row | None) -> Fate:
    if not armed:
        return _DISABLED
    if fate := _unmatched(checks):
        return fate
    if event.quiet:
        why = "it was reported with --no-trigger, or by an OpenLineage DatasetEvent or JobEvent"
    elif event.position <= armed["since"]:
        why = "it came before the trigger was loaded or enabled"
    elif event.position > armed["cursor"]:
        return "UNREAD", "matches, but is not read yet: `assetd run` or `assetd catch-up` will read it"
    else:
        why = "it did not match until the trigger was edited"
    return "PASSED_OVER", f"passed over: {why}. To run it: assetd replay {armed['flow']} --since {iso(event.time)}"


def _freshness(trigger: FreshnessTrigger, asset: Any, armed: Row | None, now: datetime) -> Json:
    updated = datetime.fromisoformat(asset["updated"])
    age, checks = now - updated, list(trigger.checks(asset))
    stale = age >= trigger.max_staleness
    if not armed:
        fate = _DISABLED
    elif unmatched := _unmatched(checks):
        fate = unmatched
    elif stale:
        fate = "WAITING", f"is stale, and will start the flow at the next check, due at {iso(armed['due'])}"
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
