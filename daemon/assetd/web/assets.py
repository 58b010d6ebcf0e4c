"""Kestra's asset routes."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from aiohttp import web

from assetd.catalog import graph, reading
from assetd.catalog.ledger import Ledger
from assetd.model.actors import Actor
from assetd.model.assets import LOCK_TTL, Asset, Declaration
from assetd.model.errors import BadInput
from assetd.model.fields import Duration, Model
from assetd.model.filters import AssetFilter
from assetd.model.problems import validate
from assetd.model.reports import LARGE_REPORT, check_size
from assetd.model.times import iso
from assetd.model.values import loads
from assetd.web.reports import one_document
from assetd.web.routes import Call, Route, answer, committing
from assetd.web.search import QUERY, Search

T = TypeVar("T")

_SET_BY_ASSETD = ("created", "updated", "tenantId", "lock", "lastFailure", "deleted")
_MOST_NODES = 5000


class LockRequest(Model):
    model_config = {"extra": "ignore"}

    ttl: Duration | None = None


def _by_hand(call: Call) -> Actor:
    return call.actor._replace(owner=call.actor.owner or "user:api")


async def _declaration(call: Call, **fixed: str) -> Declaration:
    limits = call.runtime.config.limits
    check_size(len(call.body), limits)
    entry: Any = loads(call.body) if "json" in call.request.content_type else await one_document(call)
    if isinstance(entry, dict):
        if any(entry.get(name, value) != value for name, value in fixed.items()):
            raise BadInput("the id in the body is not the one in the path")
        entry = {name: value for name, value in entry.items() if name not in _SET_BY_ASSETD} | fixed
    if len(call.body) > LARGE_REPORT:
        return await asyncio.to_thread(validate, Declaration, entry, limits)
    return validate(Declaration, entry, limits)


async def _change(call: Call, asset_id: str, apply: Callable[[Ledger], T]) -> T:
    return await committing(call, lambda: call.runtime.catalog.change([asset_id], apply))


async def create(call: Call) -> web.Response:
    """Create an asset, from JSON or YAML. 409 if it exists."""
    declared = await _declaration(call)
    return answer(await _change(call, declared.id, lambda ledger: ledger.create(declared, _by_hand(call))))


async def update(call: Call) -> web.Response:
    """Merge fields into an asset. A null in `metadata` removes that key. 423 if another holds its lock."""
    declared = await _declaration(call, id=call.id)

    def merge(ledger: Ledger) -> Asset:
        ledger.find(call.id, call.actor)
        return ledger.put(declared, _by_hand(call))

    return answer(await _change(call, call.id, merge))


async def get(call: Call) -> web.Response:
    """Read an asset."""
    return answer(await reading.show(call.runtime.db, call.id, call.actor))


async def delete(call: Call) -> web.Response:
    """Delete an asset."""
    await _change(call, call.id, lambda ledger: ledger.delete(call.id, _by_hand(call)))
    return web.Response(status=204)


async def lock(call: Call) -> web.Response:
    """Lock an asset for this token. 423 if another holds its lock."""
    check_size(len(call.body), call.runtime.config.limits)
    ttl = validate(LockRequest, (loads(call.body) if call.body else None) or {}).ttl or LOCK_TTL
    held = await _change(call, call.id, lambda ledger: ledger.lock(call.id, ttl, _by_hand(call)))
    return answer({"owner": held.owner, "lockedUntil": iso(held.until)})


async def unlock(call: Call) -> web.Response:
    """Release the lock on an asset, whoever holds it. With `executionId`, only a lock that this token holds."""
    anyones = not call.text("executionId")
    await _change(call, call.id, lambda ledger: ledger.unlock(call.id, _by_hand(call), anyones=anyones))
    return web.Response(status=204)


async def search(call: Call) -> web.StreamResponse:
    """Search the assets, in the order of their ids."""
    query = Search(call, ("id", "namespace", "type", "metadata", "created", "updated"))
    narrowed = AssetFilter.model_construct(
        asset_id=query.equal.get("id"), namespace=query.equal.get("namespace"), asset_type=query.equal.get("type")
    )
    assets = reading.scan(call.runtime.db, narrowed)
    return await query.answer(asset async for asset in assets if call.actor.sees(asset["namespace"]))


async def usages(call: Call) -> web.StreamResponse:
    """Search the task runs that read or wrote assets, newest first."""
    query = Search(call, ("assetId", "namespace", "flowId", "executionId", "taskId", "taskRunId", "state", "created"))
    return await query.answer(reading.usages(call.runtime.db, query.equal.get("assetId"), call.actor))


async def dependencies(call: Call) -> web.Response:
    """The assets and flows next to an asset, or with `expandAll` all that feeds it and all that it feeds."""
    depth = _MOST_NODES if call.text("expandAll").lower() == "true" else 1
    upstream = call.text("destinationOnly").lower() != "true"
    return answer(
        (await graph.walk(call.runtime.db, call.id, depth, _MOST_NODES, call.actor, upstream=upstream)).to_json()
    )


_ASSETS = "/api/v1/{tenant}/assets"
_WALK = {"destinationOnly": "true leaves out what is upstream.", "expandAll": "true goes past the nearest neighbours."}

ROUTES = [
    Route("POST", _ASSETS, create, "Declaration", "Asset"),
    Route("GET", _ASSETS + "/search", search, gives="Page", query=QUERY),
    Route("GET", _ASSETS + "/usages/search", usages, gives="Page", query=QUERY),
    Route("GET", _ASSETS + "/{id}", get, gives="Asset"),
    Route("PUT", _ASSETS + "/{id}", update, "Changes", "Asset"),
    Route("DELETE", _ASSETS + "/{id}", delete),
    Route("POST", _ASSETS + "/{id}/lock", lock, "LockRequest", "Lock"),
    Route("DELETE", _ASSETS + "/{id}/lock", unlock, query={"executionId": "If given, another's lock stays."}),
    Route("GET", _ASSETS + "/{id}/dependencies", dependencies, gives="Graph", query=_WALK),
]
