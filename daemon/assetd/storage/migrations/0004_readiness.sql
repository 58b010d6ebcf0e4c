-- Null for an asset that has only been read. One that was written under an older schema counts as written from the
-- start.
ALTER TABLE assetd.assets ADD COLUMN writes json DEFAULT '[0]';
ALTER TABLE assetd.assets ALTER COLUMN writes DROP DEFAULT;
UPDATE assetd.assets SET writes = NULL
WHERE type = 'io.kestra.core.models.assets.External' AND body ->> 'created' = body ->> 'updated';

ALTER TABLE assetd.asset_events ADD COLUMN run json;

-- Both are JSON, kept as text so that they can be compared: what the job last wrote, and its failure or `[]`.
ALTER TABLE assetd.jobs ADD COLUMN outputs text, ADD COLUMN failure text;
CREATE INDEX ON assetd.jobs (seen) WHERE failure <> '[]';
CREATE INDEX ON assetd.links (assetd.flow_hash(namespace, flow_id)) WHERE output;

ALTER TABLE assetd.openlineage_outputs ADD COLUMN partitions json;

-- `first` and `last` are the positions of its writes. All spellings of one period have the same `sort_key`.
CREATE TABLE assetd.partitions (
    asset_id text COLLATE "C",
    sort_key text COLLATE "C",
    key text COLLATE "C",
    first bigint NOT NULL,
    last bigint NOT NULL,
    within json NOT NULL,
    root text,
    created timestamptz NOT NULL,
    updated timestamptz NOT NULL,
    PRIMARY KEY (asset_id, sort_key, key)
);

-- The result of a check or, with an empty name, a run's failure to write. An empty key is the whole table. It stands
-- for the events from the position `since` to before `until`, so triggers that are behind see it as it stood then.
CREATE TABLE assetd.results (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    asset_id text COLLATE "C" NOT NULL,
    sort_key text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    passed boolean NOT NULL,
    severity text NOT NULL,
    failed boolean NOT NULL GENERATED ALWAYS AS (NOT passed AND severity = 'ERROR') STORED,
    message text,
    time timestamptz NOT NULL,
    run json NOT NULL,
    root text,
    since bigint NOT NULL,
    until bigint
);
CREATE INDEX ON assetd.results (asset_id, sort_key) WHERE until IS NULL;
CREATE INDEX ON assetd.results (asset_id, since) WHERE until IS NULL;
CREATE INDEX ON assetd.results (asset_id, sort_key) WHERE until IS NULL AND failed;
CREATE INDEX ON assetd.results (asset_id, until) WHERE until IS NOT NULL;

-- Checks of runs that may still be going. They give CHECK_PASSED, if at all, in the transaction that deletes them.
CREATE TABLE assetd.deferred_checks (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    asset_id text COLLATE "C" NOT NULL,
    run json NOT NULL,
    within text[] NOT NULL,
    results json NOT NULL,
    origin timestamptz NOT NULL,
    chain json NOT NULL,
    quiet boolean NOT NULL
);
CREATE INDEX ON assetd.deferred_checks (asset_id);

-- The OpenLineage runs that have sent START. One is open for the events before the position `closed`.
CREATE TABLE assetd.started_runs (
    key text COLLATE "C" PRIMARY KEY,
    root text COLLATE "C" NOT NULL,
    namespace text NOT NULL,
    flow_id text NOT NULL,
    task_id text NOT NULL,
    partition text,
    outputs json NOT NULL,
    origin timestamptz NOT NULL,
    closed bigint,
    heard timestamptz NOT NULL  -- when it or a child last sent an event
);
CREATE INDEX ON assetd.started_runs (root);
CREATE INDEX ON assetd.started_runs (closed);

-- Events that wait for one execution, which gets the group's id. Only the cursor's turn changes a group. It is judged
-- again when an event joins it, at `due`, and after a signal for `awaits`. That is what lifts one of its holds: all
-- must lift, so it is enough to watch one.
CREATE TABLE assetd.groups (
    id text COLLATE "C" PRIMARY KEY,
    flow text COLLATE "C" NOT NULL,
    trigger_id text COLLATE "C" NOT NULL,
    partition text COLLATE "C" NOT NULL,  -- empty without partitionBy
    sort_key text COLLATE "C" NOT NULL,  -- of the partition that it awaits, or empty for any
    first timestamptz NOT NULL,
    last timestamptz NOT NULL,
    origin timestamptz NOT NULL,
    chain json NOT NULL,
    size bigint NOT NULL,
    assets json NOT NULL,
    within json NOT NULL,
    backfill json,
    ready timestamptz,
    is_stuck boolean NOT NULL,  -- it waits for more than time or work that is under way
    awaits text COLLATE "C",
    due timestamptz,
    UNIQUE (flow, trigger_id, partition)
);
CREATE INDEX ON assetd.groups (awaits, sort_key);
CREATE INDEX ON assetd.groups (due) WHERE due IS NOT NULL;
CREATE INDEX ON assetd.groups (flow) WHERE NOT is_stuck;

