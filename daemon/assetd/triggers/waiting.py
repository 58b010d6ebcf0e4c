"""Lists the groups that wait, and ends one by hand."""

from collections.abc import AsyncIterator, Container, Sequence

from assetd.model.errors import NotFound, Refused
from assetd.model.groups import Hold
from assetd.model.values import some_of
from assetd.storage import cursor, firings, groups, operations, triggers
from assetd.storage.queries import Queries
from assetd.triggers.event import read_event_trigger
from assetd.triggers.judge import Held, Judge
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import Start, describe, plan_of


async def add_stored_events(db: Queries, starts: Sequence[Start]) -> bool:
    """Gives the groups their earlier events. False says that one has none, since another turn has regrouped them."""
    stored = [start.group for start in starts if start.group.stored]
    earlier = await firings.latest_waiting(db, [group.id for group in stored]) if stored else {}
    for group in stored:
        group.latest = earlier.get(group.id, {}) | group.latest
    return all(group.latest or group.backfill for group in stored)


async def held_groups(judge: Judge, most_each: int) -> AsyncIterator[Held]:
    """The first groups of each trigger that is at work, by trigger and partition."""
    page = []
    for one in await groups.counts(judge.db):
        page += await groups.page(judge.db, one.flow, one.trigger_id, limit=most_each)
        if len(page) >= groups.PAGE:
            for held in await judge.today(page):
                yield held
            page = []
    for held in await judge.today(page):
        yield held


def naming_only(seen: Container[str], hold: Hold) -> Hold:
    """The hold in words that name no asset but these, and no other flow, run or error."""
    own = [key for key in hold.assets if key in seen]
    if hold.kind in ("DEBOUNCE", "RUNNING") or (hold.kind == "INPUT" and own == hold.assets):
        return hold
    names = " and ".join(filter(None, (some_of(own), "data of another namespace" * (own != hold.assets))))
    if hold.kind == "INPUT":
        detail = f"waits for {names}"
    elif hold.is_stuck:
        detail = f"the last run or the checks of {names} have not passed"
    else:
        detail = f"work that leads to {names} is under way" if names else "earlier work is under way"
    return Hold(hold.kind, own, detail)


async def end_group(judge: Judge, group_id: str, *, drop: bool, by: str) -> None:
    """Starts a group's execution whatever holds it, or if it is dropped creates that as CANCELLED."""
    db = judge.db
    held = await judge.today(await groups.by_id(db, [group_id]))
    async with db.transaction() as tx:
        turn = await cursor.lock(tx)
        if not (found := await groups.by_id(tx, [group_id])):
            raise NotFound(f"no group {group_id!r:.80} waits. `assetd waiting list` shows those that do")
        [group] = found
        [stored] = [one for one in await triggers.of_flows(tx, [group.key.flow]) if one.id == group.key.trigger_id]
        if stored.suspended:
            cause = "has failed" if stored.error else "belongs to a flow that is missing"
            raise Refused(f"its trigger {stored.id} {cause}. Deploy {stored.flow} again first")
        holds = f", while it was held by {describe(held[0].holds)}" if held and held[0].holds else ""
        loaded = LoadedTrigger(stored.flow, stored.revision, read_event_trigger(stored.source))
        start = Start(loaded, group, f"the group was dropped by {by}{holds}" if drop else None)
        await add_stored_events(tx, [start])
        try:
            await cursor.store_plan(tx, plan_of([start], [], turn=turn))
        except cursor.Overlap:
            raise Refused(
                f"another execution for {group.key.partition} has not ended, and two never run at once. "
                f"`assetd execution list --partition {group.key.partition}` shows it"
            ) from None
        await operations.note(tx, [group.id], "drop" if drop else "release", by)
    await db.wakeups.notify("events" if drop else "queue")
