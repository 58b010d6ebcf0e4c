"""SQL of the exporters' offsets, which live in the KV store, and of the leases on them."""

CONFIGURED = """
SELECT x.*, kv.value FROM assetd.exporters x LEFT JOIN assetd.kv ON (kv.namespace, kv.key) = (x.namespace, x.offset_key)
ORDER BY flow, task_id, id
"""

# Adds the offsets that are missing.
START = """
INSERT INTO assetd.kv (namespace, key, value) VALUES ($1, $2, $3)
ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value || kv.value
WHERE jsonb_typeof(kv.value) = 'object' AND excluded.value || kv.value <> kv.value
"""

ACQUIRE = """
INSERT INTO assetd.exporter_leases AS held (name, lease, until) VALUES ($1, $2, now() + $3)
ON CONFLICT (name) DO UPDATE SET lease = excluded.lease, until = excluded.until
    WHERE held.until <= now() OR held.lease = $2
RETURNING note, clock_timestamp() AS now
"""

RENEW = "UPDATE assetd.exporter_leases SET until = now() + $3 WHERE name = $1 AND lease = $2 RETURNING true"

RELEASE = "UPDATE assetd.exporter_leases SET until = now(), lease = NULL WHERE name = $1 AND lease = $2"

NOTE = "UPDATE assetd.exporter_leases SET note = $3 WHERE name = $1 AND lease = $2 RETURNING true"

# Compare-and-set, from $4 to $5. $6 is the stretch that was sent.
MOVE = """
UPDATE assetd.kv SET updated = now(), value = jsonb_set(value, ARRAY[$3],
    (value -> $3::text) || jsonb_strip_nulls(jsonb_build_object(
    'position', $5::bigint,
    'sent', $6::jsonb,
    'date', (
        SELECT to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') FROM assetd.lineage_events
        WHERE position <= $5 AND position > $4 ORDER BY position DESC LIMIT 1
    )
)))
WHERE namespace = $1 AND key = $2 AND value -> $3::text -> 'position' = to_jsonb($4::bigint)
RETURNING true
"""

SET = """
INSERT INTO assetd.kv (namespace, key, value) VALUES ($1, $2, $3)
ON CONFLICT (namespace, key) DO UPDATE SET
    updated = now(),
    value = CASE jsonb_typeof(kv.value) WHEN 'object' THEN kv.value || excluded.value ELSE excluded.value END
"""

MARK_DELETED = """
UPDATE assetd.kv SET value = jsonb_set(value, ARRAY[$3, 'sent', 'after'], to_jsonb($4::bigint))
WHERE namespace = $1 AND key = $2 AND value -> $3::text -> 'sent' -> 'after' < to_jsonb($4::bigint)
    AND value -> $3::text -> 'sent' -> 'upTo' >= to_jsonb($4::bigint)
"""

MARKED_FOR_RETRY = "SELECT count(*) FROM assetd.parked WHERE source = $1 AND retry"
