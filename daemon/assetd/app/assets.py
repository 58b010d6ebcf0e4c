"""Reading and changing the catalog by hand."""

from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, action
from assetd.catalog import graph as graphs
from assetd.catalog.ledger import Ledger
from assetd.catalog.search import scan
from assetd.model.actors import Actor
from assetd.model.assets import Asset, Declaration
from assetd.model.errors import NotFound
from assetd.model.filters import AssetFilter
from assetd.model.times import iso
from assetd.runtime import Runtime
from assetd.storage import assets, events

AssetKey = Annotated[Key, Field(description="The asset's id.")]


class LockJson(TypedDict):
    owner: str
    lockedUntil: str


class AssetDetailsJson(Asset):
    lock: LockJson | None
    lastFailure: str | None


class UsageJson(TypedDict):
    assetId: str
    direction: Literal["INPUT", "OUTPUT"]
    namespace: str
    flowId: str
    flowRevision: int | None
    executionId: str | None
    taskId: str
    taskRunId: str | None
    state: str
    created: str


@action("read")
async def show(runtime: Runtime, actor: Actor, id: AssetKey) -> AssetDetailsJson:
    """Show an asset."""
    stored = await assets.find(runtime.db, id)
    if not stored or not actor.sees(stored.asset["namespace"]):
        raise NotFound(f"there is no asset {id}")
    lock = LockJson(owner=stored.lock.owner, lockedUntil=iso(stored.lock.until)) if stored.lock else None
    return {**stored.asset, "lock": lock, "lastFailure": iso(stored.failed) if stored.failed else None}


@action("read")
async def search(runtime: Runtime, actor: Actor, wanted: AssetFilter, *, after: Key = "") -> AsyncIterator[Asset]:
    """List the assets that pass a filter, by id."""
    async for asset in scan(runtime.db, wanted, after=after):
        if actor.sees(asset["namespace"]):
            yield asset


@action("read")
async def usages(
    runtime: Runtime, actor: Actor, id: Annotated[Key | None, Field(description="The asset's id.")]
) -> AsyncIterator[UsageJson]:
    """List the task runs that read or wrote an asset, newest first."""
    before = 2**63 - 1
    while page := await events.usages(runtime.db, id, before):
        for one in page:
            if actor.sees(one.namespace) and actor.sees(one.run["namespace"]):
                yield UsageJson(
                    assetId=one.asset_id,
                    direction="OUTPUT" if one.output else "INPUT",
                    namespace=one.run["namespace"],
                    flowId=one.run["flowId"],
                    flowRevision=one.run["flowRevision"],
                    executionId=one.run["executionId"],
                    taskId=one.run["taskId"],
                    taskRunId=one.run["taskRunId"],
                    state=one.run["state"],
                    created=iso(one.time),
                )
        before = page[-1].position


@action("read")
async def graph(
    runtime: Runtime, actor: Actor, id: AssetKey, *, depth: int, most_nodes: int, upstream: bool = True
) -> graphs.Graph:
    """Show what feeds an asset, and what it feeds."""
    root = dict(await show(runtime, actor, id))
    return await graphs.walk(runtime.db, root, actor, depth=depth, most_nodes=most_nodes, upstream=upstream)


@action("write")
async def create(runtime: Runtime, actor: Actor, asset: Declaration) -> Asset:
    """Create an asset that does not exist yet."""
    return await runtime.catalog.change([asset.id], lambda ledger: ledger.create(asset, _named(actor)))


@action("write")
async def put(runtime: Runtime, actor: Actor, asset: Declaration, *, must_exist: bool = False) -> Asset:
    """Create an asset, or change the fields that are given. A null in `metadata` removes that key."""

    def apply(ledger: Ledger) -> Asset:
        if must_exist:
            ledger.find(asset.id, actor)
        return ledger.put(asset, _named(actor))

    return await runtime.catalog.change([asset.id], apply)


@action("write")
async def delete(runtime: Runtime, actor: Actor, id: AssetKey) -> None:
    """Delete an asset. Its events stay."""
    await runtime.catalog.change([id], lambda ledger: ledger.delete(id, _named(actor)))


@action("write")
async def lock(runtime: Runtime, actor: Actor, id: AssetKey, *, ttl: timedelta) -> LockJson:
    """Refuse others' writes to an asset."""
    held = await runtime.catalog.change([id], lambda ledger: ledger.lock(id, ttl, _named(actor)))
    return LockJson(owner=held.owner, lockedUntil=iso(held.until))


@action("write")
async def unlock(runtime: Runtime, actor: Actor, id: AssetKey, *, anyones: bool = True) -> bool:
    """Release the lock on an asset, and say whether it had one."""
    return await runtime.catalog.change([id], lambda ledger: ledger.unlock(id, _named(actor), anyones=anyones))


def _named(actor: Actor) -> Actor:
    """The actor with a name for its locks. A request with no token has none of its own."""
    return actor._replace(owner=actor.owner or "user:api")
