"""What holds are judged by: one snapshot of the writes, results, runs and work that bear on some groups."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from operator import itemgetter
from typing import Literal, NamedTuple, Self, TypeVar

from assetd.model.assets import Writes
from assetd.model.groups import GroupKey
from assetd.model.links import Job
from assetd.model.partitions import Partition, Span
from assetd.model.runs import TaskRunRef

TODAY = 2**62
"""A position past every event."""
FAILURE = ""
"""The name of the result which says that a run has failed to write."""


class Moment(NamedTuple):
    """A place in the log of events. A judgement at it sees what had happened by then."""

    position: int
    time: datetime


class Need(NamedTuple):
    """An input, by any of its names, and the partition of it that is meant."""

    name: str
    partition: Partition | None = None


class WrittenPartition(NamedTuple):
    sort_key: str
    key: str
    first: int
    last: int
    within: Sequence[str]
    root: str | None
    updated: str


class Result(NamedTuple):
    """The result of a check, or with the name FAILURE a run's failure to write. An empty key is the whole table."""

    sort_key: str
    since: int
    id: int
    until: int | None
    key: str
    name: str
    failed: bool
    message: str | None
    time: str
    run: TaskRunRef

    def stands(self, position: int) -> bool:
        return self.since <= position and (self.until is None or position < self.until)


class RunSpan(NamedTuple):
    """How long an execution or an outside run goes on."""

    name: str
    closed: int | None
    """The position at which an outside run ended."""
    until: datetime | None
    """When an execution ended, or when an outside run will have been silent for too long."""

    def is_going(self, at: Moment) -> bool:
        return (self.closed is None or at.position < self.closed) and (self.until is None or at.time < self.until)


class Work(NamedTuple):
    """A group, an execution or an outside run that may yet write something."""

    key: str
    """That of the signal which tells of its end."""
    state: Literal["HELD", "QUEUED", "RUNNING", "ENDED"]
    """A run that has ENDED counts while its root is open."""
    flow: str
    partition: str | None
    origin: datetime
    job: Job | None = None
    outputs: Sequence[str] = ()
    until: datetime | None = None
    """These three are those of an outside run."""


class Upstream(NamedTuple):
    """What bears on one trigger from upstream."""

    work: Sequence[tuple[Work, str]]
    """Each with an asset of the trigger that it leads to."""
    failed: Sequence[str]
    """The assets upstream for which a failure stands."""
    unread: datetime | None
    """The earliest origin among the events that are not read yet."""


@dataclass
class Wanted:
    """The facts to load."""

    names: set[str] = field(default_factory=set)
    written: set[Need] = field(default_factory=set)
    checked: set[Need] = field(default_factory=set)
    runs: set[str] = field(default_factory=set)
    partitions: set[GroupKey] = field(default_factory=set)
    """Those for which an execution may be unfinished."""

    def __bool__(self) -> bool:
        return bool(self.names or self.written or self.checked or self.runs or self.partitions)


@dataclass
class Facts:
    now: datetime
    ids: dict[str, str] = field(default_factory=dict)
    """The id that each other name leads to."""
    assets: dict[str, Writes | None] = field(default_factory=dict)
    """Those that exist."""
    partitions: dict[str, list[WrittenPartition]] = field(default_factory=dict)
    results: dict[str, list[Result]] = field(default_factory=dict)
    """These two are by asset, and in the order of their sort keys."""
    runs: dict[str, RunSpan] = field(default_factory=dict)
    unfinished: dict[GroupKey, str] = field(default_factory=dict)
    """The execution that a trigger has for a partition."""
    upstream: dict[str, Upstream] = field(default_factory=dict)
    """By trigger. It is loaded only where nothing else holds a group."""

    def id_of(self, name: str) -> str:
        return self.ids.get(name, name)

    def checked_by(self, time: datetime) -> Self:
        """The facts without the results that came after a time. Several may lie between the same two events."""
        return replace(self, results={name: _recorded_by(results, time) for name, results in self.results.items()})

    def going(self, keys: Iterable[str], at: Moment) -> str | None:
        """One of these runs that is still going."""
        at = Moment(TODAY, self.now) if at.position == TODAY else at
        return next((key for key in keys if key in self.runs and self.runs[key].is_going(at)), None)


def _recorded_by(results: list[Result], time: datetime) -> list[Result]:
    kept = [one for one in results if datetime.fromisoformat(one.time) <= time]
    kept_ids = {one.id for one in kept}
    later = {(one.name, one.since) for one in results if one.id not in kept_ids}
    latest = {(one.name, one.sort_key): one.id for one in kept}
    return [
        one._replace(until=None) if (one.name, one.until) in later and latest[one.name, one.sort_key] == one.id else one
        for one in kept
    ]


Sorted = TypeVar("Sorted", WrittenPartition, Result)


def in_spans(rows: Sequence[Sorted], spans: Iterable[Span]) -> Iterator[Sorted]:
    key = itemgetter(0)
    for low, high in spans if rows else ():
        yield from rows[bisect_left(rows, low, key=key) : bisect_right(rows, high, key=key)]
