"""The cursor: how far the triggers have read the asset events.

Its `turn` counts every change to the triggers' state. A plan is stored only in the turn that it was made in, so of
several daemons that plan the same events, one wins and the others start over.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

import asyncpg

from assetd.model.events import AssetEvent
from assetd.model.executions import NewExecution
from assetd.model.groups import Group, GroupKey
from assetd.model.states import State
from assetd.storage.claims import ClaimedExecution
from assetd.storage.connection import Row
from assetd.storage.events import KNOWN_AS, asset_event
from assetd.storage.facts import Verdicts
from assetd.storage.groups import SIGNALLED, as_row
from assetd.storage.queries import Queries, Transaction


class UnreadEvent(NamedTuple):
    event: AssetEvent
    replayed_by: dict[str, set[str]]
    """The triggers, as `flow/id`, to which a replay has given it already, each with the partitions."""


class Unread(NamedTuple):
    """The cursor and the next events, from one snapshot."""

    turn: int
    loads: int
    """How often the triggers were changed."""
    cursor: int
    head: int
    now: datetime
    next_due: datetime | None
    """When the first group is to be judged again."""
    first_signal: int | None
    """The position of the oldest signal."""
    is_signalled: bool
    """A group awaits one of the oldest signals."""
    has_deferred_checks: bool
    events: list[UnreadEvent]
    """Only those of the kinds that were asked for."""
    last_position: int
    last_time: datetime
    """Those of the last event that was read, of whatever kind. With none, the cursor and the present."""


class Fired(NamedTuple):
    """Events that a trigger has matched. They have started that execution, or wait in the group with its id."""

    key: GroupKey
    positions: Sequence[int]
    execution_id: str | None
    """None says that `when` was false."""


class Plan(NamedTuple):
    turn: int
    position: int | None
    """Where the cursor goes. None leaves it where it is."""
    executions: Sequence[NewExecution]
    fired: Sequence[Fired]
    waiting: Sequence[Group]
    ended: Sequence[Group]
    """The stored groups that wait no longer."""
    forced: bool
    """For `replay --force`: the events may have fired these triggers before."""
    repeats: Mapping[tuple[GroupKey, int], int] | None = None
    """For `replay --failed`: the `forced` of each firing that follows a failed one. Two replays cannot both have it."""
    verdicts: Verdicts | None = None


class AlreadyFired(Exception):
    """An event of the plan has fired its trigger before."""


class Overlap(AlreadyFired):
    """A partition of the plan has got another execution since the plan was made."""


async def unread(db: Queries, *, kinds: Sequence[str], limit: int) -> Unread:
    """Reads the next `limit` events, or 8 MiB of them. It is one statement, as it is on the way of every event."""
    sql = f"""
        WITH c AS MATERIALIZED (
            SELECT turn, loads, position AS cursor, (SELECT event FROM assetd.head) AS head,
                statement_timestamp() AS now,
                (SELECT min(due) FROM assetd.groups) AS due, (SELECT min(position) FROM assetd.signals) AS first_signal,
                EXISTS (
                    SELECT FROM (SELECT * FROM assetd.signals ORDER BY position LIMIT 100) s, LATERAL ({SIGNALLED}) g
                ) AS is_signalled,
                (SELECT min(id) FROM assetd.deferred_checks) IS NOT NULL AS has_deferred_checks
            FROM assetd.cursor LIMIT 1
        )
        SELECT c.*, e.*, {KNOWN_AS}, ARRAY(
            SELECT flow || '/' || trigger_id || ' ' || partition FROM assetd.firings WHERE position = e.position
        ) AS replayed_by
        FROM c LEFT JOIN LATERAL (
            SELECT *, lead(position) OVER log IS NULL AS is_last, sum(size) OVER log - size AS bytes_before
            FROM (
                SELECT position, kind, time, origin, chain, changed, quiet, asset_id, details, run,
                    CASE WHEN wanted THEN asset END AS asset, CASE WHEN wanted THEN size ELSE 0 END AS size
                FROM assetd.asset_events, LATERAL (SELECT kind = ANY ($kinds::text[]) AND NOT quiet AS wanted) filter
                WHERE position > c.cursor ORDER BY position LIMIT $limit
            ) page
            WINDOW log AS (ORDER BY position)
        ) e ON (e.asset IS NOT NULL OR e.is_last) AND e.bytes_before < 8388608
        ORDER BY e.position
    """
    rows = await db.fetch(sql, kinds=kinds, limit=limit)
    first, last = rows[0], rows[-1]
    return Unread(
        turn=first["turn"],
        loads=first["loads"],
        cursor=first["cursor"],
        head=first["head"],
        now=first["now"],
        next_due=first["due"],
        first_signal=first["first_signal"],
        is_signalled=first["is_signalled"],
        has_deferred_checks=first["has_deferred_checks"],
        events=[UnreadEvent(asset_event(row), _by_trigger(row["replayed_by"])) for row in rows if row["asset"]],
        last_position=last["position"] or first["cursor"],
        last_time=last["time"] or first["now"],
    )


def _by_trigger(firings: list[str]) -> dict[str, set[str]]:
    partitions: dict[str, set[str]] = {}
    for trigger, _, partition in (one.partition(" ") for one in firings):
        partitions.setdefault(trigger, set()).add(partition)
    return partitions


# A group that others await tells them when it will write nothing soon. If it starts, its execution does so at its end.
# A queued backfill that live work waits for becomes live work itself.
_STORE_GROUPS = """
    , ended AS (
        DELETE FROM assetd.groups WHERE id = ANY ($ended::text[]) AND EXISTS (TABLE moved)
    ), waiting AS (
        INSERT INTO assetd.groups SELECT new.* FROM moved, json_populate_recordset(NULL::assetd.groups, $waiting) new
        ON CONFLICT (flow, trigger_id, partition) DO UPDATE SET
            (id, first, last, origin, chain, size, assets, within, backfill, ready, is_stuck, awaits, due, sort_key) = (
                excluded.id, excluded.first, excluded.last, excluded.origin, excluded.chain, excluded.size,
                excluded.assets, excluded.within, excluded.backfill, excluded.ready, excluded.is_stuck, excluded.awaits,
                excluded.due, excluded.sort_key
            )
    ), signals AS (
        INSERT INTO assetd.signals (key, position) SELECT halted.id, 0 FROM moved, unnest($halted::text[]) halted (id)
        WHERE halted.id = ANY ($awaited::text[]) OR (SELECT true FROM assetd.groups WHERE awaits = halted.id LIMIT 1)
    ), promoted AS (
        UPDATE assetd.executions SET backfill = false, offered = DEFAULT WHERE id = ANY (ARRAY(
            SELECT id FROM assetd.executions
            WHERE id = ANY ($awaited) AND backfill AND partition IS NOT NULL AND started IS NULL AND ended IS NULL
                AND EXISTS (TABLE moved)
            FOR UPDATE SKIP LOCKED
        ))
    )
