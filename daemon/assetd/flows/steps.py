"""An entry of `tasks`: the properties that every task has, around those of its type."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AliasChoices, BeforeValidator, Field, PlainValidator, WithJsonSchema

from assetd.expressions import Template, is_template
from assetd.expressions.templated import Templated
from assetd.flows import plugins
from assetd.model.assets import Declaration
from assetd.model.checks import DataCheck
from assetd.model.errors import BadInput
from assetd.model.fields import ANY_CASE, Count, Duration, Id, Many, Model, Text
from assetd.model.problems import Invalid, Path, Problem, remedy, validate
from assetd.model.schemas import Schema
from assetd.model.values import Json
from assetd.plugin import State, Task

T = TypeVar("T")

SUBFLOW = "io.kestra.plugin.core.flow.Subflow"


def task_type(name: Any) -> type[Task]:
    kind = plugins.find("assetd.tasks", name)
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise Invalid([Problem(("type",), f"the plug-in for {name} gives {kind!r}, which is no subclass of Task")])
    return kind


class Branching(Task):
    """A task type that runs one of several lists of tasks. Its memo has the path of that list, as `branch`.

    Once it has a memo its properties are not rendered again, and `run` may not read them.
    """

    branches: ClassVar[type[Model]]
    """The properties that hold the lists. Each is a list of `Entry`, or a map of such lists."""


def refused(reason: str) -> BeforeValidator:
    """Marks a property of Kestra's that assetd cannot honour. It is refused at load, even if it is an expression."""

    def refuse(given: Any) -> None:
        raise Invalid([Problem((), reason)])

    return BeforeValidator(refuse)


def is_true(condition: str) -> bool:
    return condition.strip().lower() not in ("false", "0", "-0", "")


class Retry(Model):
    type: Annotated[Literal["constant", "exponential"], BeforeValidator(lambda name: str(name).lower())]
    interval: Duration
    max_interval: Duration | None = None
    delay_factor: float = Field(2, ge=1, le=100)
    max_attempts: Count | None = Field(None, validation_alias=AliasChoices("maxAttempts", "maxAttempt"))
    max_duration: Duration | None = None
    warning_on_retry: bool = False

    def pause(self, attempts: int, elapsed: timedelta) -> timedelta | None:
        """How long to wait after that many failed attempts. None gives up."""
        factor = self.delay_factor ** min(attempts - 1, 100) if self.type == "exponential" else 1
        longest = self.max_interval or max(self.interval, timedelta(days=1))
        pause = timedelta(seconds=min(self.interval.total_seconds() * factor, longest.total_seconds()))
        out_of_time = self.max_duration and elapsed + pause > self.max_duration
        return None if out_of_time or (self.max_attempts and attempts >= self.max_attempts) else pause


class Common(Model):
    id: Id
    type: str
    description: str | None = None
    retry: Retry | None = None
    allow_failure: bool = False
    allow_warning: bool = False
    disabled: bool = False

    def end_state(self, state: State) -> State:
        """The state in which the task ends, once `allowFailure` and `allowWarning` are applied."""
        if state is State.FAILED and self.allow_failure:
            state = State.WARNING
        return State.SUCCESS if state is State.WARNING and self.allow_warning else state


class Guards(Model):
    run_if: Text = "true"
    timeout: Duration | None = None

    @property
    def skips(self) -> bool:
        return not is_true(self.run_if)


class AssetOptions(Model):
    enable_auto: bool = False
    asset_failure_behavior: Annotated[Literal["WARN", "FAIL", "IGNORE"], ANY_CASE] = "WARN"


class Inputs(Model):
    inputs: Many[Declaration] = []


class Outputs(Model):
    outputs: Many[Declaration] = []


class Schemas(Model):
    schemas: Many[Schema] = []


class Checks(Model):
    checks: Many[DataCheck] = []


def plain_entries(part: Templated[Any]) -> list[Any]:
    """The entries of a block's `inputs` or `outputs` as they are written. A list that an expression gives has none."""
    given: Any = next(iter(part.source.values()), [])
    return given if isinstance(given, list) else [given] if isinstance(given, dict) else []


class AssetsBlock:
    """A task's `assets`. Its parts are rendered apart, so that one can fail without the others."""

    def __init__(self, source: Any) -> None:
        if not isinstance(source, dict):
            raise Invalid([Problem((), "must be a map, with inputs, outputs or enableAuto")])
        parts = _Splitter(source)
        self.inputs = parts.take(Inputs, lambda given: Templated(Inputs, given))
        self.outputs = parts.take(Outputs, lambda given: Templated(Outputs, given))
        self.schemas = parts.take(Schemas, lambda given: Templated(Schemas, given))
        self.checks = parts.take(Checks, lambda given: Templated(Checks, given))
        self.options = parts.take(AssetOptions, lambda given: Templated(AssetOptions, given))
        parts.finish()
        self.parts: tuple[Templated[Any], ...] = (self.inputs, self.outputs, self.schemas, self.checks, self.options)

    @cached_property
    def outputs_without_partitions(self) -> Templated[Outputs] | None:
        """None if no entry names a partition."""
        entries = plain_entries(self.outputs)
        bare = [
            {key: one[key] for key in one if key != "partition"} if isinstance(one, dict) else one for one in entries
        ]
        return Templated(Outputs, {"outputs": bare}) if bare != entries else None


