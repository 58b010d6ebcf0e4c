"""The loops that move work along: inbox to catalog, events and ticks to executions."""

from datetime import datetime

import anyio

from assetd.catalog import inbox
from assetd.runner.services import Services
from assetd.storage.database import POLL
from assetd.triggers import ticks
from assetd.triggers.dispatch import Dispatcher


async def feed_queue(services: Services, ticks_until: datetime | None = None) -> None:
    db = services.db

    async def drain_inbox() -> float:
        return 0 if await inbox.drain(services.catalog, services.config.limits) else POLL

    async with anyio.create_task_group() as loops:
        loops.start_soon(db.repeat, "inbox", drain_inbox)
        loops.start_soon(db.repeat, "events", Dispatcher(db).step)
        loops.start_soon(db.repeat, "ticks", lambda: ticks.step(db, ticks_until))
