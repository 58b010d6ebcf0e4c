"""Applies OpenLineage events, for the listener and for `assetd report --openlineage`."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from assetd.catalog.writer import Catalog, Change, any_failed
from assetd.config.settings import Config
from assetd.model.actors import Actor
from assetd.model.batches import batches, in_halves
from assetd.model.errors import AssetdError, TooLarge, result_or_error
from assetd.model.events import PRODUCER
from assetd.model.limits import MIB
from assetd.model.links import Job
from assetd.model.reports import Receipt, digest
from assetd.model.values import Json
from assetd.openlineage.change_size import assets_to_leave_out
from assetd.openlineage.events import Event, count_datasets, flow_namespace, parse_event
from assetd.openlineage.identities import former_entries, keys_of
from assetd.openlineage.relay import Relay
from assetd.openlineage.runs import EMPTY_RECEIPT, RunTracker, fingerprint
from assetd.openlineage.state import Run, merged
from assetd.storage import assets, openlineage, received, started_runs
from assetd.storage.batcher import Batcher
from assetd.storage.openlineage import RunToStore, Sibling
from assetd.storage.queries import Transaction

Results = list[Receipt | AssetdError]
Keys = dict[str, set[str]]
"""For the id that a dataset is spelled as: all the keys under which its asset may be stored."""

_BATCH_WEIGHT = 2000
_EVENT_WORK = 5
_LONG_WORK = 1000
"""The work, counted in datasets, above which events are applied in a thread, so that the event loop goes on."""
_MOST_RUN_BYTES = 4 * MIB
"""The bytes of stored runs that a transaction of several events may load, not counting the largest run."""


class _LeaveOut(Enum):
    """Which of an event's assets may be left out so that it fits limits.changeSize."""

    NOTHING = auto()
    INPUTS = auto()
    OUTPUTS = auto()


class _Request(NamedTuple):
    events: Sequence[Event]
    actor: Actor
    leave_out: _LeaveOut = _LeaveOut.NOTHING


def _weight(source: Any) -> int:
    """How much of a batch an event fills."""
    return 1 + count_datasets(source)


