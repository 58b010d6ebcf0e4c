"""A command's session with the database, and what it does in place of a daemon while none is alive."""

import getpass
import os
import pkgutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

from assetd.cli.main import config_file
from assetd.cli.output import note
from assetd.cli.session import Session
from assetd.config.settings import NEEDED_ONLY_TO_RUN, find_config, load_config
from assetd.flows.store import Differences, Preview, compare
from assetd.model.actors import Actor
from assetd.model.values import counted, some_of, storable
from assetd.runtime import Runtime
from assetd.service import logs
from assetd.service.deploy import deploy, deployer_of
from assetd.service.local import LocalRunner, local_runner, own_flows
from assetd.service.opening import opened

R = TypeVar("R")


class LocalSession(Session):
    """Whoever can open the config and the database may do anything, so the actor has full access."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._actor = Actor(f"user:{_login()}", access="operate")

    def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        return pkgutil.resolve_name(f"assetd.app.{name.replace('.', ':')}")(self._runtime, self._actor, **arguments)

    async def schema_version(self) -> int:
        return await self._runtime.db.check_schema()

    async def with_retries(self, work: Callable[[], Awaitable[R]]) -> R:
        return await self._runtime.db.with_retries(work)

    def runner(self, *, everything: bool = False) -> AbstractAsyncContextManager[LocalRunner]:
        return local_runner(self._runtime, everything=everything)

    async def store_flows(self, *, remove: bool = False, tell: bool = True) -> Differences | None:
        runtime = self._runtime
        if (loaded := await own_flows(runtime)) is None:
            return None
        starting = deployer_of(runtime.config) if remove else None  # Like a restart, `catch-up` is no rollback.
        if (changes := await deploy(runtime, loaded, remove=remove, starting=starting)) is None:
            return None
        absent = "Removed" if remove else "Kept, though in none of these files"
        for verb, flows in (("Added", changes.added), ("Updated", changes.updated), (absent, changes.absent)):
            if flows and tell:
                note(f"{verb}: {counted(len(flows), 'flow')} ({some_of(flows, 10)}).")
        return changes

    async def preview_flows(self) -> None:
        if (loaded := await own_flows(self._runtime)) is None:
            return
        changes = await compare(self._runtime.db, loaded)
        if changes.differing:
            differing = some_of(changes.differing, 10)
            note(f"This goes by the files. They differ from the stored flows, which stay: {differing}.")
        self._runtime.flows.preview = Preview(loaded, changes)


@asynccontextmanager
async def local_session(*, quiet: bool, beside_daemons: bool = False) -> AsyncIterator[LocalSession]:
    logs.configure(quiet=quiet)
    config = await load_config(find_config(config_file.get()), optional_keys=NEEDED_ONLY_TO_RUN)
    async with opened(config, beside_daemons=beside_daemons) as runtime:
        yield LocalSession(runtime)


def _login() -> str:
    try:
        return storable(getpass.getuser())
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return str(os.getuid())
