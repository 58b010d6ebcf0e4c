"""Gives past events to a flow's triggers, with the daemon's own matcher and planner."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime

from assetd.flows.flow import Flow
from assetd.model.batches import batches
from assetd.model.errors import BadInput, Refused
from assetd.model.facts import TODAY, Moment
from assetd.model.groups import Group, GroupKey, Hold
from assetd.model.states import State
from assetd.runtime import Runtime
from assetd.storage import cursor, events, firings, head, operations, triggers
from assetd.storage.facts import GroupFacts, Verdicts
from assetd.storage.queries import Transaction
from assetd.triggers.event import EventTrigger
from assetd.triggers.holds import holds_on
from assetd.triggers.judge import Held, Judge, wanted_for
from assetd.triggers.matcher import LoadedTrigger, Matcher
from assetd.triggers.plan import Match, Planner, Start, plan_of, wanted_by
from assetd.triggers.stored import load_event_triggers

_JUDGED_TOGETHER = 500


class Replay:
    """One run of `assetd replay`. It makes groups of its own, and leaves alone those that wait in the triggers."""

    def __init__(
        self, runtime: Runtime, flow: str, *, force: bool, dry_run: bool, by: str, failed: bool = False
    ) -> None:
        self.skipped = 0
        """The matches that have an execution already, or wait for one."""
        self.passed_over = 0
        """The matches for which `when` is false."""
        self.held: list[Held] = []
        """The groups that start nothing."""
        self._runtime = runtime
        self._db = runtime.db
        self._flow = flow
        self._force = force
        self._dry_run = dry_run
        self._failed = failed
        self._by = by
        self._repeats: dict[tuple[GroupKey, int], int] = {}
        self._verdicts = Verdicts()
        self._waiting: dict[GroupKey, tuple[LoadedTrigger, Group]] = {}

    async def run(self, since: datetime, until: datetime | None, unstored: Flow | None = None) -> AsyncIterator[Start]:
        """Queues the executions. A dry run may take the triggers from `unstored`, a flow as its file has it."""
        stored, unreadable = await load_event_triggers(self._db)
        others = [one for one in stored if one.flow != self._flow]
        if not unstored:
            await self._refuse_failed({one.trigger_id: one.error for one in unreadable if one.flow == self._flow})
        matcher = Matcher(_triggers_of(unstored) if unstored else [one for one in stored if one.flow == self._flow])
        if not matcher.triggers:
            raise BadInput(f"the flow {self._flow} has no enabled EventTrigger")
        runtime = self._runtime
        judge = Judge(self._db, runtime.config, runtime.flows, Matcher([*others, *matcher.triggers.values()]))
        last = (await head.read(self._db)).event
        after = await events.position_before(self._db, since, last)
        while True:
            page = await events.between(
                self._db, after=after, up_to=last, kinds=matcher.kinds, since=since, until=until
            )
            for start in await self._take(judge, matcher, page):
                yield start
            if page.is_last:
                return
            after = page.events[-1].position

    async def _refuse_failed(self, unreadable: dict[str, Exception]) -> None:
        failed = [(one.id, one.error) for one in await triggers.of_flows(self._db, [self._flow]) if one.error]
        for trigger_id, error in (*failed, *unreadable.items()):
            raise Refused(f"the trigger {trigger_id} of {self._flow} has failed: {error}. Reload the flows first")

    async def _take(self, judge: Judge, matcher: Matcher, page: events.Page) -> list[Start]:
        """Plans a page of events, and stores what they start. With the last page, the groups that wait are judged."""
        found = ((one, event) for event in page.events for one in matcher.matching(event))
        matched = [(one, event, one.trigger.partitions_of(event)) for one, event in found]
        if not (matched or page.is_last):
            return []
        whole = [pair for key, pair in self._waiting.items() if not key.partition]
        wanted = wanted_by([match for match in matched if not match[0].trigger.partition_by], wanted_for(whole))
        planner, began = Planner(await judge.facts(wanted), is_replay=True, waiting=self._waiting), self._db.now()
        planner.declined = await judge.conditions.declined(matched)
        # Holding the cursor's row keeps a busy daemon from winning every turn.
        async with self._db.transaction() as tx:
            if not self._dry_run:
                await cursor.lock(tx)
            for loaded, event, partitions in await self._not_fired(tx, matched):
                event.cause = event.cause._replace(origin=began)
                planner.add(loaded, event, partitions)
            self.passed_over += len({(one.key.trigger_id, *one.positions) for one in planner.passed_over})
            self._verdicts.add(planner.verdicts.items())
            starts = await self._store(tx, planner.starts, planner.verdicts)
            for rest in batches(self._waiting.values() if page.is_last else (), _JUDGED_TOGETHER):
                starts += await self._store(tx, await self._finish(judge, rest))
        if starts and not self._dry_run:
            await self._db.wakeups.notify("queue")
        if planner.verdicts and not self._dry_run:
            await self._db.wakeups.notify("events")
        return starts

    async def _not_fired(self, tx: Transaction, matches: Sequence[Match]) -> list[Match]:
        fired = await firings.of_flow(tx, self._flow, [] if self._force else [e.position for _, e, _ in matches])
        latest = {(GroupKey(self._flow, one.trigger_id, one.partition), one.position): one for one in fired}
        taken: dict[tuple[int, str], set[str]] = {}
        for place, one in latest.items():
            if self._failed and one.state == State.FAILED:
                self._repeats[place] = one.forced + 1
            elif one.execution_id:
                taken.setdefault((one.position, one.trigger_id), set()).add(one.partition)
        free: list[Match] = []
        for loaded, event, partitions in matches:
            if left := loaded.new_partitions(event, taken.get((event.position, loaded.trigger.id))):
                free.append((loaded, event, left))
            elif partitions:
                self.skipped += 1
        return free

    async def _finish(self, judge: Judge, rest: list[tuple[LoadedTrigger, Group]]) -> list[Start]:
        """Judges groups that have all their events. Every debounce counts as over."""
        facts = await judge.facts(wanted_for(rest))
        own = {group.key for _, group in rest}
        facts.verdicts.add(one for one in self._verdicts.items() if one[0].group in own)
        for _, group in rest:
            group.ready = facts.now
        if behind := [(loaded, group) for loaded, group in rest if loaded.trigger.wait_for_upstream]:
            await judge.add_upstream(facts, behind, await judge.present())
        judged = [Held(loaded, group, _holds(group, loaded, facts)) for loaded, group in rest]
        self.held += (one for one in judged if one.holds)
        return [Start(one.loaded, one.group) for one in judged if not one.holds]

    async def _store(self, tx: Transaction, starts: list[Start], verdicts: Verdicts | None = None) -> list[Start]:
        try:
            if self._dry_run:
                await cursor.position_and_time(tx)  # The server ends a transaction that falls silent.
            elif starts or verdicts:
                plan = plan_of(starts, [], turn=await cursor.lock(tx), forced=self._force)
                await cursor.store_plan(tx, plan._replace(repeats=self._repeats, verdicts=verdicts))
                await operations.note(tx, [start.execution.id for start in starts], "replay", self._by)
        except cursor.AlreadyFired:
            raise Refused(
                "another replay or a daemon took some of these events meanwhile. Run it again for the rest"
            ) from None
        return starts


def _holds(group: Group, loaded: LoadedTrigger, facts: GroupFacts) -> list[Hold]:
    return [hold for hold in holds_on(group, loaded, facts, Moment(TODAY, facts.now)) if hold.kind != "DEBOUNCE"]


def _triggers_of(flow: Flow) -> list[LoadedTrigger]:
    return [LoadedTrigger(flow.key, 0, one) for one in flow.enabled_triggers if isinstance(one, EventTrigger)]
