"""Writes lineage events to the objects of a bucket, each event to exactly one.

A bucket cannot rename, so an object is published in three other steps. Its name and its last position are stored as
the intent, with the offset unmoved; it is put in one request, which never overwrites; the offset moves past it.
Whoever finds an intent puts the same events under the same name. So it does not matter whether the first put
arrived, or is still to come from a frozen daemon, and the right to write is the only one needed.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

from assetd.plugin import AssetdError, ObjectExists, Shipment, Store, StoreRefused
from assetd_exporters.lines import EventReader, Layout, encode

_FULL = 16 * 2**20
"""An object is held in memory, so it ends with the batch that takes it past this size."""


class _Object(NamedTuple):
    name: str
    last: int
    content: bytes


class Bucket(NamedTuple):
    store: Store
    folder: str = ""
    """Empty, or a path in the store that ends in a slash."""

    @property
    def url(self) -> str:
        return self.store.url + self.folder

    async def write(self, shipment: Shipment, layout: Layout) -> None:
        if shipment.intent:
            await self.finish(shipment, shipment.intent)
        reader = EventReader(shipment.batches())
        following = await _read(reader, layout)
        while current := following:
            intent = {"url": self.url, "name": current.name, "last": current.last, "format": layout.format}
            await shipment.intend(current.last, intent)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._put, shipment, current)
                    following = await _read(reader, layout)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            await shipment.commit(current.last)

    async def finish(self, shipment: Shipment, intent: Mapping[str, Any]) -> None:
        last, pieces = intent["last"], []
        async for batch in shipment.batches():
            if events := [event for event in batch if event.position <= last]:
                pieces.append(await encode(events, intent["format"]))
            if batch[-1].position >= last:
                break
        if pieces:  # Otherwise they have been purged since.
            await self._put(shipment, _Object(intent["name"], last, b"".join(pieces)))
        await shipment.commit(last)

    async def _put(self, shipment: Shipment, one: _Object) -> None:
        with suppress(ObjectExists):
            await self.store.put(self.folder + one.name, one.content, create=True)
        _list(shipment, self.url + one.name)


async def settle_elsewhere(shipment: Shipment, url: str | None, options: Mapping[str, str] | None) -> None:
    """Ends an intent that was for another place than `url`. `options` is None if there are none to try it with.

    In the same bucket the object is finished, since `directory` may be an expression that changes by itself. Another
    bucket may have been a mistake, so it is only looked at. What is not known to be there goes to the new place.
    """
    if not (intent := shipment.intent) or intent["url"] == url:
        return
    old, may_be_there = intent["url"] + intent["name"], True
    if options is not None and url and _bucket_of(url) == _bucket_of(old):
        with suppress(StoreRefused):
            await Bucket(Store(intent["url"], options)).finish(shipment, intent)
            shipment.warn(f"{old} was begun before `directory` changed, and is finished there")
            return
    elif options is not None:
        found = None
        with suppress(AssetdError):
            may_be_there = bool(found := await Store(intent["url"], options).find(intent["name"]))
        if found:
            _list(shipment, old)
            await shipment.commit(intent["last"])
            return
    if may_be_there:
        shipment.warn(f"an earlier run may have written {old}. Its events go to the new directory, so delete it if so")
    await shipment.intend(shipment.position, None)


def _bucket_of(url: str) -> list[str]:
    return url.split("/")[:3]


async def _read(reader: EventReader, layout: Layout) -> _Object | None:
    pieces: list[bytes] = []
    first, last, size, room = 0, 0, 0, layout.most_lines
    while size < _FULL and (events := await reader.take(room)):
        pieces.append(await encode(events, layout.format))
        first, last = first or events[0].position, events[-1].position
        size, room = size + len(pieces[-1]), room - len(events)
    return _Object(layout.name(first, last), last, b"".join(pieces)) if pieces else None


def _list(shipment: Shipment, uri: str) -> None:
    if uri not in shipment.outputs["uris"]:
        shipment.outputs["uris"].append(uri)
