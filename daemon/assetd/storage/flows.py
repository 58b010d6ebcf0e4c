"""The stored flows, and the source of each of their revisions."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from assetd.model.values import Json
from assetd.storage.queries import Queries, Transaction, holding

MOST_COUNTED = 1001
_COLUMNS = "key, namespace, id, revision, disabled, paused, removed"


class StoredFlow(NamedTuple):
    key: str
    namespace: str
    id: str
    revision: int
    disabled: bool
    paused: bool
    removed: bool
    """It is in no file any more. It keeps its row, for its executions."""


class Revision(NamedTuple):
    """A new revision of a flow."""

    key: str
    namespace: str
    id: str
    revision: int
    disabled: bool
    concurrency_limit: int | None
    concurrency_behavior: str | None
    reporting: list[str]
    """The ids of its tasks that have an `assets` block."""
    source: Json


class Activity(NamedTuple):
    """How a flow's executions stand. Each count stops at `MOST_COUNTED`."""

    queued: int
    running: int
    failed: int
    backfilling: int
    """Those of the queued that are a backfill's."""


class ListedFlow(NamedTuple):
    """A flow, with its last execution that ran to an end."""

    flow: StoredFlow
    last_id: str | None
    last_state: str | None
    last_ended: datetime | None


async def find(db: Queries, key: str) -> StoredFlow | None:
    """The flow, even if it is removed."""
    return await db.record(StoredFlow, f"SELECT {_COLUMNS} FROM assetd.flows WHERE key = $key", key=key)


async def find_all(db: Queries, keys: Collection[str]) -> list[StoredFlow]:
    sql = f"SELECT {_COLUMNS} FROM assetd.flows WHERE key = ANY ($keys::text[])"
    return await db.records(StoredFlow, sql, keys=keys)


async def every(db: Queries) -> list[StoredFlow]:
    """All flows by key, the removed ones too."""
    return await db.records(StoredFlow, f"SELECT {_COLUMNS} FROM assetd.flows ORDER BY key")


async def with_last_results(db: Queries, words: Sequence[str]) -> list[ListedFlow]:
    """The flows whose keys hold all the words, by key. The removed ones are among them."""
    sql = f"""
        SELECT {_COLUMNS}, last_id, state, ended FROM assetd.flows f LEFT JOIN LATERAL (
            SELECT e.* FROM unnest('{{SUCCESS,WARNING,FAILED,KILLED}}'::text[]) s (state), LATERAL (
                SELECT id AS last_id, state, ended, seq FROM assetd.executions
                WHERE ended IS NOT NULL AND state = ANY (ARRAY[s.state]) AND flow = f.key
                ORDER BY state DESC, seq DESC LIMIT 1
            ) e
            ORDER BY seq DESC LIMIT 1
        ) last ON true
        WHERE key COLLATE "default" ILIKE ALL ($patterns::text[]) ORDER BY key
    """
    rows = await db.fetch(sql, patterns=holding(words))
    return [ListedFlow(StoredFlow(*flow), id, state, ended) for *flow, id, state, ended in rows]


async def activity(db: Queries, key: str) -> Activity:
    def count(rows: str) -> str:
        return f"(SELECT count(*) FROM (SELECT FROM assetd.executions WHERE {rows} LIMIT {MOST_COUNTED}) some_rows)"

    sql = f"""
        SELECT {count("state = 'QUEUED' AND flow = ANY (ARRAY[$key::text]) ORDER BY flow, backfill")},
            {count("state = 'RUNNING' AND flow = ANY (ARRAY[$key]) ORDER BY flow")},
            {count("state = 'FAILED' AND flow = ANY (ARRAY[$key]) ORDER BY flow, coalesce(partition, '')")},
            {count("state = 'QUEUED' AND flow = ANY (ARRAY[$key]) AND backfill ORDER BY flow, backfill")}
    """
    [row] = await db.fetch(sql, key=key)
    return Activity(*row)


async def with_sources(db: Queries) -> list[tuple[StoredFlow, str]]:
    """Like `every`, each with the JSON of its current revision."""
    sql = f"""
        SELECT {_COLUMNS}, source::text FROM assetd.flows JOIN assetd.flow_revisions USING (revision)
        WHERE flow = key ORDER BY key
    """
    return [(StoredFlow(*flow), source) for *flow, source in await db.fetch(sql)]


async def source(db: Queries, key: str, revision: int) -> Json:
    sql = "SELECT source FROM assetd.flow_revisions WHERE flow = $key AND revision = $revision"
    found: Json = await db.value(sql, key=key, revision=revision)
    return found


async def store(tx: Transaction, revisions: Sequence[Revision], removed: Sequence[str]) -> None:
    """Stores new revisions, and removes flows. A removed flow is missing, so its triggers are suspended."""
    sql = """
        WITH revisions AS (
            INSERT INTO assetd.flow_revisions
            SELECT * FROM json_populate_recordset(NULL::assetd.flow_revisions, $sources)
        ), removed AS (
            UPDATE assetd.flows SET removed = true, missing_since = now() WHERE key = ANY ($removed::text[])
        ), suspended AS (
            UPDATE assetd.triggers t SET suspended = true, position = greatest(t.position, c.position)
            FROM assetd.cursor c WHERE flow = ANY ($removed::text[]) AND NOT suspended
        )
        INSERT INTO assetd.flows
            (key, namespace, id, revision, disabled, concurrency_limit, concurrency_behavior, reporting)
        SELECT key, namespace, id, revision, disabled, concurrency_limit, concurrency_behavior, reporting
        FROM json_populate_recordset(NULL::assetd.flows, $flows)
        ON CONFLICT (key) DO UPDATE SET
            namespace = excluded.namespace, id = excluded.id, revision = excluded.revision,
            disabled = excluded.disabled, concurrency_limit = excluded.concurrency_limit,
            concurrency_behavior = excluded.concurrency_behavior, reporting = excluded.reporting,
            removed = false, missing_since = NULL
    """
    await tx.fetch(
        sql,
        sources=[{"flow": one.key, "revision": one.revision, "source": one.source} for one in revisions],
        flows=[one._asdict() for one in revisions],
        removed=removed,
    )


async def set_paused(db: Queries, key: str, paused: bool) -> None:
    """It takes a turn of the cursor, or else a plan that waits for the cursor might start the flow after its pause."""
    sql = """
        WITH moved AS (UPDATE assetd.cursor SET turn = turn + 1 RETURNING turn)
        UPDATE assetd.flows SET paused = $paused WHERE key = $key AND EXISTS (TABLE moved)
    """
    await db.fetch(sql, key=key, paused=paused)


async def missing(db: Queries) -> dict[str, datetime]:
    """The removed flows whose triggers and exporters still keep their offsets, each with the time when it went."""
    rows = await db.fetch("SELECT key, missing_since FROM assetd.flows WHERE missing_since IS NOT NULL")
    return {row["key"]: row["missing_since"] for row in rows}


async def forget_missing(tx: Transaction, before: datetime) -> list[str]:
    """Gives up the flows that went missing before a time, deletes their exporters, and gives their keys."""
    sql = """
        WITH flows AS (UPDATE assetd.flows SET missing_since = NULL WHERE missing_since < $before RETURNING key),
        exporters AS (DELETE FROM assetd.exporters WHERE flow IN (TABLE flows))
        TABLE flows
    """
    return await tx.values(sql, before=before)
