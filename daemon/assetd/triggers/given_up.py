"""Gives up the places of missing flows in the end, and tells how many events a dropped trigger never started."""

from datetime import UTC, datetime, timedelta
from typing import get_args

import structlog

from assetd.model.errors import BadInput
from assetd.model.events import Kind
from assetd.storage import flows, triggers
from assetd.storage.connection import Connection, Row, columns
from assetd.storage.database import Database
from assetd.storage.events import asset_event
from assetd.triggers.replay import END_OF_TIME
from assetd.triggers.stored import read_event_trigger

log = structlog.get_logger()

_ALL_TIME = (datetime(1970, 1, 1, tzinfo=UTC), END_OF_TIME)


async def forget_missing_flows(db: Database, kept_for: timedelta | None) -> None:
    """Drops the triggers and exporters of the flows that have been missing for longer than that."""
    if kept_for and await db.fetch(flows.MISSING_BEFORE, cutoff := db.now() - kept_for):
        async with db.transaction() as connection:
            await connection.execute(flows.TAKE_TURN)
            expired = await connection.fetch(flows.FORGET_MISSING, cutoff)
            reason = "its flow was missing for longer than retention.missingFlows"
            await drop_triggers(connection, [(row["flow"], row["id"], reason) for row in expired])


async def drop_triggers(connection: Connection, dropped: list[tuple[str, ...]]) -> None:
    """Takes (flow, trigger id, reason) for each. `log_given_up` must follow the commit."""
    await connection.execute(flows.DROP_TRIGGERS, *columns(dropped, 3))


async def log_given_up(db: Database) -> None:
    """Counts and logs the events of the triggers that were dropped. Counting can take long, so it holds no lock."""
    for row in await db.fetch(triggers.GIVEN_UP_UNCOUNTED):
        unread = await _count_unread(db, row)
        if await db.fetch(triggers.GIVEN_UP_COUNTED, row["id"], unread) and row["waiting"] + unread:
            log.warning(
                "trigger.events_given_up",
                flow=row["flow"],
                trigger=row["trigger_id"],
                waiting=row["waiting"],
                unread=unread,
                reason=row["reason"],
            )


async def _count_unread(db: Database, row: Row) -> int:
    """The events that the trigger would have matched. If it cannot be read, any might have."""
    try:
        trigger = read_event_trigger(row["source"])
    except BadInput:
        trigger = None
    kinds, after, count = trigger.events if trigger else get_args(Kind), row["read_to"], 0
    while page := await db.fetch(triggers.EVENTS_BETWEEN, after, row["head"], *_ALL_TIME, kinds, 1000):
        events = map(asset_event, page)
        matched = {one.position for one in events if not one.quiet and (not trigger or trigger.matches(one))}
        firings = await db.fetch(triggers.FIRINGS, row["flow"], matched) if matched else []
        count += len(matched - {one["position"] for one in firings if one["trigger_id"] == row["trigger_id"]})
        after = page[-1]["position"]
    return count
