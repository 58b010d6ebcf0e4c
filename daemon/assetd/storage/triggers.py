"""The enabled triggers of the stored flows: where each stands, and when it is due."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from assetd.model.executions import NewExecution
from assetd.model.values import Json, dumps
from assetd.storage.queries import Queries, Transaction


class StoredTrigger(NamedTuple):
    flow: str
    id: str
    revision: int
    """That of its flow."""
    timed: bool
    """It reads no asset events, so it has no offset."""
    source: Any
    since: int
    """The position of the last event before it was loaded."""
    position: int
    """It has read up to here, even if the cursor is further back."""
    read_to: int
    due: datetime | None
    suspended: bool
    error: str | None


class NewTrigger(NamedTuple):
    flow: str
    id: str
    timed: bool
    source: Json
    due: datetime | None
    watches: bool
    follows: list[str] | None


class DroppedTrigger(NamedTuple):
    flow: str
    id: str
    reason: str


class AgeWatcher(NamedTuple):
    flow: str
    id: str
    source: Any
    naming: str | None
    """The text in which it names its assets, if it names any."""


class DueTrigger(NamedTuple):
    """A timed trigger, with the state of the database at the moment when it was read."""

    flow: str
    id: str
    revision: int
    source: Any
    memo: Any
    due: datetime
    now: datetime
    loads: int
    daemons_up_since: datetime | None

    @property
    def key(self) -> str:
        return f"{self.flow}/{self.id}"


class NewTick(NamedTuple):
    """What a trigger has decided when it was due."""

    trigger: DueTrigger
    next_due: datetime | None
    memo: Any
    execution: NewExecution | None
    waits_for_it: bool


_SELECT = """
    SELECT t.flow, t.id, f.revision, timed, source, since, t.position, due, suspended, error,
        greatest(t.position, CASE WHEN NOT suspended THEN (SELECT position FROM assetd.cursor) END) AS read_to
    FROM assetd.triggers t JOIN assetd.flows f ON f.key = t.flow
