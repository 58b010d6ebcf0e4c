"""The parked commands."""

from typing import Annotated

from cyclopts import App, Parameter

from assetd.cli.actions import parked
from assetd.cli.output import DEFAULT, Output, say, seconds_of
from assetd.cli.session import session
from assetd.model.errors import BadInput
from assetd.model.values import counted

app = App(name="parked")

Everything = Annotated[bool, Parameter(name="--all", help="Every parked item.")]


@app.command(name="list")
async def list_parked(*, output: Output = DEFAULT) -> None:
    """List the inbox's reports that could not be applied, and the lineage events that an endpoint refused."""
    async with session() as call:
        await output.many(
            await call(parked.oldest, limit=output.rows),
            {
                "ID": "id",
                "TIME": lambda item: seconds_of(item["time"]),
                "SOURCE": "source",
                "POSITION": "position",
                "REASON": "reason",
            },
        )


@app.command
async def retry(*ids: int, everything: Everything = False) -> None:
    """Try parked items again: a report returns to the inbox, and an event goes with its exporter's next run."""
    chosen = _chosen(ids, everything)
    async with session() as call:
        retried = await call(parked.retry, ids=chosen)
    say(
        f"{counted(retried['reports'], 'report')} back in the inbox; "
        f"{counted(retried['events'], 'event')} marked for the next `assetd ship`."
    )


@app.command
async def drop(*ids: int, everything: Everything = False) -> None:
    """Give parked items up for good."""
    chosen = _chosen(ids, everything)
    async with session() as call:
        say(f"{counted(await call(parked.drop, ids=chosen), 'item')} dropped.")


def _chosen(ids: tuple[int, ...], everything: bool) -> list[int] | None:
    if bool(ids) == everything or not all(0 <= id < 2**63 for id in ids):
        raise BadInput("give the ids from `assetd parked list`, or --all")
    return list(ids) or None
