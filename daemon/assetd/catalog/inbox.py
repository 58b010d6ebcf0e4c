"""Applies the reports that `assetd.report()` left in the inbox."""

from collections.abc import Collection, Mapping
from itertools import islice

import structlog

from assetd.catalog.writer import Catalog, Change, recording, run_changes
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput, Refused, TooLarge
from assetd.model.events import Cause
from assetd.model.problems import MOST_PROBLEMS_SHOWN
from assetd.model.reports import LARGE_REPORT, check_size, parse_report
from assetd.model.values import Json, dumps, loads, storable
from assetd.storage import inbox
from assetd.storage.inbox import Failure

log = structlog.get_logger()


async def drain(catalog: Catalog, most: int = 200) -> bool:
    """Applies one batch, and says whether there was one. What could not be applied is parked."""
    try:
        return await _apply(catalog, most)
    except TooLarge:
        return await drain(catalog, most // 2)


async def _apply(catalog: Catalog, most: int) -> bool:
    limits = catalog.limits
    changes: dict[int, Change] = {}
    failures: list[Failure] = []
    async with catalog.db.transaction() as tx:
        items = await inbox.take(tx, limit=most, largest=limits.report_size)
        if not items:
            return False
        bodies = {item.id: item.body or "" for item in items}

        def parse() -> None:
            for item in items:
                try:
                    check_size(item.size, limits)
                    report = parse_report(loads(bodies[item.id].encode()), item.size, limits)
                    changes[item.id] = recording([report], Actor(cause=Cause(item.received)))
                except BadInput as error:
                    failures.append(Failure(item.id, storable(str(error))))

        if sum(item.size for item in items) > LARGE_REPORT:
            await tx.in_thread(parse)
        else:
            parse()
        valid = list(changes.values())
        try:
            async with catalog.ledger(tx, valid) as ledger:
                results = await run_changes(
                    tx, valid, lambda: {item_id: change.apply(ledger)[0] for item_id, change in changes.items()}
                )
        except TooLarge as error:
            if len(items) > 1:
                raise
            results = {items[0].id: error}
        for item_id, result in results.items():
            if isinstance(result, AssetdError):
                failures.append(Failure(item_id, str(result)))
                continue
            if result.warnings:
                log.warning("inbox.left_out", warnings=result.warnings)
            if result.refused:
                remainder = _remainder(loads(bodies[item_id].encode()), result.refused)
                failures.append(Failure(item_id, f"applied, except for {_reasons(result.refused)}", remainder))
        parked = await inbox.remove(tx, list(bodies), failures)
    for one in parked:
        log.warning("inbox.parked", parked=one.id, reason=one.reason)
    await catalog.db.wakeups.notify("events")
    return True


def _reasons(refused: Mapping[str, Refused]) -> str:
    told = [f"{asset_id}: {reason}" for asset_id, reason in islice(refused.items(), MOST_PROBLEMS_SHOWN)]
    return "; ".join([*told, f"and {len(refused) - len(told)} more"] if len(refused) > len(told) else told)


def _remainder(report: Json, refused: Collection[str]) -> str:
    """The report with only what was refused. It has no `taskRunId`, or its retry would pass for a repeat."""
    outputs = [output for output in report.get("outputs", []) if str(output["id"]) in refused]
    for name in ("schemas", "checks"):
        if isinstance(report.get(name), list):
            report[name] = [one for one in report[name] if isinstance(one, dict) and str(one.get("asset")) in refused]
    return dumps(report | {"outputs": outputs, "taskRunId": None})