"""


async def of_flows(db: Queries, flows: Sequence[str]) -> list[StoredTrigger]:
    return await db.records(StoredTrigger, f"{_SELECT} WHERE flow = ANY ($flows::text[])", flows=flows)


async def reading_events(db: Queries, flows: Sequence[str] | None = None) -> list[StoredTrigger]:
    """The triggers that the dispatcher serves now: all, or those of some flows."""
    chosen = "" if flows is None else "AND flow = ANY ($flows::text[])"
    sql = f"{_SELECT} WHERE NOT timed AND NOT suspended {chosen} ORDER BY flow, t.id"
    return await db.records(StoredTrigger, sql, flows=flows)


async def watching_age(db: Queries) -> list[AgeWatcher]:
    """The Deadlines and the FreshnessTriggers that are at work."""
    sql = """
        SELECT flow, id, source, coalesce(source ->> 'allOf', source ->> 'assetId') AS naming FROM assetd.triggers
        WHERE timed AND NOT suspended AND source::text ~ '"(allOf|maxStaleness)"' ORDER BY flow, id
    """
    return await db.records(AgeWatcher, sql)


async def reading_endings(db: Queries) -> list[StoredTrigger]:
    """The Flow triggers that are at work."""
    return await db.records(StoredTrigger, f"{_SELECT} WHERE follows IS NOT NULL AND NOT suspended")


async def naming_assets(db: Queries) -> list[StoredTrigger]:
    """The triggers that are at work, less most of those that name no asset."""
    sql = f"""{_SELECT} WHERE NOT suspended AND source::text ~ '"(assetId|allOf|anyOf)"' ORDER BY flow, t.id"""
    return await db.records(StoredTrigger, sql)


async def due_soon(db: Queries, until: datetime | None, busy: Collection[str] = ()) -> list[DueTrigger]:
    """The first timed triggers that are due by just past the next poll.

    It leaves out those that wait for an execution to end, and those whose keys are `busy`.
    """
    sql = """
        SELECT t.flow, t.id, f.revision, t.source, t.memo, t.due, clock_timestamp() AS now,
            (SELECT loads FROM assetd.cursor),
            (SELECT min(started) FROM assetd.daemons WHERE until > now()) AS daemons_up_since
        FROM assetd.triggers t JOIN assetd.flows f ON f.key = t.flow
        WHERE t.timed AND NOT t.suspended AND t.due <= least($until::timestamptz, now() + interval '3 seconds')
          AND t.flow || '/' || t.id NOT IN (SELECT unnest($busy::text[]))
          AND coalesce((SELECT ended IS NOT NULL FROM assetd.executions WHERE id = t.execution_id), true)
        ORDER BY t.due LIMIT 100
    """
    return await db.records(DueTrigger, sql, until=until, busy=[*busy])


async def store_ticks(db: Queries, ticks: Sequence[NewTick]) -> list[bool]:
    """Moves triggers on to their next times with their memos, and queues their executions.

    False says that the trigger is no longer as it was read, or that another transaction has it: another daemon's or a
    deploy's. Waiting for that could deadlock. If the trigger is still due afterwards, it is read again.
    """
    sql = """
        WITH free AS (
            SELECT new.* FROM unnest(
                $flows::text[], $ids::text[], $revisions::integer[], $dues::timestamptz[], $next_dues::timestamptz[],
                $memos::text[], $awaited::text[], $executions::text[]
            ) WITH ORDINALITY new (flow, id, revision, due, next_due, memo, awaited, execution, place), LATERAL (
                SELECT FROM assetd.triggers WHERE (flow, id) = (new.flow, new.id) AND due = new.due AND NOT suspended
                FOR NO KEY UPDATE SKIP LOCKED
            ) locked
            WHERE revision = (SELECT revision FROM assetd.flows WHERE key = new.flow)
        ), moved AS (
            UPDATE assetd.triggers t SET due = next_due, execution_id = awaited, memo = free.memo::json
            FROM free WHERE (t.flow, t.id) = (free.flow, free.id) RETURNING place, execution
        )
        SELECT array_agg(place), assetd.enqueue(('[' || string_agg(execution, ',' ORDER BY place) || ']')::json)
        FROM moved
    """
    places = await db.value(
        sql,
        flows=[one.trigger.flow for one in ticks],
        ids=[one.trigger.id for one in ticks],
        revisions=[one.trigger.revision for one in ticks],
        dues=[one.trigger.due for one in ticks],
        next_dues=[one.next_due for one in ticks],
        memos=[None if one.memo is None else dumps(one.memo) for one in ticks],
        awaited=[one.execution.id if one.execution and one.waits_for_it else None for one in ticks],
        executions=[one.execution and dumps(one.execution) for one in ticks],
    )
    return [place in (places or ()) for place in range(1, len(ticks) + 1)]


async def suspend(db: Queries, *, flow: str, trigger_id: str, error: str, loads: int) -> bool:
    """Suspends a trigger that has failed. It does not if flows were loaded since load `loads`, which may mend it."""
    sql = """
        WITH turn AS (
            UPDATE assetd.cursor SET turn = turn + 1, loads = loads + 1 WHERE loads = $loads RETURNING position
        )
        UPDATE assetd.triggers t SET suspended = true, position = greatest(t.position, turn.position), error = $error
        FROM turn WHERE (flow, id) = ($flow, $id) RETURNING id
    """
    return bool(await db.fetch(sql, flow=flow, id=trigger_id, error=error, loads=loads))


async def store(tx: Transaction, triggers: Sequence[NewTrigger], *, from_start: bool) -> None:
    """Adds or edits triggers. A new one sees the events from now on, or with `from_start` all of them.

    An edited one keeps its offset. The groups that wait in it are due at once, so that its new rules judge them.
    """
    sql = """
        WITH new AS (
            SELECT * FROM json_populate_recordset(NULL::assetd.triggers, $triggers)
        ), woken AS (
            UPDATE assetd.groups SET due = 'epoch' WHERE (flow, trigger_id) IN (SELECT flow, id FROM new)
        )
        INSERT INTO assetd.triggers (flow, id, timed, source, due, watches, follows, since)
        SELECT flow, id, timed, source, due, watches, follows,
            CASE WHEN $from_start THEN 0 ELSE (SELECT event FROM assetd.head) END
        FROM new
        ON CONFLICT (flow, id) DO UPDATE SET
            source = excluded.source, due = excluded.due, watches = excluded.watches, follows = excluded.follows
    """
    await tx.fetch(sql, triggers=[one._asdict() for one in triggers], from_start=from_start)


async def drop(tx: Transaction, triggers: Sequence[DroppedTrigger]) -> None:
    """Deletes triggers, and notes in `given_up` the events that waited in them or that they had not read."""
    sql = """
        WITH gone AS (
            DELETE FROM assetd.triggers t
            USING unnest($flows::text[], $ids::text[], $reasons::text[]) AS dropped (flow, id, reason)
            WHERE (t.flow, t.id) = (dropped.flow, dropped.id) RETURNING t.*, reason
        ), groups AS (
            DELETE FROM assetd.groups WHERE (flow, trigger_id) IN (SELECT flow, id FROM gone) RETURNING id
        ), firings AS (
            DELETE FROM assetd.firings WHERE execution_id = ANY (ARRAY(TABLE groups))
            RETURNING flow, trigger_id AS id, position
        ), waited AS (
            SELECT flow, id, count(DISTINCT position), min(position) AS first FROM firings GROUP BY flow, id
        )
        INSERT INTO assetd.given_up (flow, trigger_id, source, reason, waiting, first_waiting, read_to, head)
        SELECT flow, id, source, reason, coalesce(waited.count, 0), waited.first, read_to, h.event
        FROM gone LEFT JOIN waited USING (flow, id), assetd.cursor c, assetd.head h,
            greatest(gone.since, gone.position, CASE WHEN NOT suspended THEN c.position END) AS read_to
        WHERE NOT timed AND (waited.count > 0 OR read_to < h.event)
    """
    await tx.fetch(
        sql,
        flows=[one.flow for one in triggers],
        ids=[one.id for one in triggers],
        reasons=[one.reason for one in triggers],
    )


async def resume(tx: Transaction, flows: Sequence[str]) -> None:
    """Resumes the suspended triggers of these flows, and takes the cursor back to the one that is furthest behind."""
    sql = """
        WITH resumed AS (
            UPDATE assetd.triggers SET suspended = false, error = NULL WHERE suspended AND flow = ANY ($flows::text[])
            RETURNING CASE WHEN NOT timed THEN greatest(since, position) END AS position
        ), back AS (
            SELECT min(position) AS position FROM resumed
        ), others AS (
            UPDATE assetd.triggers t SET position = c.position FROM assetd.cursor c, back
            WHERE back.position < c.position AND NOT t.suspended AND t.position < c.position
        )
        UPDATE assetd.cursor c SET position = back.position FROM back WHERE back.position < c.position
    """
    await tx.fetch(sql, flows=flows)
