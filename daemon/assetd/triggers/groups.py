"""The events that an EventTrigger gathers for one execution."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from assetd.model.errors import BadInput
from assetd.model.events import AssetEvent, Cause
from assetd.model.times import parse_time
from assetd.model.values import Json


@dataclass
class Group:
    """Events that will start one execution."""

    first: datetime
    last: datetime
    cause: Cause
    awaited: frozenset[str]
    seen: set[str] = field(default_factory=set)
    """The assets of `awaited`, which are those of `allOf`, that have had their event."""
    size: int = 0
    stored: bool = False
    """Whether earlier events of it wait in the database. `positions` and `latest` hold only the others."""
    positions: list[int] = field(default_factory=list)
    latest: dict[str, AssetEvent] = field(default_factory=dict)

    def add(self, event: AssetEvent) -> None:
        self.last = event.time
        self.positions.append(event.position)
        self.latest[event.ids[0]] = event
        self.seen |= self.awaited.intersection(event.ids)
        if event.cause is not self.cause:
            # Merge the two chains of triggers. The longer one keeps its order, and each trigger appears as often as in
            # the chain that has it most.
            longer, shorter = sorted((self.cause.chain, event.cause.chain), key=len, reverse=True)
            others = (Counter(shorter) - Counter(longer)).elements() if shorter else ()
            self.cause = Cause(min(self.cause.origin, event.cause.origin), (*others, *longer))

    def to_json(self) -> Json:
        """The summary that is stored while the group waits. It does not hold the events."""
        origin, chain = self.cause
        times = {"first": self.first, "last": self.last, "origin": origin}
        return times | {"chain": chain, "awaited": sorted(self.awaited), "seen": sorted(self.seen), "size": self.size}

    @classmethod
    def from_json(cls, summary: Any) -> "Group":
        try:
            first, last, origin = (parse_time(summary[name]) for name in ("first", "last", "origin"))
            cause = Cause(origin, tuple(summary["chain"]))
            awaited, seen, size = frozenset(summary["awaited"]), set(summary["seen"]), int(summary["size"])
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(f"the summary of the events that wait in it cannot be read: {error!r:.200}") from None
        return cls(first, last, cause, awaited, seen, size, stored=True)
