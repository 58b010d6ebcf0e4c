"""Applies OpenLineage events, for the listener and for `assetd report --openlineage`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

from assetd.catalog.ledger import Actor
from assetd.catalog.writer import Catalog, Change, attempt, in_parts
from assetd.flows.config import Config
from assetd.intake.events import Event, count_datasets, parse_event
from assetd.intake.runs import NOTHING, Run, Runs, Sibling, fingerprint
from assetd.model.errors import AssetdError
from assetd.model.exporter import PRODUCER
from assetd.model.reports import Receipt
from assetd.model.values import dumps
from assetd.storage import assets
from assetd.storage import openlineage as sql
from assetd.storage.batcher import Batcher
from assetd.storage.connection import columns

Results = list[Receipt | AssetdError]

_PORTION = 2000


def _portions(sources: Sequence[Any]) -> Iterator[tuple[list[Any], int]]:
    """With their weights. A transaction holds the head's lock, so none may grow with the size of a request."""
    portion, weight = [], 0
    for source in sources:
        portion.append(source)
        weight += 1 + count_datasets(source)
        if weight >= _PORTION:
            yield portion, weight
            portion, weight = [], 0
    yield portion, weight


class Receiver:
    def __init__(self, catalog: Catalog, config: Config) -> None:
        self.config = config
        self._catalog = catalog
        self._db = catalog.db
        self._batcher: Batcher[tuple[Sequence[Event], Actor], Results] = Batcher(self._commit)

    async def receive(self, sources: Sequence[Any], actor: Actor) -> Results:
        """A receipt or an error for each, once it is committed. What this database shipped itself is passed over."""
        return [one for portion, weight in _portions(sources) for one in await self._receive(portion, weight, actor)]

    async def _receive(self, sources: list[Any], weight: int, actor: Actor) -> Results:
        settings = (self.config.openlineage.datasets, self.config.limits, self._db.tenant, self._db.now())
        parsed = [attempt(parse_event, source, *settings) for source in sources]
        ours = f"{PRODUCER}:{self._db.id}"
        events = [NOTHING if isinstance(one, Event) and one.producer == ours else one for one in parsed]
        foreign = [one for one in events if isinstance(one, Event)]
        results = iter(await in_parts(foreign, lambda part: self._batcher.submit((part, actor), weight // 2 + 1)))
        return [next(results) if isinstance(one, Event) else one for one in events]

    async def _commit(self, requests: list[tuple[Sequence[Event], Actor]]) -> list[Results]:
        events = [event for batch, _ in requests for event in batch]
        keys = {key for event in events for key in (event.key, event.parent) if key}
        async with self._db.transaction() as connection:
            await connection.execute(assets.LOCK_HEAD)  # It guards the runs too.
            runs = {row["key"]: Run.model_validate(row["state"]) for row in await connection.fetch(sql.RUNS, keys)}
            named: dict[UUID | None, set[str]] = defaultdict(set)
            for event in events:
                named[event.key] |= {*event.inputs, *event.outputs, *event.dropped}
            for key in named.keys() & runs.keys():
                named[key] |= runs[key].asset_ids()
            families = {(event.key, family) for event in events for family in (event.key, event.parent) if family}
            wanted = {(family, asset_id) for key, family in families for asset_id in named[key]}
            siblings: dict[tuple[UUID | None, str], list[Sibling]] = defaultdict(list)
            asset_ids = set().union(*named.values())
            for row in await connection.fetch(sql.SIBLINGS, *columns(wanted, 2)):
                siblings[row["parent"], row["asset_id"]].append(Sibling(*row))
                asset_ids.update(row["sources"] or ())
            fingerprints = [fingerprint(event) for event in events if not event.key]

            async with self._catalog.ledger(connection, [Change(list(asset_ids), id, fingerprints)]) as ledger:
                state = Runs(ledger, runs, siblings, self.config.openlineage.streaming_interval)
                results = [[attempt(state.apply, event, actor) for event in batch] for batch, actor in requests]
            stored = ((key, runs[key].model_dump_json(exclude_defaults=True)) for key in state.changed)
            noted = ((*one[:-1], None if one.sources is None else dumps(one.sources)) for one in state.new_siblings)
            await connection.execute(sql.STORE, *columns(stored, 2), *columns(noted, 6))
        await self._db.wake("events")
        return results
