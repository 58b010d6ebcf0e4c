"""The partitions that have been written. The head's lock guards them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from assetd.model.batches import batches
from assetd.model.partitions import Span, sort_key
from assetd.model.values import dumps
from assetd.storage.queries import Queries, Transaction


class PartitionWrites(NamedTuple):
    """The positions of the first and the latest write of a partition, and the runs that the latest was part of."""

    first: int
    last: int
    within: Sequence[str]
    root: str | None


class ListedPartition(NamedTuple):
    sort_key: str
    key: str
    created: datetime | None
    updated: datetime | None
    """Both are None if it has only failed, or failed a check."""
    has_failed: bool
    failed_checks: list[str]

    @property
    def state(self) -> Literal["WRITTEN", "FAILED", "CHECK_FAILED"]:
        return "FAILED" if self.has_failed else "CHECK_FAILED" if self.failed_checks else "WRITTEN"


async def store(tx: Transaction, written: Mapping[str, Mapping[str, PartitionWrites]], now: datetime) -> None:
    sql = """
        INSERT INTO assetd.partitions AS kept (asset_id, sort_key, key, first, last, within, root, created, updated)
        SELECT asset_id, sort_key, key, first, last, within::json, root, $now, $now FROM unnest(
            $ids::text[], $sort_keys::text[], $keys::text[], $firsts::bigint[], $lasts::bigint[], $withins::text[],
            $roots::text[]
        ) new (asset_id, sort_key, key, first, last, within, root)
        ON CONFLICT (asset_id, sort_key, key) DO UPDATE SET
            last = excluded.last, within = excluded.within, root = excluded.root, updated = excluded.updated
    """
    rows = (
        (asset_id, sort_key(key), key, one.first, one.last, dumps(one.within), one.root)
        for asset_id, of_asset in written.items()
        for key, one in of_asset.items()
    )
    names = ("ids", "sort_keys", "keys", "firsts", "lasts", "withins", "roots")
    columns = (dict(zip(names, zip(*some, strict=True), strict=True), now=now) for some in batches(rows, 1000))
    await tx.execute_many(sql, columns)


async def move(tx: Transaction, old: str, new: str) -> None:
    sql = """
        WITH moved AS (DELETE FROM assetd.partitions WHERE asset_id = $old RETURNING *)
        INSERT INTO assetd.partitions AS kept (asset_id, sort_key, key, first, last, within, root, created, updated)
        SELECT $new, sort_key, key, first, last, within, root, created, updated FROM moved
        ON CONFLICT (asset_id, sort_key, key) DO UPDATE SET
            first = least(kept.first, excluded.first), last = greatest(kept.last, excluded.last),
            created = least(kept.created, excluded.created), updated = greatest(kept.updated, excluded.updated)
    """
    await tx.fetch(sql, old=old, new=new)


async def page(db: Queries, asset_id: str, after: tuple[str, str], *, before: str = "~") -> list[ListedPartition]:
    """The next 500 partitions that were written or have failed, past a sort key and a key, and before a sort key."""
    sql = """
        SELECT sort_key, key, created, updated, coalesce(has_failed, false) AS has_failed,
            coalesce(failed_checks, '{}') AS failed_checks
        FROM (
            (SELECT sort_key, key, last, created, updated FROM assetd.partitions
                WHERE asset_id = $id AND (sort_key, key) > ($sort_key, $key) AND sort_key < $before
                ORDER BY sort_key, key LIMIT 500)
            UNION ALL
            (SELECT DISTINCT ON (sort_key) sort_key, key, since, NULL, NULL FROM assetd.results r
                WHERE asset_id = $id AND until IS NULL AND failed AND sort_key >= $sort_key AND sort_key < $before
                    AND sort_key > '' AND (sort_key > $sort_key OR $key = '')
                    AND NOT EXISTS (SELECT FROM assetd.partitions WHERE asset_id = $id AND sort_key = r.sort_key)
                ORDER BY sort_key LIMIT 500)
            ORDER BY sort_key, key LIMIT 500
        ) p, LATERAL (
            SELECT bool_or(failed AND name = '') AS has_failed,
                array_agg(name) FILTER (WHERE failed AND name <> '') AS failed_checks
            FROM (
                SELECT DISTINCT ON (name) name, failed FROM unnest(ARRAY[p.sort_key, '']) place, LATERAL (
                    SELECT * FROM assetd.results WHERE asset_id = $id AND until IS NULL AND sort_key = place OFFSET 0
                ) r
                WHERE sort_key <> '' OR name <> '' AND since >= p.last
                ORDER BY name, since DESC, id DESC
            ) latest
        ) r
        ORDER BY sort_key, key
    """
    return await db.records(ListedPartition, sql, id=asset_id, sort_key=after[0], key=after[1], before=before)


async def extents(db: Queries, asset_id: str, ranges: Sequence[Span]) -> list[list[str]]:
    """For each range, less its end: the outermost sort keys in it that were written, and that have failed."""
    within = "asset_id = $id AND sort_key >= low AND sort_key < high"
    ends = (
        f"(SELECT sort_key FROM {rows} {within} ORDER BY sort_key {order} LIMIT 1)"
        for rows in ("assetd.partitions WHERE", "assetd.results WHERE until IS NULL AND failed AND")
        for order in ("ASC", "DESC")
    )
    sql = f"""
        SELECT ARRAY({" UNION ALL ".join(ends)})
        FROM unnest($lows::text[], $highs::text[]) WITH ORDINALITY r (low, high, n) ORDER BY n
    """
    return await db.values(sql, id=asset_id, lows=[low for low, _ in ranges], highs=[high for _, high in ranges])


async def key_back_from(db: Queries, asset_id: str, start: str, count: int) -> str | None:
    """Among the keys that are no periods, the sort key that lies up to `count` before another."""
    earlier = "asset_id = $id AND sort_key > 'K' AND sort_key < $start ORDER BY sort_key DESC LIMIT $count"
    sql = f"""
        SELECT min(sort_key) FROM (
            (SELECT sort_key FROM assetd.partitions WHERE {earlier})
            UNION (SELECT sort_key FROM assetd.results WHERE until IS NULL AND failed AND {earlier})
            ORDER BY sort_key DESC LIMIT $count
        ) page
    """
    found: str | None = await db.value(sql, id=asset_id, start=start, count=count)
    return found


async def keys_between(db: Queries, asset_ids: Sequence[str], first: str, last: str, limit: int | None) -> list[str]:
    """The keys of these assets that lie between two texts, in their order."""
    sql = """
        SELECT DISTINCT key FROM assetd.partitions WHERE asset_id = ANY ($ids::text[]) AND key BETWEEN $first AND $last
        ORDER BY key LIMIT $limit
    """
    return await db.values(sql, ids=asset_ids, first=first, last=last, limit=limit)
