"""`assetd run`: starts the loops, and answers signals."""

import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Protocol
from uuid import uuid4

import anyio
import structlog
from pydantic.alias_generators import to_camel

from assetd.catalog.search import Indexer
from assetd.config.secrets import config_secrets
from assetd.config.settings import Config, Http, load_config
from assetd.flows.loading import FlowFiles, Loaded
from assetd.model.errors import AssetdError, Unavailable
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.service import systemd
from assetd.service.advice import warnings
from assetd.service.deploy import deploy, deployer_of
from assetd.service.loops import end_frozen_sessions, feed_queue, revive_cluster
from assetd.service.opening import opened
from assetd.service.retention import Retention
from assetd.service.stored_files import StoredFiles
from assetd.sources import watcher
from assetd.storage import daemons
from assetd.storage.daemons import Deployer
from assetd.storage.database import Database
from assetd.storage.migrate import refuse_if_newer

log = structlog.get_logger()

_FIXED_AT_START = ("database", "state_dir", "tenant")
_OUTAGE_AT_STOP_SECONDS = 5


class Listener(Protocol):
    """What the daemon needs of its HTTP listener, which `web` implements."""

    def listening(self) -> AbstractAsyncContextManager[str]: ...

    def serve(self, runtime: Runtime, worker: Worker) -> None: ...

    def refuse(self) -> None: ...


