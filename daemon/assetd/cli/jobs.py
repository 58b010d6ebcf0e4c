"""The job commands."""

from typing import Annotated

from cyclopts import App, Parameter

from assetd.app import jobs
from assetd.cli.commands import command
from assetd.cli.output import DEFAULT, Columns, Output, print_json, print_table, say, seconds_of
from assetd.cli.session import session

app = App(name="job")

_COLUMNS: Columns = {
    "RUN": "id",
    "NAMESPACE": "namespace",
    "JOB": "job",
    "STATE": "state",
    "START": lambda run: seconds_of(run["startDate"]),
    "END": lambda run: seconds_of(run["endDate"]),
    "ERROR": lambda run: (run["error"] or "")[:100],
}

command(app, "list", jobs.search, _COLUMNS)


@app.command
async def show(
    id: Annotated[str, Parameter(help="A run's id, or a job's name for its last run.")], /, *, output: Output = DEFAULT
) -> None:
    """Show a run of an outside job, with the runs that it is the parent of."""
    async with session() as call:
        run = await call(jobs.show, id)
    if output.json:
        print_json(run)
        return
    lists = {"inputs": ", ".join(run["inputs"]), "outputs": ", ".join(run["outputs"])}
    print_table([(name, value) for name, value in {**run, **lists}.items() if name != "children"])
    if run["children"]:
        say()
        await output.many(run["children"], _COLUMNS)
