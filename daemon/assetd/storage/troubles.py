"""What has failed or waits, for the overview. Each statement reads a bounded number of rows for each cause."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from assetd.model.runs import TaskRunRef
from assetd.model.values import Json
from assetd.storage.queries import Queries
from assetd.storage.scopes import in_scope

Scope = Sequence[str] | None

MOST_COUNTED = 100
MOST_ASSETS = 200
MOST_JOBS = 300
_SHARED = 500
"""How many failed partitions the flows share among them, and how many groups the triggers do."""


class FlowFailure(NamedTuple):
    """The latest failed execution of a flow for one partition, or for none."""

    flow: str
    partition: str
    id: str
    error: str | None
    ended: datetime
    failures: int
    """How many have failed since the last success. It is 0 if one has succeeded since."""
    since: datetime | None
    """When the first of those ended."""
    is_last_read: bool
    """The flow may have more failed partitions."""


class JobFailure(NamedTuple):
    time: datetime
    run: TaskRunRef


class AssetFailure(NamedTuple):
    """The failed checks of an asset, or one flow's failures to write it. The first fields are those of the latest."""

    asset_id: str
    message: str | None
    time: datetime
    run: list[Any]
    total: int
    names: list[str] | None
    keys: list[str]
    run_ids: list[str | None]


class TimedTrigger(NamedTuple):
    flow: str
    id: str
    source: Json
    memo: Json | None


class Firing(NamedTuple):
    flow: str
    trigger_id: str
    tick: datetime
    previous: str
    partition: str | None
    missing: list[str]


class Expiry(NamedTuple):
    """The CANCELLED execution in which a group has ended, as its `expireAfter` passed."""

    flow: str
    partition: str | None
    id: str
    error: str
    ended: datetime


class GroupSample(NamedTuple):
    flow: str
    trigger_id: str
    ids: list[str]
    is_whole: bool


def _distinct(name: str, value: str, rows: str) -> str:
    """SQL for a table of the distinct values among some rows. It hops through an index that starts with them."""
    return f"""{name} (value) AS (
        (SELECT {value} FROM {rows} AND {value} IS NOT NULL ORDER BY {value} LIMIT 1)
        UNION ALL
        SELECT (SELECT {value} FROM {rows} AND {value} > {name}.value ORDER BY {value} LIMIT 1)
        FROM {name} WHERE value IS NOT NULL
    )"""


def _last_success(column: str, flow: str, partition: str, among: str) -> str:
    """SQL for the `seq` or `ended` of a flow's last success among some seqs, and for a partition unless that is empty.

    With `=` on an index's first column, a plan may rather walk back through all executions by their seq.
    """
    rows = f"SELECT seq, ended FROM assetd.executions WHERE seq {among}"
    return f"""CASE {partition} WHEN '' THEN (
        SELECT {column} FROM unnest('{{SUCCESS,WARNING}}'::text[]) s (wanted), LATERAL (
            {rows} AND ended IS NOT NULL AND state = ANY (ARRAY[wanted]) AND flow = {flow}
            ORDER BY state DESC, seq DESC LIMIT 1
        ) success
        ORDER BY seq DESC LIMIT 1
    ) ELSE (
        SELECT {column} FROM (
            {rows} AND partition = ANY (ARRAY[{partition}]) AND flow || '' = {flow} AND state IN ('SUCCESS', 'WARNING')
            ORDER BY partition DESC, seq DESC LIMIT 1
        ) success
    ) END"""


