-- What the pages need to be as quick on a large catalog as on a small one.
SELECT;

-- The overview. These hold only what has failed, so work that succeeds does not write them.
CREATE INDEX failed_by_partition ON assetd.executions (flow, coalesce(partition, ''), seq) WHERE state = 'FAILED';
CREATE INDEX failed_by_namespace ON assetd.jobs (split_part(failure, '"', 4), seen) WHERE failure <> '[]';
CREATE INDEX failed_by_reporter ON assetd.results (((run ->> 0) || '/' || left(run ->> 1, 200)), since)
WHERE until IS NULL AND failed;
CREATE INDEX failed_by_kind ON assetd.results (asset_id, (name = ''), sort_key) WHERE until IS NULL AND failed;


-- An asset's history.

-- Each write also leaves the USED event of an output. Only that of a run which did not succeed is worth finding.
UPDATE assetd.asset_events e SET run = (
    SELECT json_build_array(
        l.namespace, l.flow_id, l.task_id, whole -> 'executionId', whole -> 'taskRunId', whole -> 'state', '[]'::json,
        left(whole ->> 'errorMessage', 2000)
    )
    FROM (SELECT l.body::json) parsed (whole)
)
FROM assetd.lineage_events l
WHERE l.position = e.lineage AND e.output AND e.run IS NULL
    AND split_part(substr(l.body, 1, 16384), ',"errorMessage":', 1) !~ '"state":"(SUCCESS|WARNING)"$';
CREATE INDEX ON assetd.asset_events (asset_id, kind, position) WHERE output IS NOT TRUE;
CREATE INDEX ON assetd.asset_events (asset_id, position) WHERE output AND run ->> 5 NOT IN ('SUCCESS', 'WARNING');



-- Searching assets.



-- Flows, outside jobs and their runs.
CREATE INDEX ON assetd.executions (state, flow, seq) WHERE ended IS NOT NULL;

DROP INDEX assetd.firings_execution_id_idx;
CREATE INDEX ON assetd.firings (execution_id, position) WHERE execution_id IS NOT NULL;

DROP INDEX assetd.links_flow_hash_idx;
CREATE INDEX ON assetd.links (assetd.flow_hash(namespace, flow_id), output, asset_id);

-- A job gets its name, so that jobs can be listed. Those of schema 1 are known only by their links.
ALTER TABLE assetd.jobs ADD COLUMN namespace text COLLATE "C", ADD COLUMN flow_id text COLLATE "C";
INSERT INTO assetd.jobs (flow, task_id, seen, namespace, flow_id)
SELECT assetd.flow_hash(namespace, flow_id), task_id, min(seen), min(namespace), min(flow_id)
FROM assetd.links WHERE NOT declared GROUP BY 1, 2
ON CONFLICT (flow, task_id) DO UPDATE SET namespace = excluded.namespace, flow_id = excluded.flow_id;
CREATE INDEX ON assetd.jobs ((namespace || '.' || flow_id));
CREATE INDEX ON assetd.jobs ((namespace || '.' || flow_id)) WHERE failure <> '[]';

ALTER TABLE assetd.openlineage_runs ADD COLUMN flow bigint;  -- a `flow_hash`
CREATE INDEX ON assetd.openlineage_runs (flow, started, key) WHERE flow IS NOT NULL;
DROP INDEX assetd.openlineage_runs_parent_id_idx;
CREATE INDEX ON assetd.openlineage_runs (parent_id, started, key) WHERE parent_id IS NOT NULL;

-- A hash of the text that follows a key, such as `,"taskRunId":`, in a lineage event. The ids come before the assets,
-- so the first occurrence is the event's own. Parsing the JSON would slow every report.
CREATE FUNCTION assetd.id_hash(body text, key text) RETURNS bigint LANGUAGE sql IMMUTABLE AS
    $$ SELECT hashtextextended(nullif(split_part(split_part(body, key, 2), ',"', 1), 'null'), 0) $$;
REVOKE ALL ON FUNCTION assetd.id_hash FROM PUBLIC;
CREATE INDEX ON assetd.lineage_events (assetd.flow_hash(namespace, flow_id), position) WHERE received IS NULL;
CREATE INDEX ON assetd.lineage_events (assetd.id_hash(body, ',"taskRunId":'), position)
WHERE received IS NULL AND assetd.id_hash(body, ',"taskRunId":') IS NOT NULL;
CREATE INDEX ON assetd.lineage_events (assetd.id_hash(body, ',"executionId":'), position)
WHERE received IS NULL AND assetd.id_hash(body, ',"executionId":') IS NOT NULL;
