"""The loops that move work along (inbox to catalog, triggers to executions), and those that clear its way."""

import math
from datetime import datetime
from pathlib import Path

import anyio
import structlog

from assetd.catalog import deferred, inbox
from assetd.model.errors import AssetdError
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.service.cluster import Cluster
from assetd.storage import daemons
from assetd.storage.database import Database
from assetd.storage.wakeups import POLL
from assetd.triggers.dispatch import Dispatcher
from assetd.triggers.endings import EndingsReader
from assetd.triggers.ticks import Ticker

log = structlog.get_logger()


async def feed_queue(runtime: Runtime, ticks_until: datetime | None = None, *, worker: Worker | None = None) -> None:
    db = runtime.db

    async def drain_inbox() -> float:
        return 0 if await inbox.drain(runtime.catalog) else POLL

    async def announce_checks() -> float:
        """The dispatcher wakes this at each of its own polls, as long as there are deferred checks."""
        return 0 if await deferred.announce_ended(runtime.catalog, runtime.config.openlineage.run_timeout) else math.inf

    async with anyio.create_task_group() as loops:
        loops.start_soon(db.wakeups.repeat, "inbox", drain_inbox)
        loops.start_soon(db.wakeups.repeat, "events", Dispatcher(runtime, worker=worker).step)
        loops.start_soon(db.wakeups.repeat, "endings", EndingsReader(runtime).step)
        loops.start_soon(db.wakeups.repeat, "checks", announce_checks)
        loops.start_soon(db.wakeups.repeat, "ticks", Ticker(runtime, loops, ticks_until).step)


async def end_frozen_sessions(db: Database) -> None:
    async def step() -> float:
        for session in await daemons.end_frozen_sessions(db):
            log.warning("database.frozen_session_ended", backend=session.pid, client=session.client)
        return 2

    await db.wakeups.repeat("heartbeat", step)


async def revive_cluster(db: Database, state_dir: Path) -> None:
    """Starts the private cluster again if its server has died."""

    def visit() -> None:
        cluster = Cluster(state_dir)
        cluster.join()
        cluster.leave()  # The daemon is still a user, so this stops nothing.

    while True:
        await anyio.sleep(POLL)
        if db.outage.since:
            try:
                await anyio.to_thread.run_sync(visit)
            except (AssetdError, OSError) as error:
                log.error("database.restart_failed", error=str(error))
                await anyio.sleep(30)
