"""SQL of executions, their task runs and their logs."""

from assetd.storage.events import BRIEF

ENQUEUE = "SELECT assetd.enqueue($1)"

CLAIM = "SELECT * FROM assetd.claim($1, $2, $3, $4, $5, $6, $7)"

# Gives the leases that are still the caller's. A row that is locked is being saved, which renews it too.
RENEW = """
WITH own AS (
    SELECT id, kills FROM assetd.executions WHERE id = ANY ($1::text[]) AND lease = ANY ($2::uuid[])
), renewed AS (
    UPDATE assetd.executions SET due = now() + $3 WHERE id = ANY (ARRAY(
        SELECT id FROM assetd.executions WHERE id = ANY ($1::text[]) AND lease = ANY ($2::uuid[]) FOR UPDATE SKIP LOCKED
    ))
)
TABLE own
"""

LOCK = "SELECT id, lease, saves FROM assetd.executions WHERE id = ANY ($1::text[]) ORDER BY id FOR UPDATE"

# Writes the progress of many executions, each only if its lease and count of saves match, and gives their ids.
# With a `state` the execution ends, and with a `wake` time it waits; both give up the lease.
SAVE = """
WITH owned AS (
    UPDATE assetd.executions e SET
        saves = e.saves + 1, state = coalesce(s.state, e.state), error = s.error,
        resumptions = CASE WHEN s.wake > now() THEN 0 ELSE e.resumptions END, inputs = coalesce(s.inputs, e.inputs),
        ended = CASE WHEN s.state IS NOT NULL THEN now() END,
        lease = CASE WHEN s.state IS NULL AND s.wake IS NULL THEN e.lease END,
        due = CASE WHEN s.state IS NOT NULL THEN NULL
            WHEN s.wake IS NULL THEN now() + $6 WHEN e.kills > s.kills THEN now() ELSE s.wake END
    FROM json_to_recordset($2) AS s (
        id text, lease uuid, saves integer, kills integer, state text, error text, inputs json, wake timestamptz
    )
    WHERE e.id = ANY ($1::text[]) AND e.id = s.id AND e.lease = s.lease AND e.saves = s.saves
    RETURNING e.id
), runs AS (
    INSERT INTO assetd.task_runs
    SELECT * FROM json_populate_recordset(NULL::assetd.task_runs, $3) WHERE execution_id = ANY (ARRAY(TABLE owned))
    ON CONFLICT (execution_id, key) DO UPDATE SET
        state = excluded.state, attempt = excluded.attempt, ended = excluded.ended, error = excluded.error,
        attempt_started = excluded.attempt_started, outputs = excluded.outputs, memo = excluded.memo,
            logged = excluded.logged
), logs AS (
    INSERT INTO assetd.logs (execution_id, time, task_id, level, message)
    SELECT execution_id, time, task_id, level, message FROM json_populate_recordset(NULL::assetd.logs, $4)
    WHERE execution_id = ANY (ARRAY(TABLE owned))
)
SELECT ARRAY(TABLE owned), assetd.enqueue((
    SELECT json_agg(child) FROM json_array_elements($5) child WHERE child ->> 'parent' = ANY (ARRAY(TABLE owned))
))
"""

TASK_RUNS = "SELECT * FROM assetd.task_runs WHERE execution_id = $1 ORDER BY started, key"

# The last $2, newest first, each with the start of its outputs as text.
BRIEF_TASK_RUNS = """
SELECT id, task_id, state, attempt, started, ended, left(error, 1000) AS error,
    nullif(left(outputs::text, 1000), '{}') AS outputs
FROM (SELECT * FROM assetd.task_runs WHERE execution_id = $1 ORDER BY started DESC, key DESC LIMIT $2) last
"""

FIND = """
SELECT e.*, f.namespace, f.id AS flow_id FROM assetd.executions e JOIN assetd.flows f ON f.key = e.flow WHERE e.id = $1
"""

_SIZE = "coalesce(octet_length(trigger::text), 0) + coalesce(octet_length(inputs::text), 0) AS size"

# Newest first, before seq $1. Each filter has a statement of its own, and so a plan with the index that suits it.
LIST = f"""
SELECT seq, {_SIZE} FROM assetd.executions
WHERE seq < $1 AND ($3::text IS NULL OR state = $3) ORDER BY seq DESC LIMIT $2
"""

LIST_OF_FLOW = f"""
SELECT seq, {_SIZE} FROM assetd.executions
WHERE seq < $1 AND ($3::text IS NULL OR state = $3) AND flow = $4 ORDER BY seq DESC LIMIT $2
"""

