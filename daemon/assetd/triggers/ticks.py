"""The clock loop: Schedule ticks and FreshnessTrigger checks."""

from datetime import datetime, timedelta

from assetd.catalog.reading import scan
from assetd.flows.triggers import FreshnessTrigger, Schedule, Trigger, parse_trigger
from assetd.model.errors import Unavailable
from assetd.model.executions import NewExecution
from assetd.model.times import iso
from assetd.model.values import Json, dumps
from assetd.storage import triggers as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database
from assetd.storage.wakeups import POLL
from assetd.triggers.stored import fail_trigger

_INSTANT = timedelta(microseconds=1)
_MOST_LISTED_BYTES = 16 * 2**20


def first_due(trigger: Trigger, now: datetime, due_before_edit: datetime | None) -> datetime | None:
    """When a trigger that was just loaded first looks at the clock. An edit skips no tick that was due."""
    if isinstance(trigger, Schedule):
        return trigger.ticks.after(min(now, due_before_edit - _INSTANT) if due_before_edit else now)
    return now if isinstance(trigger, FreshnessTrigger) else None


def tick_to_run(schedule: Schedule, due: datetime, now: datetime, watched_since: datetime | None) -> datetime | None:
    """Which of the ticks from `due` to `now` runs next. For NONE, a tick is missed if no daemon was up at its time."""
    if schedule.recover_missed_schedules == "ALL":
        return due
    latest = schedule.ticks.before(now + _INSTANT)
    return (
        latest if schedule.recover_missed_schedules == "LAST" or (watched_since and watched_since <= latest) else None
    )


async def step(db: Database, until: datetime | None = None) -> float:
    """Starts all that is due, by `until` if that is given. Returns the seconds until the next look."""
    rows = await db.fetch(sql.NEXT_TICKS, until)
    for row in rows:
        if row["due"] > row["now"]:
            return 0 if row is not rows[0] else min(POLL, (row["due"] - row["now"]).total_seconds())
        try:
            await _fire(db, row, until or row["now"])
        except Unavailable:
            raise
        except Exception as error:
            await fail_trigger(db, row, error, row["loads"])
    return 0 if rows else POLL


async def _fire(db: Database, row: Row, now: datetime) -> None:
    trigger, due = parse_trigger(row["source"]), row["due"]
    variables: Json | None = None
    if isinstance(trigger, Schedule):
        tick = tick_to_run(trigger, due, now, row["watched_since"])
        next_due = trigger.ticks.after(tick or now)
        if tick:
            times = {"date": tick, "previous": trigger.ticks.before(tick), "next": next_due}
            variables = {name: trigger.ticks.local(time) for name, time in times.items()}
    else:
        assert isinstance(trigger, FreshnessTrigger)
        tick, next_due = due, row["now"] + trigger.interval
        variables = await _stale_assets(db, trigger, row["now"])
    chain = (f"{row['flow']}/{trigger.id}",)
    new = variables and NewExecution(row["flow"], row["revision"], due, chain, trigger.id, variables, tick)
    blocking = new.id if new and isinstance(trigger, Schedule) else None
    await db.fetch(sql.TICK, row["flow"], trigger.id, due, next_due, blocking, [new] if new else None)
    if new:
        await db.wakeups.notify("queue")


async def _stale_assets(db: Database, trigger: FreshnessTrigger, now: datetime) -> Json | None:
    listed, count, room = [], 0, _MOST_LISTED_BYTES
    async for asset in scan(db, trigger, updated_by=now - trigger.max_staleness):
        count += 1
        if room > 0:
            age = int((now - datetime.fromisoformat(str(asset["updated"]))).total_seconds())
            listed.append({**asset, "lastUpdated": asset["updated"], "staleDuration": age, "checkTime": iso(now)})
            room -= len(dumps(listed[-1]))
    return {"assets": listed, "staleCount": count} if count else None