async def of_flows(db: Queries, scope: Scope) -> list[FlowFailure]:
    """For each flow: its latest failure without a partition, and its share of the failed partitions, highest first.

    A success mends a failure if it was both queued and ended later, and is for the same partition if that had one.
    """
    failed = "assetd.executions WHERE state = 'FAILED' AND flow = f.key"
    partition = "coalesce(partition, '')"
    later = _last_success("ended", "f.key", "p.key", "> last.seq")
    earlier = _last_success("seq", "f.key", "p.key", "BETWEEN (SELECT min(seq) FROM latest) AND p.seq")
    sql = f"""
        WITH RECURSIVE {_distinct("keys", "flow", "assetd.executions WHERE state = 'FAILED'")},
        failing AS (
            SELECT key, greatest(3, least({MOST_COUNTED}, {_SHARED} / count(*) OVER ())) AS share
            FROM keys, LATERAL (SELECT * FROM assetd.flows WHERE key = keys.value LIMIT 1) f
            WHERE NOT removed AND {in_scope("namespace")}
        )
        SELECT f.key AS flow, p.key AS partition, p.id, left(p.error, 2000) AS error, p.ended, streak.failures,
            streak.since, p.step = 20 * share OR row_number() OVER (PARTITION BY f.key ORDER BY step) = share
                AS is_last_read
        FROM failing f, LATERAL (
            WITH RECURSIVE partitions (key, step) AS (
                SELECT '' COLLATE "C", 0
                UNION ALL
                SELECT (
                    SELECT {partition} FROM {failed} AND {partition} > ''
                        AND {partition} < coalesce(nullif(partitions.key, ''), chr(1114111))
                    ORDER BY {partition} DESC LIMIT 1
                ), step + 1
                FROM partitions WHERE key IS NOT NULL AND step < 20 * share
            )
            SELECT p.*, last.*, is_mended FROM partitions p, LATERAL (
                SELECT id, seq, error, ended FROM {failed} AND {partition} = p.key ORDER BY seq DESC LIMIT 1
            ) last, LATERAL (
                SELECT ({later} >= last.ended) IS TRUE OFFSET 0
            ) later (is_mended)
            WHERE NOT is_mended OR step IN (0, 1, 20 * share) LIMIT share
        ) p, LATERAL (
            WITH latest AS (
                SELECT seq, ended FROM {failed} AND {partition} = p.key AND NOT is_mended
                ORDER BY seq DESC LIMIT {MOST_COUNTED + 1}
            )
            SELECT count(*) AS failures, min(ended) AS since FROM latest
            WHERE seq > (SELECT coalesce({earlier}, 0))
        ) streak
    """
    return await db.records(FlowFailure, sql, scope=scope)


async def of_jobs(db: Queries, scope: Scope, since: datetime) -> list[JobFailure]:
    """The outside jobs whose latest run has failed since that time: the newest MOST_JOBS of each namespace."""
    namespace, failed = "split_part(failure, '\"', 4)", "assetd.jobs WHERE failure <> '[]'"
    sql = f"""
        WITH RECURSIVE {_distinct("namespaces", namespace, failed)}
        SELECT failure::json FROM namespaces n, LATERAL (
            SELECT failure FROM {failed} AND {namespace} = n.value AND seen >= $since
            ORDER BY seen DESC LIMIT {MOST_JOBS}
        ) j
        WHERE {in_scope("n.value")}
    """
    found = await db.values(sql, scope=scope, since=since)
    return [JobFailure(datetime.fromisoformat(time), TaskRunRef(*run)) for time, run in found]


