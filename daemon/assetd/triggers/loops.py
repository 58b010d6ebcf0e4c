"""Finds the flows that would start themselves in a loop, from their files alone."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from assetd.flows.flow import Flow
from assetd.flows.steps import plain_entries
from assetd.model.assets import Declaration
from assetd.model.errors import BadInput
from assetd.model.filters import AssetFilter
from assetd.model.problems import Problem, validate
from assetd.model.values import as_text, dumps
from assetd.triggers.event import EventTrigger
from assetd.triggers.matcher import LoadedTrigger, Matcher

_KINDS = {"reads": {"USED"}, "writes": {"CREATED", "UPDATED", "USED"}}
_FILTERS = {*AssetFilter.model_fields, "events", "any_of", "all_of"}
_MOST_FOLLOWED = 150
"""How many edges are followed to spell out one flow's loops. A loop that takes more is told by its last step."""


class _Use(NamedTuple):
    """A read or a write of an asset, with all of it that a trigger could tell from another."""

    verb: str
    asset: str


_Node = str | _Use | LoadedTrigger
"""A flow's key, a use, or a trigger that stands for all that have its filters."""
_Graph = Mapping[_Node, Mapping[_Node, str]]
"""Where each node leads, and the words for that step."""


class Loops:
    """The graph of which flow starts which, as far as their declared assets and subflows show.

    A flow leads to its uses, a use to the filters that it passes, and filters to the flows that have them. So a
    thousand flows that all start each other make three thousand edges, and not a million.
    """

    def __init__(self, flows: dict[str, Flow]) -> None:
        self._edges: dict[_Node, dict[_Node, str]] = defaultdict(dict)
        self._filters: dict[str, dict[str, LoadedTrigger]] = {key: {} for key in flows}
        """For each flow and each of its triggers' ids, the trigger that stands for it."""
        self._own_steps: dict[tuple[str, str], str] = {}
        """For a flow and a trigger's id, the words for its use of the asset that started it. That fires no other."""
        alike: dict[str, LoadedTrigger] = {}
        for key, flow in flows.items():
            for trigger in flow.enabled_triggers:
                if isinstance(trigger, EventTrigger) and not trigger.has_when:  # That may be what ends the loop.
                    filters = trigger.model_dump_json(include=_FILTERS)
                    first = self._filters[key][trigger.id] = alike.setdefault(filters, LoadedTrigger(key, 0, trigger))
                    self._edges[first][key] = f", which starts {key}"
        self._matcher = Matcher(alike.values())
        for key, flow in flows.items():
            self._add_steps(key, flow)
        self._edges, self._last_steps = _on_cycles(self._edges)

    def through(self, flow: Flow) -> Iterator[Problem]:
        """A warning for each trigger of the flow that the flow itself would fire, however indirectly."""
        key, looping = flow.key, dict[int, LoadedTrigger]()
        for index, trigger in enumerate(flow.triggers):
            filters = self._filters[key].get(trigger.id)
            if not filters or (isinstance(trigger, EventTrigger) and trigger.max_reentries):
                continue
            if words := self._own_steps.get((key, trigger.id)):
                yield _warning(index, f"{key}{words}, which starts {key}")
            elif key in self._edges.get(filters, ()):
                looping[index] = filters
        reached, missing = dict[_Node, _Node](), set[_Node](looping.values())
        for node, before in islice(self._nearest(key), _MOST_FOLLOWED if looping else 0):
            reached.setdefault(node, before)
            missing.discard(node)
            if not missing:
                break
        for index, filters in looping.items():
            yield _warning(index, self._trail(key, filters, reached))

    def _add_steps(self, key: str, flow: Flow) -> None:
        edges = self._edges[key]
        for step in (step for _, step in flow.steps() if not step.common.disabled):
            if target := step.subflow:
                edges.setdefault(target, f" calls {target}")
            for verb, part in (("reads", step.assets.inputs), ("writes", step.assets.outputs)) if step.assets else ():
                for entry in plain_entries(part):
                    asset = _as_asset(entry, flow.namespace)
                    words = f" {verb} {asset['id']}"
                    edges.setdefault(self._use(verb, asset), words)
                    if "trigger.asset.id" in asset["id"]:
                        for trigger_id in self._taking_any_id(key, verb):
                            self._own_steps.setdefault((key, trigger_id), words)

    def _taking_any_id(self, key: str, verb: str) -> Iterator[str]:
        """The ids of the flow's triggers that would fire again if it used the asset that started it."""
        for trigger_id, one in self._filters[key].items():
            if _KINDS[verb] & {*one.trigger.events} and (one.trigger.prefixes or not one.trigger.asset_ids()):
                yield trigger_id

    def _use(self, verb: str, asset: Any) -> _Use:
        use = _Use(verb, dumps(asset if self._matcher.names(asset["id"]) else asset | {"id": None}))
        if use not in self._edges:
            passed = self._matcher.watching(asset, [asset["id"]])
            self._edges[use] = {one: "" for one in passed if _KINDS[verb] & {*one.trigger.events}}
        return use

    def _nearest(self, start: str) -> Iterator[tuple[_Node, _Node]]:
        """The edges that can be reached from a flow, breadth first, each as its end and its beginning."""
        queue, seen = deque[_Node]([start]), set[_Node]([start])
        while queue:
            for node in self._edges[before := queue.popleft()]:
                yield node, before
                if node not in seen:
                    seen.add(node)
                    queue.append(node)

    def _trail(self, key: str, filters: LoadedTrigger, reached: dict[_Node, _Node]) -> str:
        """The way from a flow to its own trigger. Of one that was not `reached`, it has only the last flow."""
        words, before = [f", which starts {key}"], reached if filters in reached else self._last_steps
        node: _Node = filters
        while node != key:
            node, after = before[node], node
            words.append(self._edges[node][after])
            if isinstance(node, str) and node != key:
                words.append(", which")
                if before is not reached:
                    words.append(f" leads in the end to {node}")
                    break
        return key + "".join(reversed(words))


def _warning(index: int, trail: str) -> Problem:
    remedy = "Give that asset a type or metadata that this trigger's filters leave out"
    return Problem(("triggers", index), f"the flow would start itself in a loop: {trail}. {remedy}")


def _on_cycles(graph: _Graph) -> tuple[dict[_Node, dict[_Node, str]], dict[_Node, _Node]]:
    """The edges that lie on a cycle, and for each of their ends one node that leads to it, by Kosaraju's algorithm."""
    finished: list[_Node] = []
    sources: dict[_Node, list[_Node]] = defaultdict(list)
    seen: set[_Node] = set()
    for root in graph:
        stack = [] if root in seen else [(root, iter(graph[root]))]
        seen.add(root)
        while stack:
            node, targets = stack[-1]
            if (target := next(targets, None)) is None:
                finished.append(stack.pop()[0])
                continue
            sources[target].append(node)
            if target not in seen:
                seen.add(target)
                stack.append((target, iter(graph.get(target, ()))))

    component: dict[_Node, _Node] = {}
    for root in reversed(finished):
        pending = [root]
        while pending:
            if (node := pending.pop()) not in component:
                component[node] = root
                pending += sources[node]
    kept = {
        node: {target: words for target, words in edges.items() if component[target] is component[node]}
        for node, edges in graph.items()
    }
    return kept, {target: node for node, edges in kept.items() for target in edges}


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
