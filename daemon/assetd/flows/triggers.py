"""The interface of a trigger type, and the table of the types. Each type is one module of `assetd.triggers`."""

import pkgutil
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self
from weakref import WeakValueDictionary

from pydantic import model_validator

from assetd.config.settings import Config
from assetd.expressions import ExpressionError, Scope, Template, is_template
from assetd.expressions.templated import Templated
from assetd.flows.steps import is_true
from assetd.model.events import AssetEvent
from assetd.model.fields import Id, Model, Text
from assetd.model.filters import Check
from assetd.model.groups import Hold
from assetd.model.problems import Invalid, Path, Problem, remedy, validate
from assetd.model.values import Json, dumps
from assetd.storage.database import Database
from assetd.storage.given_up import GivenUp
from assetd.storage.triggers import StoredTrigger

if TYPE_CHECKING:
    from assetd.flows.flow import Flow

TYPES = {
    "io.kestra.plugin.ee.assets.EventTrigger": "assetd.triggers.event:EventTrigger",
    "io.kestra.plugin.kestra.ee.assets.FreshnessTrigger": "assetd.triggers.freshness:FreshnessTrigger",
    "io.kestra.plugin.core.trigger.Schedule": "assetd.triggers.schedule:Schedule",
    "io.kestra.plugin.core.trigger.Flow": "assetd.triggers.flow:FlowTrigger",
    "io.kestra.plugin.core.trigger.Webhook": "assetd.triggers.webhook:Webhook",
    "assetd.trigger.Deadline": "assetd.triggers.deadline:Deadline",
}


class Clock(NamedTuple):
    """What a trigger is given when it is due."""

    due: datetime
    now: datetime
    until: datetime
    """Ticks after this are left for later. It is `now`, or for `catch-up` the start of that command."""
    daemons_up_since: datetime | None
    config: Config
    memo: Any = None
    """That of its last tick."""
    is_declined: Callable[[Json], Awaitable[bool]] | None = None
    """Says whether `when` is false for these variables. The loop asks that itself of the tick that it is given."""


class Tick(NamedTuple):
    """What a trigger decides when it is due."""

    next_due: datetime | None
    variables: Json | None = None
    """The flow's `trigger` variable. If it is empty or None, no execution starts."""
    time: datetime | None = None
    """The scheduled time that the execution is for."""
    waits_for_execution: bool = False
    """The trigger's next tick waits until this execution has ended."""
    memo: Json | None = None
    """What it wants to know again at its next tick."""


class TriggerState(NamedTuple):
    """Where a trigger stands, or would stand if its file were loaded now."""

    since: int
    read_to: int
    due: datetime | None = None
    suspended_because: str | None = None


class Question(NamedTuple):
    """What `assetd explain` asks a trigger: why did this asset start the flow, or not?"""

    flow: str
    asset_id: str
    limit: int | None
    """How many of the asset's latest events to explain."""
    state: TriggerState | None
    """None if the trigger or its flow is disabled or removed."""
    given_up: Sequence[GivenUp]
    holds_on: Callable[[Collection[str]], Awaitable[Mapping[str, Sequence[Hold]]]]
    """Gives the holds on those of these groups that still wait."""
    check_when: Callable[[AssetEvent], Awaitable[Check]]
    """Tests an event against an EventTrigger's `when`, as things stand."""


class Fate(NamedTuple):
    name: Literal["STARTED", "WAITING", "UNREAD", "PASSED_OVER"]
    reason: str


DISABLED = Fate("PASSED_OVER", "passed over: the trigger or its flow is disabled or removed")


class Explanation(NamedTuple):
    """A trigger's answer about one event, or about the asset as it was last written at `time`."""

    fate: Fate
    time: datetime
    checks: Sequence[Check] = ()
    hints: Sequence[str] = ()
    event: AssetEvent | None = None
    execution_id: str | None = None
    partition: str | None = None
    holds: Sequence[Hold] = ()


