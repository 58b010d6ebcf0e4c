"""Foresees failures from the flow files alone: expressions that read what is not there, and inputs that do not fit."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from assetd.expressions import Template, is_template
from assetd.expressions.reads import Need, Read, reads
from assetd.flows.dotted import Dotted
from assetd.flows.flow import Flow
from assetd.flows.inputs import Input
from assetd.flows.steps import Step
from assetd.flows.triggers import Trigger, TriggerWithInputs
from assetd.model.assets import Asset
from assetd.model.errors import BadInput
from assetd.model.fields import from_json_text
from assetd.model.problems import MOST_PROBLEMS_SHOWN, Path, Problem, remedy
from assetd.model.schemas import SchemaChangeJson
from assetd.model.values import Json, as_text

ASSET_FIELDS: Json = {
    **dict.fromkeys((*Asset.__annotations__, "event", "eventTime", "written", "partitions", "checks")),
    "run": dict.fromkeys(("namespace", "flowId", "taskId", "executionId", "taskRunId", "state", "errorMessage")),
    "schemaChange": dict.fromkeys(SchemaChangeJson.__annotations__),
}
"""The keys that `trigger.asset` may have. None stands for a value that is not looked into."""

_LOOPS = ("io.kestra.plugin.core.flow.ForEach", "io.kestra.plugin.core.flow.Loop")


class Failure(NamedTuple):
    problem: Problem
    is_certain: bool
    """A run must fail for it. Otherwise a guard or a branch may keep the flow working."""


class _Known(NamedTuple):
    """The keys that a variable has at some place of a flow, and what to say of any other."""

    keys: Json
    cause: str

    def beside(self, keys: tuple[str, ...]) -> Collection[str]:
        """The names that may have been meant by these keys, with dots between their parts."""
        if len(keys) > 1 and not isinstance(self.keys, Dotted):
            return [f"{keys[0]}.{key}" for key in self.keys[keys[0]]]
        return self.keys


_ASSET = {"trigger.asset": _Known(ASSET_FIELDS, "there is no such field")}


def failures(flow: Flow, flows: Mapping[str, Flow]) -> Iterator[Failure]:
    for failure in _Search(flow, flows).failures():
        yield failure._replace(is_certain=False) if flow.disabled else failure


class _Search:
    def __init__(self, flow: Flow, flows: Mapping[str, Flow]) -> None:
        self._flow = flow
        self._flows = flows
        self._remedies = 0

    def failures(self) -> Iterator[Failure]:
        flow, earlier = self._flow, Dotted()
        no_outputs = _Known({}, "no task has run yet")
        for index, declared in enumerate(flow.inputs):
            known = {"inputs": _Known(earlier, "no such input is declared before this one"), "outputs": no_outputs}
            yield from self._in(("inputs", index, "dependsOn"), declared.condition.templates.items(), known, True)
            yield from self._in(("inputs", index), declared.rendered.templates.items(), known, _applies(declared))
            earlier[declared.id] = None

        known = {
            "inputs": _Known(earlier, "the flow declares no such input"),
            "outputs": _Known({step.id: None for _, step in flow.steps()}, "the flow has no such task"),
        }
        for path, step, matters in _enabled_steps(flow):
            yield from self._in_step(path, step, known, matters)
        for index, output in enumerate(flow.outputs):
            yield from self._in(("outputs", index), output.rendered.templates.items(), known, output.required)

        known = {"inputs": _Known({}, "a trigger cannot read the flow's inputs"), "outputs": no_outputs}
        for index, trigger in enumerate(flow.triggers):
            if not trigger.disabled:
                yield from self._in_trigger(("triggers", index), trigger, known)

    def _in_step(self, path: Path, step: Step, known: dict[str, _Known], matters: bool) -> Iterator[Failure]:
        yield from self._in(path, step.guards.templates.items(), known, matters)
        matters = matters and not _may_be_skipped(step)
        yield from self._in(path, step.task.templates.items(), known, matters)
        if step.assets:
            behavior = str(step.assets.options.source.get("assetFailureBehavior")).upper()
            for part in step.assets.parts:
                yield from self._in((*path, "assets"), part.templates.items(), known, matters and behavior == "FAIL")
        if target := self._flows.get(step.subflow or ""):
            matters = matters and step.task.source.get("transmitFailed", True) is True
            yield from self._in_given((*path, "inputs"), step.task.source.get("inputs", {}), target, matters)

    def _in_trigger(self, path: Path, trigger: Trigger, known: dict[str, _Known]) -> Iterator[Failure]:
        given = trigger.inputs if isinstance(trigger, TriggerWithInputs) else None
        for inner, template in trigger.templates.items():
            if inner[0] != "inputs":
                # The `when` of a Flow trigger has the outputs of the execution that ended.
                own = known if trigger.follows is None else {"inputs": known["inputs"]}
                yield from self._in(path, [(inner, template)], own, True)
            elif self._flow.inputs:
                yield from self._in(path, [(inner, template)], known, True)
        if given is None:
            for declared in filter(_is_needed, self._flow.inputs):
                message = f"this trigger cannot give the required input {declared.id}. Give the input `defaults`"
                yield Failure(Problem(path, message), _applies(declared))
        elif self._flow.inputs:
            yield from self._in_given((*path, "inputs"), given, self._flow, True)
        elif given:
            yield Failure(Problem((*path, "inputs"), "is ignored, since the flow declares no inputs"), False)

    def _in_given(self, path: Path, given: Any, target: Flow, matters: bool) -> Iterator[Failure]:
        """What is wrong with the inputs that a Subflow or a trigger gives to a flow."""
        if not isinstance(given, dict):
            return
        inputs = {declared.id: declared for declared in target.inputs}
        for name, value in given.items():
            if is_template(name):
                continue
            if name not in inputs:
                message = f"{target.key} has no such input{self._remedy(name, inputs)}"
                yield Failure(Problem((*path, name), message), matters)
            elif cause := _misfit(inputs[name], value):
                yield Failure(Problem((*path, name), cause), matters and _applies(inputs[name]))
        for declared in () if any(map(is_template, given)) else filter(_is_needed, target.inputs):
            if given.get(declared.id) is None:
                message = f"lacks {declared.id}, which {target.key} requires. Add it, or give the input `defaults`"
                yield Failure(Problem(path, message), matters and _applies(declared))

    def _in(
        self, path: Path, templates: Iterable[tuple[Path, Template]], known: dict[str, _Known], matters: bool
    ) -> Iterator[Failure]:
        """What these templates read in vain. `matters` says that they are rendered, and that an error fails the run."""
        known = known | _ASSET
        for inner, template in templates:
            needs: dict[tuple[str, tuple[str, ...]], Need] = {}
            for read in reads(template):
                for holder, names in known.items():
                    if keys := _missing(read, holder, names.keys):
                        needs[holder, keys] = max(read.need, needs.get((holder, keys), Need.NEVER))
            for (holder, keys), need in needs.items():
                effect = ", so its fallback is always taken" if need is Need.NEVER else ""
                advice = self._remedy(".".join(keys), known[holder].beside(keys))
                message = f"{_written(holder, keys)}: {known[holder].cause}{effect}{advice}"
                yield Failure(Problem((*path, *inner), message), matters and need is Need.ALWAYS)

    def _remedy(self, name: str, known: Collection[str]) -> str:
        """Only a flow's first mistakes get one, since each costs a search through all of the names."""
        self._remedies += 1
        return f". {remedy(name, known)}" if known and self._remedies <= MOST_PROBLEMS_SHOWN else ""


