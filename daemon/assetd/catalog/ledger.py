"""The merge rules. A ledger holds the assets that one transaction touches, and collects what happens to them."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID

from assetd.catalog.links import Links
from assetd.catalog.names import Names
from assetd.catalog.outcomes import Outcomes
from assetd.catalog.rights import AllowedNamespaces, check_right
from assetd.catalog.schemas import Schemas
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Asset, Declaration, Lock, StoredAsset
from assetd.model.errors import BadInput, Exists, Locked, NotFound
from assetd.model.events import AssetEvent, Cause, Kind
from assetd.model.links import Job
from assetd.model.schemas import Layout
from assetd.model.times import iso
from assetd.model.values import Json, dumps

_MOST_CACHED = 5000
"""How many small assets a ledger keeps as JSON, which is needed for each of their events."""


class LedgerFull(Exception):
    """The ledger's events are more than one transaction may hold, and all of it must be thrown away."""


@dataclass
class Ledger:
    """The assets of one transaction, and the changes to them. A method that raises an AssetdError changes nothing.

    `reports.record` applies a report to it. The methods for an action by hand take an alias wherever they take an id.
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
    outcomes: Outcomes = field(default_factory=Outcomes)
    events: list[AssetEvent] = field(default_factory=list)
    stored_events: int = 0
    """How many of the events have been stored already."""
    lineage: list[Json] = field(default_factory=list)
    received: dict[int, bool] = field(default_factory=dict)
    """For the position of each lineage event that sums up an OpenLineage run: whether its own event is kept."""
    receipts: list[UUID] = field(default_factory=list)
    touched: set[str] = field(default_factory=set)
    deleted: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.time = iso(self.now)
        self._cause = Cause(self.now)
        self._encoded: dict[int, str] = {}
        self._room = self.bytes_left

    @property
    def size(self) -> int:
        """The bytes of its events' assets."""
        return self._room - self.bytes_left

    def json(self, asset: Asset) -> str:
        """The asset as JSON. The ledger or an event must keep it, since the text is cached by its identity."""
        if (text := self._encoded.get(id(asset))) is None:
            text = dumps(asset)
            if len(self._encoded) < _MOST_CACHED and len(text) < 2000:
                self._encoded[id(asset)] = text
        return text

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
        self.require_type(declared)
        event = self.merge(declared, actor, remove_nulls=True)
        if not actor.quiet:  # OpenLineage's DatasetEvent and JobEvent only describe an asset.
            self.outcomes.note_first_write(self.entries[declared.id], event.position)
        return event.asset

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
        self.outcomes.forget(asset_id, self.emit("DELETED", entry.asset, actor).position)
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

    def require_type(self, declared: Declaration) -> None:
        if not declared.type and declared.id not in self.entries:
            raise BadInput(f"{declared.id} is new and has no type. Add one, such as io.kestra.plugin.ee.assets.Table")

    def read(self, declared: Declaration, actor: Actor, *, retype: bool) -> None:
        """Applies an input: creates an unknown asset, or with `retype` gives a known one the declared type."""
        entry = self.entries.get(declared.id)
        if not entry:
            # An explicit null keeps the placeholder Global.
            namespace = declared.namespace if "namespace" in declared.model_fields_set else actor.namespace
            self.merge(declared.model_copy(update={"namespace": namespace}), actor).output = False
        elif retype and declared.type not in (None, EXTERNAL, entry.asset["type"]):
            self.merge(Declaration(id=declared.id, type=declared.type), actor).output = False

    def merge(self, declared: Declaration, actor: Actor, *, remove_nulls: bool = False) -> AssetEvent:
        """Merges a declaration into its asset, renews any lock on it, and gives the event that this emits."""
        entry = self.entries.get(declared.id)
        self._authorise(entry, declared.namespace, actor)
        if not entry and self.names.orphans:
            self.names.take_id(declared.id, actor)
        old = entry.asset if entry else None
        asset = self.merged(old, declared, self.time)
        if remove_nulls:
            removed = {key for key, value in declared.metadata.items() if value is None}
            asset["metadata"] = {key: value for key, value in asset["metadata"].items() if key not in removed}
        lock = entry.lock if entry and entry.lock and entry.lock.until > self.now else None
        lock = lock and lock._replace(until=self.now + lock.ttl)
        self.entries[declared.id] = StoredAsset(asset, lock, None, entry.writes if entry else None)
        self.touched.add(declared.id)
        event = self.emit("UPDATED" if old else "CREATED", asset, actor)
        if old:
            event.changed = [key for key, new in declared.metadata.items() if _differs(old["metadata"].get(key), new)]
            if len(event.changed) < len(declared.metadata):
                changed = set(event.changed)
                event.unchanged = [key for key in declared.metadata if key not in changed]
        return event

    def merged(self, old: Asset | None, new: Declaration, time: str | None) -> Asset:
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
            raise Locked(f"{entry.asset['id']} is locked by {actor.may_know(lock.owner)} until {iso(lock.until)}")

    def emit(self, kind: Kind, asset: Asset, actor: Actor) -> AssetEvent:
        """Adds an asset event at the next position. Raises LedgerFull if it does not fit."""
        text = self.json(asset)
        self.bytes_left -= len(text) if text.isascii() else len(text.encode())
        if self.bytes_left < 0:
            raise LedgerFull
        self.event_position += 1
        event = AssetEvent(self.event_position, kind, self.now, asset, actor.cause or self._cause, quiet=actor.quiet)
        event.run = actor.run
        self.events.append(event)
        return event


def _differs(old: object, new: object) -> bool:
    return old != new or isinstance(old, bool) != isinstance(new, bool)  # To Python, True equals 1.
