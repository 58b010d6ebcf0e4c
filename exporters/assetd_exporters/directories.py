"""Writes lineage events to the files of a directory, each event to exactly one.

A file is published in three steps. It is written under a hidden name and synced; one transaction moves the offset
and notes the rename; it is renamed, the directory is synced and the note is cleared. Whoever finds a note finishes
it. A hidden file that is gone then was renamed already, so a consumer may remove files the moment they appear.
"""

import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import anyio
from anyio.to_thread import run_sync

from assetd.plugin import AssetdError, LineageEvent, Shipment, sync_to_disk
from assetd_exporters.lines import EventReader, Layout, encode

MARKER = ".assetd-marker"


async def write(shipment: Shipment, directory: Path, layout: Layout) -> None:
    await _remove_abandoned(shipment, directory, layout.tag)
    reader = EventReader(shipment.batches())
    while first := await reader.take(layout.most_lines):
        await _publish(shipment, directory, layout, first, reader)


async def _publish(
    shipment: Shipment, directory: Path, layout: Layout, events: list[LineageEvent], reader: EventReader
) -> None:
    marker = await run_sync(_ensure_marker, directory)
    hidden = directory / f".{layout.tag}.{uuid4().hex}.tmp"
    first, room = events[0].position, layout.most_lines
    try:
        async with await anyio.open_file(hidden, "xb") as file:
            while events:
                await file.write(await encode(events, layout.format))
                last, room = events[-1].position, room - len(events)
                events = await reader.take(room)
            await file.flush()
            await run_sync(os.fsync, file.wrapped.fileno())
        await run_sync(sync_to_disk, directory)
    except BaseException:
        hidden.unlink(missing_ok=True)
        raise
    # If this fails it may still have committed, so the hidden file stays for the next run to judge.
    await shipment.commit(last, {"hidden": str(hidden), "name": layout.name(first, last), "marker": marker})
    await finish(shipment)


async def finish(shipment: Shipment) -> None:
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
    sync_to_disk(directory)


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
        sync_to_disk(directory.parent)
    while not (marker := _read_marker(directory)):
        with (directory / MARKER).open("a") as file:
            # Of several exporters that do this at once, the first line wins.
            file.write(uuid4().hex + "\n")
            file.flush()
            os.fsync(file.fileno())
    return marker
