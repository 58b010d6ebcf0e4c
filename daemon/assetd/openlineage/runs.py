"""Collects the events of each run, and decides which of its outputs are writes."""

from collections import Counter
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple
from uuid import UUID

from assetd.catalog.ledger import Ledger
from assetd.model.actors import Actor
from assetd.model.errors import Forbidden
from assetd.model.events import Cause
from assetd.model.links import Job
from assetd.model.reports import Findings, Receipt, digest
from assetd.model.runs import StartedRun
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.openlineage.attempts import Attempt, Transition, attempt_at, split
from assetd.openlineage.events import MOST_DATASETS, Event
from assetd.openlineage.executions import execution_key
from assetd.openlineage.identities import keys_of
from assetd.openlineage.recording import Recorder
from assetd.openlineage.state import AttemptDatasets, Run
from assetd.openlineage.streams import Stream
from assetd.storage.openlineage import Sibling

EMPTY_RECEIPT = Receipt(None, {})
_DUPLICATE = Receipt(None, {}, duplicate=True)
_MOST_NOTED_OUTPUTS = 100


class Effects(NamedTuple):
    """The ids of the assets that an attempt has read, written and deleted."""

    read: Set[str] = frozenset()
    written: Set[str] = frozenset()
    deleted: Set[str] = frozenset()

    def without(self, known: "Effects") -> "Effects":
        return Effects(self.read - known.read, self.written - known.written, self.deleted - known.deleted)


def fingerprint(event: Event) -> UUID:
    """The key by which a duplicate of a JobEvent or a DatasetEvent is recognised, since those have no run."""
    outputs = {  # As the first release did, whose fingerprints are stored.
        id: {key: one for key, one in entry.items() if key not in ("names", "former", "partition", "period")}
        for id, entry in event.outputs.items()
    }
    parts = (event.namespace, event.flow_id, event.time, sorted(event.inputs), outputs, sorted(event.dropped))
    return digest(*parts, *([*layout] for layout in event.layouts.values()))


