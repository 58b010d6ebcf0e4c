"""The commands catch-up and ship."""

import sys
from typing import Any

import structlog
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from assetd.app.status import read_status
from assetd.cli.output import count, describe_missing, describe_wait, note, say
from assetd.cli.session import session, store_flows
from assetd.model.errors import BadInput
from assetd.model.problems import remedy
from assetd.model.states import SUCCEEDED, UNFINISHED
from assetd.model.times import iso, parse_past
from assetd.model.values import Json
from assetd.runner import history
from assetd.runtime import Runtime
from assetd.service.local import LocalRunner, local_runner
from assetd.shipper import offsets
from assetd.storage import executions
from assetd.storage import flows as flows_sql
from assetd.storage import status as status_sql
from assetd.storage.exporters import Offset

log = structlog.get_logger()


async def catch_up() -> int:
    """Do all that was due at the start and all that it causes, ship the lineage, and exit."""
    async with session(quiet=sys.stderr.isatty()) as runtime:
        await store_flows(runtime, remove=True, tell=sys.stderr.isatty())
        async with local_runner(runtime, everything=True) as runner:
            caught_up = await _catch_up(runner)
            shipped = await _ship(runner, await _shipping_flows(runtime), None)
            status = await read_status(runtime.db, runtime.config)
    for wait in status["waiting"]:
        say(f"Still waiting: {describe_wait(wait)}")
    for trigger in status["missingTriggers"]:
        say(f"Still waiting: {describe_missing(trigger)}")
    for paused in status["queue"]["paused"]:
        say(f"Still waiting: {paused['flow']} is paused, with {paused['queued']:,} queued")
    if status["parked"]:
        say(f"Still waiting: {count(status['parked'], 'parked item')}. See `assetd parked list`")
    for failed in status["failedTriggers"]:
        note(f"error: the trigger {failed['triggerId']} of {failed['flow']} has failed: {failed['error']}")
    return 0 if caught_up and shipped and not status["failedTriggers"] else 1


async def _catch_up(runner: LocalRunner) -> bool:
    """Waits for all that was due, prints how it went, and says whether no execution failed."""
    db = runner.runtime.db

    async def done() -> bool:
        if not progress.disable:
            backlog = await status_sql.backlog(db)
            progress.update(bar, total=backlog.event, completed=backlog.cursor)
        return not await status_sql.has_work_left(db, runner.began)

    with _progress() as progress:
        bar = progress.add_task("events", total=None)
        await runner.until(done)
    ended = await status_sql.ended_since(db, runner.began)
    states = ", ".join(f"{number:,} {state}" for state, number in ended.items())
    say(f"Caught up: {count(sum(ended.values()), 'execution')}{states and f' ({states})'}.")
    failed = await status_sql.failed_since(db, runner.began)
    for row in failed:
        say(f"  {row.state} {row.flow} {row.id}: {row.error}")
    return not failed


async def ship(
    flow: str | None = None,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    reset: str | None = None,
    to: str | None = None,
) -> int:
    """Run the flows that hold an AssetShipper. A time is a date, an ISO time (UTC without a zone), or an age: 2h, P7D.

    Parameters
    ----------
    flow
        Only this flow, as namespace.id.
    since
        Send again the events from this time on. No offset moves.
    until
        Send again the events before this time. No offset moves.
    reset
        Move this exporter's offset to the time --to, and ship nothing.
    to
        Where the next run of that exporter starts.
    """
    if "" in (flow, since, until, reset, to):
        raise BadInput("an argument is empty. Give it a value, or leave it out")
    if (reset is None) != (to is None) or (reset and (since or until)):
        raise BadInput("--reset and --to go together, and not with --since or --until")
    async with session(quiet=sys.stderr.isatty()) as runtime:
        now = runtime.db.now()
        if reset and to:
            moment = parse_past(to, now)
            await store_flows(runtime, tell=sys.stderr.isatty())
            position = await offsets.reset(
                runtime.db, await _offset(runtime, flow, reset), moment, runtime.config.lease
            )
            say(f"The exporter {reset} starts next at {iso(moment)}, after position {position}.")
            return 0
        window = {"since": since and iso(parse_past(since, now)), "until": until and iso(parse_past(until, now))}
        if window["since"] and window["until"] and window["since"] >= window["until"]:
            raise BadInput(f"--since ({window['since']}) is not before --until ({window['until']})")
        changes = await store_flows(runtime, tell=sys.stderr.isatty())
        async with local_runner(runtime) as runner:
            flows = await _shipping_flows(runtime)
            if flow and (await runtime.flows.find(flow)).key not in flows:
                raise BadInput(f"the flow {flow} is disabled, or holds no AssetShipper")
            if changes and not flow:  # Another directory's shipper would put its files into this state directory.
                flows = [key for key in flows if key not in changes.absent]
            if not flows:
                note("No flow holds an AssetShipper.")
            shipped = await _ship(runner, [flow] if flow else flows, {"resend": window} if since or until else None)
    return 0 if shipped else 1


