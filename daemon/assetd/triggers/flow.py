"""The Flow trigger: starts a flow when an execution of another ends. `endings` is the loop that gives those to it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from assetd.expressions import Scope, Template, is_template
from assetd.flows.dotted import Dotted
from assetd.flows.flow import Flow
from assetd.flows.triggers import Conditional, TriggerWithInputs
from assetd.model.errors import BadInput
from assetd.model.fields import ANY_CASE, Id, Many, Model, Namespace, Text, matching
from assetd.model.problems import Invalid, Path, Problem
from assetd.model.values import Json

Ended = Literal["SUCCESS", "WARNING", "FAILED", "KILLED", "CANCELLED"]
States = Annotated[Many[Annotated[Ended, ANY_CASE]], Field(min_length=1)]
_EVERY_END = list(get_args(Ended))

_JOINING = "To wait for several inputs, or for a time, use an EventTrigger with `allOf`, or a Deadline"
_NOT_SUPPORTED = {
    "window": f"assetd starts the flow for each ending, and keeps no window. {_JOINING}",
    "minSatisfied": f"assetd starts the flow for each ending, and counts none. {_JOINING}",
    "preconditions": "assetd takes `dependsOn` in its place, with one entry or with `mode: ANY`",
}
_BARE_NAMES = "".join(f"{{% set {name} = trigger.{name} %}}" for name in ("namespace", "flowId", "state"))

_PROPERTIES = {
    "ExecutionStatus": {"in", "notIn"},
    "ExecutionNamespace": {"namespace", "comparison", "prefix"},
    "ExecutionFlow": {"namespace", "flowId"},
}
_CONDITION_KINDS = {
    spelling.format(kind): kind
    for kind in _PROPERTIES
    for spelling in (
        "io.kestra.plugin.core.condition.{}",
        "io.kestra.plugin.core.condition.{}Condition",
        "io.kestra.core.models.conditions.types.{}Condition",
    )
}


def _constant(value: Any) -> Any:
    if isinstance(value, str) and is_template(value):
        raise BadInput("a trigger's filter is not rendered. Write the value itself, or use `when`")
    return value


class Condition(Model):
    """An entry of `conditions`, as Kestra had them before 2.0."""

    type: str
    in_: States = Field(_EVERY_END, alias="in")
    not_in: Many[Annotated[Ended, ANY_CASE]] = []
    namespace: Annotated[str, matching(r"[a-z0-9._-]{1,150}", "a namespace, or a part of one")] = ""
    comparison: Annotated[Literal["EQUALS", "PREFIX", "SUFFIX"], ANY_CASE] | None = None
    prefix: bool = False
    flow_id: Id | None = None

    @model_validator(mode="before")
    @classmethod
    def _fits_its_type(cls, source: Any) -> Any:
        if not isinstance(source, dict):
            return source
        if not (kind := _CONDITION_KINDS.get(str(source.get("type")))):
            known = ", ".join(_PROPERTIES)
            raise Invalid([Problem(("type",), f"assetd has only the conditions {known}. For others, use `when`")])
        own = _PROPERTIES[kind]
        remedy = f"unknown property. Use one of: {', '.join(sorted(own))}"
        problems = [Problem((name,), remedy) for name in source if name not in {"type", *own}]
        problems += (
            Problem((name,), "is required. Add it") for name in own & {"namespace", "flowId"} if not source.get(name)
        )
        if problems:
            raise Invalid(problems)
        return source

    @property
    def states(self) -> set[Ended]:
        return {*self.in_} - {*self.not_in}

    def matches(self, ended: Json) -> bool:
        namespace: str = ended["namespace"]
        match self.comparison or ("PREFIX" if self.prefix else "EQUALS"):
            case "PREFIX":
                return namespace.startswith(self.namespace)
            case "SUFFIX":
                return namespace.endswith(self.namespace)
        return self.namespace in ("", namespace) and self.flow_id in (None, ended["flowId"])


class Dependency(Conditional):
    """An entry of `dependsOn`."""

    namespace: Namespace | None = None
    flow_id: Id | None = None
    states: States = _EVERY_END
    labels: dict[str, Annotated[Text, BeforeValidator(_constant)]] = {}

    prelude = _BARE_NAMES

    def matches(self, ended: Json) -> bool:
        return (
            self.namespace in (None, ended["namespace"])
            and self.flow_id in (None, ended["flowId"])
            and ended["state"] in self.states
            and self.labels.items() <= ended["executionLabels"].items()
        )


class FlowTrigger(TriggerWithInputs):
    states: States = _EVERY_END
    depends_on: list[Dependency] = []
    mode: Annotated[Literal["ALL", "ANY"], ANY_CASE] = "ALL"
    conditions: list[Condition] = []

    prelude = _BARE_NAMES

    @model_validator(mode="before")
    @classmethod
    def _is_supported(cls, source: Json) -> Json:
        if problems := [Problem((name,), why) for name, why in _NOT_SUPPORTED.items() if name in source]:
            raise Invalid(problems)
        return source

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if self.mode == "ALL" and len(self.depends_on) > 1:
            message = (
                f"assetd does not wait for ALL of several executions. For each of them, add `mode: ANY`. {_JOINING}"
            )
            raise Invalid([Problem(("dependsOn",), message)])
        if not self.follows:
            raise BadInput("no state is among all of its lists of states, so it never fires. Keep one list")
        return self

    @cached_property
    def _states(self) -> set[Ended]:
        return {*self.states}.intersection(*(one.states for one in self.conditions))

    @property
    def follows(self) -> list[str]:
        named = next((one for one in self.conditions if one.flow_id), None)
        followed = set()
        for entry in self.depends_on or [Dependency()]:
            only = named or entry
            flow = f" {only.namespace}.{only.flow_id}" if only.namespace and only.flow_id else ""
            followed |= {state + flow for state in self._states.intersection(entry.states)}
        return sorted(followed)

    @property
    def has_when(self) -> bool:
        return super().has_when or any(one.has_when for one in self.depends_on)

    @property
    def templates(self) -> dict[Path, Template]:
        entries = enumerate(self.depends_on)
        return super().templates | {("dependsOn", n, "when"): one.condition for n, one in entries if one.condition}

    def notes(self, flow: Flow) -> Iterator[Problem]:
        if any(self._states.intersection(one.states) == {*_EVERY_END} for one in self.depends_on) and not self.has_when:
            message = "has no `states`, so a failed or killed execution starts the flow too. Add `states: [SUCCESS]`"
            yield Problem(("triggers", flow.triggers.index(self), "dependsOn"), message)

    def matches(self, ended: Json) -> bool:
        """Whether an ending, given as the variables of `trigger`, passes all of the filters but `when`."""
        return (
            ended["state"] in self._states
            and all(one.matches(ended) for one in self.conditions)
            and (not self.depends_on or any(one.matches(ended) for one in self.depends_on))
        )

    async def allows(self, scope: Scope) -> bool:
        """As in Kestra, `flow`, `execution`, `labels` and `outputs` are here those of the execution that has ended."""
        ended = scope.variables["trigger"]
        own = {"id": ended["flowId"], "namespace": ended["namespace"], "revision": ended["flowRevision"]}
        execution = {"id": ended["executionId"], **{key: ended[key] for key in ("state", "startDate", "outputs")}}
        variables = {
            "flow": scope.variables["flow"] | own,
            "execution": execution,
            "labels": Dotted(ended["executionLabels"]),
            "outputs": ended["outputs"],
        }
        scope = Scope({**scope.variables, **variables}, scope.functions)
        if not await super().allows(scope):
            return False
        for entry in self.depends_on:
            if entry.matches(ended) and await entry.allows(scope):
                return True
        return not self.depends_on
