"""The list of assets."""

from aiohttp import web

from assetd.app import assets
from assetd.model.assets import Asset
from assetd.model.values import Json
from assetd.web.pages.paging import PAGE, first_page, query
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route
from assetd.web.search import mentions


async def asset_list(call: Call) -> web.Response:
    words = call.text("q").strip()
    every = call(assets.search, after=call.text("after"))
    found, last = await first_page((_listed(one) async for one in every if mentions(one, words)), PAGE)
    return await show(call, "assets", assets=found, words=words, more=last and query(q=words, after=last["id"]))


def _listed(asset: Asset) -> Json:
    """An asset without the large fields, which a list does not show."""
    return {**asset, "displayName": (asset["displayName"] or "")[:200], "description": None, "metadata": None}


ROUTES = [Route("GET", "/assets", asset_list)]
