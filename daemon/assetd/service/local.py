"""Work that a command asks for: a live daemon does it, and with none the command does it itself, with the same code."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from assetd.flows.loading import Loaded, load_flows
from assetd.flows.store import compare
from assetd.model.errors import BadInput, Interrupted, Unavailable
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.service.loops import feed_queue
from assetd.sources.watcher import watch_sources
from assetd.storage import claims, daemons, executions
from assetd.storage.wakeups import POLL

log = structlog.get_logger()

_RESTART_SECONDS = 5


async def own_flows(runtime: Runtime) -> list[Loaded] | None:
    """The flow files that a command uses, or None if it uses the stored flows.

    It uses the stored ones while a daemon is alive, and with a config that only names the database.
    """
    if not runtime.config.flows:
        return None
    if not await daemons.any_alive(runtime.db):
        return await anyio.to_thread.run_sync(load_flows, runtime.config)
    try:
        differing = (await compare(runtime.db, load_flows(runtime.config))).differing
    except BadInput as error:
        differing = str(error).splitlines()
    if differing:
        log.warning(
            "flows.differ",
            message="The files differ from the daemon's flows, which hold until it reloads",
            flows=differing[:20],
        )
    return None


class LocalRunner:
    """Waits for a command's executions, and runs them in this process if no daemon does."""

    def __init__(self, runtime: Runtime, tasks: TaskGroup, everything: bool, began: datetime) -> None:
        self.runtime = runtime
        self.began = began
        self.worker: Worker | None = None
        self.started: list[str] = []
        self._needed: list[str] = []
        self._tasks = tasks
        self._everything = everything

    @property
    def runs_here(self) -> bool:
        return self.worker is not None

    def add(self, execution_id: str) -> None:
        """Makes an execution that the command has queued one of those that it sees to."""
        self.started.append(execution_id)
        self.runtime.db.wakeups.notify_here("queue")  # The worker may have looked before it was among those wanted.

    async def until(self, done: Callable[[], Awaitable[bool]]) -> None:
        """Waits until `done` says so. If the daemons die meanwhile, it takes the work over, with the stored flows."""
        db, pause, first_missed = self.runtime.db, 0.02, None
        while not await db.with_retries(done):
            alive = not self.worker and await db.with_retries(lambda: daemons.any_alive(db))
            # No daemon can beat during an outage, so the time counts from a look that the database has answered.
            if self.worker or alive or db.outage.since:
                first_missed = None
            elif first_missed is None:
                first_missed = anyio.current_time()
            elif anyio.current_time() - first_missed > _RESTART_SECONDS:
                self.start_worker()
            await anyio.sleep(pause)
            pause = min(pause * 1.3, 0.25)

    def start_worker(self) -> None:
        self.runtime.config.require("storage")
        db = self.runtime.db
        self.worker = Worker(self.runtime, None if self._everything else self._find_needed)
        self._tasks.start_soon(self.worker.run)
        self._tasks.start_soon(db.wakeups.listen)
        if self._everything:
            self._tasks.start_soon(feed_queue, self.runtime, self.began)
            self._tasks.start_soon(partial(watch_sources, self.runtime, only_on_request=True))

    async def _find_needed(self) -> list[str]:
        self._needed = await claims.needed_for(self.runtime.db, [*self.started, *self._needed])
        return self._needed

    async def abandon(self, number: int) -> str:
        """Ends the work after a signal, and says what became of it."""
        if not self.worker:
            return Interrupted.BESIDE_A_DAEMON
        self.worker.stop_claiming()
        if number != signal.SIGINT:
            await self.worker.drain(0)
            return "stopped. The next `assetd run` or `assetd catch-up` resumes the work"
        with suppress(Unavailable):
            await executions.kill(self.runtime.db, [*self.started, *self.worker.running], skip_finally=True)
        await self.worker.drain(8)
        return "interrupted. The executions that were running here are killed"


@asynccontextmanager
async def local_runner(runtime: Runtime, *, everything: bool = False) -> AsyncIterator[LocalRunner]:
    """Opens a LocalRunner that answers Ctrl-C. With `everything` it runs all that is due, and else what `add` names."""
    has_daemon = await daemons.any_alive(runtime.db)
    received = None

    async def watch(signals: AsyncIterator[int]) -> None:
        nonlocal received
        received = await anext(signals)
        body.cancel()

    async def check_schema() -> float:
        await runtime.db.check_schema()
        return POLL

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with anyio.create_task_group() as tasks:
            runner = LocalRunner(runtime, tasks, everything, await runtime.db.read_clock())
            with anyio.CancelScope() as body:
                tasks.start_soon(watch, signals)
                tasks.start_soon(runtime.db.wakeups.repeat, "heartbeat", check_schema)
                if not has_daemon:
                    runner.start_worker()
                yield runner
            if received:
                raise Interrupted(await runner.abandon(received))
            if runner.worker:
                await runner.worker.drain(runtime.config.drain.total_seconds())
            tasks.cancel_scope.cancel()
