"""An asset's page: is it up to date, and if not, why?"""

from aiohttp import web

from assetd.app import assets, events, lineage
from assetd.model.graph import Graph
from assetd.web.pages.graph import drawn_graph
from assetd.web.pages.paging import first_page
from assetd.web.pages.rendering import show
from assetd.web.routes import Call, Route


async def asset(call: Call, id: str) -> web.Response:
    near = Graph.of(await call(lineage.graph, id, depth=1, most_nodes=500))
    id = near.root
    usages, _ = await first_page(call(assets.usages, id), 20)
    return await show(
        call,
        "asset",
        asset=near.assets[id],
        upstream=[(near.assets[hop.source], hop) for hop in near.hops if hop.source and hop.target == id],
        downstream=[(near.assets[hop.target], hop) for hop in near.hops if hop.target and hop.source == id],
        drawn=await drawn_graph(call, id),
        events=await call(events.latest, id, limit=30),
        usages=usages,
    )


ROUTES = [Route("GET", "/assets/{id}", asset)]
