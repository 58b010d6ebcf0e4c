"""The two logs: asset events, which triggers read, and lineage events, which shippers read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, NotRequired

import orjson
from typing_extensions import TypedDict

from assetd.model.assets import Asset
from assetd.model.checks import CheckJson
from assetd.model.runs import TaskRunRef
from assetd.model.schemas import SchemaChangeJson
from assetd.model.times import iso
from assetd.model.values import Json

PRODUCER = "urn:assetd:shipper"
"""Names assetd in the OpenLineage events that it sends."""

Kind = Literal["CREATED", "UPDATED", "DELETED", "USED", "SCHEMA_CHANGED", "FAILED", "CHECK_FAILED", "CHECK_PASSED"]
WRITES = ("CREATED", "UPDATED", "SCHEMA_CHANGED")
"""The kinds of event that a write gives."""
Sort = Literal["writes", "reads", "failures", "checks"]
"""What an asset's history can be narrowed to."""


class Cause(NamedTuple):
    """Passed from an event to the execution it starts, and on to the events of that execution."""

    origin: datetime
    """When the outside world set this off. `catch-up` waits for all that has an origin before its own start."""
    chain: tuple[str, ...] = ()
    """The triggers on the way here, for the loop guard."""


class EventJson(TypedDict):
    position: int
    event: Kind
    eventTime: str
    asset: Asset
    schemaChange: NotRequired[SchemaChangeJson]
    partitions: NotRequired[list[str]]
    checks: NotRequired[list[CheckJson]]


@dataclass(slots=True)
class AssetEvent:
    position: int
    kind: Kind
    time: datetime
    asset: Asset
    cause: Cause
    changed: list[str] | None = None
    """The metadata keys that an UPDATED event changed."""
    quiet: bool = False
    """Reported with --no-trigger."""
    lineage: int | None = None
    output: bool | None = None
    """For a USED event: the position of its lineage event, and on which side of it the asset stands.

    `output` is also False for the CREATED or UPDATED event that a read has caused.
    """
    unchanged: list[str] | None = None
    """The metadata keys that its write carried, beside those in `changed`. A CREATED event carried them all."""
    schema_change: SchemaChangeJson | None = None
    partitions: Sequence[str] = ()
    checks: list[CheckJson] | None = None
    run: TaskRunRef | None = None
    known_as: Sequence[str] = ()
    """For a stored event: the id that its asset has now, and then the asset's other names."""

    @property
    def ids(self) -> Sequence[str]:
        """All that a trigger may call its asset. The first is the id."""
        return self.known_as or (self.asset["id"],)

    def to_json(self) -> EventJson:
        described = EventJson(position=self.position, event=self.kind, eventTime=iso(self.time), asset=self.asset)
        if self.schema_change:
            described["schemaChange"] = self.schema_change
        if self.partitions:
            described["partitions"] = list(self.partitions)
        if self.checks:
            described["checks"] = self.checks
        return described

    def variable(self) -> Json:
        """The event as a flow sees it, in `trigger.asset`."""
        metadata, keys = self.asset["metadata"], (*(self.changed or ()), *(self.unchanged or ()))
        written = metadata if self.kind == "CREATED" else {key: metadata.get(key) for key in keys}
        facts: Json = {"id": self.ids[0], "event": self.kind, "eventTime": iso(self.time), "written": written}
        facts |= {"partitions": self.partitions or [], "run": self.run and self.run.to_json()}
        added = {"schemaChange": self.schema_change, "checks": self.checks}
        return {**self.asset, **facts, **{name: value for name, value in added.items() if value}}


class LineageEvent(NamedTuple):
    position: int
    time: datetime
    json: str
    """The whole event as one line of JSON."""

    def decode(self) -> Any:
        return orjson.loads(self.json)


class ReceivedEvent(LineageEvent):
    """An OpenLineage event as another tool sent it, for an exporter that relays."""

    job: str = ""
    """The same for all the events of one job."""
