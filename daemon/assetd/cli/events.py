"""The event commands."""

import asyncio
import sys
from typing import Annotated

from cyclopts import App, Parameter

from assetd.cli.actions import events
from assetd.cli.output import DEFAULT, Output, note, print_json, say
from assetd.cli.session import session
from assetd.model.values import storable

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

    async def show_new(most: int = 0) -> None:
        nonlocal position
        shown = 0
        async for event in call(events.after, position=position, asset=asset):
            line = f"{event['position']:>8}  {event['eventTime']}  {event['event']:7}  {event['asset']['id']}"
            print_json(event) if output.json else say(line)
            position, shown = event["position"], shown + 1
            if shown == most:
                break
        sys.stdout.flush()

    async with session() as call:
        skipped = await call(events.position_before_last, count=output.limit, asset=asset) if output.limit else 0
        position = skipped
        await show_new(output.limit)
        if skipped:
            note(f"Only the last {output.limit} are shown. --limit 0 shows all.")
        if not (position or output.json):
            note(f"There are no events of {asset}." if asset else "There are no events.")
        while follow:
            await asyncio.sleep(0.25)
            await call.with_retries(show_new)
