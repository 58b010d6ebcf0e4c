"""Work that a command asks for: a live daemon does it, and with none the command does it itself, with the same code."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime

import anyio
import structlog
from anyio.abc import TaskGroup

from assetd.flows.loading import load_flows
from assetd.model.errors import BadInput, Interrupted, Unavailable
from assetd.model.values import Json
from assetd.runner import history
from assetd.runner.services import Services
from assetd.runner.worker import Worker
from assetd.service.deploy import deploy, differing
from assetd.service.loops import feed_queue
from assetd.storage import daemons, executions

log = structlog.get_logger()

_RESTART_SECONDS = 5


async def sync_flows(services: Services) -> bool:
    """Loads the flow files, unless a daemon is alive: then its flows hold. Says whether one is."""
    alive = bool(await services.db.fetch(daemons.ALIVE))
    if not services.config.flows:
        # A config that only names the database must not remove every flow, and with it each trigger's place.
        return alive
    if not alive:
        await deploy(services, await anyio.to_thread.run_sync(load_flows, services.config))
        return False
    try:
        differences = await differing(services.db, load_flows(services.config))
    except BadInput as error:
        differences = str(error).splitlines()
    if differences:
        log.warning(
            "flows.differ",
            message="The files differ from the daemon's flows, which hold until it reloads",
            flows=differences[:20],
        )
    return True


class Attendant:
    def __init__(self, services: Services, tasks: TaskGroup, everything: bool, began: datetime) -> None:
        self.services = services
        self.began = began
        self.worker: Worker | None = None
        self.started: list[str] = []
        self._tasks = tasks
        self._everything = everything

    async def start(self, flow: str, inputs: Json, trigger: Json | None = None) -> str:
        self.started.append(await history.start(self.services, flow, inputs, trigger))
        self.services.db.ring("queue")  # The worker may have looked before the execution was among those wanted.
        return self.started[-1]

    async def until(self, done: Callable[[], Awaitable[bool]]) -> None:
        """Takes the work over, with the flows as they are stored, if the daemons die meanwhile."""
        db, pause, last_seen = self.services.db, 0.02, anyio.current_time()
        while not await db.patiently(done):
            alive = [] if self.worker else await db.patiently(lambda: db.fetch(daemons.ALIVE))
            if self.worker or alive:
                last_seen = anyio.current_time()
            elif anyio.current_time() - last_seen > _RESTART_SECONDS:
                self.work()
            await anyio.sleep(pause)
            pause = min(pause * 1.3, 0.25)

    def work(self) -> None:
        db = self.services.db
        self.worker = Worker(
            self.services, None if self._everything else lambda: db.value(executions.NEEDED_FOR, self.started)
        )
        self._tasks.start_soon(self.worker.run)
        self._tasks.start_soon(db.listen)
        if self._everything:
            self._tasks.start_soon(feed_queue, self.services, self.began)

    async def abandon(self, number: int) -> str:
        if not self.worker:
            return "interrupted. The daemon goes on with the work; `assetd execution kill` ends it"
        self.worker.stop_claiming()
        if number != signal.SIGINT:
            await self.worker.drain(0)
            return "stopped. The next `assetd run` or `assetd catch-up` resumes the work"
        with suppress(Unavailable):
            await history.kill(self.services.db, [*self.started, *self.worker.running], skip_finally=True)
        await self.worker.drain(8)
        return "interrupted. The executions that were running here are killed"


@asynccontextmanager
async def attending(services: Services, *, everything: bool = False) -> AsyncIterator[Attendant]:
    """Without `everything`, it runs only what `start` queues."""
    has_daemon = await sync_flows(services)
    received = None

    async def watch(signals: AsyncIterator[int]) -> None:
        nonlocal received
        received = await anext(signals)
        body.cancel()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with anyio.create_task_group() as tasks:
            attendant = Attendant(services, tasks, everything, await services.db.value(daemons.NOW))
            with anyio.CancelScope() as body:
                tasks.start_soon(watch, signals)
                if not has_daemon:
                    attendant.work()
                yield attendant
            if received:
                raise Interrupted(await attendant.abandon(received))
            if attendant.worker:
                await attendant.worker.drain(services.config.drain.total_seconds())
            tasks.cancel_scope.cancel()
