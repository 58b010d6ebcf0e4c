"""Tasks that work on the catalog: set, list, delete, purge and lock assets."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import anyio

from assetd.catalog.ledger import Ledger
from assetd.catalog.search import scan
from assetd.model.assets import LOCK_TTL, Asset, Declaration
from assetd.model.batches import in_halves
from assetd.model.errors import TooLarge, result_or_error
from assetd.model.fields import AssetId, Many, Namespace, Time
from assetd.model.filters import AssetSearch, Condition
from assetd.model.problems import validate
from assetd.model.values import Json, dumps
from assetd.plugin import ANY_CASE, AssetdError, Context, Duration, Map, Name, Task, Text, ion_lines, iso
from assetd.runner.attempt import RunnerContext


class Set(Task):
    asset_id: AssetId
    asset_type: Name
    namespace: Namespace | None = None
    display_name: Text | None = None
    asset_description: Text | None = None
    metadata: Map[Any] = {}

    async def run(self, context: Context) -> None:
        assert isinstance(context, RunnerContext)
        texts = {"displayName": self.display_name, "description": self.asset_description, "metadata": self.metadata}
        entry = {"id": self.asset_id, "type": self.asset_type, "namespace": self.namespace}
        declared = validate(Declaration, entry | context.secrets.mask_data(texts), context.limits)
        if not context.memo:  # After an interruption, the asset exists because of this very task.
            await context.change_catalog(
                [self.asset_id], lambda ledger: {"set": ledger.create(declared, context.actor)["id"]}
            )


class Delete(Task):
    asset_id: AssetId

    async def run(self, context: Context) -> None:
        assert isinstance(context, RunnerContext)
        if not context.memo:
            await context.change_catalog(
                [self.asset_id], lambda ledger: {"gone": ledger.delete(self.asset_id, context.actor)["id"]}
            )


class List(Task):
    namespace: Namespace | None = None
    types: Many[Name] = []
    metadata_query: Many[Condition] = []
    fetch_type: Annotated[Literal["NONE", "FETCH", "FETCH_ONE", "STORE"], ANY_CASE] = "STORE"

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        wanted = AssetSearch.model_construct(
            namespace=self.namespace, types=self.types, metadata_query=self.metadata_query
        )
        pages = _pages(scan(context.runtime.db, wanted))
        if self.fetch_type == "STORE":
            file, size = context.files_dir / "assets.ion", 0
            async with await anyio.open_file(file, "wb") as stream:
                async for page in pages:
                    await stream.write(await anyio.to_thread.run_sync(ion_lines, page))
                    size += len(page)
            return {"uri": file.as_uri(), "size": size}
        if self.fetch_type == "NONE":
            return {"size": sum([len(page) async for page in pages])}
        found, room = [], int(context.limits.task_output_size)
        async for page in pages:
            if self.fetch_type == "FETCH_ONE":
                return {"asset": page[0], "size": 1}
            found += page
            if (room := room - len(dumps(page))) < 0:
                raise TooLarge("the assets are larger than limits.taskOutputSize. Use fetchType: STORE")
        return {"asset": None, "size": 0} if self.fetch_type == "FETCH_ONE" else {"assets": found, "size": len(found)}


class PurgeAssets(Task):
    end_date: Time
    namespace: Namespace | None = None
    asset_id: AssetId | None = None
    asset_type: Many[Name] = []
    metadata_query: Many[Condition] = []

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        wanted = AssetSearch.model_construct(
            asset_id=self.asset_id,
            namespace=self.namespace,
            include_child_namespaces=True,
            types=self.asset_type,
            metadata_query=self.metadata_query,
            updated_by=self.end_date,
        )

        def purge(page: Sequence[Asset], ledger: Ledger) -> Json:
            # One that was written since it was read is left, like one that is locked.
            unchanged = [one["id"] for one in page if (entry := ledger.entries.get(one["id"])) and entry.asset == one]
            results = [result_or_error(ledger.delete, asset_id, context.actor) for asset_id in unchanged]
            return {"purged": context.memo.get("purged", 0) + sum(not isinstance(one, AssetdError) for one in results)}

        async def commit(page: Sequence[Asset]) -> Sequence[Asset]:
            await context.change_catalog([asset["id"] for asset in page], partial(purge, page))
            return page

        async for page in _pages(scan(context.runtime.db, wanted)):
            for asset, result in zip(page, await in_halves(page, commit, on=TooLarge), strict=True):
                if isinstance(result, AssetdError):
                    context.log("WARN", f"{asset['id']} was not purged: {result}")
        return {"purgedAssetsCount": context.memo.get("purged", 0)}


class Acquire(Task):
    asset_id: AssetId
    ttl: Duration = LOCK_TTL

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        await context.change_catalog(
            [self.asset_id],
            lambda ledger: {"lockedUntil": iso(ledger.lock(self.asset_id, self.ttl, context.actor).until)},
        )
        return context.memo | {"ownerType": "EXECUTION", "executionId": context.execution.id}


class Release(Task):
    asset_id: AssetId

    async def run(self, context: Context) -> None:
        assert isinstance(context, RunnerContext)

        def release(ledger: Ledger) -> Json:
            exists = ledger.has(self.asset_id)
            return {"released": exists and ledger.unlock(self.asset_id, context.actor, anyones=False)}

        await context.change_catalog([self.asset_id], release)
        if not context.memo["released"]:
            context.log("INFO", f"This execution holds no lock on {self.asset_id}.")


async def _pages(assets: AsyncIterator[Asset]) -> AsyncIterator[list[Asset]]:
    page: list[Asset] = []
    async for asset in assets:
        page.append(asset)
        if len(page) == 200:
            yield page
            page = []
    if page:
        yield page