class Step:
    def __init__(self, source: Any) -> None:
        if not isinstance(source, dict):
            raise Invalid([Problem((), "must be a task: a map with an id and a type")])
        parts = _Splitter(source)
        self.common = parts.take(Common, lambda given: validate(Common, given))
        self.guards = parts.take(Guards, lambda given: Templated(Guards, given))
        self.assets = parts.take_one("assets", AssetsBlock)
        kind = parts.gather(lambda: task_type(source["type"])) if "type" in source else None
        if kind is None:
            raise Invalid(parts.problems)
        self.is_branching = issubclass(kind, Branching)
        self.lists: dict[Path, list[Step]] = {}
        """The lists of tasks that it holds, by their paths: `("tasks",)`, `("then",)` or `("cases", "a")`."""
        if nested := nested_properties(kind):
            self.lists = parts.take(nested, lambda given: dict(_lists_of(validate(nested, given))))
        self.warnings: list[str] = []
        """The warnings that each run writes to its log."""
        shared = {name: source[name] for name in names_of(kind) if name in parts.known and source.get(name) is not None}
        shared.pop("type", None)  # It names the plug-in, so it cannot be meant for a field of it.
        try:
            self.task: Templated[Task] = parts.take(kind, lambda given: self._properties(kind, given, shared))
            parts.problems += kind.mistakes(source)
        except (Exception, SystemExit) as error:
            parts.problems.append(Problem(("type",), f"the plug-in failed while it checked this task: {error!r:.200}"))
        parts.finish()
        self.id = self.common.id
        for _, inner in self.descendants() if self.common.disabled else ():
            inner.common = inner.common.model_copy(update={"disabled": True})

    def descendants(self) -> Iterator[tuple[Path, "Step"]]:
        """The tasks that it holds, at any depth, each with its path from here."""
        for path, steps in self.lists.items():
            yield from flattened(path, steps)

    def _properties(self, kind: type[Task], own: Json, shared: Json) -> Templated[Task]:
        """The type's properties. A field named like a property of every task gets that value too, if it can take it."""

        def compiled(given: Json) -> Templated[Task]:
            return Templated(kind, given, lambda path: kind.place(path, given))

        unfit = {name: "it is rendered at another time" for name in shared if name in ("assets", "tasks")}
        try:
            whole = compiled(own | shared)
            if not unfit:
                return whole
        except Invalid as invalid:
            unfit |= {str(one.path[0]): one.message for one in invalid.problems if one.path and one.path[0] in shared}
        self.warnings += (
            f"{name} is a property of every task, and this type's own field of that name keeps its default: {why}"
            for name, why in unfit.items()
        )
        return compiled(own | {name: value for name, value in shared.items() if name not in unfit})

    @property
    def subflow(self) -> str | None:
        """The flow that it calls, if it is a Subflow that names one without an expression."""
        target = f"{self.task.source.get('namespace')}.{self.task.source.get('flowId')}"
        return target if self.common.type == SUBFLOW and not is_template(target) else None

    def literals(self) -> Iterator[str]:
        for part in (self.task, *self.assets.parts) if self.assets else (self.task,):
            yield from part.literals

    def templates(self) -> Iterator[tuple[Path, Template]]:
        yield from (*self.guards.templates.items(), *self.task.templates.items())
        for part in self.assets.parts if self.assets else ():
            yield from ((("assets", *path), template) for path, template in part.templates.items())


if TYPE_CHECKING:
    Entry = Step
else:
    Entry = Annotated[Any, PlainValidator(lambda source: Step(source)), WithJsonSchema({"$comment": "task"})]


class _Nested(Model):
    tasks: list[Entry] = Field(min_length=1)


def nested_properties(kind: type[Task]) -> type[Model] | None:
    """The model of those properties of a type that hold tasks."""
    return kind.branches if issubclass(kind, Branching) else _Nested if kind.has_tasks else None


def _lists_of(nested: Model) -> Iterator[tuple[Path, list[Step]]]:
    for name, (_, value) in zip(names_of(type(nested)), nested, strict=True):
        if isinstance(value, dict):
            yield from (((name, key), steps) for key, steps in value.items())
        else:
            yield (name,), value


def flattened(path: Path, steps: list[Step]) -> Iterator[tuple[Path, Step]]:
    """The tasks of the list at that path, and all that they hold, each with its path."""
    for index, step in enumerate(steps):
        yield (*path, index), step
        for inner, nested in step.lists.items():
            yield from flattened((*path, index, *inner), nested)


def names_of(model: type[Model]) -> list[str]:
    """The names of the model's fields, as users write them."""
    return [field.alias or name for name, field in model.model_fields.items()]


class _Splitter:
    """Splits the keys of one map among several models, and gathers the problems of them all."""

    def __init__(self, source: Json) -> None:
        self.problems: list[Problem] = []
        self._left = dict(source)
        self.known: list[str] = []

    def take(self, model: type[Model], build: Callable[[Json], T]) -> T:
        names = names_of(model)
        self.known += names
        given = {name: value for name in names if (value := self._left.pop(name, None)) is not None}
        result: T = self.gather(lambda: build(given))
        return result

    def take_one(self, name: str, build: Callable[[Any], T]) -> T | None:
        self.known.append(name)
        given = self._left.pop(name, None)
        return None if given is None else self.gather(lambda: build(given), name)

    def gather(self, build: Callable[[], Any], *path: str) -> Any:
        try:
            return build()
        except Invalid as invalid:
            self.problems += (problem.under(*path) for problem in invalid.problems)
        except BadInput as error:
            self.problems.append(Problem(path, str(error)))
        return None

    def finish(self) -> None:
        self.problems += (Problem((name,), f"unknown property. {remedy(name, self.known)}") for name in self._left)
        if self.problems:
            raise Invalid(self.problems)
