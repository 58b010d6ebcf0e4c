"""Where each exporter stands. The offsets of one shipper share a key in the KV store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import uuid4

import anyio

from assetd.model.errors import AssetdError, Unavailable
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.storage import exporters, kv, lineage, received
from assetd.storage.database import Database
from assetd.storage.exporters import Lease, Offset
from assetd.storage.received import LAST, Place


def _entry_in(value: Any, offset: Offset) -> Json | None:
    entry = value.get(offset.exporter) if isinstance(value, dict) else None
    return entry if isinstance(entry, dict) and _is_position(entry.get("position")) else None


async def read(db: Database, offset: Offset) -> Json:
    stored = await kv.get(db, offset.namespace, offset.key)
    if entry := _entry_in(stored and stored.value, offset):
        return entry
    raise AssetdError(
        f"the KV key {offset.key} holds no offset for it. Run `assetd ship --reset {offset.exporter} --to TIME`"
    )


def _is_position(value: Any) -> bool:
    """Whether the database can take the value as a position. Anyone may edit the key."""
    return type(value) is int and abs(value) < 2**63


class ExporterPosition(NamedTuple):
    """A configured exporter, and the place up to which it needs nothing."""

    flow: str
    task_id: str
    offset: Offset
    place: Place
    relays: bool


async def place_at(db: Database, moment: datetime) -> Place:
    """The place just before the first event at or after a time. A received event may outlast the lineage events."""
    positions = (await lineage.position_before(db, moment), await received.first_after(db, moment))
    return await received.place_at(db, min(one for one in positions if one is not None), moment)


async def entry_at(db: Database, moment: datetime) -> Json:
    position, seq = await place_at(db, moment)
    return {"position": position, "date": iso(moment)} | ({"received": seq} if seq else {})


def place_of(entry: Json) -> Place:
    return Place(entry["position"], entry["received"] if _is_position(entry.get("received")) else 0)


def sent_after(entry: Json, filters: Json) -> int:
    """The position after which the exporter got all that these filters select, up to its own position."""
    match entry.get("sent"):
        case {"after": int(after), "upTo": up_to, "filters": used} if (up_to, used) == (entry["position"], filters):
            return after if _is_position(after) else int(entry["position"])
    return int(entry["position"])


class Intent(NamedTuple):
    """What an exporter stored with `Shipment.intend`, and the events that it was about."""

    after: Place
    up_to: Place
    filters: Json
    note: Json

    def stored(self) -> Json:
        return {"after": [*self.after], "upTo": [*self.up_to], "filters": self.filters, "note": self.note}


def intent_of(entry: Json) -> Intent | None:
    """The entry's intent, unless someone has moved the offset by editing the key."""
    match entry.get("intent"):
        case {"after": after, "upTo": [position, seq], "filters": dict(filters), "note": dict(note)}:
            if after == [*place_of(entry)] and _is_position(position) and _is_position(seq):
                return Intent(place_of(entry), Place(position, seq), filters, note)
    return None


async def exporter_positions(db: Database) -> list[ExporterPosition]:
    found = []
    for exporter, value in await exporters.configured(db):
        entry = _entry_in(value, exporter.offset) or await entry_at(db, db.now() - exporter.lookback)
        place = place_of(entry) if exporter.relays else Place(entry["position"], LAST)
        found.append(ExporterPosition(exporter.flow, exporter.task_id, exporter.offset, place, exporter.relays))
    return found


@asynccontextmanager
async def leased(db: Database, offset: Offset, ttl: timedelta) -> AsyncIterator[Lease]:
    """Holds the exporter's lease, once no other run has it. The holder calls `renew_until_lost`."""
    token = uuid4()
    while not (lease := await exporters.acquire_lease(db, offset, token, ttl)):
        await anyio.sleep(0.1)
    try:
        yield lease
    finally:
        with anyio.move_on_after(2, shield=True), suppress(Unavailable):
            await exporters.release_lease(db, offset, lease)


async def renew_until_lost(db: Database, offset: Offset, lease: Lease, ttl: timedelta) -> None:
    while True:
        await anyio.sleep(ttl.total_seconds() / 4)
        if not await db.with_retries(lambda: exporters.renew_lease(db, offset, lease, ttl)):
            return


async def reset(db: Database, offset: Offset, moment: datetime, ttl: timedelta) -> int:
    """Moves the offset to that time. The note stays, so a half-published file is still finished."""
    async with leased(db, offset, ttl):
        entry = await entry_at(db, moment)
        await exporters.set_offset(db, offset, entry)
    return int(entry["position"])
