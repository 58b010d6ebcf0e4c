"""Gathers the events of each run, and decides which of its outputs are writes."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from assetd.catalog.ledger import Ledger
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Declaration
from assetd.model.errors import Forbidden, NotFound, Refused
from assetd.model.reports import GuardedReport, Receipt, digest
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.openlineage.attempts import Attempt, Mark, attempt_at, split
from assetd.openlineage.events import MOST_DATASETS, Event, Warnings
from assetd.openlineage.executions import execution_key
from assetd.openlineage.state import Gathered, Run
from assetd.openlineage.streams import Stream
from assetd.storage.openlineage import Sibling

NOTHING = Receipt(None, {})
_REPEAT = Receipt(None, {}, duplicate=True)


class Effects(NamedTuple):
    read: Set[str] = frozenset()
    written: Set[str] = frozenset()
    deleted: Set[str] = frozenset()

    def without(self, known: "Effects") -> "Effects":
        return Effects(self.read - known.read, self.written - known.written, self.deleted - known.deleted)


def fingerprint(event: Event) -> UUID:
    """For events with no run."""
    return digest(
        event.namespace, event.flow_id, event.time, sorted(event.inputs), event.outputs, sorted(event.dropped)
    )


@dataclass
class Runs:
    """Like the ledger, this holds all that one transaction touches."""

    ledger: Ledger
    runs: dict[UUID, Run]
    siblings: dict[tuple[UUID | None, str], list[Sibling]]
    streaming_interval: timedelta
    change_size: int
    too_large: Set[str] = frozenset()
    """Assets that the ledger has no room for. It has not read them, so nothing may name them to it."""
    changed: set[UUID] = field(default_factory=set)
    new_siblings: list[Sibling] = field(default_factory=list)
    run_again: set[UUID] = field(default_factory=set)
    """The runs whose stored siblings are of an earlier attempt."""
    parents: dict[UUID, UUID] = field(default_factory=dict)
    """The key of each parent run that a lineage event names, by its `execution_key`."""

    def apply(self, event: Event, actor: Actor) -> Receipt:
        if event.flow_id and not actor.sees(event.namespace):
            raise Forbidden(f"this token may not report as a job of {event.namespace}. Set OPENLINEAGE_NAMESPACE")
        if event.parent == event.key or not actor.sees(event.parent_namespace):
            event.parent = None
        left_out = event.left_out.copy()
        receipt = self._follow(event, left_out, actor) if event.key else self._describe(event, actor)
        warnings = [*event.warnings.lines(), *(_no_room(side, count) for side, count in left_out.items() if count)]
        return receipt._replace(warnings=(*warnings, *receipt.warnings))

    def _follow(self, event: Event, left_out: Counter[str], actor: Actor) -> Receipt:
        """Applies an event of a run, and adds to `left_out` the datasets that the run has no room for."""
        assert event.key
        run = self.runs.setdefault(event.key, Run(started=event.time))
        is_old = run.forgotten and event.time <= run.forgotten
        if is_old and (not event.state or any(mark.state for mark in run.marks)):
            return _REPEAT
        mark = self._mark(event, run)
        attempts = split(run.marks)
        own = attempt_at(attempts, event.time, event.state)
        is_news = run.adds_to(event)
        if own.end and not mark and not (is_news and event.state in (None, own.end.state)):
            return _REPEAT
        known = self._effects(event, run.during(own)) if own.end and is_news else None
        left_out.update(run.gather(event, self.change_size // 2))
        self.changed.add(event.key)

        receipts = [self._add_late(event, run, own, known, mark, actor)] if own.end else []
        receipts += (self._end(event, run, attempt, actor) for attempt in attempts if attempt.ends and not attempt.end)
        if event.type == "RUNNING" and "streaming" in run.traits and not own.ends:
            receipts.append(self._stream(event, run, own, actor))
        run.tidy()
        return _joined(receipts)

    def _mark(self, event: Event, run: Run) -> Mark | None:
        """Notes an event that begins or ends an attempt, unless it is a repeat."""
        if event.state and (event.is_timed or not run.ended):
            return run.mark(event.time, event.state, event.error)
        interval = self.streaming_interval
        streams_again = (
            event.type == "RUNNING"
            and (run.stream and run.stream.written and run.stream.is_new(event.time, interval))
            and (run.ended and event.time - run.ended >= interval)
        )
        return run.mark(event.time) if event.is_timed and (event.type == "START" or streams_again) else None

    def _end(self, event: Event, run: Run, attempt: Attempt, actor: Actor) -> Receipt:
        """Reports an attempt whose end has come."""
        is_first = not any(mark.reported for mark in run.marks)
        end = attempt.ends[0]
        end.reported = True
        gathered = run.during(attempt)
        news = self._effects(event, gathered).without(Effects(written=end.written))
        name = str(event.run_id) if is_first else f"{event.run_id}@{iso(end.time)}"
        if run.stream:
            run.stream.beats = 0
        if attempt.since and end.state == "SUCCESS" and event.parent and event.key:
            self.run_again.add(event.key)
        # A failure that arrives after a later success is history, and does not leave the outputs marked as failed.
        is_mended = any(mark.reported and mark.state == "SUCCESS" and mark.time > end.time for mark in run.marks)
        entries = (self.ledger.entries.get(asset_id) for asset_id in news.written if is_mended)
        failures = [(entry, entry.failed) for entry in entries if entry]
        receipt = self._settle(event, gathered, news, name, actor)
        for entry, failed in failures:
            entry.failed = failed
        return receipt

    def _add_late(
        self, event: Event, run: Run, attempt: Attempt, known: Effects | None, mark: Mark | None, actor: Actor
    ) -> Receipt:
        """Reports what an event adds to an attempt that has ended. `known` is None if it names nothing new."""
        end = attempt.end
        assert end
        if event.state == "SUCCESS" != end.state and event.time > end.time:
            return _REPEAT._replace(warnings=(f"the run is {end.state}, and with no new START this writes nothing",))
        if known is None or event.state not in (None, end.state):
            return _REPEAT
        gathered = run.during(attempt)
        news = self._effects(event, gathered).without(known)
        if not any(news):
            return _REPEAT
        if mark and mark.state == "SUCCESS":
            mark.written = set(news.written)
        parts = [*map(sorted, news), *([attempt.since] if attempt.since else [])]
        return self._settle(event, gathered, news, f"{event.run_id}@{digest(*parts).hex[:8]}", actor)

    def _stream(self, event: Event, run: Run, attempt: Attempt, actor: Actor) -> Receipt:
        stream = run.stream = run.stream or Stream()
        # Spark makes each micro-batch a run of its own, which has written nothing until its COMPLETE.
        if "spark" in run.traits and not stream.is_periodic(event.time, self.streaming_interval):
            stream.advance(event.time, set(), self.streaming_interval)
            return NOTHING
        gathered = run.during(attempt)
        if not (due := stream.advance(event.time, gathered.written(), self.streaming_interval)):
            return NOTHING
        run.last_streamed = event.time
        news = self._effects(event, gathered)._replace(written=due)
        return self._report(event, gathered, news, f"{event.run_id}@{iso(event.time)}", actor)

    def _effects(self, event: Event, gathered: Gathered) -> Effects:
        return Effects(set(self._sources(event, gathered)), gathered.written(), gathered.deleted())

    def _sources(self, event: Event, gathered: Gathered) -> dict[str, Json]:
        """The inputs that exist: what an ephemeral model read stands in for it."""
        sources: dict[str, Json] = {}
        for asset_id in sorted(gathered.inputs.keys() & gathered.ephemeral):
            for sibling in self.siblings.get((event.parent, asset_id), ()):
                sources |= sibling.sources or {}
        gone = gathered.ephemeral | gathered.deleted()
        return {asset_id: entry for asset_id, entry in (sources | gathered.inputs).items() if asset_id not in gone}

    def _settle(self, event: Event, gathered: Gathered, news: Effects, name: str, actor: Actor) -> Receipt:
        """Reports an attempt that has ended, and leaves what its relatives need to know of it."""
        receipt = self._report(event, gathered, news, name, actor)
        end = gathered.attempt.end
        if not end or end.state != "SUCCESS":
            return receipt
        if event.parent and event.key:
            noted: dict[str, Json | None] = dict.fromkeys(news.written - receipt.refused.keys() - self.too_large)
            if ephemeral := gathered.outputs.keys() & gathered.ephemeral:
                noted |= dict.fromkeys(ephemeral, self._sources(event, gathered))
            for asset_id, sources in noted.items():
                sibling = Sibling(event.parent, asset_id, event.key, gathered.started, end.time, sources)
                self.siblings.setdefault((event.parent, asset_id), []).append(sibling)
                self.new_siblings.append(sibling)
        return self._drop(news.deleted, event, actor, receipt)

    def _report(self, event: Event, gathered: Gathered, news: Effects, name: str, actor: Actor) -> Receipt:
        end = gathered.attempt.end or Mark(time=event.time, state="SUCCESS")
        writes = {
            asset_id
            for asset_id in news.written - self.too_large
            if end.state != "SUCCESS" or not self._is_repeat(event, gathered, end.time, asset_id)
        }
        sources = self._sources(event, gathered)
        # An input that was reported already is named again only as the source of a new output.
        read = [one for one in sources if one not in self.too_large and (writes or one in news.read)]
        report = _job(event).model_copy(
            update={
                "task_run_id": name,
                "state": end.state,
                "error_message": end.error or (event.error if event.state in (None, end.state) else None),
                "start_date": gathered.started,
                "end_date": end.time,
                "inputs": [_placeholder(sources[asset_id]) for asset_id in read],
                "outputs": [_declared(entry) for one, entry in gathered.outputs.items() if entry and one in writes],
            }
        )
        receipt = self.ledger.record(report, actor)
        if receipt.position and event.via and event.origin:
            namespace, run_id = event.origin
            self.ledger.lineage[-1]["relayed"] = {"namespace": namespace, "runId": run_id, "via": event.via}
        if receipt.position and event.parent and event.parent_run_id:
            self.parents[execution_key(event.namespace, event.parent_run_id)] = event.parent
        if writes != gathered.written():  # The graph also shows the outputs that are no write of this report.
            outputs = [Declaration(id=asset_id) for asset_id in gathered.written() - receipt.refused.keys()]
            self._link(report, outputs, actor)
        return receipt._replace(warnings=self._warn_of_size([*news.written, *news.deleted, *news.read]))

    def _warn_of_size(self, asset_ids: Iterable[str]) -> tuple[str, ...]:
        warnings = Warnings()
        for asset_id in sorted(self.too_large & set(asset_ids)):
            warnings.add(f"{asset_id} is left out: with it, the assets as stored are larger than limits.changeSize")
        return tuple(warnings.lines())

    def _is_repeat(self, event: Event, gathered: Gathered, ended: datetime, asset_id: str) -> bool:
        """Whether a child, the parent, or a sibling nested in time with this attempt has made this write already."""
        started, since = gathered.started, gathered.attempt.since
        if any(not since or since <= child.ended for child in self.siblings.get((event.key, asset_id), ())):
            return True
        parent = self.runs.get(event.parent) if event.parent else None
        parent_wrote = parent.ended if parent and parent.state == "SUCCESS" and asset_id in parent.outputs else None
        if parent_wrote and (not since or since <= parent_wrote):
            return True
        return "step" not in gathered.traits and any(
            other.run != event.key
            and (started, ended) != (other.started, other.ended)
            and (started <= other.started <= other.ended <= ended or other.started <= started <= ended <= other.ended)
            for other in self.siblings.get((event.parent, asset_id), ())
        )

    def _describe(self, event: Event, actor: Actor) -> Receipt:
        """A DatasetEvent or a JobEvent says how things are, not that anything was written."""
        if not self.ledger.first_time(fingerprint(event)):
            return _REPEAT
        refused: dict[str, Refused] = {}
        quiet = actor._replace(quiet=True, namespace=event.namespace)
        skipped = event.dropped | self.too_large
        outputs = [_declared(entry) for asset_id, entry in event.outputs.items() if asset_id not in skipped]
        inputs = [_placeholder(entry) for asset_id, entry in event.inputs.items() if asset_id not in self.too_large]
        for declared in (*outputs, *inputs):
            if declared.id not in self.ledger.entries or not event.flow_id:
                try:
                    self.ledger.put(declared.model_copy(update={"type": declared.type or EXTERNAL}), quiet)
                except Refused as refusal:
                    refused[declared.id] = refusal
        if event.flow_id:
            self._link(_job(event).model_copy(update={"inputs": inputs}), outputs, actor)
        warnings = self._warn_of_size([*event.outputs, *event.dropped, *event.inputs])
        return self._drop(event.dropped, event, actor, Receipt(None, refused, warnings=warnings))

    def _link(self, report: GuardedReport, outputs: list[Declaration], actor: Actor) -> None:
        entries = self.ledger.entries
        visible = [one for one in outputs if one.id in entries and actor.sees(entries[one.id].asset["namespace"])]
        self.ledger.link(report, report.model_copy(update={"outputs": visible}), {})

    def _drop(self, asset_ids: Set[str], event: Event, actor: Actor, receipt: Receipt) -> Receipt:
        for asset_id in sorted(asset_ids - self.too_large):
            try:
                self.ledger.delete(asset_id, actor._replace(namespace=event.namespace))
            except NotFound:
                pass
            except Refused as refusal:
                receipt.refused[asset_id] = refusal
        return receipt


def _no_room(side: str, count: int) -> str:
    most = f"a run keeps {MOST_DATASETS:,} inputs" if side == "inputs" else f"an event may name {MOST_DATASETS:,}"
    return f"{count:,} of the {side} are left out: {most}, within half of limits.changeSize"


def _joined(receipts: list[Receipt]) -> Receipt:
    """One receipt for an event that made several reports, or none."""
    return Receipt(
        max((receipt.position for receipt in receipts if receipt.position), default=None),
        {asset_id: refusal for receipt in receipts for asset_id, refusal in receipt.refused.items()},
        bool(receipts) and all(receipt.duplicate for receipt in receipts),
        tuple(warning for receipt in receipts for warning in receipt.warnings),
    )


def _job(event: Event) -> GuardedReport:
    return GuardedReport.model_construct(
        namespace=event.namespace,
        flow_id=event.flow_id,
        task_id=event.task_id,
        execution_id=event.parent_run_id,
        inputs=[],  # pydantic is slow to make a default.
        outputs=[],
    )


def _declared(entry: Any) -> Declaration:
    """It was validated when its event arrived."""
    return Declaration.model_construct(**entry)


def _placeholder(entry: Json) -> Declaration:
    return _declared(entry | {"type": None})
