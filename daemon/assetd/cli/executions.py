"""The execution commands."""

import sys
from typing import Annotated

import anyio
from cyclopts import App, Parameter

from assetd.cli.output import DEFAULT, Limit, Output, note, print_json, print_table, say, seconds_of
from assetd.cli.session import session
from assetd.model.errors import Refused
from assetd.model.states import UNFINISHED, State
from assetd.model.values import Json, storable
from assetd.runner import history
from assetd.storage import daemons, executions, flows
from assetd.storage.database import Database

app = App(name="execution")


@app.command(name="list")
async def list_executions(*, flow: str | None = None, state: State | None = None, output: Output = DEFAULT) -> None:
    """List executions, newest first.

    Parameters
    ----------
    flow
        Only those of this flow, as namespace.id.
    state
        Only those in this state.
    """
    async with session() as runtime:
        if flow and (known := [one.key for one in await flows.every(runtime.db)]) and storable(flow) not in known:
            await runtime.flows.find(storable(flow))
        await output.many(
            (
                history.describe(row)
                async for row in executions.newest(
                    runtime.db, flow=flow and storable(flow), state=state, before=history.NEWEST
                )
            ),
            {
                "ID": "id",
                "FLOW": lambda one: f"{one['namespace']}.{one['flowId']}",
                "STATE": "state",
                "CREATED": lambda one: seconds_of(one["created"]),
                "STARTED BY": history.started_by,
            },
        )


@app.command
async def show(id: str, /, *, json: bool = False, limit: Limit = 0) -> None:
    """Show an execution, the events that caused it, and its tasks.

    Parameters
    ----------
    json
        Print it as one JSON object.
    limit
        The most events to print. 0 prints all.
    """
    async with session() as runtime:
        execution = await history.show(runtime.db, id, limit or None)
    if json:
        return print_json(execution)
    events, runs = execution.pop("events"), execution.pop("taskRuns")
    DEFAULT.one(execution | {"trigger": history.started_by(execution)})
    if events:
        say("\nCaused by")
        print_table([(one["position"], one["eventTime"], one["event"], one["asset"]["id"]) for one in events], "  ")
    if runs:
        say("\nTasks")
        print_table(
            [
                (run["taskId"], run["state"], f"attempt {run['attempts']}", run["error"] or run["outputs"])
                for run in runs
            ],
            "  ",
        )
    return None


@app.command
async def logs(
    id: str, /, *, follow: Annotated[bool, Parameter(alias="-f")] = False, json: bool = False, limit: Limit = 0
) -> None:
    """Print the logs of an execution's tasks.

    Parameters
    ----------
    follow
        Go on until the execution ends.
    json
        Print one JSON object a line.
    limit
        The most lines to print. 0 prints all.
    """
    async with session() as runtime:
        after, printed = 0, 0
        while True:
            state = (await history.find(runtime.db, id)).state
            async for line in history.logs(runtime.db, id, after):
                print_json(line) if json else print_log_line(line)
                after, printed = line["seq"], printed + 1
                if printed == limit:
                    return
            if not follow or state not in UNFINISHED:
                return
            sys.stdout.flush()
            await anyio.sleep(0.25)


def print_log_line(line: Json) -> None:
    say(f"{line['timestamp'][:23]}Z {line['level']:5} {line['taskId']}  " + line["message"].replace("\n", "\n    "))


@app.command
async def retry(id: str, /) -> None:
    """Queue a failed, killed or cancelled execution again. The tasks that succeeded do not run again."""
    async with session() as runtime:
        await history.retry(runtime.db, id)
        say(f"{id} is queued again.")
        await mention_no_daemon(runtime.db)


@app.command
async def kill(id: str, /) -> None:
    """End an execution and its subflows. Its `finally` tasks still run, unless you kill it a second time."""
    async with session() as runtime:
        state = (await history.find(runtime.db, id)).state
        killed = await history.kill(runtime.db, [id])
        if id not in killed:
            raise Refused(f"the execution has ended already: it is {state}")
        say(f"{id} is {'killed' if killed[id] == State.KILLED else 'being killed'}.")


async def mention_no_daemon(db: Database) -> None:
    if not await daemons.any_alive(db):
        note("No daemon is alive. It starts with the next `assetd run` or `assetd catch-up`.")
