"""The commands explain and replay."""

from collections.abc import Iterator

from assetd.cli.actions import triggers
from assetd.cli.arguments import check_window
from assetd.cli.output import describe_holds, note, print_json, print_table, say, seconds_of
from assetd.cli.session import session
from assetd.model.errors import BadInput
from assetd.model.times import parse_past
from assetd.model.values import counted, dumps, storable


async def explain(flow: str, asset: str, /, *, json: bool = False, limit: int = 6) -> None:
    """Say, filter by filter, why an asset's latest events did or did not start a flow.

    Parameters
    ----------
    flow
        The flow, as namespace.id.
    asset
        The asset's id.
    json
        Print one JSON object for each trigger and event.
    limit
        How many of the latest events to explain, besides the last write. 0 explains all.
    """
    if not 0 <= limit < 2**31:
        raise BadInput("--limit takes a count of events, or 0 for all")
    async with session() as call:
        await call.preview_flows()
        explained = await call(triggers.explain, flow=flow, asset=asset, limit=limit)
    entries = explained["explanations"]
    for entry in entries:
        if json:
            print_json(entry)
            continue
        event = f"{entry['event']} at position {entry['position']}" if entry["event"] else "last written"
        say(f"{entry['triggerId']}: {event}, {entry['eventTime']}")
        rows = [
            (
                "ok" if one["holds"] else "NO",
                one["filter"],
                f"wanted {dumps(one['wanted'])}",
                f"actual {dumps(one['actual'])}",
            )
            for one in entry["filters"]
        ]
        print_table(rows, "  ")
        say("\n".join([f"  -> {entry['reason']}", *(f"  Hint: {hint}" for hint in entry["hints"]), ""]))
    for trigger_id, losses in () if json else {one["triggerId"]: one["givenUp"] for one in entries}.items():
        for loss in losses:
            events = f"{counted(loss['waiting'], 'waiting event')} and {counted(loss['unread'], 'unread event')}"
            say(f"{trigger_id} gave up {events} at {seconds_of(loss['time'])}, as {loss['reason']}.")
    if explained["paused"]:
        note(f"{flow} is paused, so its executions wait for `assetd flow resume {flow}`.")


async def replay(
    flow: str,
    /,
    *,
    since: str,
    until: str | None = None,
    failed: bool = False,
    force: bool = False,
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Queue executions for past events that have none. It is safe to repeat.

    Parameters
    ----------
    flow
        The flow, as namespace.id.
    since
        The events from this time on: a date, an ISO time (UTC without a zone), or an age such as 2h or P7D.
    until
        The events before this time.
    failed
        Also those whose latest execution has failed, as after repairing the flow.
    force
        Also those that have any execution.
    dry_run
        Only list what would start.
    json
        Print one JSON object for each execution.
    """
    async with session() as call:
        start, end = parse_past(since, now := await call.now()), parse_past(until, now) if until else None
        check_window(start, end)
        flow, total = storable(flow), 0
        await (call.preview_flows() if dry_run else call.store_flows())
        steps = call(triggers.replay, flow=flow, since=start, until=end, failed=failed, force=force, dry_run=dry_run)
        async for step in steps:
            if execution := step["execution"]:
                total += 1
                print_json(execution) if json else say(_describe(execution, step["error"]))
            else:
                (note if json else say)("\n".join(_summary(step, flow, total, dry_run)))
        if total and not dry_run:
            await call.mention_no_daemon()


def _describe(execution: triggers.ReplayedJson, error: str | None) -> str:
    last, earlier = execution["trigger"]["asset"], len(execution["positions"]) - 1
    more = f" and {counted(earlier, 'earlier event')}" if earlier else ""
    what = f"{last['event']} {last['id']} at {last['eventTime']}{more}"
    what += f", for {partition}" if (partition := execution["trigger"].get("partition")) else ""
    return f"{execution['id'] or 'would start'}  {execution['triggerId']}: {what}  {error or ''}".rstrip()


def _summary(last: triggers.ReplayStepJson, flow: str, total: int, dry_run: bool) -> Iterator[str]:
    yield f"{counted(total, 'execution')} {'would be' if dry_run else 'now'} queued."
    if last["skipped"]:
        skipped = counted(last["skipped"], "matching event")
        yield f"Skipped {skipped} that the flow has run for, or is waiting to. --force includes those."
    if last["passedOver"]:
        yield f"Passed over {counted(last['passedOver'], 'matching event')} for which `when` is false."
    if not (total or last["skipped"] or last["passedOver"] or last["held"]):
        yield f"No event of that time matches. `assetd explain {flow} ASSET` says why."
    for held in last["held"]:
        events = f"the events for {held['partition']}" if held["partition"] else "the last events"
        yield f"{held['triggerId']}: {events} start nothing, as they would be held by {describe_holds(held['holds'])}."
