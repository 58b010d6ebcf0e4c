"""The entries of `triggers`."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from assetd.expressions import is_template
from assetd.expressions.templated import Templated
from assetd.model.cron import Cron
from assetd.model.events import AssetEvent, Kind
from assetd.model.fields import ANY_CASE, AssetId, Duration, Id, Many, Model, Name
from assetd.model.filters import AssetFilter, Check
from assetd.model.problems import Invalid, Path, Problem, remedy, validate
from assetd.model.values import Json, dumps


class Trigger(Model):
    id: Id
    type: str
    description: str | None = None
    disabled: bool = False


class Given(Model):
    inputs: Json = {}


class AssetTrigger(Trigger, AssetFilter):
    @model_validator(mode="after")
    def _filters_are_constant(self) -> Self:
        filters: dict[Path, str] = {("assetType",): self.asset_type or ""}
        filters |= {("metadataQuery", n): dumps(c.value) for n, c in enumerate(self.metadata_query)}
        message = "a trigger's filter is not rendered. Write the value itself"
        if problems := [Problem(path, message) for path, text in filters.items() if is_template(text)]:
            raise Invalid(problems)
        return self


class EventTrigger(AssetTrigger):
    events: Many[Annotated[Kind, ANY_CASE]] = []
    only_if_changed: Many[Name] = []
    all_of: Many[AssetId] = []
    debounce: Duration | None = None
    max_wait: Duration | None = None
    max_reentries: int = Field(0, ge=0, le=1000)

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.max_wait and not self.debounce:
            raise Invalid([Problem(("maxWait",), "only bounds a debounce. Add `debounce`, or remove it")])
        if self.all_of and self.asset_id:
            raise Invalid([Problem(("allOf",), "names the assets itself. Remove `assetId`")])
        return self

    @cached_property
    def awaited(self) -> frozenset[str]:
        return frozenset(self.all_of)

    def event_checks(self, event: AssetEvent) -> Iterator[Check]:
        """The one definition of a match: all of these hold."""
        yield Check("events", self.events, event.kind, event.kind in self.events)
        if self.all_of:
            yield Check("allOf", self.all_of, event.asset["id"], event.asset["id"] in self.awaited)
        yield from self.checks(event.asset)
        if self.only_if_changed and event.kind == "UPDATED":
            changed = event.changed or []
            yield Check(
                "onlyIfChanged", self.only_if_changed, changed, any(key in changed for key in self.only_if_changed)
            )

    def matches(self, event: AssetEvent) -> bool:
        return all(check.holds for check in self.event_checks(event))


class FreshnessTrigger(AssetTrigger):
    max_staleness: Duration
    interval: Duration = timedelta(hours=1)


class Schedule(Trigger, Given):
    cron: str
    timezone: str = "UTC"
    with_seconds: bool = False
    recover_missed_schedules: Annotated[Literal["ALL", "LAST", "NONE"], ANY_CASE] = "ALL"

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        field = "timezone"
        try:
            Cron("@daily", self.timezone)
            field = "cron"
            _ = self.ticks
        except ValueError as error:
            raise Invalid([Problem((field,), str(error))]) from None
        _ = self.given
        return self

    @cached_property
    def ticks(self) -> Cron:
        return Cron(self.cron, self.timezone, self.with_seconds)

    @cached_property
    def given(self) -> Templated[Given]:
        return Templated(Given, {"inputs": self.inputs})


TYPES: dict[str, type[Trigger]] = {
    "io.kestra.plugin.ee.assets.EventTrigger": EventTrigger,
    "io.kestra.plugin.kestra.ee.assets.FreshnessTrigger": FreshnessTrigger,
    "io.kestra.plugin.core.trigger.Schedule": Schedule,
}


def parse_trigger(source: Any) -> Trigger:
    if not isinstance(source, dict):
        raise Invalid([Problem((), "must be a trigger: a map with an id and a type")])
    type_name = str(source.get("type", ""))
    if type_name not in TYPES:
        raise Invalid([Problem(("type",), f"unknown trigger type {type_name!r:.160}. {remedy(type_name, TYPES)}")])
    return validate(TYPES[type_name], {name: value for name, value in source.items() if value is not None})
