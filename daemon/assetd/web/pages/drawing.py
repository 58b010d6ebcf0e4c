"""Places a graph's assets and flows from left to right. The template graph.html draws them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

HEIGHT = 54
_ROW, _GAP, _MARGIN, _TALL = 70, 38, 4, 700
_LETTER, _PADDING = 6.9, 24


class Box(NamedTuple):
    x: float
    y: float
    width: float


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: dict[str, Box]
    """In reading order."""
    paths: list[tuple[str, bool]]
    """An SVG path for each edge, and whether it runs backwards to close a cycle."""


def draw(letters: Mapping[str, float], edges: list[tuple[str, str]]) -> Drawing:
    """Lays out a connected graph, in which each node needs room for so many letters.

    Among the placed nodes, an integer stands for a bend: a place where a long edge passes a column.
    """
    placed, segments = _layout(edges) if edges else ([(node, (0, 0)) for node in letters], [])
    renamed = _siblings_in_order(letters, edges, dict(placed))
    placed = [(renamed.get(node, node), place) for node, place in placed]
    segments = [(renamed.get(source, source), renamed.get(target, target)) for source, target in segments]
    widths = dict.fromkeys(sorted({layer for _, (_, layer) in placed}, reverse=True), 0.0)
    for node, (_, layer) in placed:
        widths[layer] = max(widths[layer], round(letters.get(node, 0) * _LETTER + _PADDING))
    top = min(row for _, (row, _) in placed) - _MARGIN
    gap = _GAP + min(max(row - top for _, (row, _) in placed) // _TALL, 2) * _GAP  # Steep edges would run together.
    lefts = dict(zip(widths, accumulate((width + gap for width in widths.values()), initial=_MARGIN), strict=False))
    boxes = {node: Box(lefts[layer], round(row - top, 1), widths[layer]) for node, (row, layer) in placed}

    after_bend = {source: target for source, target in segments if isinstance(source, int)}
    paths = []
    for source, target in segments:
        if isinstance(source, str):
            route = [source, target]
            while isinstance(route[-1], int):
                route.append(after_bend[route[-1]])
            paths.append(_path([boxes[node] for node in route]))
    return Drawing(
        max(box.x + box.width for box in boxes.values()) + _MARGIN,
        max(box.y for box in boxes.values()) + HEIGHT + _MARGIN,
        {node: boxes[node] for node in sorted(letters, key=boxes.__getitem__)},
        paths,
    )


def _layout(edges: list[tuple[str, str]]) -> Any:
    """The row and the layer of each node, and the segments of the edges between them."""
    from fast_sugiyama import from_edges

    # The library's default ranking can take minutes on a tangle, and untangling costs more the larger it is.
    options: Any = {"ranking_type": "original", "transpose": len(edges) <= 150, "check_layout": False}
    [(placed, _, _, segments)] = from_edges(edges, vertex_spacing=_ROW, dummy_vertices=True, dummy_size=0.1, **options)
    return placed, segments


def _siblings_in_order(nodes: Iterable[str], edges: list[tuple[str, str]], places: Mapping[str, Any]) -> dict[str, str]:
    """Which node takes the place of which, so that those with the same edges stand in the order of `nodes`."""
    ends: dict[str, set[tuple[str, bool]]] = defaultdict(set)
    for source, target in edges:
        ends[source].add((target, True))
        ends[target].add((source, False))
    siblings = defaultdict(list)
    for node in nodes:
        siblings[frozenset(ends[node])].append(node)
    return {
        old: new
        for same in siblings.values()
        for old, new in zip(sorted(same, key=places.__getitem__), same, strict=True)
    }


def _path(boxes: list[Box]) -> tuple[str, bool]:
    """The SVG path of an edge through these boxes, and whether it runs backwards."""
    backwards = boxes[-1].x < boxes[0].x
    level = HEIGHT * (0.75 if backwards else 0.5)
    steps: list[str] = []
    for start, end in pairwise(boxes):
        x1, x2 = (start.x, end.x + end.width) if backwards else (start.x + start.width, end.x)
        y1, y2, middle = start.y + level, end.y + level, (x1 + x2) / 2
        steps.append(f"{'L' if steps else 'M'}{x1:g},{y1:g} C{middle:g},{y1:g} {middle:g},{y2:g} {x2:g},{y2:g}")
    return " ".join(steps), backwards
