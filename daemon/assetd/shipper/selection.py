"""Which lineage events a shipper sends, and reading them."""

from collections.abc import AsyncIterator
from typing import Any

from assetd.model.events import LineageEvent
from assetd.model.fields import Many, Model, Name, Namespace
from assetd.model.values import Json, dumps
from assetd.storage import lineage, received
from assetd.storage.database import Database
from assetd.storage.lineage import Filters
from assetd.storage.received import Place, Relayed

_PAGE = 2000


class Selection(Model):
    flow_namespace: Namespace | None = None
    flow_id: Name | None = None
    task_id: Name | None = None
    asset_namespace: Namespace | None = None
    asset_types: Many[Name] = []

    def filters(self) -> Json:
        return self.model_dump(include=set(Selection.model_fields), exclude_defaults=True, by_alias=True)

    @property
    def jobs(self) -> Filters:
        return Filters(self.flow_namespace, self.flow_id, self.task_id)

    async def pages(self, db: Database, after: int, up_to: int) -> AsyncIterator[list[LineageEvent]]:
        """The events of the right flows and tasks."""
        while after < up_to:
            end = min(after + _PAGE, up_to)
            page = await lineage.page(db, after, end, self.jobs)
            # An empty page lies in a stretch that was deleted.
            after = page.read_to or min((await lineage.next_position(db, end) or up_to + 1) - 1, up_to)
            yield page.events

    async def relayed_pages(self, db: Database, after: Place, up_to: Place) -> AsyncIterator[list[Relayed]]:
        """The same for an exporter that relays, with the received events in the places of their summaries."""
        while page := await received.page(db, after, up_to, self.jobs):
            after = Place(page[-1].position, page[-1].seq)
            yield [one for one in page if one.body]

    def trimmed(self, event: LineageEvent) -> LineageEvent | None:
        """The event with only the wanted assets: itself if all are wanted, and None if none is."""
        if not (self.asset_namespace or self.asset_types):
            return event
        body = event.decode()
        kept = {side: [asset for asset in body[side] if self._wants(asset)] for side in ("inputs", "outputs")}
        if not any(kept.values()):
            return None
        whole = all(len(kept[side]) == len(body[side]) for side in kept)
        return event if whole else event._replace(json=dumps(body | kept))

    def _wants(self, asset: Any) -> bool:
        return self.asset_namespace in (None, asset["namespace"]) and (
            not self.asset_types or asset["type"] in self.asset_types
        )
