"""The other names of assets. The head's lock guards them."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.model.names import Dataset, OtherName
from assetd.model.values import dumps
from assetd.storage.connection import Connection
from assetd.storage.queries import Queries, Transaction


class SharedName(NamedTuple):
    """A dataset that the asset `asset_id` turned out to be, and whose name leads to the asset `owner`."""

    dataset: Dataset
    asset_id: str
    owner: str


def resolved(key: str) -> str:
    """SQL for the id that a key leads to, which is the key itself unless it is another name."""
    return f"coalesce((SELECT asset_id FROM assetd.names WHERE key = {key}), {key})"


def known_as(asset_id: str) -> str:
    """SQL for an array of an id and all the keys that lead to it."""
    return f"({asset_id} || ARRAY(SELECT key FROM assetd.names WHERE asset_id = {asset_id} AND key <> {asset_id}))"


async def resolve(db: Queries, key: str) -> str:
    return str(await db.value(f"SELECT {resolved('$key::text')}", key=key))


async def of_asset(db: Queries, asset_id: str) -> list[OtherName]:
    """An asset's other names, oldest first."""
    sql = "SELECT key, asset_id, dataset, is_alias FROM assetd.names WHERE asset_id = $id ORDER BY seq"
    return [OtherName.stored(*row) for row in await db.fetch(sql, id=asset_id)]


async def counts(db: Queries, asset_ids: Collection[str]) -> dict[str, int]:
    sql = "SELECT asset_id, count(*) FROM assetd.names WHERE asset_id = ANY ($ids::text[]) GROUP BY asset_id"
    return {row["asset_id"]: row["count"] for row in await db.fetch(sql, ids=asset_ids)}


async def store(tx: Transaction, given: Sequence[OtherName], shared: Sequence[OtherName]) -> None:
    """Adds names, or takes them from deleted assets. The id of a deleted asset brings that one's names along."""
    sql = """
        WITH new AS (
            SELECT * FROM json_populate_recordset(NULL::assetd.names, $given) WITH ORDINALITY
        ), added AS (
            INSERT INTO assetd.names (key, asset_id, dataset, is_alias)
            SELECT key, asset_id, dataset, is_alias FROM new ORDER BY ordinality
            ON CONFLICT (key) DO UPDATE SET
                asset_id = excluded.asset_id, dataset = excluded.dataset, is_alias = excluded.is_alias
        )
        INSERT INTO assetd.shared_names
        SELECT * FROM json_populate_recordset(NULL::assetd.shared_names, $shared) ON CONFLICT DO NOTHING
    """
    await tx.fetch(sql, given=_rows(given), shared=_rows(shared))
    if moved := [one for one in given if one.key != one.asset_id]:
        sql = """
            UPDATE assetd.names n SET asset_id = new.asset_id
            FROM unnest($keys::text[], $ids::text[]) AS new (key, asset_id)
            WHERE n.asset_id = ANY ($keys) AND n.asset_id = new.key
        """
        await tx.fetch(sql, keys=[one.key for one in moved], ids=[one.asset_id for one in moved])


def _rows(names: Sequence[OtherName]) -> list[dict[str, object]]:
    return [one._asdict() | {"dataset": one.dataset and [*one.dataset]} for one in names]


async def remove(tx: Transaction, keys: Collection[str], of_assets: Collection[str] = ()) -> None:
    sql = "DELETE FROM assetd.names WHERE key = ANY ($keys::text[]) OR asset_id = ANY ($ids::text[])"
    await tx.fetch(sql, keys=keys, ids=of_assets)


