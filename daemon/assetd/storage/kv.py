"""The KV store."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from assetd.model.values import dumps
from assetd.storage.queries import Queries

_SELECT = "SELECT namespace, key, value, updated FROM assetd.kv"


class Entry(NamedTuple):
    namespace: str
    key: str
    value: Any
    updated: datetime


async def get(db: Queries, namespace: str, key: str) -> Entry | None:
    return await db.record(
        Entry, f"{_SELECT} WHERE namespace = $namespace AND key = $key", namespace=namespace, key=key
    )


async def nearest(db: Queries, namespaces: Sequence[str], key: str) -> Entry | None:
    """The key in the innermost of these namespaces that has it."""
    sql = (
        f"{_SELECT} WHERE namespace = ANY ($namespaces::text[]) AND key = $key ORDER BY length(namespace) DESC LIMIT 1"
    )
    return await db.record(Entry, sql, namespaces=namespaces, key=key)


async def entries(db: Queries, namespace: str | None, limit: int | None) -> list[Entry]:
    """The keys of a namespace, or of all, in order."""
    sql = f"{_SELECT} WHERE $namespace::text IS NULL OR namespace = $namespace ORDER BY namespace, key LIMIT $limit"
    return await db.records(Entry, sql, namespace=namespace, limit=limit)


async def put(db: Queries, namespace: str, key: str, value: Any) -> None:
    sql = """
        INSERT INTO assetd.kv (namespace, key, value) VALUES ($namespace, $key, $value::text::jsonb)
        ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value, updated = now()
    """
    await db.fetch(sql, namespace=namespace, key=key, value=dumps(value))


async def add(db: Queries, namespace: str, key: str, value: Any) -> bool:
    """Stores a value unless the key exists, and says whether it did so."""
    sql = """
        INSERT INTO assetd.kv (namespace, key, value) VALUES ($namespace, $key, $value::text::jsonb)
        ON CONFLICT DO NOTHING RETURNING key
    """
    return bool(await db.fetch(sql, namespace=namespace, key=key, value=dumps(value)))


async def delete(db: Queries, namespace: str, key: str) -> bool:
    """Deletes a key, and says whether it was there."""
    sql = "DELETE FROM assetd.kv WHERE namespace = $namespace AND key = $key RETURNING key"
    return bool(await db.fetch(sql, namespace=namespace, key=key))
