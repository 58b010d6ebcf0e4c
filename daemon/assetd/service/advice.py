"""Warnings and notes about flows that load, but probably do not do what their author meant."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from assetd.config.secrets import read_secret
from assetd.expressions import is_template
from assetd.flows.flow import Flow
from assetd.flows.loading import Loaded
from assetd.flows.steps import Step
from assetd.flows.triggers import AssetTrigger, EventTrigger, Schedule
from assetd.model.assets import Declaration, full_type
from assetd.model.errors import BadInput
from assetd.model.problems import Problem, validate
from assetd.model.values import Json, as_text

_SUBFLOW = "io.kestra.plugin.core.flow.Subflow"
_KESTRAS_ASSET_FIELDS = ("partOf", "related", "assetActions", "status", "ttl")
_TICK_IN_UTC = re.compile(r"trigger\.(?:date|previous|next)\b[^{}|]*(?:\|\s*date(?:Add)?\b[^{}|]*)+")


def warnings(loaded: list[Loaded]) -> Iterator[str]:
    flows = {one.flow.key: one.flow for one in loaded}
    loops = _Loops(flows)
    for flow, _, document in loaded:
        problems = [
            *_about_tasks(flow, flows),
            *_about_triggers(flow),
            *_blank_filters(document.value),
            *loops.through(flow),
        ]
        yield from map(document.locate, sorted(problems, key=document.line_of))


def notes(loaded: list[Loaded]) -> Iterator[str]:
    """Remarks on flows that work, but not quite as in Kestra or as they may seem to."""
    for flow, _, document in loaded:
        yield from map(document.locate, sorted([*_kestras_fields(flow), *_ticks_in_utc(flow)], key=document.line_of))


def _kestras_fields(flow: Flow) -> Iterator[Problem]:
    message = "means something in Kestra, but assetd only keeps it as metadata. Under `metadata` it gets no note"
    for path, step in flow.steps():
        sides = step.assets.inputs.source | step.assets.outputs.source if step.assets else {}
        for side, given in sides.items():
            for index, entry in enumerate(given if isinstance(given, list) else [given]):
                place = (*path, "assets", side, *([index] if isinstance(given, list) else []))
                names = (name for name in _KESTRAS_ASSET_FIELDS if isinstance(entry, dict) and name in entry)
                yield from (Problem((*place, name), message) for name in names)


def _ticks_in_utc(flow: Flow) -> Iterator[Problem]:
    for index, schedule in enumerate(flow.triggers):
        if not isinstance(schedule, Schedule) or schedule.timezone in ("UTC", "Etc/UTC"):
            continue
        message = f"`date` and `dateAdd` print in UTC. For the schedule's day, add timeZone='{schedule.timezone}'"
        templates = [(("triggers", index, *path), template) for path, template in schedule.given.templates.items()]
        templates += [((*path, *inner), one) for path, step in flow.steps() for inner, one in step.templates()]
        for path, template in templates:
            calls = _TICK_IN_UTC.findall(template.source)
            if any("timeZone" not in call and schedule.timezone not in call for call in calls):
                yield Problem(path, message)


def _about_tasks(flow: Flow, flows: dict[str, Flow]) -> Iterator[Problem]:
    for name, value in flow.variables.items():
        if isinstance(value, str) and is_template(value):
            yield Problem(
                ("variables", name), "is never rendered, so its braces print as they are. Move it to the task"
            )
    for path, step in flow.steps():
        yield from (problem.under(*path) for problem in step.task.model.advice(step.task.source))
        if (target := _subflow(step)) and target not in flows:
            yield Problem((*path, "flowId"), f"there is no flow {target} yet, and the task will fail until there is")
        for inner, template in step.templates():
            for name in sorted(template.secrets):
                try:
                    read_secret(name)
                except BadInput as error:
                    yield Problem((*path, *inner), str(error))


def _about_triggers(flow: Flow) -> Iterator[Problem]:
    for index, trigger in enumerate(flow.triggers):
        if isinstance(trigger, AssetTrigger) and (full := full_type(trigger.asset_type)):
            message = f"matches only assets whose type is the very text {trigger.asset_type}. Did you mean {full}?"
            yield Problem(("triggers", index, "assetType"), message)
        for n, condition in enumerate(trigger.metadata_query if isinstance(trigger, AssetTrigger) else ()):
            if isinstance(condition.value, float) and condition.type in ("EQUAL_TO", "NOT_EQUAL_TO", "STARTS_WITH"):
                message = f"reads as the number {condition.value}, and is compared as that text. Put quotes around it"
                yield Problem(("triggers", index, "metadataQuery", n, "value"), message)
        if isinstance(trigger, EventTrigger) and not trigger.events:
            yield Problem(("triggers", index), "has no `events`, so it never fires. Add `events: [CREATED, UPDATED]`")
        if isinstance(trigger, EventTrigger) and "USED" in trigger.events:
            message = "USED fires on every read, write and failed run. For new data, use CREATED and UPDATED"
            yield Problem(("triggers", index, "events"), message)


def _blank_filters(source: Json) -> Iterator[Problem]:
    for index, trigger in enumerate(source.get("triggers") or ()):
        for name in ("assetId", "namespace", "assetType", "metadataQuery", "allOf", "onlyIfChanged"):
            if name in trigger and trigger[name] in (None, []):
                yield Problem(("triggers", index, name), "is empty, so every asset passes it. Fill it in, or remove it")


def _subflow(step: Step) -> str | None:
    target = f"{step.task.source.get('namespace')}.{step.task.source.get('flowId')}"
    return target if step.common.type == _SUBFLOW and not is_template(target) else None


class _Loops:
    """Which flow starts which, as far as the declarations show."""

    def __init__(self, flows: dict[str, Flow]) -> None:
        self._flows = flows
        self._watchers: dict[str, list[tuple[str, EventTrigger]]] = defaultdict(list)
        self._starts: dict[str, list[tuple[str, str | None, str]]] = {}
        for flow in flows.values():
            for trigger in flow.triggers:
                if isinstance(trigger, EventTrigger) and not (trigger.disabled or flow.disabled):
                    for asset_id in trigger.all_of or [trigger.asset_id or ""]:
                        self._watchers[asset_id].append((flow.key, trigger))

    def through(self, flow: Flow) -> Iterator[Problem]:
        indexes = {
            one.id: n for n, one in enumerate(flow.triggers) if isinstance(one, EventTrigger) and not one.max_reentries
        }
        queue, seen = deque([(flow.key, flow.key)] if indexes else []), {flow.key}
        while queue:
            key, trail = queue.popleft()
            for target, trigger_id, how in self._started_by(key):
                if target == flow.key and trigger_id in indexes:
                    message = (
                        f"the flow would start itself in a loop: {trail} {how} {target}. "
                        "Give that asset a type or metadata that this trigger's filters leave out"
                    )
                    yield Problem(("triggers", indexes.pop(trigger_id)), message)
                elif target not in seen and target in self._flows:
                    seen.add(target)
                    queue.append((target, f"{trail} {how} {target}, which"))

    def _started_by(self, key: str) -> list[tuple[str, str | None, str]]:
        if key not in self._starts:
            self._starts[key] = [start for _, step in self._flows[key].steps() for start in self._by_step(key, step)]
        return self._starts[key]

    def _by_step(self, key: str, step: Step) -> Iterator[tuple[str, str | None, str]]:
        if step.common.disabled:
            return
        if target := _subflow(step):
            yield target, None, "calls"
        sides = (
            ((step.assets.inputs, "reads", {"USED"}), (step.assets.outputs, "writes", {"CREATED", "UPDATED", "USED"}))
            if step.assets
            else ()
        )
        for part, verb, kinds in sides:
            for entry in next((entries for entries in part.source.values() if isinstance(entries, list)), []):
                asset = _as_asset(entry, self._flows[key].namespace)
                for watcher, trigger in (*self._watchers[""], *self._watchers.get(asset["id"], ())):
                    its_own = watcher == key and "trigger.asset.id" in asset["id"]
                    if kinds & set(trigger.events) and (its_own or trigger.accepts(asset)):
                        yield watcher, trigger.id, f"{verb} {asset['id']}, which starts"


def _as_asset(entry: Any, namespace: str) -> Any:
    """The declaration as it would be stored, with its expressions left as text."""
    entry = entry if isinstance(entry, dict) else {}
    try:
        metadata = validate(Declaration, entry | {"id": "any", "namespace": None}).metadata
    except BadInput:
        metadata = {}
    declared = entry.get("namespace") and as_text(entry["namespace"])
    own = declared and declared.replace(" ", "") == "{{flow.namespace}}"
    return {
        "id": str(entry.get("id")),
        "type": entry.get("type"),
        "namespace": namespace if own else declared,
        "metadata": metadata,
    }
