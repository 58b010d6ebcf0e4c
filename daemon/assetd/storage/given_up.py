"""The events that were given up when their trigger was dropped. `triggers.drop` writes these rows."""

from datetime import datetime
from typing import Any, NamedTuple

from assetd.storage.queries import Queries


class GivenUp(NamedTuple):
    id: int
    flow: str
    trigger_id: str
    source: Any
    time: datetime
    reason: str
    waiting: int
    first_waiting: int | None
    read_to: int
    head: int
    unread: int
    """The matching events in (read_to, head]. It is 0 until they are counted."""


_SELECT = """
    SELECT id, flow, trigger_id, source, time, reason, waiting, first_waiting, read_to, head,
        coalesce(unread, 0) AS unread
    FROM assetd.given_up
"""


async def uncounted(db: Queries) -> list[GivenUp]:
    return await db.records(GivenUp, f"{_SELECT} WHERE unread IS NULL ORDER BY id")


async def store_count(db: Queries, id: int, unread: int) -> bool:
    """Stores the count of unread events, and says whether this caller was the first to."""
    sql = "UPDATE assetd.given_up SET unread = $unread WHERE id = $id AND unread IS NULL RETURNING id"
    return bool(await db.fetch(sql, id=id, unread=unread))


async def of_flow(db: Queries, flow: str) -> list[GivenUp]:
    """What a flow's triggers gave up, as far as it is counted and came to any event."""
    return await db.records(GivenUp, f"{_SELECT} WHERE flow = $flow AND waiting + unread > 0 ORDER BY id", flow=flow)
