"""Asks each trigger of a flow why an asset did or did not start it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from typing_extensions import TypedDict

from assetd.flows.flow import Flow
from assetd.flows.triggers import Explanation, Question, Trigger, TriggerState, parse_trigger
from assetd.model.errors import BadInput, NotFound
from assetd.model.events import AssetEvent
from assetd.model.filters import Check
from assetd.model.groups import Hold, HoldJson
from assetd.model.times import iso
from assetd.runtime import Runtime
from assetd.storage import cursor, flows, given_up, groups, names, triggers
from assetd.storage.database import Database
from assetd.storage.given_up import GivenUp
from assetd.triggers.event import EventTrigger
from assetd.triggers.judge import Judge
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.when import Conditions


class FilterJson(TypedDict):
    filter: str
    wanted: Any
    actual: Any
    holds: bool


class GivenUpJson(TypedDict):
    time: str
    reason: str
    waiting: int
    unread: int


class ExplanationJson(TypedDict):
    position: int | None
    event: str | None
    eventTime: str
    triggerId: str
    filters: list[FilterJson]
    fate: str
    reason: str
    executionId: str | None
    hints: list[str]
    givenUp: list[GivenUpJson]
    partition: str | None
    holds: list[HoldJson]


async def explain(
    runtime: Runtime, flow: Flow, asset_id: str, limit: int, *, in_files: bool = False
) -> list[ExplanationJson]:
    """The answers of all its triggers. `in_files` says that the flow is as its file has it, and not as it is stored."""
    db = runtime.db

    async def holds_on(group_ids: Collection[str]) -> dict[str, list[Hold]]:
        if not group_ids:
            return {}
        judge = Judge(db, runtime.config, runtime.flows)
        return {one.group.id: one.holds for one in await judge.today(await groups.by_id(db, group_ids))}

    async def check_when(trigger: Trigger, event: AssetEvent) -> Check:
        assert isinstance(trigger, EventTrigger)
        loaded = LoadedTrigger(flow.key, stored.revision if stored else 0, trigger)
        conditions = Conditions(db, runtime.flows)
        verdicts = (await conditions.of_event(loaded, event.variable(), trigger.partitions_of(event))).values()
        allows = any(one.allows for one in verdicts)
        return Check("when", trigger.when, next((one.error for one in verdicts if one.error), allows), allows)

    stored = None if in_files else await flows.find(db, flow.key)
    asset_id = await names.resolve(db, asset_id)
    losses = await given_up.of_flow(db, flow.key)
    states = await _states(db, flow, in_files)
    dropped: dict[str, Trigger] = {}
    for loss in reversed(losses):
        with suppress(BadInput):
            dropped.setdefault(loss.trigger_id, parse_trigger(loss.source))
    answers: dict[str, list[ExplanationJson]] = {}
    # A trigger that is gone still has to account for what it gave up.
    for trigger in (*flow.triggers, *dropped.values()):
        lost = [loss for loss in losses if loss.trigger_id == trigger.id]
        state = states.get(trigger.id)
        question = Question(flow.key, asset_id, limit or None, state, lost, holds_on, partial(check_when, trigger))
        if trigger.id not in answers and (explanations := await trigger.explain(db, question)) is not None:
            answers[trigger.id] = [_describe(trigger.id, one, lost) for one in explanations]
    if not answers:
        raise BadInput(f"the flow {flow.key} has no EventTrigger or FreshnessTrigger, so no asset can start it")
    if not any(answers.values()):
        raise NotFound(f"there is no asset {asset_id!r:.160}, or it has no events. `assetd asset list` shows the ids")
    return [one for answer in answers.values() for one in answer]


async def _states(db: Database, flow: Flow, in_files: bool) -> dict[str, TriggerState]:
    """The states of the flow's enabled triggers. One that only the file has yet gets that of a new trigger."""
    stored = {trigger.id: trigger for trigger in await triggers.of_flows(db, [flow.key])}
    start = await cursor.start_of_new_triggers(db)
    states = {}
    for trigger in flow.enabled_triggers:
        if one := stored.get(trigger.id):
            cause = f"the trigger has failed: {one.error}" if one.error else "the flow's file is missing"
            suspended_because = cause if one.suspended and not in_files else None
            states[trigger.id] = TriggerState(one.since, one.read_to, one.due, suspended_because)
        elif in_files:
            states[trigger.id] = TriggerState(start, start)
    return states


def _describe(trigger_id: str, explanation: Explanation, lost: Sequence[GivenUp]) -> ExplanationJson:
    event = explanation.event
    return ExplanationJson(
        position=event.position if event else None,
        event=event.kind if event else None,
        eventTime=iso(explanation.time),
        triggerId=trigger_id,
        filters=[
            FilterJson(filter=one.filter, wanted=one.wanted, actual=one.actual, holds=one.holds)
            for one in explanation.checks
        ],
        fate=explanation.fate.name,
        reason=explanation.fate.reason,
        executionId=explanation.execution_id,
        hints=list(explanation.hints),
        givenUp=[
            GivenUpJson(time=iso(one.time), reason=one.reason, waiting=one.waiting, unread=one.unread) for one in lost
        ],
        partition=explanation.partition,
        holds=[hold.to_json() for hold in explanation.holds],
    )
