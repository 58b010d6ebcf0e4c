"""Taking reports and OpenLineage events. Each gets a receipt or an error, once it is committed."""

from typing import Annotated, Any, NotRequired

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from assetd.app.actions import action
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError
from assetd.model.reports import Receipt, Report
from assetd.runtime import Runtime


class RefusalJson(TypedDict):
    id: str
    reason: str


class ReceiptJson(TypedDict):
    position: Annotated[int | None, Field(description="Of the lineage event, or null if there is none.")]
    duplicate: bool
    refused: list[RefusalJson]
    warnings: NotRequired[Annotated[list[str], Field(description="What was left out of an event that was taken.")]]


def describe(receipt: Receipt) -> ReceiptJson:
    refused = [RefusalJson(id=asset_id, reason=str(reason)) for asset_id, reason in receipt.refused.items()]
    described = ReceiptJson(position=receipt.position, duplicate=receipt.duplicate, refused=refused)
    if receipt.warnings:
        described["warnings"] = list(receipt.warnings)
    return described


@action("write")
async def apply(runtime: Runtime, actor: Actor, reports: SkipValidation[list[Report]]) -> list[Receipt | AssetdError]:
    """Apply reports. A wrong one does not stop the others."""
    return await runtime.catalog.report(reports, actor)


@action("write")
async def apply_openlineage(runtime: Runtime, actor: Actor, events: list[Any]) -> list[Receipt | AssetdError]:
    """Apply OpenLineage events. A wrong one does not stop the others."""
    return await runtime.receiver.receive(events, actor)
