"""Splits the history of one runId into attempts, whatever the order in which its events arrive.

A tool may run the same runId again, as Airflow does when a task is cleared. A START after an end begins a new attempt.
A second end with no START before it does not: Spark follows its FAIL with a COMPLETE.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby, pairwise

from pydantic import BaseModel

_MOST_CLOCK_SKEW = timedelta(minutes=1)


class Transition(BaseModel):
    """A change of a run's state: a START, or a terminal event if it has a `state`. It is stored as part of a Run."""

    time: datetime
    state: str | None = None
    error: str | None = None
    reported: bool = False
    written: set[str] = set()
    """The outputs that this end wrote as a late event, before the START arrived that makes it an attempt of its own."""


@dataclass
class Attempt:
    """One try of a run: its START, if that has arrived, and its terminal events."""

    start: datetime | None = None
    ends: list[Transition] = field(default_factory=list)
    since: datetime | None = None
    until: datetime | None = None
    """The times between which its events lie. The first attempt has no `since`, and the last no `until`."""

    @property
    def end(self) -> Transition | None:
        """The end that was reported."""
        return next((transition for transition in self.ends if transition.reported), None)

    def overlaps(self, first: datetime, last: datetime) -> bool:
        """Whether the span of time from `first` to `last` reaches into this attempt."""
        if self.since and last < self.since:
            return False
        return not self.until or first < self.until or any(first <= transition.time for transition in self.ends)


def split(transitions: list[Transition]) -> list[Attempt]:
    """Divides transitions, which are in the order of their times, into at least one attempt, oldest first."""
    attempts = [Attempt()]
    for time, group in groupby(transitions, lambda transition: transition.time):
        simultaneous = list(group)
        ends = [transition for transition in simultaneous if transition.state]
        has_start = len(ends) < len(simultaneous)
        # If an end and a START have the same time, the attempt under way ends before the next begins.
        if attempts[-1].start and not attempts[-1].ends:
            attempts[-1].ends, ends = ends, []
        if has_start and attempts[-1].ends:
            attempts.append(Attempt(time, since=time))
        elif has_start:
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
            return start - end.time < _MOST_CLOCK_SKEW
    return False


def attempt_at(attempts: list[Attempt], time: datetime, state: str | None) -> Attempt:
    """The attempt that an event belongs to. `state` is None unless the event is a terminal one."""
    for attempt in attempts:
        if any((transition.time, transition.state) == (time, state) for transition in attempt.ends):
            return attempt
    return next(attempt for attempt in reversed(attempts) if not attempt.since or attempt.since <= time)
