"""Finds or makes up what would set off a flow's trigger, and tests it against the filters, for `flow test`."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from typing_extensions import TypedDict

from assetd.catalog.search import scan
from assetd.expressions import ExpressionError, Scope
from assetd.expressions.previews import NotKnown, PartlyKnown, not_known_in
from assetd.flows.flow import Flow
from assetd.flows.triggers import Clock
from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.model.executions import NewExecution
from assetd.model.filters import Check
from assetd.model.problems import remedy
from assetd.model.times import iso, parse_time
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.triggers import made_up
from assetd.triggers.by_hand import ByHand, Cue, Cued
from assetd.triggers.deadline import Deadline
from assetd.triggers.event import EventTrigger
from assetd.triggers.flow import FlowTrigger
from assetd.triggers.freshness import FreshnessTrigger
from assetd.triggers.schedule import Schedule
from assetd.triggers.webhook import Webhook


class FilterJson(TypedDict):
    filter: str
    wanted: Any
    actual: Any
    holds: bool | None
    """None if that is known only at run time."""


class TriggerJson(TypedDict):
    id: str
    type: str
    cause: str
    """What sets it off in this test, in words."""
    madeUp: bool
    matches: bool | None
    filters: list[FilterJson]
    hints: list[str]
    variables: Json


async def cued(runtime: Runtime, flow: Flow, revision: int, cue: Cue) -> Cued:
    """Unlike a run by hand, a test takes a trigger even with no cue: the one that is named, or else the first."""
    by_hand, now = ByHand(runtime, Actor(), flow, revision), runtime.db.now()
    if cue.flag():
        found = await by_hand.cued(cue)
        partition = found.execution.partition
        if isinstance(found.trigger, EventTrigger) and partition and not (found.execution.trigger or {})["assets"]:
            return await by_hand.for_asset(found.trigger, made_up.asset_id(found.trigger), partition)
        return found
    by_id = {one.id: one for one in flow.triggers}
    if cue.trigger is not None and cue.trigger not in by_id:
        advice = remedy(cue.trigger, by_id) if by_id else "It has none"
        raise BadInput(f"{flow.key} has no trigger {cue.trigger!r:.160}. {advice}")
    trigger = by_id[cue.trigger] if cue.trigger else next((one for one in flow.triggers if not one.disabled), None)
    if isinstance(trigger, EventTrigger):
        is_named = trigger.asset_ids() and not trigger.prefixes
        taken = None if is_named else await anext(scan(runtime.db, trigger), None)
        return await by_hand.for_asset(trigger, taken["id"] if taken else made_up.asset_id(trigger))
    if isinstance(trigger, Schedule):
        return await by_hand.cued(Cue(date=iso(trigger.ticks.before(now)), trigger=trigger.id))
    variables, ids = None, []
    if isinstance(trigger, FreshnessTrigger):
        if not (variables := (await trigger.tick(runtime.db, Clock(now, now, now, None, runtime.config))).variables):
            variables, ids = made_up.stale(trigger, flow.namespace, runtime.db.tenant, now), [made_up.asset_id(trigger)]
    elif isinstance(trigger, FlowTrigger):
        variables = made_up.ending(trigger, flow.namespace, now)
    elif isinstance(trigger, Webhook):
        variables = {"body": None, "headers": {}, "parameters": {}}
    execution = NewExecution(flow.key, revision, now, trigger_id=trigger.id if trigger else None, trigger=variables)
    return Cued(execution, trigger, made_up=ids)


def open_variables(cued: Cued) -> Any:
    """The `trigger` variable, in which what only a real cause would say is not known."""
    variables = cued.execution.trigger or {}
    if isinstance(cued.trigger, Webhook):
        return PartlyKnown({}, list(variables))
    if isinstance(cued.trigger, FlowTrigger):
        return variables | {"outputs": PartlyKnown({})}

    def opened(asset: Json) -> Any:
        if asset["id"] not in cued.made_up:
            return asset
        maps = {name: PartlyKnown(asset[name]) for name in ("metadata", "written") if name in asset}
        return PartlyKnown(asset | maps, [name for name in ("run", "displayName", "description") if name in asset])

    if "assets" not in variables:
        return variables
    last = {"asset": opened(variables["asset"])} if "asset" in variables else {}
    return variables | {"assets": [*map(opened, variables["assets"])]} | last


async def judged(flow: Flow, cued: Cued, scope: Scope) -> tuple[TriggerJson, str | None]:
    """Tests the trigger filter by filter. Also gives the error, if its `when` cannot be evaluated."""
    trigger, event, error = cued.trigger, cued.event, None
    assert trigger
    checks = list(_checks(flow, cued))
    filters = [FilterJson(filter=one.filter, wanted=one.wanted, actual=one.actual, holds=one.holds) for one in checks]
    if trigger.has_when and all(one.holds for one in checks if one.filter != "disabled"):
        when = FilterJson(filter="when", wanted=trigger.when, actual=None, holds=None)
        try:
            when["actual"] = when["holds"] = await trigger.allows(_as_when_sees(scope, cued))
        except (NotKnown, ExpressionError, BadInput) as cause:
            if not not_known_in(cause):
                when["holds"], error = False, str(cause)
        filters.append(when)
    hints: list[str] = []
    if isinstance(trigger, EventTrigger) and event:
        hints += trigger.hints(event.asset, checks)
        hints += ["This event was reported with --no-trigger, so it started no flow."] * event.quiet
        hints += ["A match joins a group, and this test does not judge the holds on that."] * trigger.gathers_events
    results = {one["holds"] for one in filters}
    described = TriggerJson(
        id=trigger.id,
        type=trigger.type,
        cause=_in_words(cued),
        madeUp=bool(cued.made_up) or isinstance(trigger, FlowTrigger | Webhook),
        matches=False if False in results else None if None in results else True,
        filters=filters,
        hints=hints,
        variables=cued.execution.trigger or {},
    )
    return described, error


def _as_when_sees(scope: Scope, cued: Cued) -> Scope:
    """`when` is asked before there is an execution, and for one event at a time."""
    variables = {name: value for name, value in scope.variables.items() if name not in ("execution", "outputs")}
    if isinstance(cued.trigger, EventTrigger):
        variables["trigger"] = variables["trigger"] | {"assets": [variables["trigger"]["asset"]]}
    return Scope(variables, scope.functions)


def _checks(flow: Flow, cued: Cued) -> Iterator[Check]:
    trigger, event, variables = cued.trigger, cued.event, cued.execution.trigger or {}
    if trigger not in flow.enabled_triggers:
        yield Check("disabled", False, True, False)
    if isinstance(trigger, EventTrigger) and event:
        yield from trigger.event_checks(event)
        if trigger.partition_by:
            yield Check("partitionBy", trigger.partition_by, list(event.partitions), bool(trigger.partitions_of(event)))
    elif isinstance(trigger, EventTrigger) and trigger.all_of:
        needed, written = [one for one in trigger.all_of if one not in trigger.unpartitioned], variables["assets"]
        yield Check("allOf", needed, [one["id"] for one in written], len(written) >= len(needed))
    elif isinstance(trigger, Schedule):
        time = parse_time(variables["date"])
        yield Check("cron", trigger.cron, variables["date"], trigger.ticks.after(time - timedelta.resolution) == time)
        if isinstance(trigger, Deadline):
            yield Check("allOf", "some missing", variables["missing"], bool(variables["missing"]))
    elif isinstance(trigger, FlowTrigger):
        ended = f"{variables['state']} {variables['namespace']}.{variables['flowId']}"
        yield Check("ending", trigger.follows, ended, trigger.matches(variables))


def _in_words(cued: Cued) -> str:
    trigger, event, variables = cued.trigger, cued.event, cued.execution.trigger or {}
    partition = f", for {cued.execution.partition}" if cued.execution.partition else ""
    if event and not event.position:
        return f"a made-up {event.kind} of {event.ids[0]}{partition}"
    if event:
        others = f", with made-up events of {', '.join(cued.made_up)}" if cued.made_up else ""
        return f"the {event.kind} of {event.ids[0]} at {iso(event.time)[:19]}Z{partition}{others}"
    if isinstance(trigger, EventTrigger):
        return f"the writes of {', '.join(one['id'] for one in variables['assets'])}{partition}"
    if isinstance(trigger, Schedule):
        return f"a tick at {variables['date'].replace('.000000', '')}"
    if isinstance(trigger, FreshnessTrigger):
        return "a made-up stale asset" if cued.made_up else "the assets that are stale now"
    return "a made-up ending" if isinstance(trigger, FlowTrigger) else "a made-up request"
