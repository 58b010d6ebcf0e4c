"""Executions, their task runs and their logs. `claims` and `queue` have what a worker does to them."""

from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

import asyncpg

from assetd.model.batches import batches
from assetd.model.errors import Refused
from assetd.model.executions import ExecutionStatus, NewExecution, TaskRun
from assetd.model.limits import MIB
from assetd.model.states import State
from assetd.model.values import Json, dumps
from assetd.storage import operations
from assetd.storage.connection import Row
from assetd.storage.database import Database
from assetd.storage.outside_runs import Place, with_id
from assetd.storage.queries import Queries

_SELECT = """
    SELECT e.id, seq, flow, namespace, f.id AS flow_id, e.revision, state, error, trigger_id, trigger, inputs, parent,
        partition, created, started, ended, labels, outputs,
        (SELECT namespace FROM assetd.flows WHERE key = (SELECT flow FROM assetd.executions WHERE id = e.parent))
            AS parent_namespace
    FROM assetd.executions e, LATERAL (SELECT namespace, id FROM assetd.flows WHERE key = e.flow LIMIT 1) f
"""
_FOUND_BY = """(
    SELECT * FROM assetd.executions WHERE {} AND seq < $before
        AND ($flows::text[] IS NULL OR flow = ANY ($flows)) AND ($state::text IS NULL OR state = $state) OFFSET 0
) e"""
_OF_PARTITIONS = _FOUND_BY.format("partition = ANY ($partitions::text[])")
_WITH_LABELS = _FOUND_BY.format("labels @> $labels::text::jsonb")


class StoredExecution(NamedTuple):
    id: str
    seq: int
    """Rises with each execution that is queued."""
    flow: str
    namespace: str
    flow_id: str
    revision: int
    state: State
    error: str | None
    trigger_id: str | None
    trigger: Json | None
    inputs: Json | None
    parent: str | None
    partition: str | None
    created: datetime
    started: datetime | None
    ended: datetime | None
    labels: dict[str, str] | None
    outputs: Json | None
    parent_namespace: str | None


class Chosen(NamedTuple):
    id: str
    namespace: str
    parent: str | None


class BriefTaskRun(NamedTuple):
    """A task run with only the start of its error and of its outputs' JSON."""

    id: str
    task_id: str
    state: str
    attempt: int
    started: datetime
    attempt_started: datetime
    ended: datetime | None
    error: str | None
    outputs: str | None
    called: str | None
    """As `TaskRun.called`."""


class Related(NamedTuple):
    id: str
    flow: str
    namespace: str
    state: State
    parent: str | None


class Output(NamedTuple):
    """An asset that a task run has reported as its output, and how that run ended."""

    asset_id: str
    task_id: str
    state: str


class StoredLogLine(NamedTuple):
    seq: int
    time: datetime
    task_id: str | None
    level: str
    message: str


def _stored(row: Row) -> StoredExecution:
    return StoredExecution(**{**row, "state": State(row["state"])})


async def enqueue(db: Queries, executions: Sequence[NewExecution]) -> None:
    """Raises Refused if a partition has an unfinished execution of the same trigger."""
    with _refusing_overlap():
        await db.fetch("SELECT assetd.enqueue($executions)", executions=executions)


async def set_labels(db: Queries, execution_id: str, labels: Mapping[str, str]) -> None:
    sql = "UPDATE assetd.executions SET labels = $labels::text::jsonb WHERE id = $id"
    await db.fetch(sql, id=execution_id, labels=dumps(labels))


@contextmanager
def _refusing_overlap() -> Iterator[None]:
    try:
        yield
    except asyncpg.UniqueViolationError:
        raise Refused(
            "another execution for that partition has not ended. `assetd execution list --partition KEY` shows it"
        ) from None


async def find(db: Queries, execution_id: str) -> StoredExecution | None:
    row = await db.row(f"{_SELECT} WHERE e.id = $id", id=execution_id)
    return _stored(row) if row else None


async def statuses(db: Queries, ids: Sequence[str]) -> dict[str, ExecutionStatus]:
    sql = "SELECT id, state, coalesce(started, created), ended FROM assetd.executions WHERE id = ANY ($ids::text[])"
    return {id: ExecutionStatus(*status) for id, *status in await db.fetch(sql, ids=ids)}


