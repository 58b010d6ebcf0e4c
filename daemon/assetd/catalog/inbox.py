"""Applies the reports that `assetd.report()` left in the inbox."""

from collections.abc import Collection, Mapping
from itertools import islice

import structlog

from assetd.catalog.writer import LARGE_REPORT, Catalog, Change, aside, merging, recording
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput, Refused, TooLarge
from assetd.model.events import Cause
from assetd.model.problems import MISTAKES_TOLD
from assetd.model.reports import check_size, parse_report
from assetd.model.values import Json, dumps, loads, storable
from assetd.storage import inbox as sql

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
    bad: dict[int, str] = {}
    rest: dict[int, str] = {}
    async with catalog.db.transaction() as connection:
        rows = await connection.fetch(sql.TAKE, most, limits.report_size)
        if not rows:
            return False

        def parse() -> None:
            for row in rows:
                try:
                    check_size(row["size"], limits)
                    report = parse_report(loads(row["body"].encode()), row["size"], limits)
                    changes[row["id"]] = recording([report], Actor(cause=Cause(row["received"])))
                except BadInput as error:
                    bad[row["id"]] = storable(str(error))

        if sum(row["size"] for row in rows) > LARGE_REPORT:
            await aside(connection, parse)
        else:
            parse()
        valid = list(changes.values())
        try:
            async with catalog.ledger(connection, valid) as ledger:
                results = await merging(
                    connection, valid, lambda: {row_id: change.apply(ledger)[0] for row_id, change in changes.items()}
                )
        except TooLarge as error:
            if len(rows) > 1:
                raise
            results = {rows[0]["id"]: error}
        sent = {row["id"]: row["body"] for row in rows}
        for row_id, result in results.items():
            if isinstance(result, AssetdError):
                bad[row_id] = str(result)
            elif result.refused:
                bad[row_id] = f"applied, except for {_reasons(result.refused)}"
                rest[row_id] = _remainder(loads(sent[row_id].encode()), result.refused)
        parked = await connection.fetch(sql.SETTLE, list(sent), list(bad), list(bad.values()), [*map(rest.get, bad)])
    for row in parked:
        log.warning("inbox.parked", parked=row["id"], reason=row["reason"])
    await catalog.db.wakeups.notify("events")
    return True


def _reasons(refused: Mapping[str, Refused]) -> str:
    told = [f"{asset_id}: {reason}" for asset_id, reason in islice(refused.items(), MISTAKES_TOLD)]
    return "; ".join([*told, f"and {len(refused) - len(told)} more"] if len(refused) > len(told) else told)


def _remainder(report: Json, refused: Collection[str]) -> str:
    """For a retry, which must neither write the other outputs again nor pass for a repeat of the report."""
    outputs = [output for output in report.get("outputs", []) if str(output["id"]) in refused]
    return dumps(report | {"outputs": outputs, "taskRunId": None})
