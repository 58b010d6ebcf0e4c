"""Reads the catalog's assets. `changes` writes them."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from assetd.model.assets import Asset, Lock, StoredAsset, Writes
from assetd.model.filters import AssetSearch
from assetd.model.links import EarlierReads
from assetd.model.names import Dataset, OtherName
from assetd.storage.conditions import described, verdict
from assetd.storage.connection import Row
from assetd.storage.head import Head
from assetd.storage.names import known_as, resolved
from assetd.storage.queries import Queries, Transaction

MANY = 4000
"""Work on more assets than this would hold up the event loop."""
MOST_LOOKED_AT = 5000

_PASSES = f"""(
    ($namespace::text IS NULL OR namespace IS NOT NULL
        AND (namespace = $namespace OR $with_children AND starts_with(namespace, $namespace || '.')))
    AND ($type::text IS NULL OR type = $type) AND ($types::text[] IS NULL OR type = ANY ($types))
    AND updated > coalesce($updated_after::timestamptz, '-infinity')
    AND updated <= coalesce($updated_by::timestamptz, 'infinity')
    AND ($has_no_conditions OR {verdict("coalesce(body #> c.key, body #> c.path)")})
)"""
"""Whether an asset passes a search, its `asset_id` aside. It is null where only Python can tell."""


class Loaded(NamedTuple):
    """What a ledger starts from."""

    head: Head
    """Its time is that of a change that is made now, and so later than `last_change`."""
    last_change: datetime | None
    """The head's stored time. None if the session's isolation level would turn a lost race into an error."""
    assets: dict[str, StoredAsset]
    names: dict[str, OtherName]
    orphans: dict[str, str | None]
    """The ids of the deleted ones that have left names, each with its namespace."""
    receipts: set[UUID]
    earlier_reads: dict[str, EarlierReads]
    with_results: set[str]
    """The ids for which a check or a failure stands."""


class Mentioned(NamedTuple):
    """The asset that a key leads to, which may have been deleted, or may never have been written."""

    id: str
    namespace: str | None
    updated: datetime | None
    failed: datetime | None
    is_known: bool
    """It exists, has events, or is declared by a flow."""


class Named(NamedTuple):
    """The asset that a key leads to, with the first dataset that it is known as."""

    id: str
    asset: Asset | None
    dataset: Dataset | None


async def find(db: Queries, key: str) -> StoredAsset | None:
    """The asset that an id or another name leads to, with its lock unless that has run out."""
    sql = f"""
        SELECT body, failed, writes, lock_until, lock_ttl,
            CASE WHEN lock_until > now() THEN lock_owner END AS lock_owner
        FROM assetd.assets WHERE id = {resolved("$key::text")}
    """
    row = await db.row(sql, key=key)
    return _stored(row) if row else None


async def load(
    db: Queries, keys: Collection[str], fingerprints: Sequence[UUID], executions: Collection[str], most_bytes: int
) -> Loaded | None:
    """The assets that these keys lead to, and what else is stored of these reports. None if the assets are too large.

    It is one statement, because each round trip is made under the lock that every writer waits for.
    """
    sql = """
        WITH named AS (SELECT * FROM assetd.names WHERE key = ANY ($keys::text[]))
        SELECT NULL AS body, NULL AS failed, NULL AS writes, NULL AS lock_owner, NULL AS lock_until, NULL AS lock_ttl,
        json_build_array(
            (
                SELECT json_build_array(
                    event, lineage, greatest(time + '1 microsecond', clock_timestamp()),
                    CASE current_setting('transaction_isolation') WHEN 'read committed' THEN time END
                )
                FROM assetd.head WHERE one
            ),
            ARRAY(SELECT json_build_array(key, asset_id, dataset, is_alias) FROM named),
            ARRAY(
                SELECT json_build_array(asset_id, orphaned_in) FROM assetd.names n
                WHERE orphaned IS NOT NULL AND asset_id = ANY ($keys || ARRAY(SELECT asset_id FROM named))
                    AND (SELECT true FROM assetd.assets WHERE id = n.asset_id) IS NULL
            ),
            ARRAY(SELECT fingerprint FROM assetd.receipts WHERE fingerprint = ANY ($fingerprints::uuid[])),
            ARRAY(
                SELECT json_build_array(name, reads) FROM unnest($executions::text[]) name, LATERAL (
                    SELECT reads FROM assetd.earlier_reads WHERE execution = hashtextextended(name, 0) LIMIT 1
                ) r
            ),
            ARRAY(
                SELECT wanted FROM unnest($keys || ARRAY(SELECT asset_id FROM named)) wanted
                WHERE EXISTS (SELECT FROM assetd.results WHERE until IS NULL)
                    AND (SELECT true FROM assetd.results WHERE asset_id = wanted AND until IS NULL LIMIT 1)
            )
        ) AS rest
        UNION ALL
        SELECT CASE WHEN sum(size) OVER () <= $most_bytes THEN body END, failed, writes, lock_owner, lock_until,
            lock_ttl, NULL
        FROM assetd.assets WHERE id = ANY ($keys || ARRAY(SELECT asset_id FROM named))
    """
    found = await db.fetch(sql, keys=keys, fingerprints=fingerprints, executions=executions, most_bytes=most_bytes)
    [(head, names, orphans, receipts, reads, with_results)] = [row["rest"] for row in found if row["rest"]]
    rows = [row for row in found if not row["rest"]]
    if rows and rows[0]["body"] is None:
        return None

    def loaded() -> Loaded:
        shared: dict[str | None, str | None] = {}
        for row in rows if len(rows) > MANY else ():  # Small assets are mostly the same few texts.
            for name in ("namespace", "type", "created", "updated", "tenantId"):
                row["body"][name] = shared.setdefault(row["body"][name], row["body"][name])
        event, lineage, now, last_change = head
        return Loaded(
            Head(event, lineage, datetime.fromisoformat(now).astimezone(UTC)),
            last_change and datetime.fromisoformat(last_change),
            {row["body"]["id"]: _stored(row) for row in rows},
            {one[0]: OtherName.stored(*one) for one in names},
            dict(orphans),
            set(map(UUID, receipts)),
            {execution: EarlierReads(*one) for execution, one in reads},
            set(with_results),
        )

    return await db.in_thread(loaded) if len(rows) > MANY and isinstance(db, Transaction) else loaded()


def _stored(row: Row) -> StoredAsset:
    lock = Lock(row["lock_owner"], row["lock_until"], row["lock_ttl"]) if row["lock_owner"] else None
    return StoredAsset(row["body"], lock, row["failed"], row["writes"] and Writes(*row["writes"]))


async def sizes(db: Queries, keys: Collection[str]) -> dict[str, int]:
    """The bytes of the JSON of the asset that each key leads to."""
    sql = f"SELECT w.key, size FROM unnest($keys::text[]) w (key), assetd.assets WHERE id = {resolved('w.key')}"
    return {row["key"]: row["size"] for row in await db.fetch(sql, keys=keys)}


async def mentioned(db: Queries, keys: Collection[str]) -> dict[str, Mentioned]:
    sql = f"""
        SELECT w.key, r.id, CASE WHEN a.id IS NULL THEN e.namespace ELSE a.namespace END,
            CASE WHEN writes IS NOT NULL THEN updated END, failed,
            coalesce(a.id, e.asset_id) IS NOT NULL OR EXISTS (
                SELECT FROM assetd.links l WHERE asset_id = r.id AND declared
                    AND NOT (SELECT removed FROM assetd.flows WHERE key = l.namespace || '.' || l.flow_id)
            )
        FROM unnest($keys::text[]) w (key), LATERAL (SELECT {resolved("w.key")} AS id OFFSET 0) r
            LEFT JOIN LATERAL (SELECT * FROM assetd.assets WHERE id = r.id LIMIT 1) a ON true
            LEFT JOIN LATERAL (
                SELECT asset_id, asset ->> 'namespace' AS namespace FROM assetd.asset_events
                WHERE a.id IS NULL AND asset_id = ANY (ARRAY[r.id]) ORDER BY asset_id DESC, position DESC LIMIT 1
            ) e ON true
    """
    return {key: Mentioned(*fields) for key, *fields in await db.fetch(sql, keys=keys)} if keys else {}


async def named(db: Queries, keys: Collection[str], *, with_assets: bool) -> dict[str, Named]:
    sql = f"""
        SELECT w.key, a.id, CASE WHEN $with_assets THEN (SELECT body FROM assetd.assets WHERE id = a.id) END,
            (SELECT dataset FROM assetd.names WHERE asset_id = a.id AND dataset IS NOT NULL ORDER BY seq LIMIT 1)
        FROM unnest($keys::text[]) w (key), LATERAL (SELECT {resolved("w.key")} AS id OFFSET 0) a
    """
    rows = await db.fetch(sql, keys=keys, with_assets=with_assets)
    return {key: Named(asset_id, asset, dataset and Dataset(*dataset)) for key, asset_id, asset, dataset in rows}


async def with_names(db: Queries, keys: Collection[str]) -> dict[str, tuple[Asset | None, list[str]]]:
    """For each key, its asset if there is one, and then the id and the other names that it has."""
    sql = f"""
        SELECT w.key, (SELECT body FROM assetd.assets WHERE id = a.id), {known_as("a.id")}
        FROM unnest($keys::text[]) w (key), LATERAL (SELECT {resolved("w.key")} AS id OFFSET 0) a
    """
    return {key: (asset, ids) for key, asset, ids in await db.fetch(sql, keys=keys)}


def _arguments(wanted: AssetSearch) -> dict[str, Any]:
    conditions = described(wanted.metadata_query, "metadata") + described(wanted.where)
    return {
        "namespace": wanted.namespace,
        "with_children": wanted.include_child_namespaces,
        "type": wanted.asset_type,
        "types": wanted.types or None,
        "updated_after": wanted.updated_after,
        "updated_by": wanted.updated_by,
        "conditions": conditions,
        "has_no_conditions": not conditions,
    }


def _among(ids: Sequence[str] | None) -> str:
    """SQL for these assets, or for all. Each makes a statement of its own, and so has its own plan."""
    return "assetd.assets" if ids is None else "(SELECT * FROM assetd.assets WHERE id = ANY ($ids::text[])) among"


async def page(db: Queries, wanted: AssetSearch, ids: Sequence[str] | None, after: str) -> list[Asset]:
    """The next assets in id order that may pass, among these ids if any are given: up to 500, or 2 MiB.

    It looks at only some thousands. The last of these is given even if it fails, so only the last page is empty.
    """
    sql = f"""
        SELECT body FROM (
            SELECT id, body, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
                SELECT id, namespace, type, updated, body, size, row_number() OVER (ORDER BY id) AS place
                FROM {_among(ids)} WHERE id > $after ORDER BY id LIMIT $most
            ) looked_at
            WHERE place = $most OR {_PASSES} IS NOT FALSE ORDER BY id LIMIT 500
        ) page
        WHERE bytes_before < 2097152 ORDER BY id
    """
    return await db.values(sql, **_arguments(wanted), ids=ids, after=after, most=MOST_LOOKED_AT)


async def count(db: Queries, wanted: AssetSearch, ids: Sequence[str] | None) -> int | None:
    """How many assets pass, among these ids if any are given. None says that only Python can tell.

    It judges some thousands at a time, since one statement for a large catalog could run out of time.
    """
    sql = f"""
        SELECT max(id), count(*) FILTER (WHERE passes), bool_or(passes IS NULL) FROM (
            SELECT id, {_PASSES} AS passes FROM {_among(ids)} WHERE id > $after ORDER BY id LIMIT $most
        ) judged
    """
    total, after, arguments = 0, "", _arguments(wanted)
    while after is not None:
        [(after, passed, is_unsure)] = await db.fetch(sql, **arguments, ids=ids, after=after, most=MOST_LOOKED_AT)
        if is_unsure:
            return None
        total += passed
    return total
