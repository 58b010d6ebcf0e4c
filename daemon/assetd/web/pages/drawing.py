"""Places a graph's assets and flows from left to right. The template graph.html draws them."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from assetd.model.graph import Graph

HEIGHT = 54
MOST_EDGES = 400
_ROW, _GAP, _MARGIN = 70, 38, 4
_LETTER, _MOST_LETTERS = 6.9, 30


class Box(NamedTuple):
    """The place and the label of one asset or flow."""

    x: float
    y: float
    width: float
    label: str


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: dict[str, Box]
    """In reading order."""
    paths: list[tuple[str, bool]]
    """An SVG path for each edge, and whether it runs backwards to close a cycle."""


def draw(graph: Graph) -> Drawing:
    """Lays out a graph. Among the nodes, an integer stands for a bend: a place where a long edge passes a column."""
    placed, segments = _layout(list(graph.edges())[:MOST_EDGES], graph.root)
    names = {uid: hop.flow_id for uid, hop in graph.flows().items()} | {id: id for id in graph.assets}
    labels = {node: fit(names.get(node, ""), _MOST_LETTERS) for node, _ in placed}
    widths = dict.fromkeys(sorted({layer for _, (_, layer) in placed}, reverse=True), 0.0)
    for node, (_, layer) in placed:
        letters = max(len(labels[node]), 20 if node in graph.assets else 12)
        widths[layer] = max(widths[layer], round(letters * _LETTER + 24))
    lefts = dict(zip(widths, accumulate((width + _GAP for width in widths.values()), initial=_MARGIN), strict=False))
    top = min(row for _, (row, _) in placed) - _MARGIN
    boxes = {node: Box(lefts[layer], round(row - top, 1), widths[layer], labels[node]) for node, (row, layer) in placed}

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
        {node: boxes[node] for node in sorted(names.keys() & boxes.keys(), key=boxes.__getitem__)},
        paths,
    )


def fit(text: str, most: int) -> str:
    """Shortens text to `most` characters. It cuts the middle, since names differ at their ends."""
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 - most + 1 :]}"


def _layout(edges: list[tuple[str, str]], root: str) -> Any:
    """The row and the layer of each node, and the segments of the edges between them."""
    if not edges:
        return [(root, (0, 0))], []
    from fast_sugiyama import from_edges

    # The library's default ranking can take minutes on a tangle, and untangling costs more the larger it is.
    options: Any = {"ranking_type": "original", "transpose": len(edges) <= 150, "check_layout": False}
    [(placed, _, _, segments)] = from_edges(edges, vertex_spacing=_ROW, dummy_vertices=True, dummy_size=0.1, **options)
    return placed, segments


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
