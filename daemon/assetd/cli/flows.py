"""The flow commands."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from assetd.cli.actions import events, executions, flows, starting
from assetd.cli.arguments import pairs
from assetd.cli.executions import print_log_line
from assetd.cli.output import DEFAULT, Output, note, print_json, say
from assetd.cli.session import session
from assetd.model.errors import BadInput
from assetd.model.states import SUCCEEDED, UNFINISHED
from assetd.model.values import storable

app = App(name="flow")
app.command("assetd.cli.trying:test", name="test", help="Render a flow's tasks, or run them, without deploying it.")
app.command("assetd.cli.trying:diff", name="diff", help="Say what a reload would add, change and remove.")


@app.command(name="list")
async def list_flows(*, output: Output = DEFAULT) -> None:
    """List the flows: those of the files, or the daemon's while one is alive."""
    async with session() as call:
        await call.preview_flows()
        await output.many(
            await call(flows.current),
            {
                "FLOW": lambda flow: f"{flow['namespace']}.{flow['id']}",
                "REVISION": "revision",
                "STATE": lambda flow: "disabled" if flow["disabled"] else "paused" if flow["paused"] else "active",
                "TRIGGERS": lambda flow: ", ".join(str(trigger["id"]) for trigger in flow["triggers"]),
            },
        )


@app.command
async def run(
    flow: str,
    /,
    *,
    inputs: Annotated[list[str] | None, Parameter(name=["--input", "-i"], json_list=False)] = None,
    event: str | None = None,
    date: str | None = None,
    partition: str | None = None,
    trigger: str | None = None,
    no_wait: bool = False,
    json: bool = False,
) -> int:
    """Run a flow, and show its logs until it ends.

    Parameters
    ----------
    flow
        The flow, as namespace.id.
    inputs
        KEY=VALUE, once for each input.
    event
        Run it for this asset's latest event, with the variables that its trigger would give.
    date
        The same for its Schedule's tick at this time.
    partition
        The same for this partition.
    trigger
        The id of that trigger, if several fit.
    no_wait
        Only queue it, and print the execution's id.
    json
        Print the execution as JSON instead of its logs.
    """
    flow, given = storable(flow), pairs(inputs, "--input")
    cue: dict[str, Any] = {"event": event, "date": date, "partition": partition, "trigger": trigger}
    async with session() as call:
        await call.store_flows()
        if event and not await call(events.latest, asset=event, limit=1):
            note(f"{event} has no event, so this run gets a made-up one.")
        if no_wait:
            queued = await call(starting.start, flow=flow, inputs=given, **cue)
            print_json(await call(executions.get, id=queued["id"])) if json else say(queued["id"])
            await call.mention_no_daemon()
            return 0
        async with call.runner() as runner:
            queued = await call(starting.start, flow=flow, inputs=given, **cue)
            execution_id, shown = queued["id"], 0
            runner.add(execution_id)
            if queued["paused"]:
                note(f"{flow} is paused, so {execution_id} waits for `assetd flow resume {flow}`.")

            async def done() -> bool:
                nonlocal shown
                state = (await call(executions.get, id=execution_id))["state"]
                if not json:
                    async for line in call(executions.logs, id=execution_id, after=shown):
                        print_log_line(line)
                        shown = line["seq"]
                return state not in UNFINISHED

            await runner.until(done)
        execution = await call(executions.show, id=execution_id)
    reason = f": {execution['error']}" if execution["error"] else ""
    print_json(execution) if json else say(f"{execution['state']} {flow} {execution_id}{reason}")
    return 0 if execution["state"] in SUCCEEDED else 1


@app.command
async def pause(flow: str, /) -> None:
    """Start no more executions of a flow. They queue up, and those that are running finish."""
    await _set_paused(flow, True)


@app.command
async def resume(flow: str, /) -> None:
    """Start the executions of a paused flow again."""
    await _set_paused(flow, False)


async def _set_paused(flow: str, paused: bool) -> None:
    flow, action = storable(flow), flows.pause if paused else flows.resume
    async with session() as call:
        try:
            await call(action, flow=flow)
        except BadInput:  # It may be only in a file so far.
            await call.store_flows()
            await call(action, flow=flow)
    say(f"{flow} is {'paused' if paused else 'resumed'}.")
