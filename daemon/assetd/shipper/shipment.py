"""What an exporter is handed: its events, and the way to its offset."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Collection
from copy import deepcopy

from assetd.model.errors import AssetdError
from assetd.model.events import PRODUCER, LineageEvent
from assetd.model.executions import ExecutionKey, ExecutionStatus
from assetd.model.values import Json
from assetd.openlineage.executions import find_executions
from assetd.runner.attempt import RunnerContext
from assetd.shipper.offsets import sent_after
from assetd.shipper.selection import Selection
from assetd.storage import exporters, parked
from assetd.storage.exporters import Lease, Offset
from assetd.storage.queries import Transaction

TAKEN_OVER = "another run has taken over this exporter"


class RangeShipment:
    """Hands out the events in (after, up_to], and moves no offset. Implements `assetd.plugin.Shipment`."""

    def __init__(
        self, context: RunnerContext, offset: Offset, lease: Lease, selection: Selection, after: int, up_to: int
    ) -> None:
        self.name = offset.name
        self.producer = f"{PRODUCER}:{context.runtime.db.id}"
        self.state_dir = context.runtime.config.state_dir
        self.started = lease.since
        self.position = after
        self.note = lease.note
        self.outputs: Json = deepcopy(context.memo.get(offset.exporter, {}).get("outputs", {}))
        self.up_to = up_to
        self.sent = 0
        self.parked = 0
        self.read_all = False
        self._first = after
        self._read = after
        self._uncommitted: list[int] = []
        self._context = context
        self._db = context.runtime.db
        self._offset = offset
        self._lease = lease
        self._selection = selection
        self._warned: set[str] = set()

    async def batches(self) -> AsyncIterator[list[LineageEvent]]:
        async for page in self._pages():
            if batch := [trimmed for event in page if (trimmed := self._selection.trimmed(event))]:
                self._uncommitted += (event.position for event in batch if event.position > self._read)
                self._read = max(self._read, batch[-1].position)
                yield batch
        self.read_all = True

    async def commit(self, position: int, note: Json | None = None) -> None:
        if not self.position <= position <= self.up_to:
            raise AssetdError(f"the exporter committed position {position}, outside {self.position} to {self.up_to}")
        await self.save_progress()
        async with self._db.transaction() as tx:
            if not await exporters.store_note(tx, self._offset, self._lease, note):
                raise AssetdError(TAKEN_OVER)
            await self._move(tx, position)
        done = bisect_right(self._uncommitted, position)
        del self._uncommitted[:done]
        self.position, self.note, self.sent = position, note, self.sent + done
        if done:
            self._context.logger.info(
                "shipper.batch_sent", exporter=self._offset.exporter, position=position, events=done
            )

    async def save_progress(self, **more: object) -> None:
        """Saves the outputs for a later attempt, and the progress for whoever follows this one."""
        progress = {"position": self.position, "done": self.position - self._first, "total": self.up_to - self._first}
        facts = {
            "outputs": deepcopy(self.outputs),
            "sent": self.sent - self.parked,
            "parked": self.parked,
            **progress,
            **more,
        }
        await self._context.remember(**{self._offset.exporter: facts})

    async def park(self, event: LineageEvent, reason: str) -> None:
        reason = self._context.secrets.mask(reason)[:1000]
        await parked.park_event(self._db, self.name, event, reason)
        self.parked += 1
        self._context.logger.warning(
            "shipper.parked", exporter=self._offset.exporter, position=event.position, reason=reason
        )
        self._context.store_line(
            "WARN", f"{self._offset.exporter}: parked the event at position {event.position}: {reason}"
        )

    async def executions(self, keys: Collection[ExecutionKey]) -> dict[ExecutionKey, ExecutionStatus]:
        return await find_executions(self._db, keys)

    def warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < 100:
            self._warned.add(message)
            self._context.log("WARN", f"{self._offset.exporter}: {message}")

    async def _pages(self) -> AsyncIterator[list[LineageEvent]]:
        async for page in self._selection.pages(self._db, self.position, self.up_to):
            yield page

    async def _move(self, tx: Transaction, position: int) -> None:
        pass


class OffsetShipment(RangeShipment):
    """The shipment of a usual run, in which each commit moves the offset."""

    def __init__(
        self, context: RunnerContext, offset: Offset, lease: Lease, selection: Selection, entry: Json, head: int
    ) -> None:
        super().__init__(context, offset, lease, selection, entry["position"], max(entry["position"], head))
        self._sent_range = {"after": sent_after(entry, selection.filters()), "filters": selection.filters()}

    async def _move(self, tx: Transaction, position: int) -> None:
        sent = self._sent_range | {"upTo": position}
        if not await exporters.move_offset(tx, self._offset, old=self.position, new=position, sent=sent):
            raise AssetdError(f"the KV key {self._offset.key} was changed or deleted during the run")


class ParkedShipment(RangeShipment):
    """Hands out the parked events that are marked for a retry. One that is not parked again leaves the list."""

    async def _pages(self) -> AsyncIterator[list[LineageEvent]]:
        after = self.position
        while page := await parked.marked(self._db, self.name, after):
            yield page
            after = page[-1].position

    async def _move(self, tx: Transaction, position: int) -> None:
        await parked.delete_marked(tx, self.name, [at for at in self._uncommitted if at <= position])
