"""Gives past events to a flow's triggers, with the daemon's own matcher and planner."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

from assetd.flows.flow import Flow
from assetd.model.errors import BadInput, Refused
from assetd.storage import cursor, events, firings, head, triggers
from assetd.storage.database import Database
from assetd.triggers.event import EventTrigger
from assetd.triggers.matcher import LoadedTrigger, Matcher
from assetd.triggers.plan import Planner, Start, plan_of
from assetd.triggers.stored import load_event_triggers

_END_OF_TIME = datetime.max.replace(year=9000, tzinfo=UTC)


class Replay:
    """One run of `assetd replay`. It makes groups of its own, and leaves alone those that wait in the triggers."""

    def __init__(self, db: Database, flow: str, *, force: bool, dry_run: bool) -> None:
        self.skipped = 0
        """The matches that have an execution already, or wait for one."""
        self._db = db
        self._flow = flow
        self._force = force
        self._dry_run = dry_run
        self._planner = Planner()

    async def run(self, since: datetime, until: datetime | None, unstored: Flow | None = None) -> AsyncIterator[Start]:
        """Queues the executions. A dry run may take the triggers from `unstored`, a flow as its file has it."""
        matcher = Matcher(_triggers_of(unstored) if unstored else await self._stored_triggers())
        if not matcher.triggers:
            raise BadInput(f"the flow {self._flow} has no enabled EventTrigger")
        last = (await head.read(self._db)).event
        after = await self._position_before(since, last)
        while True:
            page = await events.between(
                self._db, after=after, up_to=last, kinds=matcher.kinds, since=since, until=until
            )
            for start in await self._store(matcher, page):
                yield start
            if page.is_last:
                return
            after = page.events[-1].position

    def incomplete(self) -> dict[str, list[str]]:
        """The triggers whose last allOf stayed open, with the assets that it lacks."""
        return {one.trigger.id: one.trigger.missing(group) for one, group in self._planner.waiting.items() if group}

    async def _stored_triggers(self) -> list[LoadedTrigger]:
        loaded, unreadable = await load_event_triggers(self._db, self._flow)
        failed = [(one.id, one.error) for one in await triggers.of_flows(self._db, [self._flow]) if one.error]
        for trigger_id, error in (*failed, *((one.trigger_id, one.error) for one in unreadable)):
            raise Refused(f"the trigger {trigger_id} of {self._flow} has failed: {error}. Reload the flows first")
        return loaded

    async def _position_before(self, moment: datetime, last: int) -> int:
        """The position before the first event of that time. Time never falls as positions rise, so it bisects."""
        low, high = 0, last
        while low < high:
            middle = (low + high) // 2
            following = await events.after(self._db, middle, limit=1)
            low, high = (middle + 1, high) if following and following[0].time < moment else (low, middle)
        return low

    async def _store(self, matcher: Matcher, page: events.Page) -> list[Start]:
        """Plans a page of events, and stores what they start. With the last page every debounce is over."""
        planner, began = self._planner, self._db.now()
        matches = [(loaded, event) for event in page.events for loaded in matcher.matching(event)]
        if not (matches or page.is_last):
            return []
        # Holding the cursor's row keeps a busy daemon from winning every turn.
        async with self._db.transaction() as tx:
            turn = 0 if self._dry_run else await cursor.lock(tx)
            positions = [] if self._force else [event.position for _, event in matches]
            fired = {(one.position, one.trigger_id) for one in await firings.of_flow(tx, self._flow, positions)}
            for loaded, event in matches:
                if (event.position, loaded.trigger.id) in fired:
                    self.skipped += 1
                else:
                    event.cause = event.cause._replace(origin=began)
                    planner.add(loaded, event)
            for loaded in planner.waiting if page.is_last else ():
                planner.release(loaded, _END_OF_TIME)
            starts, planner.starts = planner.starts, []
            if self._dry_run or not starts:
                return starts
            try:
                await cursor.store_plan(tx, plan_of(starts, {}, turn=turn, position=None, forced=self._force))
            except cursor.AlreadyFired:
                raise Refused(
                    "another replay or a daemon took some of these events meanwhile. Run it again for the rest"
                ) from None
        await self._db.wakeups.notify("queue")
        return starts


def _triggers_of(flow: Flow) -> list[LoadedTrigger]:
    return [LoadedTrigger(flow.key, 0, one) for one in flow.enabled_triggers if isinstance(one, EventTrigger)]
