"""Gathers the events of each run, and decides which of its outputs are writes."""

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


class Run(BaseModel):
    """What is known of one runId, as it is stored between its events."""

    inputs: dict[str, Json] = {}
    outputs: dict[str, Json] = {}
    dropped: set[str] = set()
    ephemeral: set[str] = set()
    traits: set[str] = set()
    started: datetime | None = None
    last_streamed: datetime | None = None
    state: str | None = None

    def asset_ids(self) -> set[str]:
        return {*self.inputs, *self.outputs, *self.dropped}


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
        if not actor.sees(event.parent_namespace):
            event.parent = None
        if event.key is None:
            return self._describe(event, actor)
        run = self.runs.setdefault(event.key, Run())
        self.changed.add(event.key)
        if run.state:
            return self._add_late(event, run, actor)
        self._gather(event, run)
        if event.type in _TERMINAL:
            run.state = _TERMINAL[event.type]
            receipt = self._report(event, run, set(run.outputs), run.dropped, str(event.run_id), actor)
            run.outputs = {asset_id: {} for asset_id in run.outputs}
            return receipt
        if event.type == "RUNNING" and "streaming" in run.traits and run.outputs:
            if run.last_streamed and event.time < run.last_streamed + self.streaming_interval:
                return NOTHING
            run.last_streamed = event.time
            return self._report(event, run, set(run.outputs), set(), f"{event.run_id}@{iso(event.time)}", actor)
        return NOTHING

    def _gather(self, event: Event, run: Run) -> None:
        for gathered, entries in ((run.inputs, event.inputs), (run.outputs, event.outputs)):
            for asset_id, entry in entries.items():
                earlier = gathered.get(asset_id) or entry
                given = {name: value for name, value in entry.items() if value is not None}
                gathered[asset_id] = earlier | given | {"metadata": earlier["metadata"] | entry["metadata"]}
        run.dropped |= event.dropped
        run.ephemeral |= event.ephemeral
        run.traits |= event.traits
        run.started = min(run.started or event.time, event.time)

    def _add_late(self, event: Event, run: Run, actor: Actor) -> Receipt:
        inputs, outputs = event.inputs.keys() - run.inputs.keys(), event.outputs.keys() - run.outputs.keys()
        dropped = event.dropped - run.dropped
        if not (inputs or outputs or dropped):
            return Receipt(None, {}, duplicate=True)
        self._gather(event, run)
        name = f"{event.run_id}@{digest(sorted(inputs), sorted(outputs)).hex[:8]}"
        return self._report(event, run, outputs, dropped, name, actor, inputs)

    def _report(
        self,
        event: Event,
        run: Run,
        outputs: set[str],
        dropped: set[str],
        name: str,
        actor: Actor,
        new_inputs: set[str] | None = None,
    ) -> Receipt:
        inputs = self._real_inputs(event, run)
        succeeded = run.state in (None, "SUCCESS")
        if "drops" in run.traits:
            dropped = dropped | outputs
        elif "renames" in run.traits and outputs:
            dropped = dropped | (inputs.keys() - outputs)
        if succeeded and run.state:
            for asset_id in outputs & run.ephemeral:
                self._note(event, run, asset_id, inputs)
        outputs = set() if "test" in run.traits else outputs - run.ephemeral - run.dropped - dropped
        repeated = {asset_id for asset_id in outputs if succeeded and self._is_repeat(event, run, asset_id)}
        # Inputs that were reported already are named again only as the sources of new outputs.
        read = [id for id in inputs if id not in dropped and (new_inputs is None or id in new_inputs or outputs)]
        report = _job(event).model_copy(
            update={
                "task_run_id": name,
                "state": run.state or "SUCCESS",
                "start_date": run.started,
                "inputs": [_placeholder(inputs[asset_id]) for asset_id in read],
                "outputs": [_declared(entry) for id, entry in run.outputs.items() if id in outputs - repeated],
            }
        )
        receipt = self.ledger.record(report, actor)
        if unwritten := (run.outputs.keys() - run.dropped - dropped if new_inputs else repeated):
            self._link(report, [Declaration(id=asset_id) for asset_id in unwritten], actor)
        if succeeded and run.state:
            for asset_id in outputs - receipt.refused.keys():
                self._note(event, run, asset_id, None)
        return self._drop(dropped if succeeded else set(), event, actor, receipt)

    def _real_inputs(self, event: Event, run: Run) -> dict[str, Json]:
        inputs: dict[str, Json] = {}
        for asset_id, entry in run.inputs.items():
            if asset_id not in run.ephemeral:
                inputs[asset_id] = entry
            for sibling in self.siblings.get((event.parent, asset_id), ()) if asset_id in run.ephemeral else ():
                inputs = (sibling.sources or {}) | inputs
        return inputs

    def _is_repeat(self, event: Event, run: Run, asset_id: str) -> bool:
        """Whether a child, the parent, or a sibling nested in time with this run has made this write already."""
        parent = self.runs.get(event.parent) if event.parent else None
        if self.siblings.get((event.key, asset_id)) or (
            parent and parent.state == "SUCCESS" and asset_id in parent.outputs
        ):
            return True
        started, ended = run.started or event.time, event.time
        return "step" not in run.traits and any(
            (started, ended) != (other.started, other.ended)
            and (started <= other.started <= other.ended <= ended or other.started <= started <= ended <= other.ended)
            for other in self.siblings.get((event.parent, asset_id), ())
        )

    def _note(self, event: Event, run: Run, asset_id: str, sources: Json | None) -> None:
        if event.parent and event.key:
            sibling = Sibling(event.parent, asset_id, event.key, run.started or event.time, event.time, sources)
            self.siblings.setdefault((event.parent, asset_id), []).append(sibling)
            self.new_siblings.append(sibling)

    def _describe(self, event: Event, actor: Actor) -> Receipt:
        """A DatasetEvent or a JobEvent says how things are, not that anything was written."""
        if not self.ledger.first_time(fingerprint(event)):
            return Receipt(None, {}, duplicate=True)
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

    def _drop(self, asset_ids: set[str], event: Event, actor: Actor, receipt: Receipt) -> Receipt:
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
        end_date=event.time,
        error_message=event.error,
    )


def _declared(entry: Any) -> Declaration:
    """It was validated when its event arrived."""
    return Declaration.model_construct(**entry)


def _placeholder(entry: Json) -> Declaration:
    return _declared(entry | {"type": None})
