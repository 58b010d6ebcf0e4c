"""The progress that a worker saves of the executions that it has claimed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from assetd.model.executions import LogLine, NewExecution, TaskRun
from assetd.model.states import State
from assetd.model.values import Json
from assetd.storage.queries import Queries, Transaction


class Ownership(NamedTuple):
    """What a save must match. After another claim or save it differs, so a late or repeated save changes nothing."""

    id: str
    lease: UUID | None
    saves: int


@dataclass(slots=True)
class Checkpoint:
    """What a save changes in an execution. With a `state` it ends, and with a `wake` time it waits."""

    id: str
    lease: str
    saves: int
    kills: int
    inputs: Json | None
    state: State | None = None
    error: str | None = None
    wake: datetime | None = None
    outputs: Json | None = None


class Progress(NamedTuple):
    """What many executions have done since their last saves."""

    checkpoints: Sequence[Checkpoint]
    task_runs: Sequence[TaskRun]
    lines: Sequence[LogLine]
    subflows: Sequence[NewExecution]


async def lock(tx: Transaction, ids: Sequence[str]) -> list[Ownership]:
    sql = "SELECT id, lease, saves FROM assetd.executions WHERE id = ANY ($ids::text[]) ORDER BY id FOR UPDATE"
    return await tx.records(Ownership, sql, ids=ids)


async def save(db: Queries, progress: Progress, ttl: timedelta) -> set[str]:
    """Stores the progress of each execution whose `Ownership` still matches, and gives their ids.

    It is one statement, since a short execution spends most of its time waiting for its saves.
    """
    sql = """
        WITH owned AS (
            UPDATE assetd.executions e SET
                saves = e.saves + 1, offered = DEFAULT, state = coalesce(s.state, e.state), error = s.error,
                resumptions = CASE WHEN s.wake > now() THEN 0 ELSE e.resumptions END,
                inputs = coalesce(s.inputs, e.inputs), outputs = s.outputs,
                ended = CASE WHEN s.state IS NOT NULL THEN now() END,
                lease = CASE WHEN s.state IS NULL AND s.wake IS NULL THEN e.lease END,
                due = CASE WHEN s.state IS NOT NULL THEN NULL
                    WHEN s.wake IS NULL THEN now() + $ttl WHEN e.kills > s.kills THEN now() ELSE s.wake END
            FROM json_to_recordset($checkpoints) AS s (
                id text, lease uuid, saves integer, kills integer, state text, error text, inputs json,
                wake timestamptz, outputs json
            )
            WHERE e.id = ANY ($ids::text[]) AND e.id = s.id AND e.lease = s.lease AND e.saves = s.saves
            RETURNING e.id
        ), runs AS (
            INSERT INTO assetd.task_runs
            SELECT * FROM json_populate_recordset(NULL::assetd.task_runs, $task_runs)
            WHERE execution_id = ANY (ARRAY(TABLE owned))
            ON CONFLICT (execution_id, key) DO UPDATE SET
                state = excluded.state, attempt = excluded.attempt, ended = excluded.ended, error = excluded.error,
                attempt_started = excluded.attempt_started, outputs = excluded.outputs, memo = excluded.memo,
                logged = excluded.logged
        ), logs AS (
            INSERT INTO assetd.logs (execution_id, time, task_id, level, message)
            SELECT execution_id, time, task_id, level, message FROM json_populate_recordset(NULL::assetd.logs, $lines)
            WHERE execution_id = ANY (ARRAY(TABLE owned))
        )
        SELECT ARRAY(TABLE owned), assetd.enqueue((
            SELECT json_agg(child) FROM json_array_elements($subflows) child
            WHERE child ->> 'parent' = ANY (ARRAY(TABLE owned))
        ))
    """
    return set(await db.value(sql, ids=[one.id for one in progress.checkpoints], ttl=ttl, **progress._asdict()))


async def last_errors(db: Queries, execution_id: str, most: int, longest: int) -> list[LogLine]:
    """An execution's last lines at ERROR since it was last retried, oldest first, each cut to `longest` characters."""
    sql = """
        SELECT execution_id, time, task_id, level, left(message, $longest) AS message FROM assetd.logs
        WHERE execution_id = $id AND level = 'ERROR'
            AND seq > (SELECT retried_after FROM assetd.executions WHERE id = $id)
        ORDER BY seq DESC LIMIT $most
    """
    rows = await db.fetch(sql, id=execution_id, most=most, longest=longest)
    return [LogLine(*row) for row in reversed(rows)]
