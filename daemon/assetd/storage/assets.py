"""SQL of the catalog's assets and links."""

LOCK_HEAD = "SELECT event, lineage, greatest(time, clock_timestamp()) AS now FROM assetd.head FOR UPDATE"

# With no bodies, if together they pass $2 bytes.
READ = """
SELECT CASE WHEN sum(size) OVER () <= $2 THEN body END AS body, failed, lock_owner, lock_until, lock_ttl
FROM assetd.assets WHERE id = ANY ($1::text[])
"""

SEEN = "SELECT fingerprint FROM assetd.receipts WHERE fingerprint = ANY ($1::uuid[])"

DELETE = """
WITH unlinked AS (DELETE FROM assetd.links WHERE asset_id = ANY ($1::text[]))
DELETE FROM assetd.assets WHERE id = ANY ($1::text[])
"""

# What a transaction adds to the catalog. A large one runs this once for each piece of its rows.
WRITE = """
WITH assets AS (
    INSERT INTO assetd.assets (id, namespace, type, updated, body, failed, lock_owner, lock_until, lock_ttl)
    SELECT id, namespace, type, updated::timestamptz, body::json, failed, lock_owner, lock_until, lock_ttl
    FROM unnest(
        $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::timestamptz[], $10::text[], $11::timestamptz[],
        $12::interval[]
    ) AS new (id, namespace, type, updated, body, failed, lock_owner, lock_until, lock_ttl)
    ON CONFLICT (id) DO UPDATE SET
        namespace = excluded.namespace, type = excluded.type, updated = excluded.updated, body = excluded.body,
        failed = excluded.failed, lock_owner = excluded.lock_owner, lock_until = excluded.lock_until,
        lock_ttl = excluded.lock_ttl
), events AS (
    INSERT INTO assetd.asset_events (position, kind, time, asset_id, asset, origin, chain, changed, quiet, lineage,
        output)
    SELECT position, kind, $3, asset_id, asset::json, coalesce(origin, $3), chain::json, changed::json, quiet,
        lineage, output
    FROM unnest(
        $13::bigint[], $14::text[], $15::text[], $16::text[], $17::timestamptz[], $18::text[], $19::text[],
        $20::boolean[], $21::bigint[], $22::boolean[]
    ) AS new (position, kind, asset_id, asset, origin, chain, changed, quiet, lineage, output)
), lineage AS (
    INSERT INTO assetd.lineage_events (time, position, namespace, flow_id, task_id, body)
    SELECT $3, * FROM unnest($23::bigint[], $24::text[], $25::text[], $26::text[], $27::text[])
), links AS (
    INSERT INTO assetd.links (asset_id, output, bundle, namespace, flow_id)
    SELECT * FROM unnest($28::text[], $29::boolean[], $30::uuid[], $31::text[], $32::text[])
    ON CONFLICT DO NOTHING
), receipts AS (
    INSERT INTO assetd.receipts (fingerprint, time) SELECT unnest($33::uuid[]), $3
)
UPDATE assetd.head SET event = $1, lineage = $2, time = $3
"""

LINEAGE_COLUMNS = ("position", "time", "namespace", "flow_id", "task_id", "body")

SHOW = """
SELECT body, failed, CASE WHEN lock_until > now() THEN lock_owner END AS lock_owner, lock_until
FROM assetd.assets WHERE id = ANY ($1::text[])
"""

# What a graph shows of its assets.
NODES = """
SELECT id, namespace, type, updated, failed FROM assetd.assets WHERE id = ANY ($1::text[])
"""

# A page in id order, of $2 assets or 2 MiB. $4 is a namespace with its children.
SCAN = """
SELECT id, body FROM (
    SELECT id, body, sum(size) OVER (ORDER BY id) - size AS bytes_before FROM assetd.assets
    WHERE id > $1 AND id BETWEEN coalesce($3::text, '') AND coalesce($3, '~')
      AND ($4::text IS NULL OR namespace = $4 OR starts_with(namespace, $4 || '.'))
      AND ($5::text[] IS NULL OR type = ANY ($5))
      AND ($6::timestamptz IS NULL OR updated <= $6)
    ORDER BY id LIMIT $2
) page
WHERE bytes_before < 2097152 ORDER BY id
"""

# The bundles in which these assets are outputs (or inputs), each with the assets on its other side.
NEIGHBOURS = """
SELECT near.asset_id, near.namespace, near.flow_id, far.asset_id AS other
FROM unnest($1::text[]) AS wanted (id),
    LATERAL (SELECT * FROM assetd.links WHERE asset_id = wanted.id AND output = $2 LIMIT $3) near
    LEFT JOIN LATERAL (SELECT asset_id FROM assetd.links WHERE bundle = near.bundle
        AND output = NOT $2 LIMIT $3) far ON true
LIMIT $3
"""