LIST_UNFINISHED = f"""
SELECT seq, {_SIZE} FROM unnest(ARRAY(
    (SELECT seq FROM assetd.executions WHERE state = 'QUEUED' AND $3 = 'QUEUED' AND seq < $1 ORDER BY flow)
    UNION ALL
    (SELECT seq FROM assetd.executions WHERE state = 'RUNNING' AND $3 = 'RUNNING' AND seq < $1 ORDER BY flow)
    ORDER BY seq DESC LIMIT $2
)) AS page (seq) JOIN assetd.executions USING (seq) ORDER BY seq DESC
"""

LIST_TROUBLED = f"""
SELECT seq, {_SIZE} FROM assetd.executions
WHERE seq < $1 AND state = $3 AND state IN ('WARNING', 'FAILED', 'KILLED', 'CANCELLED') ORDER BY seq DESC LIMIT $2
"""

LISTED = """
SELECT e.*, f.namespace, f.id AS flow_id FROM assetd.executions e JOIN assetd.flows f ON f.key = e.flow
WHERE seq = ANY ($1::bigint[]) ORDER BY seq DESC
"""

CAUSES = """
SELECT e.* FROM assetd.firings f JOIN assetd.asset_events e USING (position) WHERE f.execution_id = $1
ORDER BY position DESC LIMIT $2
"""

BRIEF_CAUSES = f"""
SELECT {BRIEF} FROM assetd.firings f JOIN assetd.asset_events e USING (position) WHERE f.execution_id = $1
ORDER BY position DESC LIMIT $2
"""

# Up to 1,000 lines, and up to the first that passes 2 MiB.
LOGS = """
SELECT * FROM (
    SELECT *, sum(octet_length(message)) OVER (ORDER BY seq) - octet_length(message) AS bytes_before FROM assetd.logs
    WHERE execution_id = $1 AND seq > $2 ORDER BY seq LIMIT 1000
) page
WHERE bytes_before < 2097152 ORDER BY seq
"""

# Reaches subflows too. One that has not started ends here; its claimant ends any other.
KILL = """
WITH RECURSIVE family (id) AS (
    SELECT id FROM assetd.executions WHERE id = ANY ($1::text[]) AND ended IS NULL
    UNION SELECT e.id FROM assetd.executions e JOIN family ON e.parent = family.id
)
UPDATE assetd.executions SET
    kills = kills + $2,
    state = CASE state WHEN 'QUEUED' THEN 'KILLED' ELSE state END,
    ended = CASE state WHEN 'QUEUED' THEN now() END,
    due = CASE WHEN state = 'RUNNING' AND lease IS NULL THEN now() ELSE due END
WHERE id = ANY (ARRAY(TABLE family)) AND ended IS NULL
RETURNING id, state
"""

# Keeps the tasks that succeeded. Those of `errors` and `finally` run again.
RETRY = """
WITH retried AS (
    UPDATE assetd.executions SET
        state = 'QUEUED', error = NULL, ended = NULL, kills = 0, resumptions = 0, retries = retries + 1, origin = now()
    WHERE id = $1 AND state IN ('FAILED', 'KILLED', 'CANCELLED') RETURNING id
), forgotten AS (
    DELETE FROM assetd.task_runs
    WHERE execution_id IN (TABLE retried) AND (state NOT IN ('SUCCESS', 'WARNING') OR NOT starts_with(key, 'tasks/'))
)
TABLE retried
"""

# What must run for executions $1 to end: they, their subflows, and what is ahead of those under a concurrency limit.
NEEDED_FOR = """
WITH RECURSIVE needed (id, flow, seq) AS (
    SELECT id, flow, seq FROM assetd.executions WHERE id = ANY ($1::text[])
    UNION
    SELECT other.* FROM needed, LATERAL (
        SELECT id, flow, seq FROM assetd.executions WHERE parent = needed.id
        UNION ALL
        SELECT id, flow, seq FROM assetd.executions
        WHERE flow = needed.flow AND state = 'RUNNING' AND flow IN (SELECT key FROM assetd.flows
            WHERE concurrency_limit > 0)
        UNION ALL (
            SELECT id, flow, seq FROM assetd.executions
            WHERE flow = needed.flow AND state = 'QUEUED' AND seq < needed.seq
              AND flow IN (SELECT key FROM assetd.flows WHERE concurrency_limit > 0)
            ORDER BY seq LIMIT 100
        )
    ) other
)
SELECT ARRAY(SELECT id FROM needed)
"""
