"""The list of assets."""

from aiohttp import web

from assetd.app import assets, lineage
from assetd.web.pages.paging import PAGE, first_page, query
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route

_LONGEST_NOTE = 200


async def asset_list(call: Call) -> web.Response:
    words, after = call.text("q").strip(), call.text("after")
    every = call(assets.search, words=words, after=after)
    noted = ((one["id"], (one["displayName"] or one["description"] or "")[:_LONGEST_NOTE]) async for one in every)
    found, last = await first_page(noted, PAGE)
    return await show(
        call,
        "assets",
        assets=found,
        nodes=await call(lineage.nodes, [id for id, _ in found]),
        words=words,
        after=after,
        more=last and query(q=words, after=last[0]),
    )


ROUTES = [Route("GET", "/assets", asset_list)]
