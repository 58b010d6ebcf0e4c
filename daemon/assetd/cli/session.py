"""How a command calls actions, and what it does in place of a daemon while none is alive."""

import getpass
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import ParamSpec, TypeVar

from assetd.app import status
from assetd.app.actions import Action
from assetd.cli.main import config_file
from assetd.cli.output import count, note
from assetd.config.settings import find_config, load_config
from assetd.flows.store import Differences, Preview, compare
from assetd.model.actors import Actor
from assetd.model.values import some_of, storable
from assetd.runtime import Runtime
from assetd.service import logs
from assetd.service.deploy import deploy, deployer_of
from assetd.service.local import LocalRunner, local_runner, own_flows
from assetd.service.opening import opened

P = ParamSpec("P")
R = TypeVar("R")


class Session:
    """All that a command has of assetd. Call it with an action and that action's arguments."""

    def __init__(self, runtime: Runtime, actor: Actor) -> None:
        self.limits = runtime.config.limits
        self._runtime = runtime
        self._actor = actor

    def __call__(self, action: Action[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return action(self._runtime, self._actor, *args, **kwargs)

    def now(self) -> datetime:
        return self._runtime.db.now()

    async def schema_version(self) -> int:
        return await self._runtime.db.check_schema()

    async def with_retries(self, work: Callable[[], Awaitable[R]]) -> R:
        return await self._runtime.db.with_retries(work)

    def local_runner(self, *, everything: bool = False) -> AbstractAsyncContextManager[LocalRunner]:
        return local_runner(self._runtime, everything=everything)

    async def mention_no_daemon(self) -> None:
        if not await self(status.has_daemon):
            note("No daemon is alive. It starts with the next `assetd run` or `assetd catch-up`.")

    async def store_flows(self, *, remove: bool = False, tell: bool = True) -> Differences | None:
        """Adds and updates the stored flows from the files, unless the command uses the stored flows.

        A command that shows its log needs no `tell`, since `flows.loaded` says the same.
        """
        runtime = self._runtime
        if (loaded := await own_flows(runtime)) is None:
            return None
        starting = deployer_of(runtime.config) if remove else None  # Like a restart, `catch-up` is no rollback.
        if (changes := await deploy(runtime, loaded, remove=remove, starting=starting)) is None:
            return None
        absent = "Removed" if remove else "Kept, though in none of these files"
        for verb, flows in (("Added", changes.added), ("Updated", changes.updated), (absent, changes.absent)):
            if flows and tell:
                note(f"{verb}: {count(len(flows), 'flow')} ({some_of(flows, 10)}).")
        return changes

    async def preview_flows(self) -> None:
        """Has the actions answer from the flow files, and stores nothing, unless the command uses the stored flows."""
        if (loaded := await own_flows(self._runtime)) is None:
            return
        changes = await compare(self._runtime.db, loaded)
        if changes.differing:
            differing = some_of(changes.differing, 10)
            note(f"This goes by the files. They differ from the stored flows, which stay: {differing}.")
        self._runtime.flows.preview = Preview(loaded, changes)


@asynccontextmanager
async def session(
    actor: Actor | None = None, *, quiet: bool = True, beside_daemons: bool = False
) -> AsyncIterator[Session]:
    """Opens the config and the database. Whoever can do that may do anything, so the actor gets full access."""
    logs.configure(quiet=quiet)
    # An operator needs no access to the listener's tokens.
    config = await load_config(find_config(config_file.get()), optional_keys=["http"])
    async with opened(config, beside_daemons=beside_daemons) as runtime:
        yield Session(runtime, (actor or Actor(user()))._replace(access="operate"))


def user(given: str | None = None) -> str:
    """The caller's name as the owner of a lock."""
    try:
        return f"user:{storable(given or getpass.getuser())}"
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return f"user:{os.getuid()}"
