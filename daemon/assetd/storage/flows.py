"""SQL of the loaded flows."""

# Waits for a dispatch under way, and makes any that was planned with the old triggers start over.
TAKE_TURN = "UPDATE assetd.cursor SET turn = turn + 1, loads = loads + 1 RETURNING loads"

CURRENT = """
SELECT f.*, r.source::text FROM assetd.flows f JOIN assetd.flow_revisions r ON (r.flow, r.revision) = (f.key,
    f.revision)
ORDER BY key
"""

NAMES = "SELECT key, namespace, id FROM assetd.flows ORDER BY key"

FIND = "SELECT * FROM assetd.flows WHERE key = $1 AND NOT removed"

SOURCE = "SELECT source FROM assetd.flow_revisions WHERE flow = $1 AND revision = $2"

STORE = """
WITH revisions AS (
    INSERT INTO assetd.flow_revisions SELECT * FROM json_populate_recordset(NULL::assetd.flow_revisions, $1)
), removed AS (
    UPDATE assetd.flows SET removed = true WHERE key = ANY ($3::text[])
)
INSERT INTO assetd.flows (key, namespace, id, revision, disabled, concurrency_limit, concurrency_behavior)
SELECT key, namespace, id, revision, disabled, concurrency_limit, concurrency_behavior
FROM json_populate_recordset(NULL::assetd.flows, $2)
ON CONFLICT (key) DO UPDATE SET
    namespace = excluded.namespace, id = excluded.id, revision = excluded.revision, disabled = excluded.disabled,
    concurrency_limit = excluded.concurrency_limit, concurrency_behavior = excluded.concurrency_behavior,
        removed = false
"""

PAUSE = "UPDATE assetd.flows SET paused = $2 WHERE key = $1 RETURNING key"

TRIGGERS = "SELECT flow, id, source, due FROM assetd.triggers"

DROP_TRIGGERS = """
WITH gone AS (SELECT * FROM unnest($1::text[], $2::text[])), waiting AS (
    DELETE FROM assetd.firings WHERE execution_id IS NULL AND (flow, trigger_id) IN (TABLE gone)
)
DELETE FROM assetd.triggers WHERE (flow, id) IN (TABLE gone)
"""

# An edited trigger keeps its place. If events wait in it, it is due at once, so that the new rules judge them.
STORE_TRIGGERS = """
INSERT INTO assetd.triggers (flow, id, timed, source, due, since)
SELECT flow, id, timed, source, due, CASE WHEN $2 THEN 0 ELSE (SELECT event FROM assetd.head) END
FROM json_populate_recordset(NULL::assetd.triggers, $1)
ON CONFLICT (flow, id) DO UPDATE SET
    source = excluded.source, due = CASE WHEN triggers.waiting IS NULL THEN excluded.due ELSE now() END
"""

STORE_EXPORTERS = """
WITH gone AS (DELETE FROM assetd.exporters)
INSERT INTO assetd.exporters SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[],
    $6::interval[])
"""
