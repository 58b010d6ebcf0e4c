"""The merge rules. A ledger holds the assets that one transaction touches, and collects what happens to them."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID

from assetd.catalog.links import Links
from assetd.catalog.names import Names
from assetd.catalog.rights import AllowedNamespaces, check_right, check_scope
from assetd.catalog.schemas import Schemas
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Asset, Declaration, Lock, StoredAsset
from assetd.model.errors import BadInput, Exists, Forbidden, Locked, NotFound, Refused
from assetd.model.events import AssetEvent, Cause, Kind
from assetd.model.links import Job
from assetd.model.problems import Warnings
from assetd.model.reports import WRITING_STATES, Bundle, Findings, Receipt, Report, ReportWithWarnings
from assetd.model.schemas import Layout
from assetd.model.times import iso
from assetd.model.values import Json, dumps

_NO_FINDINGS = Findings()
_MOST_CACHED = 5000
"""How many small assets a ledger keeps as JSON, which is needed for each of their events."""


class LedgerFull(Exception):
    """The ledger's events are more than one transaction may hold, and all of it must be thrown away."""


@dataclass
class Ledger:
    """The assets of one transaction, and the changes to them. A method that raises an AssetdError changes nothing.

    Its public methods take an alias wherever they take an id.
    """

    now: datetime
    tenant: str
    allowed_namespaces: AllowedNamespaces
    entries: dict[str, StoredAsset]
    seen: set[UUID]
    """The fingerprints of the reports that are known to have been applied."""
    event_position: int
    lineage_position: int
    bytes_left: int
    """The bytes left for assets. Each event holds one in full, so a small report can make a large transaction."""

    names: Names = field(default_factory=Names)
    schemas: Schemas = field(default_factory=Schemas)
    links: Links = field(default_factory=Links)
    events: list[AssetEvent] = field(default_factory=list)
    lineage: list[Json] = field(default_factory=list)
    received: dict[int, bool] = field(default_factory=dict)
    """For the position of each lineage event that sums up an OpenLineage run: whether its own event is kept."""
    receipts: list[UUID] = field(default_factory=list)
    touched: set[str] = field(default_factory=set)
    deleted: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._time = iso(self.now)
        self._cause = Cause(self.now)
        self._encoded: dict[int, str] = {}

    def json(self, asset: Asset) -> str:
        """The asset as JSON. It must be one that the ledger keeps, since the text is cached by its identity."""
        if (text := self._encoded.get(id(asset))) is None:
            text = dumps(asset)
            if len(self._encoded) < _MOST_CACHED and len(text) < 2000:
                self._encoded[id(asset)] = text
        return text

    def record(
        self,
        report: Report,
        actor: Actor,
        findings: Findings = _NO_FINDINGS,
        final_state: Callable[[dict[str, Refused]], str] | None = None,
    ) -> Receipt:
        """Applies a report. `final_state` lets refused writes change the state that its lineage event shows."""
        if not actor.sees(report.namespace):
            raise Forbidden(f"this token may not report as a flow of {report.namespace}")
        fingerprint = report.fingerprint
        if fingerprint in self.seen:
            return Receipt(None, {}, duplicate=True)
        actor = actor._replace(namespace=report.namespace)
        given = (*findings.emitted, report)
        bundles, succeeded = self.names.bundles(given), report.state in WRITING_STATES
        inputs = _combined([declared for bundle in bundles for declared in bundle.inputs])
        outputs = _combined([declared for bundle in bundles for declared in bundle.outputs])
        writes = outputs if succeeded else {}
        for declared in writes.values():
            self._require_type(declared)
        if fingerprint:
            self.first_time(fingerprint)

        layouts = self._layouts(bundles, findings) if succeeded else {}
        job = Job(report.namespace, report.flow_id, report.task_id)
        refused: dict[str, Refused] = {}
        for asset_id, declared in (inputs | outputs).items():
            try:
                if asset_id in writes:
                    asset = self._write(declared, actor)
                    if asset_id in layouts:
                        self._write_columns(asset, declared, layouts[asset_id], job, actor)
                    continue
                if asset_id in inputs:
                    self._read(inputs[asset_id], actor, retype=succeeded)
                if asset_id in outputs:
                    self._mark_failed(declared, actor)
            except Refused as refusal:
                refused[asset_id] = refusal.with_traceback(None)
        warnings = report.warnings if type(report) is ReportWithWarnings else ()
        all_refused, feeding = refused, findings.triggered_by
        if layouts:
            unwritten = {asset_id: layout for asset_id, layout in layouts.items() if asset_id not in writes}
            refused_views, left_out = self._view_all(unwritten, inputs, job, actor)
            all_refused, warnings = refused_views | refused, (*warnings, *left_out)
            feeding = [*feeding, *(one for id in layouts.keys() & writes for one in layouts[id].source_assets())]
        state = final_state(all_refused) if final_state else report.state
        if not findings.is_linked:
            self._link(report, job, bundles, refused, feeding)
        position = self._record_lineage(report, state, inputs, outputs, refused, actor)
        return Receipt(position, self._as_given(all_refused, given), False, warnings)

    def first_time(self, fingerprint: UUID) -> bool:
        """Notes a report's fingerprint, and says whether it is new."""
        if fingerprint in self.seen:
            return False
        self.seen.add(fingerprint)
        self.receipts.append(fingerprint)
        return True

    def create(self, declared: Declaration, actor: Actor) -> Asset:
        if self.has(declared.id):
            raise Exists(f"the asset {declared.id} exists already")
        return self.put(declared, actor)

    def put(self, declared: Declaration, actor: Actor) -> Asset:
        """Creates or updates an asset directly, without a report. A null removes a metadata key."""
        declared = self.names.declared(declared)
        self._require_type(declared)
        return self._write(declared, actor, remove_nulls=True)

    def view(self, asset_id: str, layout: Layout, job: Job, actor: Actor) -> bool:
        """Takes columns that no write gives, and says whether they are now the asset's. A write's columns win."""
        entry = self.entries[self.names.resolve(asset_id)]
        self.require_right(entry, None, actor)
        return self.schemas.view(entry.asset["id"], layout, job, self.lineage_position + 1)

    def delete(self, asset_id: str, actor: Actor) -> Asset:
        entry = self.find(asset_id, actor)
        self._authorise(entry, None, actor)
        asset_id = entry.asset["id"]
        del self.entries[asset_id]
        self.links.remove(asset_id)
        self.schemas.end(asset_id, self.lineage_position + 1)
        self.touched.discard(asset_id)
        self.deleted[asset_id] = self.names.orphans[asset_id] = entry.asset["namespace"]
        self._emit("DELETED", entry.asset, actor)
        return entry.asset

    def lock(self, asset_id: str, ttl: timedelta, actor: Actor) -> Lock:
        assert actor.owner
        entry = self.find(asset_id, actor)
        self._authorise(entry, None, actor)
        entry.lock = Lock(actor.owner, self.now + ttl, ttl)
        self.touched.add(entry.asset["id"])
        return entry.lock

    def unlock(self, asset_id: str, actor: Actor, *, anyones: bool) -> bool:
        """Releases the actor's lock, or with `anyones` any lock, and says whether there was one to release."""
        entry = self.find(asset_id, actor)
        if not entry.lock or entry.lock.until <= self.now or not (anyones or entry.lock.owner == actor.owner):
            return False
        entry.lock = None
        self.touched.add(entry.asset["id"])
        return True

    def find(self, asset_id: str, actor: Actor) -> StoredAsset:
        """The stored asset. Raises NotFound if there is none, or if the actor may not see it."""
        entry = self.entries.get(self.names.resolve(asset_id))
        if not entry or not actor.sees(entry.asset["namespace"]):
            raise NotFound(f"there is no asset {asset_id}")
        return entry

    def has(self, asset_id: str) -> bool:
        return self.names.resolve(asset_id) in self.entries

    def require_right(self, entry: StoredAsset | None, namespace: str | None, actor: Actor) -> None:
        """Raises Forbidden unless the actor may write the asset, and in that namespace. A lock does not count."""
        check_right(entry, namespace, actor, self.allowed_namespaces)

    def _layouts(self, bundles: Sequence[Bundle], findings: Findings) -> dict[str, Layout]:
        layouts = dict(findings.layouts)
        for bundle in bundles:
            for schema in bundle.schemas:
                layouts[self.names.resolve(schema.asset)] = schema.layout()
        return layouts

    def _as_given(self, refused: dict[str, Refused], bundles: Sequence[Bundle]) -> dict[str, Refused]:
        """The refusals under the names that the report used. Its sender may not know, or may not learn, the ids."""
        if not (refused and self.names.known):
            return refused
        ids = {key: self.names.resolve(key) for bundle in bundles for key in bundle.asset_ids()}
        return {key: refused[asset_id] for key, asset_id in ids.items() if asset_id in refused}

    def _view_all(
        self, layouts: Mapping[str, Layout], inputs: Container[str], job: Job, actor: Actor
    ) -> tuple[dict[str, Refused], tuple[str, ...]]:
        """Takes the schemas that a report gives for assets that it does not write. Gives refusals and warnings."""
        refused: dict[str, Refused] = {}
        warnings = Warnings()
        for asset_id, layout in layouts.items():
            try:
                if asset_id not in self.entries:
                    warnings.add(f"the schema of {asset_id} is left out: there is no such asset. List it in outputs")
                elif not self.view(asset_id, layout, job, actor) and asset_id not in inputs:
                    warnings.add(f"the schema of {asset_id} is left out: only a write changes the last write's columns")
            except Forbidden as refusal:
                refused[asset_id] = refusal.with_traceback(None)
        return refused, tuple(warnings)

    def _require_type(self, declared: Declaration) -> None:
        if not declared.type and declared.id not in self.entries:
            raise BadInput(f"{declared.id} is new and has no type. Add one, such as io.kestra.plugin.ee.assets.Table")

    def _read(self, declared: Declaration, actor: Actor, *, retype: bool) -> None:
        """Applies an input: creates an unknown asset, or with `retype` gives a known one the declared type."""
        entry = self.entries.get(declared.id)
        if not entry:
            # An explicit null keeps the placeholder Global.
            namespace = declared.namespace if "namespace" in declared.model_fields_set else actor.namespace
            self._write(declared.model_copy(update={"namespace": namespace}), actor)
        elif retype and declared.type not in (None, EXTERNAL, entry.asset["type"]):
            self._write(Declaration(id=declared.id, type=declared.type), actor)

    def _mark_failed(self, declared: Declaration, actor: Actor) -> None:
        """Notes that a task run that was to write the asset has failed."""
        entry = self.entries.get(declared.id)
        check_scope(entry, declared.namespace, actor)
        if entry:
            entry.failed = self.now
            self.touched.add(declared.id)

    def _write(self, declared: Declaration, actor: Actor, *, remove_nulls: bool = False) -> Asset:
        """Merges a declaration into its asset, renews any lock on it, and emits its events."""
        entry = self.entries.get(declared.id)
        self._authorise(entry, declared.namespace, actor)
        if not entry and self.names.orphans:
            self.names.take_id(declared.id, actor)
        old = entry.asset if entry else None
        asset = self._merged(old, declared, self._time)
        if remove_nulls:
            removed = {key for key, value in declared.metadata.items() if value is None}
            asset["metadata"] = {key: value for key, value in asset["metadata"].items() if key not in removed}
        lock = entry.lock if entry and entry.lock and entry.lock.until > self.now else None
        self.entries[declared.id] = StoredAsset(asset, lock and lock._replace(until=self.now + lock.ttl))
        self.touched.add(declared.id)
        event = self._emit("UPDATED" if old else "CREATED", asset, actor)
        if old:
            event.changed = [key for key, new in declared.metadata.items() if _differs(old["metadata"].get(key), new)]
            if len(event.changed) < len(declared.metadata):
                changed = set(event.changed)
                event.unchanged = [key for key in declared.metadata if key not in changed]
        return asset

    def _write_columns(self, asset: Asset, declared: Declaration, layout: Layout, job: Job, actor: Actor) -> None:
        if change := self.schemas.write(declared.id, layout, job, self.lineage_position + 1):
            event = self._emit("SCHEMA_CHANGED", asset, actor)
            event.schema_change, event.unchanged = change, list(declared.metadata)

    def _merged(self, old: Asset | None, new: Declaration, time: str | None) -> Asset:
        return {
            "id": new.id,
            "namespace": old["namespace"] if old and new.namespace is None else new.namespace,
            "type": old["type"] if old and new.type in (None, EXTERNAL) else new.type or EXTERNAL,
            "displayName": old["displayName"] if old and new.display_name is None else new.display_name,
            "description": old["description"] if old and new.description is None else new.description,
            "metadata": old["metadata"] | new.metadata if old else new.metadata,
            "created": old["created"] if old else time,
            "updated": time,
            "tenantId": self.tenant,
        }

    def _authorise(self, entry: StoredAsset | None, namespace: str | None, actor: Actor) -> None:
        """Raises unless the token, `allowedNamespaces` and any lock all let the actor change the asset."""
        check_right(entry, namespace, actor, self.allowed_namespaces)
        if entry and (lock := entry.lock) and lock.until > self.now and lock.owner != actor.owner:
            raise Locked(f"{entry.asset['id']} is locked by {lock.owner} until {iso(lock.until)}")

    def _emit(self, kind: Kind, asset: Asset, actor: Actor) -> AssetEvent:
        """Adds an asset event at the next position. Raises LedgerFull if it does not fit."""
        text = self.json(asset)
        self.bytes_left -= len(text) if text.isascii() else len(text.encode())
        if self.bytes_left < 0:
            raise LedgerFull
        self.event_position += 1
        event = AssetEvent(self.event_position, kind, self.now, asset, actor.cause or self._cause, quiet=actor.quiet)
        self.events.append(event)
        return event

    def _record_lineage(
        self,
        report: Report,
        state: str,
        inputs: dict[str, Declaration],
        outputs: dict[str, Declaration],
        refused: dict[str, Refused],
        actor: Actor,
    ) -> int | None:
        """Records the USED events and the lineage event. A refused write counts as a use and no more."""
        used: dict[str, Asset] = {}
        for asset_id, declared in (inputs | outputs).items():
            if entry := self.entries.get(asset_id):
                if asset_id in inputs or actor.sees(entry.asset["namespace"]):
                    used[asset_id] = entry.asset
            elif asset_id not in refused:
                used[asset_id] = self._merged(None, declared, None)
        if not used:
            return None
        self.lineage_position += 1
        for asset_id, asset in used.items():
            event = self._emit("USED", asset, actor)
            event.lineage, event.output = self.lineage_position, asset_id in outputs
        end = iso(report.end_date) if report.end_date else self._time
        self.lineage.append(  # A usage is read from the keys before errorMessage, so their order matters.
            {
                "position": self.lineage_position,
                "tenantId": self.tenant,
                "namespace": report.namespace,
                "flowId": report.flow_id,
                "flowRevision": report.flow_revision,
                "executionId": report.execution_id,
                "taskId": report.task_id,
                "taskRunId": report.task_run_id,
                "state": state,
                "errorMessage": report.error_message,
                "startDate": iso(report.start_date) if report.start_date else end,
                "endDate": end,
                "inputs": [used[asset_id] for asset_id in inputs if asset_id in used],
                "outputs": [used[asset_id] for asset_id in outputs if asset_id in used and asset_id not in refused],
                "timestamp": self._time,
            }
        )
        return self.lineage_position

    def _link(
        self, report: Report, job: Job, bundles: Sequence[Bundle], refused: Container[str], others: Sequence[str]
    ) -> None:
        """Joins each bundle's inputs to those of its outputs that were not refused.

        All of the outputs are also fed by `others`, and by what the task or an earlier one has read without writing.
        """
        revision = report.flow_revision or 0
        self.links.note_run(job, revision if report.state in WRITING_STATES else 0)
        entries = self.entries
        only_read: list[str] = []
        all_written: dict[str, str | None] = {}
        for bundle in bundles:
            read = [one.id for one in bundle.inputs if one.id in entries]
            written = {
                one.id: entries[one.id].asset["created"]
                for one in bundle.outputs
                if one.id in entries and one.id not in refused
            }
            self.links.join(job, read, written, revision)
            all_written |= written
            if not bundle.outputs:
                only_read += read
        earlier: Collection[str] = ()
        if execution := report.execution:
            if all_written:
                earlier = self.links.pass_reads_on(execution)
            elif only_read and not any(bundle.outputs for bundle in bundles):
                self.links.keep_reads(execution, report.task_id, only_read)
        if all_written and (others or only_read or earlier):
            joined = {one.id for bundle in bundles if bundle.outputs for one in bundle.inputs}
            feeding = {*only_read, *earlier, *(self.names.resolve(one) for one in others if self.has(one))}
            if feeding := feeding - joined - all_written.keys():
                self.links.join(job, feeding, all_written, revision)


def _combined(declarations: list[Declaration]) -> dict[str, Declaration]:
    """The declarations by id. Those of one id are merged, so that it is written once."""
    if len(each_once := {declared.id: declared for declared in declarations}) == len(declarations):
        return each_once
    by_id: dict[str, list[Declaration]] = {}
    for declared in declarations:
        by_id.setdefault(declared.id, []).append(declared)
    return {asset_id: same[0] if len(same) == 1 else Declaration.merged(same) for asset_id, same in by_id.items()}


def _differs(old: object, new: object) -> bool:
    return old != new or isinstance(old, bool) != isinstance(new, bool)  # To Python, True equals 1.
