"""Listing, showing, pausing and resuming flows."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, PageSize, action
from assetd.flows.flow import Flow
from assetd.flows.steps import Step
from assetd.model.actors import Actor
from assetd.model.errors import BadInput
from assetd.model.links import Spellings
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import assets, flows, links, triggers
from assetd.storage.flows import ListedFlow, StoredFlow
from assetd.triggers.backfill import has_periods

FlowKey = Annotated[Key, Field(description="The flow, as namespace.id.")]


class PartJson(TypedDict):
    """A task or a trigger. Its properties may hold secrets, so no action gives them."""

    id: Any
    type: str


class FlowJson(TypedDict):
    namespace: str
    id: str
    revision: int
    disabled: bool
    paused: bool
    description: Any
    triggers: list[PartJson]
    tasks: list[PartJson]


class FlowNameJson(TypedDict):
    key: str
    id: str


class LastResultJson(TypedDict):
    id: str
    state: str
    endDate: str


class ListedFlowJson(TypedDict):
    key: str
    namespace: str
    id: str
    revision: int
    disabled: bool
    paused: bool
    removed: bool
    lastResult: LastResultJson | None
    """Its last execution that has run to an end."""


class FlowTriggerJson(TypedDict):
    id: str
    type: str
    disabled: bool
    assets: list[str]
    flows: list[str]
    """The assets that it names, and the flows whose executions it follows."""
    next: str | None
    error: str | None
    """Why it is suspended."""
    backfills: bool


class FlowTaskJson(TypedDict):
    id: str
    type: str
    disabled: bool
    within: str | None
    """The task that holds it, or else `errors` or `finally`."""
    subflow: str | None


class FlowDetailsJson(ListedFlowJson):
    description: str | None
    triggers: list[FlowTriggerJson]
    tasks: list[FlowTaskJson]
    isReadable: bool
    """If not, its stored source needs a plug-in that is gone, and neither triggers nor tasks are given."""
    queued: int
    running: int
    failed: int
    backfilling: int
    """The counts of its executions, which stop at 1,001."""


class LinkedAssetJson(TypedDict):
    id: str
    stale: bool
    """The flow no longer uses it."""


class LinkedPageJson(TypedDict):
    assets: list[LinkedAssetJson]
    next: str | None


@action("read")
async def current(runtime: Runtime, actor: Actor) -> list[FlowJson]:
    """List the flows."""
    stored = await flows.with_sources(runtime.db)
    if preview := runtime.flows.preview:
        paused, revisions = {flow.key for flow, _ in stored if flow.paused}, preview.differences.revisions
        described = [
            _describe(flow, revisions[flow.key], flow.key in paused, source)
            for flow, source, _ in sorted(preview.loaded, key=lambda one: one.flow.key)
        ]
    else:
        described = [
            _describe(flow, flow.revision, flow.paused, orjson.loads(source))
            for flow, source in stored
            if not flow.removed
        ]
    return [flow for flow in described if actor.sees(flow["namespace"])]


def _describe(flow: Flow | StoredFlow, revision: int, paused: bool, source: Json) -> FlowJson:
    return FlowJson(
        namespace=flow.namespace,
        id=flow.id,
        revision=revision,
        disabled=flow.disabled,
        paused=paused,
        description=source.get("description"),
        triggers=[PartJson(id=trigger["id"], type=trigger["type"]) for trigger in source.get("triggers") or []],
        tasks=[PartJson(id=task["id"], type=task["type"]) for task in source["tasks"]],
    )


@action("read")
async def names(runtime: Runtime, actor: Actor) -> list[FlowNameJson]:
    """List the name of every flow that was ever stored."""
    return [FlowNameJson(key=one.key, id=one.id) for one in await flows.every(runtime.db) if actor.sees(one.namespace)]


@action("read")
async def search(runtime: Runtime, actor: Actor, *, words: Key = "") -> list[ListedFlowJson]:
    """List the flows whose keys hold all of these words, also removed ones, each with its last result."""
    found = await flows.with_last_results(runtime.db, words.split())
    return [_listed(one) for one in found if actor.sees(one.flow.namespace)]


def _listed(one: ListedFlow) -> ListedFlowJson:
    flow, id, state, ended = one
    return ListedFlowJson(
        key=flow.key,
        namespace=flow.namespace,
        id=flow.id,
        revision=flow.revision,
        disabled=flow.disabled,
        paused=flow.paused,
        removed=flow.removed,
        lastResult=LastResultJson(id=id, state=state, endDate=iso(ended)) if id and state and ended else None,
    )


@action("read")
async def show(runtime: Runtime, actor: Actor, flow: FlowKey) -> FlowDetailsJson:
    """Show a flow, even a removed one: its triggers, its tasks, and how its executions stand."""
    db, stored = runtime.db, await runtime.flows.find(flow, actor, even_removed=True)
    [listed] = [one for one in await flows.with_last_results(db, [flow]) if one.flow.key == flow]
    parsed, activity = await readable(runtime, flow, stored.revision), await flows.activity(db, flow)
    return {
        **_listed(listed),
        "description": parsed.description if parsed else None,
        "triggers": await _triggers(runtime, actor, parsed, stored) if parsed else [],
        "tasks": await _tasks(runtime, actor, parsed) if parsed else [],
        "isReadable": bool(parsed),
        "queued": activity.queued,
        "running": activity.running,
        "failed": activity.failed,
        "backfilling": activity.backfilling,
    }


async def readable(runtime: Runtime, key: str, revision: int) -> Flow | None:
    """A stored revision, unless it cannot be parsed any more."""
    try:
        return await runtime.flows.revision(key, revision)
    except BadInput:
        return None


async def _seen_flows(runtime: Runtime, actor: Actor, keys: set[str]) -> set[str]:
    return {one.key for one in await flows.find_all(runtime.db, keys) if actor.sees(one.namespace)} if keys else keys


async def _triggers(runtime: Runtime, actor: Actor, flow: Flow, stored: StoredFlow) -> list[FlowTriggerJson]:
    loaded = {one.id: one for one in await triggers.of_flows(runtime.db, [flow.key])}
    named = await assets.mentioned(runtime.db, {key for one in flow.triggers for key in one.asset_ids()})
    followed = {one.id: {ending.partition(" ")[2] for ending in one.follows or ()} for one in flow.triggers}
    seen = await _seen_flows(runtime, actor, set().union(*followed.values()))
    described = []
    for one in flow.triggers:
        state = loaded.get(one.id)
        error = state.error if state else None
        described.append(
            FlowTriggerJson(
                id=one.id,
                type=one.type,
                disabled=one.disabled,
                assets=[named[key].id for key in one.asset_ids() if actor.sees(named[key].namespace)],
                flows=sorted(followed[one.id] & seen),
                next=iso(state.due) if state and state.due and not state.suspended else None,
                error=error if actor.scope is None else error and "it has failed",
                backfills=has_periods(one) and not (one.disabled or flow.disabled or stored.removed),
            )
        )
    return described


async def _tasks(runtime: Runtime, actor: Actor, flow: Flow) -> list[FlowTaskJson]:
    seen = await _seen_flows(runtime, actor, {step.subflow for _, step in flow.steps() if step.subflow})

    def described(steps: list[Step], within: str | None) -> Iterator[FlowTaskJson]:
        for step in steps:
            subflow = step.subflow if step.subflow in seen else None
            yield FlowTaskJson(
                id=step.id, type=step.common.type, disabled=step.common.disabled, within=within, subflow=subflow
            )
            for nested in step.lists.values():
                yield from described(nested, step.id)

    return [*described(flow.tasks, None), *described(flow.errors, "errors"), *described(flow.finally_, "finally")]


@action("read")
async def linked_assets(
    runtime: Runtime,
    actor: Actor,
    flow: Annotated[Key, Field(description="A flow or an outside job, as namespace.id.")],
    *,
    side: Literal["inputs", "outputs"],
    after: Key = "",
    limit: PageSize = 50,
) -> LinkedPageJson:
    """List a page of the assets that a flow or an outside job reads, or writes."""
    db, kept, found = runtime.db, runtime.config.retention.events, list[links.Linked]()
    for namespace, id in zip(*Spellings.of(actor.sees, flow), strict=True):
        found += await links.of_flow(
            db, namespace, id, output=side == "outputs", scope=actor.scope, kept=kept, after=after, limit=limit + 1
        )
    page = sorted(found)[:limit]
    named = await assets.mentioned(db, {one.key for one in page})
    stale: dict[str, bool] = {}
    for one in page:  # A file may call an asset by another name than its runs do.
        if actor.sees(named[one.key].namespace):
            stale[named[one.key].id] = one.stale and stale.get(named[one.key].id, True)
    listed = [LinkedAssetJson(id=id, stale=is_stale) for id, is_stale in stale.items()]
    return LinkedPageJson(assets=listed, next=page[-1].key if found[limit:] else None)


@action("operate")
async def pause(runtime: Runtime, actor: Actor, flow: FlowKey) -> None:
    """Start no more executions of a flow. They queue up, and those that are running finish."""
    await _set_paused(runtime, actor, flow, True)


@action("operate")
async def resume(runtime: Runtime, actor: Actor, flow: FlowKey) -> None:
    """Start the executions of a paused flow again."""
    await _set_paused(runtime, actor, flow, False)


async def _set_paused(runtime: Runtime, actor: Actor, flow: str, paused: bool) -> None:
    await runtime.flows.find(flow, actor, even_removed=True)
    await flows.set_paused(runtime.db, flow, paused)
    await runtime.db.wakeups.notify("survey")
