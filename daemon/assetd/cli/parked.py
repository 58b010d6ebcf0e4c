"""The parked commands."""

from typing import Annotated

from cyclopts import App, Parameter

from assetd.cli.assets import json_or_text
from assetd.cli.output import DEFAULT, Output, count, say, seconds_of
from assetd.cli.session import session
from assetd.model.errors import BadInput, NotFound
from assetd.model.times import iso
from assetd.model.values import Json, check
from assetd.storage import events
from assetd.storage import inbox as sql
from assetd.storage.connection import Row

app = App(name="parked")

Everything = Annotated[bool, Parameter(name="--all", help="Every parked item.")]


@app.command(name="list")
async def list_parked(*, output: Output = DEFAULT) -> None:
    """List the inbox's reports that could not be applied, and the lineage events that an endpoint refused."""
    async with session() as runtime:
        await output.many(
            map(_describe, await runtime.db.fetch(sql.PARKED, output.rows)),
            {
                "ID": "id",
                "TIME": lambda item: seconds_of(item["time"]),
                "SOURCE": "source",
                "POSITION": "position",
                "REASON": "reason",
            },
        )


def _describe(row: Row) -> Json:
    try:
        body = check(json_or_text(row["body"]), 210)
    except BadInput:
        body = row["body"]
    return {**row, "time": iso(row["time"]), "body": body}


@app.command
async def retry(*ids: int, everything: Everything = False) -> None:
    """Try parked items again: a report returns to the inbox, and an event goes with its exporter's next run."""
    rows = await _change(ids, everything, sql.RETRY)
    reports = sum(row["source"] == "inbox" for row in rows)
    say(
        f"{count(reports, 'report')} back in the inbox; "
        f"{count(len(rows) - reports, 'event')} marked for the next `assetd ship`."
    )


@app.command
async def drop(*ids: int, everything: Everything = False) -> None:
    """Give parked items up for good."""
    rows = await _change(ids, everything, events.MARK_DROPPED, sql.DROP)
    say(f"{count(len(rows), 'item')} dropped.")


async def _change(ids: tuple[int, ...], everything: bool, *statements: str) -> list[Row]:
    """Gives the rows of the last statement."""
    if bool(ids) == everything or not all(0 <= id < 2**63 for id in ids):
        raise BadInput("give the ids from `assetd parked list`, or --all")
    async with session() as runtime:
        async with runtime.db.transaction() as connection:
            for statement in statements:
                rows = await connection.fetch(statement, ids or None)
            if unknown := set(ids) - {row["id"] for row in rows}:
                raise NotFound(f"nothing is parked with the id {min(unknown)}, so nothing was changed")
        await runtime.db.wakeups.notify("inbox")
    return rows
