"""The read-only pages. They are rendered here, hold no script, and load nothing from elsewhere."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import urlencode

import anyio
import jinja2
from aiohttp import web

from assetd.app.status import problems, read_status
from assetd.catalog import graph, reading
from assetd.model.assets import Asset
from assetd.model.errors import BadInput, NotFound
from assetd.model.filters import AssetFilter
from assetd.model.states import State
from assetd.model.values import Json, as_text, printable
from assetd.runner import history
from assetd.storage import firings, flows
from assetd.storage.events import latest_briefly
from assetd.storage.executions import newest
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
    db = call.runtime.db
    status = await read_status(db, call.runtime.config) if call.actor.scope is None else None
    failures, _ = await _executions(call, None, State.FAILED, history.NEWEST, 10)
    return render("overview", status=status, problems=problems(status) if status else [], failures=failures)


async def assets(call: Call) -> web.Response:
    words = call.text("q").strip()
    scanned = reading.scan(call.runtime.db, AssetFilter(), after=call.text("after"))
    matching = (one async for one in scanned if call.actor.sees(one["namespace"]) and mentions(one, words))
    found, last = await _page((_listed(one) async for one in matching), _PAGE)
    return render("assets", assets=found, words=words, more=last and _link(q=words, after=last["id"]))


def _listed(asset: Asset) -> Json:
    """Without what is large, and not shown in a list."""
    return {**asset, "displayName": (asset["displayName"] or "")[:200], "description": None, "metadata": None}


async def asset(call: Call) -> web.Response:
    db, actor = call.runtime.db, call.actor
    near = await graph.walk(db, call.id, 1, 500, actor)
    asked = call.number("depth", 1, _DEEPEST) if call.text("depth") else None
    shown, drawn, depth = await _legible_graph(call, asked)
    events = [event for event in await latest_briefly(db, call.id, 30) if actor.sees(event.asset["namespace"])]
    started = await firings.started_by(db, [event.position for event in events])
    usages, _ = await _page(reading.usages(db, call.id, actor), 20)
    return render(
        "asset",
        asset=near.assets[call.id],
        upstream=[(near.assets[hop.source], hop) for hop in near.hops if hop.source and hop.target == call.id],
        downstream=[(near.assets[hop.target], hop) for hop in near.hops if hop.target and hop.source == call.id],
        graph=shown,
        drawing=drawn,
        depth=depth,
        has_more=shown.truncated or len(shown.edges()) > drawing.MOST_EDGES,
        deepest=_DEEPEST,
        events=[event.to_json() for event in events],
        started=[row for row in started if actor.sees(row.namespace)],
        usages=usages,
    )


async def _legible_graph(call: Call, depth: int | None) -> tuple[graph.Graph, drawing.Drawing, int]:
    """As deep as was asked for, or else as deep as fits the page."""

    async def walk(level: int, most_nodes: int) -> tuple[graph.Graph, drawing.Drawing, int]:
        found = await graph.walk(call.runtime.db, call.id, level, most_nodes, call.actor)
        return found, await anyio.to_thread.run_sync(drawing.draw, found), level

    best = await (walk(depth, _MOST_NODES) if depth else walk(1, _LEGIBLE_NODES))
    while not depth and best[0].truncated and best[2] < _DEEPEST:
        _, drawn, _ = deeper = await walk(best[2] + 1, _LEGIBLE_NODES + 2)
        if len(drawn.boxes) > _LEGIBLE_NODES or (drawn.width > _LEGIBLE_WIDTH and deeper[0].truncated):
            break
        best = deeper
    return best


async def executions(call: Call) -> web.Response:
    flow, state = call.text("flow").strip(), call.text("state").upper()
    if state and state not in list(State):
        raise BadInput(f"state must be one of {', '.join(State)}")
    known = [row for row in await flows.every(call.runtime.db) if call.actor.sees(row.namespace)]
    by_id = [row.key for row in known if row.id == flow]
    key = by_id[0] if len(by_id) == 1 else flow
    found, last = await _executions(
        call, key, State(state) if state else None, call.number("before", history.NEWEST), _PAGE
    )
    more = last and _link(flow=flow, state=state, before=last["seq"])
    return render("executions", executions=found, flow=flow, state=state, states=State, flows=known, more=more)


async def execution(call: Call) -> web.Response:
    db = call.runtime.db
    shown = await history.show(db, call.id, most_events=200, most_runs=501)
    if not call.actor.sees(shown["namespace"]):
        raise NotFound(f"there is no execution {call.id!r:.80}")
    task = call.text("task")
    lines = history.logs(db, call.id, call.number("from", 1) - 1)
    wanted = (line async for line in lines if task in ("", line["taskId"]))
    logs, last = await _page(wanted, _LOG_LINES, lambda line: len(line["message"]))
    return render(
        "execution",
        execution=_with_cause(call, shown),
        events=[event for event in shown["events"] if call.actor.sees(event["asset"]["namespace"])],
        logs=logs,
        task=task,
        more=last and _link(**{"task": task, "from": last["seq"] + 1}),
    )


async def style(call: Call) -> web.Response:
    return web.Response(body=(files("assetd.web") / "templates/style.css").read_bytes(), content_type="text/css")


async def _executions(
    call: Call, flow: str | None, state: State | None, before: int, size: int
) -> tuple[list[Json], Json | None]:
    rows = newest(call.runtime.db, flow=flow, state=state, before=before)
    listed = (
        _with_cause(call, history.describe(row)) | {"seq": row.seq, "trigger": None, "inputs": None}
        async for row in rows
        if call.actor.sees(row.namespace)
    )
    return await _page(listed, size)


def _with_cause(call: Call, execution: Json) -> Json:
    asset = (execution["trigger"] or {}).get("asset")
    hidden = asset and not call.actor.sees(asset["namespace"])
    if call.actor.scope is not None and (execution["error"] or "").startswith("stopped a loop"):
        execution["error"] = "stopped a loop"  # The message names the flows and assets of any namespace.
    return execution | {"startedBy": execution["triggerId"] if hidden else history.started_by(execution)}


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
    Route("GET", "/assets", assets),
    Route("GET", "/assets/{id}", asset),
    Route("GET", "/executions", executions),
    Route("GET", "/executions/{id}", execution),
    Route("GET", "/style.css", style, public=True),
]
