"""How some assets and flows stand, as a graph or a list shows them."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from assetd.storage.queries import Queries


class AssetNode(NamedTuple):
    id: str
    type: str | None
    """None if the asset does not exist."""
    namespace: str | None
    dataset_namespace: str | None
    written: datetime | None
    failed: datetime | None
    failed_in: str | None
    """For an asset that does not exist: the namespace of the run that failed to create it."""


async def assets(db: Queries, ids: Collection[str]) -> list[AssetNode]:
    sql = """
        SELECT w.id, type, namespace, written, coalesce(a.failed, first_run.time) AS failed, failed_in, (
            SELECT dataset[1] FROM assetd.names WHERE asset_id = w.id AND dataset IS NOT NULL ORDER BY seq LIMIT 1
        ) AS dataset_namespace
        FROM unnest($ids::text[]) w (id)
            LEFT JOIN LATERAL (
                SELECT type, namespace, failed, CASE WHEN writes IS NOT NULL THEN updated END AS written
                FROM assetd.assets WHERE id = w.id LIMIT 1
            ) a ON true
            LEFT JOIN LATERAL (
                SELECT time, run ->> 0 AS failed_in FROM assetd.results
                WHERE a.type IS NULL AND asset_id = w.id AND until IS NULL AND name = '' AND failed LIMIT 1
            ) first_run ON true
    """
    return await db.records(AssetNode, sql, ids=ids)


async def flow_failures(db: Queries, flows: Collection[tuple[str, str]]) -> list[datetime | None]:
    """For each namespace and flow id, when its last execution or the last run of one of its outside jobs failed."""
    sql = """
        SELECT greatest(
            (
                SELECT max((failure::json ->> 0)::timestamptz) FILTER (WHERE failure <> '[]') FROM assetd.jobs
                WHERE flow = assetd.flow_hash(w.namespace, w.flow_id)
            ), (
                SELECT CASE WHEN state = 'FAILED' THEN ended END FROM (
                    SELECT flow, seq, state, ended FROM assetd.executions
                    WHERE flow = ANY (ARRAY[w.namespace || '.' || w.flow_id]) ORDER BY flow DESC, seq DESC LIMIT 1000
                ) latest
                WHERE state IN ('SUCCESS', 'WARNING', 'FAILED') ORDER BY flow DESC, seq DESC LIMIT 1
            )
        )
        FROM unnest($namespaces::text[], $ids::text[]) WITH ORDINALITY w (namespace, flow_id) ORDER BY ordinality
    """
    return await db.values(sql, namespaces=[namespace for namespace, _ in flows], ids=[id for _, id in flows])
