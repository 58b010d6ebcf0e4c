"""Lineage events as the lines of a file, and the name of that file."""

import hashlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from anyio.to_thread import run_sync

from assetd.plugin import LineageEvent, Shipment
from assetd_exporters import ion


class Layout(NamedTuple):
    """How one run cuts its events into files, and what it calls them."""

    format: str
    most_lines: int
    stem: str
    tag: str
    """Tells this exporter's files from those of any other, also of another database."""

    @classmethod
    def of(cls, shipment: Shipment, exporter_id: str, prefix: str, format: str, most_lines: int) -> "Layout":
        digest = hashlib.sha256((shipment.producer + shipment.name).encode()).hexdigest()
        stem = f"{prefix}-{shipment.started:%Y-%m-%dT%H-%M-%S.%fZ}"
        return cls(format, most_lines, stem, f"{exporter_id}-{digest[:8]}")

    def name(self, first: int, last: int) -> str:
        return f"{self.stem}-{first:015}-{last:015}-{self.tag}.{self.format.lower()}"


class EventReader:
    def __init__(self, batches: AsyncIterator[list[LineageEvent]]) -> None:
        self._batches = batches
        self._left: list[LineageEvent] = []

    async def take(self, most: int) -> list[LineageEvent]:
        if most and not self._left:
            self._left = await anext(self._batches, [])
        piece, self._left = self._left[:most], self._left[most:]
        return piece


async def encode(events: list[LineageEvent], format: str) -> bytes:
    if format == "JSON":
        return "\n".join([*(event.json for event in events), ""]).encode()
    return await run_sync(lambda: b"".join([ion.line(event.json).encode() for event in events]))
