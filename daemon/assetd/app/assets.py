"""Reading and changing the catalog by hand. `lineage` has the graph, and the names of assets."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from assetd.app.actions import Key, Span, action
from assetd.app.runs import having_foreign_parents
from assetd.catalog.ledger import Ledger
from assetd.catalog.search import matching
from assetd.catalog.usages import newest_first
from assetd.model.actors import Actor
from assetd.model.assets import LOCK_TTL, Asset, Declaration, StoredAsset
from assetd.model.checks import CheckJson
from assetd.model.errors import NotFound
from assetd.model.fields import AssetId, Many, Map, Name, Namespace, Prose
from assetd.model.filters import AssetSearch, Condition
from assetd.model.names import key_of
from assetd.model.problems import validate
from assetd.model.runs import TaskRunRef
from assetd.model.times import iso
from assetd.model.values import Json, check
from assetd.model.withheld import told_run
from assetd.runtime import Runtime
from assetd.storage import assets, history, links, names, results, schemas, sources, work
from assetd.storage.results import StandingResult

MOST_RESULTS = 100

AssetKey = Annotated[Key, AfterValidator(key_of), Field(description="The asset's id, or another of its names.")]
Owner = Annotated[Key | None, Field(description="Act as the holder of this user's locks. It takes `operate`.")]


def _storable(conditions: list[Condition]) -> list[Condition]:
    check([one.value for one in conditions], 64)
    return conditions


Conditions = Annotated[Many[Condition], AfterValidator(_storable)]


class LockJson(TypedDict):
    owner: str
    lockedUntil: str


class ColumnJson(TypedDict):
    name: str
    type: str | None


class ResultJson(CheckJson):
    time: str
    run: Annotated[Json | None, Field(description="The run that reported it, or null if the token may not see that.")]


class FailureJson(TypedDict):
    partition: str | None
    time: str
    run: Json | None


class AssetDetailsJson(Asset):
    lock: LockJson | None
    lastWrite: Annotated[str | None, Field(description="Null while it has only been read or described.")]
    lastFailure: str | None
    names: Annotated[list[str], Field(description="Its aliases, and its datasets as NAMESPACE/NAME.")]
    columns: list[ColumnJson]
    checks: Annotated[list[ResultJson], Field(description="The results that stand, failed ones first.")]
    failures: Annotated[list[FailureJson], Field(description="The failed runs since which it has not been written.")]


class FoundAssetJson(AssetDetailsJson):
    """One that does not exist is as its last event has it. Without an event, its type is empty."""

    exists: bool
    deleted: str | None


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
    return await _details(runtime, actor, stored)


@action("read")
async def find(runtime: Runtime, actor: Actor, id: AssetKey) -> FoundAssetJson:
    """Show an asset, also one that was deleted, or that a run, a flow's file or a source names and is yet to come."""
    db, missing = runtime.db, NotFound(f"there is no asset {id}")
    if stored := await assets.find(db, id):
        if not actor.sees(stored.asset["namespace"]):
            raise missing
        return {**await _details(runtime, actor, stored), "exists": True, "deleted": None}
    present = await names.resolve(db, id)
    past = (await history.last_seen(db, [present])).get(present)
    if past and actor.sees(past.asset["namespace"]):
        details = await _details(runtime, actor, StoredAsset(past.asset | {"id": present}))
        details["lastFailure"] = max((one["time"] for one in details["failures"]), default=None)
        return {**details, "exists": False, "deleted": iso(past.deleted) if past.deleted else None}
    if not await _is_named(runtime, actor, id):
        raise missing
    return _only_named(id, runtime.config.tenant)


async def _is_named(runtime: Runtime, actor: Actor, id: str) -> bool:
    """Whether a flow's file, a source or a run that is going names an asset, where the actor may see that."""
    db = runtime.db
    if any(map(actor.sees, await links.declaring_namespaces(db, id))):
        return True
    if any(one.asset == id and actor.sees(one.namespace) for one in runtime.config.sources):
        return True
    if actor.scope is None and any(one.asset_id == id for one in await sources.states(db)):
        return True
    going = await work.outside(db, runtime.config.openlineage.run_timeout)
    return any(one.job and id in one.outputs and actor.sees(one.job.namespace) for one in going)


def _only_named(id: str, tenant: str) -> FoundAssetJson:
    return FoundAssetJson(
        id=id,
        namespace=None,
        type="",
        displayName=None,
        description=None,
        metadata={},
        created=None,
        updated=None,
        tenantId=tenant,
        lock=None,
        lastWrite=None,
        lastFailure=None,
        names=[],
        columns=[],
        checks=[],
        failures=[],
        exists=False,
        deleted=None,
    )


async def _details(runtime: Runtime, actor: Actor, stored: StoredAsset) -> AssetDetailsJson:
    id, held = stored.asset["id"], stored.lock
    others, schema = await names.of_asset(runtime.db, id), (await schemas.current(runtime.db, [id])).get(id)
    aliases = [one.key for one in others if one.is_alias and one.key != id]
    standing = [describe_result(one, actor) for one in await results.of_asset(runtime.db, id, MOST_RESULTS)]
    return {
        **stored.asset,
        "lock": LockJson(owner=actor.may_know(held.owner), lockedUntil=iso(held.until)) if held else None,
        "lastWrite": stored.asset["updated"] if stored.writes else None,
        "lastFailure": iso(stored.failed) if stored.failed else None,
        "names": list(dict.fromkeys([*aliases, *(str(one.dataset) for one in others if one.dataset)])),
        "columns": [ColumnJson(name=name, type=type) for name, type in schema.layout.columns.items()] if schema else [],
        "checks": [one for one in standing if one["name"]],
        "failures": [
            FailureJson(partition=one["partition"], time=one["time"], run=one["run"])
            for one in standing
            if not one["name"]
        ],
    }


