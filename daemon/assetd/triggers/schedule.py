"""Schedule: starts a flow at the ticks of a cron expression."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self

import anyio.lowlevel
from pydantic import model_validator

from assetd.flows.flow import Flow
from assetd.flows.triggers import Clock, Tick, TriggerWithInputs
from assetd.model.fields import ANY_CASE
from assetd.model.problems import Invalid, Problem
from assetd.model.values import Json
from assetd.storage.database import Database
from assetd.storage.triggers import StoredTrigger
from assetd.triggers.cron import Cron

_INSTANT = timedelta(microseconds=1)
_TICK_IN_UTC = re.compile(r"trigger\.(?:date|previous|next)\b[^{}|]*(?:\|\s*date(?:Add)?\b[^{}|]*)+")

# Many Schedules share an expression, and they are all due at once.
_cron = lru_cache(1024)(Cron)


@lru_cache(1024)
def _around(cron: Cron, tick: datetime) -> tuple[datetime, datetime]:
    """The ticks before and after a time."""
    return cron.before(tick), cron.after(tick)


class Schedule(TriggerWithInputs):
    cron: str
    timezone: str = "UTC"
    with_seconds: bool = False
    recover_missed_schedules: Annotated[Literal["ALL", "LAST", "NONE"], ANY_CASE] = "ALL"

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        field = "timezone"
        try:
            _cron("@daily", self.timezone)
            field = "cron"
            _ = self.ticks
        except ValueError as error:
            raise Invalid([Problem((field,), str(error))]) from None
        return self

    @cached_property
    def ticks(self) -> Cron:
        return _cron(self.cron, self.timezone, self.with_seconds)

    def notes(self, flow: Flow) -> Iterator[Problem]:
        if self.timezone in ("UTC", "Etc/UTC"):
            return
        message = f"`date` and `dateAdd` print in UTC. For the schedule's day, add timeZone='{self.timezone}'"
        own_path = ("triggers", flow.triggers.index(self))
        templates = [((*own_path, *path), one) for path, one in self.templates.items()]
        templates += [((*path, *inner), one) for path, step in flow.steps() for inner, one in step.templates()]
        for path, template in templates:
            calls = _TICK_IN_UTC.findall(template.source)
            if any("timeZone" not in call and self.timezone not in call for call in calls):
                yield Problem(path, message)

    def first_due(self, now: datetime, before: StoredTrigger | None) -> datetime:
        """The next tick. An edit skips none that was due, but NONE skips those of the time when it was suspended."""
        if before and before.due and not (before.suspended and self.recover_missed_schedules == "NONE"):
            now = min(now, before.due - _INSTANT)
        return self.ticks.after(now)

    async def tick(self, db: Database, clock: Clock) -> Tick:
        tick = self._tick_to_run(clock)
        next_due = self.ticks.after(tick or clock.until)
        if not tick:
            return Tick(next_due)
        if self.recover_missed_schedules == "LAST" and clock.is_declined:
            while tick > clock.due and await clock.is_declined(self.variables(tick)):
                tick = self.ticks.before(tick)
                await anyio.lowlevel.checkpoint()
        return Tick(next_due, self.variables(tick), tick, waits_for_execution=True)

    def variables(self, tick: datetime) -> Json:
        previous, following = _around(self.ticks, tick.astimezone(UTC))
        times = {"date": tick, "previous": previous, "next": following}
        return {name: self.ticks.local(time) for name, time in times.items()}

    def _tick_to_run(self, clock: Clock) -> datetime | None:
        """Which of the ticks that are due runs next. For NONE, a tick is missed if no daemon was up at its time."""
        if self.recover_missed_schedules == "ALL":
            return clock.due
        latest = self.ticks.before(clock.until + _INSTANT)
        was_up = clock.daemons_up_since and clock.daemons_up_since <= latest
        return latest if self.recover_missed_schedules == "LAST" or was_up else None
