"""Warnings and notes about flows that load, but probably do not do what their author meant."""

import re
from collections.abc import Iterable, Iterator

from assetd.config.secrets import read_secret
from assetd.expressions import Template, is_template
from assetd.flows.flow import Flow
from assetd.flows.loading import Loaded
from assetd.model.errors import BadInput
from assetd.model.problems import Path, Problem
from assetd.model.values import Json
from assetd.service.failures import failures
from assetd.triggers.loops import Loops

_KESTRAS_ASSET_FIELDS = ("partOf", "related", "assetActions", "status", "ttl")
_TAGS = re.compile(r"\{\{.*?\}\}+(?![^{]*\}\})|\{#.*?#\}", re.DOTALL)


def warnings(loaded: list[Loaded]) -> Iterator[str]:
    flows = {one.flow.key: one.flow for one in loaded}
    loops = Loops(flows)
    for flow, _, document in loaded:
        problems = [*_about_tasks(flow, flows), *_about_triggers(flow, document.value), *loops.through(flow)]
        problems += (one.problem for one in failures(flow, flows) if one.is_certain)
        yield from map(document.locate, sorted(problems, key=document.line_of))


def notes(loaded: list[Loaded]) -> Iterator[str]:
    """Remarks on flows that work, but not quite as in Kestra or as they may seem to."""
    flows = {one.flow.key: one.flow for one in loaded}
    for flow, _, document in loaded:
        remarks = [*_kestras_fields(flow), *(note for trigger in flow.triggers for note in trigger.notes(flow))]
        remarks += _always_true(flow, document.value)
        remarks += (one.problem for one in failures(flow, flows) if not one.is_certain)
        yield from map(document.locate, sorted(remarks, key=document.line_of))


def _always_true(flow: Flow, source: Json) -> Iterator[Problem]:
    """The conditions in which a comparison stands outside the braces, as in `{{ a }} == 1`."""
    conditions: list[tuple[Path, object]] = []
    conditions += ((("triggers", n, "when"), one.get("when")) for n, one in enumerate(source.get("triggers") or []))
    for path, step in flow.steps():
        conditions.append(((*path, "runIf"), step.guards.source.get("runIf")))
        if step.common.type in ("io.kestra.plugin.core.flow.If", "io.kestra.plugin.core.execution.Fail"):
            conditions.append(((*path, "condition"), step.task.source.get("condition")))
    for path, text in conditions:
        if isinstance(text, str) and "{{" in text and "{%" not in text and _TAGS.sub("", text).strip():
            yield Problem(path, "is always true, since it has text outside {{ }}. Move all of it inside the braces")


def _kestras_fields(flow: Flow) -> Iterator[Problem]:
    message = "means something in Kestra, but assetd only keeps it as metadata. Under `metadata` it gets no note"
    for path, step in flow.steps():
        sides = step.assets.inputs.source | step.assets.outputs.source if step.assets else {}
        for side, given in sides.items():
            for index, entry in enumerate(given if isinstance(given, list) else [given]):
                place = (*path, "assets", side, *([index] if isinstance(given, list) else []))
                names = (name for name in _KESTRAS_ASSET_FIELDS if isinstance(entry, dict) and name in entry)
                yield from (Problem((*place, name), message) for name in names)


def _about_tasks(flow: Flow, flows: dict[str, Flow]) -> Iterator[Problem]:
    for name, value in flow.variables.items():
        if isinstance(value, str) and is_template(value):
            yield Problem(
                ("variables", name), "is never rendered, so its braces print as they are. Move it to the task"
            )
    for path, step in flow.steps():
        yield from (problem.under(*path) for problem in step.task.model.advice(step.task.source))
        if (target := step.subflow) and target not in flows:
            yield Problem((*path, "flowId"), f"there is no flow {target} yet, and the task will fail until there is")
        yield from _unset_secrets(path, step.templates())
    for index, output in enumerate(flow.outputs):
        yield from _unset_secrets(("outputs", index), output.rendered.templates.items())


def _about_triggers(flow: Flow, source: Json) -> Iterator[Problem]:
    for index, trigger in enumerate(flow.triggers):
        yield from (problem.under("triggers", index) for problem in trigger.advice(source["triggers"][index]))
        if not (flow.disabled or trigger.disabled):
            yield from _unset_secrets(("triggers", index), trigger.templates.items())


def _unset_secrets(path: Path, templates: Iterable[tuple[Path, Template]]) -> Iterator[Problem]:
    for inner, template in templates:
        for name in sorted(template.secrets):
            try:
                read_secret(name)
            except BadInput as error:
                yield Problem((*path, *inner), str(error))
