"""A graph as text: a tree, Mermaid or DOT."""

import re
from collections import defaultdict
from collections.abc import Iterator

from assetd.cli.output import Output, cell
from assetd.model.graph import Graph

DEFAULT = Output(limit=1000)


def tree(graph: Graph) -> Iterator[str]:
    yield _label(graph, graph.root)
    for heading, upstream in (("Upstream", True), ("Downstream", False)):
        branches: dict[str | None, list[tuple[str | None, str]]] = defaultdict(list)
        for hop, stale in graph.hops.items():
            near, far = (hop.target, hop.source) if upstream else (hop.source, hop.target)
            branches[near].append((far, cell(f"{hop.namespace}.{hop.flow_id}") + " (stale)" * stale))
        if graph.root in branches:
            yield heading
            yield from _branches(graph, branches, graph.root, "", {graph.root})


def _branches(
    graph: Graph, branches: dict[str | None, list[tuple[str | None, str]]], asset_id: str, indent: str, seen: set[str]
) -> Iterator[str]:
    """An asset is opened once, where it is first met."""
    children = branches.get(asset_id, [])
    first_met = {far: index for index, (far, _) in reversed(list(enumerate(children))) if far and far not in seen}
    seen.update(first_met)
    for index, (far, flow) in enumerate(children):
        twig, trunk = ("└─ ", "   ") if index == len(children) - 1 else ("├─ ", "│  ")
        opens = far is not None and first_met.get(far) == index
        again = "  (shown elsewhere)" if far and not opens and far in branches else ""
        yield f"{indent}{twig}{_label(graph, far) if far else '(no asset)'}  via {flow}{again}"
        if far and opens:
            yield from _branches(graph, branches, far, indent + trunk, seen)


def _label(graph: Graph, asset_id: str) -> str:
    asset = graph.assets[asset_id]
    kind = cell(asset["type"].rpartition(".")[2]) if asset["type"] else "declared"
    return f"{asset_id} [{kind}{', last run failed' if asset['lastFailure'] else ''}]"


def mermaid(graph: Graph) -> Iterator[str]:
    yield "flowchart LR"
    nodes = _nodes(graph)
    for name, label, is_flow in nodes.values():
        text = re.sub(r"[^\w .:/-]", lambda found: f"#{ord(found[0])};", label)
        yield f'  {name}(["{text}"])' if is_flow else f'  {name}["{text}"]'
    for (source, target), stale in graph.edges().items():
        yield f"  {nodes[source][0]} {'-.->' if stale else '-->'} {nodes[target][0]}"


def dot(graph: Graph) -> Iterator[str]:
    yield "digraph {\n  rankdir=LR"
    nodes = _nodes(graph)
    for name, label, is_flow in nodes.values():
        text = re.sub(r'["\\]', r"\\\g<0>", cell(label)).replace("&", "&amp;")
        yield f'  {name} [label="{text}", shape={"ellipse" if is_flow else "box"}]'
    for (source, target), stale in graph.edges().items():
        yield f"  {nodes[source][0]} -> {nodes[target][0]}{' [style=dashed]' * stale}"
    yield "}"


def _nodes(graph: Graph) -> dict[str, tuple[str, str, bool]]:
    """For each node: a name that is safe in both languages, its label, and whether it is a flow."""
    labels = {id: id for id in graph.assets} | {uid: f"{h.namespace}.{h.flow_id}" for uid, h in graph.flows().items()}
    return {uid: (f"n{index}", label, uid not in graph.assets) for index, (uid, label) in enumerate(labels.items())}