def _missing(read: Read, holder: str, place: Json | None) -> tuple[str, ...]:
    """The keys that it reads under `holder`, up to the first that is not there. There are none if all is well."""
    start, path = tuple(holder.split(".")), (read.variable, *read.keys)
    keys = path[len(start) :] if path[: len(start)] == start else ()
    for count, key in enumerate(keys, 1):
        if place is None:
            break
        if key not in place:
            return keys[:count]
        place = place[key]
    return ()


def _written(holder: str, keys: tuple[str, ...]) -> str:
    return holder + "".join(f".{key:.80}" if key.isidentifier() else f"[{key!r:.80}]" for key in keys)


def _enabled_steps(flow: Flow) -> Iterator[tuple[Path, Step, bool]]:
    """Each task that is not disabled, and whether a run must come to it and fail with it."""
    certain_lists: set[Path] = {("tasks",), ("finally",)}
    for path, step in flow.steps():
        if not step.common.disabled:
            matters = path[:-1] in certain_lists and not step.common.allow_failure
            if matters and not _may_be_skipped(step) and _loops_at_least_once(step):
                certain_lists.add((*path, "tasks"))
            yield path, step, matters


def _may_be_skipped(step: Step) -> bool:
    return as_text(step.guards.source.get("runIf", True)) != "true"


def _loops_at_least_once(step: Step) -> bool:
    values = step.task.source.get("values")
    if step.common.type not in _LOOPS or (isinstance(values, str) and is_template(values)):
        return False
    return bool(from_json_text(values))


def _applies(declared: Input) -> bool:
    """Whether it has no condition under which it is null."""
    return declared.depends_on.condition.strip().lower() == "true"


def _is_needed(declared: Input) -> bool:
    return declared.required and declared.defaults is None and not declared.auto_select_first


def _misfit(declared: Input, value: Any) -> str | None:
    """Why the input cannot take this value, if that shows before the value is rendered."""
    if value is None or is_template(as_text(value)):
        return None
    try:
        declared.convert(value, declared.choices if declared.expression is None else None)
    except BadInput as error:
        return str(error)
    return None
