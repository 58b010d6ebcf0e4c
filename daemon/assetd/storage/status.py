"""SQL that looks at the whole: for `status` and for `catch-up`."""

# Whether any work with an origin up to $1 is left, from one snapshot: each stage hands over to the next in one
# transaction, so none can slip between the checks. A parent counts through its subflow. `stuck` are those that wait,
# however indirectly, for a paused flow, and may so fill their own flow's concurrency limit.
UNFINISHED = """
WITH RECURSIVE stuck (id, flow, parent) AS (
    SELECT e.id, e.flow, e.parent FROM assetd.flows f JOIN assetd.executions e ON e.flow = f.key AND e.state = 'QUEUED'
    WHERE f.paused AND e.parent IS NOT NULL
    UNION
    SELECT e.id, e.flow, e.parent FROM stuck JOIN assetd.executions e ON e.id = stuck.parent
    WHERE e.ended IS NULL AND e.lease IS NULL
)
SELECT EXISTS (SELECT FROM assetd.inbox WHERE received <= $1)
    OR EXISTS (SELECT FROM assetd.asset_events WHERE position > (SELECT position FROM assetd.cursor) AND origin <= $1)
    OR EXISTS (
        SELECT FROM assetd.triggers t WHERE due <= $1 AND NOT suspended AND NOT EXISTS (
            SELECT FROM assetd.executions e WHERE e.id = t.execution_id AND e.ended IS NULL
        )
    )
    OR EXISTS (
        SELECT FROM assetd.flows f JOIN assetd.executions e ON e.flow = f.key AND e.state = 'QUEUED'
        WHERE NOT f.paused AND e.origin <= $1
            AND coalesce(f.concurrency_limit > (SELECT count(*) FROM stuck WHERE flow = f.key), true)
    )
    OR EXISTS (
        SELECT FROM assetd.executions e WHERE state = 'RUNNING' AND origin <= $1 AND (lease IS NOT NULL OR NOT EXISTS (
            SELECT FROM assetd.executions child WHERE child.parent = e.id AND child.ended IS NULL
        ))
    )
"""

ENDED_SINCE = (
    "SELECT state, count(*) FROM assetd.executions WHERE ended >= $1 AND origin <= $1 GROUP BY state ORDER BY state"
)

FAILED_SINCE = """
SELECT id, flow, state, error FROM assetd.executions
WHERE ended >= $1 AND origin <= $1 AND state IN ('FAILED', 'KILLED') ORDER BY ended LIMIT 20
"""

BACKLOG = """
SELECT h.event, h.lineage, c.position AS cursor, clock_timestamp() AS now,
    (SELECT time FROM assetd.asset_events WHERE position > c.position ORDER BY position LIMIT 1) AS unread_since,
    (SELECT count(*) FROM assetd.inbox) AS inbox,
    (SELECT received FROM assetd.inbox ORDER BY id LIMIT 1) AS inbox_since,
    (SELECT count(*) FROM assetd.parked) AS parked,
    (SELECT count(*) FROM assetd.executions WHERE state = 'RUNNING') AS running
FROM assetd.head h, assetd.cursor c WHERE h.one AND c.one
"""

QUEUED = """
SELECT f.key, f.paused, coalesce(q.count, 0) AS queued, (SELECT created FROM assetd.executions
    WHERE seq = q.first) AS since
FROM assetd.flows f LEFT JOIN (
    SELECT flow, count(*), min(seq) AS first FROM assetd.executions WHERE state = 'QUEUED' GROUP BY flow
) q ON q.flow = f.key
WHERE q.count > 0 OR (f.paused AND NOT f.removed) ORDER BY f.key
"""

TICKS = """
SELECT flow, id, due FROM assetd.triggers WHERE timed AND due IS NOT NULL AND NOT suspended ORDER BY due LIMIT 20
"""

SUSPENDED = """
SELECT t.flow, t.id, t.error, f.missing_since,
    CASE WHEN timed THEN 0 ELSE (SELECT event FROM assetd.head) - greatest(since, position) END AS lag,
    (SELECT count(*) FROM assetd.firings WHERE flow = t.flow AND trigger_id = t.id AND execution_id IS NULL) AS waiting
FROM assetd.triggers t JOIN assetd.flows f ON f.key = t.flow WHERE suspended ORDER BY t.flow, t.id
"""

# Of the last 1,000 executions that failed, and within a day: each flow's latest, with their number.
FAILURES = """
SELECT * FROM (
    SELECT DISTINCT ON (flow) flow, id, error, ended, count(*) OVER (PARTITION BY flow)
    FROM (SELECT flow, id, error, ended FROM assetd.executions WHERE state = 'FAILED' ORDER BY seq DESC LIMIT 1000) last
    WHERE ended > now() - interval '1 day' ORDER BY flow, ended DESC
) latest
ORDER BY ended DESC LIMIT 10
"""

MISSING_FLOWS = "SELECT key FROM assetd.flows WHERE missing_since IS NOT NULL"

WAITS = """
SELECT flow, id, source, waiting, due, (SELECT time FROM assetd.asset_events WHERE position = (
    SELECT min(position) FROM assetd.firings WHERE flow = t.flow AND trigger_id = t.id AND execution_id IS NULL
)) AS oldest
FROM assetd.triggers t WHERE waiting IS NOT NULL AND NOT suspended ORDER BY flow, id
"""

EXPORTER_BACKLOG = """
SELECT (SELECT time FROM assetd.lineage_events WHERE position > $1 ORDER BY position LIMIT 1) AS oldest,
    (SELECT state FROM assetd.executions WHERE flow >= $2 AND flow <= $2 AND ended IS NOT NULL
        ORDER BY flow DESC, seq DESC LIMIT 1) AS last_state
"""
