"""The flow commands."""

from typing import Annotated

import orjson
from cyclopts import App, Parameter

from assetd.cli.executions import mention_no_daemon, print_log_line
from assetd.cli.output import DEFAULT, Output, note, print_json, say
from assetd.cli.session import preview_flows, session, store_flows
from assetd.model.errors import BadInput
from assetd.model.states import SUCCEEDED, UNFINISHED
from assetd.model.values import Json, storable
from assetd.runner import history
from assetd.service.local import local_runner
from assetd.storage import flows as sql

app = App(name="flow")


@app.command(name="list")
async def list_flows(*, output: Output = DEFAULT) -> None:
    """List the flows: those of the files, or the daemon's while one is alive."""
    async with session() as runtime:
        stored = await sql.with_sources(runtime.db)
        flows = [_describe(one, orjson.loads(source)) for one, source in stored if not one.removed]
        if preview := await preview_flows(runtime):
            (loaded, changes), paused = preview, {one.key for one, _ in stored if one.paused}
            flows = [
                _describe(
                    sql.StoredFlow(
                        f.key, f.namespace, f.id, changes.revisions[f.key], f.disabled, f.key in paused, False
                    ),
                    source,
                )
                for f, source, _ in sorted(loaded, key=lambda one: one.flow.key)
            ]
        await output.many(
            flows,
            {
                "FLOW": lambda flow: f"{flow['namespace']}.{flow['id']}",
                "REVISION": "revision",
                "STATE": lambda flow: "disabled" if flow["disabled"] else "paused" if flow["paused"] else "active",
                "TRIGGERS": lambda flow: ", ".join(str(trigger["id"]) for trigger in flow["triggers"]),
            },
        )


def _describe(flow: sql.StoredFlow, source: Json) -> Json:
    triggers = [{"id": trigger["id"], "type": trigger["type"]} for trigger in source.get("triggers") or []]
    stored = {name: getattr(flow, name) for name in ("namespace", "id", "revision", "disabled", "paused")}
    return stored | {"description": source.get("description"), "triggers": triggers}


@app.command
async def run(
    flow: str,
    /,
    *,
    inputs: Annotated[list[str] | None, Parameter(name=["--input", "-i"], json_list=False)] = None,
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
    no_wait
        Only queue it, and print the execution's id.
    json
        Print the execution as JSON instead of its logs.
    """
    flow, given = storable(flow), pairs(inputs, "--input")
    async with session() as runtime:
        db = runtime.db
        await store_flows(runtime)
        if no_wait:
            execution_id = await history.start(runtime, flow, given)
            print_json(history.describe(await history.find(db, execution_id))) if json else say(execution_id)
            await mention_no_daemon(db)
            return 0
        async with local_runner(runtime) as runner:
            execution_id, shown = await runner.start(flow, given), 0
            if (await runtime.flows.find(flow)).paused:
                note(f"{flow} is paused, so {execution_id} waits for `assetd flow resume {flow}`.")

            async def done() -> bool:
                nonlocal shown
                state = (await history.find(db, execution_id)).state
                if not json:
                    async for line in history.logs(db, execution_id, shown):
                        print_log_line(line)
                        shown = line["seq"]
                return state not in UNFINISHED

            await runner.until(done)
        execution = await history.show(db, execution_id)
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
    async with session() as runtime:
        if not await sql.find(runtime.db, flow):
            await store_flows(runtime)
            await runtime.flows.find(flow)
        await sql.set_paused(runtime.db, flow, paused)
        await runtime.db.wakeups.notify("queue")
    say(f"{flow} is {'paused' if paused else 'resumed'}.")


def pairs(given: list[str] | None, flag: str) -> dict[str, str]:
    if wrong := [pair for pair in given or [] if "=" not in pair]:
        raise BadInput(f"{flag} takes KEY=VALUE, not {wrong[0]!r:.80}")
    if wrong := [pair for pair in given or [] if pair != storable(pair)]:
        raise BadInput(f"{flag} {wrong[0]!r:.80} is not UTF-8")
    return dict(pair.split("=", 1) for pair in given or [])
