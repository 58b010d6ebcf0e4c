"""The groups that wait, the partitions of an asset, why an asset is not up to date, and backfills."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, action
from assetd.app.assets import AssetKey, find
from assetd.app.flows import FlowKey
from assetd.catalog import calendar as calendars
from assetd.catalog.calendar import CalendarJson
from assetd.model.actors import Actor
from assetd.model.errors import BadInput, NotFound
from assetd.model.events import EventJson
from assetd.model.groups import Group, GroupKey, HoldJson
from assetd.model.partitions import checked_key
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import assets, events, flows, groups, links, partitions, results, work
from assetd.triggers import backfill as backfilling
from assetd.triggers.backfill import PartitionFiller, Range
from assetd.triggers.judge import Judge
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.schedule import Schedule
from assetd.triggers.steps import StepJson
from assetd.triggers.waiting import end_group, naming_only
from assetd.triggers.why import Inquiry

GroupId = Annotated[Key, Field(description="The group's id, from `assetd waiting list`.")]
MOST_HOLDS_SHOWN = 20
_MOST_WAITING_SHOWN = 1000


class GroupJson(TypedDict):
    id: str
    namespace: str
    flowId: str
    triggerId: str
    partition: str | None
    since: str
    holds: list[HoldJson]
    suspended: bool
    """Its trigger has failed, or its flow is missing. Then no holds are given."""


class GroupDetailsJson(GroupJson):
    events: list[EventJson] | list[Json]
    """Oldest first. Each asset is only an id and a namespace."""


class PartitionJson(TypedDict):
    partition: str
    updated: str | None
    state: Literal["WRITTEN", "FAILED", "CHECK_FAILED"]
    created: str | None
    failedChecks: list[str]


class FilledJson(TypedDict):
    partition: str
    """For a Schedule it is the time of the tick."""
    state: Literal["QUEUED", "WAITING", "SKIPPED"]
    id: str | None
    reason: str | None


class CancelledJson(TypedDict):
    cancelled: int
    running: int


def judge_of(runtime: Runtime) -> Judge:
    return Judge(runtime.db, runtime.config, runtime.flows)


async def _judge_with_all_triggers(runtime: Runtime) -> Judge:
    return await Judge.of_stored_triggers(runtime.db, runtime.config, runtime.flows)


@action("read")
async def waiting(
    runtime: Runtime,
    actor: Actor,
    *,
    flow: FlowKey | None = None,
    after: Annotated[Key, Field(description="Only those past this group, given as FLOW/TRIGGER/PARTITION.")] = "",
    suspended: Annotated[bool, Field(description="Also the groups of suspended triggers.")] = False,
    limit: Amount | None = None,
) -> AsyncIterator[GroupJson]:
    """List the groups of events that wait, with what holds each."""
    stored = await flows.every(runtime.db)
    if flow and stored:
        await runtime.flows.find(flow, actor, even_removed=True)
    keys = [one.key for one in stored if actor.sees(one.namespace) and flow in (None, one.key)]
    place, left = GroupKey(*[*after.split("/", 2), "", ""][:3]), 2**31 if limit is None else limit
    judge = judge_of(runtime)
    while left and (page := await groups.following(runtime.db, keys, place, min(left, groups.PAGE))):
        for one in await _described(judge, actor, page):
            if suspended or not one["suspended"]:
                left -= 1
                yield one
        place = page[-1].key


@action("read")
async def group(runtime: Runtime, actor: Actor, id: GroupId, *, most_events: Amount = 100) -> GroupDetailsJson:
    """Show a group that waits, with its last events."""
    found = await _described(judge_of(runtime), actor, await groups.by_id(runtime.db, [id]))
    if not (found and actor.sees(found[0]["namespace"])):
        raise NotFound(f"no group {id!r:.80} waits")
    waited = await events.causes(runtime.db, id, most_events, briefly=True)
    return {**found[0], "events": [one.to_json() for one in waited if actor.sees(one.asset["namespace"])]}


async def _described(judge: Judge, actor: Actor, page: list[Group]) -> list[GroupJson]:
    db = judge.db
    stored = {one.key: one for one in await flows.find_all(db, {one.key.flow for one in page})}
    holds = {held.group.id: held.holds[:MOST_HOLDS_SHOWN] for held in await judge.today(page)}
    if actor.scope is not None:
        named = await assets.mentioned(db, {key for some in holds.values() for one in some for key in one.assets})
        seen = {key for key, one in named.items() if actor.sees(one.namespace)}
        holds = {id: [naming_only(seen, hold) for hold in some] for id, some in holds.items()}
    return [
        GroupJson(
            id=one.id,
            namespace=stored[one.key.flow].namespace,
            flowId=stored[one.key.flow].id,
            triggerId=one.key.trigger_id,
            partition=one.key.partition or None,
            since=iso(one.first),
            holds=[hold.to_json() for hold in holds.get(one.id, ())],
            suspended=one.id not in holds,
        )
        for one in page
    ]


@action("operate", all_namespaces=True)
async def release(runtime: Runtime, actor: Actor, id: GroupId) -> None:
    """Start a group's execution now, whatever holds it. The execution gets the group's id."""
    await end_group(judge_of(runtime), id, drop=False, by=actor.name)


@action("operate", all_namespaces=True)
async def drop(runtime: Runtime, actor: Actor, id: GroupId) -> None:
    """End a group as a CANCELLED execution, which gets the group's id."""
    await end_group(judge_of(runtime), id, drop=True, by=actor.name)


