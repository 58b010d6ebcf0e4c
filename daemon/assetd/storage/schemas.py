"""The columns of assets, with a row for each change. The head's lock guards them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from assetd.model.links import Job
from assetd.model.schemas import Layout
from assetd.model.values import dumps
from assetd.storage.connection import Row
from assetd.storage.names import resolved
from assetd.storage.queries import Queries, Transaction


class StoredSchema(NamedTuple):
    asset_id: str
    layout: Layout
    written: bool
    """False for a reader's view."""
    since: int
    until: int | None = None
    """It holds for the lineage events from `since` to before `until`."""
    jobs: tuple[Job, ...] = ()
    """Those that have given these sources. How other jobs make the columns is unknown. With none, they hold for all."""


def _schema(row: Row) -> StoredSchema:
    jobs = tuple(Job(*one) for one in row["jobs"])
    return StoredSchema(row["asset_id"], Layout(*row["layout"]), row["written"], row["since"], row["until"], jobs)


async def current(db: Queries, keys: Collection[str]) -> dict[str, StoredSchema]:
    """The present schemas of the assets that these keys lead to, by asset id."""
    sql = f"""
        SELECT * FROM assetd.schemas
        WHERE until IS NULL AND asset_id = ANY (ARRAY(SELECT {resolved("w.key")} FROM unnest($keys::text[]) w (key)))
    """
    return {row["asset_id"]: _schema(row) for row in await db.fetch(sql, keys=keys)}


async def between(db: Queries, asset_ids: Collection[str], first: int, last: int) -> list[StoredSchema]:
    """The schemas that these assets had at any of the lineage positions from `first` to `last`."""
    sql = """
        SELECT * FROM assetd.schemas WHERE asset_id = ANY ($ids::text[]) AND until IS NULL AND since <= $last
        UNION ALL
        SELECT * FROM assetd.schemas WHERE asset_id = ANY ($ids::text[]) AND until > $first AND since <= $last
    """
    return [*map(_schema, await db.fetch(sql, ids=asset_ids, first=first, last=last))]


async def store(tx: Transaction, ended: dict[str, int], new: Sequence[StoredSchema]) -> None:
    """Ends the stored schemas of some assets at these positions, and adds new ones. A reader's view leaves no past."""
    sql = """
        WITH views AS (DELETE FROM assetd.schemas WHERE asset_id = ANY ($ids::text[]) AND until IS NULL AND NOT written)
        UPDATE assetd.schemas s SET until = ended.position FROM unnest($ids, $positions::bigint[]) ended (id, position)
        WHERE s.asset_id = ANY ($ids) AND s.asset_id = ended.id AND s.until IS NULL AND s.written
    """
    await tx.fetch(sql, ids=list(ended), positions=list(ended.values()))
    sql = """
        INSERT INTO assetd.schemas (asset_id, layout, written, since, until, jobs)
        VALUES ($asset_id, $layout::text::json, $written, $since, $until, $jobs::text::json)
    """
    rows = (one._asdict() | {"layout": dumps([*one.layout]), "jobs": dumps([*map(list, one.jobs)])} for one in new)
    await tx.execute_many(sql, rows)


async def delete_past(db: Queries) -> None:
    """Deletes the schemas that had ended before the oldest lineage event."""
    sql = """
        DELETE FROM assetd.schemas WHERE until <= coalesce(
            (SELECT min(position) FROM assetd.lineage_events), (SELECT lineage + 1 FROM assetd.head)
        )
    """
    await db.fetch(sql)
