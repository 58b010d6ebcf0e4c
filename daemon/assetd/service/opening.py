"""Opens the database that a config names, or the private cluster."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from urllib.parse import unquote

from assetd.config.secrets import config_secrets
from assetd.config.settings import Config
from assetd.model.errors import BadInput
from assetd.runtime import Runtime
from assetd.service.cluster import Cluster
from assetd.storage.database import Database, NoSchema


@asynccontextmanager
async def opened(
    config: Config, *, wait_for_database: bool = False, beside_daemons: bool = False, as_it_is: bool = False
) -> AsyncIterator[Runtime]:
    """Opens a runtime, and migrates the schema: with `beside_daemons`, even while an older daemon is alive.

    With `as_it_is` it creates and migrates nothing, and raises NoSchema or OlderSchema instead.
    """
    async with AsyncExitStack() as stack:
        url = config.database
        if url is None:
            cluster = Cluster(config.state_dir)
            try:
                if as_it_is and not cluster.data.exists():
                    raise NoSchema("there is no database yet")
                cluster.join()  # In a thread, Ctrl-C could come between this and the callback that leaves.
            except OSError as error:
                raise BadInput(f"stateDir: cannot use {error.filename}: {error.strerror}. Choose another") from None
            stack.callback(cluster.leave)
            url = cluster.url
        for password in _passwords(url):
            config_secrets.remember(password)
        db = Database(url, config.tenant)
        stack.push_async_callback(db.close)
        open_it = partial(db.open, beside_daemons=beside_daemons, as_it_is=as_it_is)
        await (db.with_retries(open_it) if wait_for_database else open_it())
        runtime = Runtime(config, db)
        stack.push_async_callback(runtime.close)
        yield runtime


def _passwords(url: str) -> set[str]:
    written = [*re.findall(r"^\w+://[^:/]*:([^/]*)@", url), *re.findall(r"[?&](?:ssl)?password=([^&]*)", url)]
    return {*written, *map(unquote, written), os.environ.get("PGPASSWORD", "")} - {""}
