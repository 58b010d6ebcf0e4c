"""Kestra's routes for the KV store."""

from typing import Annotated, Any, Literal

from aiohttp import web
from pydantic import Field
from typing_extensions import TypeAliasType, TypedDict

from assetd.app import kv
from assetd.app.kv import EntryJson
from assetd.model.errors import BadInput, NotFound
from assetd.model.reports import check_size
from assetd.model.values import json_or_text
from assetd.web.routes import Call, Route
from assetd.web.search import QUERY, Search

Kind = Literal["STRING", "NUMBER", "BOOLEAN", "JSON"]
KvBody = TypeAliasType("KvBody", Annotated[Any, Field(description="JSON, or else any text.")])

_KINDS: dict[type, Kind] = {str: "STRING", int: "NUMBER", float: "NUMBER", bool: "BOOLEAN"}


class ValueJson(TypedDict):
    type: Kind
    value: Any
    updated: str


class KeyJson(TypedDict):
    namespace: str
    key: str
    updateDate: str


class KeyPageJson(TypedDict):
    results: list[KeyJson]
    total: int


async def search(call: Call) -> web.StreamResponse:
    """Search the keys, by namespace and key."""
    query = Search(call, ("namespace", "key"))
    return await query.answer(await call(kv.entries, query.equal.get("namespace")), _describe)


async def get(call: Call, namespace: str, key: str) -> ValueJson:
    """Give a key's value."""
    entry = await call(kv.get, namespace, key)
    return ValueJson(type=_KINDS.get(type(entry["value"]), "JSON"), value=entry["value"], updated=entry["updated"])


async def put(call: Call, namespace: str, key: str) -> None:
    """Store the body as a key's value."""
    if "ttl" in call.request.headers:
        raise BadInput("the header ttl cannot be honoured: keys do not expire. Leave it out")
    check_size(len(call.body), call.runtime.config.limits)
    try:
        value = json_or_text(call.body.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadInput("the body is not UTF-8 text") from None
    await call.uninterrupted(lambda: call(kv.put, namespace, key, value))


async def delete(call: Call, namespace: str, key: str) -> bool:
    """Delete a key, and say whether it was there."""
    try:
        await call.uninterrupted(lambda: call(kv.delete, namespace, key))
    except NotFound:
        if not call.actor.sees(namespace):
            raise
        return False
    return True


def _describe(entry: EntryJson) -> KeyJson:
    return KeyJson(namespace=entry["namespace"], key=entry["key"], updateDate=entry["updated"])


_KEY = "/api/v1/{tenant}/namespaces/{namespace}/kv/{key}"
ROUTES = [
    Route("GET", "/api/v1/{tenant}/kv", search, gives=KeyPageJson, query=QUERY, needs="operate"),
    Route("GET", _KEY, get, needs="operate"),
    Route("PUT", _KEY, put, takes=KvBody, needs="operate", takes_forms=True),
    Route("DELETE", _KEY, delete, needs="operate"),
]
