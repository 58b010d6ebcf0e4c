-- What the pages need to be as quick on a large catalog as on a small one.
--
-- To a plan that is made while a table is tiny, all its indexes look alike, and it may read the whole of one. A
-- predicate that one of an index's columns IS NOT NULL leaves out no row, but keeps that index to the statements that
-- name the column.

-- The overview. These hold only what has failed, so work that succeeds does not write them.
CREATE INDEX failed_by_partition ON assetd.executions (flow, coalesce(partition, ''), seq) WHERE state = 'FAILED';
CREATE INDEX failed_by_namespace ON assetd.jobs (split_part(failure, '"', 4), seen) WHERE failure <> '[]';
CREATE INDEX failed_by_reporter ON assetd.results (((run ->> 0) || '/' || left(run ->> 1, 200) COLLATE "C"), since)
WHERE until IS NULL AND failed AND ((run ->> 0) || '/' || left(run ->> 1, 200) COLLATE "C") IS NOT NULL;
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

-- A few assets with many partitions may hold most results. A plan must not expect that of each, and walk them all.
ALTER TABLE assetd.results ALTER COLUMN asset_id SET (n_distinct = -0.2);

DROP INDEX assetd.results_asset_id_since_idx;
CREATE INDEX ON assetd.results (asset_id, since) WHERE until IS NULL AND since IS NOT NULL;

-- Searching assets.

-- The assets whose entry in `search_texts` is missing or out of date. A writer only notes them here, and a daemon
-- indexes them later. A search reads both tables in one snapshot, so it misses none. An id is added again for each
-- change: a unique one would have writers wait for the indexer.
CREATE TABLE assetd.unindexed (asset_id text COLLATE "C" NOT NULL);

CREATE FUNCTION assetd.note_unindexed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_LEVEL = 'STATEMENT' THEN
        INSERT INTO assetd.unindexed SELECT id FROM changed;
    ELSIF TG_TABLE_NAME = 'assets' THEN
        INSERT INTO assetd.unindexed VALUES (NEW.id);
    ELSE
        INSERT INTO assetd.unindexed VALUES (NEW.asset_id);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER created AFTER INSERT ON assetd.assets REFERENCING NEW TABLE AS changed
EXECUTE FUNCTION assetd.note_unindexed();
CREATE TRIGGER deleted AFTER DELETE ON assetd.assets REFERENCING OLD TABLE AS changed
EXECUTE FUNCTION assetd.note_unindexed();
-- All that is searched in a body stands before its metadata. Comparing that as text spares parsing each write.
CREATE TRIGGER described AFTER UPDATE ON assetd.assets FOR EACH ROW
WHEN (split_part(OLD.body::text, '"metadata":', 1) <> split_part(NEW.body::text, '"metadata":', 1))
EXECUTE FUNCTION assetd.note_unindexed();
CREATE TRIGGER named AFTER INSERT OR UPDATE OF asset_id, dataset, is_alias ON assetd.names FOR EACH ROW
EXECUTE FUNCTION assetd.note_unindexed();
CREATE TRIGGER named AFTER INSERT ON assetd.shared_names FOR EACH ROW EXECUTE FUNCTION assetd.note_unindexed();
-- This comes after the triggers, whose locks keep an older daemon from adding an asset in between.
INSERT INTO assetd.unindexed SELECT id FROM assetd.assets;
CREATE INDEX ON assetd.unindexed (asset_id);

-- An inverted index gives all its matches at once, in no order. So the ids are cut into ranges of a few thousand, and
-- each term holds its range's number. A search asks range after range, and stops when its page is full.
CREATE TABLE assetd.search_ranges (
    first text COLLATE "C" PRIMARY KEY,
    number integer GENERATED ALWAYS AS IDENTITY
);
INSERT INTO assetd.search_ranges VALUES ('');

CREATE TABLE assetd.search_texts (
    id text COLLATE "C" PRIMARY KEY,
    range integer NOT NULL,
    namespaces text[] NOT NULL,  -- its own and those above that, or '.' for Global
    text text COLLATE "C" NOT NULL  -- folded by assetd, since what the database does to case depends on its locale
);

-- The terms are the three characters from each place in the text, and after a space the namespaces.
-- A long text has the one term ' +' instead, and every search reads it.
CREATE FUNCTION assetd.search_terms(range integer, namespaces text[], words text) RETURNS tsvector
LANGUAGE plpgsql IMMUTABLE COST 10000 AS $$
DECLARE
    letters text[] := string_to_array(CASE WHEN length(words) <= 4000 THEN words END, NULL);
    start text := range || ' ';
BEGIN
    RETURN array_to_tsvector(ARRAY(
        SELECT concat(start, a, b, c) FROM unnest(letters, letters[2:], letters[3:]) three (a, b, c) WHERE a <> ' '
        UNION ALL SELECT start || ' ' || unnest(namespaces)
        UNION ALL SELECT start || ' +' WHERE letters IS NULL
    ));
END $$;
CREATE INDEX search_terms ON assetd.search_texts USING gin (assetd.search_terms(range, namespaces, text));

-- The first `most` ids past `after` whose text has all these LIKE patterns. In `query`, a line feed stands for the
-- range. This is a function because it takes a bitmap scan, which the daemon's connections have turned off.
CREATE FUNCTION assetd.search(query text, patterns text[], after text, most integer) RETURNS SETOF text
LANGUAGE plpgsql STABLE
SET enable_bitmapscan = on SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    terms tsquery;
    taken integer;
BEGIN
    FOR terms IN
        SELECT replace(query, E'\n', number || ' ')::tsquery FROM assetd.search_ranges
        WHERE first >= (SELECT max(first) FROM assetd.search_ranges WHERE first <= after) ORDER BY first
    LOOP
        RETURN QUERY
        SELECT id FROM (
            SELECT id, text FROM assetd.search_texts
            WHERE assetd.search_terms(range, namespaces, text) @@ terms OFFSET 0
        ) candidates
        WHERE id > after AND text LIKE ALL (patterns) ORDER BY id LIMIT most;
        GET DIAGNOSTICS taken = ROW_COUNT;
        most := most - taken;
        EXIT WHEN most = 0;
    END LOOP;
END $$;
REVOKE ALL ON FUNCTION assetd.note_unindexed, assetd.search_terms, assetd.search FROM PUBLIC;

-- Flows, outside jobs and their runs.
CREATE INDEX ON assetd.executions (state, flow, seq) WHERE ended IS NOT NULL;

DROP INDEX assetd.firings_execution_id_idx;
CREATE INDEX ON assetd.firings (execution_id, position) WHERE execution_id IS NOT NULL;

DROP INDEX assetd.links_flow_hash_idx, assetd.links_bundle_output_idx;
CREATE INDEX ON assetd.links (bundle, output) WHERE bundle IS NOT NULL;
CREATE INDEX ON assetd.links (assetd.flow_hash(namespace, flow_id), output, asset_id)
WHERE assetd.flow_hash(namespace, flow_id) IS NOT NULL;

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
