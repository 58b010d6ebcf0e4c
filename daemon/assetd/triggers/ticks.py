"""The clock loop: calls each trigger that is due, and queues the execution that it starts."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from assetd.flows.triggers import Clock, Trigger, parse_trigger
from assetd.model.batches import in_halves
from assetd.model.errors import Unavailable
from assetd.model.executions import NewExecution
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import triggers
from assetd.storage.triggers import DueTrigger, NewTick
from assetd.storage.wakeups import POLL
from assetd.triggers.schedule import Schedule
from assetd.triggers.stored import Failure, log_ended, suspend
from assetd.triggers.when import Conditions, Verdict

_TURNS = 2
_TURN_SECONDS = 2.0
_TAKEN_SECONDS = 0.05
"""The pause when another transaction has the triggers that are due."""


class Ticker:
    """A Schedule without `when` reads nothing, so the loop decides it, and stores all that are due together.

    Any other tick may be slow, and gets a task of its own. Those of one type take turns, a few at a time, which leaves
    connections and memory for other work. One that outlasts its turn goes on, but no longer keeps the next waiting.
    """

    def __init__(self, runtime: Runtime, tasks: TaskGroup, until: datetime | None = None) -> None:
        self._runtime, self._db, self._tasks, self._until = runtime, runtime.db, tasks, until
        self._busy: set[str] = set()
        self._turns: dict[type[Trigger], anyio.Semaphore] = defaultdict(lambda: anyio.Semaphore(_TURNS))

    async def step(self) -> float:
        """Starts all that is due, by `until` if that is given. Returns the seconds until the next look."""
        soon = await triggers.due_soon(self._db, self._until, self._busy)
        if not (due := [one for one in soon if one.due <= one.now]):
            return min(POLL, (soon[0].due - soon[0].now).total_seconds()) if soon else POLL
        decided = []
        for one in due:
            await anyio.lowlevel.checkpoint()
            try:
                trigger = parse_trigger(one.source)
                if type(trigger) is Schedule and not trigger.has_when:
                    decided.append(await self._decide(one, trigger))
                else:
                    self._busy.add(one.key)
                    self._tasks.start_soon(self._take_turn, one, trigger)
            except Exception as error:
                await self._failed(one, error)
        return _TAKEN_SECONDS if decided and not await self._store(decided) else 0

    async def _take_turn(self, stored: DueTrigger, trigger: Trigger) -> None:
        """Fires the trigger in its turn. The turn is given back first, and then the task group waits for the tick."""
        ended = anyio.Event()
        async with anyio.create_task_group() as task, self._turns[type(trigger)]:
            task.start_soon(self._fire, stored, trigger, ended)
            with anyio.move_on_after(_TURN_SECONDS):
                await ended.wait()

    async def _fire(self, stored: DueTrigger, trigger: Trigger, ended: anyio.Event) -> None:
        try:
            try:
                tick = await self._decide(stored, trigger)
            except Exception as error:
                await self._failed(stored, error)
                return
            await self._store([tick])
            # The loop has not seen when this trigger is due next, and its next poll may be too late.
            if tick.next_due and tick.next_due < self._db.now() + timedelta(seconds=2 * POLL):
                self._db.wakeups.notify_here("ticks")
        except Unavailable as error:
            self._db.outage.warn(error)  # It is still due, so the loop will read it again.
        finally:
            self._busy.remove(stored.key)
            ended.set()

    async def _decide(self, stored: DueTrigger, trigger: Trigger) -> NewTick:
        assert not trigger.reads_events
        db, until = self._db, self._until or stored.now
        verdict_on = partial(Conditions(db, self._runtime.flows).verdict, stored.flow, stored.revision, trigger)

        async def is_declined(variables: Json) -> bool:
            return await verdict_on(variables) == Verdict(False)

        up_since, config = stored.daemons_up_since, self._runtime.config
        tick = await trigger.tick(db, Clock(stored.due, stored.now, until, up_since, config, stored.memo, is_declined))
        verdict, execution = Verdict(True), None
        if tick.variables:
            verdict = await verdict_on(tick.variables)
            execution = verdict.applied_to(
                NewExecution(
                    stored.flow, stored.revision, stored.due, (stored.key,), trigger.id, tick.variables, tick.time
                )
            )
        memo = tick.memo if verdict.allows else stored.memo  # Else what it found has not been told to the flow.
        return NewTick(stored, tick.next_due, memo, execution, tick.waits_for_execution)

    async def _store(self, ticks: Sequence[NewTick]) -> bool:
        """Stores ticks, and says whether it stored any. One that the database refuses fails no other."""

        async def store(some: Sequence[NewTick]) -> Sequence[bool | Unavailable]:
            try:
                return await triggers.store_ticks(self._db, some)
            except Unavailable as error:  # Halving would not help.
                return [error] * len(some)

        results = list(zip(ticks, await in_halves(ticks, store, on=Exception), strict=True))
        if executions := [one.execution for one, result in results if result is True and one.execution]:
            log_ended(executions)
            await self._db.wakeups.notify("queue")
        for one, result in results:
            if isinstance(result, Exception):
                await self._failed(one.trigger, result)
        return any(result is True for _, result in results)

    async def _failed(self, stored: DueTrigger, error: Exception) -> None:
        """Suspends the trigger, unless the fault is the database's."""
        if isinstance(error, Unavailable):
            raise error
        await suspend(self._db, Failure(stored.flow, stored.id, error), stored.loads)
