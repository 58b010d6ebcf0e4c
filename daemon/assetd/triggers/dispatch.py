"""The dispatcher: reads the asset events past the cursor, and queues the executions that they start."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple
from uuid import uuid4

from assetd.model.facts import Moment
from assetd.model.limits import MIB
from assetd.model.states import State
from assetd.runner.worker import Worker
from assetd.runtime import Runtime
from assetd.storage import cursor, groups
from assetd.storage.wakeups import POLL
from assetd.triggers.judge import Judge, wanted_for
from assetd.triggers.matcher import Matcher
from assetd.triggers.plan import Match, Planner, plan_of, wanted_by
from assetd.triggers.stored import load_event_triggers, log_ended, suspend
from assetd.triggers.waiting import add_stored_events
from assetd.triggers.when import Conditions

_MOST_MATCHES = 2000
_MOST_BYTES = 16 * MIB


class _Matched(NamedTuple):
    matches: list[Match]
    last_position: int
    last_time: datetime


class Dispatcher:
    def __init__(self, runtime: Runtime, batch: int = 1000, *, worker: Worker | None = None) -> None:
        """While the `worker` has room, new executions go straight to it."""
        self._worker = worker
        self._runtime = runtime
        self._db = runtime.db
        self._batch = batch
        self._matcher = Matcher(())
        self._loads = 0

    async def step(self) -> float:
        """Plans and stores one batch. Returns the seconds until there may be more to do."""
        unread = await cursor.unread(self._db, kinds=self._matcher.kinds, limit=self._batch)
        if unread.loads != self._loads:
            await self._load(unread.loads)
            return 0
        if unread.has_deferred_checks:
            self._db.wakeups.notify_here("checks")
        turn, position, now, due = unread.turn, unread.cursor, unread.now, unread.next_due
        is_due, has_more = unread.is_signalled or bool(due and due <= now), False
        if unread.last_position != position or is_due:
            matched = self._match(unread)
            if not (plan := await self._plan(unread, matched, is_due)) or not await self._store(plan):
                return 0
            turn, position = turn + 1, matched.last_position
            has_more = position != unread.head or is_due or bool(plan.waiting)
        if unread.first_signal is not None and unread.first_signal <= position:
            has_more |= await groups.deliver_signals(self._db, turn)
        return 0 if has_more else min(POLL, (due - now).total_seconds()) if due else POLL

    async def _load(self, loads: int) -> None:
        """Loads the triggers. No event is read until each is either loaded or suspended, so that none misses one."""
        loaded, unreadable = await load_event_triggers(self._db)
        for count, failure in enumerate(unreadable, loads):
            if not await suspend(self._db, failure, count):
                break
        if not unreadable:
            self._matcher, self._loads = Matcher(loaded), loads

    def _match(self, unread: cursor.Unread) -> _Matched:
        """Matches the events, and stops early once it has enough matches for one statement."""
        matches: list[Match] = []
        count = 0
        for event, replayed_by in unread.events:
            for one in self._matcher.matching(event):
                if one.since < event.position and (partitions := one.new_partitions(event, replayed_by.get(one.key))):
                    matches.append((one, event, partitions))
                    count += len(partitions)
            if count >= _MOST_MATCHES:
                return _Matched(matches, event.position, event.time)
        return _Matched(matches, unread.last_position, unread.last_time)

    async def _plan(self, unread: cursor.Unread, matched: _Matched, is_due: bool) -> cursor.Plan | None:
        """Judges the groups that the events join and those that are due. None says that the turn has moved on."""
        judge = Judge(self._db, self._runtime.config, self._runtime.flows, self._matcher)
        # In a backlog, an unread event may yet prolong a debounce. None is older than the last one read.
        is_caught_up = matched.last_position == unread.head
        at = Moment(matched.last_position, unread.now if is_caught_up else matched.last_time)
        keys = {
            one.group_key(name) for one, _, names in matched.matches if one.trigger.gathers_events for name in names
        }
        stored = await groups.to_judge(self._db, keys, at) if keys or is_due else []
        waiting = {group.key: (loaded, group) for group in stored if (loaded := self._matcher.of_group(group))}
        wanted = wanted_by(matched.matches, wanted_for(waiting.values()))
        planner = Planner(await judge.facts(wanted, unread.cursor, at.position), waiting=dict(waiting))
        if self._matcher.with_when:
            planner.declined = await Conditions(self._db, self._runtime.flows).declined(matched.matches)
        for match in matched.matches:
            planner.add(*match)
        if undecided := planner.review(at):
            await judge.add_upstream(planner.facts, undecided, at, planner.work(), [group.id for group in stored])
            planner.settle(undecided, at)
        if not await add_stored_events(self._db, planner.starts):
            return None
        planner.put_off_past(_MOST_BYTES, at.time)

        held = [group for _, group in planner.waiting.values()]
        for group in () if is_caught_up else (group for group in held if group.awaits):
            # A trigger that has been suspended reads events whose signals are long gone.
            group.due = min(group.due or unread.now, unread.now)
        suspended = [group for group in stored if group.key not in waiting]
        for group in suspended:  # The deploy that resumes their trigger makes them due.
            group.is_stuck, group.awaits, group.due = True, None, None
        plan = plan_of(planner.starts, held + suspended, turn=unread.turn, position=at.position)
        return plan._replace(fired=[*plan.fired, *planner.passed_over], verdicts=planner.verdicts)

    async def _store(self, plan: cursor.Plan) -> bool:
        """Stores the plan and moves the cursor. Says whether it did, or another daemon or a command was first."""
        slots = Counter(one.flow for one in plan.executions)
        are_live = all(one.state is State.QUEUED and not one.backfill for one in plan.executions)
        try:
            if self._worker and slots and are_live and self._worker.has_room(slots):
                return await self._store_and_start(plan, self._worker, slots)
            if not await cursor.store_plan(self._db, plan):
                return False
        except cursor.Overlap:
            return False
        if plan.executions:
            await self._db.wakeups.notify("queue")
        log_ended(plan.executions)
        return True

    async def _store_and_start(self, plan: cursor.Plan, worker: Worker, slots: Counter[str]) -> bool:
        claimed = None
        try:
            with worker.reserving(slots):
                claimed = await cursor.store_and_claim(self._db, plan, uuid4(), self._runtime.config.lease)
            worker.start(claimed or ())
            return claimed is not None
        finally:
            if not claimed:  # They were queued, or else the slots are free for others again.
                self._db.wakeups.notify_here("queue")