@action("read")
async def list_partitions(runtime: Runtime, actor: Actor, asset: AssetKey) -> AsyncIterator[PartitionJson]:
    """List an asset's partitions, oldest first."""
    stored = await assets.find(runtime.db, asset)
    has_only_failed = not stored and actor.scope is None and await results.of_asset(runtime.db, asset, 1)
    if not has_only_failed and not (stored and actor.sees(stored.asset["namespace"])):
        raise NotFound(f"there is no asset {asset}")
    after = ("", "")
    while page := await partitions.page(runtime.db, stored.asset["id"] if stored else asset, after):
        for one in page:
            yield PartitionJson(
                partition=one.key,
                updated=iso(one.updated) if one.updated else None,
                state=one.state,
                created=iso(one.created) if one.created else None,
                failedChecks=one.failed_checks,
            )
        after = page[-1].sort_key, page[-1].key


@action("read")
async def calendar(
    runtime: Runtime,
    actor: Actor,
    asset: AssetKey,
    *,
    at: Annotated[Key | None, Field(description="A partition that the page shall hold. By default the latest.")] = None,
) -> CalendarJson | None:
    """Show a page of an asset's partitions, with the missing ones and those that wait. It is null if there are none."""
    db, found, at = runtime.db, await find(runtime, actor, asset), at and checked_key(at)
    stored, kept, waiting = await assets.find(db, found["id"]), runtime.config.retention.events, set[str]()
    if not (stored and stored.writes) or stored.writes.partitioned:
        near = await links.neighbours(db, [found["id"]], upstream=True, kept=kept, stale_too=False, limit=2000)
        writers = {f"{one.namespace}.{one.flow_id}" for one in near if actor.sees(one.namespace)}
        waiting = await work.waiting_partitions(db, writers, _MOST_WAITING_SHOWN)
    # What is stored under an id that is only named may be of an asset that the actor may not see.
    return await calendars.calendar(db, found["id"] if found["type"] else None, at, waiting)


@action("read")
async def why(runtime: Runtime, actor: Actor, asset: AssetKey, *, partition: Key | None = None) -> list[StepJson]:
    """Say why an asset is not up to date, step by step to the first cause, or as far as the token may see."""
    inquiry = Inquiry(runtime.db, runtime.config, runtime.flows, actor)
    key = None if partition is None else checked_key(partition)
    try:
        found = await find(runtime, actor, asset)
    except NotFound:
        if actor.scope is not None:
            raise
        steps = await inquiry.steps(asset, key)
        if steps[-1]["reason"] == "NOT_WRITTEN":
            steps[0]["detail"] = "not written: there is no such asset, and no stored flow declares it"
        return steps
    id = found["id"]
    return await (inquiry.steps(id, key) if key else inquiry.of_whole_asset(id))


@action("operate", all_namespaces=True)
async def backfill(
    runtime: Runtime,
    actor: Actor,
    flow: FlowKey,
    *,
    first: Key,
    last: Key,
    trigger: Key | None = None,
    missing: bool = False,
    dry_run: bool = False,
    allow_many: bool = False,
) -> AsyncIterator[FilledJson]:
    """Queue a flow for each partition of a range, or for each tick of its Schedule between two times."""
    in_files = {one.flow.key: one.flow for one in runtime.flows.preview.loaded} if runtime.flows.preview else {}
    if not (dry_run and (parsed := in_files.get(flow))):
        revision = (await runtime.flows.find(flow, actor)).revision
        parsed = await runtime.flows.revision(flow, revision)
    else:
        revision = 0
    if not (chosen := backfilling.trigger_to_fill(parsed, trigger, or_schedule=True)):
        raise BadInput(f"{flow} has no EventTrigger with `partitionBy` and no Schedule, so it has no periods to fill")
    if parsed.disabled or chosen.disabled:
        raise BadInput(f"the flow {flow} or its trigger {chosen.id} is disabled. Remove `disabled: true` to run it")
    wanted = Range(first, last, missing, dry_run, allow_many, actor.name)
    if isinstance(chosen, Schedule):
        outcomes = backfilling.fill_ticks(runtime.db, flow, revision, chosen, wanted, runtime.flows)
    else:
        filler = PartitionFiller(await _judge_with_all_triggers(runtime), LoadedTrigger(flow, revision, chosen))
        outcomes = (await filler.open()).fill(wanted)
    async for one in outcomes:
        yield FilledJson(partition=one.key, state=one.state, id=one.execution_id, reason=one.reason)


@action("operate", all_namespaces=True)
async def cancel_backfill(runtime: Runtime, actor: Actor, flow: FlowKey) -> CancelledJson:
    """Cancel all that a flow's backfills have yet to start."""
    await runtime.flows.find(flow, actor, even_removed=True)
    cancelled, running = await backfilling.cancel(await _judge_with_all_triggers(runtime), flow, actor.name)
    return CancelledJson(cancelled=cancelled, running=running)
