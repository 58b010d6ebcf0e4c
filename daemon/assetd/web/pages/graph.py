"""The graph on an asset's page, and the list of all its neighbours."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import anyio
from aiohttp import web

from assetd.app import assets, lineage
from assetd.app.lineage import NodeStateJson
from assetd.model.errors import BadInput
from assetd.web.pages import drawing, labels
from assetd.web.pages.excerpt import Excerpt, Rest, Surroundings
from assetd.web.pages.paging import PAGE, query
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route

_DEEPEST = 12
_BREADTH, _BREADTH_ON_A_PHONE = 7, 5
"""How many neighbours are shown on each side of the asset. Each step of depth adds as many again."""
_LEGIBLE_NODES, _LEGIBLE_WIDTH, _LEGIBLE_HEIGHT = 40, 1440, 640
_MOST_LETTERS, _FEWEST_OF_AN_ASSET, _FEWEST_OF_A_FLOW = 28, 20, 14


class Side(NamedTuple):
    """The nearest neighbours on one side, which a narrow screen shows in the place of the drawing."""

    flows: dict[str, list[str]]
    """Each flow, with its assets."""
    rest: Rest | None


class DrawnGraph(NamedTuple):
    root: str
    drawing: drawing.Drawing
    nodes: dict[str, NodeStateJson]
    lines: dict[str, tuple[str, str]]
    """For each asset and flow: its name and what stands below that, as they fit its box."""
    rests: dict[str, Rest]
    upstream: Side
    downstream: Side
    is_enlarged: bool
    """A depth was asked for, so the drawing may be larger than the page."""
    is_whole: bool
    less: str | None
    more: str | None
    """The links to the next smaller and larger drawing, where there is one."""


async def drawn_graph(call: Call, id: str) -> DrawnGraph:
    """The graph as deep as was asked for, or else as deep as fits the page."""
    is_enlarged, depth = bool(call.text("depth")), call.number("depth", 1, _DEEPEST)
    around = Surroundings(call, id)
    shown = await around.excerpt(depth, depth * _BREADTH)
    nodes = await call(lineage.nodes, _uids(shown))
    drawn = await _draw(shown, nodes)
    while True:
        larger = await around.excerpt(depth + 1, (depth + 1) * _BREADTH)
        has_more = len(larger.graph.edges()) > len(shown.graph.edges())
        can_grow = has_more and depth < _DEEPEST
        if is_enlarged or not can_grow or len(_uids(larger)) > _LEGIBLE_NODES:
            break
        nodes |= await call(lineage.nodes, _uids(larger))
        deeper = await _draw(larger, nodes)
        if deeper.width > _LEGIBLE_WIDTH or deeper.height > _LEGIBLE_HEIGHT:
            break
        shown, drawn, depth = larger, deeper, depth + 1

    def link(depth: int) -> str:
        return query(**{**call.request.query, "depth": depth}) + "#this-asset"

    near = await around.excerpt(1, _BREADTH_ON_A_PHONE)
    return DrawnGraph(
        root=id,
        drawing=drawn,
        nodes=nodes,
        lines=_lines(shown, nodes),
        rests=_rests(shown),
        upstream=_side(near, upstream=True),
        downstream=_side(near, upstream=False),
        is_enlarged=is_enlarged,
        is_whole=not (has_more or shown.rests or shown.graph.truncated),
        less=link(depth - 1) if is_enlarged and depth > 1 else None,
        more=link(depth + 1) if can_grow else None,
    )


def _uids(excerpt: Excerpt) -> list[str]:
    return [*excerpt.graph.assets, *excerpt.graph.flows()]


def _rests(excerpt: Excerpt) -> dict[str, Rest]:
    """The rests, by a name that no asset or flow has."""
    return {f"+{number}": rest for number, rest in enumerate(excerpt.rests)}


def _lines(excerpt: Excerpt, nodes: Mapping[str, NodeStateJson]) -> dict[str, tuple[str, str]]:
    """Below a flow stands its namespace. Below an asset stands its type, or its place if another has its label."""
    namesakes = Counter(nodes[id]["label"] for id in excerpt.graph.assets)
    below = {uid: hop.namespace for uid, hop in excerpt.graph.flows().items()}
    for id in excerpt.graph.assets:
        one = nodes[id]
        kind = (one["type"] or "").rpartition(".")[2]
        below[id] = one["datasetNamespace"] or id if namesakes[one["label"]] > 1 else kind
    names = labels.fit_apart((nodes[uid]["label"] for uid in below), _MOST_LETTERS)
    others = labels.fit_apart(below.values(), _MOST_LETTERS)
    return {uid: (names[nodes[uid]["label"]], others[text]) for uid, text in below.items()}


async def _draw(excerpt: Excerpt, nodes: Mapping[str, NodeStateJson]) -> drawing.Drawing:
    edges = list(excerpt.graph.edges())
    letters = {
        uid: max(*map(labels.width, lines), _FEWEST_OF_AN_ASSET if uid in excerpt.graph.assets else _FEWEST_OF_A_FLOW)
        for uid, lines in _lines(excerpt, nodes).items()
    }
    for uid, rest in _rests(excerpt).items():
        edges.append((uid, rest.beside) if rest.upstream else (rest.beside, uid))
        letters[uid] = len(rest.words)
    return await anyio.to_thread.run_sync(drawing.draw, letters, edges)


def _side(excerpt: Excerpt, *, upstream: bool) -> Side:
    flows: dict[str, list[str]] = defaultdict(list)
    for hop in excerpt.nearest[upstream]:
        flows[hop.flow] += filter(None, [hop.source if upstream else hop.target])
    return Side(flows, next((rest for rest in excerpt.rests if rest.upstream == upstream), None))


async def neighbour_list(call: Call, id: str) -> web.Response:
    side = call.text("side") or "downstream"
    if side not in ("upstream", "downstream"):
        raise BadInput("side must be upstream or downstream")
    id = (await call(assets.find, id))["id"]
    found = await call(lineage.neighbours, id, upstream=side == "upstream", limit=PAGE, after=call.text("after"))
    rows = [(f"{one['namespace']}/{one['flowId']}", one["asset"]) for one in found["neighbours"]]
    return await show(
        call,
        "neighbours",
        id=id,
        side=side,
        rows=rows,
        nodes=await call(lineage.nodes, [uid for row in rows for uid in row if uid]),
        more=found["truncated"] and query(side=side, after=f"{rows[-1][0]}/{rows[-1][1] or ''}"),
    )


ROUTES = [Route("GET", "/assets/{id}/neighbours", neighbour_list)]
