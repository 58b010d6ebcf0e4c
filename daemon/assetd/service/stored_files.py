"""Removes the old files of tasks from `storage`. It has a loop of its own, so that a slow store holds up no other."""

import shutil
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import anyio
import structlog

from assetd.model.batches import batches
from assetd.model.errors import AssetdError, Unavailable
from assetd.runner.files import TaskFiles
from assetd.runtime import Runtime
from assetd.storage import retention

log = structlog.get_logger()

_BETWEEN_LISTINGS = timedelta(hours=1)


class StoredFiles:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._listed: datetime | None = None

    async def sweep(self) -> float:
        """Removes what is too old, if a listing is due, and returns the seconds until it should be called again."""
        config, now = self._runtime.config, self._db.now()
        if not (config.storage and (keep := config.retention.files)):
            return 60
        pause = min(_BETWEEN_LISTINGS, keep / 2)
        if not self._listed or now >= self._listed + pause:
            try:
                if removed := await self._remove(TaskFiles(self._runtime), now - keep):
                    log.info("retention.removed", storedFiles=removed)
            except Unavailable:
                raise
            except (AssetdError, OSError) as error:
                log.warning("retention.storage_failed", error=str(error))
            self._listed = now
        return min(60, max(1, pause.total_seconds()))

    async def _remove(self, files: TaskFiles, cutoff: datetime) -> int:
        if files.directory:
            return await self._from_directory(files.directory / files.prefix, cutoff)
        assert files.store
        total = 0
        async for page in files.store.pages(files.prefix):
            old = {one.name: id for one in page if one.modified < cutoff and (id := files.execution_of(one.name))}
            needed = await retention.not_ended_before(self._db, [*{*old.values()}], cutoff) if old else set()
            if names := [name for name, execution_id in old.items() if execution_id not in needed]:
                await files.store.delete(names)
                total += len(names)
        return total

    async def _from_directory(self, top: Path, cutoff: datetime) -> int:
        """Removes whole directories of executions, and with them what an upload that was cut off has left."""
        total = 0
        failures: list[BaseException] = []
        remove = partial(shutil.rmtree, onerror=lambda _, __, raised: failures.append(raised[1]))
        for batch in batches(await anyio.to_thread.run_sync(_older_than, top, cutoff, abandon_on_cancel=True), 1000):
            needed = await retention.not_ended_before(self._db, batch, cutoff)
            for execution_id in {*batch} - needed:
                await anyio.to_thread.run_sync(remove, top / execution_id, abandon_on_cancel=True)
                total += 1
        # Another daemon may be removing the same.
        if real := [error for error in failures if not isinstance(error, FileNotFoundError)]:
            raise real[0]
        return total


def _older_than(top: Path, cutoff: datetime) -> list[str]:
    old = []
    for directory in top.glob("*/"):
        with suppress(FileNotFoundError):
            old += [directory.name] if directory.stat().st_mtime < cutoff.timestamp() else []
    return old
