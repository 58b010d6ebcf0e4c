"""Opens the database that a config names, or the private cluster."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from assetd.flows.config import Config
from assetd.model.errors import BadInput
from assetd.runner.services import Services
from assetd.storage.cluster import Cluster
from assetd.storage.database import Database


@asynccontextmanager
async def opened(config: Config, *, patient: bool = False, beside_daemons: bool = False) -> AsyncIterator[Services]:
    """`patient` waits for a database that is down. `beside_daemons` migrates even while an older daemon is alive."""
    async with AsyncExitStack() as stack:
        url = config.database
        if url is None:
            cluster = Cluster(config.state_dir)
            try:
                cluster.join()  # In a thread, Ctrl-C could come between this and the callback that leaves.
            except OSError as error:
                raise BadInput(f"stateDir: cannot use {error.filename}: {error.strerror}. Choose another") from None
            stack.callback(cluster.leave)
            url = cluster.url
        db = Database(url, config.tenant)
        stack.push_async_callback(db.close)
        open_it = partial(db.open, beside_daemons=beside_daemons)
        await (db.patiently(open_it) if patient else open_it())
        services = Services(config, db)
        stack.push_async_callback(services.close)
        yield services
