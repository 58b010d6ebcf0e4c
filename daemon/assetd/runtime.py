"""What one process holds open: its config, its database, and what is built on them."""

from typing import TYPE_CHECKING

import anyio

from assetd.catalog.writer import Catalog
from assetd.config.settings import Config
from assetd.flows.store import FlowStore
from assetd.storage.database import Database
from assetd.stores.store import Store

if TYPE_CHECKING:
    import aiohttp

    from assetd.openlineage.receiver import Receiver


class Runtime:
    """The HTTP client and the OpenLineage receiver are made when first used, since most commands need neither."""

    def __init__(self, config: Config, db: Database) -> None:
        self.config = config
        self.db = db
        self.catalog = Catalog(db, config.allowed_namespaces(), config.limits, config.retention.events)
        self.flows = FlowStore(db)
        self._http: aiohttp.ClientSession | None = None
        self._receiver: Receiver | None = None

    @property
    def http(self) -> "aiohttp.ClientSession":
        if self._http is None:
            import aiohttp

            self._http = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=300),
                headers={"User-Agent": "assetd"},
            )
        return self._http

    @property
    def storage(self) -> Store | None:
        """The store that the config names as `storage`."""
        storage = self.config.storage
        return Store(storage.url, storage.options) if storage else None

    @property
    def receiver(self) -> "Receiver":
        """Takes OpenLineage events. There is one, so that events from different requests can share a commit."""
        if self._receiver is None:
            from assetd.openlineage.receiver import Receiver

            self._receiver = Receiver(self.catalog, self.config)
        return self._receiver

    def reconfigure(self, config: Config) -> None:
        self._receiver = None
        self.config = config
        self.catalog.allowed_namespaces = config.allowed_namespaces()
        self.catalog.limits = config.limits
        self.catalog.events_kept = config.retention.events

    async def close(self) -> None:
        if self._http:
            with anyio.move_on_after(1, shield=True):
                await self._http.close()
