"""Which lineage events a shipper sends, and reading them."""

from collections.abc import AsyncIterator
from typing import Any

from assetd.model.events import LineageEvent
from assetd.model.fields import Many, Model, Name, Namespace
from assetd.model.values import Json, dumps
from assetd.storage import lineage
from assetd.storage.database import Database

_PAGE = 2000


class Selection(Model):
    flow_namespace: Namespace | None = None
    flow_id: Name | None = None
    task_id: Name | None = None
    asset_namespace: Namespace | None = None
    asset_types: Many[Name] = []

    def filters(self) -> Json:
        return self.model_dump(include=set(Selection.model_fields), exclude_defaults=True, by_alias=True)

    async def pages(self, db: Database, after: int, up_to: int) -> AsyncIterator[list[LineageEvent]]:
        """The events of the right flows and tasks."""
        while after < up_to:
            end = min(after + _PAGE, up_to)
            page = await lineage.page(
                db, after=after, up_to=end, namespace=self.flow_namespace, flow_id=self.flow_id, task_id=self.task_id
            )
            # An empty page lies in a stretch that was deleted.
            after = page.read_to or min((await lineage.next_position(db, end) or up_to + 1) - 1, up_to)
            yield page.events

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
