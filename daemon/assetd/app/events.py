"""Reading the asset events."""

from collections.abc import AsyncIterator

from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, Position, action
from assetd.model.actors import Actor
from assetd.model.events import EventJson
from assetd.model.times import iso
from assetd.runtime import Runtime
from assetd.storage import events, firings


class StartedJson(TypedDict):
    id: str
    flow: str
    state: str


class EventOutcomeJson(TypedDict):
    position: int
    event: str
    eventTime: str
    assetId: str
    started: list[StartedJson]


@action("read")
async def after(
    runtime: Runtime, actor: Actor, position: Position = 0, *, asset: Key | None = None
) -> AsyncIterator[EventJson]:
    """List the events past a position, oldest first."""
    while page := await events.after(runtime.db, position, asset):
        for event in page:
            if actor.sees(event.asset["namespace"]):
                yield event.to_json()
        position = page[-1].position


@action("read")
async def position_before_last(runtime: Runtime, actor: Actor, count: Amount, *, asset: Key | None = None) -> int:
    """Give the position of the event before the last `count`, or 0 if there are no more than these."""
    return await events.position_before_last(runtime.db, count, asset, actor.scope)


@action("read")
async def latest(runtime: Runtime, actor: Actor, asset: Key, *, limit: Amount = 30) -> list[EventOutcomeJson]:
    """List an asset's last events, newest first, with what they started."""
    found = [one for one in await events.latest_briefly(runtime.db, asset, limit) if actor.sees(one.asset["namespace"])]
    started: dict[int, list[StartedJson]] = {event.position: [] for event in found}
    for one in await firings.started_by(runtime.db, list(started)):
        if actor.sees(one.namespace):
            started[one.position].append(StartedJson(id=one.id, flow=one.flow, state=one.state))
    return [
        EventOutcomeJson(
            position=one.position,
            event=one.kind,
            eventTime=iso(one.time),
            assetId=one.asset["id"],
            started=started[one.position],
        )
        for one in found
    ]
