"""The clock loop: calls each trigger that is due, and queues the execution that it starts."""

from datetime import datetime

from assetd.flows.triggers import Clock, parse_trigger
from assetd.model.errors import Unavailable
from assetd.model.executions import NewExecution
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import triggers
from assetd.storage.triggers import DueTrigger
from assetd.storage.wakeups import POLL
from assetd.triggers.stored import Failure, log_ended, suspend
from assetd.triggers.when import Conditions, Verdict


async def step(runtime: Runtime, until: datetime | None = None) -> float:
    """Starts all that is due, by `until` if that is given. Returns the seconds until the next look."""
    db = runtime.db
    soon = await triggers.due_soon(db, until)
    for one in soon:
        if one.due > one.now:
            return 0 if one is not soon[0] else min(POLL, (one.due - one.now).total_seconds())
        try:
            await _fire(runtime, one, until or one.now)
        except Unavailable:
            raise
        except Exception as error:
            await suspend(db, Failure(one.flow, one.id, error), one.loads)
    return 0 if soon else POLL


async def _fire(runtime: Runtime, stored: DueTrigger, until: datetime) -> None:
    db, trigger = runtime.db, parse_trigger(stored.source)
    assert not trigger.reads_events

    async def verdict_on(variables: Json) -> Verdict:
        return await Conditions(db, runtime.flows).verdict(stored.flow, stored.revision, trigger, variables)

    async def is_declined(variables: Json) -> bool:
        return await verdict_on(variables) == Verdict(False)

    tick = await trigger.tick(
        db, Clock(stored.due, stored.now, until, stored.daemons_up_since, runtime.config, stored.memo, is_declined)
    )
    verdict = await verdict_on(tick.variables) if tick.variables else Verdict(True)
    execution = None
    if tick.variables:
        chain = (f"{stored.flow}/{trigger.id}",)
        execution = NewExecution(stored.flow, stored.revision, stored.due, chain, trigger.id, tick.variables, tick.time)
        execution = verdict.applied_to(execution)
    is_stored = await triggers.store_tick(
        db,
        stored._replace(memo=tick.memo) if verdict.allows else stored,  # What it found has not been told to the flow.
        next_due=tick.next_due,
        execution=execution,
        waits_for_it=tick.waits_for_execution,
    )
    if execution and is_stored:
        log_ended([execution])
        await db.wakeups.notify("queue")
