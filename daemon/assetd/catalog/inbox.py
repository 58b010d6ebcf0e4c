"""Applies the reports that `assetd.report()` left in the inbox."""

import structlog

from assetd.catalog.ledger import Actor
from assetd.catalog.writer import Catalog, Change, recording
from assetd.model.errors import AssetdError, BadInput
from assetd.model.events import Cause
from assetd.model.limits import Limits
from assetd.model.reports import check_size, parse_report
from assetd.model.values import loads, storable
from assetd.storage import inbox as sql

log = structlog.get_logger()

_BATCH = 200


async def drain(catalog: Catalog, limits: Limits) -> bool:
    """Applies one batch, and says whether there was one. A report that was not applied whole is parked."""
    changes: dict[int, Change] = {}
    bad: dict[int, str] = {}
    async with catalog.db.transaction() as connection:
        rows = await connection.fetch(sql.TAKE, _BATCH, limits.report_size)
        if not rows:
            return False
        for row in rows:
            try:
                check_size(row["size"], limits)
                report = parse_report(loads(row["body"].encode()), row["size"], limits)
                changes[row["id"]] = recording([report], Actor(cause=Cause(row["received"])))
            except BadInput as error:
                bad[row["id"]] = storable(str(error))
        async with catalog.ledger(connection, list(changes.values())) as ledger:
            for row_id, change in changes.items():
                [result] = change.apply(ledger)
                if isinstance(result, AssetdError):
                    bad[row_id] = str(result)
                elif result.refused:
                    reasons = "; ".join(f"{asset_id}: {reason}" for asset_id, reason in result.refused.items())
                    bad[row_id] = f"applied, except for {reasons}"
        parked = await connection.fetch(sql.SETTLE, [row["id"] for row in rows], list(bad), list(bad.values()))
    for row in parked:
        log.warning("inbox.parked", parked=row["id"], reason=row["reason"])
    await catalog.db.wake("events")
    return True
