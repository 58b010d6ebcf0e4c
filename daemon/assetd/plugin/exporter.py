"""The interface between AssetShipper and a destination. docs/plugins.md shows how to implement it."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol

from assetd.model.events import LineageEvent
from assetd.model.executions import ExecutionKey, ExecutionStatus
from assetd.model.fields import Model, matching
from assetd.model.values import Json
from assetd.stores.store import Store


class Shipment(Protocol):
    """One exporter's part in one run of a shipper. No other run has this exporter meanwhile."""

    name: str
    """A name that no other exporter of the database has, and that stays the same from run to run."""
    producer: str
    """A URI for this database."""
    state_dir: Path
    storage: Store | Path | None
    """What the config names as `storage`."""
    started: datetime
    position: int
    """The offset: every event up to this position is delivered."""
    note: Json | None
    """What the last `commit` noted, possibly in a run that then died."""
    intent: Json | None
    """What `intend` stored, possibly in a run that then died, if the offset has not moved since."""
    outputs: Json
    """A map that becomes `outputs.<exporter id>`. Each `commit` saves it for a later attempt of this task run."""

    def batches(self) -> AsyncIterator[list[LineageEvent]]:
        """The events past `position`, in order. No batch is empty. Each call reads them anew."""

    async def in_detail(self, events: Sequence[LineageEvent]) -> list[Any]:
        """The events decoded, with `dataset` on each asset, and `columns` and `sources` where those are known."""

    async def commit(self, position: int, note: Json | None = None) -> None:
        """Moves the offset and stores the note, in one transaction. Raises if another run has taken over."""

    async def intend(self, position: int, intent: Json | None) -> None:
        """Stores how the events up to this position are about to be delivered, or with None withdraws that.

        A run that finds the intent is given the same events up to there, even if the filters have changed.
        A resend neither stores nor finds one. Raises if another run has taken over.
        """

    async def park(self, event: LineageEvent, reason: str) -> None:
        """Sets aside an event that the destination will not take, for `assetd parked`."""

    async def executions(self, keys: Collection[ExecutionKey]) -> dict[ExecutionKey, ExecutionStatus]:
        """The status of each that assetd knows: its own executions, and parent runs that came over OpenLineage."""

    def warn(self, message: str) -> None:
        """Writes to the task's log, once for each message."""


class Exporter(Model):
    """An entry of `assetExporters`. A subclass adds its properties as fields."""

    id: Annotated[str, matching(r"[a-zA-Z0-9][a-zA-Z0-9_-]{0,63}", "1 to 64 letters, digits, _ and -")]
    type: str

    can_relay: ClassVar[bool] = False
    """It has the property `relay`. While that is true, its batches also hold ReceivedEvents."""

    @abstractmethod
    async def export(self, shipment: Shipment) -> None:
        """Delivers every batch. To stop and keep the offset at the last commit, raise AssetdError."""
