"""Commits the versions that a poll has found, together with their reports."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from assetd.catalog.writer import recording
from assetd.config.sources import Source
from assetd.model.actors import Actor
from assetd.model.assets import BUILT_IN_TYPES
from assetd.model.batches import batches, in_halves
from assetd.model.errors import AssetdError, TooLarge
from assetd.model.events import Cause
from assetd.model.reports import Receipt, Report
from assetd.model.values import Json, dumps
from assetd.runtime import Runtime
from assetd.sources.places import Entry
from assetd.storage import parked, sources
from assetd.storage.queries import Transaction
from assetd.storage.sources import Turn

log = structlog.get_logger()

_AT_ONCE = 200
_committing = asyncio.Lock()
"""Many sources would otherwise fill the pool of connections while they wait for the head's lock."""


class Overtaken(Exception):
    """The lease has run out, and another process has begun a poll."""


class Write(NamedTuple):
    entry: Entry
    partition: str
    metadata: Json


class Writer:
    def __init__(self, runtime: Runtime, source: Source, turn: Turn) -> None:
        self._runtime = runtime
        self._source = source
        self._turn = turn
        self._defaults = {"type": BUILT_IN_TYPES["File"], "namespace": source.namespace}

    async def remember(self, entries: Sequence[Entry]) -> None:
        """Stores versions that are no writes."""
        async with self._runtime.db.transaction() as tx:
            await self._hold(tx)
            await sources.store_versions(tx, self._turn, {entry.name: entry.version for entry in entries})

    async def count_in_census(self, names: Sequence[str]) -> None:
        async with self._runtime.db.transaction() as tx:
            await self._hold(tx)
            await sources.count_in_census(tx, self._turn, names)

    async def write(self, writes: Sequence[Write]) -> None:
        for batch in batches({write.entry.name: write for write in writes}.values(), _AT_ONCE):
            async with _committing:
                await in_halves(batch, self._commit, on=TooLarge)

    async def _commit(self, writes: Sequence[Write]) -> list[None]:
        """Applies the reports, and parks those that are refused."""
        catalog, source = self._runtime.catalog, self._source
        bodies = {write.entry.name: self._report(write) for write in writes}
        reports = {name: Report.model_validate(body) for name, body in bodies.items()}
        async with catalog.db.transaction() as tx:
            await self._hold(tx)
            new = await sources.store_versions(tx, self._turn, {one.entry.name: one.entry.version for one in writes})
            names = [name for name in reports if name in new]
            change = recording([reports[name] for name in names], Actor(cause=Cause(self._turn.origin)))
            try:
                async with catalog.ledger(tx, [change]) as ledger:
                    results = change.apply(ledger)
            except TooLarge as error:
                if len(writes) > 1:
                    raise
                results = [error] * len(names)
            refused = {name: reason for name, one in zip(names, results, strict=True) if (reason := _refusal(one))}
            reasons = [f"the write of {source.url}{name} was refused: {reason}" for name, reason in refused.items()]
            ids = await parked.park_reports(tx, [dumps(bodies[name]) for name in refused], reasons) if refused else []
        if ids:
            log.warning("source.parked", asset=source.asset, url=source.url, parked=ids, reason=reasons[0])
        await catalog.db.wakeups.notify("events")
        return [None] * len(writes)

    async def _hold(self, tx: Transaction) -> None:
        if not await sources.hold(tx, self._turn, self._runtime.config.lease):
            raise Overtaken

    def _report(self, write: Write) -> Json:
        source = self._source
        output: Json = {"id": source.asset, "metadata": write.metadata}
        if write.partition:  # In a list, a key such as [1] is not read as JSON.
            output |= {"partition": [write.partition], "metadata": write.metadata | {"partition": write.partition}}
        job = {"namespace": source.namespace or "assetd", "flowId": "sources", "taskId": source.asset}
        return job | {"outputs": [output], "defaults": self._defaults}


def _refusal(result: Receipt | AssetdError) -> AssetdError | None:
    return result if isinstance(result, AssetdError) else next(iter(result.refused.values()), None)
