"""The queue loop: claims executions, runs them, and keeps their leases."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup

from assetd.model.states import State
from assetd.runner.backlogs import Backlogs, Slots
from assetd.runner.execution import CachedProgress, Execution
from assetd.runner.journal import Journal, JournalWriter, LeaseLost, Release
from assetd.runtime import Runtime
from assetd.storage import claims
from assetd.storage.claims import ClaimedExecution
from assetd.storage.wakeups import POLL

_FLUSH_SECONDS = 0.5
_MANY_RUNS = 20
_AGAIN_SECONDS = 0.02
"""The pause before another claim, if the last may have left something."""
_SMALL_CLAIM = 8
"""So many executions are claimed at once, however few the workers are."""


class Worker:
    def __init__(self, runtime: Runtime, wanted: Callable[[], Awaitable[list[str]]] | None = None) -> None:
        """`wanted` gives the only executions that it may claim."""
        self.running: dict[str, Execution] = {}
        self.finished: Counter[State] = Counter()
        self.failed: Counter[str] = Counter()
        """The executions that it ended as FAILED, by flow."""
        self._runtime = runtime
        self._db = runtime.db
        self._writer = JournalWriter(runtime)
        self._wanted = wanted
        self._backlogs = Backlogs()
        self._waiting: dict[str, CachedProgress] = {}
        self._stopping = False
        self._has_work = anyio.Event()
        self._tasks: TaskGroup | None = None
        self._claiming: Counter[str] = Counter()
        """By flow, the slots that claims under way may fill."""

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            self._tasks = tasks
            tasks.start_soon(self._db.wakeups.repeat, "leases", self._renew)
            tasks.start_soon(self._db.wakeups.repeat, "survey", self._survey)
            tasks.start_soon(self._flush)
            await self._db.wakeups.repeat("queue", self._claim)

    def stop_claiming(self) -> None:
        self._stopping = True

    async def finish_claims(self) -> None:
        """Stops claiming, and waits briefly for the claims under way. One that is cut off may leave leases behind."""
        self.stop_claiming()
        with anyio.move_on_after(2):
            while self._is_claiming:
                await anyio.sleep(0.005)

    async def drain(self, seconds: float) -> None:
        """Waits that long for what runs, and hands back the rest."""
        self.stop_claiming()
        await self._until_idle(seconds)
        self.hand_back()
        await self._until_idle(8)

    def hand_back(self) -> None:
        self.stop_claiming()
        for execution in self.running.values():
            execution.scope.cancel()

    async def _until_idle(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while self.running or self._is_claiming:
                await anyio.sleep(0.02)

    @property
    def _is_claiming(self) -> bool:
        return bool(self._claiming) and self._db.outage.since is None

    async def _survey(self) -> float:
        """Has the whole queue read. That finds lost leases, resumed flows, and room that other daemons left."""
        self._backlogs.survey_next()
        self._db.wakeups.notify_here("queue")
        return POLL

    def has_room(self, new: Counter[str]) -> bool:
        """Whether that many new executions of each flow may start here at once."""
        is_open = self._tasks is not None and not self._stopping
        return is_open and self._backlogs.has_room(new, self._held(), Slots.of(self._runtime.config))

    @contextmanager
    def reserving(self, slots: Counter[str]) -> Iterator[None]:
        """Keeps slots for a claim under way. Pass what it gives to `start` before the next await."""
        self._claiming += slots
        try:
            yield
        finally:
            self._claiming -= slots

    def start(self, claimed: Sequence[ClaimedExecution]) -> None:
        assert self._tasks
        for one in claimed:
            if one.id in self.running:  # Its lease ran out before the answer came, and another claim was quicker.
                continue
            cached = self._waiting.pop(one.id, None)
            execution = self.running[one.id] = Execution(self._runtime, one, Journal(one, self._writer), cached)
            self._tasks.start_soon(self._run, execution)
            self._has_work.set()
            if self._stopping:  # The stop came during the claim.
                execution.scope.cancel()

    def _held(self) -> Counter[str]:
        return Counter([execution.claimed.flow for execution in self.running.values()]) + self._claiming

    async def _claim(self) -> float:
        """Looks for executions, and claims and starts some. Returns the seconds until that is worth another try."""
        config = self._runtime.config
        if self._stopping:
            return POLL
        wanted = await self._wanted() if self._wanted else None
        await self._backlogs.look(self._db, wanted)
        # Short executions that are claimed together run in step, and a quiet flow waits behind them at each turn of the
        # loop. Claims of 21 drain a seventh faster than claims of 8, and double that wait.
        at_once = max(config.workers // 8, _SMALL_CLAIM)
        if self._stopping or not (shares := self._backlogs.share_out(self._held(), Slots.of(config), at_once)):
            return POLL
        with self.reserving(Counter({share.flow: share.slots for share in shares})):
            claimed = await claims.claim(
                self._db, shares, lease=uuid4(), ttl=config.lease, running=list(self.running), only=wanted
            )
        self.start(claimed)
        if not claimed:  # Another daemon was faster, or has it locked.
            return _AGAIN_SECONDS
        if len(claimed) >= at_once:
            return 0
        backlogs = self._backlogs.by_flow
        if len(backlogs) == 1 and not backlogs[shares[0].flow].backfill:  # Nothing else wants a slot.
            return POLL
        # What one flow has left of its share may go to another, or to its own backfill.
        return 0 if len(claimed) < sum(share.slots for share in shares) else POLL

    async def _run(self, execution: Execution) -> None:
        journal = execution.journal
        try:
            with execution.scope:
                if (state := await _run_isolated(execution, execution.run)) is not State.RUNNING:
                    self.finished[state] += 1
                    self.failed[execution.claimed.flow] += state is State.FAILED
                elif len(journal.runs.by_key) > _MANY_RUNS:
                    self._cache_progress(execution)
            if execution.scope.cancelled_caught and self._stopping and not journal.release:
                await _run_isolated(execution, execution.hand_back)
        except* LeaseLost:
            execution.log.warning("execution.lease_lost")
        finally:
            del self.running[journal.id]
        self._backlogs.recheck(execution.claimed.flow)
        self._db.wakeups.notify_here("queue")
        if execution.claimed.tick:
            self._db.wakeups.notify_here("ticks")
        if execution.may_lift_holds:
            self._db.wakeups.notify_here("events")
        if journal.release and (wake := journal.release.wake):
            self._db.wakeups.notify_here_in("queue", (wake - self._db.now()).total_seconds())

    def _cache_progress(self, execution: Execution) -> None:
        """Keeps a waiting execution's progress in memory.

        Reading all of its task runs again after each wait would cost a loop of subflows its length squared.
        """
        self._waiting[execution.journal.id] = execution.progress
        if len(self._waiting) > self._runtime.config.workers:
            del self._waiting[next(iter(self._waiting))]

    async def _renew(self) -> float:
        lease = self._runtime.config.lease
        if executions := list(self.running.values()):
            kills = await claims.renew(self._db, {one.journal.id: one.journal.lease for one in executions}, lease)
            for execution in executions:
                if execution.journal.id in kills:
                    execution.kill(kills[execution.journal.id])
                elif not execution.journal.release:
                    execution.log.warning("execution.lease_lost")
                    execution.scope.cancel()
        return lease.total_seconds() / 4

    async def _flush(self) -> None:
        """Saves the running executions at intervals, so that a task's log can be followed while it runs."""

        async def flush(journal: Journal) -> None:
            with suppress(LeaseLost, Exception):  # The execution meets the same at its own next save.
                await journal.save()

        while True:
            if not self.running:
                self._has_work = anyio.Event()
                await self._has_work.wait()
            await anyio.sleep(_FLUSH_SECONDS)
            async with anyio.create_task_group() as saves:
                for journal in (execution.journal for execution in self.running.values()):
                    if (journal.lines or journal.unsaved) and not journal.release:
                        saves.start_soon(flush, journal)


async def _run_isolated(execution: Execution, work: Callable[[], Awaitable[State]]) -> State:
    """Calls `work`. If the database refuses the execution's progress, that fails this execution alone."""
    try:
        return await work()
    except Exception as error:
        execution.log.error("execution.crashed", error=type(error).__name__)
        execution.journal.discard()
        await execution.journal.release_lease(
            Release(State.FAILED, f"its progress cannot be stored: {type(error).__name__}")
        )
        return State.FAILED