async def move_history(tx: Transaction, old: str, new: str) -> None:
    """Gives the asset `new` the events, the links and the names of `old`, which it deletes."""
    sql = """
        WITH events AS (
            UPDATE assetd.asset_events SET asset_id = $new WHERE asset_id = $old
        ), unlinked AS (
            DELETE FROM assetd.links WHERE asset_id = $old AND NOT declared RETURNING *
        ), linked AS (
            INSERT INTO assetd.links AS kept
                (asset_id, output, bundle, namespace, flow_id, task_id, revision, seen, ran)
            SELECT $new, output, bundle, namespace, flow_id, task_id, revision, seen, ran FROM unlinked
            ON CONFLICT (asset_id, output, bundle, task_id) DO UPDATE SET
                revision = greatest(kept.revision, excluded.revision), seen = greatest(kept.seen, excluded.seen),
                ran = greatest(kept.ran, excluded.ran)
        ), rewritten AS (
            DELETE FROM assetd.rewrites WHERE asset_id = $old RETURNING *
        ), rewrites AS (
            INSERT INTO assetd.rewrites AS kept SELECT $new, flow, task_id, ran, seen FROM rewritten
            ON CONFLICT (asset_id, flow, task_id) DO UPDATE SET ran = excluded.ran, seen = excluded.seen
                WHERE excluded.ran > kept.ran
        ), shared AS (
            DELETE FROM assetd.shared_names WHERE asset_id = $old RETURNING *
        ), still_shared AS (
            INSERT INTO assetd.shared_names SELECT $new, key, dataset FROM shared ON CONFLICT DO NOTHING
        ), names AS (
            UPDATE assetd.names SET asset_id = $new WHERE asset_id = $old
        )
        DELETE FROM assetd.assets WHERE id = $old
    """
    await tx.fetch(sql, old=old, new=new)


async def shared(db: Queries, limit: int) -> list[SharedName]:
    """The pairs of assets that share a name, each pair once."""
    sql = f"""
        SELECT DISTINCT ON (least(asset_id, owner), greatest(asset_id, owner)) dataset, asset_id, owner
        FROM assetd.shared_names s, LATERAL (SELECT {resolved("s.key")} AS owner) o
        WHERE owner <> asset_id AND EXISTS (SELECT FROM assetd.assets WHERE id = owner)
        ORDER BY least(asset_id, owner), greatest(asset_id, owner), key LIMIT $limit
    """
    return [SharedName(Dataset(*dataset), *ids) for dataset, *ids in await db.fetch(sql, limit=limit)]


async def delete_orphans(db: Queries, before: datetime) -> None:
    """Forgets the names of the assets that were deleted before a time, and have not come back."""
    sql = """
        WITH old AS (
            SELECT key, EXISTS (SELECT FROM assetd.assets WHERE id = asset_id) AS is_back
            FROM assetd.names WHERE orphaned < $before LIMIT 10000
        ), kept AS (
            UPDATE assetd.names SET orphaned = NULL
            WHERE key = ANY (ARRAY(SELECT key FROM old WHERE is_back)) AND orphaned < $before
        )
        DELETE FROM assetd.names WHERE key = ANY (ARRAY(SELECT key FROM old WHERE NOT is_back)) AND orphaned < $before
    """
    await db.fetch(sql, before=before)


async def name_stored_datasets(connection: Connection) -> None:
    """Gives the datasets of schema 1 their canonical keys. Of several assets with one key, the oldest gets it."""
    found = """
        SELECT id, body -> 'metadata' ->> 'openlineage_namespace' AS namespace,
            body -> 'metadata' ->> 'openlineage_name' AS name
        FROM assetd.assets ORDER BY body ->> 'created', id
    """
    add = """
        WITH new AS (
            SELECT * FROM json_populate_recordset(NULL::assetd.names, $1::text::json) WITH ORDINALITY
        ), added AS (
            INSERT INTO assetd.names (key, asset_id, dataset) SELECT key, asset_id, dataset FROM new
            WHERE key = asset_id OR NOT EXISTS (SELECT FROM assetd.assets WHERE id = new.key) ORDER BY ordinality
            ON CONFLICT DO NOTHING RETURNING asset_id
        )
        INSERT INTO assetd.shared_names SELECT asset_id, key, dataset FROM new WHERE asset_id NOT IN (TABLE added)
    """
    await connection.execute(f"DECLARE stored CURSOR FOR {found}")
    while rows := await connection.fetch("FETCH 5000 FROM stored"):
        datasets = {id: Dataset(namespace, name) for id, namespace, name in rows if namespace is not None and name}
        await connection.execute(add, dumps(_rows([OtherName(one.key, id, one) for id, one in datasets.items()])))
    await connection.execute("CLOSE stored")
