"""Starting a flow by hand."""

import json
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, action
from assetd.app.flows import FlowKey
from assetd.expressions import Scope
from assetd.flows.flow import Flow
from assetd.flows.inputs import resolve_inputs
from assetd.flows.triggers import Trigger
from assetd.model.actors import Actor
from assetd.model.errors import DisabledFlow, Refused
from assetd.model.executions import NewExecution, derived_id
from assetd.model.fields import Name, Prose
from assetd.model.problems import Invalid, Problem
from assetd.model.reports import hex_digest
from assetd.model.values import Json, as_text, check
from assetd.runtime import Runtime
from assetd.storage import assets, executions, operations
from assetd.storage.flows import StoredFlow
from assetd.triggers import made_up
from assetd.triggers.backfill import has_periods
from assetd.triggers.by_hand import Cue, execution_for
from assetd.triggers.event import EventTrigger
from assetd.triggers.schedule import Schedule

Inputs = Annotated[Json, AfterValidator(lambda inputs: check(inputs, 100))]
Labels = Annotated[dict[Name, Annotated[Prose, Field(max_length=1000)]], Field(max_length=100)]


class QueuedJson(TypedDict):
    id: str
    paused: bool
    """Its flow is paused, so it waits."""


class InputJson(TypedDict):
    id: str
    type: str
    required: bool
    """It has no default, so a run needs a value unless a trigger gives one."""
    default: str | None
    """Null also if an expression gives it."""
    values: list[str] | None
    description: str | None


class CueJson(TypedDict):
    trigger: str
    takes: Literal["event", "date", "partition"]
    example: str


class OptionsJson(TypedDict):
    inputs: list[InputJson]
    cues: list[CueJson]
    """What a run may be for: that is, which parameter of `start` goes with each trigger."""
    backfills: list[str]
    """The triggers that have periods to fill."""


@action("operate", only_reads=True)
async def options(runtime: Runtime, actor: Actor, flow: FlowKey) -> OptionsJson:
    """Show what a run or a backfill of a flow can be given."""
    parsed = await _runnable(runtime, await runtime.flows.find(flow, actor))
    inputs = [
        InputJson(
            id=one.id,
            type=one.type,
            required=one.required and one.defaults is None and not (one.auto_select_first or one.condition.templates),
            default=None if one.defaults is None or one.rendered.templates else as_text(one.defaults),
            values=None if one.expression else one.choices,
            description=one.description or one.display_name,
        )
        for one in parsed.inputs
    ]
    cues = [cue for one in parsed.triggers if (cue := _cue_of(one, runtime.db.now()))]
    for cue in (cue for cue in cues if cue["takes"] == "event"):
        [asset] = (await assets.mentioned(runtime.db, [cue["example"]])).values()
        cue["example"] = cue["example"] if actor.sees(asset.namespace) else ""
    return OptionsJson(inputs=inputs, cues=cues, backfills=[one.id for one in parsed.triggers if has_periods(one)])


def _cue_of(trigger: Trigger, now: datetime) -> CueJson | None:
    if isinstance(trigger, EventTrigger) and trigger.partition_by:
        return CueJson(trigger=trigger.id, takes="partition", example=made_up.partition(trigger, now))
    if isinstance(trigger, EventTrigger):
        return CueJson(trigger=trigger.id, takes="event", example=next(iter(trigger.asset_ids()), ""))
    return (
        CueJson(trigger=trigger.id, takes="date", example=f"{now:%Y-%m-%d}") if isinstance(trigger, Schedule) else None
    )


@action("operate")
async def start(
    runtime: Runtime,
    actor: Actor,
    flow: FlowKey,
    *,
    inputs: Inputs | None = None,
    labels: Labels | None = None,
    event: Annotated[Key | None, Field(description="An asset, for whose latest event it runs.")] = None,
    date: Annotated[Key | None, Field(description="A time, for whose tick of the Schedule it runs.")] = None,
    partition: Key | None = None,
    trigger: Annotated[Key | None, Field(description="The trigger's id, if several fit.")] = None,
    idempotency_key: Annotated[Name | None, Field(description="A repeat with this key starts nothing new.")] = None,
) -> QueuedJson:
    """Queue a flow. For an event, a date or a partition it gets its trigger's variables, and no hold."""
    stored, cue = await runtime.flows.find(flow, actor), Cue(event, date, partition, trigger)
    keyed_id = idempotency_key and derived_id("idempotency key", flow, idempotency_key)
    request = keyed_id and hex_digest(json.dumps([inputs or {}, labels or {}, cue], sort_keys=True))
    if keyed_id and await _is_repeat(runtime, keyed_id, request):
        return QueuedJson(id=keyed_id, paused=stored.paused)
    parsed = await _runnable(runtime, stored)
    execution = await execution_for(runtime, actor, parsed, stored.revision, cue)
    gives_inputs = any(one.id == execution.trigger_id and getattr(one, "inputs", None) for one in parsed.triggers)
    await _check_inputs(parsed, inputs or {}, are_all=not gives_inputs)
    execution = replace(execution, inputs=inputs or None, id=keyed_id or execution.id)
    try:
        await _queue(runtime, actor, execution, labels, request)
    except Refused:  # Of two requests with one key, the id lets only the first in.
        if not (keyed_id and await _is_repeat(runtime, keyed_id, request)):
            raise
    return QueuedJson(id=execution.id, paused=stored.paused)


async def start_with(runtime: Runtime, actor: Actor, flow: str, trigger: Json | None) -> QueuedJson:
    """Queues a flow with no inputs and these variables as its `trigger`."""
    stored = await runtime.flows.find(flow, actor)
    await _check_inputs(await _runnable(runtime, stored), {}, are_all=True)
    execution = NewExecution(flow, stored.revision, runtime.db.now(), trigger=trigger)
    await _queue(runtime, actor, execution)
    return QueuedJson(id=execution.id, paused=stored.paused)


async def _is_repeat(runtime: Runtime, execution_id: str, request: str | None) -> bool:
    earlier = await operations.confirm_first(runtime.db, execution_id)
    if earlier and earlier.request != request:
        message = f"it has started {execution_id} for a request with other inputs or labels. Use a new key"
        raise Invalid([Problem(("idempotencyKey",), message)])
    return bool(earlier)


async def _runnable(runtime: Runtime, stored: StoredFlow) -> Flow:
    if stored.disabled:
        raise DisabledFlow(f"the flow {stored.key} is disabled. Remove `disabled: true` to run it")
    return await runtime.flows.revision(stored.key, stored.revision)


async def _check_inputs(flow: Flow, given: Json, *, are_all: bool) -> None:
    """Checks them as far as that needs no expression. Unless they `are_all`, a trigger may give the others."""
    later = {one.id for one in flow.inputs if one.rendered.templates or one.condition.templates}
    later |= set() if are_all else {one.id for one in flow.inputs if one.id not in given}
    plain = [one for one in flow.inputs if one.id not in later]
    await resolve_inputs(plain, {name: value for name, value in given.items() if name not in later}, Scope())


async def _queue(
    runtime: Runtime,
    actor: Actor,
    execution: NewExecution,
    labels: dict[str, str] | None = None,
    request: str | None = None,
) -> None:
    async with runtime.db.transaction() as tx:
        await executions.enqueue(tx, [execution])
        await operations.note(tx, [execution.id], "start", actor.name, request)
        if labels:
            await executions.set_labels(tx, execution.id, labels)
    await runtime.db.wakeups.notify("queue")
