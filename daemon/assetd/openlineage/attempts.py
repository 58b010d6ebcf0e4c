"""Splits the history of one runId into attempts, whatever the order in which its events arrive.

A tool may run the same runId again, as Airflow does when a task is cleared. A START after an end begins a new attempt.
A second end with no START before it does not: Spark follows its FAIL with a COMPLETE.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby, pairwise

from pydantic import BaseModel

_SKEW = timedelta(minutes=1)


class Mark(BaseModel):
    """A START, or with a `state` a terminal event."""

    time: datetime
    state: str | None = None
    error: str | None = None
    reported: bool = False
    written: set[str] = set()
    """The outputs that an end wrote as a late event, before the START that shows it to be an attempt of its own."""


@dataclass
class Attempt:
    start: datetime | None = None
    ends: list[Mark] = field(default_factory=list)
    since: datetime | None = None
    until: datetime | None = None
    """The times between which its events lie. The first attempt has no `since`, and the last no `until`."""

    @property
    def end(self) -> Mark | None:
        """The end that was reported."""
        return next((mark for mark in self.ends if mark.reported), None)

    def overlaps(self, first: datetime, last: datetime) -> bool:
        if self.since and last < self.since:
            return False
        return not self.until or first < self.until or any(first <= mark.time for mark in self.ends)


def split(marks: list[Mark]) -> list[Attempt]:
    """At least one attempt, oldest first. The marks are in the order of their times."""
    attempts = [Attempt()]
    for time, group in groupby(marks, lambda mark: mark.time):
        together = list(group)
        ends = [mark for mark in together if mark.state]
        starts = len(ends) < len(together)
        if attempts[-1].start and not attempts[-1].ends:  # At one time, what is under way ends before the next begins.
            attempts[-1].ends, ends = ends, []
        if starts and attempts[-1].ends:
            attempts.append(Attempt(time, since=time))
        elif starts:
            attempts[-1].start = attempts[-1].start or time
        attempts[-1].ends += ends
    if _is_skewed(attempts):
        return attempts[:1]
    for attempt, following in pairwise(attempts):
        attempt.until = following.since if attempt.start or following.ends else None
    return attempts


def _is_skewed(attempts: list[Attempt]) -> bool:
    """Whether this is one attempt whose START was stamped by a clock that is ahead of its end's."""
    match attempts:
        case [Attempt(start=None, ends=[*_, end]), Attempt(start=datetime() as start, ends=[])]:
            return start - end.time < _SKEW
    return False


def attempt_at(attempts: list[Attempt], time: datetime, state: str | None) -> Attempt:
    """The attempt that an event belongs to. `state` is that of a terminal event."""
    for attempt in attempts:
        if any((mark.time, mark.state) == (time, state) for mark in attempt.ends):
            return attempt
    return next(attempt for attempt in reversed(attempts) if not attempt.since or attempt.since <= time)
