"""Chooses how much of the graph an asset's page shows."""

from typing import NamedTuple

import anyio

from assetd.app import lineage
from assetd.model.graph import Graph
from assetd.web.pages import drawing
from assetd.web.routes import Call

_LEGIBLE_NODES, _MOST_NODES, _DEEPEST = 40, 200, 12
_LEGIBLE_WIDTH = 1440


class DrawnGraph(NamedTuple):
    graph: Graph
    drawing: drawing.Drawing
    depth: int

    @property
    def can_grow(self) -> bool:
        return self.depth < _DEEPEST and (self.graph.truncated or len(self.graph.edges()) > drawing.MOST_EDGES)


async def drawn_graph(call: Call, id: str) -> DrawnGraph:
    """The graph as deep as was asked for, or else as deep as fits the page."""
    depth = call.number("depth", 1, _DEEPEST) if call.text("depth") else None

    async def walk(level: int, most_nodes: int) -> DrawnGraph:
        found = Graph.of(await call(lineage.graph, id, depth=level, most_nodes=most_nodes))
        return DrawnGraph(found, await anyio.to_thread.run_sync(drawing.draw, found), level)

    best = await (walk(depth, _MOST_NODES) if depth else walk(1, _LEGIBLE_NODES))
    while not depth and best.graph.truncated and best.depth < _DEEPEST:
        deeper = await walk(best.depth + 1, _LEGIBLE_NODES + 2)
        is_too_wide = deeper.drawing.width > _LEGIBLE_WIDTH and deeper.graph.truncated
        if len(deeper.drawing.boxes) > _LEGIBLE_NODES or is_too_wide:
            break
        best = deeper
    return best
