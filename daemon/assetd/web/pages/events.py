"""An asset's history, and the page of one event."""

from aiohttp import web

from assetd.app import assets, events
from assetd.app.events import SORTS, EventOutcomeJson
from assetd.app.executions import NEWEST
from assetd.model.errors import BadInput, NotFound
from assetd.model.events import Sort
from assetd.web.pages.paging import PAGE, Page
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route


async def history_page(call: Call, id: str, only: list[Sort], size: int) -> Page[EventOutcomeJson]:
    found = await call(events.latest, id, only=only, before=call.number("before", NEWEST), limit=size + 1)
    return Page(found[:size], found[size - 1] if found[size:] else None)


async def history(call: Call, id: str) -> web.Response:
    only = [sort for sort in SORTS if sort == call.text("only")]
    if call.text("only") and not only:
        raise BadInput(f"only must be one of {', '.join(SORTS)}")
    found = await call(assets.find, id)
    page = await history_page(call, found["id"], only, PAGE)
    return await show(call, "history", asset=found, only=call.text("only"), history=page, is_older=call.text("before"))


async def event(call: Call, position: str) -> web.Response:
    if not (position.isascii() and position.isdigit() and len(position) < 19):
        raise NotFound(f"there is no event {position:.80}. An event goes by its position, which is a number")
    return await show(call, "event", event=await call(events.show, int(position)))


ROUTES = [Route("GET", "/assets/{id}/history", history), Route("GET", "/events/{position}", event)]
