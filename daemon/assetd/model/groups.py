"""The events that an EventTrigger gathers for one execution, and the holds that keep them waiting."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from assetd.model.events import AssetEvent, Cause
from assetd.model.executions import new_id
from assetd.model.values import Json

HoldKind = Literal["INPUT", "CHECKS", "DEBOUNCE", "UPSTREAM", "RUNNING"]


class HoldJson(TypedDict):
    kind: HoldKind
    assets: list[str]
    detail: str
    flow: str | None
    """The flow or the outside job that the detail names."""
    executionId: str | None
    """The execution, or the group, whose end it waits for."""


class Hold(NamedTuple):
    kind: HoldKind
    assets: list[str]
    detail: str
    awaits: str | None = None
    """The asset, the run or the group whose next signal may lift it."""
    until: datetime | None = None
    """When it may lift without a signal."""
    is_stuck: bool = False
    """Neither time nor work that is under way will lift it."""
    is_for_table: bool = False
    """A change to any partition of that asset may lift it, and not only one to the group's own."""
    flow: str | None = None
    execution_id: str | None = None

    def to_json(self) -> HoldJson:
        return HoldJson(
            kind=self.kind, assets=self.assets, detail=self.detail, flow=self.flow, executionId=self.execution_id
        )


class GroupKey(NamedTuple):
    flow: str
    trigger_id: str
    partition: str
    """Empty without `partitionBy`."""


@dataclass(slots=True)
class Group:
    """Events that will start one execution, which gets the group's id."""

    key: GroupKey
    first: datetime
    last: datetime
    cause: Cause
    id: str = field(default_factory=new_id)
    size: int = 0
    assets: dict[str, bool] = field(default_factory=dict)
    """The assets of its events, each with whether one of those is a write. They are kept only if a hold needs them."""
    within: set[str] = field(default_factory=set)
    """The runs that have reported its events, as far as they may still be going."""
    backfill: Json | None = None
    """If a backfill has opened it and no event has joined: the variables for its execution."""
    ready: datetime | None = None
    """Since when it has had no INPUT or CHECKS hold."""
    is_stuck: bool = False
    awaits: str | None = None
    due: datetime | None = None
    is_for_table: bool = False
    """These four are those of the hold that is watched."""
    stored: bool = False
    """Whether earlier events of it wait in the database. `positions` and `latest` hold only the others."""
    positions: list[int] = field(default_factory=list)
    latest: dict[str, AssetEvent] = field(default_factory=dict)

    def add(self, event: AssetEvent) -> None:
        self.last, self.backfill = event.time, None
        self.positions.append(event.position)
        self.latest[event.ids[0]] = event
        if event.cause is not self.cause:
            # Merge the two chains of triggers. The longer one keeps its order, and each trigger appears as often as in
            # the chain that has it most.
            longer, shorter = sorted((self.cause.chain, event.cause.chain), key=len, reverse=True)
            others = (Counter(shorter) - Counter(longer)).elements() if shorter else ()
            self.cause = Cause(min(self.cause.origin, event.cause.origin), (*others, *longer))
