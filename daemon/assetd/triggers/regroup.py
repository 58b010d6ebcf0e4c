"""Sorts the events that wait in a trigger into new groups, when an edit has changed how it gathers them."""

from dataclasses import replace
from typing import Any

from assetd.model.errors import BadInput
from assetd.model.groups import Group
from assetd.storage import cursor, firings, groups
from assetd.storage.queries import Transaction
from assetd.triggers.event import EventTrigger, read_event_trigger
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import Start, plan_of


async def regroup(tx: Transaction, loaded: LoadedTrigger, old_source: Any) -> None:
    """Runs in the deploy's transaction. The events that fit no group any more end in one CANCELLED execution."""
    trigger = loaded.trigger
    try:
        old: EventTrigger | None = read_event_trigger(old_source)
    except BadInput:
        old = None
    if old and old.grouping == trigger.grouping:
        return
    if not (before := {one.key.partition: one for one in await groups.page(tx, loaded.flow, trigger.id, limit=2**31)}):
        return
    ids = [group.id for group in before.values()]
    after: dict[str, Group] = {}
    unfit, cause = None, ""
    async for event, waited_for in firings.waiting_in(tx, ids):
        if old and old.partition_by:  # For its other partitions it has started executions already.
            keys = [key for key in event.partitions if not waited_for.isdisjoint(old.partitions_of_key(key))]
            event = replace(event, partitions=keys)
        # A plain debounce or allOf keeps its events whatever its filters. Other holds would judge the wrong assets.
        is_matched = trigger.matches(event) or not (trigger.watches or (old and old.watches))
        for name in (partitions := trigger.partitions_of(event) if is_matched else []):
            group = after.setdefault(name, Group(loaded.group_key(name), event.time, event.time, event.cause))
            group.id = before[name].id if name in before else group.id
            trigger.gather(group, event)
            group.latest.clear()
        if not partitions:
            unfit = unfit or Group(loaded.group_key(""), event.time, event.time, event.cause)
            unfit.add(event)
            cause = trigger.why_no_group(event) if is_matched else "it does not match the new filters"

    error = f"the trigger was edited, and these events fit no group any more. The last fits none, as {cause}"
    starts = [Start(loaded, unfit, error)] if unfit else []
    for group in before.values():
        if group.backfill and group.key.partition not in after:
            starts.append(
                Start(loaded, replace(group, stored=False), "the trigger was edited. Start the backfill again")
            )
    await groups.delete_with_firings(tx, ids)
    # An event may have fired for a partition of the same name before, so these firings get the turn as their own.
    await cursor.store_plan(tx, plan_of(starts, list(after.values()), turn=await cursor.lock(tx), forced=True))
