"""What is doubtful in the lineage, for `status`. None of it is a fault of the daemon."""

from contextlib import suppress
from typing import Literal

from typing_extensions import TypedDict

from assetd.flows.triggers import parse_stored_trigger
from assetd.model.errors import BadInput
from assetd.runtime import Runtime
from assetd.storage import links, names, triggers

_MOST_SHARED = 100


class WarningJson(TypedDict):
    kind: Literal["SHARED_NAME", "DELETED_ASSET", "NO_WRITER"]
    assets: list[str]
    flow: str | None
    triggerId: str | None
    message: str


async def lineage_warnings(runtime: Runtime) -> list[WarningJson]:
    found = await _of_triggers(runtime)
    for dataset, asset_id, owner in await names.shared(runtime.db, _MOST_SHARED):
        message = (
            f"the assets {asset_id} and {owner} share the name {dataset!s:.300}. "
            f"If they are one, run `assetd asset merge {asset_id} {owner}`"
        )
        found.append(
            WarningJson(kind="SHARED_NAME", assets=[asset_id, owner], flow=None, triggerId=None, message=message)
        )
    return found


async def _of_triggers(runtime: Runtime) -> list[WarningJson]:
    named: list[tuple[str, str, str]] = []
    for stored in await triggers.naming_assets(runtime.db):
        with suppress(BadInput):  # The next daemon to read that trigger suspends it.
            named += ((stored.flow, stored.id, key) for key in parse_stored_trigger(stored.source).asset_ids())
    keys, kept = {key for _, _, key in named}, runtime.config.retention.events
    states = {one.key: one for one in await links.watched(runtime.db, keys, kept)} if keys else {}
    found = []
    for flow, trigger_id, key in named:
        if not (state := states.get(key)):
            continue
        if state.is_deleted:
            why = "which has been deleted"
        elif state.has_lost_writers:
            why = "which no current job writes any more"
        elif state.is_replaced:
            why = "which no job writes any more, it seems: its readers have turned to other inputs since its last write"
        else:
            continue
        remedy = f"asset alias NEW {key}" if state.is_deleted else f"asset merge {key} NEW"
        advice = f"If it has a new id, run `assetd {remedy}`"
        found.append(
            WarningJson(
                kind="DELETED_ASSET" if state.is_deleted else "NO_WRITER",
                assets=[key],
                flow=flow,
                triggerId=trigger_id,
                message=f"the trigger {trigger_id} of {flow} names {key}, {why}. {advice}",
            )
        )
    return found
