"""Adds to lineage events what is kept beside them: their assets' columns, and the datasets that those are known as."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from assetd.model.events import LineageEvent
from assetd.model.reports import WRITING_STATES
from assetd.model.values import Json
from assetd.storage import assets, schemas
from assetd.storage.assets import Named
from assetd.storage.database import Database
from assetd.storage.schemas import StoredSchema


async def in_detail(db: Database, events: Sequence[LineageEvent]) -> list[Any]:
    """Implements `Shipment.in_detail`."""
    bodies = [event.decode() for event in events]
    if not bodies:
        return []
    keys = {asset["id"] for body in bodies for asset in (*body["inputs"], *body["outputs"])}
    named = await assets.named(db, keys, with_assets=False)
    positions = [body["position"] for body in bodies]
    history: dict[str, list[StoredSchema]] = defaultdict(list)
    for one in await schemas.between(db, keys, min(positions), max(positions)):
        history[one.asset_id].append(one)
    source_keys = {key for of_asset in history.values() for one in of_asset for key in one.layout.source_assets()}
    sources = await assets.named(db, source_keys, with_assets=True) if source_keys else {}
    for body in bodies:
        inputs = {named[asset["id"]].id: asset for asset in body["inputs"]}
        has_written = body["state"] in WRITING_STATES
        for side in ("inputs", "outputs"):
            for asset in body[side]:
                asset["dataset"] = named[asset["id"]].dataset
                if schema := _as_of(history.get(asset["id"], ()), body["position"]):
                    asset["columns"] = schema.layout.columns
                    if side == "outputs" and has_written:
                        asset["sources"] = _sources(schema, sources, inputs)
    return bodies


def _as_of(history: Sequence[StoredSchema], position: int) -> StoredSchema | None:
    return next((one for one in history if one.since <= position < (one.until or position + 1)), None)


def _sources(schema: StoredSchema, known: dict[str, Named], inputs: Json) -> dict[str, list[tuple[Json, str]]]:
    """The sources with their assets. A run that read none of them is not the one that they tell of."""
    keys = schema.layout.source_assets()
    if inputs and not any(known[key].id in inputs for key in keys):
        return {}
    found = {key: {**asset, "dataset": known[key].dataset} for key in keys if (asset := known[key].asset)}
    found |= {key: inputs[known[key].id] for key in keys if known[key].id in inputs}
    return {
        column: [(found[key], origin) for key, origin in pairs if key in found]
        for column, pairs in schema.layout.sources.items()
    }