class Daemon:
    def __init__(self, config: Config, new_listener: Callable[[Http], Listener]) -> None:
        self._new_listener = new_listener
        self._id = uuid4()
        self._config = config
        self._deployer = deployer_of(config)
        self._files = FlowFiles()
        self._serving: tuple[Runtime, Worker] | None = None
        self._listener: Listener | None = None
        self._url: str | None = None
        self._reload_refused = False
        self._life = anyio.CancelScope()
        self._stop = anyio.Event()
        self._reload = anyio.Event()

    async def run(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._answer, signals)
                tasks.start_soon(systemd.keep_watch, self._status)
                with self._life:
                    loaded = await anyio.to_thread.run_sync(_load, self._files, self._config)
                    async with (
                        self._listening(),
                        opened(self._config, wait_for_database=True, beside_daemons=True) as runtime,
                    ):
                        await self._serve(runtime, loaded)
                tasks.cancel_scope.cancel()
        log.info("daemon.stopped")

    @asynccontextmanager
    async def _listening(self) -> AsyncIterator[None]:
        if not self._config.http:
            yield
            return
        self._listener = self._new_listener(self._config.http)
        async with self._listener.listening() as self._url:
            yield

    async def _serve(self, runtime: Runtime, loaded: list[Loaded]) -> None:
        db, worker = runtime.db, Worker(runtime)
        async with anyio.create_task_group() as core:
            # These two come first, since storing the flows may have to wait for what they mend.
            core.start_soon(end_frozen_sessions, db)
            if not runtime.config.database:
                core.start_soon(revive_cluster, db, runtime.config.state_dir)
            await db.with_retries(lambda: self._deploy(runtime, runtime.config, loaded, starting=self._deployer))
            await watcher.configure(runtime)
            await db.with_retries(lambda: self._beat(runtime))
            core.start_soon(db.wakeups.listen)
            core.start_soon(db.wakeups.repeat, "heartbeat", lambda: self._beat(runtime))
            core.start_soon(worker.run)
            async with anyio.create_task_group() as intake:
                intake.start_soon(partial(feed_queue, runtime, worker=worker))
                intake.start_soon(watcher.watch_sources, runtime)
                intake.start_soon(db.wakeups.repeat, "retention", Retention(runtime).sweep)
                intake.start_soon(db.wakeups.repeat, "retention", StoredFiles(runtime).sweep)
                intake.start_soon(db.wakeups.repeat, "search", Indexer(db).step)
                intake.start_soon(self._reloads, runtime, worker)
                self._serving = runtime, worker
                if self._listener:
                    self._listener.serve(runtime, worker)
                log.info("daemon.ready", version=version("assetd"), pid=os.getpid(), flows=len(loaded), url=self._url)
                systemd.notify("READY=1", f"STATUS={self._status()}")
                await self._stop.wait()
                await worker.finish_claims()
                intake.cancel_scope.cancel()
            async with anyio.create_task_group() as draining:  # Tasks may report to the listener meanwhile.
                draining.start_soon(_cancel_in_an_outage, db, draining.cancel_scope)
                await worker.drain(runtime.config.drain.total_seconds())
                draining.cancel_scope.cancel()
            if self._listener:
                self._listener.refuse()
            core.cancel_scope.cancel()
            with anyio.move_on_after(2, shield=True), suppress(Unavailable):
                await daemons.unregister(db, self._id)
            await db.close()

    async def _answer(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if number == signal.SIGHUP:
                self._reload.set()
            elif not self._serving:
                self._life.cancel()
            elif self._stop.is_set():
                self._serving[1].hand_back()
            else:
                log.info("daemon.stopping", running=len(self._serving[1].running))
                systemd.notify("STOPPING=1")
                self._stop.set()

    async def _deploy(
        self, runtime: Runtime, config: Config, loaded: list[Loaded], starting: Deployer | None = None
    ) -> None:
        """A config that names no flow files removes no flow."""
        if config.flows:
            await deploy(runtime, loaded, deployer=self._deployer, starting=starting)
        elif (changes := await deploy(runtime, loaded, remove=False)) and changes.absent:
            message = "The config names no flow files, and has no `flows` directory beside it. The stored flows hold"
            log.warning("flows.differ", message=message, flows=changes.absent[:20])

    async def _beat(self, runtime: Runtime) -> float:
        lease = runtime.config.lease
        try:
            beat = await daemons.beat(runtime.db, self._id, lease)
        except Unavailable:
            await runtime.db.check_schema()  # A newer one may have changed the heartbeat's own tables.
            raise
        refuse_if_newer(beat.schema_version)
        if not beat.database_id or beat.database_id.hex != runtime.db.id:
            raise AssetdError("database: it was replaced by another, which lacks this daemon's flows. Start again")
        runtime.db.set_clock(beat.now)
        if not beat.is_registered:
            await daemons.register(runtime.db, self._id, self._deployer, pid=os.getpid(), ttl=lease)
        return lease.total_seconds() / 3

    async def _reloads(self, runtime: Runtime, worker: Worker) -> None:
        while True:
            await self._reload.wait()
            self._reload = anyio.Event()
            systemd.notify("RELOADING=1")
            try:
                config = await load_config(self._config.file)
                loaded = await anyio.to_thread.run_sync(_load, self._files, config)
                await self._deploy(runtime, config, loaded)
            except Exception as error:  # Whatever the files hold, the daemon goes on with what it has.
                self._reload_refused = True
                log.error("daemon.reload_refused", errors=str(error).splitlines() or [repr(error)])
            else:
                self._reload_refused = False
                fixed = {name: getattr(self._config, name) for name in _FIXED_AT_START}
                if _socket_of(config) != _socket_of(runtime.config):
                    fixed["http"] = _until_restart(runtime.config.http, config.http)
                runtime.reconfigure(config.model_copy(update=fixed))
                if self._listener:
                    self._listener.serve(runtime, worker)
                await watcher.configure(runtime)
                needs_restart = [to_camel(name) for name, value in fixed.items() if getattr(config, name) != value]
                log.info("daemon.reloaded", flows=len(loaded), needsRestart=needs_restart or None)
            systemd.notify("READY=1", f"STATUS={self._status()}")

    def _status(self) -> str:
        if not self._serving or self._serving[0].db.outage.since:
            return "Waiting for the database"
        worker = self._serving[1]
        counts = f"{len(worker.running)} executions running, {worker.finished.total()} finished since the start"
        return counts + (". The last reload was refused: see the log" if self._reload_refused else "")


async def _cancel_in_an_outage(db: Database, drain: anyio.CancelScope) -> None:
    """With no database, what a task finishes cannot be recorded, and its lease runs out anyway."""
    while True:
        await anyio.sleep(0.5)
        with anyio.move_on_after(_OUTAGE_AT_STOP_SECONDS) as probe:
            await db.with_retries(db.read_clock)
        if probe.cancelled_caught:
            log.warning("daemon.drain_abandoned")
            return drain.cancel()


def _socket_of(config: Config) -> object:
    return config.http and (config.http.listen, config.http.tls)


def _until_restart(running: Http | None, wanted: Http | None) -> Http | None:
    """The running socket with the new tokens. With none it keeps the old ones, since it may be open to other hosts."""
    if running and wanted and wanted.tokens:
        return running.model_copy(update={"tokens": wanted.tokens})
    return running


def _load(files: FlowFiles, config: Config) -> list[Loaded]:
    for token in config.http.tokens if config.http else ():
        config_secrets.remember(token.token)  # aiohttp quotes the headers of a malformed request.
    loaded = files.load(config)
    for warning in warnings(loaded):
        log.warning("flows.warning", warning=warning)
    return loaded
