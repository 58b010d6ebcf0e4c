"""What an exporter is handed: its events, and the way to its offset."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Collection, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from assetd.model.errors import AssetdError
from assetd.model.events import PRODUCER, LineageEvent, ReceivedEvent
from assetd.model.executions import ExecutionKey, ExecutionStatus
from assetd.model.problems import validate
from assetd.model.values import Json
from assetd.openlineage.executions import find_executions
from assetd.runner.attempt import RunnerContext
from assetd.shipper.details import in_detail
from assetd.shipper.offsets import Intent, intent_of, place_of, sent_after
from assetd.shipper.selection import Selection
from assetd.storage import exporters, parked
from assetd.storage.exporters import Lease, Offset
from assetd.storage.queries import Transaction
from assetd.storage.received import Place, Relayed
from assetd.stores.store import store_or_path

TAKEN_OVER = "another run has taken over this exporter"

_SEQ_BITS = 64


class Destination(NamedTuple):
    """An exporter, as the run that holds its lease knows it."""

    offset: Offset
    lease: Lease
    relays: bool

    def position(self, place: Place) -> int:
        """The position that the exporter is told. For one that relays it holds both numbers, and keeps their order."""
        return (place.position << _SEQ_BITS) + place.seq if self.relays else place.position

    def place(self, position: int) -> Place:
        return Place(*divmod(position, 1 << _SEQ_BITS)) if self.relays else Place(position)

    def event(self, stored: Relayed) -> LineageEvent:
        fields = self.position(Place(stored.position, stored.seq)), stored.time, str(stored.body)
        if not stored.seq:
            return LineageEvent(*fields)
        event = ReceivedEvent(*fields)
        event.job = stored.job
        return event


class _Stretch(NamedTuple):
    selection: Selection
    after: Place
    up_to: Place


class RangeShipment:
    """Hands out the events in (after, up_to], and moves no offset. Implements `assetd.plugin.Shipment`."""

    def __init__(
        self, context: RunnerContext, destination: Destination, selection: Selection, after: Place, up_to: Place
    ) -> None:
        offset, lease, _ = self.destination = destination
        self.name = offset.name
        self.producer = f"{PRODUCER}:{context.runtime.db.id}"
        self.state_dir = context.runtime.config.state_dir
        storage = context.runtime.config.storage
        self.storage = store_or_path(storage.url, storage.options) if storage else None
        self.started = lease.since
        self.position = destination.position(after)
        self.note = lease.note
        self.intent: Json | None = None
        self.outputs: Json = deepcopy(context.memo.get(offset.exporter, {}).get("outputs", {}))
        self.up_to = destination.position(up_to)
        self.sent = 0
        self.parked = 0
        self.read_all = False
        self._first, self._last = after, up_to
        self._read = self.position
        self._uncommitted: list[int] = []
        self._context = context
        self._db = context.runtime.db
        self._offset = offset
        self._lease = lease
        self._selection = selection
        self._warned: set[str] = set()

    @property
    def place(self) -> Place:
        return self.destination.place(self.position)

    async def batches(self) -> AsyncIterator[list[LineageEvent]]:
        for stretch in self._stretches():
            async for page in self._pages(stretch):
                if batch := [trimmed for event in page if (trimmed := stretch.selection.trimmed(event))]:
                    self._uncommitted += (event.position for event in batch if event.position > self._read)
                    self._read = max(self._read, batch[-1].position)
                    yield batch
        self.read_all = True

    async def intend(self, position: int, intent: Json | None) -> None:
        await self.commit(self.position, self.note)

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
                "shipper.batch_sent", exporter=self._offset.exporter, position=self.place.position, events=done
            )

    async def save_progress(self, **more: object) -> None:
        """Saves the outputs for a later attempt, and the progress for whoever follows this one."""
        first, position = self._first.position, self.place.position
        progress = {"position": position, "done": position - first, "total": self._last.position - first}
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
        exporter, place = self._offset.exporter, self.destination.place(event.position)
        await parked.park_event(self._db, self.name, place, event.json, reason)
        self.parked += 1
        self._context.logger.warning("shipper.parked", exporter=exporter, position=place.position, reason=reason)
        which = "a received event after" if place.seq else "the event at"
        self._context.store_line("WARN", f"{exporter}: parked {which} position {place.position}: {reason}")

    async def in_detail(self, events: Sequence[LineageEvent]) -> list[Any]:
        return await in_detail(self._db, events)

    async def executions(self, keys: Collection[ExecutionKey]) -> dict[ExecutionKey, ExecutionStatus]:
        return await find_executions(self._db, keys)

    def warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < 100:
            self._warned.add(message)
            self._context.log("WARN", f"{self._offset.exporter}: {message}")

    def _stretches(self) -> list[_Stretch]:
        return [_Stretch(self._selection, self.place, self._last)]

    async def _pages(self, stretch: _Stretch) -> AsyncIterator[list[LineageEvent]]:
        selection, after, up_to = stretch
        if self.destination.relays:
            async for relayed in selection.relayed_pages(self._db, after, up_to):
                yield [*map(self.destination.event, relayed)]
        else:
            async for page in selection.pages(self._db, after.position, up_to.position):
                yield page

    async def _move(self, tx: Transaction, position: int) -> None:
        pass


class OffsetShipment(RangeShipment):
    """The shipment of a usual run, in which each commit moves the offset."""

    def __init__(
        self, context: RunnerContext, destination: Destination, selection: Selection, entry: Json, head: Place
    ) -> None:
        after, intent = place_of(entry), intent_of(entry)
        # A run that began later than this one may have had the lease first, and left an intent past `head`.
        super().__init__(context, destination, selection, after, max(after, head, intent.up_to if intent else head))
        self._sent_after = sent_after(entry, selection.filters())
        self._intent = intent
        self.intent = intent.note if intent else None

    async def intend(self, position: int, intent: Json | None) -> None:
        if not self.position <= position <= self.up_to:
            raise AssetdError(f"the exporter intends position {position}, outside {self.position} to {self.up_to}")
        up_to, filters = self.destination.place(position), self._selection.filters()
        self._intent = None if intent is None else Intent(self.place, up_to, filters, intent)
        self.intent = intent
        await super().intend(position, intent)

    async def commit(self, position: int, note: Json | None = None) -> None:
        has_moved = position != self.position
        await super().commit(position, note)
        if has_moved:
            self._intent = self.intent = None

    def _stretches(self) -> list[_Stretch]:
        if not (intent := self._intent) or intent.filters == self._selection.filters():
            return super()._stretches()
        self.warn(f"the events up to position {intent.up_to.position} were under way, and keep the earlier filters")
        earlier = _Stretch(validate(Selection, intent.filters), self.place, intent.up_to)
        return [earlier, _Stretch(self._selection, intent.up_to, self._last)]

    async def _move(self, tx: Transaction, position: int) -> None:
        old, new, filters = self.place, self.destination.place(position), self._selection.filters()
        if self._intent and self._intent.filters != filters and new != old:
            self._sent_after = self._intent.up_to.position  # So `delete` spares what only the new filters select.
        sent = {"after": self._sent_after, "filters": filters, "upTo": new.position}
        intent = self._intent.stored() if self._intent and new == old else None
        if not await exporters.move_offset(tx, self._offset, old=old.position, new=new, sent=sent, intent=intent):
            raise AssetdError(f"the KV key {self._offset.key} was changed or deleted during the run")


class ParkedShipment(RangeShipment):
    """Hands out the parked events that are marked for a retry. One that is not parked again leaves the list."""

    async def _pages(self, stretch: _Stretch) -> AsyncIterator[list[LineageEvent]]:
        after = stretch.after
        while page := await parked.marked(self._db, self.name, after, relays=self.destination.relays):
            yield [*map(self.destination.event, page)]
            after = Place(page[-1].position, page[-1].seq)

    async def _move(self, tx: Transaction, position: int) -> None:
        done = [self.destination.place(at) for at in self._uncommitted if at <= position]
        await parked.delete_marked(tx, self.name, done)
