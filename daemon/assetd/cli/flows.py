"""The flow commands."""

from typing import Annotated

from cyclopts import App, Parameter

from assetd.app import executions, flows
from assetd.cli.arguments import pairs
from assetd.cli.executions import print_log_line
from assetd.cli.output import DEFAULT, Output, note, print_json, say
from assetd.cli.session import session
from assetd.model.errors import BadInput
from assetd.model.states import SUCCEEDED, UNFINISHED
from assetd.model.values import storable

app = App(name="flow")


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
    partition
        Run it for this partition, with the variables that its trigger would give.
    trigger
        The id of that trigger, if several have `partitionBy`.
    no_wait
        Only queue it, and print the execution's id.
    json
        Print the execution as JSON instead of its logs.
    """
    flow, given = storable(flow), pairs(inputs, "--input")
    async with session() as call:
        await call.store_flows()
        if no_wait:
            queued = await call(executions.start, flow, inputs=given, partition=partition, trigger=trigger)
            print_json(await call(executions.get, queued["id"])) if json else say(queued["id"])
            await call.mention_no_daemon()
            return 0
        async with call.local_runner() as runner:
            queued = await call(executions.start, flow, inputs=given, partition=partition, trigger=trigger)
            execution_id, shown = queued["id"], 0
            runner.add(execution_id)
            if queued["paused"]:
                note(f"{flow} is paused, so {execution_id} waits for `assetd flow resume {flow}`.")

            async def done() -> bool:
                nonlocal shown
                state = (await call(executions.get, execution_id))["state"]
                if not json:
                    async for line in call(executions.logs, execution_id, after=shown):
                        print_log_line(line)
                        shown = line["seq"]
                return state not in UNFINISHED

            await runner.until(done)
        execution = await call(executions.show, execution_id)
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
    flow = storable(flow)
    async with session() as call:
        try:
            await call(flows.set_paused, flow, paused=paused)
        except BadInput:  # It may be only in a file so far.
            await call.store_flows()
            await call(flows.set_paused, flow, paused=paused)
    say(f"{flow} is {'paused' if paused else 'resumed'}.")
