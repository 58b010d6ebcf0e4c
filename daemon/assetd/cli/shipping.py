"""The commands catch-up and ship."""

import sys
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from assetd.cli import actions
from assetd.cli.actions import executions, shipping
from assetd.cli.arguments import check_window
from assetd.cli.output import describe_missing, describe_waits, note, say
from assetd.cli.session import Runner, Session, session
from assetd.model.errors import BadInput
from assetd.model.states import SUCCEEDED, UNFINISHED
from assetd.model.times import iso, parse_past
from assetd.model.values import counted


async def catch_up() -> int:
    """Do all that was due at the start and all that it causes, ship the lineage, and exit."""
    async with session(quiet=sys.stderr.isatty()) as call:
        await call.store_flows(remove=True, tell=sys.stderr.isatty())
        await call(actions.catch_up.poll_sources)
        async with call.runner(everything=True) as runner:
            caught_up = await _catch_up(call, runner)
            shipped = await _ship(call, runner, await call(shipping.shipping_flows))
            status = await call(actions.status.show)
    for wait in describe_waits(status):
        say(f"Still waiting: {wait}")
    for trigger in status["missingTriggers"]:
        say(f"Still waiting: {describe_missing(trigger)}")
    for paused in status["queue"]["paused"]:
        say(f"Still waiting: {paused['flow']} is paused, with {paused['queued']:,} queued")
    if status["parked"]:
        say(f"Still waiting: {counted(status['parked'], 'parked item')}. See `assetd parked list`")
    for failed in status["failedTriggers"]:
        note(f"error: the trigger {failed['triggerId']} of {failed['flow']} has failed: {failed['error']}")
    failed_sources = [source for source in status["sources"] if source["error"]]
    for source in failed_sources:
        note(f"error: the source {source['url']} of {source['asset']}: {source['error']}")
    return 0 if caught_up and shipped and not status["failedTriggers"] and not failed_sources else 1


async def _catch_up(call: Session, runner: Runner) -> bool:
    """Waits for all that was due, prints how it went, and says whether no execution failed."""

    async def done() -> bool:
        if not progress.disable:
            read, total = await call(actions.catch_up.events_read)
            progress.update(bar, total=total, completed=read)
        return await call(actions.catch_up.is_done, began=runner.began)

    with _progress() as progress:
        bar = progress.add_task("events", total=None)
        await runner.until(done)
    outcome = await call(actions.catch_up.outcome, began=runner.began)
    states = ", ".join(f"{number:,} {state}" for state, number in outcome["ended"].items())
    say(f"Caught up: {counted(sum(outcome['ended'].values()), 'execution')}{states and f' ({states})'}.")
    for one in outcome["failed"]:
        say(f"  {one['state']} {one['flow']} {one['id']}: {one['error']}")
    return not outcome["failed"]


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
    async with session(quiet=sys.stderr.isatty()) as call:
        now = await call.now()
        if reset and to:
            moment = parse_past(to, now)
            await call.store_flows(tell=sys.stderr.isatty())
            position = await call(shipping.reset, exporter=reset, to=moment, flow=flow)
            say(f"The exporter {reset} starts next at {iso(moment)}, after position {position}.")
            return 0
        start, end = (parse_past(text, now) if text else None for text in (since, until))
        check_window(start, end)
        changes = await call.store_flows(tell=sys.stderr.isatty())
        async with call.runner() as runner:
            flows = await call(shipping.shipping_flows, flow=flow)
            if changes and not flow:  # Another directory's shipper would put its files into this state directory.
                flows = [key for key in flows if key not in changes.absent]
            if not flows:
                note("No flow holds an AssetShipper.")
            shipped = await _ship(call, runner, flows, start, end)
    return 0 if shipped else 1


async def _ship(
    call: Session, runner: Runner, flows: list[str], since: datetime | None = None, until: datetime | None = None
) -> bool:
    """Runs the flows side by side, and says whether all succeeded."""
    running: dict[str, str] = {}
    succeeded = True
    for flow in flows:
        try:
            queued = await call(shipping.start, flow=flow, since=since, until=until)
        except BadInput as error:
            note(f"error: {flow}: {error}")
            succeeded = False
            continue
        runner.add(queued["id"])
        if queued["paused"]:
            say(f"{flow} is paused. Its execution {queued['id']} is queued.")
        else:
            running[flow] = queued["id"]
    for name, saved in sorted((await _follow(call, runner, running)).items()):
        say(f"{name}: {_summary(saved)}")
    for flow, execution_id in running.items():
        if (ended := await call(executions.get, id=execution_id))["state"] not in SUCCEEDED:
            note(f"error: {flow} ended {ended['state']} ({execution_id}): {ended['error']}")
            succeeded = False
    return succeeded


async def _follow(call: Session, runner: Runner, running: dict[str, str]) -> dict[str, Any]:
    """Shows each exporter's progress until the flows' executions have ended, and gives the last of each."""
    exporters: dict[str, Any] = {}
    bars: dict[str, TaskID] = {}

    async def done() -> bool:
        states = [(await call(executions.get, id=execution_id))["state"] for execution_id in running.values()]
        for flow, execution_id in running.items():
            for one in await call(shipping.progress, id=execution_id):
                name, saved = f"{flow} {one['taskId']}.{one['exporter']}", one["progress"]
                position = saved["position"]
                if progress.disable and not runner.runs_here and position != exporters.get(name, {}).get("position"):
                    _log_progress(flow, one["exporter"], saved)
                exporters[name] = saved
                bars[name] = bars[name] if name in bars else progress.add_task(name)
                progress.update(bars[name], total=saved["total"], completed=saved["done"])
        return not any(state in UNFINISHED for state in states)

    with _progress() as progress:
        await runner.until(done)
    return exporters


def _log_progress(flow: str, exporter: str, saved: Any) -> None:
    import structlog  # It takes longer to import than a command through --server takes to start.

    from assetd.service import logs

    logs.configure()
    log = structlog.get_logger()
    log.info("shipper.progress", flow=flow, exporter=exporter, position=saved["position"], events=saved["sent"])


def _summary(saved: Any) -> str:
    files = saved["outputs"].get("uris")
    parts = [f"{counted(saved['sent'], 'event')} sent" + (f" in {counted(len(files), 'file')}" if files else "")]
    parts += [f"{saved['parked']:,} parked"] if saved["parked"] else []
    parts += [f"{saved['recovered']:,} of {saved['retried']:,} retried delivered"] if "retried" in saved else []
    return ", ".join([*parts, f"at position {saved['position']}"]) + (
        f". FAILED: {saved['error']}" if "error" in saved else ""
    )


def _progress() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