async def failing_assets(db: Queries, scope: Scope) -> tuple[list[str], bool]:
    """The assets for which a failure or a failed check stands, and whether those are all.

    If they are too many, it gives a share of the latest for each job of these namespaces, and then the first by id.
    """
    failed = "assetd.results WHERE until IS NULL AND failed"
    first = f"""
        WITH RECURSIVE {_distinct("ids", "asset_id", failed)}
        SELECT value FROM ids WHERE value IS NOT NULL LIMIT {MOST_ASSETS + 1}
    """
    reporter = """((run ->> 0) || '/' || left(run ->> 1, 200) COLLATE "C")"""
    reporters = _distinct("reporters", reporter, f"{failed} AND {reporter} >= low AND {reporter} < high")
    # A namespace is followed by a dot or a slash, and those are the last characters before 0.
    latest = f"""
        WITH ranges (low, high) AS (
            SELECT one || '.', one || '0' FROM unnest($scope::text[]) one UNION SELECT '', '~' WHERE $scope IS NULL
        ), shares AS (
            SELECT value, 1 + {MOST_ASSETS} / count(*) OVER () AS share FROM (
                SELECT value FROM ranges, LATERAL (WITH RECURSIVE {reporters} TABLE reporters) r
                WHERE value IS NOT NULL LIMIT {_SHARED}
            ) visible
        )
        SELECT asset_id FROM shares s, LATERAL (
            SELECT asset_id, since FROM {failed} AND {reporter} = s.value ORDER BY since DESC LIMIT share
        ) r
        ORDER BY row_number() OVER (PARTITION BY s.value ORDER BY since DESC), since DESC
    """
    if len(ids := await db.values(first)) <= MOST_ASSETS:
        return ids, True
    return list(dict.fromkeys(await db.values(latest, scope=scope) + ids))[:MOST_ASSETS], False


async def of_assets(db: Queries, ids: Collection[str]) -> list[AssetFailure]:
    """What stands failed for these assets: for the whole table, and for the highest partitions."""
    failed = "assetd.results WHERE until IS NULL AND failed AND asset_id = w.id AND (name = '') = k.is_write"
    sql = f"""
        SELECT w.id AS asset_id, found.* FROM unnest($ids::text[]) w (id), unnest('{{t,f}}'::boolean[]) k (is_write),
        LATERAL (
            SELECT (array_agg(left(message, 2000) ORDER BY since DESC, id))[1] AS message, max(time) AS time,
                (array_agg(run ORDER BY since DESC, id))[1] AS run, count(*) AS total,
                array_agg(DISTINCT name) FILTER (WHERE name <> '') AS names, array_agg(DISTINCT key) AS keys,
                array_agg(DISTINCT run ->> 4) AS run_ids
            FROM (
                (SELECT * FROM {failed} AND sort_key = '' LIMIT {MOST_COUNTED + 1})
                UNION ALL
                (SELECT * FROM {failed} AND sort_key > '' ORDER BY sort_key DESC LIMIT {MOST_COUNTED + 1})
            ) r
            GROUP BY CASE WHEN k.is_write THEN ARRAY[run ->> 0, run ->> 1] END
        ) found
    """
    return await db.records(AssetFailure, sql, ids=ids)


async def stored_runs(db: Queries, ids: Collection[str]) -> set[str]:
    """Those of these OpenLineage runs that retention has not removed."""
    sql = """
        SELECT id FROM unnest($ids::text[]) w (id)
        WHERE (SELECT true FROM assetd.openlineage_runs WHERE run_id = w.id LIMIT 1)
    """
    return set(await db.values(sql, ids=ids))


async def watching_triggers(db: Queries, scope: Scope) -> list[TimedTrigger]:
    """The Deadlines and the FreshnessTriggers that have found something amiss, and the triggers whose groups expire."""
    sql = f"""
        SELECT t.flow, t.id, source, memo FROM assetd.triggers t JOIN assetd.flows f ON f.key = t.flow
        WHERE NOT suspended AND {in_scope("f.namespace")} AND CASE
            WHEN NOT timed THEN source ->> 'expireAfter' IS NOT NULL
            WHEN memo -> 'stale' ->> 0 IS NOT NULL OR (
                SELECT true FROM assetd.executions
                WHERE (flow, trigger_id) = (t.flow, t.id) AND tick IS NOT NULL AND NOT backfill ORDER BY tick LIMIT 1
            ) THEN due IS NOT NULL AND source ->> 'type' ~ '(Deadline|FreshnessTrigger)$'
        END
    """
    return await db.records(TimedTrigger, sql, scope=scope)