def describe_result(result: StandingResult, actor: Actor) -> ResultJson:
    return ResultJson(
        name=result.name,
        passed=result.passed,
        severity=result.severity,
        partition=result.key or None,
        message=result.message,
        time=iso(result.time),
        run=told_run(actor, TaskRunRef(*result.run)),
    )


@action("read")
async def resolve(runtime: Runtime, actor: Actor, id: AssetKey) -> str:
    """Give the id that a name leads to, or else the name itself."""
    found = (await assets.mentioned(runtime.db, [id]))[id]
    return found.id if actor.sees(found.namespace) else id


@action("read")
async def known(runtime: Runtime, actor: Actor, ids: Many[Key]) -> list[str]:
    """Give those of these assets that exist, have events, or are declared by a flow."""
    found = await assets.mentioned(runtime.db, ids)
    return [id for id, one in found.items() if one.is_known and actor.sees(one.namespace)]


@action("read")
async def search(
    runtime: Runtime,
    actor: Actor,
    *,
    words: Annotated[Key, Field(description="Each must be part of its id, display name, description or names.")] = "",
    id: AssetId | None = None,
    namespace: Annotated[Namespace | None, Field(description="Only those of this namespace and its children.")] = None,
    type: Name | None = None,
    metadata: Map[Prose] | None = None,
    metadata_query: Conditions | None = None,
    where: Annotated[Conditions | None, Field(description="Conditions on its own fields, such as `updated`.")] = None,
    after: Key = "",
) -> AsyncIterator[Asset]:
    """List the assets that pass these filters, by id."""
    query = [validate(Condition, {"field": key, "value": value}) for key, value in (metadata or {}).items()]
    wanted = AssetSearch.model_construct(
        asset_id=id,
        namespace=namespace,
        include_child_namespaces=True,
        asset_type=type,
        metadata_query=query + (metadata_query or []),
        where=where or (),
    )
    async for asset in matching(runtime.db, words, wanted, actor, after):
        yield asset


@action("read")
async def usages(
    runtime: Runtime,
    actor: Actor,
    id: Annotated[AssetKey | None, Field(description="The asset's id, or another of its names.")] = None,
    *,
    words: Annotated[Key, Field(description="Each must be part of its asset's id.")] = "",
    where: Annotated[Conditions | None, Field(description="Conditions on its fields, such as `flowId`.")] = None,
) -> AsyncIterator[UsageJson]:
    """List the task runs that read or wrote an asset, newest first."""
    parts, conditions = words.lower().split(), where or []
    async for page in newest_first(runtime.db, id, parts, conditions, actor):
        present = await assets.mentioned(runtime.db, {one.asset_id for one in page})
        with_foreign_parent = await having_foreign_parents(runtime, actor, [one.run for one in page])
        for one in page:
            if actor.sees(one.namespace) and actor.sees(one.run["namespace"]):
                usage = UsageJson(
                    assetId=one.asset_id if actor.sees(present[one.asset_id].namespace) else one.id_then,
                    direction="OUTPUT" if one.output else "INPUT",
                    namespace=one.run["namespace"],
                    flowId=one.run["flowId"],
                    flowRevision=one.run["flowRevision"],
                    executionId=None if one.run["taskRunId"] in with_foreign_parent else one.run["executionId"],
                    taskId=one.run["taskId"],
                    taskRunId=one.run["taskRunId"],
                    state=one.run["state"],
                    created=iso(one.time),
                )
                has_words = all(part in usage["assetId"].lower() for part in parts)
                if has_words and all(condition.check(usage).holds for condition in conditions):
                    yield usage


@action("write")
async def create(runtime: Runtime, actor: Actor, asset: Declaration) -> Asset:
    """Create an asset that does not exist yet."""
    return await runtime.catalog.change([asset.id], lambda ledger: ledger.create(asset, _named(actor)))


@action("write")
async def put(
    runtime: Runtime, actor: Actor, asset: Declaration, *, must_exist: bool = False, owner: Owner = None
) -> Asset:
    """Create an asset, or change the fields that are given. A null in `metadata` removes that key."""
    actor = actor.holding_locks_of(owner)

    def apply(ledger: Ledger) -> Asset:
        if must_exist:
            ledger.find(asset.id, actor)
        return ledger.put(asset, _named(actor))

    return await runtime.catalog.change([asset.id], apply)


@action("write")
async def delete(runtime: Runtime, actor: Actor, id: AssetKey, *, owner: Owner = None) -> None:
    """Delete an asset. Its events stay."""
    actor = actor.holding_locks_of(owner)
    await runtime.catalog.change([id], lambda ledger: ledger.delete(id, _named(actor)))


@action("write")
async def lock(runtime: Runtime, actor: Actor, id: AssetKey, *, ttl: Span = LOCK_TTL, owner: Owner = None) -> LockJson:
    """Refuse others' writes to an asset."""
    actor = actor.holding_locks_of(owner)
    held = await runtime.catalog.change([id], lambda ledger: ledger.lock(id, ttl, _named(actor)))
    return LockJson(owner=held.owner, lockedUntil=iso(held.until))


@action("write")
async def unlock(runtime: Runtime, actor: Actor, id: AssetKey, *, anyones: bool = True) -> bool:
    """Release the lock on an asset, and say whether it had one."""
    return await runtime.catalog.change([id], lambda ledger: ledger.unlock(id, _named(actor), anyones=anyones))


def _named(actor: Actor) -> Actor:
    """The actor with a name for its locks. A request with no token has none of its own."""
    return actor._replace(owner=actor.owner or "user:api")
