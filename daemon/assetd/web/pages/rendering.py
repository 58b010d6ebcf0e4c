"""Turns a template into a response."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from aiohttp import web
from markupsafe import Markup, escape

from assetd.app import lineage
from assetd.formats.terminal import plain
from assetd.model.values import Json, as_text, counted, printable
from assetd.web.access import ACTOR, IS_SIGNED_IN
from assetd.web.pages import drawing, links
from assetd.web.routes import Call

if TYPE_CHECKING:
    import jinja2

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def show(call: Call, page: str, http_status: int = 200, /, **values: Any) -> web.Response:
    """Renders a page for its reader, and looks up the labels of all its assets at once."""
    text = _text(call.request, page, now=call.runtime.db.now(), **values)
    if ids := {unquote(id) for id in links.UNLABELLED.findall(text)}:
        nodes = await call(lineage.nodes, sorted(ids))
        text = links.UNLABELLED.sub(lambda found: escape(printable(nodes[unquote(found[1])]["label"])), text)
    return _response(text, http_status)


def show_plain(request: web.Request, page: str, http_status: int, /, **values: Any) -> web.Response:
    """Renders a page that needs no database."""
    return _response(_text(request, page, **values), http_status)


def see_other(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


def _text(request: web.Request, page: str, /, **values: Any) -> str:
    actor = request.get(ACTOR)
    reader = {
        "actor": actor,
        "may_operate": bool(actor and actor.access == "operate"),
        "is_signed_in": request.get(IS_SIGNED_IN, False),
        "here": request.raw_path,
    }
    return _templates().get_template(f"{page}.html").render(**reader, **values)


def _response(text: str, status: int) -> web.Response:
    return web.Response(text=text, status=status, content_type="text/html", headers=_HEADERS)


@cache
def _templates() -> "jinja2.Environment":
    import jinja2  # A daemon whose pages nobody opens is spared its memory.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("assetd.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "url": links.url,
        "label": links.label,
        "asset_link": links.asset_link,
        "flow_link": links.flow_link,
        "execution_link": links.execution_link,
        "run_url": links.run_url,
        "group_link": links.group_link,
        "HEIGHT": drawing.HEIGHT,
    }
    environment.filters |= {
        "text": lambda value: printable(as_text(value)),
        "sentence": _sentence,
        "plain": plain,
        "linked": links.linked,
        "plain_times": lambda text: re.sub(r"\b(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)Z", r"\1 \2", text),
        "counted": counted,
        "lasted": _lasted,
        "span": _span,
        "since": lambda time, now: _span((now - datetime.fromisoformat(time)).total_seconds(), roughly=True),
        "headed": _headed,
    }
    return environment


def _sentence(text: str, names: Iterable[str | None] = ()) -> str:
    """The text with a full stop, and a capital unless it begins with one of these names."""
    first = text[:1] if text.startswith((*filter(None, names),)) else text[:1].upper()
    return first + text[1:] + "." * (not text.endswith((".", "?", "!")))


def _lasted(run: Json) -> str:
    if not (run["startDate"] and run["endDate"]):
        return ""
    return _span((datetime.fromisoformat(run["endDate"]) - datetime.fromisoformat(run["startDate"])).total_seconds())


def _span(seconds: float, *, roughly: bool = False) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    if roughly:
        return f"{max(seconds, 0):.0f} s"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f} ms"


def _headed(cells: Markup, headings: list[str]) -> Markup:
    """Gives each cell of a row its column's heading, which a narrow screen shows beside it."""
    remaining = iter(headings)
    return Markup(re.sub(r"<td\b", lambda _: f'<td data-heading="{escape(next(remaining))}"', str(cells)))
