"""The job commands."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from assetd.cli.actions import runs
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


@app.command(name="list")
async def list_runs(*, job: str | None = None, state: str | None = None, output: Output = DEFAULT) -> None:
    """List the runs of outside jobs, newest first.

    Parameters
    ----------
    job
        Only the runs of the job with this name, and their children.
    state
        Only those in this state.
    """
    wanted: dict[str, Any] = {"job": job, "state": state}
    async with session() as call:
        await output.many(call(runs.newest, **wanted), _COLUMNS)


@app.command
async def show(
    id: Annotated[str, Parameter(help="A run's id, or a job's name for its last run.")], /, *, output: Output = DEFAULT
) -> None:
    """Show a run of an outside job, with the runs that it is the parent of."""
    async with session() as call:
        run = await call(runs.show, id=id)
    if output.json:
        print_json(run)
        return
    lists = {"inputs": ", ".join(run["inputs"]), "outputs": ", ".join(run["outputs"])}
    print_table(
        [(name, value) for name, value in {**run, **lists}.items() if name not in ("children", "earlierAttempts")]
    )
    if run["children"]:
        say()
        await output.many(run["children"], _COLUMNS)
