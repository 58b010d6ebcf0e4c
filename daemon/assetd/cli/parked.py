"""The parked commands."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from assetd.cli.assets import json_or_text
from assetd.cli.output import DEFAULT, Output, count, say, seconds_of
from assetd.cli.session import session
from assetd.model.errors import BadInput, NotFound
from assetd.model.times import iso
from assetd.model.values import Json, check
from assetd.storage import parked

app = App(name="parked")

Everything = Annotated[bool, Parameter(name="--all", help="Every parked item.")]


@app.command(name="list")
async def list_parked(*, output: Output = DEFAULT) -> None:
    """List the inbox's reports that could not be applied, and the lineage events that an endpoint refused."""
    async with session() as runtime:
        await output.many(
            map(_describe, await parked.oldest(runtime.db, output.rows)),
            {
                "ID": "id",
                "TIME": lambda item: seconds_of(item["time"]),
                "SOURCE": "source",
                "POSITION": "position",
                "REASON": "reason",
            },
        )


def _describe(row: parked.Item) -> Json:
    try:
        body = check(json_or_text(row.body), 210)
    except BadInput:
        body = row.body
    return {**row._asdict(), "time": iso(row.time), "body": body}


@app.command
async def retry(*ids: int, everything: Everything = False) -> None:
    """Try parked items again: a report returns to the inbox, and an event goes with its exporter's next run."""
    rows = await _change(ids, everything, parked.retry)
    reports = sum(source == "inbox" for source in rows.values())
    say(
        f"{count(reports, 'report')} back in the inbox; "
        f"{count(len(rows) - reports, 'event')} marked for the next `assetd ship`."
    )


@app.command
async def drop(*ids: int, everything: Everything = False) -> None:
    """Give parked items up for good."""
    rows = await _change(ids, everything, parked.drop)
    say(f"{count(len(rows), 'item')} dropped.")


async def _change(ids: tuple[int, ...], everything: bool, change: Any) -> Any:
    if bool(ids) == everything or not all(0 <= id < 2**63 for id in ids):
        raise BadInput("give the ids from `assetd parked list`, or --all")
    async with session() as runtime:
        async with runtime.db.transaction() as connection:
            rows = await change(connection, ids or None)
            if unknown := set(ids) - set(rows):
                raise NotFound(f"nothing is parked with the id {min(unknown)}, so nothing was changed")
        await runtime.db.wakeups.notify("inbox")
    return rows
