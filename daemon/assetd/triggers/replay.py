"""Gives past events to a flow's triggers, with the daemon's own matcher and plan."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

import asyncpg

from assetd.flows.flow import Flow
from assetd.flows.triggers import EventTrigger
from assetd.model.errors import BadInput, Refused
from assetd.model.events import AssetEvent
from assetd.model.executions import NewExecution
from assetd.storage import events
from assetd.storage import triggers as sql
from assetd.storage.database import Database
from assetd.triggers.dispatch import dispatch_arguments
from assetd.triggers.matcher import LoadedTrigger, Matcher
from assetd.triggers.plan import Plan, Start
from assetd.triggers.stored import load_armed

_PAGE = 500
_PAGE_BYTES = 8 * 2**20  # As in EVENTS_BETWEEN.
END_OF_TIME = datetime.max.replace(year=9000, tzinfo=UTC)


class Replay:
    """It folds events into groups of its own, and leaves those that wait in the live triggers alone."""

    def __init__(self, db: Database, flow: str, *, force: bool, dry_run: bool) -> None:
        self.had_one = 0
        """Matches that have an execution, or wait for one."""
        self._db = db
        self._flow = flow
        self._force = force
        self._dry_run = dry_run
        self._plan = Plan()

    async def run(
        self, since: datetime, until: datetime | None, unstored: Flow | None = None
    ) -> AsyncIterator[tuple[Start, NewExecution]]:
        """A dry run may take the triggers from `unstored`, a flow as its file has it."""
        matcher = Matcher(_triggers_of(unstored) if unstored else await self._stored_triggers())
        if not matcher.armed:
            raise BadInput(f"the flow {self._flow} has no enabled EventTrigger")
        head = await self._db.value(events.HEAD_OF_EVENTS)
        after = await self._position_before(since, head)
        window = (head, since, until or END_OF_TIME, matcher.kinds, _PAGE)
        while True:
            rows = await self._db.fetch(sql.EVENTS_BETWEEN, after, *window)
            last = len(rows) < _PAGE and sum(row["size"] for row in rows) < _PAGE_BYTES
            for queued in await self._store(matcher, [events.asset_event(row) for row in rows], last):
                yield queued
            if last:
                return
            after = rows[-1]["position"]

    async def _stored_triggers(self) -> list[LoadedTrigger]:
        armed, unreadable = await load_armed(self._db, self._flow)
        failed = [(row["id"], row["error"]) for row in await self._db.fetch(sql.OF_FLOW, self._flow) if row["error"]]
        for trigger_id, error in (*failed, *((row["id"], error) for row, error in unreadable)):
            raise Refused(f"the trigger {trigger_id} of {self._flow} has failed: {error}. Reload the flows first")
        return armed

    async def _position_before(self, moment: datetime, head: int) -> int:
        """Time never falls as positions rise, so halving finds it without an index."""
        low, high = 0, head
        while low < high:
            middle = (low + high) // 2
            event = await self._db.row(events.AFTER, middle, 1)
            low, high = (middle + 1, high) if event and event["time"] < moment else (low, middle)
        return low

    def incomplete(self) -> dict[str, list[str]]:
        """The triggers whose last allOf stayed open, with the assets that it lacks."""
        return {armed.trigger.id: group.missing(armed.trigger) for armed, group in self._plan.waiting.items() if group}

    async def _store(self, matcher: Matcher, page: list[AssetEvent], last: bool) -> list[tuple[Start, NewExecution]]:
        """With the last page every debounce is over."""
        plan, began = self._plan, self._db.now()
        matches = [(armed, event) for event in page for armed in matcher.matching(event)]
        if not (matches or last):
            return []
        # Holding the cursor's row keeps a busy daemon from winning every turn.
        async with self._db.transaction() as connection:
            turn = 0 if self._dry_run else await connection.fetchval(sql.LOCK_CURSOR)
            positions = [] if self._force else [event.position for _, event in matches]
            taken = {
                (row["position"], row["trigger_id"])
                for row in await connection.fetch(sql.FIRINGS, self._flow, positions)
            }
            for armed, event in matches:
                if (event.position, armed.trigger.id) in taken:
                    self.had_one += 1
                else:
                    event.cause = event.cause._replace(origin=began)
                    plan.add(armed, event)
            for armed in plan.waiting if last else ():
                plan.release(armed, END_OF_TIME)
            queued, plan.starts = [(start, start.execution()) for start in plan.starts], []
            if queued and not self._dry_run:
                try:
                    await connection.fetch(
                        sql.DISPATCH, *dispatch_arguments(turn, None, queued, {}, forced=self._force)
                    )
                except asyncpg.UniqueViolationError:
                    raise Refused(
                        "another replay or a daemon took some of these events meanwhile. Run it again for the rest"
                    ) from None
        if queued and not self._dry_run:
            await self._db.wakeups.notify("queue")
        return queued


def _triggers_of(flow: Flow) -> list[LoadedTrigger]:
    enabled = (trigger for trigger in flow.triggers if not (flow.disabled or trigger.disabled))
    return [LoadedTrigger(flow.key, 0, trigger) for trigger in enabled if isinstance(trigger, EventTrigger)]
