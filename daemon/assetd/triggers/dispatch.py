"""The dispatcher: reads the asset events past the cursor, and queues the executions that they start."""

from datetime import datetime
from typing import NamedTuple

import structlog

from assetd.model.errors import BadInput
from assetd.model.events import AssetEvent
from assetd.storage import cursor, firings, triggers
from assetd.storage.database import Database
from assetd.storage.wakeups import POLL
from assetd.triggers.matcher import LoadedTrigger, Matcher
from assetd.triggers.plan import Planner, plan_of
from assetd.triggers.stored import Failure, load_event_triggers, suspend

log = structlog.get_logger()

_MOST_MATCHES = 2000


class _Matched(NamedTuple):
    matches: list[tuple[LoadedTrigger, AssetEvent]]
    last_position: int
    last_time: datetime


class Dispatcher:
    def __init__(self, db: Database, batch: int = 1000) -> None:
        self._db = db
        self._batch = batch
        self._matcher = Matcher(())
        self._loads = 0

    async def step(self) -> float:
        """Plans and stores one batch. Returns the seconds until there may be more to do."""
        unread = await cursor.unread(self._db, kinds=self._matcher.kinds, limit=self._batch)
        if unread.loads != self._loads:
            await self._load(unread.loads)
            return 0
        now, due = unread.now, unread.next_due
        is_due = bool(due and due <= now)
        if unread.last_position == unread.cursor and not is_due:
            return _pause(due, now)

        matched, planner = self._match(unread), Planner()
        caught_up = matched.last_position == unread.head
        gathering = {(one.flow, one.trigger.id) for one, _ in matched.matches if one.trigger.gathers_events}
        for flow, trigger_id, summary in (
            await triggers.waiting(self._db, gathering, now) if gathering or is_due else ()
        ):
            try:
                if loaded := self._matcher.triggers.get(f"{flow}/{trigger_id}"):
                    planner.waiting[loaded] = await loaded.trigger.stored_group(self._db, flow, summary)
            except BadInput as error:
                await suspend(self._db, Failure(flow, trigger_id, error), self._loads)
                return 0
        for loaded, event in matched.matches:
            planner.add(loaded, event)
        # In a backlog, an unread event may yet prolong a debounce. None is older than the last one read.
        for loaded in planner.waiting:
            planner.release(loaded, now if caught_up else matched.last_time)

        is_stored = await self._store(planner, unread.turn, matched.last_position)
        return _pause(due, now) if is_stored and caught_up and not planner.waiting else 0

    async def _load(self, loads: int) -> None:
        """Loads the triggers. No event is read until each is either loaded or suspended, so that none misses one."""
        loaded, unreadable = await load_event_triggers(self._db)
        if unreadable:
            await suspend(self._db, unreadable[0], loads)
        else:
            self._matcher, self._loads = Matcher(loaded), loads

    def _match(self, unread: cursor.Unread) -> _Matched:
        """Matches the events, and stops early once it has enough matches for one statement."""
        matches: list[tuple[LoadedTrigger, AssetEvent]] = []
        for event, replayed_by in unread.events:
            found = self._matcher.matching(event)
            matches += ((one, event) for one in found if one.since < event.position and one.key not in replayed_by)
            if len(matches) >= _MOST_MATCHES:
                return _Matched(matches, event.position, event.time)
        return _Matched(matches, unread.last_position, unread.last_time)

    async def _store(self, planner: Planner, turn: int, position: int) -> bool:
        """Stores the plan and moves the cursor. Says whether it did, or another daemon was first."""
        for start in planner.starts:
            if start.group.stored:
                earlier = await firings.latest_waiting(self._db, start.loaded.flow, start.loaded.trigger.id)
                start.group.latest = earlier | start.group.latest
        # Another daemon may have taken those events since the snapshot. Then the turn has moved too.
        if not all(start.group.latest for start in planner.starts):
            return False
        if not await cursor.store_plan(
            self._db, plan_of(planner.starts, planner.waiting, turn=turn, position=position)
        ):
            return False
        if planner.starts:
            await self._db.wakeups.notify("queue")
        for stopped in (start.execution for start in planner.starts if start.looped):
            log.warning("trigger.loop_stopped", flow=stopped.flow, execution=stopped.id, error=stopped.error)
        return True


def _pause(due: datetime | None, now: datetime) -> float:
    return min(POLL, (due - now).total_seconds()) if due else POLL
