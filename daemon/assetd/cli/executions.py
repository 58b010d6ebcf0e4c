"""The execution commands."""

import asyncio
import sys
from collections.abc import AsyncIterable
from typing import Annotated

from cyclopts import App, Parameter

from assetd.cli.actions import executions, mending
from assetd.cli.output import DEFAULT, Limit, Output, note, print_json, print_table, say, seconds_of
from assetd.cli.session import session
from assetd.model.errors import BadInput
from assetd.model.executions import started_by
from assetd.model.states import UNFINISHED, State
from assetd.model.times import parse_past
from assetd.model.values import counted

app = App(name="execution")

_NOW = {State.QUEUED: "queued again", State.RUNNING: "being killed", State.KILLED: "killed"}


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
                "STARTED BY": started_by,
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
        execution = await call(executions.show, id=id, most_events=limit or None)
    if json:
        return print_json(execution)
    events, runs = execution["events"], execution["taskRuns"]
    fields = {name: value for name, value in execution.items() if name not in ("events", "taskRuns", "operations")}
    DEFAULT.one(fields | {"trigger": started_by(execution)})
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
    if operations := execution["operations"]:
        say("\nOperations")
        print_table([(one["time"], one["action"], one["by"]) for one in operations], "  ")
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
    after, printed = 0, 0

    async def show_new() -> bool:
        """Says whether more lines may follow."""
        nonlocal after, printed
        state = (await call(executions.get, id=id))["state"]
        async for line in call(executions.logs, id=id, after=after):
            print_json(line) if json else print_log_line(line)
            after, printed = line["seq"], printed + 1
            if printed == limit:
                return False
        sys.stdout.flush()
        return state in UNFINISHED

    async with session() as call:
        has_more = await show_new()
        while follow and has_more:
            await asyncio.sleep(0.25)
            has_more = await call.with_retries(show_new)


def print_log_line(line: executions.LogLineJson) -> None:
    say(f"{line['timestamp'][:23]}Z {line['level']:5} {line['taskId']}  " + line["message"].replace("\n", "\n    "))


@app.command
async def retry(
    id: str | None = None,
    /,
    *,
    flow: str | None = None,
    state: State | None = None,
    since: str | None = None,
    latest: bool = False,
    from_start: bool = False,
) -> int:
    """Queue failed, killed or cancelled executions again. The tasks that succeeded do not run again.

    Parameters
    ----------
    id
        One execution. Or else choose many, with --flow, --state and --since.
    flow
        Those of this flow, as namespace.id.
    state
        Those in this state. By default FAILED.
    since
        Those that ended at this time or later: a date, an ISO time, or an age such as 2h.
    latest
        Run the flow's latest revision instead of the execution's own.
    from_start
        Run the tasks that succeeded again too.
    """
    _check_choice(id, flow, state, since)
    async with session() as call:
        if latest:
            await call.store_flows()
        if id is not None:
            await call(mending.retry, id=id, latest=latest, from_start=from_start)
            say(f"{id} is queued again.")
            status = 0
        else:
            start = None if since is None else parse_past(since, await call.now())
            found = call(mending.retry_many, flow=flow, state=state, since=start, latest=latest, from_start=from_start)
            status = await _tell(found, "retried")
        await call.mention_no_daemon()
    return status


@app.command
async def kill(
    id: str | None = None, /, *, flow: str | None = None, state: State | None = None, since: str | None = None
) -> int:
    """End executions and their subflows. Their `finally` tasks still run, unless you kill them a second time.

    Parameters
    ----------
    id
        One execution. Or else choose many, with --flow, --state and --since.
    flow
        Those of this flow, as namespace.id.
    state
        Only those that are QUEUED, or only those that are RUNNING.
    since
        Those that were created at this time or later: a date, an ISO time, or an age such as 2h.
    """
    _check_choice(id, flow, state, since)
    async with session() as call:
        if id is None:
            start = None if since is None else parse_past(since, await call.now())
            return await _tell(call(mending.kill_many, flow=flow, state=state, since=start), "killed")
        say(f"{id} is {_NOW[await call(mending.kill, id=id)]}.")
    return 0


def _check_choice(id: str | None, *filters: str | None) -> None:
    if (id is None) == all(one is None for one in filters):
        raise BadInput("give either an execution's id, or any of --flow, --state and --since")


async def _tell(outcomes: AsyncIterable[mending.MendedJson], verb: str) -> int:
    done, status = 0, 0
    async for one in outcomes:
        if one["state"]:
            say(f"{one['id']} is {_NOW[one['state']]}.")
            done += 1
        else:
            note(f"error: {one['id']}: {one['error']}")
            status = 1
    say(f"{counted(done, 'execution')} {verb}.")
    return status
