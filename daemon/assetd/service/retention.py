"""Removes what is older than `retention`, in small batches, and never what is yet to be read."""

import shutil
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio
import structlog

from assetd.runtime import Runtime
from assetd.shipper.offsets import exporter_positions
from assetd.storage import retention as sql
from assetd.triggers.given_up import forget_missing_flows, log_given_up

log = structlog.get_logger()

_BEGINNING = (datetime(1970, 1, 1, tzinfo=UTC), "")


class Retention:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._logs_removed_to = _BEGINNING

    async def sweep(self) -> float:
        """Returns the seconds until the next sweep."""
        keep, now, removed = self._runtime.config.retention, self._db.now(), Counter[str]()
        await forget_missing_flows(self._db, keep.missing_flows)
        await log_given_up(self._db)
        if keep.events:
            await self._db.fetch(sql.GIVEN_UP, now - keep.events)
            removed["events"] = await self._events(now - keep.events)
            passed_by_all = min(
                (exporter.position for exporter in await exporter_positions(self._db)), default=2**63 - 1
            )
            removed["lineage"] = await self._batches(sql.LINEAGE, now - keep.events, passed_by_all)
        if keep.executions:
            await self._walk_ended(now - keep.executions, _BEGINNING, removed, whole=True)
        if keep.logs:
            self._logs_removed_to = await self._walk_ended(now - keep.logs, self._logs_removed_to, removed, whole=False)
        if keep.receipts:
            for statement in (sql.RECEIPTS, sql.OPENLINEAGE_RUNS):
                removed["receipts"] += await self._batches(statement, now - keep.receipts)
        if keep.files:
            removed["files"] = await self._files(now - keep.files)
        if removed.total():
            log.info("retention.removed", **+removed)
        return min([60, *(max(1, duration.total_seconds() / 2) for _, duration in keep if duration)])

    async def _batches(self, statement: str, *arguments: Any) -> int:
        total = 0
        while count := await self._db.value(statement, *arguments):
            total += count
        return total

    async def _events(self, cutoff: datetime) -> int:
        total, after = 0, 0
        while after is not None:
            [(count, after)] = await self._db.fetch(sql.EVENTS, cutoff, after)
            total += count
        return total

    async def _walk_ended(
        self, cutoff: datetime, after: tuple[datetime, str], removed: Counter[str], *, whole: bool
    ) -> tuple[datetime, str]:
        while rows := await self._db.fetch(sql.ENDED, cutoff, *after):
            ids, after = [row["id"] for row in rows], (rows[-1]["ended"], rows[-1]["id"])
            removed["logLines"] += await self._batches(sql.LOGS, ids)
            if whole:
                removed["executions"] += await self._db.value(sql.EXECUTIONS, ids, cutoff)
        return after

    async def _files(self, cutoff: datetime) -> int:
        """Each directory's name begins with the id of its execution."""
        old = await anyio.to_thread.run_sync(_older_than, self._runtime.config.state_dir, cutoff)
        total = 0
        for start in range(0, len(old), 1000):
            batch = [(directory.name.partition("-")[0], directory) for directory in old[start : start + 1000]]
            needed = {row["id"] for row in await self._db.fetch(sql.STILL_NEEDED, [id for id, _ in batch], cutoff)}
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
