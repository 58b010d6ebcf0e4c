"""The loops that poll the sources of the config, one for each."""

from contextlib import suppress
from datetime import timedelta

import anyio
import structlog

from assetd.config.secrets import config_secrets
from assetd.config.sources import Source
from assetd.model.errors import AssetdError, Unavailable
from assetd.model.values import storable
from assetd.runtime import Runtime
from assetd.sources.poll import Poll
from assetd.sources.writes import Overtaken
from assetd.storage import sources
from assetd.storage.sources import Turn, Watched
from assetd.storage.wakeups import POLL

log = structlog.get_logger()


async def configure(runtime: Runtime) -> None:
    """Stores which sources the config has, and has the loops follow it."""
    runtime.config.require("sources")
    await runtime.db.with_retries(lambda: sources.configure(runtime.db, [*map(_watched, runtime.config.sources)]))
    await runtime.db.wakeups.notify_all("sources")


async def warn_of_unloaded(runtime: Runtime) -> None:
    """Warns if the config has sources that the daemons do not."""
    loaded = {(one.asset_id, one.url) for one in await sources.states(runtime.db)}
    if urls := [one.url for one in runtime.config.sources if (one.asset, one.url) not in loaded]:
        log.warning("sources.differ", message="These sources are not polled until a daemon reloads", urls=urls[:20])


async def watch_sources(runtime: Runtime, *, only_on_request: bool = False) -> None:
    """Polls each source for ever, and follows reloads. The poll of a source that a reload leaves as it is goes on."""
    running: list[tuple[Source, anyio.CancelScope]] = []

    async def watch(source: Source, scope: anyio.CancelScope) -> None:
        with scope:
            await Watcher(runtime, source, None if only_on_request else source.interval).run()

    async def follow_config() -> float:
        for source, scope in [*running]:
            if source not in runtime.config.sources:
                scope.cancel()
                running.remove((source, scope))
        for source in runtime.config.sources:
            if all(source != other for other, _ in running):
                running.append((source, anyio.CancelScope()))
                tasks.start_soon(watch, *running[-1])
        return float("inf")

    async with anyio.create_task_group() as tasks:
        await runtime.db.wakeups.repeat("sources", follow_config)


def _watched(source: Source) -> Watched:
    return Watched(source.asset, source.url, source.interval + source.quiet_time)


class Watcher:
    def __init__(self, runtime: Runtime, source: Source, interval: timedelta | None) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._source = source
        self._interval = interval
        self._turn: Turn | None = None

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._db.wakeups.repeat, "sources", self._beat)
                await self._db.wakeups.repeat("sources", self.step)
        finally:
            if self._turn:  # Another process need not wait for the lease.
                with anyio.move_on_after(1, shield=True), suppress(Unavailable):
                    await sources.hold(self._db, self._turn, timedelta())

    async def _beat(self) -> float:
        lease = self._runtime.config.lease
        if self._source in self._runtime.config.sources:
            await sources.watch(self._db, _watched(self._source), lease)
        if self._turn:
            await sources.hold(self._db, self._turn, lease)
        return lease.total_seconds() / 3

    async def step(self) -> float:
        own, lease = self._turn and self._turn.number, self._runtime.config.lease
        self._turn = await sources.take_turn(
            self._db, _watched(self._source), interval=self._interval, lease=lease, own=own
        )
        if self._turn:
            with suppress(Overtaken):
                await self._poll(self._turn)
            self._turn = None
        return min(POLL, self._source.interval.total_seconds())

    async def _poll(self, turn: Turn) -> None:
        source, unlisted, crash = self._source, {}, None
        try:
            poll = Poll(self._runtime, source, turn)
            await poll.run()
            error, unlisted = poll.error, poll.unlisted
        except (Unavailable, Overtaken):
            raise
        except AssetdError as failure:
            error = str(failure)
        except Exception as failure:  # Whatever a place holds, the daemon and the other sources go on.
            error, crash = repr(failure), failure
        error = error and storable(config_secrets.mask_error(error))
        if await sources.end_turn(self._db, turn, error, unlisted):
            if error:
                log.error("source.failed", asset=source.asset, url=source.url, error=error, exc_info=crash)
            else:
                log.info("source.recovered", asset=source.asset, url=source.url)
