"""Reading the asset events."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated, get_args

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, Position, action
from assetd.model.actors import Actor
from assetd.model.assets import Asset
from assetd.model.checks import CheckJson
from assetd.model.errors import NotFound
from assetd.model.events import EventJson, Sort
from assetd.model.fields import Many
from assetd.model.schemas import SchemaChangeJson
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.model.withheld import told_run
from assetd.runtime import Runtime
from assetd.storage import assets, cursor, events, history
from assetd.storage.history import Entry

SORTS: tuple[Sort, ...] = get_args(Sort)
_MOST_STARTED_EACH, _MOST_STARTED = 5, 1000


class StartedJson(TypedDict):
    id: Annotated[str | None, Field(description="That of the execution, or of the group in which the event waits.")]
    flow: str
    triggerId: str
    partition: str | None
    state: Annotated[
        str, Field(description="The execution's, or WAITING, PASSED_OVER by `when`, or REMOVED by retention.")
    ]


class EventOutcomeJson(TypedDict):
    position: int
    event: str
    eventTime: str
    assetId: str
    output: Annotated[bool | None, Field(description="False if a read caused it. True for the USED of an output.")]
    run: Annotated[Json | None, Field(description="The task run that caused it, if the token may see that.")]
    isRunHidden: bool
    changed: Annotated[list[str], Field(description="The metadata keys that it changed.")]
    partitions: list[str]
    checks: list[CheckJson]
    schemaChange: SchemaChangeJson | None
    started: list[StartedJson]
    hasStartedMore: bool


class EventDetailsJson(EventOutcomeJson):
    asset: Annotated[Asset, Field(description="As it was then.")]
    before: Annotated[Json | None, Field(description="What the changed keys held before, if that is on record.")]
    noTrigger: bool
    isRead: Annotated[bool, Field(description="Whether the triggers have read it.")]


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
async def latest(
    runtime: Runtime,
    actor: Actor,
    asset: Key,
    *,
    limit: Annotated[int, Field(ge=0, le=1000)] = 30,
    only: Annotated[Many[Sort], Field(description="By default all sorts.")] = [],  # noqa: B006 (it is never changed)
    before: Position = 2**63 - 1,
) -> list[EventOutcomeJson]:
    """List an asset's last writes, reads, failures and checks, newest first, with their runs and what they started."""
    found = await history.page(runtime.db, asset, only or SORTS, before=before, limit=limit, scope=actor.scope)
    return await _described(runtime, actor, found, _MOST_STARTED_EACH)


@action("read")
async def show(runtime: Runtime, actor: Actor, position: Position) -> EventDetailsJson:
    """Show an event, with its run and what it started."""
    entry = await history.at(runtime.db, position)
    if not entry or not actor.sees(entry.event.asset["namespace"]):
        raise NotFound(f"there is no event {position}. Retention removes old ones")
    read_to, _ = await cursor.position_and_time(runtime.db)  # First, so that a read event has all its firings.
    [described] = await _described(runtime, actor, [entry], _MOST_STARTED)
    earlier, before = await history.asset_before(runtime.db, entry) if entry.event.changed else None, None
    if earlier and actor.sees(earlier["namespace"]):
        before = {key: earlier["metadata"].get(key) for key in described["changed"]}
    return {
        **described,
        "asset": entry.event.asset,
        "before": before,
        "noTrigger": entry.event.quiet,
        "isRead": position <= read_to,
    }


async def _described(runtime: Runtime, actor: Actor, entries: Sequence[Entry], most: int) -> list[EventOutcomeJson]:
    started: dict[int, list[StartedJson]] = {one.event.position: [] for one in entries}
    for one in await history.outcomes(runtime.db, list(started), each=most + 1, scope=actor.scope):
        key = one.partition or None
        started[one.position].append(
            StartedJson(id=one.id, flow=one.flow, triggerId=one.trigger_id, partition=key, state=one.state)
        )
    present = await assets.mentioned(runtime.db, {one.asset_id for one in entries})
    return [
        EventOutcomeJson(
            position=event.position,
            event=event.kind,
            eventTime=iso(event.time),
            assetId=asset_id if actor.sees(present[asset_id].namespace) else event.asset["id"],
            output=event.output,
            run=told_run(actor, event.run),
            isRunHidden=bool(event.run and not actor.sees(event.run.namespace)),
            changed=event.changed or [],
            partitions=list(event.partitions),
            checks=event.checks or [],
            schemaChange=event.schema_change,
            started=started[event.position][:most],
            hasStartedMore=len(started[event.position]) > most,
        )
        for event, asset_id in entries
    ]
