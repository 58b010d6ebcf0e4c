"""The links between assets and flows, and whether each still shows how data flows. `changes` writes those of runs."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from assetd.model.links import EarlierReads, Job, Link
from assetd.model.values import dumps
from assetd.storage.names import known_as, resolved
from assetd.storage.queries import Queries, Transaction
from assetd.storage.scopes import in_scope


class Neighbour(NamedTuple):
    """A flow that links the asset `asset_id` to `other`, and what a graph shows of that one."""

    asset_id: str
    namespace: str
    flow_id: str
    task_id: str
    """Empty if the link is of no one task."""
    stale: bool
    other: str | None
    """None if the flow links to no asset."""
    other_type: str | None
    """None, as the fields below are, if the asset is only declared."""
    other_namespace: str | None
    other_updated: datetime | None
    other_failed: datetime | None


class Step(NamedTuple):
    """A flow next to an asset, and the asset on its other side, if any."""

    namespace: str
    flow_id: str
    other: str | None
    has_failed: bool = False
    """The last run that was to write the other asset failed."""


class Watched(NamedTuple):
    """How an asset stands that a trigger names."""

    key: str
    is_deleted: bool
    has_lost_writers: bool
    """Jobs wrote it, and none of them is current."""
    is_replaced: bool
    """Each OpenLineage job that made something from it has turned to other inputs, and it was not written since."""


class Linked(NamedTuple):
    """An asset that a flow reads or writes, by the name that the link has."""

    key: str
    stale: bool


def _of_task(rows: str, link: str) -> str:
    """SQL for those rows that are of a link's task, or for all if it has none. A flow may have thousands of tasks."""
    return f"(SELECT * FROM {rows} AND task_id = {link}.task_id UNION ALL SELECT * FROM {rows} AND {link}.task_id = '')"


def _is_stale(link: str) -> str:
    """SQL that says whether a link is stale because of its flow or its job. `$kept` is `retention.events`.

    The job is not looked up for a link that has no revision, and was seen too lately for any job to have outlived it.
    """
    jobs = _of_task(f"assetd.jobs WHERE flow = assetd.flow_hash({link}.namespace, {link}.flow_id)", link)
    return f"""(
        {link}.revision > 0 AND coalesce((
            SELECT removed OR {link}.revision < revision AND {link}.task_id <> ALL (ARRAY[''] || reporting)
                AND reporting IS NOT NULL
            FROM assetd.flows WHERE key = {link}.namespace || '.' || {link}.flow_id
        ), false)
        OR NOT {link}.declared AND ({link}.revision > 0 OR {link}.seen + $kept::interval < now()) IS TRUE AND (
            SELECT bool_or({link}.revision BETWEEN 1 AND revision - 1 OR seen > {link}.seen + $kept::interval)
            FROM {jobs} j
        ) IS TRUE
    )"""


def _is_rewritten(source: str, target: str) -> str:
    """SQL that says whether a later OpenLineage run of the job wrote the target without reading the source."""
    flow = f"assetd.flow_hash({source}.namespace, {source}.flow_id)"
    rewrites = _of_task(f"assetd.rewrites WHERE asset_id = {target}.asset_id AND flow = {flow}", source)
    return f"""(
        NOT {source}.declared AND (
            SELECT bool_or((ran, seen) > (coalesce({source}.ran, '-infinity'), {source}.seen)) FROM {rewrites} r
        ) IS TRUE
    )"""


def _id_of(link: str) -> str:
    """SQL for the id of a link's asset. Only a flow's file may call that by another name."""
    return f"CASE WHEN {link}.declared THEN {resolved(f'{link}.asset_id')} ELSE {link}.asset_id END"


def _of_asset(asset_id: str, output: bool) -> str:
    """SQL for an asset's links on one side. A flow's file may call it by any of its names."""
    return f"SELECT * FROM assetd.links WHERE asset_id = ANY ({known_as(asset_id)}) AND output = {output}"


