"""Writes lineage events to ION or JSON files, each event to exactly one.

A file is published in three steps. It is written under a hidden name and synced; one transaction moves the offset
and notes the rename; it is renamed, the directory is synced and the note is cleared. Whoever finds a note finishes
it. A hidden file that is gone then was renamed already, so a consumer may remove files the moment they appear.
"""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import uuid4

import anyio
from anyio.to_thread import run_sync
from pydantic import Field

from assetd.plugin import ANY_CASE, AssetdError, Exporter, LineageEvent, Shipment, ion_lines, matching

MARKER = ".assetd-marker"


class FileExporter(Exporter):
    format: Annotated[Literal["ION", "JSON"], ANY_CASE] = "ION"
    log_file_prefix: Annotated[str, matching(r"(?a)\w[\w.=-]{0,99}", "up to 100 letters, digits and . _ = -")] = (
        "kestra-log-file"
    )
    max_lines_per_file: int = Field(100_000, ge=1, le=2**31 - 1)
    directory: Path = Path("exports")

    async def export(self, shipment: Shipment) -> None:
        shipment.outputs.setdefault("uris", [])
        directory = shipment.state_dir / os.path.expanduser(self.directory)
        tag = f"{self.id}-{hashlib.sha256((shipment.producer + shipment.name).encode()).hexdigest()[:8]}"
        try:
            await _finish(shipment)
            await _remove_abandoned(shipment, directory, tag)
            reader = _EventReader(shipment.batches())
            while first := await reader.take(self.max_lines_per_file):
                await self._publish(shipment, directory, tag, first, reader)
        except OSError as error:
            raise AssetdError(f"cannot write to {directory}: {error.strerror or error}") from None

    async def _publish(
        self, shipment: Shipment, directory: Path, tag: str, events: list[LineageEvent], reader: "_EventReader"
    ) -> None:
        marker = await run_sync(_ensure_marker, directory)
        hidden = directory / f".{tag}.{uuid4().hex}.tmp"
        first, room = events[0].position, self.max_lines_per_file
        try:
            async with await anyio.open_file(hidden, "xb") as file:
                while events:
                    await file.write(await self._encode(events))
                    last, room = events[-1].position, room - len(events)
                    events = await reader.take(room)
                await file.flush()
                await run_sync(os.fsync, file.wrapped.fileno())
            await run_sync(_sync, directory)
        except BaseException:
            hidden.unlink(missing_ok=True)
            raise
        time = shipment.started.strftime("%Y-%m-%dT%H-%M-%S.%fZ")
        name = f"{self.log_file_prefix}-{time}-{first:015}-{last:015}-{tag}.{self.format.lower()}"
        # If this fails it may still have committed, so the hidden file stays for the next run to judge.
        await shipment.commit(last, {"hidden": str(hidden), "name": name, "marker": marker})
        await _finish(shipment)

    async def _encode(self, events: list[LineageEvent]) -> bytes:
        if self.format == "JSON":
            return ("\n".join([event.json for event in events]) + "\n").encode()
        return await run_sync(ion_lines, map(_with_timestamps, events))


class _EventReader:
    def __init__(self, batches: AsyncIterator[list[LineageEvent]]) -> None:
        self._batches = batches
        self._left: list[LineageEvent] = []

    async def take(self, most: int) -> list[LineageEvent]:
        if most and not self._left:
            self._left = await anext(self._batches, [])
        piece, self._left = self._left[:most], self._left[most:]
        return piece


def _with_timestamps(event: LineageEvent) -> Any:
    body = event.decode()
    for name in ("startDate", "endDate", "timestamp"):
        body[name] = datetime.fromisoformat(body[name])
    for asset in (*body["inputs"], *body["outputs"]):
        for name in ("created", "updated"):
            asset[name] = asset[name] and datetime.fromisoformat(asset[name])
    return body


async def _finish(shipment: Shipment) -> None:
    """Renames the hidden file that the note names, if there is one, and clears the note."""
    if (note := shipment.note) and "hidden" in note:  # An exporter of another type may have had this id.
        hidden = Path(note["hidden"])
        published = hidden.with_name(note["name"])
        await run_sync(_rename, hidden, published, note["marker"])
        if published.as_uri() not in shipment.outputs["uris"]:
            shipment.outputs["uris"].append(published.as_uri())
        await shipment.commit(shipment.position)


def _rename(hidden: Path, published: Path, marker: str) -> None:
    directory = hidden.parent
    if hidden.exists():
        if published.exists():
            raise AssetdError(f"{published} exists already. Move it away")
        with suppress(FileNotFoundError):  # A run that was only frozen got there first.
            hidden.rename(published)
    elif _read_marker(directory) != marker:
        raise AssetdError(
            f"{published.name} was being published to {directory}, and this is another disk. Run this on the machine "
            f"that has it. If that disk is gone, write {marker} to {directory / MARKER}, and resend with `ship --since`"
        )
    _sync(directory)


async def _remove_abandoned(shipment: Shipment, directory: Path, tag: str) -> None:
    if abandoned := await run_sync(lambda: list(directory.glob(f".{tag}.*.tmp"))):
        # The commit proves that the lease was still ours after the listing, so none of these is a later run's.
        await shipment.commit(shipment.position)
        for file in abandoned:
            file.unlink(missing_ok=True)


def _read_marker(directory: Path) -> str | None:
    with suppress(FileNotFoundError):
        return next(iter((directory / MARKER).read_text().split()), None)
    return None


def _ensure_marker(directory: Path) -> str:
    """The directory's marker, which tells it from one of the same name on another disk."""
    if not directory.is_dir():
        directory.mkdir(parents=True, exist_ok=True)
        _sync(directory.parent)
    while not (marker := _read_marker(directory)):
        with (directory / MARKER).open("a") as file:
            # Of several exporters that do this at once, the first line wins.
            file.write(uuid4().hex + "\n")
            file.flush()
            os.fsync(file.fileno())
    return marker


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
