"""Kestra's asset routes, and those for names and impact."""

import asyncio
from typing import Annotated, Any

from aiohttp import web
from pydantic import BeforeValidator, Field, create_model
from typing_extensions import TypedDict

from assetd.app import assets, lineage
from assetd.app.assets import AssetKey, LockJson, UsageJson
from assetd.catalog.impact import ImpactJson
from assetd.model.assets import LOCK_TTL, Asset, Declaration
from assetd.model.errors import BadInput
from assetd.model.fields import AssetId, Duration, Name
from assetd.model.graph import Graph, GraphJson
from assetd.model.problems import Invalid, validate
from assetd.model.reports import LARGE_REPORT, check_size
from assetd.model.values import loads
from assetd.web.reports import one_document
from assetd.web.routes import Call, Route
from assetd.web.search import QUERY, Search

_SET_BY_ASSETD = ("created", "updated", "tenantId", "lock", "lastFailure", "deleted")
_SHOWN_BESIDE = ("names", "columns", "checks", "failures", "lastWrite")
_MOST_NODES = 5000

Flag = Annotated[bool, BeforeValidator(lambda text: text.lower() == "true")]
Changes = create_model("Changes", __base__=Declaration, id=(AssetId, Field(default_factory=str)))


class AssetPageJson(TypedDict):
    results: list[Asset]
    total: int


class UsagePageJson(TypedDict):
    results: list[UsageJson]
    total: int


async def _declaration(call: Call, **fixed: str) -> Declaration:
    """The asset in the body. A client may send back what it read, so the fields that assetd sets are left out."""
    limits = call.runtime.config.limits
    check_size(len(call.body), limits)
    entry: Any = loads(call.body) if "json" in call.request.content_type else await one_document(call)
    if isinstance(entry, dict):
        if fixed and not await _is_same_asset(call, entry.get("id", fixed["id"]), fixed["id"]):
            raise BadInput("the id in the body is not the one in the path")
        # In a body that is not one that was read, keys such as `names` and `checks` are metadata, as any other is.
        left_out = (*_SET_BY_ASSETD, *(_SHOWN_BESIDE if entry.keys() >= {"names", "columns"} else ()))
        entry = {name: value for name, value in entry.items() if name not in left_out} | fixed
    if len(call.body) > LARGE_REPORT:
        return await asyncio.to_thread(validate, Declaration, entry, limits)
    return validate(Declaration, entry, limits)


async def _is_same_asset(call: Call, one: Any, other: str) -> bool:
    if one == other or not isinstance(one, str):
        return bool(one == other)
    return await call(assets.resolve, one) == await call(assets.resolve, other)


async def create(call: Call) -> Asset:
    """Create an asset, from JSON or YAML. 409 if it exists."""
    asset = await _declaration(call)
    return await call.uninterrupted(lambda: call(assets.create, asset))


async def update(call: Call, id: AssetKey) -> Asset:
    """Merge fields into an asset. A null in `metadata` removes that key. 423 if another holds its lock."""
    asset = await _declaration(call, id=id)
    return await call.uninterrupted(lambda: call(assets.put, asset, must_exist=True))


async def lock(call: Call, id: AssetKey, ttl: Duration | None = None) -> LockJson:
    """Lock an asset for this token. 423 if another holds its lock."""
    return await call.uninterrupted(lambda: call(assets.lock, id, ttl=ttl or LOCK_TTL))


async def unlock(
    call: Call, id: AssetKey, execution_id: Annotated[str, Field(description="If given, another's lock stays.")] = ""
) -> None:
    """Release the lock on an asset, whoever holds it. With `executionId`, only a lock that this token holds."""
    await call.uninterrupted(lambda: call(assets.unlock, id, anyones=not execution_id))


async def search(call: Call) -> web.StreamResponse:
    """Search the assets, in the order of their ids."""
    query = Search(call, ("id", "namespace", "type", "metadata", "created", "updated"))
    await query.follow_alias("id")
    id, type, namespace = query.equal.get("id"), query.equal.get("type"), query.equal.get("namespace", query.within)
    words, where, metadata = query.words, query.conditions, query.conditions_by_key
    try:
        found = call(
            assets.search, words=words, id=id, namespace=namespace, type=type, metadata_query=metadata, where=where
        )
    except Invalid:  # No asset can have such a value.
        found = None
    return await query.answer(found)


async def usages(call: Call) -> web.StreamResponse:
    """Search the task runs that read or wrote assets, newest first."""
    query = Search(call, ("assetId", "namespace", "flowId", "executionId", "taskId", "taskRunId", "state", "created"))
    await query.follow_alias("assetId")
    return await query.answer(
        call(assets.usages, query.equal.get("assetId"), words=query.words, where=query.conditions)
    )


async def dependencies(
    call: Call,
    id: AssetKey,
    destination_only: Annotated[Flag, Field(description="true leaves out what is upstream.")] = False,
    expand_all: Annotated[Flag, Field(description="true goes past the nearest neighbours.")] = False,
    all: Annotated[Flag, Field(description="true adds the stale edges.")] = False,
) -> GraphJson:
    """The assets and flows next to an asset, or with `expandAll` all that feeds it and all that it feeds."""
    depth, upstream = _MOST_NODES if expand_all else 1, not destination_only
    found = await call(lineage.graph, id, depth=depth, most_nodes=_MOST_NODES, upstream=upstream, all=all)
    return Graph.of(found).to_json()


async def impact(
    call: Call,
    id: AssetKey,
    column: Annotated[Name | None, Field(description="Follow this column alone.")] = None,
    upstream: Annotated[Flag, Field(description="true lists what it depends on instead.")] = False,
) -> list[ImpactJson]:
    """What depends on an asset or on one of its columns, nearest first."""
    return [found async for found in call(lineage.impact, id, column=column, upstream=upstream)]


_ASSETS = "/api/v1/{tenant}/assets"
ROUTES = [
    Route("POST", _ASSETS, create, takes=Declaration),
    Route("GET", _ASSETS + "/search", search, gives=AssetPageJson, query=QUERY),
    Route("GET", _ASSETS + "/usages/search", usages, gives=UsagePageJson, query=QUERY),
    Route("GET", _ASSETS + "/{id}", assets.show),
    Route("PUT", _ASSETS + "/{id}", update, takes=Changes),
    Route("DELETE", _ASSETS + "/{id}", assets.delete),
    Route("POST", _ASSETS + "/{id}/lock", lock),
    Route("DELETE", _ASSETS + "/{id}/lock", unlock),
    Route("GET", _ASSETS + "/{id}/dependencies", dependencies),
    Route("GET", _ASSETS + "/{id}/impact", impact),
    Route("POST", _ASSETS + "/{id}/alias", lineage.alias),
    Route("POST", _ASSETS + "/{id}/rename", lineage.rename),
    Route("POST", _ASSETS + "/{id}/merge", lineage.merge),
]
