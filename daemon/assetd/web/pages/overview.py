"""The overview: is anything wrong?"""

from collections import Counter
from typing import get_args

from aiohttp import web

from assetd.app import troubles
from assetd.model.errors import BadInput
from assetd.troubles.findings import Kind
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route

_MOST_OF_A_KIND = 10


async def overview(call: Call) -> web.Response:
    """The newest troubles of each kind, so that no kind pushes out another. With `kind`, all of that one, in full."""
    if (kind := call.text("kind").upper()) and kind not in get_args(Kind):
        raise BadInput(f"kind must be one of {', '.join(get_args(Kind))}")
    found = await call(troubles.current)
    counts: Counter[str] = Counter()
    shown = []
    for one in found["troubles"]:
        counts[one["kind"]] += 1
        if one["kind"] == kind or (not kind and counts[one["kind"]] <= _MOST_OF_A_KIND):
            shown.append(one)
    more = {} if kind else {name: count - _MOST_OF_A_KIND for name, count in counts.items() if count > _MOST_OF_A_KIND}
    return await show(call, "overview", **found, shown=shown, counts=counts, more=more, kind=kind)


ROUTES = [Route("GET", "/", overview)]
