"""Makes up what a trigger waits for, where nothing real is at hand."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from assetd.model.assets import BUILT_IN_TYPES, Asset
from assetd.model.checks import CheckJson
from assetd.model.events import AssetEvent, Cause, Kind
from assetd.model.executions import new_id
from assetd.model.filters import AssetFilter, Condition
from assetd.model.partitions import Period
from assetd.model.schemas import SchemaChangeJson
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.triggers.event import EventTrigger
from assetd.triggers.filters import AssetTrigger
from assetd.triggers.flow import Condition as FlowCondition
from assetd.triggers.flow import Dependency, FlowTrigger
from assetd.triggers.freshness import FreshnessTrigger

EXAMPLE = "example"


def asset_id(trigger: AssetTrigger) -> str:
    """An id that the trigger takes."""
    if isinstance(trigger, EventTrigger):
        named = [one for one in trigger.all_of if one not in trigger.unpartitioned] or trigger.any_of
        return named[0].replace("*", EXAMPLE) if named else trigger.asset_id or EXAMPLE
    return trigger.asset_id or EXAMPLE


def asset(wanted: AssetFilter, asset_id: str, namespace: str, tenant: str, now: datetime) -> Asset:
    """An asset with that id, which passes the other filters. It is in `namespace` unless they name one."""
    metadata: Json = {}
    for condition in wanted.metadata_query:
        if not condition.check(metadata).holds:
            *parents, last = condition.field.split(".")
            place = metadata
            for key in parents:
                place[key] = place[key] if isinstance(place.get(key), dict) else {}
                place = place[key]
            place[last] = _value_for(condition)
    return Asset(
        id=asset_id,
        namespace=wanted.namespace or namespace,
        type=wanted.asset_type or BUILT_IN_TYPES["Table"],
        displayName=None,
        description=None,
        metadata=metadata,
        created=iso(now),
        updated=iso(now),
        tenantId=tenant,
    )


def _value_for(condition: Condition) -> Any:
    value = condition.value
    near = [value + 1, value - 1] if isinstance(value, int | float) else []
    candidates = [value, *(value if isinstance(value, list) else ()), *near, EXAMPLE]
    return next((one for one in candidates if condition.check({condition.field: one}).holds), value)


def event(trigger: EventTrigger, of: Asset, now: datetime, partition: str | None) -> AssetEvent:
    """An event of a kind that the trigger listens to. Its position is 0, which no real one has."""
    kind: Kind = "UPDATED" if "UPDATED" in trigger.events or not trigger.events else trigger.events[0]
    made = AssetEvent(0, kind, now, of, Cause(now), partitions=[partition] if partition else [])
    if kind == "UPDATED":
        made.changed = list(dict.fromkeys([*trigger.only_if_changed, *of["metadata"]]))
    elif kind == "SCHEMA_CHANGED":
        made.schema_change = SchemaChangeJson(added=[EXAMPLE], removed=[], retyped=[])
    elif kind in ("CHECK_FAILED", "CHECK_PASSED"):
        passed = kind == "CHECK_PASSED"
        made.checks = [CheckJson(name=EXAMPLE, passed=passed, severity="ERROR", partition=partition, message=None)]
    return made


def partition(trigger: EventTrigger, now: datetime) -> str:
    """The period that holds `now`, or for `partitionBy: KEY` any key."""
    if not trigger.partition_by or trigger.partition_by == "KEY":
        return EXAMPLE
    return Period.containing(trigger.partition_by, now, ZoneInfo(trigger.timezone)).name


def stale(trigger: FreshnessTrigger, namespace: str, tenant: str, now: datetime) -> Json:
    """The variables for one asset that has just become stale."""
    one = asset(trigger, asset_id(trigger), namespace, tenant, now - trigger.max_staleness)
    age = int(trigger.max_staleness.total_seconds())
    return {
        "assets": [{**one, "lastUpdated": one["updated"], "staleDuration": age, "checkTime": iso(now)}],
        "staleCount": 1,
    }


def ending(trigger: FlowTrigger, namespace: str, now: datetime) -> Json:
    """The variables for an execution that passes the filters: a failed one, if that does."""
    entry = trigger.depends_on[0] if trigger.depends_on else Dependency()
    followed = {one.partition(" ")[0] for one in trigger.follows}
    state = min(
        followed.intersection(entry.states) or followed, key=lambda one: (one != "FAILED", one != "SUCCESS", one)
    )
    filters: list[FlowCondition | Dependency] = [*trigger.conditions, entry]
    return {
        "executionId": new_id(),
        "namespace": max((one.namespace or "" for one in filters), key=len) or namespace,
        "flowId": next((one.flow_id for one in filters if one.flow_id), EXAMPLE),
        "flowRevision": 1,
        "state": state,
        "error": None if state == "SUCCESS" else f"{EXAMPLE}: a made-up error",
        "outputs": {},
        "executionLabels": entry.labels,
        "startDate": iso(now),
        "endDate": iso(now),
        "firstFailedTaskId": EXAMPLE if state == "FAILED" else None,
        "lastTaskId": EXAMPLE,
    }
