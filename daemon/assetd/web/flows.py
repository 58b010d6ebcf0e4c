"""Kestra's routes that list flows. Flows are files, so no route takes or gives one's source."""

from aiohttp import web
from typing_extensions import TypedDict

from assetd.app import flows
from assetd.app.flows import FlowJson
from assetd.web.routes import Call, Route
from assetd.web.search import QUERY, Search


class KestraFlowJson(FlowJson):
    deleted: bool
    draft: bool


class FlowPageJson(TypedDict):
    results: list[KestraFlowJson]
    total: int


async def search(call: Call) -> web.StreamResponse:
    """Search the flows, by namespace and id. Of their tasks and triggers, only the ids and types are given."""
    return await Search(call, ("id", "namespace")).answer(await call(flows.current), _describe)


async def of_namespace(call: Call, namespace: str) -> list[KestraFlowJson]:
    """List the flows of one namespace."""
    return [_describe(flow) for flow in await call(flows.current) if flow["namespace"] == namespace]


def _describe(flow: FlowJson) -> KestraFlowJson:
    return {**flow, "deleted": False, "draft": False}


ROUTES = [
    Route("GET", "/api/v1/{tenant}/flows/search", search, gives=FlowPageJson, query=QUERY),
    Route("GET", "/api/v1/{tenant}/flows/{namespace}", of_namespace),
]