async def newest(
    db: Queries,
    *,
    flows: Sequence[str] | None,
    state: State | None,
    before: int,
    partitions: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> AsyncIterator[StoredExecution]:
    """The executions whose `seq` is below `before`, newest first. They are read 2 MiB at a time."""
    sql = f"""
        SELECT seq, coalesce(octet_length(trigger::text), 0) + coalesce(octet_length(inputs::text), 0) AS size
        FROM {_OF_PARTITIONS if partitions else _WITH_LABELS if labels else _narrowed(flows, state)}
        ORDER BY seq DESC LIMIT 100
    """
    wanted = {"flows": flows, "state": state, "partitions": partitions, "labels": dumps(labels)}
    while sizes := await db.fetch(sql, before=before, **wanted):
        for batch in batches(sizes, 2 * MIB, lambda row: row["size"]):
            seqs = [row["seq"] for row in batch]
            for row in await db.fetch(f"{_SELECT} WHERE seq = ANY ($seqs::bigint[]) ORDER BY seq DESC", seqs=seqs):
                # Its state may have moved on between the two statements.
                if state in (None, row["state"]) and (labels or {}).items() <= (row["labels"] or {}).items():
                    yield _stored(row)
        before = sizes[-1]["seq"]


def _narrowed(flows: Sequence[str] | None, state: State | None) -> str:
    """The rows for `newest`. Each filter has a statement of its own, and so a plan with the index that suits it.

    Most indexes are in order only within a flow. Then the page is merged from the flows that have the newest rows.
    """
    older = "assetd.executions WHERE seq < $before"
    if flows is None and state is None:
        return older

    # With `=` on an index's first column, the planner might rather walk back through all executions by their seq.
    of_flow = f"{older} AND flow = ANY (ARRAY[w.flow])"
    if state is None:
        scans = [f"{of_flow} ORDER BY flow DESC, seq DESC"]
    elif state is State.RUNNING:
        scans = [f"{of_flow} AND state = 'RUNNING' ORDER BY seq + 0 DESC"]
    elif state is State.QUEUED:
        queued = f"{of_flow} AND state = 'QUEUED' AND backfill = {{}} ORDER BY flow DESC, backfill DESC, seq DESC"
        scans = [queued.format(backfill) for backfill in (False, True)]
    else:
        ended = "ended IS NOT NULL AND state = ANY (ARRAY[$state::text]) AND flow = w.flow"
        scans = [f"{older} AND {ended} ORDER BY state DESC, seq DESC"]

    def newest_of_flow(limit: int) -> str:
        return " UNION ALL ".join(f"(SELECT seq FROM {scan} LIMIT {limit})" for scan in scans)

    return f"""
        unnest(ARRAY(
            SELECT seq FROM (
                SELECT flow FROM unnest(coalesce($flows::text[], ARRAY(SELECT key FROM assetd.flows))) w (flow),
                    LATERAL ({newest_of_flow(1)}) e
                GROUP BY flow ORDER BY max(seq) DESC LIMIT 100
            ) w, LATERAL ({newest_of_flow(100)}) e
            ORDER BY seq DESC LIMIT 100
        )) AS page (seq), LATERAL (SELECT trigger, inputs FROM assetd.executions WHERE seq = page.seq LIMIT 1) e
    """


async def choose(db: Queries, *, flow: str | None, states: Collection[State], since: datetime | None) -> list[Chosen]:
    """The executions in these states, oldest first. `since` goes by their end, or else by their creation."""
    sql = """
        SELECT e.id, namespace, parent FROM assetd.executions e JOIN assetd.flows f ON f.key = e.flow
        WHERE state = ANY ($states::text[]) AND ($flow::text IS NULL OR flow = $flow)
            AND ($since::timestamptz IS NULL OR coalesce(ended, created) >= $since)
        ORDER BY seq
    """
    return await db.records(Chosen, sql, flow=flow, states=states, since=since)


async def subflows_of_finished_tasks(db: Queries, parents: Collection[str]) -> set[str]:
    """The subflows that a retry of these executions does not call again, since the task that called each is kept."""
    sql = """
        SELECT outputs ->> 'executionId' FROM assetd.task_runs
        WHERE execution_id = ANY ($parents::text[]) AND state IN ('SUCCESS', 'WARNING') AND starts_with(key, 'tasks/')
    """
    return set(await db.values(sql, parents=parents))


async def task_runs(db: Queries, execution_id: str) -> list[TaskRun]:
    """An execution's task runs, oldest first."""
    sql = "SELECT * FROM assetd.task_runs WHERE execution_id = $id ORDER BY started, key"
    return [TaskRun(**{**row, "state": State(row["state"])}) for row in await db.fetch(sql, id=execution_id)]


async def last_task_runs(db: Queries, execution_id: str, limit: int, state: State | None = None) -> list[BriefTaskRun]:
    """An execution's last task runs, oldest first."""
    sql = """
        SELECT id, task_id, state, attempt, started, attempt_started, ended, left(error, 1000) AS error,
            nullif(left(outputs::text, 1000), '{}') AS outputs,
            coalesce(outputs ->> 'executionId', memo ->> 'executionId') AS called
        FROM (
            SELECT * FROM assetd.task_runs WHERE execution_id = $id AND coalesce(state = $state, true)
            ORDER BY started DESC, key DESC LIMIT $limit
        ) last
    """
    return (await db.records(BriefTaskRun, sql, id=execution_id, state=state, limit=limit))[::-1]


async def last_run_of_each_task(db: Queries, execution_id: str) -> dict[str, TaskRun]:
    """The runs have no outputs, and of their memos only the branch."""
    sql = """
        SELECT DISTINCT ON (task_id) execution_id, key, id, task_id, path, started, attempt_started, state,
            json_build_object('branch', memo -> 'branch') AS memo
        FROM assetd.task_runs WHERE execution_id = $id ORDER BY task_id, started DESC, key DESC
    """
    rows = await db.fetch(sql, id=execution_id)
    return {row["task_id"]: TaskRun(**{**row, "state": State(row["state"])}) for row in rows}


async def related(db: Queries, ids: Collection[str]) -> dict[str, Related]:
    """Those of these executions that are still kept."""
    sql = """
        SELECT id, flow, (SELECT namespace FROM assetd.flows WHERE key = flow), state, parent
        FROM assetd.executions WHERE id = ANY ($ids::text[])
    """
    return {one.id: one for one in await db.records(Related, sql, ids=ids)} if ids else {}


async def outputs(db: Queries, execution: StoredExecution, limit: int) -> list[Output]:
    """What an execution's tasks have reported, as far as the lineage log has kept it. The last report comes first."""
    sql = f"""
        SELECT json_array_elements(outputs) ->> 'id' AS asset_id, task_id, state
        FROM ({with_id("executionId")}) l, json_to_record(body::json) AS fields (state text, outputs json)
        WHERE namespace || '.' || flow_id = $flow LIMIT $limit
    """
    given = {"json_id": dumps(execution.id), "position": Place().position, "flow": execution.flow}
    return await db.records(Output, sql, **given, limit=limit)


async def log_lines(db: Queries, execution_id: str, after: int, task_id: str | None = None) -> list[StoredLogLine]:
    """The next 1,000 lines of an execution's log, up to the first that passes 2 MiB."""
    sql = """
        SELECT seq, time, task_id, level, message FROM (
            SELECT *, sum(octet_length(message)) OVER (ORDER BY seq) - octet_length(message) AS bytes_before
            FROM assetd.logs
            WHERE execution_id = $id AND seq > $after AND ($task_id::text IS NULL OR task_id = $task_id)
            ORDER BY seq LIMIT 1000
        ) page
        WHERE bytes_before < 2097152 ORDER BY seq
    """
    return await db.records(StoredLogLine, sql, id=execution_id, after=after, task_id=task_id)


async def last_lines(
    db: Queries, execution_id: str, task_id: str, level: str | None, since: datetime
) -> list[StoredLogLine]:
    """The starts of a task's last 100 lines since a time, oldest first."""
    sql = """
        SELECT seq, time, task_id, level, left(message, 1000) AS message FROM assetd.logs
        WHERE execution_id = $id AND task_id = $task_id AND coalesce(level = $level, true) AND time >= $since
        ORDER BY seq DESC LIMIT 100
    """
    return (await db.records(StoredLogLine, sql, id=execution_id, task_id=task_id, level=level, since=since))[::-1]


async def kill(db: Database, ids: Sequence[str], *, skip_finally: bool, by: str | None = None) -> dict[str, State]:
    """Asks these executions and their subflows to end, and gives the state of each that had not ended.

    One that is queued ends here. Any other is ended by the worker that has it, or that claims it next.
    """
    sql = """
        WITH RECURSIVE family (id) AS (
            SELECT id FROM assetd.executions WHERE id = ANY ($ids::text[]) AND ended IS NULL
            UNION SELECT e.id FROM assetd.executions e JOIN family ON e.parent = family.id
        )
        UPDATE assetd.executions SET
            kills = kills + $kills, offered = DEFAULT,
            state = CASE state WHEN 'QUEUED' THEN 'KILLED' ELSE state END,
            ended = CASE state WHEN 'QUEUED' THEN now() END,
            due = CASE WHEN state = 'RUNNING' AND lease IS NULL THEN now() ELSE due END
        WHERE id = ANY (ARRAY(TABLE family)) AND ended IS NULL
        RETURNING id, state
    """
    async with db.transaction() as tx:
        rows = await tx.fetch(sql, ids=ids, kills=2 if skip_finally else 1)
        if by:
            await operations.note(tx, [row["id"] for row in rows], "kill", by)
    await db.wakeups.notify("leases")
    await db.wakeups.notify("queue")
    return {row["id"]: State(row["state"]) for row in rows}


async def retry(db: Queries, execution_id: str, *, revision: int, inputs: Json | None, from_start: bool) -> bool:
    """Queues a failed, killed or cancelled execution again, and says whether it was one.

    Unless `from_start`, the tasks that succeeded are kept. Those of `errors` and `finally` always run again.
    """
    sql = """
        WITH retried AS (
            UPDATE assetd.executions SET state = 'QUEUED', error = NULL, ended = NULL, kills = 0, resumptions = 0,
                retries = retries + 1, origin = now(), revision = $revision, inputs = $inputs, outputs = NULL,
                retried_after = (SELECT coalesce(max(seq), 0) FROM assetd.logs WHERE execution_id = $id),
                offered = DEFAULT
            WHERE id = $id AND state IN ('FAILED', 'KILLED', 'CANCELLED') RETURNING id
        ), forgotten AS (
            DELETE FROM assetd.task_runs WHERE execution_id IN (TABLE retried)
                AND ($from_start OR state NOT IN ('SUCCESS', 'WARNING') OR NOT starts_with(key, 'tasks/'))
        )
        TABLE retried
    """
    with _refusing_overlap():
        return bool(await db.fetch(sql, id=execution_id, revision=revision, inputs=inputs, from_start=from_start))


async def succeeded(db: Queries, flow: str, keys: Sequence[str]) -> set[str]:
    """Those of these partitions, or ticks in seconds since 1970, for which the flow has ever succeeded."""
    sql = "SELECT key FROM assetd.successes WHERE flow = $flow AND key = ANY ($keys::text[])"
    return set(await db.values(sql, flow=flow, keys=keys))


async def unfinished_ticks(db: Queries, flow: str, trigger_id: str) -> set[datetime]:
    sql = """
        SELECT tick FROM assetd.executions WHERE flow = $flow AND state = 'QUEUED' AND trigger_id = $trigger_id
        UNION SELECT tick FROM assetd.executions WHERE flow = $flow AND state = 'RUNNING' AND trigger_id = $trigger_id
    """
    return set(await db.values(sql, flow=flow, trigger_id=trigger_id))


async def cancel_backfills(db: Queries, flow: str, error: str) -> tuple[list[str], int]:
    """Cancels the queued executions of a flow's backfills. Gives their ids, and counts the running ones."""
    sql = """
        WITH cancelled AS (
            UPDATE assetd.executions SET state = 'CANCELLED', ended = now(), error = $error
            WHERE flow = $flow AND backfill AND state = 'QUEUED' RETURNING id
        )
        SELECT ARRAY(TABLE cancelled), count(*) FROM assetd.executions
        WHERE flow = $flow AND backfill AND state = 'RUNNING'
    """
    [(cancelled, running)] = await db.fetch(sql, flow=flow, error=error)
    return cancelled, running