@dataclass
class RunTracker:
    """Applies events to their runs, and reports to the ledger. It holds all the runs that one transaction touches."""

    ledger: Ledger
    runs: dict[UUID, Run]
    siblings: dict[tuple[UUID | None, str], list[Sibling]]
    streaming_interval: timedelta
    change_size: int
    too_large: Set[str] = frozenset()
    """The assets that do not fit limits.changeSize. The ledger has not loaded them, so it must not be given them."""
    changed: set[UUID] = field(default_factory=set)
    new_siblings: list[Sibling] = field(default_factory=list)
    run_again: set[UUID] = field(default_factory=set)
    """The runs whose stored siblings are of an earlier attempt."""
    parents: dict[UUID, UUID] = field(default_factory=dict)
    """The key of each parent run that a lineage event names, by its `execution_key`."""
    started: dict[str, StartedRun] = field(default_factory=dict)
    """The runs that are open, or have just been."""
    heard: set[str] = field(default_factory=set)
    """The runs of which a child has sent an event."""

    def apply(self, event: Event, actor: Actor) -> Receipt:
        if event.flow_id and not actor.sees(event.namespace):
            raise Forbidden(f"this token may not report as a job of {event.namespace}. Set OPENLINEAGE_NAMESPACE")
        if event.parent == event.key or not actor.sees(event.parent_namespace):
            event.parent = None
        if event.root == event.key or not actor.sees(event.root_namespace):
            event.root = None
        left_out = event.left_out.copy()
        receipt = self._apply_run_event(event, left_out, actor) if event.key else self._apply_static_event(event, actor)
        warnings = [
            *event.warnings,
            *(_left_out_warning(side, count) for side, count in left_out.items() if count),
        ]
        return receipt._replace(warnings=(*warnings, *receipt.warnings))

    def _apply_run_event(self, event: Event, left_out: Counter[str], actor: Actor) -> Receipt:
        """Applies a RunEvent, and adds to `left_out` the datasets that do not fit in its run."""
        assert event.key
        run = self.runs.setdefault(event.key, Run(started=event.time))
        is_old = run.forgotten and event.time <= run.forgotten
        if is_old and (not event.state or any(transition.state for transition in run.marks)):
            return _DUPLICATE
        transition = self._add_transition(event, run)
        attempts = split(run.marks)
        own_attempt = attempt_at(attempts, event.time, event.state)
        says_more = run.learns_from(event)
        if own_attempt.end and not transition and not (says_more and event.state in (None, own_attempt.end.state)):
            return _DUPLICATE
        known = self._effects(event, run.datasets_of(own_attempt)) if own_attempt.end and says_more else None
        left_out.update(run.add_datasets(event, self.change_size // 2))
        parent = self.runs.get(event.parent) if event.parent else None
        run.describe(event, parent)
        self.changed.add(event.key)
        # What a run writes was set off when the run began, which decides whether a waiting group waits for it.
        origin = None if "streaming" in run.traits else run.opened or (parent.opened if parent else None)
        actor = actor._replace(cause=Cause(origin)) if origin else actor

        receipts = (
            [self._report_late_event(event, run, own_attempt, known, transition, actor)] if own_attempt.end else []
        )
        receipts += (
            self._report_attempt(event, run, attempt, actor) for attempt in attempts if attempt.ends and not attempt.end
        )
        if event.type == "RUNNING" and "streaming" in run.traits and not own_attempt.ends:
            receipts.append(self._report_running(event, run, own_attempt, actor))
        run.compact(self.change_size // 2)
        self._note_open(event, run, origin, actor)
        if views := event.views | (event.layouts if own_attempt.end and own_attempt.end.state == "SUCCESS" else {}):
            self._recorder(event, event.inputs, event.outputs, actor).view(views)
        return _combined(receipts)

    def _note_open(self, event: Event, run: Run, origin: datetime | None, actor: Actor) -> None:
        """Notes whether the run is open: from its START to its end, unless it is a stream."""
        assert event.key
        ledger, key, is_over = self.ledger, event.key.hex, bool(run.ended or "streaming" in run.traits)
        self.heard.update(run.parents)
        if not (run.opened or (event.type == "START" and not is_over)):
            return
        opened = run.opened or origin or ledger.now
        run.opened, closed = (None, ledger.event_position) if is_over else (opened, None)
        outputs = []
        for spelled, entry in () if "test" in run.traits else islice(run.outputs.items(), _MOST_NOTED_OUTPUTS):
            asset_id = ledger.names.resolve(next(filter(ledger.has, keys_of(spelled, entry)), spelled))
            with suppress(Forbidden):  # Its end will say that it is refused.
                writer = actor._replace(namespace=event.namespace)
                ledger.require_right(ledger.entries.get(asset_id), entry.get("namespace"), writer)
                outputs.append(asset_id)
        job, root = Job(event.namespace, event.flow_id, event.task_id), run.parents[-1] if run.parents else key
        self.started[key] = StartedRun(key, root, job, run.partition, outputs, opened, closed)
        if is_over:
            ledger.outcomes.signal(key, ledger.event_position)

    def _add_transition(self, event: Event, run: Run) -> Transition | None:
        """Adds the transition of an event that begins or ends an attempt, unless it is a duplicate."""
        if event.state and (event.has_own_time or not run.ended):
            return run.add_transition(event.time, event.state, event.error)
        interval = self.streaming_interval
        streams_again = (
            event.type == "RUNNING"
            and (run.stream and run.stream.written and run.stream.is_new(event.time, interval))
            and (run.ended and event.time - run.ended >= interval)
        )
        return (
            run.add_transition(event.time) if event.has_own_time and (event.type == "START" or streams_again) else None
        )

    def _report_attempt(self, event: Event, run: Run, attempt: Attempt, actor: Actor) -> Receipt:
        """Reports an attempt whose end has come."""
        is_first = not any(transition.reported for transition in run.marks)
        end = attempt.ends[0]
        end.reported = True
        datasets = run.datasets_of(attempt)
        effects = self._effects(event, datasets).without(Effects(written=end.written))
        task_run_id = str(event.run_id) if is_first else f"{event.run_id}@{iso(end.time)}"
        if run.stream:
            run.stream.beats = 0
        if attempt.since and end.state == "SUCCESS" and event.parent and event.key:
            self.run_again.add(event.key)
        return self._report_ended(event, datasets, effects, task_run_id, actor, is_its_end=True)

    def _report_late_event(
        self,
        event: Event,
        run: Run,
        attempt: Attempt,
        known: Effects | None,
        transition: Transition | None,
        actor: Actor,
    ) -> Receipt:
        """Reports what an event adds to an attempt that has ended.

        `known` is the attempt's effects before the event, or None if the event names nothing new.
        """
        end = attempt.end
        assert end
        if event.state == "SUCCESS" != end.state and event.time > end.time:
            return _DUPLICATE._replace(warnings=(f"the run is {end.state}, and with no new START this writes nothing",))
        if known is None or event.state not in (None, end.state):
            return _DUPLICATE
        datasets = run.datasets_of(attempt)
        effects = self._effects(event, datasets).without(known)
        if not any(effects):
            return _DUPLICATE
        if transition and transition.state == "SUCCESS":
            transition.written = set(effects.written)
        parts = [*map(sorted, effects), *([attempt.since] if attempt.since else [])]
        return self._report_ended(event, datasets, effects, f"{event.run_id}@{digest(*parts).hex[:8]}", actor)

    def _report_running(self, event: Event, run: Run, attempt: Attempt, actor: Actor) -> Receipt:
        """Reports the outputs that a RUNNING of a streaming job writes, if any are due."""
        stream = run.stream = run.stream or Stream()
        # Spark makes each micro-batch a run of its own, which has written nothing until its COMPLETE.
        if "spark" in run.traits and not stream.is_periodic(event.time, self.streaming_interval):
            stream.advance(event.time, set(), self.streaming_interval)
            return EMPTY_RECEIPT
        datasets = run.datasets_of(attempt)
        if not (due := stream.advance(event.time, datasets.written(), self.streaming_interval)):
            return EMPTY_RECEIPT
        run.last_streamed = event.time
        effects = self._effects(event, datasets)._replace(written=due)
        recorder = self._recorder(event, self._sources(event, datasets), datasets.outputs, actor)
        return self._report(event, datasets, effects, f"{event.run_id}@{iso(event.time)}", recorder)

    def _effects(self, event: Event, datasets: AttemptDatasets) -> Effects:
        return Effects(set(self._sources(event, datasets)), datasets.written(), datasets.deleted())

    def _sources(self, event: Event, datasets: AttemptDatasets) -> dict[str, Json]:
        """The attempt's inputs, less the deleted ones, with each ephemeral dbt model replaced by its own inputs."""
        sources: dict[str, Json] = {}
        for asset_id in sorted(datasets.inputs.keys() & datasets.ephemeral):
            for sibling in self.siblings.get((event.parent, self.ledger.names.resolve(asset_id)), ()):
                sources |= sibling.sources or {}
        gone = datasets.ephemeral | datasets.deleted()
        return {asset_id: entry for asset_id, entry in (sources | datasets.inputs).items() if asset_id not in gone}

    def _report_ended(
        self,
        event: Event,
        datasets: AttemptDatasets,
        effects: Effects,
        task_run_id: str,
        actor: Actor,
        *,
        is_its_end: bool = False,
    ) -> Receipt:
        """Reports effects of an ended attempt. After a success it also deletes, and notes outputs for related runs."""
        inputs = {asset_id: datasets.inputs[asset_id] for asset_id in effects.deleted & datasets.inputs.keys()}
        recorder = self._recorder(event, inputs | self._sources(event, datasets), datasets.outputs, actor)
        receipt = self._report(event, datasets, effects, task_run_id, recorder, is_its_end=is_its_end)
        end = datasets.attempt.end
        if not end or end.state != "SUCCESS":
            return receipt
        if event.parent and event.key:
            noted: dict[str, Json | None] = dict.fromkeys(effects.written - receipt.refused.keys() - self.too_large)
            if ephemeral := datasets.outputs.keys() & datasets.ephemeral:
                noted |= dict.fromkeys(ephemeral, self._sources(event, datasets))
            for spelled, sources in noted.items():
                asset_id = recorder.ids[spelled]
                sibling = Sibling(event.parent, asset_id, event.key, datasets.started, end.time, sources)
                sibling = sibling._replace(partitions=datasets.partitions(spelled))
                self.siblings.setdefault((event.parent, asset_id), []).append(sibling)
                self.new_siblings.append(sibling)
        return recorder.delete(effects.deleted, datasets.written(), receipt)

    def _report(
        self,
        event: Event,
        datasets: AttemptDatasets,
        effects: Effects,
        task_run_id: str,
        recorder: Recorder,
        *,
        is_its_end: bool = False,
    ) -> Receipt:
        """Records the reads and the writes of `effects` in the ledger, as one task run."""
        end = datasets.attempt.end or Transition(time=event.time, state="SUCCESS")
        writes = {
            spelled
            for spelled in effects.written - self.too_large
            if end.state != "SUCCESS"
            or not self._is_written_by_relative(event, datasets, end.time, spelled, recorder.ids.keys(spelled))
        }
        sources = self._sources(event, datasets)
        # An input that was reported already is named again only as the source of a new output.
        read = {one: entry for one, entry in sources.items() if writes or one in effects.read}
        run = {
            "task_run_id": task_run_id,
            "state": end.state,
            "error_message": end.error or (event.error if event.state in (None, end.state) else None),
            "start_date": datasets.started,
            "end_date": end.time,
        }
        written = [one for one, entry in datasets.outputs.items() if entry and one in writes]
        receipt = recorder.record(run, read, written, datasets, _findings(datasets, end, is_its_end))
        if receipt.position and event.via and event.origin:
            namespace, run_id = event.origin
            self.ledger.lineage[-1]["relayed"] = {"namespace": namespace, "runId": run_id, "via": event.via}
        if receipt.position and event.parent and event.parent_run_id:
            self.parents[execution_key(event.namespace, event.parent_run_id)] = event.parent
        # The graph also shows the outputs that are no write of this report.
        outputs = datasets.written() - receipt.refused.keys()
        succeeded = end.state == "SUCCESS"
        receipt = recorder.learn([*outputs, *read], receipt)
        origins = {key for one in outputs & datasets.layouts.keys() for key in datasets.layouts[one].source_assets()}
        # A test hands nothing on, and a Spark job that names no input has none: it creates a table, for example.
        stands_alone = datasets.traits & {"test", "spark"} or (event.checks and not outputs) or receipt.refused
        began = datasets.started if succeeded and not stands_alone else None
        recorder.link({*sources, *(origins - outputs)}, outputs, end.time, rewrites=succeeded, began=began)
        return recorder.with_size_warnings([*effects.written, *effects.deleted, *effects.read], receipt)

    def _is_written_by_relative(
        self, event: Event, datasets: AttemptDatasets, ended: datetime, spelled: str, keys: list[str]
    ) -> bool:
        """Whether children, the parent, or siblings nested in time with this attempt have made this write already.

        `keys` are the asset's id, and then the other keys that its dataset has. A write of another partition is new.
        """
        started, since, asset_id = datasets.started, datasets.attempt.since, keys[0]
        children = self.siblings.get((event.key, asset_id), ())
        written = [child.partitions for child in children if not since or since <= child.ended]
        parent = self.runs.get(event.parent) if event.parent else None
        if parent and parent.state == "SUCCESS" and parent.outputs.keys() & keys:
            written += [[parent.partition or ""]] if not since or since <= (parent.ended or since) else []
        written += (
            other.partitions
            for other in (() if "step" in datasets.traits else self.siblings.get((event.parent, asset_id), ()))
            if other.run != event.key
            and (started, ended) != (other.started, other.ended)
            and (started <= other.started <= other.ended <= ended or other.started <= started <= ended <= other.ended)
        )
        return bool(written) and {key for some in written for key in some or ()}.issuperset(
            datasets.partitions(spelled)
        )

    def _apply_static_event(self, event: Event, actor: Actor) -> Receipt:
        if not self.ledger.first_time(fingerprint(event)):
            return _DUPLICATE
        return self._recorder(event, event.inputs, event.outputs, actor).state_facts()

    def _recorder(self, event: Event, inputs: dict[str, Json], outputs: dict[str, Json], actor: Actor) -> Recorder:
        return Recorder(self.ledger, event, actor, inputs, outputs, self.too_large)


def _findings(datasets: AttemptDatasets, end: Transition, is_its_end: bool) -> Findings:
    run = datasets.run
    has_succeeded_since = any(one.reported and one.state == "SUCCESS" and one.time > end.time for one in run.marks)
    return Findings(
        is_linked=True,
        within=() if "streaming" in run.traits else run.parents,
        is_history=end.state != "SUCCESS" and has_succeeded_since,
        has_outputs=bool(datasets.outputs or "test" in run.traits or not is_its_end),
    )


def _left_out_warning(side: str, count: int) -> str:
    most = f"a run keeps {MOST_DATASETS:,} inputs" if side == "inputs" else f"an event may name {MOST_DATASETS:,}"
    return f"{count:,} of the {side} are left out: {most}, within half of limits.changeSize"


def _combined(receipts: list[Receipt]) -> Receipt:
    """One receipt for an event that made several reports, or none."""
    return Receipt(
        max((receipt.position for receipt in receipts if receipt.position), default=None),
        {asset_id: refusal for receipt in receipts for asset_id, refusal in receipt.refused.items()},
        bool(receipts) and all(receipt.duplicate for receipt in receipts),
        tuple(warning for receipt in receipts for warning in receipt.warnings),
    )
