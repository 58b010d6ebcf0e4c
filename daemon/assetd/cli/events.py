"""The event commands."""

import sys
from typing import Annotated

import anyio
from cyclopts import App, Parameter

from assetd.cli.output import DEFAULT, Output, note, print_json, say
from assetd.cli.session import session
from assetd.model.events import AssetEvent
from assetd.model.times import iso
from assetd.model.values import storable
from assetd.storage.events import after, position_before_last

app = App(name="event")


@app.command(name="list")
async def list_events(
    *, asset: str | None = None, follow: Annotated[bool, Parameter(alias="-f")] = False, output: Output = DEFAULT
) -> None:
    """List the latest asset events, oldest first.

    Parameters
    ----------
    asset
        Only those of the asset with this id.
    follow
        Go on with new events, until Ctrl-C.
    """

    asset, position = asset and storable(asset), 0

    def show(events: list[AssetEvent]) -> None:
        nonlocal position
        for event in events:
            line = f"{event.position:>8}  {iso(event.time)}  {event.kind:7}  {event.asset['id']}"
            print_json(event.to_json()) if output.json else say(line)
            position = event.position
        sys.stdout.flush()

    async def show_new(most: int = 0) -> None:
        shown = 0
        while events := await after(db, position, asset):
            show(events[: most - shown] if most else events)
            if 0 < most <= (shown := shown + len(events)):
                return

    async with session() as runtime:
        db = runtime.db
        position = skipped = await position_before_last(db, output.limit, asset) if output.limit else 0
        await show_new(output.limit)
        if skipped:
            note(f"Only the last {output.limit} are shown. --limit 0 shows all.")
        if not (position or output.json):
            note(f"There are no events of {asset}." if asset else "There are no events.")
        while follow:
            await anyio.sleep(0.25)
            await db.with_retries(show_new)
