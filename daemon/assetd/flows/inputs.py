"""A flow's inputs, and the values that one execution gets for them."""

import re
from datetime import date
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from assetd.expressions import Scope, is_template
from assetd.expressions.templated import Templated
from assetd.flows.dotted import Dotted
from assetd.model import values
from assetd.model.errors import BadInput
from assetd.model.fields import ANY_CASE, Id, Many, Model, Text
from assetd.model.problems import Invalid, Problem, remedy
from assetd.model.times import iso, parse_time
from assetd.model.values import Json, as_text

_BOOLEANS = {"true": True, "false": False}
_Date = Annotated[Text, AfterValidator(lambda text: typed("DATE", text))]


class DependsOn(Model):
    """The condition under which an input applies. If it is not true, the input is null."""

    inputs: Many[Id] = []
    condition: Text = "true"


class TemplatedParts(Model):
    """The parts of an input that may hold expressions."""

    defaults: Any = None
    expression: Many[Text] | None = None


class Input(Model):
    id: Id
    type: Annotated[
        Literal["STRING", "INT", "FLOAT", "BOOL", "BOOLEAN", "JSON", "DATE", "DATETIME", "SELECT", "MULTISELECT"],
        ANY_CASE,
    ]
    defaults: Any = None
    required: bool = True
    choices: list[Text] | None = Field(None, alias="values")
    expression: str | None = None
    auto_select_first: bool = False
    after: _Date | None = None
    before: _Date | None = None
    depends_on: DependsOn = DependsOn()
    display_name: str | None = None
    description: str | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.type.endswith("SELECT") and self.choices is None and self.expression is None:
            raise BadInput(f"a {self.type} needs `values` or `expression`")
        if (self.after or self.before) and self.type != "DATE":
            raise BadInput("only a DATE takes `after` and `before`")
        _ = self.rendered, self.condition
        if self.defaults is not None and not is_template(as_text(self.defaults)):
            try:
                self.convert(self.defaults, self.choices)
            except BadInput as error:
                raise Invalid([Problem(("defaults",), str(error))]) from None
        return self

    @cached_property
    def rendered(self) -> Templated[TemplatedParts]:
        """The templates of `defaults` and `expression`, which are rendered for each execution."""
        return Templated(TemplatedParts, {"defaults": self.defaults, "expression": self.expression})

    @cached_property
    def condition(self) -> Templated[DependsOn]:
        return Templated(DependsOn, {"condition": self.depends_on.condition})

    async def resolve(self, given: Any, scope: Scope) -> Any:
        """The input's value for one execution: the given one, or else its default or its automatic first choice."""
        if (await self.condition.resolve(scope)).condition.strip().lower() != "true":
            return None
        rendered = await self.rendered.resolve(scope)
        choices = self.choices if rendered.expression is None else rendered.expression
        value = rendered.defaults if given is None else given
        if value is None and self.auto_select_first and choices:
            value = choices[:1] if self.type == "MULTISELECT" else choices[0]
        if value is None and self.required:
            raise BadInput("is required. Give it a value, or give the input `defaults`")
        return None if value is None else self.convert(value, choices)

    def convert(self, value: Any, choices: list[str] | None) -> Any:
        """The value as the input's type. Raises BadInput if it is not of that type, or not among the choices."""
        text = as_text(value)
        if self.type == "MULTISELECT":
            try:
                many = values.loads(text.encode()) if text.startswith("[") else text.split(",")
                return [_chosen(as_text(one).strip(), choices) for one in many]
            except BadInput as error:
                raise BadInput(f"{text!r:.80} is not a valid MULTISELECT: {error}") from None
        converted = _chosen(text, choices) if self.type == "SELECT" else typed(self.type, text)
        if self.after and converted < self.after:
            raise BadInput(f"{converted} is too early: the first date allowed is {self.after}")
        if self.before and converted > self.before:
            raise BadInput(f"{converted} is too late: the last date allowed is {self.before}")
        return converted


def typed(type: str, text: str) -> Any:
    """Reads text as a value of one of Kestra's types, and raises BadInput if it is none. Any other type is text."""
    try:
        match type:
            case "INT":
                return values.check(int(text), 0)
            case "FLOAT":
                return values.check(float(text), 0)
            case "BOOL" | "BOOLEAN":
                return _BOOLEANS[text.strip().lower()]
            case "JSON" | "ARRAY":
                if type == "ARRAY" and not text.lstrip().startswith("["):
                    raise BadInput("write a JSON list")
                return values.check(values.loads(text.encode()), 100)
            case "DATE":
                if not re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip()):
                    raise BadInput("write it as in 2026-03-01")
                return date.fromisoformat(text.strip()).isoformat()
            case "DATETIME":
                return iso(parse_time(text))
    except (ValueError, KeyError) as error:
        cause = f": {error}" if isinstance(error, BadInput) else ""
        raise BadInput(f"{text!r:.80} is not a valid {type}{cause}") from None
    return values.check(text, 0)


def _chosen(value: str, choices: list[str] | None) -> str:
    if choices is not None and value not in choices:
        raise BadInput(f"{value!r:.80} is not among the choices: {', '.join(choices[:20]) or 'there are none'}")
    return value


async def resolve_inputs(inputs: list[Input], given: Json, scope: Scope) -> Json:
    """The values of all inputs. They are resolved in order, so an input's expressions see those before it."""
    resolved = Dotted()
    scope = Scope({**scope.variables, "inputs": resolved}, scope.functions)
    known = [declared.id for declared in inputs]
    advice = {name: remedy(name, known) if known else "It has no inputs" for name in given if name not in known}
    problems = [Problem(("inputs", name), f"the flow has no such input. {text}") for name, text in advice.items()]
    for declared in inputs:
        try:
            resolved[declared.id] = await declared.resolve(given.get(declared.id), scope)
        except ValueError as error:
            problems.append(Problem(("inputs", declared.id), str(error)))
    if problems:
        raise Invalid(problems)
    return dict(resolved)