async def _shipping_flows(runtime: Runtime) -> list[str]:
    keys = dict.fromkeys(exporter.flow for exporter in await offsets.exporter_positions(runtime.db))
    return [key for key in keys if (row := await flows_sql.find(runtime.db, key)) and not (row.disabled or row.removed)]


async def _offset(runtime: Runtime, flow: str | None, name: str) -> Offset:
    exporters = [one for one in await offsets.exporter_positions(runtime.db) if flow in (None, one.flow)]
    found = [one for one in exporters if name in (one.offset.exporter, f"{one.task_id}.{one.offset.exporter}")]
    if not found:
        known = [one.offset.exporter for one in exporters]
        raise BadInput(f"there is no exporter {name!r}. {remedy(name, known) if known else 'No such flow holds one'}")
    if len(found) > 1:
        choices = ", ".join(f"`ship {one.flow} --reset {one.task_id}.{one.offset.exporter}`" for one in found)
        raise BadInput(f"several exporters are called {name}. Use one of: {choices}")
    return found[0].offset


async def _ship(runner: LocalRunner, flows: list[str], trigger: Json | None) -> bool:
    """Runs the flows side by side, and says whether all succeeded."""
    runtime, db = runner.runtime, runner.runtime.db
    shippers = {(exporter.flow, exporter.task_id) for exporter in await offsets.exporter_positions(db)}
    running: dict[str, str] = {}
    succeeded = True
    for flow in flows:
        try:
            execution_id = await runner.start(flow, {}, trigger)
        except BadInput as error:
            note(f"error: {flow}: {error}")
            succeeded = False
            continue
        if (await runtime.flows.find(flow)).paused:
            say(f"{flow} is paused. Its execution {execution_id} is queued.")
        else:
            running[flow] = execution_id
    exporters: dict[str, Any] = {}
    bars: dict[str, TaskID] = {}

    async def done() -> bool:
        states = [(await history.find(db, execution_id)).state for execution_id in running.values()]
        for flow, execution_id in running.items():
            for run in await executions.task_runs(db, execution_id):
                for exporter, facts in (run.memo or {}).items() if (flow, run.task_id) in shippers else ():
                    name = f"{flow} {run.task_id}.{exporter}"
                    if not runner.worker and facts["position"] != exporters.get(name, {}).get("position"):
                        log.info(
                            "shipper.progress",
                            flow=flow,
                            exporter=exporter,
                            position=facts["position"],
                            events=facts["sent"],
                        )
                    exporters[name] = facts
                    bars[name] = bars[name] if name in bars else progress.add_task(name)
                    progress.update(bars[name], total=facts["total"], completed=facts["done"])
        return not any(state in UNFINISHED for state in states)

    with _progress() as progress:
        await runner.until(done)
    for name, facts in sorted(exporters.items()):
        say(f"{name}: {_summary(facts)}")
    for flow, execution_id in running.items():
        if (row := await history.find(db, execution_id)).state not in SUCCEEDED:
            note(f"error: {flow} ended {row.state} ({execution_id}): {row.error}")
            succeeded = False
    return succeeded


def _summary(facts: Any) -> str:
    files = facts["outputs"].get("uris")
    parts = [f"{count(facts['sent'], 'event')} sent" + (f" in {count(len(files), 'file')}" if files else "")]
    parts += [f"{facts['parked']:,} parked"] if facts["parked"] else []
    parts += [f"{facts['recovered']:,} of {facts['retried']:,} retried delivered"] if "retried" in facts else []
    return ", ".join([*parts, f"at position {facts['position']}"]) + (
        f". FAILED: {facts['error']}" if "error" in facts else ""
    )


def _progress() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
