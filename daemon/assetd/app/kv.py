"""Reading and writing the KV store. Its values may be anything, so even reading them takes `operate`."""

from typing import Any

from typing_extensions import TypedDict

from assetd.app.actions import Amount, Key, action
from assetd.model.actors import Actor
from assetd.model.errors import Forbidden, NotFound
from assetd.model.fields import Name, Namespace
from assetd.model.times import iso
from assetd.model.values import check
from assetd.runtime import Runtime
from assetd.storage import kv


class EntryJson(TypedDict):
    namespace: str
    key: str
    value: Any
    updated: str


@action("operate", only_reads=True)
async def entries(
    runtime: Runtime, actor: Actor, namespace: Key | None = None, *, limit: Amount | None = None
) -> list[EntryJson]:
    """List the keys of a namespace, or of all."""
    found = await kv.entries(runtime.db, namespace, limit if actor.scope is None else None)
    return [_describe(entry) for entry in found if actor.sees(entry.namespace)][:limit]


@action("operate", only_reads=True)
async def get(runtime: Runtime, actor: Actor, namespace: Namespace, key: Name) -> EntryJson:
    """Show a key with its value."""
    if actor.sees(namespace) and (entry := await kv.get(runtime.db, namespace, key)):
        return _describe(entry)
    raise _no_such_key(namespace, key)


@action("operate")
async def put(runtime: Runtime, actor: Actor, namespace: Namespace, key: Name, value: Any) -> None:
    """Store a value."""
    if not actor.sees(namespace):
        raise Forbidden(f"this token may not change the keys of {namespace}")
    await kv.put(runtime.db, namespace, key, check(value, 100))


@action("operate")
async def delete(runtime: Runtime, actor: Actor, namespace: Namespace, key: Name) -> None:
    """Delete a key."""
    if not (actor.sees(namespace) and await kv.delete(runtime.db, namespace, key)):
        raise _no_such_key(namespace, key)


def _no_such_key(namespace: str, key: str) -> NotFound:
    return NotFound(f"{namespace} has no key {key!r}")


def _describe(entry: kv.Entry) -> EntryJson:
    return EntryJson(namespace=entry.namespace, key=entry.key, value=entry.value, updated=iso(entry.updated))
