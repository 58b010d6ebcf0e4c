"""SQL of the runs that other tools report over OpenLineage."""

# With no states, if together, and without the largest, they pass $2 bytes.
RUNS = """
SELECT key, size, CASE WHEN sum(size) OVER () - max(size) OVER () <= $2 THEN state::text END AS state
FROM (SELECT *, octet_length(state::text) AS size FROM assetd.openlineage_runs WHERE key = ANY ($1::uuid[])) runs
"""

SIZES = "SELECT id, size FROM assetd.assets WHERE id = ANY ($1::text[])"

FORGET_OUTPUTS = "DELETE FROM assetd.openlineage_outputs WHERE run = ANY ($1::uuid[])"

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

EXECUTIONS = """
SELECT id, state, coalesce(started, created) AS started, ended FROM assetd.executions WHERE id = ANY ($1::text[])
"""

# A lineage event names its parent run otherwise than that run's key does. So the table also has a row {"run": key}
# under the `execution_key` of each parent that a lineage event names.
PARENTS = """
SELECT pointer.key, coalesce(run.state, 'RUNNING') AS state, run.started, run.ended
FROM assetd.openlineage_runs pointer, LATERAL (
    SELECT fields.* FROM assetd.openlineage_runs stored,
        json_to_record(stored.state) AS fields (state text, started timestamptz, ended timestamptz)
    WHERE stored.key = (pointer.state ->> 'run')::uuid LIMIT 1
) run
WHERE pointer.key = ANY ($1::uuid[])
"""
