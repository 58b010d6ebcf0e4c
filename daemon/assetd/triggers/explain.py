"""Says why an asset's events did or did not start a flow. Filters are judged by the daemon's own checks, and an
event's fate is read from what the daemon stored."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from assetd.catalog.reading import latest_events, show
from assetd.flows.advice import full_type
from assetd.flows.flow import Flow
from assetd.flows.triggers import AssetTrigger, EventTrigger, FreshnessTrigger
from assetd.model.errors import BadInput, NotFound
from assetd.model.events import AssetEvent
from assetd.model.filters import Check
from assetd.model.times import iso
from assetd.model.values import Json, within
from assetd.storage import triggers as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database
from assetd.triggers.plan import Group


async def explain(db: Database, flow: Flow, asset_id: str, limit: int | None) -> list[Json]:
    """One entry for each trigger and event, oldest first, and one for each FreshnessTrigger."""
    if not any(isinstance(trigger, AssetTrigger) for trigger in flow.triggers):
        raise BadInput(f"the flow {flow.key} has no EventTrigger or FreshnessTrigger, so no asset can start it")
    events = (await latest_events(db, asset_id, limit or 2**31))[::-1]
    armed = {row["id"]: row for row in await db.fetch(sql.OF_FLOW, flow.key)}
    rows = await db.fetch(sql.FIRINGS, flow.key, [event.position for event in events])
    firings = {(row["position"], row["trigger_id"]): row for row in rows}
    entries = []
    for trigger in flow.triggers:
        if isinstance(trigger, FreshnessTrigger):
            entries.append(_freshness(trigger, await show(db, asset_id), armed.get(trigger.id), db.now()))
        for event in events if isinstance(trigger, EventTrigger) else ():
            assert isinstance(trigger, EventTrigger)
            firing, checks = firings.get((event.position, trigger.id)), list(trigger.event_checks(event))
            fate, reason = _fate(trigger, event, checks, armed.get(trigger.id), firing)
            hints = [*_hints(checks), *(_doubts(event) if firing else ())]
            entry = {"position": event.position, "event": event.kind, "eventTime": iso(event.time)}
            entries.append(entry | _entry(trigger, checks, fate, reason, hints, firing and firing["execution_id"]))
    if not entries:
        raise NotFound(f"the asset {asset_id!r:.160} has no events. Check its id with `assetd asset list`")
    return entries


def _entry(
    trigger: AssetTrigger, checks: list[Check], fate: str, reason: str, hints: list[str], execution: Any = None
) -> Json:
    filters = [check._asdict() for check in checks]
    return {
        "triggerId": trigger.id,
        "filters": filters,
        "fate": fate,
        "reason": reason,
        "executionId": execution,
        "hints": hints,
    }


def _fate(
    trigger: EventTrigger, event: AssetEvent, checks: list[Check], armed: Row | None, firing: Row | None
) -> tuple[str, str]:
    if firing and firing["execution_id"]:
        state = f", which is {firing['state']}" if firing["state"] else ", which retention has removed"
        return "STARTED", f"started the execution {firing['execution_id']}{state}" + (
            f": {firing['error']}" if firing["error"] else ""
        )
    if firing and armed and armed["waiting"]:
        if missing := Group.from_json(armed["waiting"]).missing(trigger):
            return "WAITING", f"waits in allOf, which still lacks {', '.join(missing)}"
        return "WAITING", f"waits in a debounce until {iso(armed['due'])}"
    if not armed:
        return "PASSED_OVER", "passed over: the trigger or its flow is disabled"
    if failed := [check.filter for check in checks if not check.holds]:
        return "PASSED_OVER", f"passed over: it does not match {', '.join(failed)}"
    if event.quiet:
        why = "it was reported with --no-trigger, or only describes the asset"
    elif event.position <= armed["since"]:
        why = "it came before the trigger was loaded or enabled"
    elif event.position > armed["cursor"]:
        return "UNREAD", "matches, and is not read yet: `assetd run` or `assetd catch-up` will"
    else:
        why = "it matches now, but the trigger said something else when the event was read"
    return "PASSED_OVER", f"passed over: {why}. `assetd replay` starts it"


def _freshness(trigger: FreshnessTrigger, asset: Any, armed: Row | None, now: datetime) -> Json:
    age = now - datetime.fromisoformat(asset["updated"])
    seconds = (int(trigger.max_staleness.total_seconds()), int(age.total_seconds()))
    checks = [*trigger.checks(asset), Check("maxStaleness (seconds)", *seconds, age >= trigger.max_staleness)]
    if not armed:
        fate, reason = "PASSED_OVER", "passed over: the trigger or its flow is disabled"
    elif all(check.holds for check in checks):
        fate, reason = "WAITING", f"is stale, and is in the check at {iso(armed['due'])}"
    else:
        fate, reason = "PASSED_OVER", "passed over: it is fresh, or the filters leave it out"
    return {"position": None, "event": None, "eventTime": asset["updated"]} | _entry(
        trigger, checks, fate, reason, [*_hints(checks)]
    )


def _hints(checks: list[Check]) -> Iterator[str]:
    """The usual mistakes behind a filter that does not hold."""
    for name, wanted, actual, holds in checks:
        if holds:
            continue
        if name == "events" and not wanted:
            yield "The trigger has no `events`, so it never fires. Add `events: [CREATED, UPDATED]`."
        elif name == "events" and (wanted, actual) in ((["CREATED"], "UPDATED"), (["UPDATED"], "CREATED")):
            yield "Only an asset's first write is CREATED, a placeholder's too. List both CREATED and UPDATED."
        elif name == "namespace" and actual is None:
            yield "The asset is Global: it has no namespace. Declare it with one, or remove the trigger's `namespace`."
        elif name == "namespace" and within(actual, wanted):
            yield "`namespace` must match exactly. Add `includeChildNamespaces: true` to take in its children."
        elif name == "assetType" and (full_type(wanted) == actual or actual.lower().endswith("." + wanted.lower())):
            yield f"`assetType` must be the full type. Write `assetType: {actual}`."


def _doubts(event: AssetEvent) -> Iterator[str]:
    """The usual surprises in an event that did fire."""
    if event.kind == "USED":
        yield "USED fires on every read, write and failed run. For new data, use CREATED and UPDATED."
    if event.kind == "UPDATED" and not event.changed:
        yield "Every write is UPDATED, and this one changed no metadata. To skip such writes, use `onlyIfChanged: [KEY]`."