async def firings(db: Queries, deadlines: Sequence[tuple[str, str, int]]) -> list[Firing]:
    """For each flow, Deadline and number: that many of the latest ticks at which it found something missing."""
    sql = """
        SELECT w.flow, w.trigger_id, tick, previous, partition, missing
        FROM unnest($flows::text[], $ids::text[], $most::integer[]) w (flow, trigger_id, most), LATERAL (
            SELECT tick, trigger FROM assetd.executions
            WHERE (flow, trigger_id) = (w.flow, w.trigger_id) AND tick IS NOT NULL AND NOT backfill
            ORDER BY tick DESC LIMIT most
        ) e, json_to_record(e.trigger) AS fields (previous text, partition text, missing text[])
        WHERE missing IS NOT NULL
    """
    flows, ids, most = zip(*deadlines, strict=True)
    return await db.records(Firing, sql, flows=flows, ids=ids, most=most)


async def expired(db: Queries, flows: Collection[str]) -> list[Expiry]:
    """Among each flow's last cancelled executions of a week, the expired groups that no success has made up for."""
    sql = f"""
        SELECT key AS flow, partition, id, left(error, 2000) AS error, ended
        FROM unnest($flows::text[]) w (key), LATERAL (
            SELECT * FROM assetd.executions WHERE state = ANY (ARRAY['CANCELLED']) AND flow = key AND ended IS NOT NULL
            ORDER BY state DESC, seq DESC LIMIT {MOST_COUNTED}
        ) e
        WHERE error LIKE 'the group expired%' AND ended > now() - interval '7 days'
            AND {_last_success("seq", "w.key", "coalesce(e.partition, '')", "> e.seq")} IS NULL
    """
    return await db.records(Expiry, sql, flows=flows)


async def last_updates(db: Queries, ids: Collection[str]) -> dict[str, datetime]:
    sql = "SELECT id, updated FROM assetd.assets WHERE id = ANY ($ids::text[])"
    return {row["id"]: row["updated"] for row in await db.fetch(sql, ids=ids)}


async def sample_groups(db: Queries, scope: Scope) -> list[GroupSample]:
    """For each trigger in which groups wait, its share of them: those of its lowest and its highest partitions."""
    own = "SELECT id FROM assetd.groups WHERE (flow, trigger_id) = (w.flow, w.trigger_id) ORDER BY partition"
    sql = f"""
        WITH RECURSIVE waiting (flow, trigger_id) AS (
            (SELECT flow, trigger_id FROM assetd.groups ORDER BY 1, 2 LIMIT 1)
            UNION ALL
            SELECT following.* FROM waiting w, LATERAL (
                SELECT flow, trigger_id FROM assetd.groups WHERE (flow, trigger_id) > (w.flow, w.trigger_id)
                ORDER BY 1, 2 LIMIT 1
            ) following
        ), shares AS (
            SELECT *, greatest(2, least({MOST_COUNTED}, {_SHARED} / count(*) OVER ()) / 2) AS half FROM waiting w
            WHERE {in_scope("(SELECT namespace FROM assetd.flows WHERE key = w.flow)")}
        )
        SELECT flow, trigger_id, ARRAY(({own} LIMIT half) UNION ({own} DESC LIMIT half)) AS ids,
            ({own} OFFSET 2 * half LIMIT 1) IS NULL AS is_whole
        FROM shares w
    """
    return await db.records(GroupSample, sql, scope=scope)


async def groups_awaiting(db: Queries, places: Collection[tuple[str, str]]) -> list[str]:
    """Some of the groups that await an asset, for each asset and the sort key of a partition."""
    sql = f"""
        SELECT id FROM unnest($assets::text[], $keys::text[]) w (asset_id, key), LATERAL (
            SELECT id FROM assetd.groups WHERE (awaits, sort_key) = (w.asset_id, w.key) LIMIT {MOST_COUNTED}
        ) g
        LIMIT {_SHARED}
    """
    return await db.values(sql, assets=[one for one, _ in places], keys=[key for _, key in places])
