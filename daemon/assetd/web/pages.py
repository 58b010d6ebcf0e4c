"""The read-only pages. They are rendered here, hold no script, and load nothing from elsewhere."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import anyio
import jinja2
from aiohttp import web

from assetd.app import assets, events, executions, flows, lineage, status
from assetd.app.executions import NEWEST
from assetd.model.assets import Asset
from assetd.model.errors import BadInput
from assetd.model.executions import started_by
from assetd.model.graph import Graph
from assetd.model.states import State
from assetd.model.values import Json, as_text, printable
from assetd.web import drawing
from assetd.web.routes import Call, Route
from assetd.web.search import mentions

T = TypeVar("T")

_PAGE = 50
_LOG_LINES = 1000
_PAGE_LENGTH = 1_000_000
_LEGIBLE_NODES, _MOST_NODES, _DEEPEST = 40, 200, 12
_LEGIBLE_WIDTH = 1440
_POLICY = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def overview(call: Call) -> web.Response:
    found = await call(status.show) if call.actor.scope is None else None
    failures, _ = await _executions(call, None, State.FAILED, NEWEST, 10)
    return render("overview", status=found, problems=found["problems"] if found else [], failures=failures)


async def asset_list(call: Call) -> web.Response:
    words = call.text("q").strip()
    every = call(assets.search, after=call.text("after"))
    found, last = await _page((_listed(one) async for one in every if mentions(one, words)), _PAGE)
    return render("assets", assets=found, words=words, more=last and _link(q=words, after=last["id"]))


def _listed(asset: Asset) -> Json:
    """An asset without the large fields, which a list does not show."""
    return {**asset, "displayName": (asset["displayName"] or "")[:200], "description": None, "metadata": None}


async def asset(call: Call, id: str) -> web.Response:
    near = Graph.of(await call(lineage.graph, id, depth=1, most_nodes=500))
    id = near.root
    asked = call.number("depth", 1, _DEEPEST) if call.text("depth") else None
    shown, drawn, depth = await _legible_graph(call, id, asked)
    usages, _ = await _page(call(assets.usages, id), 20)
    return render(
        "asset",
        asset=near.assets[id],
        upstream=[(near.assets[hop.source], hop) for hop in near.hops if hop.source and hop.target == id],
        downstream=[(near.assets[hop.target], hop) for hop in near.hops if hop.target and hop.source == id],
        graph=shown,
        drawing=drawn,
        depth=depth,
        has_more=shown.truncated or len(shown.edges()) > drawing.MOST_EDGES,
        deepest=_DEEPEST,
        events=await call(events.latest, id, limit=30),
        usages=usages,
    )


class _DrawnGraph(NamedTuple):
    graph: Graph
    drawing: drawing.Drawing
    depth: int


async def _legible_graph(call: Call, id: str, depth: int | None) -> _DrawnGraph:
    """The graph as deep as was asked for, or else as deep as fits the page."""

    async def walk(level: int, most_nodes: int) -> _DrawnGraph:
        found = Graph.of(await call(lineage.graph, id, depth=level, most_nodes=most_nodes))
        return _DrawnGraph(found, await anyio.to_thread.run_sync(drawing.draw, found), level)

    best = await (walk(depth, _MOST_NODES) if depth else walk(1, _LEGIBLE_NODES))
    while not depth and best.graph.truncated and best.depth < _DEEPEST:
        deeper = await walk(best.depth + 1, _LEGIBLE_NODES + 2)
        is_too_wide = deeper.drawing.width > _LEGIBLE_WIDTH and deeper.graph.truncated
        if len(deeper.drawing.boxes) > _LEGIBLE_NODES or is_too_wide:
            break
        best = deeper
    return best


async def execution_list(call: Call) -> web.Response:
    flow, state = call.text("flow").strip(), call.text("state").upper()
    if state and state not in list(State):
        raise BadInput(f"state must be one of {', '.join(State)}")
    known, before = await call(flows.names), call.number("before", NEWEST)
    by_id = [one["key"] for one in known if one["id"] == flow]
    key = by_id[0] if len(by_id) == 1 else flow
    found: list[Json] = []
    last = None
    if not key or any(one["key"] == key for one in known):
        found, last = await _executions(call, key, State(state) if state else None, before, _PAGE)
    more = last and _link(flow=flow, state=state, before=last["seq"])
    return render("executions", executions=found, flow=flow, state=state, states=State, flows=known, more=more)


async def execution(call: Call, id: str) -> web.Response:
    shown = await call(executions.show, id, most_events=200, most_tasks=501)
    task = call.text("task")
    lines = call(executions.logs, id, after=call.number("from", 1) - 1)
    wanted = (line async for line in lines if task in ("", line["taskId"]))
    logs, last = await _page(wanted, _LOG_LINES, lambda line: len(line["message"]))
    return render(
        "execution",
        execution={**shown, "startedBy": started_by(shown)},
        events=shown["events"],
        logs=logs,
        task=task,
        more=last and _link(**{"task": task, "from": last["seq"] + 1}),
    )


async def style(call: Call) -> web.Response:
    return web.Response(body=(files("assetd.web") / "templates/style.css").read_bytes(), content_type="text/css")


async def _executions(
    call: Call, flow: str | None, state: State | None, before: int, size: int
) -> tuple[list[Json], Json | None]:
    """A page of executions, without their triggers and inputs, which may be large."""
    every = call(executions.newest, flow=flow, state=state, before=before)
    listed = ({**one, "startedBy": started_by(one), "trigger": None, "inputs": None} async for one in every)
    return await _page(listed, size)


async def _page(
    items: AsyncIterator[T], size: int, length_of: Callable[[T], int] = lambda item: 0
) -> tuple[list[T], T | None]:
    """Up to `size` items, or as many as fill a page with their text. If there are more, also the last of them."""
    found: list[T] = []
    length = 0
    async for item in items:
        if len(found) == size or length >= _PAGE_LENGTH:
            return found, found[-1]
        found.append(item)
        length += length_of(item)
    return found, None


def _link(**query: object) -> str:
    return "?" + urlencode({name: value for name, value in query.items() if value})


def render(page: str, http_status: int = 200, /, **values: Any) -> web.Response:
    text = _templates().get_template(f"{page}.html").render(page=page, **values)
    return web.Response(text=text, status=http_status, content_type="text/html", headers=_HEADERS)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("assetd.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"HEIGHT": drawing.HEIGHT}
    environment.filters |= {
        "text": lambda value: printable(as_text(value)),
        "lasted": _lasted,
        "span": _span,
        "fit": drawing.fit,
    }
    return environment


def _lasted(run: Json) -> str:
    if not (run["startDate"] and run["endDate"]):
        return ""
    return _span((datetime.fromisoformat(run["endDate"]) - datetime.fromisoformat(run["startDate"])).total_seconds())


def _span(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f} ms"


ROUTES = [
    Route("GET", "/", overview),
    Route("GET", "/assets", asset_list),
    Route("GET", "/assets/{id}", asset),
    Route("GET", "/executions", execution_list),
    Route("GET", "/executions/{id}", execution),
    Route("GET", "/style.css", style, public=True),
]
