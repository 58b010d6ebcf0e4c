"""The two logs: asset events, which triggers read, and lineage events, which shippers read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import orjson
from typing_extensions import TypedDict

from assetd.model.assets import Asset
from assetd.model.times import iso
from assetd.model.values import Json

PRODUCER = "urn:assetd:shipper"
"""Names assetd in the OpenLineage events that it sends."""

Kind = Literal["CREATED", "UPDATED", "DELETED", "USED"]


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
    """For a USED event: the position of its lineage event, and on which side of it the asset stands."""

    def to_json(self) -> EventJson:
        return {"position": self.position, "event": self.kind, "eventTime": iso(self.time), "asset": self.asset}

    def variable(self) -> Json:
        """The event as a flow sees it, in `trigger.asset`."""
        return {**self.asset, "event": self.kind, "eventTime": iso(self.time)}


class LineageEvent(NamedTuple):
    position: int
    time: datetime
    json: str
    """The whole event as one line of JSON."""

    def decode(self) -> Any:
        return orjson.loads(self.json)
