"""The cursor: how far the triggers have read the asset events.

Its `turn` counts every change to the triggers' state. A plan is stored only in the turn that it was made in, so of
several daemons that plan the same events, one wins and the others start over.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import asyncpg

from assetd.model.events import AssetEvent
from assetd.model.executions import NewExecution
from assetd.model.values import Json, dumps
from assetd.storage.events import KNOWN_AS, asset_event
from assetd.storage.queries import Queries, Transaction


class UnreadEvent(NamedTuple):
    event: AssetEvent
    replayed_by: list[str]
    """The triggers, as `flow/id`, to which a replay has given it already."""


class Unread(NamedTuple):
    """The cursor and the next events, from one snapshot."""

    turn: int
    loads: int
    """How often the triggers were changed."""
    cursor: int
    head: int
    now: datetime
    next_due: datetime | None
    """When the first debounce ends."""
    events: list[UnreadEvent]
    """Only those of the kinds that were asked for."""
    last_position: int
    last_time: datetime
    """Those of the last event that was read, of whatever kind. With none, the cursor and the present."""


class Fired(NamedTuple):
    """Events that a trigger has matched. They started that execution, or with None they wait in the trigger."""

    flow: str
    trigger_id: str
    positions: Sequence[int]
    execution_id: str | None
    releases_waiting: bool = False
    """The events that waited in the trigger before belong to that execution too."""


class StillWaiting(NamedTuple):
    flow: str
    trigger_id: str
    summary: Json | None
    due: datetime | None


class Plan(NamedTuple):
    turn: int
    position: int | None
    """Where the cursor goes. None leaves it where it is."""
    executions: Sequence[NewExecution]
    fired: Sequence[Fired]
    waiting: Sequence[StillWaiting]
    forced: bool
    """For `replay --force`: the events may have fired these triggers before."""


class AlreadyFired(Exception):
    """An event of the plan has fired its trigger before."""


async def unread(db: Queries, *, kinds: Sequence[str], limit: int) -> Unread:
    """Reads the next `limit` events, or 8 MiB of them. It is one statement, as it is on the way of every event."""
    sql = f"""
        SELECT c.turn, c.loads, c.position AS cursor, (SELECT event FROM assetd.head) AS head, clock_timestamp() AS now,
            (SELECT min(due) FROM assetd.triggers WHERE NOT timed AND NOT suspended) AS due, e.*, {KNOWN_AS},
            ARRAY(SELECT flow || '/' || trigger_id FROM assetd.firings WHERE position = e.position) AS replayed_by
        FROM (TABLE assetd.cursor LIMIT 1) c LEFT JOIN LATERAL (
            SELECT *, lead(position) OVER log IS NULL AS is_last, sum(size) OVER log - size AS bytes_before
            FROM (
                SELECT position, kind, time, origin, chain, changed, quiet, asset_id, details,
                    CASE WHEN wanted THEN asset END AS asset, CASE WHEN wanted THEN size ELSE 0 END AS size
                FROM assetd.asset_events, LATERAL (SELECT kind = ANY ($kinds::text[]) AND NOT quiet AS wanted) filter
                WHERE position > c.position ORDER BY position LIMIT $limit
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
        events=[UnreadEvent(asset_event(row), row["replayed_by"]) for row in rows if row["asset"]],
        last_position=last["position"] or first["cursor"],
        last_time=last["time"] or first["now"],
    )


async def store_plan(db: Queries, plan: Plan) -> bool:
    """Stores all of a plan in one statement, if it is still that plan's turn. Says whether it was."""
    sql = """
        WITH moved AS (
            UPDATE assetd.cursor SET turn = turn + 1, position = coalesce($position, position)
            WHERE turn = $turn RETURNING turn
        ), fired AS (
            INSERT INTO assetd.firings (position, flow, trigger_id, execution_id, forced)
            SELECT new.*, CASE WHEN $forced THEN turn ELSE 0 END
            FROM moved, unnest(
                $fired_position::bigint[], $fired_flow::text[], $fired_trigger::text[], $fired_execution::text[]
            ) new
        ), released AS (
            UPDATE assetd.firings f SET execution_id = s.execution_id
            FROM moved, unnest($released_flow::text[], $released_trigger::text[], $released_execution::text[])
                s (flow, trigger_id, execution_id)
            WHERE (f.flow, f.trigger_id) = (s.flow, s.trigger_id) AND f.execution_id IS NULL
        ), waits AS (
            UPDATE assetd.triggers t SET waiting = w.waiting::json, due = w.due
            FROM moved, unnest(
                $waiting_flow::text[], $waiting_trigger::text[], $waiting_summary::text[], $waiting_due::timestamptz[]
            ) w (flow, id, waiting, due)
            WHERE (t.flow, t.id) = (w.flow, w.id)
        )
        SELECT assetd.enqueue($executions) FROM moved
    """
    fired = [one for one in plan.fired for _ in one.positions]
    released = [one for one in plan.fired if one.releases_waiting]
    try:
        stored = await db.fetch(
            sql,
            turn=plan.turn,
            position=plan.position,
            executions=plan.executions,
            forced=plan.forced,
            fired_position=[position for one in plan.fired for position in one.positions],
            fired_flow=[one.flow for one in fired],
            fired_trigger=[one.trigger_id for one in fired],
            fired_execution=[one.execution_id for one in fired],
            released_flow=[one.flow for one in released],
            released_trigger=[one.trigger_id for one in released],
            released_execution=[one.execution_id for one in released],
            waiting_flow=[one.flow for one in plan.waiting],
            waiting_trigger=[one.trigger_id for one in plan.waiting],
            waiting_summary=[one.summary and dumps(one.summary) for one in plan.waiting],
            waiting_due=[one.due for one in plan.waiting],
        )
    except asyncpg.UniqueViolationError as error:
        raise AlreadyFired(str(error)) from None
    return bool(stored)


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
