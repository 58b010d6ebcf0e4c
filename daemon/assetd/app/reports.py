"""Taking reports and OpenLineage events. Each gets a receipt or an error, once it is committed."""

from typing import Annotated, Any, NotRequired

import structlog
from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from assetd.app.actions import action
from assetd.app.assets import Owner
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput, skipping_errors
from assetd.model.problems import Invalid
from assetd.model.reports import Receipt, Report, parse_reports
from assetd.model.values import sized, storable
from assetd.runtime import Runtime

log = structlog.get_logger()


class RefusalJson(TypedDict):
    id: str
    reason: str


class ReceiptJson(TypedDict):
    position: Annotated[int | None, Field(description="Of the lineage event, or null if there is none.")]
    duplicate: bool
    refused: list[RefusalJson]
    warnings: NotRequired[Annotated[list[str], Field(description="What was left out of an event that was taken.")]]


class MistakeJson(TypedDict):
    path: list[str | int]
    message: str


class WrongJson(TypedDict):
    error: str
    mistakes: Annotated[list[MistakeJson], Field(description="Those that the error names, if they are in fields.")]


class SizesJson(TypedDict):
    reportSize: int
    httpBodySize: int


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


@action("write")
async def submit(
    runtime: Runtime,
    actor: Actor,
    items: Annotated[list[Any], Field(max_length=500)],
    *,
    openlineage: bool = False,
    no_trigger: Annotated[bool, Field(description="Start no flows. It takes `operate`.")] = False,
    owner: Owner = None,
) -> list[ReceiptJson | WrongJson]:
    """Apply reports or OpenLineage events as `assetd report` does, and give a receipt or an error for each."""
    if no_trigger:
        actor.require("operate")
        log.info("action.done", action="reports.submit", by=actor.name, arguments={"noTrigger": True})
    # A token writes through its own locks. A person does so only by naming them, since a job may run as that user.
    is_token = (actor.owner or "").startswith("token:")
    actor = actor._replace(owner=actor.owner if is_token else None, quiet=no_trigger).holding_locks_of(owner)
    if openlineage:
        results = await apply_openlineage(runtime, actor, items)
    else:
        parsed = await parse_reports(map(sized, items), runtime.config.limits, runtime.catalog.give_way)
        for index, item in enumerate(items):
            if isinstance(parsed[index], Invalid) and isinstance(item, dict) and "eventType" in item:
                parsed[index] = BadInput("this looks like an OpenLineage event. Add --openlineage")
        results = await skipping_errors(parsed, lambda valid: apply(runtime, actor, valid))
    return [_describe_error(result) if isinstance(result, AssetdError) else describe(result) for result in results]


@action("read")
async def sizes(runtime: Runtime, actor: Actor) -> SizesJson:
    """Give the limits on a report and on a request, in bytes."""
    return SizesJson(reportSize=runtime.config.limits.report_size, httpBodySize=runtime.config.limits.http_body_size)


def _describe_error(error: AssetdError) -> WrongJson:
    mistakes = [
        MistakeJson(
            path=[part if isinstance(part, int) else storable(part) for part in path], message=storable(message)
        )
        for path, message, _ in (error.problems if isinstance(error, Invalid) else ())
    ]
    return WrongJson(error=storable(str(error)), mistakes=mistakes)