async def neighbours(
    db: Queries, ids: Sequence[str], *, upstream: bool, kept: timedelta | None, stale_too: bool, limit: int | None
) -> list[Neighbour]:
    """Upstream, the flows that write these assets, with their inputs. Else their readers, with their outputs."""
    # A writer whose inputs are all stale still writes. A reader whose outputs are all stale no longer reads.
    rewritten = _is_rewritten("l", "near") if upstream else _is_rewritten("near", "l")
    sql = f"""
        SELECT wanted.id AS asset_id, near.namespace, near.flow_id, near.task_id,
            near.stale OR coalesce(far.stale, false) AS stale,
            CASE WHEN far.declared OR other.type IS NOT NULL THEN far.id END AS other, other.type AS other_type,
            other.namespace AS other_namespace, other.updated AS other_updated, other.failed AS other_failed
        FROM unnest($ids::text[]) AS wanted (id),
            LATERAL (
                SELECT * FROM (
                    SELECT *, {_is_stale("l")} AS stale FROM ({_of_asset("wanted.id", upstream)}) l OFFSET 0
                ) l
                WHERE $stale_too OR NOT stale LIMIT $limit
            ) near
            LEFT JOIN LATERAL (
                SELECT * FROM (
                    SELECT {_id_of("l")} AS id, declared, {_is_stale("l")} OR {rewritten} AS stale
                    FROM assetd.links l WHERE bundle = near.bundle AND output = {not upstream} OFFSET 0
                ) l
                WHERE $stale_too OR NOT stale OR {not upstream} LIMIT $limit
            ) far ON true
            LEFT JOIN LATERAL (
                SELECT namespace, type, updated, failed FROM assetd.assets WHERE id = far.id LIMIT 1
            ) other ON true
        WHERE $stale_too OR far.stale IS NOT TRUE LIMIT $limit
    """
    return [*map(Neighbour._make, await db.fetch(sql, ids=ids, kept=kept, stale_too=stale_too, limit=limit))]


async def neighbours_in_order(
    db: Queries,
    asset_id: str,
    *,
    upstream: bool,
    kept: timedelta | None,
    scope: Sequence[str] | None,
    after: Step,
    limit: int,
) -> list[Step]:
    """The current neighbours of an asset that lie within the scope, by flow and then by asset, each once.

    After a flow's assets may come a step to none, whether or not it had any.
    """
    # Only the asset's own links are all read, to sort their flows. The join keeps that order, and stops at the limit.
    rewritten = _is_rewritten("far", "near") if upstream else _is_rewritten("near", "far")
    sql = f"""
        SELECT f.namespace, f.flow_id, step.* FROM (
            SELECT namespace COLLATE "C", flow_id COLLATE "C", array_agg(ctid) AS near_rows FROM assetd.links
            WHERE asset_id = ANY ({known_as("$id::text")}) AND output = {upstream} AND {in_scope("namespace")}
                AND (namespace COLLATE "C", flow_id COLLATE "C") >= ($namespace, $flow_id)
            GROUP BY 1, 2 ORDER BY 1, 2 OFFSET 0
        ) f, LATERAL (
            SELECT DISTINCT ON (place) other.id AS other, other.failed IS NOT NULL AS has_failed
            FROM (
                SELECT place, near_row, far_row FROM unnest(near_rows) near_row, LATERAL (
                    SELECT ctid, {_id_of("l")} FROM assetd.links l
                    WHERE bundle = (SELECT bundle FROM assetd.links WHERE ctid = near_row) AND output = {not upstream}
                    UNION ALL SELECT NULL, '~'
                ) far (far_row, place)
                WHERE (f.namespace, f.flow_id, place) > ($namespace, $flow_id, $other) ORDER BY place OFFSET 0
            ) p
                JOIN LATERAL (SELECT * FROM assetd.links WHERE ctid = near_row LIMIT 1) near ON true
                LEFT JOIN LATERAL (SELECT * FROM assetd.links WHERE ctid = far_row LIMIT 1) far ON true
                LEFT JOIN LATERAL (
                    SELECT place AS id, max(failed) AS failed FROM assetd.assets WHERE id = place
                    HAVING coalesce(bool_or({in_scope("namespace")}), far.declared)
                ) other ON true
            WHERE CASE
                WHEN {_is_stale("near")} THEN false
                WHEN far_row IS NOT NULL THEN other.id IS NOT NULL AND NOT ({_is_stale("far")} OR {rewritten})
                ELSE {upstream} OR (
                    SELECT bool_and({_is_stale("l")} OR {_is_rewritten("near", "l")})
                    FROM (SELECT * FROM assetd.links WHERE bundle = near.bundle AND output LIMIT 100) l
                ) IS NOT TRUE
            END
            ORDER BY place LIMIT $limit
        ) step
        LIMIT $limit
    """
    place = {"namespace": after.namespace, "flow_id": after.flow_id, "other": after.other or "~"}
    return await db.records(Step, sql, id=asset_id, kept=kept, scope=scope, limit=limit, **place)


