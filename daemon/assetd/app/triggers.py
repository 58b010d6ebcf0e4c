"""Explaining what a flow's triggers did with an asset, and giving them past events again."""

from collections.abc import AsyncIterator

from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, action
from assetd.app.flows import FlowKey
from assetd.flows.flow import Flow
from assetd.flows.store import unknown_flow
from assetd.model.actors import Actor
from assetd.model.fields import Time
from assetd.model.groups import Hold, HoldJson
from assetd.model.states import State
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import flows
from assetd.triggers import explain as explaining
from assetd.triggers.explain import ExplanationJson
from assetd.triggers.replay import Replay


class ExplainedJson(TypedDict):
    explanations: list[ExplanationJson]
    paused: bool


class ReplayedJson(TypedDict):
    id: str | None
    state: State
    positions: list[int]
    triggerId: str
    trigger: Json


class HeldJson(TypedDict):
    """Replayed events that start nothing."""

    triggerId: str
    partition: str | None
    holds: list[HoldJson]


class ReplayStepJson(TypedDict):
    """An execution that is queued, or in the last step none, with what has been left out so far."""

    execution: ReplayedJson | None
    error: str | None
    skipped: int
    """The matching events that have an execution already, or wait for one."""
    passedOver: int
    """The matching events for which `when` is false."""
    held: list[HeldJson]


@action("read", all_namespaces=True)
async def explain(runtime: Runtime, actor: Actor, flow: FlowKey, asset: Key, *, limit: Amount = 6) -> ExplainedJson:
    """Say, filter by filter, why an asset's latest events did or did not start a flow."""
    stored = await flows.find(runtime.db, flow)
    loaded = unstored = _from_its_file(runtime, flow, is_stored=bool(stored))
    if not loaded:
        loaded = await runtime.flows.revision(flow, (stored or await runtime.flows.find(flow)).revision)
    explanations = await explaining.explain(runtime, loaded, asset, limit, in_files=bool(unstored))
    return ExplainedJson(explanations=explanations, paused=bool(stored and stored.paused))


@action("operate", all_namespaces=True)
async def replay(
    runtime: Runtime,
    actor: Actor,
    flow: FlowKey,
    *,
    since: Time,
    until: Time | None = None,
    failed: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> AsyncIterator[ReplayStepJson]:
    """Queue executions for past events that have none, or with `failed` only a failed one. It is safe to repeat."""
    stored, unstored = await flows.find(runtime.db, flow), None
    if dry_run:
        unstored = _from_its_file(runtime, flow, is_stored=bool(stored and not stored.removed))
    if not unstored:
        await runtime.flows.find(flow)
    run = Replay(runtime, flow, force=force, dry_run=dry_run, failed=failed, by=actor.name)
    async for start in run.run(since, until, unstored):
        queued = ReplayedJson(
            id=None if dry_run else start.execution.id,
            state=start.execution.state,
            positions=start.group.positions,
            triggerId=start.loaded.trigger.id,
            trigger=start.execution.trigger or {},
        )
        error = start.execution.error
        yield ReplayStepJson(execution=queued, error=error, skipped=run.skipped, passedOver=run.passed_over, held=[])
    held = [
        HeldJson(triggerId=loaded.trigger.id, partition=group.key.partition or None, holds=[*map(Hold.to_json, holds)])
        for loaded, group, holds in run.held
    ]
    yield ReplayStepJson(execution=None, error=None, skipped=run.skipped, passedOver=run.passed_over, held=held)


def _from_its_file(runtime: Runtime, key: str, *, is_stored: bool) -> Flow | None:
    """The flow as its file has it, or None if the answer is to come from the stored flow."""
    preview = runtime.flows.preview
    in_files = {one.flow.key: one.flow for one in preview.loaded} if preview else {}
    if in_files and key not in in_files and not is_stored:
        raise unknown_flow(key, list(in_files))
    return in_files.get(key)
