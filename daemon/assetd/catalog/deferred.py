"""Emits CHECK_PASSED once the runs that have checked an asset are no longer going."""

from collections.abc import Sequence
from datetime import timedelta

import structlog

from assetd.catalog.checks import announce
from assetd.catalog.writer import Catalog, Change
from assetd.model.actors import Actor
from assetd.model.assets import Declaration
from assetd.model.batches import in_halves
from assetd.model.errors import TooLarge
from assetd.storage import results
from assetd.storage.results import DeferredChecks

log = structlog.get_logger()


async def announce_ended(catalog: Catalog, run_timeout: timedelta) -> bool:
    """Decides on a batch of assets, and says whether there was one."""
    db = catalog.db

    async def decide(asset_ids: Sequence[str]) -> Sequence[str]:
        change = Change(asset_ids, lambda ledger: None, checked=asset_ids)
        async with db.transaction() as tx, catalog.ledger(tx, [change]) as ledger:
            by_asset: dict[str, list[DeferredChecks]] = {}
            for one in await results.take_deferred(tx, asset_ids, run_timeout):
                by_asset.setdefault(one.asset_id, []).append(one)
            for asset_id, runs in by_asset.items():
                latest = {(result["name"], result["partition"]): result for run in runs for result in run.results}
                actor = Actor(cause=runs[-1].cause, quiet=all(run.quiet for run in runs), run=runs[-1].run)
                announce(ledger, Declaration.model_construct(id=asset_id), list(latest.values()), actor)
        return asset_ids

    asset_ids = await results.no_longer_checked(db, run_timeout)
    for asset_id, outcome in zip(asset_ids, await in_halves(asset_ids, decide, on=TooLarge), strict=True):
        if isinstance(outcome, TooLarge):
            async with db.transaction() as tx:
                await results.take_deferred(tx, [asset_id], run_timeout)
            log.warning("checks.not_announced", asset=asset_id, error=str(outcome))
    if asset_ids:
        await db.wakeups.notify("events")
    return bool(asset_ids)
