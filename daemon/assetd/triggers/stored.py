"""Reads the triggers that the database holds. One that cannot be read is suspended, and the others go on."""

from typing import Any

import structlog

from assetd.flows.triggers import EventTrigger, parse_trigger
from assetd.model.errors import BadInput
from assetd.model.values import storable
from assetd.storage import triggers as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import Group

log = structlog.get_logger()


def read_event_trigger(source: Any, waiting: Any = None) -> EventTrigger:
    """A stored EventTrigger. Raises BadInput if it, or the summary of what waits in it, cannot be read."""
    trigger = parse_trigger(source)
    if not isinstance(trigger, EventTrigger):
        raise BadInput("it is stored as an EventTrigger, and is none")
    if waiting is not None:
        Group.from_json(waiting)
    return trigger


async def load_armed(db: Database, flow: str | None = None) -> tuple[list[LoadedTrigger], list[tuple[Row, BadInput]]]:
    """The EventTriggers that are at work, and the rows of those that cannot be read, each with its error."""
    armed, unreadable = [], []
    for row in await db.fetch(sql.ARMED, flow):
        try:
            trigger = read_event_trigger(row["source"], row["waiting"])
            armed.append(LoadedTrigger(row["flow"], row["revision"], trigger, row["since"]))
        except BadInput as error:
            unreadable.append((row, error))
    return armed, unreadable


async def fail_trigger(db: Database, row: Row, error: Exception, loads: int) -> None:
    """Suspends the trigger at its place, until flows are loaded again. `loads` is the cursor's, as the row was read."""
    cause = storable(str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}")[:1000]
    if await db.fetch(sql.FAIL, row["flow"], row["id"], cause, loads):
        log.error("trigger.failed", flow=row["flow"], trigger=row["id"], error=cause)