-- An asset, a run or a group has changed, for the partitions from `low` to `high`. A signal is added in the transaction
-- that makes the change. Once the cursor has reached its position, it is deleted in the turn that wakes the groups.
CREATE TABLE assetd.signals (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key text COLLATE "C" NOT NULL,
    low text COLLATE "C" NOT NULL DEFAULT '',
    high text COLLATE "C" NOT NULL DEFAULT '~',
    position bigint NOT NULL
);
CREATE INDEX ON assetd.signals (position);

-- A waiting event now names its group. What waited in a trigger becomes its group, and is judged at once.
INSERT INTO assetd.groups
    (id, flow, trigger_id, partition, sort_key, first, last, origin, chain, size, assets, within, is_stuck, due)
SELECT left(replace(gen_random_uuid()::text, '-', ''), 22), t.flow, t.id, '', '', w.first, w.last, w.origin,
    coalesce(t.waiting -> 'chain', '[]'), coalesce((t.waiting ->> 'size')::bigint, 0), w.assets, '[]', false, 'epoch'
FROM assetd.triggers t, LATERAL (
    SELECT min(first) AS first, max(last) AS last, min(origin) AS origin, json_object_agg(asset_id, true) AS assets
    FROM (
        SELECT asset_id, min(time) AS first, max(time) AS last, min(origin) AS origin
        FROM assetd.firings f JOIN assetd.asset_events USING (position)
        WHERE (f.flow, f.trigger_id) = (t.flow, t.id) AND execution_id IS NULL GROUP BY asset_id
    ) by_asset
) w
WHERE w.first IS NOT NULL;
UPDATE assetd.firings f SET execution_id = g.id FROM assetd.groups g
WHERE (f.flow, f.trigger_id) = (g.flow, g.trigger_id) AND f.execution_id IS NULL;
DROP INDEX assetd.firings_flow_trigger_id_position_idx;
ALTER TABLE assetd.firings
    ADD COLUMN partition text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT firings_pkey,
    ADD PRIMARY KEY (position, flow, trigger_id, forced, partition);

-- `watches` says that it has holds which signals lift. Without such a trigger, hardly any are written.
ALTER TABLE assetd.triggers DROP COLUMN waiting,
    ADD COLUMN watches boolean NOT NULL DEFAULT false, ADD COLUMN memo json;
UPDATE assetd.triggers SET due = NULL WHERE NOT timed;
CREATE INDEX ON assetd.triggers (timed) WHERE watches;

ALTER TABLE assetd.executions
    ADD COLUMN partition text COLLATE "C",
    ADD COLUMN backfill boolean NOT NULL DEFAULT false;
-- This is the hold RUNNING, whoever queues the execution.
CREATE UNIQUE INDEX one_for_each_partition ON assetd.executions (flow, partition, trigger_id)
WHERE partition IS NOT NULL AND ended IS NULL;
CREATE INDEX ON assetd.executions (partition, seq) WHERE partition IS NOT NULL;
DROP INDEX assetd.executions_flow_trigger_id_tick_idx, assetd.executions_flow_seq_idx1;
CREATE UNIQUE INDEX ON assetd.executions (flow, trigger_id, tick) WHERE tick IS NOT NULL AND NOT backfill;
CREATE INDEX ON assetd.executions (flow, backfill, seq) WHERE state = 'QUEUED';

-- The partitions, and the ticks in seconds since 1970, for which a flow has succeeded. They outlive the executions.
CREATE TABLE assetd.successes (
    flow text COLLATE "C",
    key text COLLATE "C",
    PRIMARY KEY (flow, key)
);
INSERT INTO assetd.successes
SELECT DISTINCT flow, extract(epoch FROM tick)::bigint::text FROM assetd.executions
WHERE tick IS NOT NULL AND state IN ('SUCCESS', 'WARNING');

CREATE FUNCTION assetd.note_end() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (NEW.partition IS NOT NULL OR NEW.tick IS NOT NULL) AND NEW.state IN ('SUCCESS', 'WARNING') THEN
        INSERT INTO assetd.successes
        VALUES (NEW.flow, coalesce(NEW.partition, extract(epoch FROM NEW.tick)::bigint::text))
        ON CONFLICT DO NOTHING;
    END IF;
    INSERT INTO assetd.signals (key, position) SELECT NEW.id, (SELECT event FROM assetd.head WHERE one)
    WHERE EXISTS (SELECT FROM assetd.triggers WHERE watches);
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION assetd.note_end FROM PUBLIC;
CREATE TRIGGER note_end AFTER UPDATE OF ended ON assetd.executions
FOR EACH ROW WHEN (NEW.ended IS NOT NULL) EXECUTE FUNCTION assetd.note_end();

CREATE OR REPLACE FUNCTION assetd.enqueue(executions json) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO assetd.executions (id, flow, revision, state, error, trigger_id, trigger, tick, inputs, parent, depth,
        origin, chain, partition, backfill, ended)
    SELECT id, flow, revision, state, error, trigger_id, trigger, tick, inputs, parent, depth, origin, chain, partition,
        backfill IS TRUE, CASE WHEN state <> 'QUEUED' THEN now() END
    FROM json_populate_recordset(NULL::assetd.executions, executions)
    ON CONFLICT (flow, trigger_id, tick) WHERE tick IS NOT NULL AND NOT backfill DO NOTHING;
END $$;
