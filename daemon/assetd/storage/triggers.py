"""SQL of the triggers: their cursor, what waits in them, their ticks, and what they fired."""

ARMED = """
SELECT t.flow, t.id, f.revision, t.source, t.waiting, greatest(t.since, t.position) AS since
FROM assetd.triggers t JOIN assetd.flows f ON f.key = t.flow
WHERE NOT t.timed AND NOT t.suspended AND ($1::text IS NULL OR t.flow = $1) ORDER BY t.flow, t.id
"""

# Suspends the trigger ($1, $2) for the error $3, unless flows were loaded after load $4 and may have mended it.
FAIL = """
WITH turn AS (UPDATE assetd.cursor SET turn = turn + 1, loads = loads + 1 WHERE loads = $4 RETURNING position)
UPDATE assetd.triggers t SET suspended = true, position = greatest(t.position, turn.position), error = $3
FROM turn WHERE (flow, id) = ($1, $2) RETURNING id
"""

# From one snapshot: the cursor, and of the next $1 events (or 8 MiB) those of the kinds $2, and always the last.
# `taken` names the triggers to which a replay gave the event already.
UNREAD = """
SELECT c.turn, c.loads, c.position AS cursor, (SELECT event FROM assetd.head) AS head, clock_timestamp() AS now,
    (SELECT min(due) FROM assetd.triggers WHERE NOT timed AND NOT suspended) AS due, e.*,
    ARRAY(SELECT flow || '/' || trigger_id FROM assetd.firings WHERE position = e.position) AS taken
FROM (TABLE assetd.cursor LIMIT 1) c LEFT JOIN LATERAL (
    SELECT *, lead(position) OVER log IS NULL AS is_last, sum(size) OVER log - size AS bytes_before
    FROM (
        SELECT position, kind, time, origin, chain, changed, quiet,
            CASE WHEN wanted THEN asset END AS asset, CASE WHEN wanted THEN size ELSE 0 END AS size
        FROM assetd.asset_events, LATERAL (SELECT kind = ANY ($2::text[]) AND NOT quiet AS wanted) filter
        WHERE position > c.position ORDER BY position LIMIT $1
    ) page
    WINDOW log AS (ORDER BY position)
) e ON (e.asset IS NOT NULL OR e.is_last) AND e.bytes_before < 8388608
ORDER BY e.position
"""

WAITING = """
SELECT flow, id, flow || '/' || id AS key, waiting FROM assetd.triggers
WHERE waiting IS NOT NULL AND ((flow, id) IN (SELECT * FROM unnest($1::text[], $2::text[])) OR due <= $3)
"""

LATEST_WAITING_EVENTS = """
SELECT * FROM assetd.asset_events WHERE position = ANY (ARRAY(
    SELECT max(position) FROM assetd.firings JOIN assetd.asset_events USING (position)
    WHERE flow = $1 AND trigger_id = $2 AND execution_id IS NULL GROUP BY asset_id
))
ORDER BY position
"""

# Stores a plan, if it is still turn $1. Gives no row if it is not.
DISPATCH = """
WITH moved AS (
    UPDATE assetd.cursor SET turn = turn + 1, position = coalesce($2, position) WHERE turn = $1 RETURNING turn
), fired AS (
    INSERT INTO assetd.firings (position, flow, trigger_id, execution_id, forced)
    SELECT new.*, CASE WHEN $4 THEN turn ELSE 0 END
        FROM moved, unnest($5::bigint[], $6::text[], $7::text[], $8::text[]) new
), released AS (
    UPDATE assetd.firings f SET execution_id = s.execution_id
    FROM moved, unnest($9::text[], $10::text[], $11::text[]) s (flow, trigger_id, execution_id)
    WHERE (f.flow, f.trigger_id) = (s.flow, s.trigger_id) AND f.execution_id IS NULL
), waits AS (
    UPDATE assetd.triggers t SET waiting = w.waiting::json, due = w.due
    FROM moved, unnest($12::text[], $13::text[], $14::text[], $15::timestamptz[]) w (flow, id, waiting, due)
    WHERE (t.flow, t.id) = (w.flow, w.id)
)
SELECT assetd.enqueue($3) FROM moved
"""