async def outputs_of(db: Queries, jobs: Collection[Job], kept: timedelta | None) -> list[tuple[Job, str]]:
    """What these jobs write in the current graph. A job with an empty task stands for its whole flow."""
    sql = f"""
        SELECT DISTINCT w.*, {resolved("l.asset_id")}
        FROM unnest($namespaces::text[], $flows::text[], $tasks::text[]) w (namespace, flow_id, task_id), LATERAL (
            SELECT * FROM assetd.links
            WHERE output AND assetd.flow_hash(namespace, flow_id) = assetd.flow_hash(w.namespace, w.flow_id) OFFSET 0
        ) l
        WHERE (w.task_id IN ('', l.task_id) OR l.task_id = '') AND NOT {_is_stale("l")}
    """
    namespaces, flows, tasks = zip(*jobs, strict=True)
    rows = await db.fetch(sql, namespaces=namespaces, flows=flows, tasks=tasks, kept=kept)
    return [(Job(*job), asset_id) for *job, asset_id in rows]


async def of_flow(
    db: Queries,
    namespace: str,
    flow_id: str,
    *,
    output: bool,
    scope: Sequence[str] | None,
    kept: timedelta | None,
    after: str,
    limit: int,
) -> list[Linked]:
    """The next assets in these namespaces that a flow writes, or else reads. It skips from one asset to the next."""
    hashed = "assetd.flow_hash(namespace, flow_id)"
    own = f"SELECT * FROM assetd.links WHERE {hashed} = ANY (ARRAY[w.flow]) AND output = $output"
    its_namespace = f"(SELECT namespace FROM assetd.assets WHERE id = {resolved('w.key')})"
    sql = f"""
        WITH RECURSIVE w (flow, key, is_start) AS (
            SELECT assetd.flow_hash($namespace::text, $flow_id::text), $after::text COLLATE "C", true
            UNION ALL
            SELECT flow, asset_id, false
            FROM w, LATERAL ({own} AND asset_id > w.key ORDER BY {hashed}, asset_id LIMIT 1) l
        )
        SELECT w.key, (
            SELECT bool_and({_is_stale("l")}) AND count(*) < 20
            FROM ({own} AND asset_id = w.key ORDER BY {hashed} LIMIT 20) l
        ) AS stale
        FROM w
        WHERE NOT is_start AND {in_scope(its_namespace)}
        LIMIT $limit
    """
    given = {"namespace": namespace, "flow_id": flow_id, "output": output, "scope": scope, "kept": kept}
    return await db.records(Linked, sql, **given, after=after, limit=limit)


async def declaring_namespaces(db: Queries, asset_id: str) -> list[str]:
    """The namespaces of the flows whose files name an asset."""
    sql = f"""
        SELECT DISTINCT namespace FROM assetd.links l WHERE asset_id = ANY ({known_as("$id::text")}) AND declared
            AND NOT (SELECT removed FROM assetd.flows WHERE key = l.namespace || '.' || l.flow_id)
    """
    return await db.values(sql, id=asset_id)


