"""SQL of the loaded flows."""

# Waits for a dispatch under way, and makes any that was planned with the old triggers start over.
TAKE_TURN = "UPDATE assetd.cursor SET turn = turn + 1, loads = loads + 1 RETURNING loads"

CURRENT = """
SELECT f.*, r.source::text FROM assetd.flows f JOIN assetd.flow_revisions r ON (r.flow, r.revision) = (f.key,
    f.revision)
ORDER BY key
"""

NAMES = "SELECT key, namespace, id FROM assetd.flows ORDER BY key"

FIND_EVEN_REMOVED = "SELECT * FROM assetd.flows WHERE key = $1"

FIND = "SELECT * FROM assetd.flows WHERE key = $1 AND NOT removed"

SOURCE = "SELECT source FROM assetd.flow_revisions WHERE flow = $1 AND revision = $2"

STORE = """
WITH revisions AS (
    INSERT INTO assetd.flow_revisions SELECT * FROM json_populate_recordset(NULL::assetd.flow_revisions, $1)
), removed AS (
    UPDATE assetd.flows SET removed = true, missing_since = now() WHERE key = ANY ($3::text[])
), suspended AS (
    UPDATE assetd.triggers t SET suspended = true, position = greatest(t.position, c.position) FROM assetd.cursor c
    WHERE flow = ANY ($3::text[]) AND NOT suspended
)
INSERT INTO assetd.flows (key, namespace, id, revision, disabled, concurrency_limit, concurrency_behavior)
SELECT key, namespace, id, revision, disabled, concurrency_limit, concurrency_behavior
FROM json_populate_recordset(NULL::assetd.flows, $2)
ON CONFLICT (key) DO UPDATE SET
    namespace = excluded.namespace, id = excluded.id, revision = excluded.revision, disabled = excluded.disabled,
    concurrency_limit = excluded.concurrency_limit, concurrency_behavior = excluded.concurrency_behavior,
    removed = false, missing_since = NULL
"""

PAUSE = "UPDATE assetd.flows SET paused = $2 WHERE key = $1 RETURNING key"

MISSING_BEFORE = "SELECT key FROM assetd.flows WHERE missing_since < $1"

FORGET_MISSING = """
WITH flows AS (UPDATE assetd.flows SET missing_since = NULL WHERE missing_since < $1 RETURNING key), exporters AS (
    DELETE FROM assetd.exporters WHERE flow IN (TABLE flows)
)
SELECT flow, id FROM assetd.triggers WHERE flow IN (TABLE flows)
"""

TRIGGERS = "SELECT flow, id, timed, source, due, suspended FROM assetd.triggers WHERE flow = ANY ($1::text[])"

# Drops the triggers ($1, $2) for the reasons $3, and notes what that gives up.
DROP_TRIGGERS = """
WITH gone AS (
    DELETE FROM assetd.triggers t USING unnest($1::text[], $2::text[], $3::text[]) AS dropped (flow, id, reason)
    WHERE (t.flow, t.id) = (dropped.flow, dropped.id) RETURNING t.*, reason
), firings AS (
    DELETE FROM assetd.firings WHERE execution_id IS NULL AND (flow, trigger_id) IN (SELECT flow, id FROM gone)
    RETURNING flow, trigger_id AS id, position
), waited AS (
    SELECT flow, id, count(*), min(position) AS first FROM firings GROUP BY flow, id
)
INSERT INTO assetd.given_up (flow, trigger_id, source, reason, waiting, first_waiting, read_to, head)
SELECT flow, id, source, reason, coalesce(waited.count, 0), waited.first, read_to, h.event
FROM gone LEFT JOIN waited USING (flow, id), assetd.cursor c, assetd.head h,
    greatest(gone.since, gone.position, CASE WHEN NOT suspended THEN c.position END) AS read_to
WHERE NOT timed AND (waited.count > 0 OR read_to < h.event)
"""

# Resumes the suspended triggers of the flows $1, and takes the cursor back to the one that is furthest behind.
RESUME_TRIGGERS = """
WITH resumed AS (
    UPDATE assetd.triggers SET suspended = false, error = NULL WHERE suspended AND flow = ANY ($1::text[])
    RETURNING CASE WHEN NOT timed THEN greatest(since, position) END AS position
), back AS (
    SELECT min(position) AS position FROM resumed
), others AS (
    UPDATE assetd.triggers t SET position = c.position FROM assetd.cursor c, back
    WHERE back.position < c.position AND NOT t.suspended AND t.position < c.position
)
UPDATE assetd.cursor c SET position = back.position FROM back WHERE back.position < c.position
"""

# An edited trigger keeps its place. If events wait in it, it is due at once, so that the new rules judge them.
STORE_TRIGGERS = """
INSERT INTO assetd.triggers (flow, id, timed, source, due, since)
SELECT flow, id, timed, source, due, CASE WHEN $2 THEN 0 ELSE (SELECT event FROM assetd.head) END
FROM json_populate_recordset(NULL::assetd.triggers, $1)
ON CONFLICT (flow, id) DO UPDATE SET
    source = excluded.source, due = CASE WHEN triggers.waiting IS NULL THEN excluded.due ELSE now() END
"""

# Replaces the exporters of the flows $1.
STORE_EXPORTERS = """
WITH gone AS (DELETE FROM assetd.exporters WHERE flow = ANY ($1::text[]))
INSERT INTO assetd.exporters
SELECT * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::interval[])
"""
