"""The model of a flow, as its file defines it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from assetd.config.settings import PluginDefault
from assetd.flows.inputs import Input
from assetd.flows.outputs import Output
from assetd.flows.steps import Entry, Step, flattened
from assetd.flows.triggers import Trigger, parse_trigger
from assetd.model.fields import ANY_CASE, Count, Id, Model, Namespace, Text
from assetd.model.problems import Invalid, Path, Problem
from assetd.model.values import Json


def _labels_as_map(labels: Any) -> Any:
    """Turns labels that are written as a list of `key` and `value` into a map."""
    if isinstance(labels, list) and all(isinstance(one, dict) and one.keys() == {"key", "value"} for one in labels):
        return {str(one["key"]): one["value"] for one in labels}
    return labels


class Concurrency(Model):
    """How many executions of the flow may run at once, and what happens to one more."""

    limit: Count
    behavior: Annotated[Literal["QUEUE", "CANCEL", "FAIL"], ANY_CASE] = "QUEUE"


class Flow(Model):
    id: Id
    namespace: Namespace
    description: str | None = None
    labels: Annotated[
        dict[str, Text], BeforeValidator(_labels_as_map), WithJsonSchema({"type": ["object", "array"]})
    ] = {}
    inputs: list[Input] = []
    outputs: list[Output] = []
    variables: Json = {}
    tasks: list[Entry] = Field(min_length=1)
    errors: list[Entry] = []
    finally_: list[Entry] = Field([], alias="finally")
    triggers: list[Annotated[Trigger, PlainValidator(parse_trigger), WithJsonSchema({"$comment": "trigger"})]] = []
    concurrency: Concurrency | None = None
    plugin_defaults: list[PluginDefault] = []
    disabled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_are_absent(cls, source: Any) -> Any:
        return (
            {key: value for key, value in source.items() if value is not None} if isinstance(source, dict) else source
        )

    @model_validator(mode="after")
    def _ids_are_unique(self) -> Self:
        problems = []
        for named in (
            [(path, step.id) for path, step in self.steps()],
            [(("triggers", index), trigger.id) for index, trigger in enumerate(self.triggers)],
            [(("inputs", index), declared.id) for index, declared in enumerate(self.inputs)],
            [(("outputs", index), declared.id) for index, declared in enumerate(self.outputs)],
        ):
            first: dict[str, Path] = {}
            for path, name in named:
                if first.setdefault(name, path) != path:
                    problems.append(Problem((*path, "id"), f"{name!r} is used twice in this flow. Rename one"))
        if problems:
            raise Invalid(problems)
        return self

    @property
    def key(self) -> str:
        return f"{self.namespace}.{self.id}"

    @property
    def enabled_triggers(self) -> list[Trigger]:
        return [] if self.disabled else [trigger for trigger in self.triggers if not trigger.disabled]

    @cached_property
    def triggered_by(self) -> list[str]:
        """The ids of the assets that its enabled triggers name."""
        return sorted({asset_id for trigger in self.enabled_triggers for asset_id in trigger.asset_ids()})

    @cached_property
    def reports_assets(self) -> bool:
        return any(step.assets for _, step in self.steps())

    @cached_property
    def literals(self) -> frozenset[str]:
        """The texts of its tasks that hold no expression."""
        return frozenset(text for _, step in self.steps() for text in step.literals())

    @cached_property
    def secrets(self) -> frozenset[str]:
        """The names of the secrets that its tasks ask for by a literal name."""
        templates = (template for _, step in self.steps() for _, template in step.templates())
        return frozenset(name for template in templates for name in template.secrets)

    def steps(self) -> Iterator[tuple[Path, Step]]:
        """Every task, nested ones too, with where it stands."""
        for section, steps in (("tasks", self.tasks), ("errors", self.errors), ("finally", self.finally_)):
            yield from flattened((section,), steps)
