"""`assetd run`: starts the loops, and answers signals."""

import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import TYPE_CHECKING
from uuid import uuid4

import anyio
import structlog
from pydantic.alias_generators import to_camel

from assetd.flows.advice import warnings
from assetd.flows.config import Config, load_config
from assetd.flows.loading import Loaded, load_flows
from assetd.model.errors import BadInput, Unavailable
from assetd.operations.retention import Retention
from assetd.runner.services import Services
from assetd.runner.worker import Worker
from assetd.service import systemd
from assetd.service.deploy import deploy
from assetd.service.loops import feed_queue
from assetd.service.opening import opened
from assetd.storage import daemons as sql

if TYPE_CHECKING:
    from assetd.web.listener import Listener

log = structlog.get_logger()

_FIXED_AT_START = ("database", "state_dir", "tenant")


class Daemon:
    def __init__(self, config: Config) -> None:
        self._id = uuid4()
        self._config = config
        self._serving: tuple[Services, Worker] | None = None
        self._listener: Listener | None = None
        self._url: str | None = None
        self._life = anyio.CancelScope()
        self._stop = anyio.Event()
        self._reload = anyio.Event()

    async def run(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._answer, signals)
                tasks.start_soon(systemd.keep_watch, self._status)
                with self._life:
                    loaded = await anyio.to_thread.run_sync(_load, self._config)
                    async with self._listening(), opened(self._config, patient=True) as services:
                        await self._serve(services, loaded)
                tasks.cancel_scope.cancel()
        log.info("daemon.stopped")

    @asynccontextmanager
    async def _listening(self) -> AsyncIterator[None]:
        if not self._config.http:
            yield
            return
        from assetd.web.listener import Listener

        self._listener = Listener(self._config.http)
        async with self._listener.listening() as self._url:
            yield

    async def _serve(self, services: Services, loaded: list[Loaded]) -> None:
        db, worker = services.db, Worker(services)
        await db.patiently(lambda: deploy(services, loaded))
        await db.patiently(lambda: self._beat(services))
        async with anyio.create_task_group() as core:
            core.start_soon(db.listen)
            core.start_soon(db.repeat, "heartbeat", lambda: self._beat(services))
            core.start_soon(worker.run)
            async with anyio.create_task_group() as intake:
                intake.start_soon(feed_queue, services)
                intake.start_soon(db.repeat, "retention", Retention(services).sweep)
                intake.start_soon(self._reloads, services, worker)
                self._serving = services, worker
                if self._listener:
                    self._listener.serve(services, worker)
                log.info("daemon.ready", version=version("assetd"), pid=os.getpid(), flows=len(loaded), url=self._url)
                systemd.notify("READY=1", f"STATUS={self._status()}")
                await self._stop.wait()
                worker.stop_claiming()
                intake.cancel_scope.cancel()
            await worker.drain(services.config.drain.total_seconds())  # Tasks may report to the listener meanwhile.
            if self._listener:
                self._listener.refuse()
            core.cancel_scope.cancel()
            with anyio.move_on_after(2, shield=True), suppress(Unavailable):
                await db.fetch(sql.LEAVE, self._id)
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

    async def _beat(self, services: Services) -> float:
        lease = services.config.lease
        services.db.set_clock(await services.db.value(sql.BEAT, self._id, socket.gethostname(), os.getpid(), lease))
        return lease.total_seconds() / 3

    async def _reloads(self, services: Services, worker: Worker) -> None:
        while True:
            await self._reload.wait()
            self._reload = anyio.Event()
            systemd.notify("RELOADING=1")
            try:
                config = await load_config(self._config.file)
                loaded = await anyio.to_thread.run_sync(_load, config)
                await deploy(services, loaded)
            except (BadInput, Unavailable) as error:
                log.error("daemon.reload_refused", errors=str(error).splitlines())
            else:
                fixed = {name: getattr(self._config, name) for name in _FIXED_AT_START}
                if _socket_of(config) != _socket_of(services.config):
                    fixed["http"] = services.config.http
                services.reconfigure(config.model_copy(update=fixed))
                if self._listener:
                    self._listener.serve(services, worker)
                needs_restart = [to_camel(name) for name, value in fixed.items() if getattr(config, name) != value]
                log.info("daemon.reloaded", flows=len(loaded), needsRestart=needs_restart or None)
            systemd.notify("READY=1")

    def _status(self) -> str:
        if not self._serving or self._serving[0].db.down_since:
            return "Waiting for the database"
        worker = self._serving[1]
        return f"{len(worker.running)} executions running, {worker.finished.total()} finished since the start"


def _socket_of(config: Config) -> object:
    return config.http and (config.http.listen, config.http.tls)


def _load(config: Config) -> list[Loaded]:
    loaded = load_flows(config)
    for warning in warnings(loaded):
        log.warning("flows.warning", warning=warning)
    return loaded
