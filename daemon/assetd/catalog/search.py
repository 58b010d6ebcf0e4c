"""Finds the assets that pass a filter."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime

from assetd.model.assets import Asset
from assetd.model.filters import AssetFilter
from assetd.storage import assets, names
from assetd.storage.database import Database


async def scan(
    db: Database, wanted: AssetFilter, types: Sequence[str] = (), updated_by: datetime | None = None, after: str = ""
) -> AsyncIterator[Asset]:
    """The assets that pass the filter, in id order, a page at a time."""
    if wanted.asset_id:
        wanted = wanted.model_copy(update={"asset_id": await names.resolve(db, wanted.asset_id)})
    types = [wanted.asset_type] if wanted.asset_type else types
    while page := await assets.page(
        db, after=after, asset_id=wanted.asset_id, namespace=wanted.namespace, types=types, updated_by=updated_by
    ):
        for asset in filter(wanted.accepts, page):
            yield asset
        after = page[-1]["id"]
