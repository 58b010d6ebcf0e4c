"""The commands explain and replay."""

from assetd.cli.executions import mention_no_daemon
from assetd.cli.output import count, note, print_json, print_table, say, seconds_of
from assetd.cli.session import preview_flows, session, store_flows
from assetd.flows.flow import Flow
from assetd.flows.store import unknown_flow
from assetd.model.errors import BadInput
from assetd.model.times import iso, parse_past
from assetd.model.values import dumps, storable
from assetd.runtime import Runtime
from assetd.storage import flows as sql
from assetd.triggers import explain as explaining
from assetd.triggers.replay import Replay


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
    async with session() as runtime:
        stored = await sql.find(runtime.db, storable(flow))
        loaded = unstored = await _from_its_file(runtime, flow, is_stored=bool(stored))
        if not loaded:
            stored = stored or await runtime.flows.find(storable(flow))
            loaded = await runtime.flows.revision(flow, stored.revision)
        entries = await explaining.explain(runtime.db, loaded, storable(asset), limit, in_files=bool(unstored))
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
            events = f"{count(loss['waiting'], 'waiting event')} and {count(loss['unread'], 'unread event')}"
            say(f"{trigger_id} gave up {events} at {seconds_of(loss['time'])}, as {loss['reason']}.")
    if stored and stored.paused:
        note(f"{flow} is paused, so its executions wait for `assetd flow resume {flow}`.")


async def _from_its_file(runtime: Runtime, key: str, *, is_stored: bool) -> Flow | None:
    """The flow as its file has it, or None if the command is to go by the stored flow."""
    flows = {one.flow.key: one.flow for one in preview[0]} if (preview := await preview_flows(runtime)) else {}
    if flows and key not in flows and not is_stored:
        raise unknown_flow(key, list(flows))
    return flows.get(key)


async def replay(
    flow: str,
    /,
    *,
    since: str,
    until: str | None = None,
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
    force
        Also those that have an execution, as after repairing the flow.
    dry_run
        Only list what would start.
    json
        Print one JSON object for each execution.
    """
    async with session() as runtime:
        now = runtime.db.now()
        start_time, end_time = parse_past(since, now), parse_past(until, now) if until else None
        if end_time and start_time >= end_time:
            raise BadInput(f"--since ({iso(start_time)}) is not before --until ({iso(end_time)})")
        flow, unstored = storable(flow), None
        if dry_run:
            stored = await sql.find(runtime.db, flow)
            unstored = await _from_its_file(runtime, flow, is_stored=bool(stored and not stored.removed))
        else:
            await store_flows(runtime)
        if not unstored:
            await runtime.flows.find(flow)
        run = Replay(runtime.db, flow, force=force, dry_run=dry_run)
        total = 0
        async for start in run.run(start_time, end_time, unstored):
            execution = start.execution
            total, positions = total + 1, start.group.positions
            last = max(start.group.latest.values(), key=lambda event: event.position)
            if json:
                described = {"id": None if dry_run else execution.id, "state": execution.state, "positions": positions}
                print_json(described | {"triggerId": execution.trigger_id, "trigger": execution.trigger})
            else:
                more = f" and {count(len(positions) - 1, 'earlier event')}" if positions[1:] else ""
                what = f"{last.kind} {last.asset['id']} at {iso(last.time)}{more}"
                name = "would start" if dry_run else execution.id
                say(f"{name}  {execution.trigger_id}: {what}  {execution.error or ''}".rstrip())
        tell = note if json else say
        tell(f"{count(total, 'execution')} {'would be' if dry_run else 'now'} queued.")
        if run.skipped:
            skipped = count(run.skipped, "matching event")
            tell(f"Skipped {skipped} that the flow has run for, or is waiting to. --force includes those.")
        elif not total and not run.incomplete():
            tell(f"No event of that time matches. `assetd explain {flow} ASSET` says why.")
        for trigger_id, missing in run.incomplete().items():
            tell(f"{trigger_id}: the last events start nothing, as allOf still lacks {', '.join(missing)}.")
        if total and not dry_run:
            await mention_no_daemon(runtime.db)