LOCK_CURSOR = "SELECT turn FROM assetd.cursor FOR UPDATE"

# A page of $6 events or 8 MiB.
EVENTS_BETWEEN = """
SELECT * FROM (
    SELECT *, sum(size) OVER (ORDER BY position) - size AS bytes_before FROM assetd.asset_events
    WHERE position > $1 AND position <= $2 AND time >= $3 AND time < $4 AND kind = ANY ($5::text[])
    ORDER BY position LIMIT $6
) page
WHERE bytes_before < 8388608 ORDER BY position
"""

# An asset's last $2 events, and its last write, which its readers' USED events may have pushed out of those.
EVENTS_TO_EXPLAIN = """
SELECT e.*, CASE WHEN e.output THEN l.body::json ->> 'state' END AS writer_state
FROM assetd.asset_events e LEFT JOIN assetd.lineage_events l ON l.position = e.lineage
WHERE e.position = ANY (ARRAY(
    (SELECT position FROM assetd.asset_events WHERE asset_id = $1 ORDER BY position DESC LIMIT $2)
    UNION
    (SELECT position FROM assetd.asset_events WHERE asset_id = $1 AND kind <> 'USED' ORDER BY position DESC LIMIT 1)
))
ORDER BY e.position
"""

FIRINGS = """
SELECT f.position, f.trigger_id, f.execution_id, e.state, e.error
FROM assetd.firings f LEFT JOIN assetd.executions e ON e.id = f.execution_id
WHERE f.position = ANY ($2::bigint[]) AND f.flow = $1 ORDER BY f.forced
"""

STARTED_BY = """
SELECT f.position, e.id, e.flow, e.state, (SELECT namespace FROM assetd.flows WHERE key = e.flow)
FROM assetd.firings f JOIN assetd.executions e ON e.id = f.execution_id WHERE f.position = ANY ($1::bigint[]) LIMIT 500
"""

# `read_to` is how far each has read.
OF_FLOW = """
SELECT t.*, greatest(t.position, CASE WHEN NOT suspended THEN c.position END) AS read_to
FROM assetd.triggers t, assetd.cursor c WHERE flow = $1
"""

# The position past which a trigger that was loaded now would see events.
NEW_TRIGGERS_PLACE = "SELECT CASE loads WHEN 0 THEN 0 ELSE event END FROM assetd.cursor, assetd.head"

GIVEN_UP_UNCOUNTED = "SELECT * FROM assetd.given_up WHERE unread IS NULL ORDER BY id"

GIVEN_UP_COUNTED = "UPDATE assetd.given_up SET unread = $2 WHERE id = $1 AND unread IS NULL RETURNING id"

GIVEN_UP_OF_FLOW = "SELECT * FROM assetd.given_up WHERE flow = $1 AND waiting + unread > 0 ORDER BY id"

# The ticks and checks up to just past the next poll. A schedule waits for its last execution to end.
NEXT_TICKS = """
SELECT t.flow, t.id, t.source, t.due, f.revision, clock_timestamp() AS now, (SELECT loads FROM assetd.cursor),
    (SELECT min(started) FROM assetd.daemons WHERE until > now()) AS watched_since
FROM assetd.triggers t JOIN assetd.flows f ON f.key = t.flow
WHERE t.timed AND NOT t.suspended AND t.due <= least($1::timestamptz, now() + interval '3 seconds')
  AND coalesce((SELECT ended IS NOT NULL FROM assetd.executions WHERE id = t.execution_id), true)
ORDER BY t.due LIMIT 100
"""

# Moves the trigger on from $3, unless another daemon has.
TICK = """
WITH moved AS (
    UPDATE assetd.triggers SET due = $4, execution_id = $5
    WHERE flow = $1 AND id = $2 AND due = $3 AND NOT suspended RETURNING 1
)
SELECT assetd.enqueue($6) FROM moved
"""
