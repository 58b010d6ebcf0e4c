"""The commands waiting, partition, why and backfill."""

from collections import Counter
from typing import Annotated

from cyclopts import App, Parameter

from assetd.cli.actions import readiness
from assetd.cli.output import DEFAULT, Output, describe_holds, note, print_json, say, seconds_of
from assetd.cli.session import session
from assetd.model.causes import describe_steps
from assetd.model.errors import BadInput
from assetd.model.values import counted

waiting = App(name="waiting")
partition = App(name="partition")

GroupId = Annotated[str, Parameter(help="The group's id, from `assetd waiting list`.")]


@waiting.command(name="list")
async def list_groups(*, flow: str | None = None, output: Output = DEFAULT) -> None:
    """List the groups of events that wait, with what holds each.

    Parameters
    ----------
    flow
        Only those of this flow, as namespace.id.
    """
    async with session() as call:
        await output.many(
            call(readiness.waiting, flow=flow),
            {
                "ID": "id",
                "FLOW": lambda group: f"{group['namespace']}.{group['flowId']}",
                "TRIGGER": "triggerId",
                "PARTITION": "partition",
                "SINCE": lambda group: seconds_of(group["since"]),
                "HOLDS": lambda group: describe_holds(group["holds"]),
            },
        )


@partition.command(name="list")
async def list_partitions(
    asset: Annotated[str, Parameter(help="The asset's id, or another of its names.")], /, *, output: Output = DEFAULT
) -> None:
    """List an asset's partitions, oldest first."""
    async with session() as call:
        await output.many(
            call(readiness.list_partitions, asset=asset),
            {
                "PARTITION": "partition",
                "UPDATED": lambda one: seconds_of(one["updated"]),
                "STATE": lambda one: " ".join([one["state"], ", ".join(one["failedChecks"])]).strip(),
            },
        )


@waiting.command
async def release(id: GroupId, /) -> None:
    """Start a group's execution now, whatever holds it."""
    async with session() as call:
        await call(readiness.release, id=id)
        say(f"The execution {id} is queued.")
        await call.mention_no_daemon()


@waiting.command
async def drop(id: GroupId, /) -> None:
    """End a group as a CANCELLED execution."""
    async with session() as call:
        await call(readiness.drop, id=id)
    say(f"The group is dropped, as the CANCELLED execution {id}.")


async def why(asset: str, /, *, partition: str | None = None, json: bool = False) -> None:
    """Say why an asset is not up to date, by walking upstream to the first cause.

    Parameters
    ----------
    asset
        The asset's id, or another of its names. It may be one that a flow only declares.
    partition
        Ask about this partition of it.
    json
        Print one JSON object for each step, the root cause last.
    """
    async with session() as call:
        steps = await call(readiness.why, asset=asset, partition=partition)
    for step in steps if json else ():
        print_json(step)
    if not json:
        say(describe_steps(steps))


async def backfill(
    flow: str,
    /,
    *,
    first: Annotated[str | None, Parameter(name="--from")] = None,
    last: Annotated[str | None, Parameter(name="--to")] = None,
    missing: bool = False,
    dry_run: bool = False,
    trigger: str | None = None,
    allow_many: bool = False,
    cancel: bool = False,
    json: bool = False,
) -> None:
    """Queue a flow for each partition of a range, oldest first, or for each tick of its Schedule between two times.

    Parameters
    ----------
    flow
        The flow, as namespace.id.
    first
        The first partition, such as 2026-03-01, or for a Schedule a time.
    last
        The last one, which is included.
    missing
        Skip those for which the flow has had a successful execution.
    dry_run
        Only list what would be queued.
    trigger
        The trigger's id, if several fit.
    allow_many
        Take a range of more than 10,000 periods.
    cancel
        Cancel all that the flow's backfills have yet to start.
    json
        Print one JSON object for each period.
    """
    if cancel:
        if first or last or missing or dry_run or trigger:
            raise BadInput("--cancel ends all the flow's backfills, and takes no other option")
        return await _cancel(flow, json)
    if first is None or last is None:
        raise BadInput("give the range with --from and --to, or end a backfill with --cancel")
    tally: Counter[str] = Counter()
    async with session() as call:
        await (call.preview_flows() if dry_run else call.store_flows())
        options = {"missing": missing, "dry_run": dry_run, "allow_many": allow_many}
        async for one in call(readiness.backfill, flow=flow, first=first, last=last, trigger=trigger, **options):
            tally[one["state"]] += 1
            print_json(one) if json else say(_describe(one, dry_run))
        total = tally["QUEUED"] + tally["WAITING"]
        skipped = f", and {counted(tally['SKIPPED'], 'period')} skipped" if tally["SKIPPED"] else ""
        (note if json else say)(f"{counted(total, 'execution')} {'would be' if dry_run else 'now'} queued{skipped}.")
        if total and not dry_run:
            note(f"`assetd backfill {flow} --cancel` cancels those that have not started.")
            await call.mention_no_daemon()
    return None


def _describe(one: readiness.FilledJson, dry_run: bool) -> str:
    what = {"QUEUED": "would start" if dry_run else "queued", "WAITING": "waits", "SKIPPED": "skipped"}[one["state"]]
    what += f" as {one['id']}" if one["id"] else ""
    return f"{one['partition']}  {what}" + (f": {one['reason']}" if one["reason"] else "")


async def _cancel(flow: str, json: bool) -> None:
    async with session() as call:
        ended = await call(readiness.cancel_backfill, flow=flow)
    running = f" {ended['running']:,} had started, and will finish." if ended["running"] else ""
    print_json(ended) if json else say(f"{counted(ended['cancelled'], 'execution')} cancelled.{running}")
