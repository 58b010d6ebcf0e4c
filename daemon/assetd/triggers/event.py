"""EventTrigger: starts a flow for asset events. `dispatch` is the loop that gives them to it."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from assetd.flows.triggers import Explanation, Question, TriggerWithInputs, parse_stored_trigger
from assetd.model.assets import Asset
from assetd.model.errors import BadInput
from assetd.model.events import WRITES, AssetEvent, Kind
from assetd.model.facts import Need
from assetd.model.fields import ANY_CASE, AssetId, Duration, Many, Name, TimeZone, matching
from assetd.model.filters import AssetFilter, Check
from assetd.model.groups import Group
from assetd.model.partitions import GRAINS, Grain, Partition, period_of
from assetd.model.problems import Invalid, Problem
from assetd.model.values import Json, dumps
from assetd.storage.database import Database
from assetd.triggers.filters import AssetTrigger
from assetd.triggers.inputs import RequiredChecks

IdPattern = Annotated[str, matching(r"[a-zA-Z0-9*][a-zA-Z0-9._:*-]{0,149}", "an asset's id, with * for any text")]


class EventTrigger(AssetTrigger, TriggerWithInputs):
    events: Many[Annotated[Kind, ANY_CASE]] = []
    only_if_changed: Many[Name] = []
    any_of: Many[IdPattern] = []
    all_of: Many[AssetId] = []
    partition_by: Annotated[Literal["KEY", Grain], ANY_CASE] | None = None
    timezone: TimeZone = "UTC"
    unpartitioned: Many[AssetId] = []
    required_checks: RequiredChecks | None = Field(None, alias="checks")
    wait_for_upstream: bool = False
    debounce: Duration | None = None
    max_wait: Duration | None = None
    expire_after: Duration | None = None
    max_reentries: int = Field(0, ge=0, le=1000)

    reads_events = True

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if problems := [Problem((name,), message) for name, message in self._contradictions()]:
            raise Invalid(problems)
        return self

    def _contradictions(self) -> Iterator[tuple[str, str]]:
        if self.max_wait and not (self.debounce or self.wait_for_upstream):
            yield "maxWait", "only bounds a debounce or `waitForUpstream`. Add `debounce` or that, or remove it"
        if self.all_of and self.asset_id:
            yield "allOf", "names the assets itself. Remove `assetId`"
        if self.any_of and (self.asset_id or self.all_of):
            yield "anyOf", f"names the assets itself. Remove it, or `{'allOf' if self.all_of else 'assetId'}`"
        if self.timezone != "UTC" and self.partition_by in (None, "KEY"):
            yield "timezone", "only places periods. Set `partitionBy` to HOUR, DAY, WEEK or MONTH, or remove it"
        if self.unpartitioned and not self.partition_by:
            yield "unpartitioned", "only goes with `partitionBy`. Add that, or remove it"
        elif others := [name for name in self.unpartitioned if name not in self.all_of]:
            yield "unpartitioned", f"names inputs of `allOf`, which lacks {', '.join(others)}. Add that to `allOf`"
        elif self.unpartitioned and {*self.all_of} <= {*self.unpartitioned}:
            yield "unpartitioned", "leaves no input that has partitions. Remove it, and `partitionBy` too"
        if self.required_checks and self.events and {*self.events} <= {"FAILED", "CHECK_FAILED"}:
            yield "checks", "would hold each of these events, since they tell of a failure. Remove it"
        if self.gathers_events and re.search(r"\btrigger\.assets\b", self.when or ""):
            yield "when", "tests each event before it joins a group, so it never sees the others. Use trigger.asset"
        soonest = self.debounce and min(self.debounce, self.max_wait or self.debounce)
        if self.expire_after and not self.gathers_events:
            yield "expireAfter", "only ends a group that is held. Add a property that holds one, or remove it"
        elif self.expire_after and soonest and self.expire_after <= soonest:
            yield "expireAfter", "would end each group before its debounce is over. Make it longer"

    def advice(self, source: Json) -> Iterator[Problem]:
        yield from super().advice(source)
        if not self.events:
            yield Problem((), "has no `events`, so it never fires. Add `events: [CREATED, UPDATED]`")
        if "USED" in self.events:
            message = "USED fires on every read, write and failed run. For new data, use CREATED and UPDATED"
            yield Problem(("events",), message)
        if self.partition_by and (unfit := [kind for kind in self.events if kind in ("USED", "DELETED")]):
            yield Problem(("events",), f"{unfit[0]} names no partition, so with `partitionBy` it starts nothing")

    def asset_ids(self) -> list[str]:
        return self.all_of or [one for one in self.any_of if "*" not in one] or super().asset_ids()

    @cached_property
    def prefixes(self) -> list[str]:
        """How the ids begin that the patterns of `anyOf` match."""
        return [one.partition("*")[0] for one in self.any_of if "*" in one]

    @cached_property
    def _any_of(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self.any_of)))

    @cached_property
    def _all_of(self) -> frozenset[str]:
        return frozenset(self.all_of)

    @property
    def watches(self) -> bool:
        return bool(self.partition_by or self.required_checks or self.wait_for_upstream)

    @cached_property
    def gathers_events(self) -> bool:
        """Whether events may wait in it. If not, each starts an execution of its own."""
        return bool(self.all_of or self.debounce or self.watches)

    @cached_property
    def has_inputs(self) -> bool:
        """Whether it has the hold INPUT or CHECKS."""
        return bool(self.all_of or self.partition_by or self.required_checks)

    @property
    def follows_runs(self) -> bool:
        """Whether it has a hold while the run that reported an event is still going."""
        return bool(self.wait_for_upstream or self.required_checks)

    @property
    def grouping(self) -> object:
        """All that decides which group an event joins, and what the group keeps of it."""
        filters = self.model_dump(include={*AssetFilter.model_fields, "events", "any_of", "all_of", "only_if_changed"})
        kept = self.has_inputs, self.follows_runs
        return self.partition_by, self.timezone, self.unpartitioned, kept, self.watches and filters

    def checks(self, asset: Asset, ids: Sequence[str] = ()) -> Iterator[Check]:
        ids = ids or (asset["id"],)
        if self.all_of:
            yield Check("allOf", self.all_of, ids[0], not self._all_of.isdisjoint(ids))
        if self.any_of:
            yield Check("anyOf", self.any_of, ids[0], any(map(self._any_of.match, ids)))
        yield from super().checks(asset, ids)

    def event_checks(self, event: AssetEvent) -> Iterator[Check]:
        """The one definition of a match: all of these hold. Only an event that matches is given to `when`."""
        yield Check("events", self.events, event.kind, event.kind in self.events)
        yield from self.checks(event.asset, event.ids)
        if self.only_if_changed and event.kind == "UPDATED":
            changed = event.changed or []
            yield Check(
                "onlyIfChanged", self.only_if_changed, changed, any(key in changed for key in self.only_if_changed)
            )

    def matches(self, event: AssetEvent) -> bool:
        return all(check.holds for check in self.event_checks(event))

    def partition(self, name: str) -> Partition | None:
        """The partition of one of its groups."""
        return Partition(name, None if self.partition_by == "KEY" else ZoneInfo(self.timezone)) if name else None

    def partitions_of(self, event: AssetEvent) -> list[str]:
        """The partitions of the groups that an event joins. Without `partitionBy` there is one, which is empty."""
        if not self.partition_by:
            return [""]
        if any(name in self.unpartitioned for name in event.ids):
            return []
        return list(dict.fromkeys(name for key in event.partitions for name in self.partitions_of_key(key)))

    def partitions_of_key(self, key: str) -> list[str]:
        if not self.partition_by or self.partition_by == "KEY":
            return [key if self.partition_by else ""]
        period = period_of(key)
        if not period or GRAINS.index(period.grain) > GRAINS.index(self.partition_by):
            return []
        return [one.name for one in period.overlapping(self.partition_by, ZoneInfo(self.timezone))]

    def why_no_group(self, event: AssetEvent) -> str:
        if any(name in self.unpartitioned for name in event.ids):
            return "its asset is `unpartitioned`"
        if not event.partitions:
            return "it names no partition"
        if period := period_of(key := event.partitions[0]):
            return f"its partition {key} is a {period.grain}, which is coarser than a {self.partition_by}"
        return f"its partition {key!r} is no period, such as 2026-03-01. For any text, use `partitionBy: KEY`"

    def needs(self, partition: str, assets: Iterable[str]) -> list[Need]:
        """The inputs of a group that has events of these assets."""
        part = self.partition(partition)
        return [Need(name, None if name in self.unpartitioned else part) for name in self.all_of or assets]

    def gather(self, group: Group, event: AssetEvent) -> None:
        """Adds an event to a group, with what the holds need to know of it."""
        group.add(event)
        if self.has_inputs:
            was_written = event.kind != "DELETED" and group.assets.get(event.ids[0], False)
            group.assets[event.ids[0]] = was_written or event.kind in WRITES
        if self.follows_runs and event.run:
            group.within.update(event.run.within)
        if self.debounce and not (self.all_of or self.asset_id):
            group.size += len(dumps(event.asset).encode())

    async def explain(self, db: Database, question: Question) -> list[Explanation]:
        from assetd.triggers.fates import explain_events  # It imports this module.

        return await explain_events(db, self, question)


def read_event_trigger(source: Any) -> EventTrigger:
    """A stored EventTrigger. Raises BadInput if it cannot be read."""
    trigger = parse_stored_trigger(source)
    if not isinstance(trigger, EventTrigger):
        raise BadInput("it is stored as an EventTrigger, and is none")
    return trigger
