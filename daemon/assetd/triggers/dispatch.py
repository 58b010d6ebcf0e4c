"""The trigger loop: reads the asset events past the cursor, and queues the executions that they start."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import structlog

from assetd.flows.triggers import EventTrigger
from assetd.model.errors import BadInput
from assetd.model.events import AssetEvent
from assetd.model.executions import NewExecution
from assetd.model.values import dumps
from assetd.storage import triggers as sql
from assetd.storage.connection import Row, columns
from assetd.storage.database import Database
from assetd.storage.events import asset_event
from assetd.storage.wakeups import POLL
from assetd.triggers.matcher import LoadedTrigger, Matcher
from assetd.triggers.plan import Group, Plan, Start
from assetd.triggers.stored import fail_trigger, load_armed

log = structlog.get_logger()

_MOST_MATCHES = 2000


class Dispatcher:
    def __init__(self, db: Database, batch: int = 1000) -> None:
        self._db = db
        self._batch = batch
        self._matcher = Matcher(())
        self._loads = 0

    async def step(self) -> float:
        """Plans and stores one batch. Returns the seconds until there may be more to do."""
        rows = await self._db.fetch(sql.UNREAD, self._batch, self._matcher.kinds)
        state = rows[0]
        if state["loads"] != self._loads:
            await self._load(state["loads"])
            return 0
        now, due = state["now"], state["due"]
        if state["position"] is None and not (due and due <= now):
            return _pause(due, now)

        matches, position, read_until = self._match(rows)
        caught_up = position == state["head"]
        plan = Plan()
        folding = {armed for armed, _ in matches if armed.trigger.all_of or armed.trigger.debounce}
        if folding or (due and due <= now):
            flows, ids = columns(((armed.flow, armed.trigger.id) for armed in folding), 2)
            for row in await self._db.fetch(sql.WAITING, flows, ids, now):
                try:
                    if armed := self._matcher.armed.get(row["key"]):
                        plan.waiting[armed] = await stored_group(self._db, armed.flow, armed.trigger, row["waiting"])
                except BadInput as error:
                    await fail_trigger(self._db, row, error, self._loads)
                    return 0
        for armed, event in matches:
            plan.add(armed, event)
        # In a backlog, an unread event may yet prolong a debounce. None is older than the last one read.
        for armed in plan.waiting:
            plan.release(armed, now if caught_up else read_until)

        for start in plan.starts:
            if start.group.stored:
                earlier = await self._db.fetch(sql.LATEST_WAITING_EVENTS, start.armed.flow, start.armed.trigger.id)
                start.group.latest = {row["asset_id"]: asset_event(row) for row in earlier} | start.group.latest
        # Another daemon may have taken those events since the snapshot. Then the turn has moved too.
        if not all(start.group.latest for start in plan.starts):
            return 0
        queued = [(start, start.execution()) for start in plan.starts]
        if not await self._db.fetch(sql.DISPATCH, *dispatch_arguments(state["turn"], position, queued, plan.waiting)):
            return 0
        if queued:
            await self._db.wakeups.notify("queue")
        for start, execution in queued:
            if start.looped:
                log.warning("trigger.loop_stopped", flow=execution.flow, execution=execution.id, error=execution.error)
        return _pause(due, now) if caught_up and not plan.waiting else 0

    async def _load(self, loads: int) -> None:
        """No event is read until each trigger is either loaded or suspended, so that none of them misses one."""
        armed, unreadable = await load_armed(self._db)
        if unreadable:
            await fail_trigger(self._db, *unreadable[0], loads)
        else:
            self._matcher, self._loads = Matcher(armed), loads

    def _match(self, rows: list[Row]) -> tuple[list[tuple[LoadedTrigger, AssetEvent]], int, datetime]:
        """Also gives the position and the time of the last event that it read."""
        matches: list[tuple[LoadedTrigger, AssetEvent]] = []
        position, time = rows[0]["cursor"], rows[0]["now"]
        for row in rows:
            if row["position"] is None or len(matches) >= _MOST_MATCHES:
                break
            position, time = row["position"], row["time"]
            if row["asset"]:
                event = asset_event(row)
                found = self._matcher.matching(event)
                matches += (
                    (armed, event) for armed in found if armed.since < position and armed.key not in row["taken"]
                )
        return matches, position, time


def _pause(due: datetime | None, now: datetime) -> float:
    return min(POLL, (due - now).total_seconds()) if due else POLL


async def stored_group(db: Database, flow: str, trigger: EventTrigger, summary: Any) -> Group:
    """If `allOf` was edited since the summary was stored, the events that wait count towards the new one."""
    group = Group.from_json(summary)
    if group.awaited != trigger.awaited:
        rows = await db.fetch(sql.LATEST_WAITING_EVENTS, flow, trigger.id)
        group.awaited, group.seen = trigger.awaited, {row["asset_id"] for row in rows} & trigger.awaited
    return group


def dispatch_arguments(
    turn: int,
    position: int | None,
    queued: list[tuple[Start, NewExecution]],
    waiting: Mapping[LoadedTrigger, Group | None],
    *,
    forced: bool = False,
) -> tuple[Any, ...]:
    groups: list[tuple[LoadedTrigger, Group, str | None]] = [
        (start.armed, start.group, new.id) for start, new in queued
    ]
    groups += ((armed, group, None) for armed, group in waiting.items() if group)
    firings = ((at, armed.flow, armed.trigger.id, id) for armed, group, id in groups for at in group.positions)
    released = ((armed.flow, armed.trigger.id, id) for armed, group, id in groups if group.stored and id)
    waits = (
        (armed.flow, armed.trigger.id, group and dumps(group.to_json()), group and group.due(armed.trigger))
        for armed, group in waiting.items()
    )
    executions = [execution for _, execution in queued]
    return turn, position, executions, forced, *columns(firings, 4), *columns(released, 3), *columns(waits, 4)
