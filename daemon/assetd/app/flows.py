"""Listing, pausing and resuming flows."""

from typing import Annotated, Any

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, action
from assetd.flows.flow import Flow
from assetd.model.actors import Actor
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import flows
from assetd.storage.flows import StoredFlow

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
    await runtime.db.wakeups.notify("queue")
