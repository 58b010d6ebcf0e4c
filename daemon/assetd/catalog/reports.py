"""Applies a report to a ledger: its reads, writes, failures and checks, its links and its lineage event."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from assetd.catalog.checks import record_checks, record_failure
from assetd.catalog.ledger import Ledger
from assetd.catalog.rights import check_scope
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Asset, Declaration
from assetd.model.checks import DataCheck
from assetd.model.errors import Forbidden, Refused
from assetd.model.links import Job
from assetd.model.partitions import read_partitions
from assetd.model.problems import Warnings
from assetd.model.reports import WRITING_STATES, Findings, Receipt, Report, ReportWithWarnings
from assetd.model.runs import TaskRunRef
from assetd.model.schemas import Layout
from assetd.model.times import iso

FinalState = Callable[[dict[str, Refused]], str]

_NO_FINDINGS = Findings()
_LONGEST_ERROR = 2000
_REFUSED_BEFORE = "this report was applied before, and part of it was refused or left out then. See the daemon's log"


def record(
    ledger: Ledger,
    report: Report,
    actor: Actor,
    findings: Findings = _NO_FINDINGS,
    final_state: FinalState | None = None,
) -> Receipt:
    """Applies a report. `final_state` lets refused writes change the state that its lineage event shows."""
    if not actor.sees(report.namespace):
        raise Forbidden(f"this token may not report as a flow of {report.namespace}")
    if report.fingerprint in ledger.seen:
        warnings = (_REFUSED_BEFORE,) if report.refusal_mark in ledger.seen else ()
        return Receipt(None, {}, duplicate=True, warnings=warnings)
    receipt = _Recording(ledger, report, actor, findings).apply(final_state)
    if (receipt.refused or receipt.warnings) and (mark := report.refusal_mark):
        ledger.first_time(mark)
    return receipt


def last_outputs(ledger: Ledger, job: Job) -> list[Declaration]:
    """The assets that a job last wrote, as far as they are still there."""
    ids = dict.fromkeys(map(ledger.names.resolve, ledger.links.last_outputs.get(job, ())))
    return [Declaration.model_construct(id=one) for one in ids if one in ledger.entries]


class _Recording:
    def __init__(self, ledger: Ledger, report: Report, actor: Actor, findings: Findings) -> None:
        self._ledger = ledger
        self._report = report
        self._findings = findings
        self._job = report.job
        self._succeeded = report.state in WRITING_STATES
        error = report.error_message[:_LONGEST_ERROR] if report.error_message and not self._succeeded else None
        self._run = TaskRunRef(
            *self._job, report.execution_id, report.task_run_id, report.state, findings.within, error
        )
        self._actor = actor._replace(namespace=report.namespace, run=self._run)
        self._given = (*findings.emitted, report)
        self._bundles = ledger.names.bundles(self._given)
        self._inputs = _combined([declared for bundle in self._bundles for declared in bundle.inputs])
        self._outputs = _combined([declared for bundle in self._bundles for declared in bundle.outputs])
        if report.defaults:
            self._inputs = {id: self._with_defaults(declared) for id, declared in self._inputs.items()}
            self._outputs = {id: self._with_defaults(declared) for id, declared in self._outputs.items()}
        self._partitions: dict[str, list[str]] = {}
        self._written_at: dict[str, int] = {}
        self._refused: dict[str, Refused] = {}
        """The inputs and outputs that were refused."""
        self._refused_beside: dict[str, Refused] = {}
        """The assets of which only a schema, a check or a failure was."""
        self._warnings = Warnings()

    def apply(self, final_state: FinalState | None) -> Receipt:
        ledger, report = self._ledger, self._report
        for declared in self._outputs.values() if self._succeeded else ():
            ledger.require_type(declared)
        if report.fingerprint:
            ledger.first_time(report.fingerprint)
        layouts = self._layouts() if self._succeeded else {}
        for asset_id in self._inputs | self._outputs:
            try:
                self._use(asset_id, layouts.get(asset_id))
            except Refused as refusal:
                self._refused[asset_id] = refusal.with_traceback(None)
        if layouts:
            self._view({asset_id: layout for asset_id, layout in layouts.items() if asset_id not in self._outputs})
        if not self._findings.is_history:
            self._note_end()
            self._check()
        refused = self._refused_beside | self._refused
        if final_state:
            self._run.state = final_state(refused)
        if not self._findings.is_linked:
            sources = (one for id in layouts.keys() & self._outputs for one in layouts[id].source_assets())
            self._link([*self._findings.triggered_by, *sources])
        position = self._record_lineage()
        warnings = report.warnings if type(report) is ReportWithWarnings else ()
        return Receipt(position, self._as_given(refused), False, (*warnings, *self._warnings))

    def _with_defaults(self, declared: Declaration) -> Declaration:
        """The declaration with the report's defaults, if its asset is new. A written placeholder gets the type."""
        if not self._report.defaults:
            return declared
        entry, read = self._ledger.entries.get(declared.id), self._inputs.get(declared.id, declared)
        filled = {"type": declared.type or read.type or self._report.defaults.type}
        if entry:
            is_placeholder = entry.asset["type"] == EXTERNAL and not entry.writes
            return declared.model_copy(update=filled) if is_placeholder and declared.id in self._outputs else declared
        if "namespace" not in declared.model_fields_set and (one := read.namespace or self._report.defaults.namespace):
            filled["namespace"] = one
        return declared.model_copy(update=filled)

    def _layouts(self) -> dict[str, Layout]:
        layouts = dict(self._findings.layouts)
        for bundle in self._bundles:
            for schema in bundle.schemas:
                layouts[self._ledger.names.resolve(schema.asset)] = schema.layout()
        return layouts

    def _use(self, asset_id: str, layout: Layout | None) -> None:
        """Reads or writes one of the report's assets, or notes that it was not written."""
        ledger, output = self._ledger, self._outputs.get(asset_id)
        if output and self._succeeded:
            return self._write(output, layout)
        if asset_id in self._inputs:
            ledger.read(self._inputs[asset_id], self._actor, retype=self._succeeded)
        if output and self._report.state == "FAILED" and not self._findings.is_history:
            ledger.require_right(ledger.entries.get(asset_id), output.namespace, self._actor)
            record_failure(ledger, output, self._keys_of(output), self._actor)
        elif output:
            check_scope(entry := ledger.entries.get(asset_id), output.namespace, self._actor)
            if entry and not self._findings.is_history:
                entry.failed = ledger.now
                ledger.touched.add(asset_id)
        return None

    def _keys_of(self, output: Declaration) -> Sequence[str]:
        if output.partition is None:
            return ()
        self._partitions[output.id], problem = read_partitions(output.partition)
        if problem:
            self._warnings.add(f"a partition of {output.id} is left out: {problem}")
        return self._partitions[output.id]

    def _write(self, declared: Declaration, layout: Layout | None) -> None:
        ledger = self._ledger
        write = ledger.merge(declared, self._actor)
        write.partitions, self._written_at[declared.id] = self._keys_of(declared), write.position
        ledger.outcomes.note_write(ledger.entries[declared.id], write, self._run)
        if layout and (change := ledger.schemas.write(declared.id, layout, self._job, ledger.lineage_position + 1)):
            event = ledger.emit("SCHEMA_CHANGED", write.asset, self._actor)
            event.schema_change, event.unchanged, event.partitions = change, list(declared.metadata), write.partitions

    def _view(self, layouts: Mapping[str, Layout]) -> None:
        """Takes the schemas that the report gives for assets that it does not write."""
        ledger, warn = self._ledger, self._warnings.add
        for asset_id, layout in layouts.items():
            try:
                if asset_id not in ledger.entries:
                    warn(f"the schema of {asset_id} is left out: there is no such asset. List it in outputs")
                elif not ledger.view(asset_id, layout, self._job, self._actor) and asset_id not in self._inputs:
                    warn(f"the schema of {asset_id} is left out: only a write changes the last write's columns")
            except Forbidden as refusal:
                self._refused_beside[asset_id] = refusal.with_traceback(None)

    def _note_end(self) -> None:
        """Notes how the job has ended. A run that names no output fails, or clears, those that its job last wrote."""
        ledger, findings, has_failed = self._ledger, self._findings, self._report.state == "FAILED"
        if not findings.is_ours and (has_failed or self._succeeded):
            ledger.links.note_run(self._job).failure = [ledger.time, self._run.stored()] if has_failed else []
        if self._written_at:
            ledger.links.note_outputs(self._job, self._written_at)
        if self._outputs or findings.has_outputs:
            return
        for last in last_outputs(ledger, self._job) if self._succeeded else ():
            with suppress(Forbidden):
                ledger.require_right(ledger.entries[last.id], None, self._actor)
                ledger.outcomes.note_recovery(last.id, ledger.event_position, self._run)
        if has_failed:
            for last in last_outputs(ledger, self._job):
                declared = last.model_copy(update={"partition": findings.partition_in(ledger.entries[last.id].asset)})
                try:
                    ledger.require_right(ledger.entries[declared.id], None, self._actor)
                    record_failure(ledger, declared, self._keys_of(declared), self._actor)
                except Forbidden as refusal:
                    if self._actor.sees(ledger.entries[declared.id].asset["namespace"]):
                        self._refused_beside[declared.id] = refusal.with_traceback(None)

    def _check(self) -> None:
        by_asset: dict[str, list[DataCheck]] = {}
        for bundle in self._bundles:
            for check in bundle.checks:
                by_asset.setdefault(self._ledger.names.resolve(check.asset), []).append(check)
        for asset_id, checks in by_asset.items():
            if asset_id in self._refused:  # They tell of data that the asset has not got.
                continue
            declared = self._outputs.get(asset_id) or self._with_defaults(Declaration.model_construct(id=asset_id))
            try:
                record_checks(self._ledger, declared, checks, self._written_at.get(asset_id), self._actor)
            except Forbidden as refusal:
                self._refused_beside[asset_id] = refusal.with_traceback(None)

    def _as_given(self, refused: dict[str, Refused]) -> dict[str, Refused]:
        """The refusals under the names that the report used. Its sender may not know, or may not learn, the ids."""
        if not (refused and self._ledger.names.known):
            return refused
        ids = {key: self._ledger.names.resolve(key) for bundle in self._given for key in bundle.asset_ids()}
        ids |= {asset_id: asset_id for asset_id in refused.keys() - ids.values()}
        return {key: refused[asset_id] for key, asset_id in ids.items() if asset_id in refused}

    def _record_lineage(self) -> int | None:
        """Records the USED events and the lineage event. A refused write counts as a use and no more."""
        ledger, report, inputs, outputs = self._ledger, self._report, self._inputs, self._outputs
        used: dict[str, Asset] = {}
        for asset_id, declared in (inputs | outputs).items():
            if entry := ledger.entries.get(asset_id):
                if asset_id in inputs or self._actor.sees(entry.asset["namespace"]):
                    used[asset_id] = entry.asset
            elif asset_id not in self._refused:
                used[asset_id] = ledger.merged(None, declared, None)
        if not used:
            return None
        ledger.lineage_position += 1
        for asset_id, asset in used.items():
            event = ledger.emit("USED", asset, self._actor)
            event.lineage, event.output = ledger.lineage_position, asset_id in outputs
        written: dict[str, Any] = {id: used[id] for id in outputs if id in used and id not in self._refused}
        for asset_id, keys in self._partitions.items():
            if keys and asset_id in written:
                written[asset_id] = written[asset_id] | {"partitions": keys}
        end = iso(report.end_date) if report.end_date else ledger.time
        ledger.lineage.append(  # A usage is read from the keys before errorMessage, so their order matters.
            {
                "position": ledger.lineage_position,
                "tenantId": ledger.tenant,
                "namespace": report.namespace,
                "flowId": report.flow_id,
                "flowRevision": report.flow_revision,
                "executionId": report.execution_id,
                "taskId": report.task_id,
                "taskRunId": report.task_run_id,
                "state": self._run.state,
                "errorMessage": report.error_message,
                "startDate": iso(report.start_date) if report.start_date else end,
                "endDate": end,
                "inputs": [used[asset_id] for asset_id in inputs if asset_id in used],
                "outputs": list(written.values()),
                "timestamp": ledger.time,
            }
        )
        return ledger.lineage_position

    def _link(self, others: Sequence[str]) -> None:
        """Joins each bundle's inputs to those of its outputs that were not refused.

        All of the outputs are also fed by `others`, and by what the task or an earlier one has read without writing.
        """
        ledger, report, job, bundles = self._ledger, self._report, self._job, self._bundles
        revision, entries = report.flow_revision or 0, ledger.entries
        ledger.links.note_run(job, revision if self._succeeded else 0)
        only_read: list[str] = []
        all_written: dict[str, str | None] = {}
        for bundle in bundles:
            read = [one.id for one in bundle.inputs if one.id in entries]
            written = {
                one.id: entries[one.id].asset["created"]
                for one in bundle.outputs
                if one.id in entries and one.id not in self._refused
            }
            ledger.links.join(job, read, written, revision)
            all_written |= written
            if not bundle.outputs:
                only_read += read
        earlier: Collection[str] = ()
        if execution := report.execution:
            if all_written:
                earlier = ledger.links.pass_reads_on(execution)
            elif only_read and not any(bundle.outputs for bundle in bundles):
                ledger.links.keep_reads(execution, report.task_id, only_read)
        if all_written and (others or only_read or earlier):
            joined = {one.id for bundle in bundles if bundle.outputs for one in bundle.inputs}
            feeding = {*only_read, *earlier, *(ledger.names.resolve(one) for one in others if ledger.has(one))}
            if feeding := feeding - joined - all_written.keys():
                ledger.links.join(job, feeding, all_written, revision)


def _combined(declarations: list[Declaration]) -> dict[str, Declaration]:
    """The declarations by id. Those of one id are merged, so that it is written once."""
    if len(each_once := {declared.id: declared for declared in declarations}) == len(declarations):
        return each_once
    by_id: dict[str, list[Declaration]] = {}
    for declared in declarations:
        by_id.setdefault(declared.id, []).append(declared)
    return {asset_id: same[0] if len(same) == 1 else Declaration.merged(same) for asset_id, same in by_id.items()}
