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


class TriggerJson(TypedDict):
    id: Any
    type: str


class FlowJson(TypedDict):
    namespace: str
    id: str
    revision: int
    disabled: bool
    paused: bool
    description: Any
    triggers: list[TriggerJson]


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
        triggers=[TriggerJson(id=trigger["id"], type=trigger["type"]) for trigger in source.get("triggers") or []],
    )


@action("read")
async def names(runtime: Runtime, actor: Actor) -> list[FlowNameJson]:
    """List the name of every flow that was ever stored."""
    return [FlowNameJson(key=one.key, id=one.id) for one in await flows.every(runtime.db) if actor.sees(one.namespace)]


@action("operate")
async def set_paused(runtime: Runtime, actor: Actor, flow: FlowKey, *, paused: bool) -> None:
    """Pause or resume a flow. While it is paused, its executions queue up, and those that are running finish."""
    await runtime.flows.find(flow, actor, even_removed=True)
    await flows.set_paused(runtime.db, flow, paused)
    await runtime.db.wakeups.notify("queue")