async def watched(db: Queries, keys: Collection[str], kept: timedelta | None) -> list[Watched]:
    sql = f"""
        SELECT w.key, writers.stale IS TRUE AS has_lost_writers,
            NOT EXISTS (SELECT FROM assetd.assets WHERE id = a.id) AND EXISTS (
                SELECT FROM assetd.asset_events WHERE asset_id = a.id AND kind = 'DELETED'
            ) AS is_deleted,
            CASE WHEN writers.ran IS NOT NULL THEN (
                SELECT bool_and({_is_rewritten("near", "far")}) AND max(near.seen) >= (
                    SELECT updated FROM assetd.assets WHERE id = a.id
                )
                FROM assetd.links near, LATERAL (
                    SELECT * FROM assetd.links WHERE bundle = near.bundle AND output LIMIT 100
                ) far
                WHERE near.asset_id = a.id AND NOT near.output AND near.ran IS NOT NULL AND far.asset_id <> a.id
            ) END IS TRUE AS is_replaced
        FROM unnest($keys::text[]) w (key), LATERAL (SELECT {resolved("w.key")} AS id OFFSET 0) a, LATERAL (
            SELECT bool_and({_is_stale("l")}) AS stale, max(ran) AS ran
            FROM ({_of_asset("a.id", True)} LIMIT 1000) l HAVING count(*) < 1000
        ) writers
    """
    return await db.records(Watched, sql, keys=keys, kept=kept)


async def declare(tx: Transaction, flows: Sequence[tuple[str, str]], links: Sequence[Link]) -> None:
    """Replaces what the files of these flows, each given by its namespace and id, declare."""
    sql = """
        WITH new AS (
            SELECT * FROM unnest(
                $asset_id::text[], $output::boolean[], $bundle::uuid[], $namespace::text[], $flow_id::text[]
            ) new (asset_id, output, bundle, namespace, flow_id)
        ), gone AS (
            DELETE FROM assetd.links WHERE declared
                AND (namespace, flow_id) IN (SELECT * FROM unnest($namespaces::text[], $flow_ids::text[]))
                AND bundle NOT IN (SELECT bundle FROM new)
        )
        INSERT INTO assetd.links (asset_id, output, bundle, namespace, flow_id, revision, declared)
        SELECT *, 1, true FROM new ON CONFLICT DO NOTHING
    """
    await tx.fetch(
        sql,
        namespaces=[namespace for namespace, _ in flows],
        flow_ids=[flow_id for _, flow_id in flows],
        asset_id=[one.asset_id for one in links],
        output=[one.output for one in links],
        bundle=[one.bundle for one in links],
        namespace=[one.job.namespace for one in links],
        flow_id=[one.job.flow_id for one in links],
    )


async def store_rewrites(tx: Transaction, rewrites: Mapping[tuple[str, Job], datetime], now: datetime) -> None:
    sql = """
        INSERT INTO assetd.rewrites AS kept
        SELECT asset_id, assetd.flow_hash(namespace, flow_id), task_id, ran, $now
        FROM unnest($ids::text[], $namespaces::text[], $flows::text[], $tasks::text[], $ran::timestamptz[])
            AS new (asset_id, namespace, flow_id, task_id, ran)
        ON CONFLICT (asset_id, flow, task_id) DO UPDATE SET ran = excluded.ran, seen = excluded.seen
            WHERE excluded.ran >= kept.ran
    """
    ids, namespaces, flows, tasks = zip(*((asset_id, *job) for asset_id, job in rewrites), strict=True)
    await tx.fetch(sql, ids=ids, namespaces=namespaces, flows=flows, tasks=tasks, ran=[*rewrites.values()], now=now)


async def store_earlier_reads(tx: Transaction, reads: Mapping[str, EarlierReads], now: datetime) -> None:
    sql = """
        INSERT INTO assetd.earlier_reads
        SELECT hashtextextended(execution, 0), reads::json, $now
        FROM unnest($executions::text[], $reads::text[]) new (execution, reads)
        ON CONFLICT (execution) DO UPDATE SET reads = excluded.reads, time = excluded.time
    """
    await tx.fetch(sql, executions=[*reads], reads=[dumps([*one]) for one in reads.values()], now=now)
