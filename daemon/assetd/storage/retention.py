"""SQL of retention. Each statement removes one small batch, and says whether there may be more."""

# Old events past position $2 that the triggers have read and that wait in none. Gives the position to go on from.
EVENTS = """
WITH page AS (
    SELECT position, time FROM assetd.asset_events
    WHERE position > $2 AND position <= least(
        (SELECT position FROM assetd.cursor),
        (SELECT min(greatest(since, position)) FROM assetd.triggers WHERE suspended AND NOT timed),
        (SELECT min(read_to) FROM assetd.given_up WHERE unread IS NULL)
    )
    ORDER BY position LIMIT 1000
), old AS (
    SELECT position FROM page
    WHERE time < $1 AND NOT EXISTS (SELECT FROM assetd.firings WHERE position = page.position AND execution_id IS NULL)
), firings AS (
    DELETE FROM assetd.firings WHERE position = ANY (ARRAY(TABLE old))
), events AS (
    DELETE FROM assetd.asset_events WHERE position = ANY (ARRAY(TABLE old)) RETURNING 1
)
SELECT (SELECT count(*) FROM events) AS removed, CASE WHEN max(time) < $1 THEN max(position) END AS next FROM page
"""

GIVEN_UP = "DELETE FROM assetd.given_up WHERE time < $1 AND unread IS NOT NULL"

# Up to position $2, which every exporter has passed.
LINEAGE = """
WITH gone AS (
    DELETE FROM assetd.lineage_events WHERE time < $1 AND position = ANY (ARRAY(
        SELECT position FROM assetd.lineage_events WHERE position <= $2 ORDER BY position LIMIT 1000
    )) RETURNING 1
)
SELECT count(*) FROM gone
"""

# The executions that ended before $1, from $2 on. Their logs go first, a batch at a time.
ENDED = """
SELECT id, ended FROM assetd.executions
WHERE ended < $1 AND ended >= $2 AND (ended, id) > ($2, $3) ORDER BY ended, id LIMIT 500
"""

LOGS = """
WITH gone AS (
    DELETE FROM assetd.logs WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM assetd.logs WHERE execution_id = ANY ($1::text[]) LIMIT 5000
    )) RETURNING 1
)
SELECT count(*) FROM gone
"""

# A subflow stays while its parent may still ask how it ended.
EXECUTIONS = """
WITH gone AS (
    DELETE FROM assetd.executions e WHERE id = ANY ($1::text[]) AND ended < $2
        AND coalesce((SELECT ended IS NOT NULL FROM assetd.executions WHERE id = e.parent), true)
    RETURNING id
), runs AS (
    DELETE FROM assetd.task_runs WHERE execution_id = ANY (ARRAY(TABLE gone))
)
SELECT count(*) FROM gone
"""

RECEIPTS = """
WITH gone AS (
    DELETE FROM assetd.receipts WHERE fingerprint = ANY (ARRAY(
        SELECT fingerprint FROM assetd.receipts WHERE time < $1 ORDER BY time LIMIT 1000
    )) RETURNING 1
)
SELECT count(*) FROM gone
"""

OPENLINEAGE_RUNS = """
WITH gone AS (
    DELETE FROM assetd.openlineage_runs WHERE updated < $1 AND key = ANY (ARRAY(
        SELECT key FROM assetd.openlineage_runs WHERE updated < $1 ORDER BY updated LIMIT 1000
    )) RETURNING key
), outputs AS (
    DELETE FROM assetd.openlineage_outputs WHERE run = ANY (ARRAY(TABLE gone))
)
SELECT count(*) FROM gone
"""

STILL_NEEDED = "SELECT id FROM assetd.executions WHERE id = ANY ($1::text[]) AND (ended IS NULL OR ended >= $2)"
