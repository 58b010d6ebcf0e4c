"""What a command starts from: the config and the database."""

import getpass
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from assetd.cli.main import config_file
from assetd.flows.config import find_config, load_config
from assetd.model.values import storable
from assetd.runner.services import Services
from assetd.service import logs
from assetd.service.opening import opened


@asynccontextmanager
async def session(*, quiet: bool = True) -> AsyncIterator[Services]:
    logs.configure(quiet=quiet)
    # An operator needs no access to the listener's tokens.
    async with opened(await load_config(find_config(config_file.get()), dispensable=["http"])) as services:
        yield services


def user(given: str | None = None) -> str:
    """The caller's name as the owner of a lock."""
    try:
        return f"user:{storable(given or getpass.getuser())}"
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return f"user:{os.getuid()}"
