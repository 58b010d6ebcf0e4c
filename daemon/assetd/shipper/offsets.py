"""Where each exporter stands. The offsets of one shipper share a key in the KV store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import anyio

from assetd.model.errors import AssetdError, Unavailable
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.storage import events, kv
from assetd.storage import offsets as sql
from assetd.storage.database import Database


class Offset(NamedTuple):
    """Names an exporter's entry: {position, date, sent}.

    `sent` is {after, upTo, filters}: the unbroken stretch that the exporter really went through with one set of
    filters, less what `delete` has judged. Only a commit writes it, so no reset, edit of the key or change of the
    filters makes a skipped event look delivered.
    """

    namespace: str
    key: str
    exporter: str

    @property
    def name(self) -> str:
        return "/".join(self)

    def entry_in(self, value: Any) -> Json | None:
        entry = value.get(self.exporter) if isinstance(value, dict) else None
        return entry if isinstance(entry, dict) and _is_position(entry.get("position")) else None

    async def read(self, db: Database) -> Json:
        row = await db.row(kv.GET, self.namespace, self.key)
        if entry := self.entry_in(row and row["value"]):
            return entry
        raise AssetdError(
            f"the KV key {self.key} holds no offset for it. Run `assetd ship --reset {self.exporter} --to TIME`"
        )


def _is_position(value: Any) -> bool:
    """Whether the database can take it as one. Anyone may edit the key."""
    return type(value) is int and abs(value) < 2**63


class ExporterPosition(NamedTuple):
    """A configured exporter, and the position up to which it needs nothing."""

    flow: str
    task_id: str
    offset: Offset
    position: int


class Lease(NamedTuple):
    token: UUID
    since: datetime
    note: Json | None


async def entry_at(db: Database, moment: datetime) -> Json:
    return {"position": await db.value(events.LINEAGE_BEFORE, moment), "date": iso(moment)}


def sent_after(entry: Json, filters: Json) -> int:
    """The exporter got all that these filters select between the result and its position."""
    match entry.get("sent"):
        case {"after": int(after), "upTo": up_to, "filters": used} if (up_to, used) == (entry["position"], filters):
            return after if _is_position(after) else int(entry["position"])
    return int(entry["position"])


async def exporter_positions(db: Database) -> list[ExporterPosition]:
    found = []
    for row in await db.fetch(sql.CONFIGURED):
        offset = Offset(row["namespace"], row["offset_key"], row["id"])
        entry = offset.entry_in(row["value"]) or await entry_at(db, db.now() - row["lookback"])
        found.append(ExporterPosition(row["flow"], row["task_id"], offset, entry["position"]))
    return found


@asynccontextmanager
async def leased(db: Database, offset: Offset, ttl: timedelta) -> AsyncIterator[Lease]:
    """Waits for the exporter's other run, if there is one. The holder renews the lease with `keep`."""
    token = uuid4()
    while not (row := await db.row(sql.ACQUIRE, offset.name, token, ttl)):
        await anyio.sleep(0.1)
    try:
        yield Lease(token, row["now"], row["note"])
    finally:
        with anyio.move_on_after(2, shield=True), suppress(Unavailable):
            await db.fetch(sql.RELEASE, offset.name, token)


async def keep(db: Database, offset: Offset, lease: Lease, ttl: timedelta) -> None:
    """Returns when the lease is lost."""
    while True:
        await anyio.sleep(ttl.total_seconds() / 4)
        if not await db.with_retries(lambda: db.value(sql.RENEW, offset.name, lease.token, ttl)):
            return


async def reset(db: Database, offset: Offset, moment: datetime, ttl: timedelta) -> int:
    """The exporter's next run starts at that time. The note stays, so a half-published file is still finished."""
    async with leased(db, offset, ttl):
        entry = await entry_at(db, moment)
        await db.fetch(sql.SET, offset.namespace, offset.key, {offset.exporter: entry})
    return int(entry["position"])
