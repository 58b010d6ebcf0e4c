"""Listing, retrying and dropping what could not be applied or delivered."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Amount, Position, action
from assetd.model.actors import Actor
from assetd.model.errors import BadInput, NotFound
from assetd.model.times import iso
from assetd.model.values import check, loads
from assetd.runtime import Runtime
from assetd.storage import parked

Ids = Annotated[
    Annotated[list[Position], Field(min_length=1)] | None,
    Field(description="Null means all."),
]


class ParkedJson(TypedDict):
    id: int
    source: str
    position: int | None
    time: str
    reason: str
    body: Any
    retry: bool


class RetriedJson(TypedDict):
    reports: int
    events: int


@action("operate", only_reads=True, all_namespaces=True)
async def oldest(runtime: Runtime, actor: Actor, *, limit: Amount | None = None) -> list[ParkedJson]:
    """List the inbox's reports that could not be applied, and the lineage events that an endpoint refused."""
    return [_describe(item) for item in await parked.oldest(runtime.db, limit)]


@action("operate", all_namespaces=True)
async def retry(runtime: Runtime, actor: Actor, ids: Ids) -> RetriedJson:
    """Try parked items again: a report returns to the inbox, and an event goes with its exporter's next run."""
    async with runtime.db.transaction() as tx:
        sources = await parked.retry(tx, ids)
        _require_all(ids, sources)
    await runtime.db.wakeups.notify("inbox")
    reports = sum(source == "inbox" for source in sources.values())
    return RetriedJson(reports=reports, events=len(sources) - reports)


@action("operate", all_namespaces=True)
async def drop(runtime: Runtime, actor: Actor, ids: Ids) -> int:
    """Give parked items up for good, and say how many they were."""
    async with runtime.db.transaction() as tx:
        dropped = await parked.drop(tx, ids)
        _require_all(ids, dropped)
    return len(dropped)


def _require_all(ids: list[int] | None, found: Collection[int]) -> None:
    if unknown := set(ids or ()) - set(found):
        raise NotFound(f"nothing is parked with the id {min(unknown)}, so nothing was changed")


def _describe(item: parked.Item) -> ParkedJson:
    try:
        body = check(loads(item.body.encode()), 210)
    except BadInput:
        body = item.body
    return ParkedJson(
        id=item.id,
        source=item.source,
        position=item.position,
        time=iso(item.time),
        reason=item.reason,
        body=body,
        retry=item.retry,
    )
