"""Gathers the events of each run, and decides which of its outputs are writes."""

from collections.abc import Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from assetd.catalog.ledger import Actor, Ledger
from assetd.intake.events import Event
from assetd.model.assets import EXTERNAL, Declaration
from assetd.model.errors import Forbidden, NotFound, Refused
from assetd.model.reports import GuardedReport, Receipt, digest
from assetd.model.times import iso
from assetd.model.values import Json

_TERMINAL = {"COMPLETE": "SUCCESS", "FAIL": "FAILED", "ABORT": "KILLED"}
NOTHING = Receipt(None, {})
_REPEAT = Receipt(None, {}, duplicate=True)


class Run(BaseModel):
    """What is known of one runId, as it is stored between its events."""

    inputs: dict[str, Json] = {}
    outputs: dict[str, Json] = {}
    dropped: set[str] = set()
    ephemeral: set[str] = set()
    traits: set[str] = set()
    started: datetime
    ended: datetime | None = None
    last_streamed: datetime | None = None
    state: str | None = None

    def asset_ids(self) -> set[str]:
        return {*self.inputs, *self.outputs, *self.dropped}

    def gather(self, event: Event) -> None:
        for gathered, entries in ((self.inputs, event.inputs), (self.outputs, event.outputs)):
            for asset_id, entry in entries.items():
                earlier = gathered.get(asset_id) or entry
                given = {name: value for name, value in entry.items() if value is not None}
                gathered[asset_id] = earlier | given | {"metadata": earlier["metadata"] | entry["metadata"]}
        self.dropped |= event.dropped
        self.ephemeral |= event.ephemeral
        self.traits |= event.traits
        self.started = min(self.started, event.time)

    def deleted(self) -> set[str]:
        if "drops" in self.traits:
            return self.dropped | set(self.outputs)
        if "renames" in self.traits and self.outputs:
            return self.dropped | (self.inputs.keys() - self.outputs.keys())
        return set(self.dropped)

    def written(self) -> set[str]:
        return set() if "test" in self.traits else self.outputs.keys() - self.ephemeral - self.deleted()


class Effects(NamedTuple):
    read: Set[str] = frozenset()
    written: Set[str] = frozenset()
    deleted: Set[str] = frozenset()

    def without(self, known: "Effects") -> "Effects":
        return Effects(self.read - known.read, self.written - known.written, self.deleted - known.deleted)