class Conditional(Model):
    """What has a `when`."""

    when: Text | None = None

    prelude: ClassVar[str] = ""
    """Tags that define more names for the expression."""

    @model_validator(mode="after")
    def _when_compiles(self) -> Self:
        try:
            _ = self.condition
        except ExpressionError as error:
            raise Invalid([Problem(("when",), str(error))]) from None
        if self.when is not None and not is_template(self.when) and self.when.strip().lower() not in ("true", "false"):
            raise Invalid([Problem(("when",), "is plain text, which tests nothing. Put the expression in {{ }}")])
        return self

    @cached_property
    def condition(self) -> Template | None:
        return None if self.when is None else Template(self.prelude + self.when)

    @property
    def has_when(self) -> bool:
        return self.when is not None

    async def allows(self, scope: Scope) -> bool:
        """Whether `when` holds, in the flow's scope with `trigger`. Raises ExpressionError or BadInput."""
        return not self.condition or is_true(await self.condition.render(scope))


class Trigger(Conditional):
    """An entry of `triggers`. A type adds its properties as fields, and overrides the methods that it needs."""

    id: Id
    type: str
    description: str | None = None
    disabled: bool = False

    reads_events: ClassVar[bool] = False
    """The dispatcher serves it, which takes a subclass of EventTrigger. The clock loop serves any other that is due."""

    @property
    def watches(self) -> bool:
        """Whether it goes by partitions, checks or runs. Their signals and their past are kept only for such a one."""
        return False

    @property
    def follows(self) -> list[str] | None:
        """For a Flow trigger, the endings that the database keeps for it: each as `STATE` or `STATE namespace.flow`."""
        return None

    @property
    def templates(self) -> dict[Path, Template]:
        """Its expressions, by where they stand."""
        return {("when",): self.condition} if self.condition else {}

    def asset_ids(self) -> list[str]:
        """The assets that it names. In the graph they feed what its flow writes."""
        return []

    def advice(self, source: Json) -> Iterator[Problem]:
        """Warnings about its properties, which `source` has as they were written."""
        return iter(())

    def notes(self, flow: "Flow") -> Iterator[Problem]:
        """Remarks on how the flow uses it, with paths from the top of the flow."""
        return iter(())

    def first_due(self, now: datetime, before: StoredTrigger | None) -> datetime | None:
        """When `tick` is first called, or None for never. After an edit, `before` is the trigger as it stood."""
        return None

    async def tick(self, db: Database, clock: Clock) -> Tick:
        """Decides whether the flow starts now. It only reads: several daemons may ask, and one answer is stored."""
        return Tick(None)

    async def flow_inputs(self, scope: Scope) -> Json | None:
        """The inputs that it gives the executions that it starts."""
        return None

    async def explain(self, db: Database, question: Question) -> list[Explanation] | None:
        """Its answers, oldest first, which may be none for this asset. None says that no asset can start this type."""
        return None


class _Inputs(Model):
    inputs: Json = {}


class TriggerWithInputs(Trigger, _Inputs):
    """A trigger that takes `inputs`. They are rendered when its execution begins, so a fault in them fails that."""

    @model_validator(mode="after")
    def _inputs_compile(self) -> Self:
        _ = self.templated_inputs
        return self

    @cached_property
    def templated_inputs(self) -> Templated[_Inputs]:
        return Templated(_Inputs, {"inputs": self.inputs})

    @property
    def templates(self) -> dict[Path, Template]:
        return super().templates | self.templated_inputs.templates

    async def flow_inputs(self, scope: Scope) -> Json | None:
        return (await self.templated_inputs.resolve(scope)).inputs if self.inputs else None


@cache
def trigger_type(name: str) -> type[Trigger]:
    kind: type[Trigger] = pkgutil.resolve_name(TYPES[name])
    return kind


def parse_trigger(source: Any) -> Trigger:
    if not isinstance(source, dict):
        raise Invalid([Problem((), "must be a trigger: a map with an id and a type")])
    type_name = str(source.get("type", ""))
    if type_name not in TYPES:
        raise Invalid([Problem(("type",), f"unknown trigger type {type_name!r:.160}. {remedy(type_name, TYPES)}")])
    return validate(trigger_type(type_name), {name: value for name, value in source.items() if value is not None})


_in_use: WeakValueDictionary[str, Trigger] = WeakValueDictionary()


def parse_stored_trigger(source: Any) -> Trigger:
    """Like `parse_trigger`, but reuses one that a loop still holds. So a reload parses only those that were edited."""
    text = dumps(source)
    return _in_use.get(text) or _in_use.setdefault(text, parse_trigger(source))
