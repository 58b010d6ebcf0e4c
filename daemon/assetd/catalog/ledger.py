"""The merge rules. A ledger holds the assets that one transaction touches, and collects what happens to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID

from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Asset, Declaration, Link, Lock, StoredAsset
from assetd.model.errors import BadInput, Exists, Forbidden, Locked, NotFound, Refused
from assetd.model.events import AssetEvent, Cause, Kind
from assetd.model.reports import Bundle, Receipt, Report, digest
from assetd.model.times import iso
from assetd.model.values import Json, dumps, within

_MOST_CACHED = 5000
"""How many small assets a ledger keeps as JSON, which is needed for each of their events."""


class LedgerFull(Exception):
    """The ledger's events are more than one transaction may hold, and all of it must be thrown away."""


@dataclass
class Ledger:
    """The assets of one transaction, and the changes to them. A method that raises an AssetdError changes nothing."""

    now: datetime
    tenant: str
    allowed_namespaces: Mapping[str, Sequence[str]]
    entries: dict[str, StoredAsset]
    seen: set[UUID]
    """The fingerprints of the reports that are known to have been applied."""
    event_position: int
    lineage_position: int
    bytes_left: int
    """The bytes left for assets. Each event holds one in full, so a small report can make a large transaction."""

    events: list[AssetEvent] = field(default_factory=list)
    lineage: list[Json] = field(default_factory=list)
    links: dict[str, list[Link]] = field(default_factory=dict)
    receipts: list[UUID] = field(default_factory=list)
    touched: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)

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
        emitted: Sequence[Bundle] = (),
        final_state: Callable[[dict[str, Refused]], str] | None = None,
    ) -> Receipt:
        """Applies a report. `final_state` lets refused writes change the state that its lineage event shows."""
        if not actor.sees(report.namespace):
            raise Forbidden(f"this token may not report as a flow of {report.namespace}")
        fingerprint = report.fingerprint
        if fingerprint in self.seen:
            return Receipt(None, {}, duplicate=True)
        actor = actor._replace(namespace=report.namespace)
        bundles = (*emitted, report)
        inputs = _combined([declared for bundle in bundles for declared in bundle.inputs])
        outputs = _combined([declared for bundle in bundles for declared in bundle.outputs])
        writes = outputs if report.state in ("SUCCESS", "WARNING") else {}
        for declared in writes.values():
            self._require_type(declared)
        if fingerprint:
            self.first_time(fingerprint)

        refused: dict[str, Refused] = {}
        for asset_id, declared in (inputs | outputs).items():
            try:
                if asset_id in writes:
                    self._write(declared, actor)
                    continue
                if asset_id in inputs:
                    self._read(inputs[asset_id], actor, retype=report.state in ("SUCCESS", "WARNING"))
                if asset_id in outputs:
                    self._mark_failed(declared, actor)
            except Refused as refusal:
                refused[asset_id] = refusal.with_traceback(None)
        state = final_state(refused) if final_state else report.state
        return Receipt(self._record_lineage(report, state, bundles, inputs, outputs, refused, actor), refused)

    def first_time(self, fingerprint: UUID) -> bool:
        """Notes a report's fingerprint, and says whether it is new."""
        if fingerprint in self.seen:
            return False
        self.seen.add(fingerprint)
        self.receipts.append(fingerprint)
        return True

    def create(self, declared: Declaration, actor: Actor) -> Asset:
        if declared.id in self.entries:
            raise Exists(f"the asset {declared.id} exists already")
        return self.put(declared, actor)

    def put(self, declared: Declaration, actor: Actor) -> Asset:
        """Creates or updates an asset directly, without a report. A null removes a metadata key."""
        self._require_type(declared)
        return self._write(declared, actor, remove_nulls=True)

    def delete(self, asset_id: str, actor: Actor) -> Asset:
        entry = self.find(asset_id, actor)
        self._authorise(entry, None, actor)
        del self.entries[asset_id]
        self.links.pop(asset_id, None)
        self.touched.discard(asset_id)
        self.deleted.add(asset_id)
        self._emit("DELETED", entry.asset, actor)
        return entry.asset

    def lock(self, asset_id: str, ttl: timedelta, actor: Actor) -> Lock:
        assert actor.owner
        entry = self.find(asset_id, actor)
        self._authorise(entry, None, actor)
        entry.lock = Lock(actor.owner, self.now + ttl, ttl)
        self.touched.add(asset_id)
        return entry.lock

    def unlock(self, asset_id: str, actor: Actor, *, anyones: bool) -> bool:
        """Releases the actor's lock, or with `anyones` any lock, and says whether there was one to release."""
        entry = self.find(asset_id, actor)
        if not entry.lock or entry.lock.until <= self.now or not (anyones or entry.lock.owner == actor.owner):
            return False
        entry.lock = None
        self.touched.add(asset_id)
        return True

    def find(self, asset_id: str, actor: Actor) -> StoredAsset:
        """The stored asset. Raises NotFound if there is none, or if the actor may not see it."""
        entry = self.entries.get(asset_id)
        if not entry or not actor.sees(entry.asset["namespace"]):
            raise NotFound(f"there is no asset {asset_id}")
        return entry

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
        self._check_scope(entry, declared.namespace, actor)
        if entry:
            entry.failed = self.now
            self.touched.add(declared.id)

    def _write(self, declared: Declaration, actor: Actor, *, remove_nulls: bool = False) -> Asset:
        """Merges a declaration into its asset, renews any lock on it, and emits CREATED or UPDATED."""
        entry = self.entries.get(declared.id)
        self._authorise(entry, declared.namespace, actor)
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
        return asset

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

    def _check_scope(self, entry: StoredAsset | None, namespace: str | None, actor: Actor) -> None:
        """Raises Forbidden unless the actor's token covers both the asset's namespace and the new one."""
        if not actor.sees(namespace) or (entry and not actor.sees(entry.asset["namespace"])):
            raise Forbidden("this token may not change assets of that namespace")

    def _authorise(self, entry: StoredAsset | None, namespace: str | None, actor: Actor) -> None:
        """Raises unless the token, `allowedNamespaces` and any lock all let the actor change the asset."""
        self._check_scope(entry, namespace, actor)
        if actor.namespace and self.allowed_namespaces:
            for target in (entry.asset["namespace"] if entry else None, namespace):
                self._check_namespace(actor.namespace, target)
        if entry and (lock := entry.lock) and lock.until > self.now and lock.owner != actor.owner:
            raise Locked(f"{entry.asset['id']} is locked by {lock.owner} until {iso(lock.until)}")

    def _check_namespace(self, source: str, target: str | None) -> None:
        """Checks `allowedNamespaces`: the rule of the target, or else of its nearest parent that has one."""
        ruled = max((name for name in self.allowed_namespaces if within(target, name)), key=len, default=None)
        if ruled and not any(within(source, allowed) for allowed in (ruled, *self.allowed_namespaces[ruled])):
            raise Forbidden(
                f"flows of {source} may not write to {target}. Add it to namespaces.{ruled}.allowedNamespaces"
            )

    def _emit(self, kind: Kind, asset: Asset, actor: Actor) -> AssetEvent:
        """Adds an asset event at the next position. Raises LedgerFull if it does not fit."""
        self.bytes_left -= len(self.json(asset).encode())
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
        bundles: Sequence[Bundle],
        inputs: dict[str, Declaration],
        outputs: dict[str, Declaration],
        refused: dict[str, Refused],
        actor: Actor,
    ) -> int | None:
        """Records the USED events, the links and the lineage event. A refused write counts as a use and no more."""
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
        for bundle in bundles:
            self.link(report, bundle, refused)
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

    def link(self, report: Report, bundle: Bundle, refused: dict[str, Refused]) -> None:
        """Adds the links of the graph that join a bundle's inputs to those of its outputs that were not refused."""
        written = sorted({out.id for out in bundle.outputs if out.id in self.entries and out.id not in refused})
        # Runs with the same outputs share a bundle. An output that was deleted and made again starts a new one.
        key = digest(report.namespace, report.flow_id, written, [self.entries[id].asset["created"] for id in written])
        read = [declared.id for declared in bundle.inputs if declared.id in self.entries]
        for output, asset_ids in ((False, read), (True, written)):
            for asset_id in asset_ids:
                self.links.setdefault(asset_id, []).append(
                    Link(asset_id, output, key, report.namespace, report.flow_id)
                )


def _combined(declarations: list[Declaration]) -> dict[str, Declaration]:
    """The declarations by id. Those of one id are merged, so that it is written once."""
    by_id: dict[str, list[Declaration]] = {}
    for declared in declarations:
        by_id.setdefault(declared.id, []).append(declared)
    return {asset_id: same[0] if len(same) == 1 else Declaration.merged(same) for asset_id, same in by_id.items()}


def _differs(old: object, new: object) -> bool:
    return old != new or isinstance(old, bool) != isinstance(new, bool)  # To Python, True equals 1.