"""

# The dispatcher has judged the groups by its verdicts. Those of a command may free a group that it knows nothing of.
_STORE_VERDICTS = """
    , verdicts AS (
        INSERT INTO assetd.verdicts AS kept
        SELECT new.* FROM moved, json_populate_recordset(NULL::assetd.verdicts, $verdicts) new
        WHERE EXISTS (SELECT FROM assetd.triggers WHERE (flow, id) = (new.flow, new.trigger_id))
        ON CONFLICT (flow, trigger_id, partition, asset_id, key) DO UPDATE SET
            passed = greatest(kept.passed, excluded.passed), declined = greatest(kept.declined, excluded.declined)
        RETURNING flow, trigger_id, partition
    ), woken AS (
        UPDATE assetd.groups SET due = 'epoch'
        WHERE $position::bigint IS NULL AND (flow, trigger_id, partition) IN (TABLE verdicts)
    )
"""


async def store_plan(db: Queries, plan: Plan) -> bool:
    """Stores all of a plan in one statement, if it is still that plan's turn. Says whether it was."""
    return bool(await _store(db, plan, "SELECT assetd.enqueue($executions) FROM moved"))


# With `flow =`, the planner might walk back through all executions by their seq. The lease counts from the clock, since
# the statement may have waited for the cursor.
_CLAIM_OR_QUEUE = f"""
    , new AS (
        SELECT * FROM json_populate_recordset(NULL::assetd.executions, $executions)
    ), claimed AS (
        INSERT INTO assetd.executions (
            id, flow, revision, trigger_id, trigger, inputs, depth, origin, chain, partition, state, started, lease, due
        )
        SELECT id, flow, revision, trigger_id, trigger, inputs, depth, origin, chain, partition,
            'RUNNING', now(), $lease, clock_timestamp() + $ttl
        FROM moved, new WHERE (
            SELECT bool_and((
                SELECT NOT paused AND concurrency_limit IS NULL FROM assetd.flows WHERE key = new.flow
            ) IS TRUE AND (
                SELECT flow = new.flow AND state = 'QUEUED' FROM assetd.executions WHERE flow <= new.flow
                ORDER BY flow DESC, seq DESC LIMIT 1
            ) IS NOT TRUE) FROM new
        )
        RETURNING {", ".join(ClaimedExecution._fields)}
    )
    SELECT claimed.*, assetd.enqueue(CASE WHEN claimed.id IS NULL THEN $executions END)
    FROM moved LEFT JOIN claimed ON true
"""


