"""The runs that other tools report over OpenLineage. The head's lock guards them."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from assetd.model.executions import ExecutionStatus
from assetd.model.values import Json, dumps
from assetd.storage.assets import MANY
from assetd.storage.names import resolved
from assetd.storage.queries import Queries, Transaction


class StoredRun(NamedTuple):
    key: UUID
    size: int
    state: str
    """All that the run's events have said so far, as JSON."""


class RunToStore(NamedTuple):
    key: UUID
    state: str
    run_id: str | None = None
    parent_id: str | None = None
    started: datetime | None = None
    namespace: str | None = None
    flow_id: str | None = None


class Sibling(NamedTuple):
    """An output of a finished run that has a parent."""

    parent: UUID
    asset_id: str
    run: UUID
    started: datetime
    ended: datetime
    sources: Json | None
    """For an ephemeral dbt model: its own inputs, which stand in for it."""
    partitions: list[str] | None = None


async def runs(tx: Transaction, keys: Collection[UUID], most_bytes: int) -> list[StoredRun] | None:
    """Those of these runs that are stored. None if together, and without the largest, they pass `most_bytes`."""
    sql = """
        SELECT key, size,
            CASE WHEN sum(size) OVER () - max(size) OVER () <= $most_bytes THEN state::text END AS state
        FROM (
            SELECT *, octet_length(state::text) AS size FROM assetd.openlineage_runs WHERE key = ANY ($keys::uuid[])
        ) runs
    """
    found = await tx.records(StoredRun, sql, keys=keys, most_bytes=most_bytes)
    return None if found and found[0].state is None else found


async def siblings(tx: Transaction, wanted: Collection[tuple[UUID, str]]) -> list[Sibling]:
    """For each parent run and name of an asset, the last 100 children that wrote that asset."""
    sql = f"""
        SELECT o.* FROM (
            SELECT DISTINCT parent, unnest(ARRAY[w.key, {resolved("w.key")}]) AS asset_id
            FROM unnest($parents::uuid[], $asset_ids::text[]) AS w (parent, key)
        ) wanted, LATERAL (
            SELECT parent, asset_id, run, started, ended, sources, partitions FROM assetd.openlineage_outputs
            WHERE parent = wanted.parent AND asset_id = wanted.asset_id ORDER BY ended DESC LIMIT 100
        ) o
    """
    return await tx.records(Sibling, sql, parents=[one for one, _ in wanted], asset_ids=[one for _, one in wanted])


async def forget_outputs(tx: Transaction, runs: Collection[UUID]) -> None:
    await tx.fetch("DELETE FROM assetd.openlineage_outputs WHERE run = ANY ($runs::uuid[])", runs=runs)


async def store(
    tx: Transaction, *, runs: Sequence[RunToStore], parents: Mapping[UUID, UUID], siblings: Sequence[Sibling]
) -> None:
    """Stores the runs' states, and the outputs of finished children.

    A lineage event names its parent run otherwise than that run's key does. `parents` leads from the one to the
    other, and each is stored as a row {"run": key}.
    """
    sql = """
        WITH runs AS (
            INSERT INTO assetd.openlineage_runs (key, state, run_id, parent_id, started, flow)
            SELECT key, state::json, run_id, parent_id, started, assetd.flow_hash(namespace, flow_id) FROM unnest(
                $keys::uuid[], $states::text[], $run_ids::text[], $parent_ids::text[], $starts::timestamptz[],
                $namespaces::text[], $flow_ids::text[]
            ) new (key, state, run_id, parent_id, started, namespace, flow_id)
            ON CONFLICT (key) DO UPDATE SET
                state = excluded.state, run_id = excluded.run_id, parent_id = excluded.parent_id,
                started = excluded.started, flow = excluded.flow, updated = now()
        )
        INSERT INTO assetd.openlineage_outputs
        SELECT parent, asset_id, run, started, ended, sources::json, partitions::json
        FROM unnest(
            $parent::uuid[], $asset_id::text[], $run::uuid[], $started::timestamptz[], $ended::timestamptz[],
            $sources::text[], $partitions::text[]
        ) AS new (parent, asset_id, run, started, ended, sources, partitions)
    """

    def encode_sources() -> list[str | None]:
        return [None if one.sources is None else dumps(one.sources) for one in siblings]

    is_long = sum(len(one.sources or ()) for one in siblings) > MANY
    rows = [*runs, *(RunToStore(key, dumps({"run": str(run)})) for key, run in parents.items())]
    await tx.fetch(
        sql,
        keys=[one.key for one in rows],
        states=[one.state for one in rows],
        run_ids=[one.run_id for one in rows],
        parent_ids=[one.parent_id for one in rows],
        starts=[one.started for one in rows],
        namespaces=[one.namespace for one in rows],
        flow_ids=[one.flow_id for one in rows],
        parent=[one.parent for one in siblings],
        asset_id=[one.asset_id for one in siblings],
        run=[one.run for one in siblings],
        started=[one.started for one in siblings],
        ended=[one.ended for one in siblings],
        partitions=[dumps(one.partitions) if one.partitions else None for one in siblings],
        sources=await tx.in_thread(encode_sources) if is_long else encode_sources(),
    )


async def parent_statuses(db: Queries, keys: Sequence[UUID]) -> dict[UUID, ExecutionStatus]:
    """How the parent runs stand that `store` was given under these keys."""
    sql = """
        SELECT pointer.key, coalesce(run.state, 'RUNNING') AS state, run.started, run.ended
        FROM assetd.openlineage_runs pointer, LATERAL (
            SELECT fields.* FROM assetd.openlineage_runs stored,
                json_to_record(stored.state) AS fields (state text, started timestamptz, ended timestamptz)
            WHERE stored.key = (pointer.state ->> 'run')::uuid LIMIT 1
        ) run
        WHERE pointer.key = ANY ($keys::uuid[])
    """
    rows = await db.fetch(sql, keys=keys)
    return {row["key"]: ExecutionStatus(row["state"], row["started"], row["ended"]) for row in rows}
