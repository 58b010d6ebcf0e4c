"""The execution commands."""

import sys
from typing import Annotated

import anyio
from cyclopts import App, Parameter

from assetd.app import executions
from assetd.cli.output import DEFAULT, Limit, Output, print_json, print_table, say, seconds_of
from assetd.cli.session import session
from assetd.model.states import UNFINISHED, State

app = App(name="execution")


@app.command(name="list")
async def list_executions(
    *, flow: str | None = None, state: State | None = None, partition: str | None = None, output: Output = DEFAULT
) -> None:
    """List executions, newest first.

    Parameters
    ----------
    flow
        Only those of this flow, as namespace.id.
    state
        Only those in this state.
    partition
        Only those for this partition.
    """
    async with session() as call:
        listed = call(executions.newest, flow=flow, state=state, partition=partition)
        await output.many(
            ({name: value for name, value in one.items() if name != "seq"} async for one in listed),
            {
                "ID": "id",
                "FLOW": lambda one: f"{one['namespace']}.{one['flowId']}",
                "PARTITION": "partition",
                "STATE": "state",
                "CREATED": lambda one: seconds_of(one["created"]),
                "STARTED BY": executions.started_by,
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
    async with session() as call:
        execution = await call(executions.show, id, most_events=limit or None)
    if json:
        return print_json(execution)
    events, runs = execution["events"], execution["taskRuns"]
    fields = {name: value for name, value in execution.items() if name not in ("events", "taskRuns")}
    DEFAULT.one(fields | {"trigger": executions.started_by(execution)})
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
    async with session() as call:
        after, printed = 0, 0
        while True:
            state = (await call(executions.get, id))["state"]
            async for line in call(executions.logs, id, after=after):
                print_json(line) if json else print_log_line(line)
                after, printed = line["seq"], printed + 1
                if printed == limit:
                    return
            if not follow or state not in UNFINISHED:
                return
            sys.stdout.flush()
            await anyio.sleep(0.25)


def print_log_line(line: executions.LogLineJson) -> None:
    say(f"{line['timestamp'][:23]}Z {line['level']:5} {line['taskId']}  " + line["message"].replace("\n", "\n    "))


@app.command
async def retry(id: str, /) -> None:
    """Queue a failed, killed or cancelled execution again. The tasks that succeeded do not run again."""
    async with session() as call:
        await call(executions.retry, id)
        say(f"{id} is queued again.")
        await call.mention_no_daemon()


@app.command
async def kill(id: str, /) -> None:
    """End an execution and its subflows. Its `finally` tasks still run, unless you kill it a second time."""
    async with session() as call:
        state = await call(executions.kill, id)
    say(f"{id} is {'killed' if state is State.KILLED else 'being killed'}.")
