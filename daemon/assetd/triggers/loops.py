"""Finds the flows that would start themselves in a loop, from their files alone."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from assetd.flows.flow import Flow
from assetd.flows.steps import Step, plain_entries
from assetd.model.assets import Declaration
from assetd.model.errors import BadInput
from assetd.model.problems import Problem, validate
from assetd.model.values import as_text
from assetd.triggers.event import EventTrigger


class _Edge(NamedTuple):
    """One way in which a flow starts the flow `target`: by a trigger, or with no `trigger_id` as a subflow."""

    target: str
    trigger_id: str | None
    wording: str


class Loops:
    """The graph of which flow starts which, as far as their declared assets and subflows show."""

    def __init__(self, flows: dict[str, Flow]) -> None:
        self._flows = flows
        self._watchers: dict[str, list[tuple[str, EventTrigger]]] = defaultdict(list)
        self._edges: dict[str, list[_Edge]] = {}
        for flow in flows.values():
            for trigger in flow.enabled_triggers:
                if isinstance(trigger, EventTrigger) and not trigger.has_when:  # That may be what ends the loop.
                    for asset_id in (not trigger.prefixes and trigger.asset_ids()) or [""]:
                        self._watchers[asset_id].append((flow.key, trigger))

    def through(self, flow: Flow) -> Iterator[Problem]:
        """A warning for each trigger of the flow that the flow itself would fire, however indirectly."""
        indexes = {
            one.id: n for n, one in enumerate(flow.triggers) if isinstance(one, EventTrigger) and not one.max_reentries
        }
        queue, seen = deque([(flow.key, flow.key)] if indexes else []), {flow.key}
        while queue:
            key, trail = queue.popleft()
            for target, trigger_id, wording in self._edges_from(key):
                if target == flow.key and trigger_id in indexes:
                    message = (
                        f"the flow would start itself in a loop: {trail} {wording} {target}. "
                        "Give that asset a type or metadata that this trigger's filters leave out"
                    )
                    yield Problem(("triggers", indexes.pop(trigger_id)), message)
                elif target not in seen and target in self._flows:
                    seen.add(target)
                    queue.append((target, f"{trail} {wording} {target}, which"))

    def _edges_from(self, key: str) -> list[_Edge]:
        if key not in self._edges:
            self._edges[key] = [edge for _, step in self._flows[key].steps() for edge in self._edges_of_step(key, step)]
        return self._edges[key]

    def _edges_of_step(self, key: str, step: Step) -> Iterator[_Edge]:
        if step.common.disabled:
            return
        if target := step.subflow:
            yield _Edge(target, None, "calls")
        sides = (
            ((step.assets.inputs, "reads", {"USED"}), (step.assets.outputs, "writes", {"CREATED", "UPDATED", "USED"}))
            if step.assets
            else ()
        )
        for part, verb, kinds in sides:
            for entry in plain_entries(part):
                asset = _as_asset(entry, self._flows[key].namespace)
                for watcher, trigger in (*self._watchers[""], *self._watchers.get(asset["id"], ())):
                    its_own = watcher == key and "trigger.asset.id" in asset["id"]
                    if kinds & set(trigger.events) and (its_own or trigger.accepts(asset)):
                        yield _Edge(watcher, trigger.id, f"{verb} {asset['id']}, which starts")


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
