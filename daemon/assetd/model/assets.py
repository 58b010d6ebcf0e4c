"""An asset as it is stored, and as a flow or a report declares it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationInfo, field_validator, model_validator
from typing_extensions import TypedDict

from assetd.model import values
from assetd.model.fields import FROM_JSON_TEXT, AssetId, Model, Name, Namespace, Prose, from_json_text
from assetd.model.limits import Limits

EXTERNAL = "io.kestra.core.models.assets.External"
BUILT_IN_TYPES = {name: f"io.kestra.plugin.ee.assets.{name}" for name in ("Table", "Dataset", "File", "VM")}
LOCK_TTL = timedelta(minutes=5)

_FIELDS = frozenset({"id", "type", "namespace", "displayName", "description", "metadata"})


def full_type(short: str | None) -> str | None:
    """The built-in type that a short name such as `table` probably means."""
    return next((full for name, full in BUILT_IN_TYPES.items() if name.lower() == (short or "").lower()), None)


# It is never changed in place, since events and lineage share it.
class Asset(TypedDict):
    """An asset as it is stored. Only one that a failed run was to create, in a lineage event, has no times."""

    id: str
    namespace: str | None
    type: str
    displayName: str | None
    description: str | None
    metadata: values.Json
    created: str | None
    updated: str | None
    tenantId: str


class Lock(NamedTuple):
    owner: str
    until: datetime
    ttl: timedelta


class Writes(NamedTuple):
    """When an asset was written, by the positions of its events. It is stored as a list of its fields."""

    first: int
    partitioned: int = 0
    """Its latest write that named a partition, or 0."""
    within: Sequence[str] = ()
    """The runs that its latest write by a run was part of."""
    whole_within: Sequence[str] = ()
    whole: int = 0
    whole_root: str | None = None
    """The runs, the position and the root run of its latest write that named no partition, where those matter."""


@dataclass(slots=True)
class StoredAsset:
    """An asset with what the catalog keeps beside it."""

    asset: Asset
    lock: Lock | None = None
    failed: datetime | None = None
    """When a run last failed to write it, unless one has written it since."""
    writes: Writes | None = None
    """None while it has only been read or described."""


class Declaration(Model):
    """An entry of `inputs` or `outputs`. A field that is None keeps its stored value."""

    id: AssetId
    type: Name | None = None
    namespace: Namespace | None = None
    display_name: Prose | None = None
    description: Prose | None = None
    metadata: Annotated[values.Json, FROM_JSON_TEXT] = Field(default_factory=dict)
    partition: Any = Field(None, exclude=True, description="For an output: the key of the part written, or a list.")
    """As it was given, since a wrong one must not cost the write. Like any other key, it also lands in `metadata`."""

    model_config = {"extra": "ignore"}

    @model_validator(mode="before")
    @classmethod
    def _other_keys_are_metadata(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or (entry.keys() <= _FIELDS and entry.get("metadata", {}) is not None):
            return entry
        metadata = from_json_text(entry.get("metadata") or {})
        others = {key: value for key, value in entry.items() if key not in _FIELDS}
        if "partition" in others and not values.without_bad_values({"partition": others["partition"]}, 8)[0]:
            del others["partition"]
        return entry | {"metadata": others | metadata} if isinstance(metadata, dict) else entry

    @field_validator("metadata")
    @classmethod
    def _storable(cls, metadata: values.Json, info: ValidationInfo) -> Any:
        return values.check(metadata, (info.context or Limits()).metadata_depth)

    @classmethod
    def merged(cls, declarations: list["Declaration"]) -> "Declaration":
        """The later ones win, but their partitions add up."""
        given = {name: value for declared in declarations for name, value in declared if value is not None}
        metadata = {key: value for declared in declarations for key, value in declared.metadata.items()}
        parts = [from_json_text(declared.partition) for declared in declarations if declared.partition is not None]
        keys = [key for part in parts for key in (part if isinstance(part, list | tuple) else [part])]
        return declarations[0].model_copy(update=given | {"metadata": metadata, "partition": keys})
