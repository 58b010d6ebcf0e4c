"""Finds a FreshnessTrigger or a Deadline by which an asset is late, though nothing upstream is amiss."""

from datetime import datetime
from typing import NamedTuple

from assetd.flows.triggers import parse_trigger
from assetd.model.errors import BadInput
from assetd.storage import assets, flows, names, triggers, work
from assetd.storage.database import Database
from assetd.storage.flows import StoredFlow
from assetd.triggers.freshness import FreshnessTrigger
from assetd.triggers.inputs import to_seconds


class Lateness(NamedTuple):
    flow: StoredFlow
    written: datetime
    since: datetime
    is_deadline: bool = False
    partition: str | None = None
    """The partition that a Deadline has missed. It may have been written since."""

    def describe(self, with_flow: bool) -> str:
        flow = self.flow.key if with_flow else "a flow that this token may not see"
        if self.is_deadline:
            return f"it missed the deadline of {flow} at {to_seconds(self.since)}"
        return f"has been stale for {flow} since {to_seconds(self.since)}"


async def lateness(db: Database, asset_id: str) -> Lateness | None:
    if not (stored := await assets.find(db, asset_id)):
        return None
    ids = [asset_id, *(one.key for one in await names.of_asset(db, asset_id))]
    written = datetime.fromisoformat(str(stored.asset["updated"]))
    for one in await triggers.watching_age(db, ids):
        try:
            trigger = parse_trigger(one.source)
        except BadInput:  # The clock loop suspends it.
            continue
        if isinstance(trigger, FreshnessTrigger):
            stale = written + trigger.max_staleness
            if stale <= db.now() and all(check.holds for check in trigger.checks(stored.asset, ids)):
                [flow] = await flows.find_all(db, [one.flow])
                return Lateness(flow, written, stale)
        elif (miss := await work.last_miss(db, one.flow, one.id, ids)) and (miss.partition or written < miss.tick):
            [flow] = await flows.find_all(db, [one.flow])
            return Lateness(flow, written, miss.tick, is_deadline=True, partition=miss.partition)
    return None