class Sibling(NamedTuple):
    """An output of a finished run that has a parent."""

    parent: UUID
    asset_id: str
    run: UUID
    started: datetime
    ended: datetime
    sources: Json | None
    """For an ephemeral dbt model: its own inputs, which stand in for it."""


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
    changed: set[UUID] = field(default_factory=set)
    new_siblings: list[Sibling] = field(default_factory=list)

    def apply(self, event: Event, actor: Actor) -> Receipt:
        if event.flow_id and not actor.sees(event.namespace):
            raise Forbidden(f"this token may not report as a job of {event.namespace}. Set OPENLINEAGE_NAMESPACE")
        if event.parent == event.key or not actor.sees(event.parent_namespace):
            event.parent = None
        if event.key is None:
            return self._describe(event, actor)
        run = self.runs.setdefault(event.key, Run(started=event.time))
        if run.state:
            return self._add_late(event, run, actor)
        run.gather(event)
        self.changed.add(event.key)
        if event.type in _TERMINAL:
            run.state, run.ended = _TERMINAL[event.type], event.time
            return self._settle(event, run, self._effects(event, run), str(event.run_id), actor)
        if event.type == "RUNNING" and "streaming" in run.traits and run.written():
            if run.last_streamed and event.time - run.last_streamed < self.streaming_interval:
                return NOTHING
            run.last_streamed = event.time
            return self._report(event, run, self._effects(event, run), f"{event.run_id}@{iso(event.time)}", actor)
        return NOTHING

    def _add_late(self, event: Event, run: Run, actor: Actor) -> Receipt:
        assert event.key
        if _TERMINAL.get(event.type, run.state) != run.state:
            return _REPEAT
        known = self._effects(event, run)
        run.gather(event)
        news = self._effects(event, run).without(known)
        if not any(news):
            return _REPEAT
        self.changed.add(event.key)
        return self._settle(event, run, news, f"{event.run_id}@{digest(*map(sorted, news)).hex[:8]}", actor)

    def _effects(self, event: Event, run: Run) -> Effects:
        return Effects(set(self._sources(event, run)), run.written(), run.deleted())

    def _sources(self, event: Event, run: Run) -> dict[str, Json]:
        """The inputs that exist: what an ephemeral model read stands in for it."""
        sources: dict[str, Json] = {}
        for asset_id in sorted(run.inputs.keys() & run.ephemeral):
            for sibling in self.siblings.get((event.parent, asset_id), ()):
                sources |= sibling.sources or {}
        gone = run.ephemeral | run.deleted()
        return {asset_id: entry for asset_id, entry in (sources | run.inputs).items() if asset_id not in gone}

    def _settle(self, event: Event, run: Run, news: Effects, name: str, actor: Actor) -> Receipt:
        """Reports a run that has ended, and leaves what its relatives need to know of it."""
        receipt = self._report(event, run, news, name, actor)
        run.outputs = {asset_id: {} for asset_id in run.outputs}  # From here on only the ids are needed.
        if run.state != "SUCCESS":
            return receipt
        for asset_id in news.written - receipt.refused.keys():
            self._note(event, run, asset_id, None)
        for asset_id in run.outputs.keys() & run.ephemeral:
            self._note(event, run, asset_id, self._sources(event, run))
        return self._drop(news.deleted, event, actor, receipt)

    def _report(self, event: Event, run: Run, news: Effects, name: str, actor: Actor) -> Receipt:
        state = run.state or "SUCCESS"
        writes = {id for id in news.written if state != "SUCCESS" or not self._is_repeat(event, run, id)}
        sources = [_placeholder(entry) for entry in self._sources(event, run).values()]
        report = _job(event).model_copy(
            update={
                "task_run_id": name,
                "state": state,
                "start_date": run.started,
                "end_date": run.ended or event.time,
                # An input that was reported already is named again only as the source of a new output.
                "inputs": [source for source in sources if writes or source.id in news.read],
                "outputs": [_declared(entry) for asset_id, entry in run.outputs.items() if asset_id in writes],
            }
        )
        receipt = self.ledger.record(report, actor)
        if writes != run.written():  # The graph also shows the outputs that are no write of this report.
            outputs = [Declaration(id=asset_id) for asset_id in run.written() - receipt.refused.keys()]
            self._link(report, outputs, actor)
        return receipt

    def _is_repeat(self, event: Event, run: Run, asset_id: str) -> bool:
        """Whether a child, the parent, or a sibling nested in time with this run has made this write already."""
        if self.siblings.get((event.key, asset_id)):
            return True
        parent = self.runs.get(event.parent) if event.parent else None
        if parent and parent.state == "SUCCESS" and asset_id in parent.outputs:
            return True
        started, ended = run.started, run.ended or event.time
        return "step" not in run.traits and any(
            (started, ended) != (other.started, other.ended)
            and (started <= other.started <= other.ended <= ended or other.started <= started <= ended <= other.ended)
            for other in self.siblings.get((event.parent, asset_id), ())
        )

    def _note(self, event: Event, run: Run, asset_id: str, sources: Json | None) -> None:
        if event.parent and event.key and run.ended:
            sibling = Sibling(event.parent, asset_id, event.key, run.started, run.ended, sources)
            self.siblings.setdefault((event.parent, asset_id), []).append(sibling)
            self.new_siblings.append(sibling)

    def _describe(self, event: Event, actor: Actor) -> Receipt:
        """A DatasetEvent or a JobEvent says how things are, not that anything was written."""
        if not self.ledger.first_time(fingerprint(event)):
            return _REPEAT
        refused: dict[str, Refused] = {}
        quiet = actor._replace(quiet=True, namespace=event.namespace)
        outputs = [_declared(entry) for asset_id, entry in event.outputs.items() if asset_id not in event.dropped]
        inputs = [_placeholder(entry) for entry in event.inputs.values()]
        for declared in (*outputs, *inputs):
            if declared.id not in self.ledger.entries or not event.flow_id:
                try:
                    self.ledger.put(declared.model_copy(update={"type": declared.type or EXTERNAL}), quiet)
                except Refused as refusal:
                    refused[declared.id] = refusal
        if event.flow_id:
            self._link(_job(event).model_copy(update={"inputs": inputs}), outputs, actor)
        return self._drop(event.dropped, event, actor, Receipt(None, refused))

    def _link(self, report: GuardedReport, outputs: list[Declaration], actor: Actor) -> None:
        entries = self.ledger.entries
        visible = [one for one in outputs if one.id in entries and actor.sees(entries[one.id].asset["namespace"])]
        self.ledger.link(report, report.model_copy(update={"outputs": visible}), {})

    def _drop(self, asset_ids: Set[str], event: Event, actor: Actor, receipt: Receipt) -> Receipt:
        for asset_id in sorted(asset_ids):
            try:
                self.ledger.delete(asset_id, actor._replace(namespace=event.namespace))
            except NotFound:
                pass
            except Refused as refusal:
                receipt.refused[asset_id] = refusal
        return receipt


def _job(event: Event) -> GuardedReport:
    return GuardedReport.model_construct(
        namespace=event.namespace,
        flow_id=event.flow_id,
        task_id=event.task_id,
        execution_id=event.parent_run_id,
        error_message=event.error,
    )


def _declared(entry: Any) -> Declaration:
    """It was validated when its event arrived."""
    return Declaration.model_construct(**entry)


def _placeholder(entry: Json) -> Declaration:
    return _declared(entry | {"type": None})