class Receiver:
    """Applies events in batches, so that requests that arrive together share a transaction."""

    def __init__(self, catalog: Catalog, config: Config) -> None:
        self.config = config
        self._catalog = catalog
        self._db = catalog.db
        self._batcher: Batcher[_Request, Results] = Batcher(self._commit)

    async def receive(self, sources: Sequence[Any], actor: Actor) -> Results:
        """Applies events, and gives a receipt or an error for each. It skips a run that this database has shipped."""
        # A transaction holds the head's lock, so none may grow with the size of a request.
        return [one for batch in batches(sources, _BATCH_WEIGHT, _weight) for one in await self._receive(batch, actor)]

    async def _receive(self, sources: list[Any], actor: Actor) -> Results:
        weight = sum(map(_weight, sources))
        # Even one dataset can hold a million values to check.
        parsed = await asyncio.to_thread(lambda: [result_or_error(self._parse, source, actor) for source in sources])
        events = [one for one in parsed if isinstance(one, Event)]
        results = iter(await in_halves(events, partial(self._submit, actor, weight // 2 + 1), on=TooLarge))
        return [next(results) if isinstance(one, Event) else one for one in parsed]

    def _parse(self, source: Any, actor: Actor) -> Event | Receipt:
        tenant = self._db.tenant
        event = parse_event(source, self.config.openlineage.datasets, self.config.limits, tenant, self._db.now())
        if f"{PRODUCER}:{self._db.id}" in event.via:
            return EMPTY_RECEIPT
        if event.key and event.via and event.origin and actor.sees(flow_namespace(event.origin[0], tenant)):
            event.key = digest(*event.origin)  # A run that is relayed along several paths is still one run.
        return event

    async def _submit(self, actor: Actor, weight: int, events: Sequence[Event]) -> Results:
        """Commits events. One that is too large alone is tried again with fewer inputs, and then with fewer outputs."""
        *first, last = _LeaveOut if len(events) == 1 else [_LeaveOut.NOTHING]
        for leave_out in first:
            with suppress(TooLarge):
                return await self._batcher.submit(_Request(events, actor, leave_out), weight)
        return await self._batcher.submit(_Request(events, actor, last), weight)

    async def _commit(self, requests: list[_Request]) -> list[Results]:
        """Applies the events of these requests in one transaction, and returns the results of each request."""
        events = [event for request in requests for event in request.events]
        if len(events) > 1 and any(request.leave_out is not _LeaveOut.NOTHING for request in requests):
            # After an error, the batcher tries the requests again in smaller batches.
            raise TooLarge("an event that leaves out assets needs a transaction of its own")
        change_size = self._catalog.limits.change_size
        async with self._db.transaction() as tx:
            relays = await received.lock_head(tx)  # This lock guards the stored runs too.
            runs = await self._load_runs(tx, events)
            named = _keys_by_run(events, runs)
            siblings = await _load_siblings(tx, events, named)
            sources = {id: entry for sibling in siblings for id, entry in (sibling.sources or {}).items()}
            keys: Keys = {spelled: {*keys_of(spelled, entry)} for spelled, entry in sources.items()}
            for of_run in named.values():
                keys |= {spelled: own | keys[spelled] if spelled in keys else own for spelled, own in of_run.items()}
            left_out: set[str] = set()
            if requests[0].leave_out is not _LeaveOut.NOTHING:
                sizes = await assets.sizes(tx, set().union(*keys.values()))
                stored = {spelled: max(sizes.get(key, 0) for key in own) for spelled, own in keys.items()}
                inputs, outputs = _entries(events[0], runs)
                keep_outputs = requests[0].leave_out is _LeaveOut.INPUTS
                left_out = assets_to_leave_out(
                    sources | inputs, outputs, stored, change_size, keep_outputs=keep_outputs
                )
            layouts = [one for event in events for one in (*event.layouts.items(), *event.views.items())]
            layouts += (one for key, run in runs.items() if key in named for one in run.layouts.items())
            described = {spelled for spelled, _ in layouts}
            # One event may make a dataset a name of the very asset whose columns the next one gives.
            described.update(spelled for spelled, own in keys.items() if layouts and len(own) > 1)
            if requests[0].leave_out is _LeaveOut.NOTHING:
                keys = {key: {key} for _, layout in layouts for key in layout.source_assets()} | keys
            # This only says what the ledger must load. The events are applied below.
            change = Change(
                [key for spelled, own in keys.items() if spelled not in left_out for key in own],
                lambda ledger: None,
                [fingerprint(event) for event in events if not event.key],
                [key for spelled in described for key in keys.get(spelled, ())],
                [execution for event in events if (execution := event.execution)],
                gives_names=True,
                checked=[key for event in events for spelled in event.checks for key in keys.get(spelled, ())],
                outputless=_outputless(events) if requests[0].leave_out is _LeaveOut.NOTHING else {},
            )

            async with self._catalog.ledger(tx, [change]) as ledger:
                by_asset: dict[tuple[UUID | None, str], list[Sibling]] = defaultdict(list)
                for sibling in siblings:
                    by_asset[sibling.parent, ledger.names.resolve(sibling.asset_id)].append(sibling)
                interval = self.config.openlineage.streaming_interval
                tracker = RunTracker(ledger, runs, by_asset, interval, change_size, left_out)
                relay = Relay(tracker, relays)

                def apply() -> tuple[list[Results], list[RunToStore]]:
                    results = [
                        [result_or_error(relay.apply, event, one.actor) for event in one.events] for one in requests
                    ]
                    return results, [_to_store(key, tracker.runs[key]) for key in tracker.changed]

                work = len(sources) + sum(_work(event) + len(named[event.key]) for event in events)
                results, states = await tx.in_thread(apply) if work > _LONG_WORK else apply()
            if tracker.run_again:
                await openlineage.forget_outputs(tx, tracker.run_again)
            await openlineage.store(tx, runs=states, parents=tracker.parents, siblings=tracker.new_siblings)
            if tracker.started or tracker.heard:
                await started_runs.store(tx, tracker.started.values(), tracker.heard, ledger.now)
            if relay.kept:
                await received.store(tx, relay.kept, ledger.now)
        await self._db.wakeups.notify("events")
        return results

    async def _load_runs(self, tx: Transaction, events: list[Event]) -> dict[UUID, Run]:
        """The runs of these events, and their parents."""
        keys = {key for event in events for key in (event.key, event.parent) if key}
        stored = await openlineage.runs(tx, keys, _MOST_RUN_BYTES if len(events) > 1 else 2**62)
        if stored is None:
            raise TooLarge("the runs of these events are too large for one transaction")

        def load() -> dict[UUID, Run]:
            return {run.key: Run.load(orjson.loads(run.state), self._db.now()) for run in stored}

        return await tx.in_thread(load) if sum(run.size for run in stored) > MIB else load()


def _outputless(events: list[Event]) -> dict[Job, bool]:
    ends = (one for one in events if one.key and one.state and not (one.outputs or "test" in one.traits))
    return any_failed((Job(one.namespace, one.flow_id, one.task_id), one.state == "FAILED") for one in ends)


def _work(event: Event) -> int:
    columns = sum(len(part) for layout in (*event.layouts.values(), *event.views.values()) for part in layout)
    return _EVENT_WORK + columns // 50


def _to_store(key: UUID, run: Run) -> RunToStore:
    about, state = run.about, run.model_dump_json(exclude_defaults=True)
    if not about:
        return RunToStore(key, state)
    return RunToStore(key, state, about.run_id, about.parent_id, run.started, about.namespace, about.flow_id)


def _keys_by_run(events: list[Event], runs: dict[UUID, Run]) -> dict[UUID | None, Keys]:
    """The datasets of each run that has one of these events. Events with no run are under None."""
    named: dict[UUID | None, Keys] = {event.key: {} for event in events}
    holders: list[tuple[UUID | None, Event | Run]] = [(event.key, event) for event in events]
    for key, holder in holders + [(key, run) for key, run in runs.items() if key in named]:
        dropped: dict[str, Json] = {spelled: {} for spelled in holder.dropped}
        for entries in (dropped, former_entries(holder.outputs), holder.inputs, holder.outputs):
            for spelled, entry in entries.items():
                named[key].setdefault(spelled, set()).update(keys_of(spelled, entry))
    return named


def _entries(event: Event, runs: dict[UUID, Run]) -> tuple[dict[str, Json], dict[str, Json]]:
    """The inputs and the outputs that the event may report. What it deletes counts as an output."""
    run = (runs.get(event.key) if event.key else None) or Run(started=event.time)
    dropped: dict[str, Json] = {asset_id: {} for asset_id in run.dropped | event.dropped}
    return _merged_entries(run.inputs, event.inputs), dropped | _merged_entries(run.outputs, event.outputs)


def _merged_entries(earlier: dict[str, Json], entries: dict[str, Json]) -> dict[str, Json]:
    return earlier | {asset_id: merged(earlier.get(asset_id), entry) for asset_id, entry in entries.items()}


async def _load_siblings(tx: Transaction, events: list[Event], named: dict[UUID | None, Keys]) -> list[Sibling]:
    """The stored writes to the events' assets by the children and the siblings of their runs."""
    run_and_parent = {(event.key, parent) for event in events for parent in (event.key, event.parent) if parent}
    wanted = {(parent, key) for run, parent in run_and_parent for own in named[run].values() for key in own}
    return await openlineage.siblings(tx, wanted)
