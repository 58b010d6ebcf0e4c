"""What the graph is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

_LONGEST_NAMESPACE = 150


class Job(NamedTuple):
    """A task of a flow, be it assetd's own or one that reports from outside."""

    namespace: str
    flow_id: str
    task_id: str


class Spellings(NamedTuple):
    """The pairs of a namespace and an id that the keys of flows may stand for. Both may hold dots."""

    namespaces: list[str]
    flow_ids: list[str]

    @classmethod
    def of(cls, is_seen: Callable[[str], bool], *keys: str) -> "Spellings":
        dots = [(key, at) for key in keys for at, letter in enumerate(key[: _LONGEST_NAMESPACE + 1]) if letter == "."]
        seen = [(key, at) for key, at in dots if is_seen(key[:at])]
        return cls([key[:at] for key, at in seen], [key[at + 1 :] for key, at in seen])


@dataclass(slots=True)
class JobNews:
    """What a transaction has learnt of a job that has reported. A field that is None keeps its stored value."""

    revision: int | None = None
    """That of its last success."""
    outputs: Sequence[str] | None = None
    """What it last wrote."""
    failure: list[Any] | None = None
    """For an outside job: the time and the run of its latest failure. A success makes it empty."""


class Link(NamedTuple):
    """An edge of the graph: a job read or wrote an asset. The inputs of a bundle feed its outputs."""

    asset_id: str
    output: bool
    bundle: str
    """A digest."""
    job: Job
    revision: int = 0
    """That of the flow, or 0 if it has none."""
    ran: datetime | None = None
    """For a run that came over OpenLineage: when it ended."""


class EarlierReads(NamedTuple):
    """What the tasks of one execution have read without writing anything. It feeds what later tasks write."""

    by_task: dict[str, list[str]]
    passed_on: list[str]
    """The tasks whose reads have fed a write. In a loop, their next read is of another item, and starts anew."""
