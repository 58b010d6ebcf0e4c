"""Reads the catalog's assets, and the links between them. `changes` writes them."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.model.assets import Asset, Lock, StoredAsset
from assetd.storage.connection import Row
from assetd.storage.queries import Queries, Transaction

MANY = 4000
"""Work on more assets than this would hold up the event loop."""


class Neighbour(NamedTuple):
    """A flow that links the asset `asset_id` to `other`, and what a graph shows of that one."""

    asset_id: str
    namespace: str
    flow_id: str
    other: str | None
    """None if the flow links to no asset, or to one that is deleted. So are the fields below."""
    other_namespace: str | None
    other_type: str | None
    other_updated: datetime | None
    other_failed: datetime | None


async def find(db: Queries, asset_id: str) -> StoredAsset | None:
    """The asset, with its lock unless that has run out."""
    sql = """
        SELECT body, failed, CASE WHEN lock_until > now() THEN lock_owner END AS lock_owner, lock_until, lock_ttl
        FROM assetd.assets WHERE id = $id
    """
    row = await db.row(sql, id=asset_id)
    return _stored(row) if row else None


async def load(tx: Transaction, ids: Collection[str], most_bytes: int) -> dict[str, StoredAsset] | None:
    """Those of these assets that exist, by id. None if together they are too large."""
    sql = """
        SELECT CASE WHEN sum(size) OVER () <= $most_bytes THEN body END AS body,
            failed, lock_owner, lock_until, lock_ttl
        FROM assetd.assets WHERE id = ANY ($ids::text[])
    """
    rows = await tx.fetch(sql, ids=ids, most_bytes=most_bytes)
    if rows and rows[0]["body"] is None:
        return None

    def by_id() -> dict[str, StoredAsset]:
        shared: dict[str | None, str | None] = {}
        for row in rows if len(rows) > MANY else ():  # Small assets are mostly the same few texts.
            for name in ("namespace", "type", "created", "updated", "tenantId"):
                row["body"][name] = shared.setdefault(row["body"][name], row["body"][name])
        return {row["body"]["id"]: _stored(row) for row in rows}

    return await tx.in_thread(by_id) if len(rows) > MANY else by_id()


def _stored(row: Row) -> StoredAsset:
    lock = Lock(row["lock_owner"], row["lock_until"], row["lock_ttl"]) if row["lock_owner"] else None
    return StoredAsset(row["body"], lock, row["failed"])


async def sizes(db: Queries, ids: Collection[str]) -> dict[str, int]:
    """The bytes of each asset's JSON."""
    rows = await db.fetch("SELECT id, size FROM assetd.assets WHERE id = ANY ($ids::text[])", ids=ids)
    return {row["id"]: row["size"] for row in rows}


async def page(
    db: Queries,
    *,
    after: str,
    asset_id: str | None,
    namespace: str | None,
    types: Sequence[str],
    updated_by: datetime | None,
) -> list[Asset]:
    """The next 500 assets in id order, or 2 MiB of them. A namespace includes its children."""
    sql = """
        SELECT body FROM (
            SELECT id, body, sum(size) OVER (ORDER BY id) - size AS bytes_before FROM assetd.assets
            WHERE id > $after AND id BETWEEN coalesce($id::text, '') AND coalesce($id, '~')
              AND ($namespace::text IS NULL OR namespace = $namespace OR starts_with(namespace, $namespace || '.'))
              AND ($types::text[] IS NULL OR type = ANY ($types))
              AND ($updated_by::timestamptz IS NULL OR updated <= $updated_by)
            ORDER BY id LIMIT 500
        ) page
        WHERE bytes_before < 2097152 ORDER BY id
    """
    return await db.values(
        sql, after=after, id=asset_id, namespace=namespace, types=types or None, updated_by=updated_by
    )


async def neighbours(db: Queries, ids: Sequence[str], *, upstream: bool, limit: int) -> list[Neighbour]:
    """Upstream, the flows that write these assets, with their inputs. Else their readers, with their outputs."""
    sql = """
        SELECT near.asset_id, near.namespace, near.flow_id, other.id AS other, other.namespace AS other_namespace,
            other.type AS other_type, other.updated AS other_updated, other.failed AS other_failed
        FROM unnest($ids::text[]) AS wanted (id),
            LATERAL (SELECT * FROM assetd.links WHERE asset_id = wanted.id AND output = $upstream LIMIT $limit) near
            LEFT JOIN LATERAL (
                SELECT asset_id FROM assetd.links WHERE bundle = near.bundle AND output = NOT $upstream LIMIT $limit
            ) far ON true
            LEFT JOIN LATERAL (
                SELECT id, namespace, type, updated, failed FROM assetd.assets WHERE id = far.asset_id LIMIT 1
            ) other ON true
        LIMIT $limit
    """
    return await db.records(Neighbour, sql, ids=ids, upstream=upstream, limit=limit)
