"""SQL of the inbox, and of what is parked."""

# Up to $1 reports or 1 MiB, since the server ends a transaction that keeps it waiting. A report past the limit ($2)
# stays on the server. One daemon drains at a time, so that a later report is never applied first.
TAKE = """
SELECT id, received, size, body FROM (
    SELECT id, received, size, CASE WHEN size <= $2 THEN body END AS body, sum(size) OVER (ORDER BY id) - size AS ahead
    FROM (
        SELECT * FROM assetd.inbox WHERE (SELECT pg_try_advisory_xact_lock(107152714003557))
        ORDER BY id LIMIT $1 FOR UPDATE
    ) taken,
        LATERAL (SELECT coalesce(report::text, 'null') AS body OFFSET 0) printed, octet_length(body) AS size
) measured
WHERE ahead < 1048576 ORDER BY id
"""

# Removes rows $1. Those of $2 are parked, for the reasons $3: whole, or else what $4 says is left of them.
SETTLE = """
WITH gone AS (DELETE FROM assetd.inbox WHERE id = ANY ($1::bigint[]) RETURNING id, report)
INSERT INTO assetd.parked (source, reason, body)
SELECT 'inbox', reason, coalesce(rest, report::text, 'null')
FROM gone JOIN unnest($2::bigint[], $3::text[], $4::text[]) AS bad (id, reason, rest) USING (id) ORDER BY id
RETURNING id, reason
"""

PARKED = "SELECT * FROM assetd.parked ORDER BY id LIMIT $1"

PARK = """
INSERT INTO assetd.parked (source, position, reason, body) VALUES ($1, $2, $3, $4)
ON CONFLICT (source, position) DO UPDATE SET reason = excluded.reason, retry = false, time = now()
"""

# A report goes back to the inbox. A lineage event is marked for its exporter's next run. Null means all.
RETRY = """
WITH reports AS (
    DELETE FROM assetd.parked WHERE source = 'inbox'
        AND ($1::bigint[] IS NULL OR id = ANY ($1)) RETURNING id, source, body
), requeued AS (
    INSERT INTO assetd.inbox (report) SELECT body::jsonb FROM reports ORDER BY id
), events AS (
    UPDATE assetd.parked SET retry = true WHERE source <> 'inbox' AND ($1::bigint[] IS NULL OR id = ANY ($1))
    RETURNING id, source
)
SELECT id, source FROM reports UNION ALL SELECT id, source FROM events
"""

DROP = "DELETE FROM assetd.parked WHERE $1::bigint[] IS NULL OR id = ANY ($1) RETURNING id, source"

TO_RETRY = """
SELECT position, time, body FROM assetd.parked WHERE source = $1 AND retry AND position > $2 ORDER BY position LIMIT 20
"""

RETRIED = "DELETE FROM assetd.parked WHERE source = $1 AND retry AND position = ANY ($2::bigint[])"

STILL_PARKED = "UPDATE assetd.parked SET retry = false WHERE source = $1"