async def store_and_claim(db: Queries, plan: Plan, lease: UUID, ttl: timedelta) -> list[ClaimedExecution] | None:
    """Stores a plan whose executions are all live and ready to run, with a lease on each. That spares a commit.

    It queues them all instead, and gives none, if one's flow is paused, has a concurrency limit, or has its latest
    execution still queued. None says that it is no longer the plan's turn.
    """
    rows = await _store(db, plan, _CLAIM_OR_QUEUE, lease=lease, ttl=ttl)
    return [ClaimedExecution(*row[:-1]) for row in rows if row["id"]] if rows else None


async def _store(db: Queries, plan: Plan, ending: str, **arguments: Any) -> list[Row]:
    """`ending` stores the executions, and gives no row unless `moved` has one."""
    sql = f"""
        WITH moved AS (
            UPDATE assetd.cursor SET turn = turn + 1, position = coalesce($position, position)
            WHERE turn = $turn RETURNING turn
        ), fired AS (
            INSERT INTO assetd.firings (position, flow, trigger_id, partition, execution_id, forced)
            SELECT position, flow, trigger_id, partition, execution_id,
                CASE WHEN execution_id IS NULL THEN -1 WHEN $forced THEN turn ELSE coalesce(repeat, 0) END
            FROM moved, unnest(
                $positions::bigint[], $flows::text[], $triggers::text[], $partitions::text[], $execution_ids::text[],
                $repeats::bigint[]
            ) new (position, flow, trigger_id, partition, execution_id, repeat)
        ) {_STORE_GROUPS if plan.waiting or plan.ended else ""} {_STORE_VERDICTS if plan.verdicts else ""}
        {ending}
    """
    fired = [one for one in plan.fired for _ in one.positions]
    repeats = [plan.repeats.get((one.key, at)) for one in plan.fired for at in one.positions] if plan.repeats else []
    succeeded = {group.key for group in plan.waiting}
    queued = {one.id for one in plan.executions if one.state is State.QUEUED} if plan.ended else ()
    halted = [one for one in plan.ended if one.id not in queued] + [one for one in plan.waiting if one.is_stuck]
    try:
        return await db.fetch(
            sql,
            **arguments,
            turn=plan.turn,
            position=plan.position,
            executions=plan.executions,
            forced=plan.forced,
            repeats=repeats,
            positions=[position for one in plan.fired for position in one.positions],
            flows=[one.key.flow for one in fired],
            triggers=[one.key.trigger_id for one in fired],
            partitions=[one.key.partition for one in fired],
            execution_ids=[one.execution_id for one in fired],
            ended=[group.id for group in plan.ended if group.key not in succeeded],
            waiting=[*map(as_row, plan.waiting)],
            verdicts=[
                one.group._asdict() | {"asset_id": one.asset_id, "key": one.key} | answers._asdict()
                for one, answers in (plan.verdicts or {}).items()
            ],
            halted=[group.id for group in halted],
            awaited={one.awaits for one in plan.waiting if one.awaits and not (one.is_stuck or one.backfill)},
        )
    except asyncpg.UniqueViolationError as error:
        raise (Overlap if error.as_dict().get("table_name") == "executions" else AlreadyFired)(str(error)) from None


async def position_and_time(db: Queries) -> tuple[int, datetime]:
    [(position, now)] = await db.fetch("SELECT position, clock_timestamp() FROM assetd.cursor")
    return position, now


async def lock(tx: Transaction) -> int:
    """Keeps any other plan from being stored until the transaction ends, and gives the turn."""
    return int(await tx.value("SELECT turn FROM assetd.cursor FOR UPDATE"))


async def begin_load(tx: Transaction) -> int:
    """Comes before a change to the triggers, and gives the count of such changes.

    It waits for a plan that is being stored, and makes any that was made with the old triggers start over.
    """
    return int(await tx.value("UPDATE assetd.cursor SET turn = turn + 1, loads = loads + 1 RETURNING loads"))


async def start_of_new_triggers(db: Queries) -> int:
    """The position past which a trigger that was loaded now would see events."""
    return int(await db.value("SELECT CASE loads WHEN 0 THEN 0 ELSE event END FROM assetd.cursor, assetd.head"))
