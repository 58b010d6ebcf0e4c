"""The graph, what a change would reach, and the names of assets."""

from collections.abc import AsyncIterator
from typing import Annotated

import structlog
from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, action
from assetd.app.assets import AssetKey, find
from assetd.catalog import graph as graphs
from assetd.catalog import impact as impacts
from assetd.catalog import renaming
from assetd.catalog.impact import ImpactJson
from assetd.catalog.renaming import Claim
from assetd.model.actors import Actor
from assetd.model.assets import Declaration
from assetd.model.errors import BadInput, NotFound
from assetd.model.fields import AssetId, Many, Name
from assetd.model.graph import WalkJson
from assetd.model.names import Dataset, is_hashed
from assetd.model.problems import Invalid, remedy, validate
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.openlineage.datasets import claims
from assetd.runtime import Runtime
from assetd.storage import assets, history, links
from assetd.storage import nodes as stored_nodes

log = structlog.get_logger()

_LONGEST_LABEL = 300


class RenamedJson(TypedDict):
    id: str
    formerId: str


class NeighbourJson(TypedDict):
    namespace: str
    flowId: str
    asset: Annotated[str | None, Field(description="The asset on the flow's other side, if it has one.")]
    hasFailed: Annotated[bool, Field(description="Whether the last run that was to write that asset failed.")]


class NeighboursJson(TypedDict):
    neighbours: list[NeighbourJson]
    truncated: bool


class NodeStateJson(TypedDict):
    label: str
    namespace: str | None
    type: Annotated[str | None, Field(description="Null for a flow, and for an asset that does not exist.")]
    datasetNamespace: Annotated[str | None, Field(description="Where its dataset is, such as postgres://db:5432.")]
    lastWrite: str | None
    lastFailure: Annotated[str | None, Field(description="When its last run failed, if it did.")]


async def _root(runtime: Runtime, actor: Actor, id: str) -> Json:
    """The asset. One that does not exist has no type."""
    found = await find(runtime, actor, id)
    return dict(found) if found["exists"] else {**found, "type": None, "updated": None}


@action("read")
async def graph(
    runtime: Runtime,
    actor: Actor,
    id: AssetKey,
    *,
    depth: Annotated[int, Field(ge=1, le=5000)] = 10,
    most_nodes: Amount = 1000,
    upstream: bool = True,
    all: bool = False,
) -> WalkJson:
    """Show what feeds an asset, and what it feeds."""
    root, kept = await _root(runtime, actor, id), runtime.config.retention.events
    found = await graphs.walk(
        runtime.db, root, actor, depth=depth, most_nodes=most_nodes, upstream=upstream, kept=kept, stale_too=all
    )
    return found.to_walk()


@action("read")
async def neighbours(
    runtime: Runtime,
    actor: Actor,
    id: AssetKey,
    *,
    upstream: bool = False,
    limit: Annotated[int, Field(ge=1, le=1000)] = 100,
    after: Annotated[
        Key | None,
        Field(description="List them in order: from the first if empty, or else past NAMESPACE/FLOW/ASSET."),
    ] = None,
) -> NeighboursJson:
    """List the flows that read an asset, with their outputs, or with `upstream` those that write it, with their inputs.

    Without `after` it gives any of them, which is quicker where there are thousands.
    """
    db, kept = runtime.db, runtime.config.retention.events
    asset = (await assets.mentioned(db, [id]))[id]
    if not actor.sees(asset.namespace):  # It is answered as one that does not exist.
        return NeighboursJson(neighbours=[], truncated=False)
    if after is None:
        found, more = await graphs.some_neighbours(db, asset.id, actor, upstream=upstream, kept=kept, limit=limit)
    else:
        flow, _, other = after.rpartition("/")
        start = links.Step(*flow.partition("/")[::2], other or None)
        found, more = await graphs.next_neighbours(
            db, asset.id, actor, upstream=upstream, kept=kept, limit=limit, after=start
        )
    listed = [
        NeighbourJson(namespace=one.namespace, flowId=one.flow_id, asset=one.other, hasFailed=one.has_failed)
        for one in found
    ]
    return NeighboursJson(neighbours=listed, truncated=more)


