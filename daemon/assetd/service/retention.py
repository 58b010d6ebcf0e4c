"""Removes what is older than `retention`, in small batches, and never what is yet to be read."""

import shutil
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import structlog

from assetd.model.batches import batches
from assetd.runtime import Runtime
from assetd.shipper.offsets import exporter_positions
from assetd.storage import names, received, retention, schemas, sources
from assetd.storage.received import LAST, Place
from assetd.storage.retention import Ended
from assetd.triggers.given_up import forget_missing_flows, log_given_up

log = structlog.get_logger()

_BEGINNING = Ended(datetime(1970, 1, 1, tzinfo=UTC), "")
_EARLIER_READS_KEPT = timedelta(days=7)


class Retention:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._logs_removed_to = _BEGINNING

    async def sweep(self) -> float:
        """Removes all that is too old, and returns the seconds until the next sweep."""
        keep, now, removed = self._runtime.config.retention, self._db.now(), Counter[str]()
        await forget_missing_flows(self._db, keep.missing_flows)
        await log_given_up(self._db)
        removed["received"] = await received.delete_unless_relayed(self._db)
        if keep.events:
            await retention.delete_given_up(self._db, now - keep.events)
            removed["events"] = await retention.delete_events(self._db, now - keep.events)
            await retention.delete_usage_tags(self._db, now - keep.events)
            passed_by_all = min((one.place for one in await exporter_positions(self._db)), default=Place(LAST, LAST))
            removed["lineage"] = await retention.delete_lineage(self._db, now - keep.events, passed_by_all.position)
            removed["received"] += await received.delete_old(self._db, now - keep.events, passed_by_all)
            await names.delete_orphans(self._db, now - keep.events)
            await retention.delete_stray_results(self._db, now - keep.events)
        await retention.delete_past_facts(self._db, self._runtime.config.openlineage.run_timeout)
        await schemas.delete_past(self._db)
        await sources.delete_removed(self._db)
        await retention.delete_earlier_reads(self._db, now - _EARLIER_READS_KEPT)
        if keep.executions:
            await self._walk_ended(now - keep.executions, _BEGINNING, removed, whole=True)
        if keep.logs:
            self._logs_removed_to = await self._walk_ended(now - keep.logs, self._logs_removed_to, removed, whole=False)
        if keep.receipts:
            removed["receipts"] += await retention.delete_receipts(self._db, now - keep.receipts)
            removed["receipts"] += await retention.delete_openlineage_runs(self._db, now - keep.receipts)
        if keep.files:
            removed["files"] = await self._files(now - keep.files)
        if removed.total():
            log.info("retention.removed", **+removed)
        return min([60, *(max(1, duration.total_seconds() / 2) for _, duration in keep if duration)])

    async def _walk_ended(self, cutoff: datetime, after: Ended, removed: Counter[str], *, whole: bool) -> Ended:
        """Removes the logs of the executions that ended before the cutoff, and with `whole` the executions too."""
        while page := await retention.ended_executions(self._db, cutoff, after):
            ids, after = [execution.id for execution in page], page[-1]
            removed["logLines"] += await retention.delete_logs(self._db, ids)
            if whole:
                removed["executions"] += await retention.delete_executions(self._db, ids, cutoff)
        return after

    async def _files(self, cutoff: datetime) -> int:
        """Removes the old directories of tasks. The name of each begins with the id of its execution."""
        old = await anyio.to_thread.run_sync(_older_than, self._runtime.config.state_dir, cutoff)
        total = 0
        for batch in batches(((directory.name.partition("-")[0], directory) for directory in old), 1000):
            needed = await retention.not_ended_before(self._db, [id for id, _ in batch], cutoff)
            for directory in (directory for execution_id, directory in batch if execution_id not in needed):
                await anyio.to_thread.run_sync(shutil.rmtree, directory, True)
                total += 1
        return total


def _older_than(state_dir: Path, cutoff: datetime) -> list[Path]:
    old = []
    for directory in (*state_dir.glob("files/*"), *state_dir.glob("work/*")):
        with suppress(OSError):  # A task has just removed its own.
            old += [directory] if directory.stat().st_mtime < cutoff.timestamp() else []
    return old
