"""SQL of the runs that other tools report over OpenLineage."""

RUNS = "SELECT key, state FROM assetd.openlineage_runs WHERE key = ANY ($1::uuid[])"

SIBLINGS = """
SELECT o.* FROM unnest($1::uuid[], $2::text[]) AS wanted (parent, asset_id), LATERAL (
    SELECT * FROM assetd.openlineage_outputs WHERE parent = wanted.parent AND asset_id = wanted.asset_id
    ORDER BY ended DESC LIMIT 100
) o
"""

STORE = """
WITH runs AS (
    INSERT INTO assetd.openlineage_runs (key, state)
    SELECT key, state::json FROM unnest($1::uuid[], $2::text[]) new (key, state)
    ON CONFLICT (key) DO UPDATE SET state = excluded.state, updated = now()
)
INSERT INTO assetd.openlineage_outputs
SELECT parent, asset_id, run, started, ended, sources::json
FROM unnest($3::uuid[], $4::text[], $5::uuid[], $6::timestamptz[], $7::timestamptz[], $8::text[])
    AS new (parent, asset_id, run, started, ended, sources)
"""