@action("read")
async def nodes(
    runtime: Runtime,
    actor: Actor,
    uids: Annotated[Many[Key], Field(description="The ids of assets, and flows as NAMESPACE/ID.")],
) -> dict[str, NodeStateJson]:
    """Say what each of these assets and flows is called, when it was last written, and whether its last run failed."""
    ids = [uid for uid in uids if "/" not in uid]
    flows = {uid: (uid.partition("/")[0], uid.partition("/")[2]) for uid in uids if "/" in uid}
    called = await _labels(runtime, actor, ids) | {uid: flow_id for uid, (_, flow_id) in flows.items()}
    found = {
        uid: NodeStateJson(
            label=label, namespace=None, type=None, datasetNamespace=None, lastWrite=None, lastFailure=None
        )
        for uid, label in called.items()
    }
    for one in await stored_nodes.assets(runtime.db, ids):
        if one.type and actor.sees(one.namespace):
            node = found[one.id]
            node["namespace"], node["type"], node["datasetNamespace"] = one.namespace, one.type, one.dataset_namespace
            node["lastWrite"] = iso(one.written) if one.written else None
        if one.failed and actor.sees(one.namespace) and actor.sees(one.failed_in):
            found[one.id]["lastFailure"] = iso(one.failed)
    failures = await stored_nodes.flow_failures(runtime.db, flows.values()) if flows else []
    for (uid, (namespace, _)), failed in zip(flows.items(), failures, strict=True):
        found[uid]["namespace"] = namespace
        found[uid]["lastFailure"] = iso(failed) if failed and actor.sees(namespace) else None
    return found


async def _labels(runtime: Runtime, actor: Actor, ids: list[str]) -> dict[str, str]:
    """What people call each of these assets: its id, or if that ends in a hash its dataset's name."""
    db, hashed = runtime.db, [id for id in ids if is_hashed(id)]
    seen = [id for id, one in (await assets.mentioned(db, hashed)).items() if actor.sees(one.namespace)]
    named = await assets.named(db, seen, with_assets=False) if seen else {}
    given = {id: one.dataset.name for id, one in named.items() if one.dataset}
    # A dataset's name is kept with its first write. Till then only its events have it.
    for id, past in (await history.last_seen(db, [id for id in seen if id not in given])).items():
        given[id] = past.asset["metadata"].get("openlineage_name", "")
    known = {id: name[-_LONGEST_LABEL:] for id, name in given.items() if name and isinstance(name, str)}
    return {id: id for id in ids} | {id: id.rpartition(":")[0] for id in hashed} | known


@action("read")
async def impact(
    runtime: Runtime,
    actor: Actor,
    id: AssetKey,
    *,
    column: Annotated[Name | None, Field(description="Follow this column alone.")] = None,
    upstream: Annotated[bool, Field(description="List what it depends on instead.")] = False,
    most_links: Annotated[Amount | None, Field(description="End with an error at a step that has more.")] = None,
) -> AsyncIterator[ImpactJson]:
    """List what depends on an asset or on one of its columns, nearest first."""
    root, kept, is_empty = await _root(runtime, actor, id), runtime.config.retention.events, True
    start = root["id"], column
    async for found in impacts.impact(runtime.db, start, actor, upstream=upstream, kept=kept, most_links=most_links):
        is_empty = False
        yield found
    known = [one["name"] for one in root["columns"]]
    if is_empty and column and known and column.lower() not in map(str.lower, known):  # A typo must not look harmless.
        raise NotFound(f"{root['id']} has no column {column!r:.80}. {remedy(column, known):.500}")


@action("write")
async def alias(
    runtime: Runtime,
    actor: Actor,
    id: AssetKey,
    other: Annotated[Key, Field(max_length=2000, description="An id, or a dataset as NAMESPACE/NAME.")],
    *,
    remove: bool = False,
) -> str:
    """Make another name mean an asset, or with `remove` no longer. Gives the asset's id."""
    if remove:
        asset_id = await renaming.remove_alias(runtime.catalog, id, other, actor)
        log.info("asset.alias_removed", asset=asset_id, alias=other, by=actor.owner)
    else:
        asset_id = await renaming.add_alias(runtime.catalog, id, _claims(runtime, other), actor)
        log.info("asset.alias_added", asset=asset_id, alias=other, by=actor.owner)
    return asset_id


def _claims(runtime: Runtime, other: str) -> list[Claim]:
    if "/" in other:
        return claims(Dataset.parse(other), runtime.config.openlineage.datasets)
    try:
        return [Claim(validate(Declaration, {"id": other}).id)]
    except Invalid as invalid:
        raise BadInput(f"{invalid.problems[0].message}, or a dataset as NAMESPACE/NAME") from None


@action("write")
async def rename(runtime: Runtime, actor: Actor, id: AssetKey, to: AssetId) -> RenamedJson:
    """Change an asset's id, and keep the old one as an alias."""
    old = await renaming.rename(runtime.catalog, id, to, actor)
    log.info("asset.renamed", asset=to, former=old, by=actor.owner)
    return RenamedJson(id=to, formerId=old)


@action("write")
async def merge(runtime: Runtime, actor: Actor, id: AssetKey, into: AssetKey) -> RenamedJson:
    """Make an asset part of another, and keep its id as an alias of that one."""
    old, new = await renaming.merge(runtime.catalog, id, into, actor)
    log.info("asset.merged", asset=new, former=old, by=actor.owner)
    return RenamedJson(id=new, formerId=old)
