"""What a command starts from: the config, the database and the flows."""

import getpass
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from assetd.cli.main import config_file
from assetd.cli.output import count, note, some_of
from assetd.config.settings import find_config, load_config
from assetd.flows.loading import Loaded
from assetd.flows.store import Differences, compare
from assetd.model.values import storable
from assetd.runtime import Runtime
from assetd.service import logs
from assetd.service.deploy import deploy, deployer_of
from assetd.service.local import own_flows
from assetd.service.opening import opened


@asynccontextmanager
async def session(*, quiet: bool = True, beside_daemons: bool = False) -> AsyncIterator[Runtime]:
    logs.configure(quiet=quiet)
    # An operator needs no access to the listener's tokens.
    config = await load_config(find_config(config_file.get()), dispensable=["http"])
    async with opened(config, beside_daemons=beside_daemons) as runtime:
        yield runtime


async def store_flows(runtime: Runtime, *, remove: bool = False, tell: bool = True) -> Differences | None:
    """Adds and updates the stored flows from the files, unless the command goes by the stored flows.

    A command that shows its log needs no `tell`, since `flows.loaded` says the same.
    """
    if (loaded := await own_flows(runtime)) is None:
        return None
    starting = deployer_of(runtime.config) if remove else None  # Like a restart, `catch-up` is no rollback.
    if (changes := await deploy(runtime, loaded, remove=remove, starting=starting)) is None:
        return None
    absent = "Removed" if remove else "Kept, though in none of these files"
    for verb, flows in (("Added", changes.added), ("Updated", changes.updated), (absent, changes.absent)):
        if flows and tell:
            note(f"{verb}: {count(len(flows), 'flow')} ({some_of(flows)}).")
    return changes


async def preview_flows(runtime: Runtime) -> tuple[list[Loaded], Differences] | None:
    """For a command that only reads: the files that it answers from, unless it goes by the stored flows."""
    if (loaded := await own_flows(runtime)) is None:
        return None
    changes = await compare(runtime.db, loaded)
    if changes.differing:
        note(f"This goes by the files. They differ from the stored flows, which stay: {some_of(changes.differing)}.")
    return loaded, changes


def user(given: str | None = None) -> str:
    """The caller's name as the owner of a lock."""
    try:
        return f"user:{storable(given or getpass.getuser())}"
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return f"user:{os.getuid()}"
