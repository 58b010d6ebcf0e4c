"""An asset as it is stored, and as a flow or a report declares it."""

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


@dataclass(slots=True)
class StoredAsset:
    """An asset with what the catalog keeps beside it."""

    asset: Asset
    lock: Lock | None = None
    failed: datetime | None = None
    """When a run last failed to write it, unless one has written it since."""


class Declaration(Model):
    """An entry of `inputs` or `outputs`. A field that is None keeps its stored value."""

    id: AssetId
    type: Name | None = None
    namespace: Namespace | None = None
    display_name: Prose | None = None
    description: Prose | None = None
    metadata: Annotated[values.Json, FROM_JSON_TEXT] = Field(default_factory=dict)

    model_config = {"extra": "ignore"}

    @model_validator(mode="before")
    @classmethod
    def _other_keys_are_metadata(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or (entry.keys() <= _FIELDS and entry.get("metadata", {}) is not None):
            return entry
        metadata = from_json_text(entry.get("metadata") or {})
        others = {key: value for key, value in entry.items() if key not in _FIELDS}
        return entry | {"metadata": others | metadata} if isinstance(metadata, dict) else entry

    @field_validator("metadata")
    @classmethod
    def _storable(cls, metadata: values.Json, info: ValidationInfo) -> Any:
        return values.check(metadata, (info.context or Limits()).metadata_depth)

    @classmethod
    def merged(cls, declarations: list["Declaration"]) -> "Declaration":
        """The later ones win."""
        given = {name: value for declared in declarations for name, value in declared if value is not None}
        metadata = {key: value for declared in declarations for key, value in declared.metadata.items()}
        return declarations[0].model_copy(update=given | {"metadata": metadata})
