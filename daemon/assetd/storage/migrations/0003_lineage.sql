-- The keys that lead to an asset beside its id: aliases, and the spellings of OpenLineage datasets. A key is no other
-- asset's id, which the head's lock ensures. It outlives its asset for a while, so that a table that is dropped and
-- created again gets its id back.
CREATE TABLE assetd.names (
    key text COLLATE "C" PRIMARY KEY,
    asset_id text COLLATE "C" NOT NULL,
    dataset text[],  -- a namespace and a name
    is_alias boolean NOT NULL DEFAULT false,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    orphaned timestamptz,  -- when its asset was last deleted
    orphaned_in text  -- and that asset's namespace then
);
CREATE INDEX ON assetd.names (asset_id);
CREATE INDEX ON assetd.names (orphaned) WHERE orphaned IS NOT NULL;

-- An asset turned out to have a name that leads to another. Only a person merges the two.
CREATE TABLE assetd.shared_names (
    asset_id text COLLATE "C",
    key text COLLATE "C",
    dataset text[] NOT NULL,
    PRIMARY KEY (asset_id, key)
);

-- An asset's columns and their sources, for the lineage events from `since` to before `until`. A row is added for
-- each change. One that is not `written` is a reader's view, which stands in until a write gives the columns.
CREATE TABLE assetd.schemas (
    asset_id text COLLATE "C" NOT NULL,
    since bigint NOT NULL,
    until bigint,
    written boolean NOT NULL,
    layout json NOT NULL,
    jobs json NOT NULL  -- those that have given these sources
);
CREATE UNIQUE INDEX ON assetd.schemas (asset_id) WHERE until IS NULL;
CREATE INDEX ON assetd.schemas (asset_id, until) WHERE until IS NOT NULL;

ALTER TABLE assetd.asset_events ADD COLUMN details json;

-- A link is stored once, and whether it is stale is judged when it is read: from these columns, `jobs`, `rewrites` and
-- `flows`. A link of schema 1 has no task. A `declared` one comes from a flow's file, and only a deploy changes it.
ALTER TABLE assetd.links
    ADD COLUMN task_id text NOT NULL DEFAULT '',
    ADD COLUMN revision integer NOT NULL DEFAULT 0,
    ADD COLUMN seen timestamptz NOT NULL DEFAULT now(),
    ADD COLUMN ran timestamptz,
    ADD COLUMN declared boolean NOT NULL DEFAULT false,
    DROP CONSTRAINT links_pkey,
    ADD PRIMARY KEY (asset_id, output, bundle, task_id);
CREATE INDEX ON assetd.links (namespace, flow_id) WHERE declared;
UPDATE assetd.links l SET revision = f.revision
FROM assetd.flows f WHERE (f.namespace, f.id) = (l.namespace, l.flow_id);

ALTER TABLE assetd.flows ADD COLUMN reporting text[];  -- the ids of its tasks that have an `assets` block

CREATE FUNCTION assetd.flow_hash(namespace text, flow_id text) RETURNS bigint LANGUAGE sql IMMUTABLE AS
    $$ SELECT hashtextextended(namespace || '/' || flow_id, 0) $$;
REVOKE ALL ON FUNCTION assetd.flow_hash FROM PUBLIC;

-- When each task last reported, and in which revision it last succeeded.
-- A flow's name may be too long for an index, so here and in `rewrites` it is given by its hash.
CREATE TABLE assetd.jobs (
    flow bigint,
    task_id text,
    revision integer,
    seen timestamptz NOT NULL,
    PRIMARY KEY (flow, task_id)
);

-- The latest successful OpenLineage run of each job that wrote an asset from some inputs.
CREATE TABLE assetd.rewrites (
    asset_id text COLLATE "C",
    flow bigint,
    task_id text,
    ran timestamptz NOT NULL,
    seen timestamptz NOT NULL,
    PRIMARY KEY (asset_id, flow, task_id)
);

-- What the tasks of an execution have only read, which the graph joins to what its later tasks write.
CREATE TABLE assetd.earlier_reads (
    execution bigint PRIMARY KEY,  -- a hash
    reads json NOT NULL,
    time timestamptz NOT NULL
);
CREATE INDEX ON assetd.earlier_reads (time);

-- The OpenLineage events as they came, while an exporter relays. They are added under the head's lock. In a relaying
-- exporter's order, each comes after the lineage event `after`, and then by `seq`.
CREATE TABLE assetd.received_events (
    after bigint NOT NULL,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    time timestamptz NOT NULL,
    digest uuid NOT NULL UNIQUE,
    namespace text NOT NULL,
    flow_id text NOT NULL,
    task_id text NOT NULL,
    job text NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (after, seq)
);
CREATE INDEX ON assetd.received_events (time, after);

-- Null unless the event sums up an OpenLineage run. Then it says whether the run's own event is in `received_events`.
ALTER TABLE assetd.lineage_events ADD COLUMN received boolean;
ALTER TABLE assetd.exporters ADD COLUMN relays boolean NOT NULL DEFAULT false;
ALTER TABLE assetd.parked
    ADD COLUMN seq bigint NOT NULL DEFAULT 0,  -- that of a received event, whose `after` is in `position`
    DROP CONSTRAINT parked_source_position_key,
    ADD UNIQUE (source, position, seq);

-- These find a run for `assetd job`. The runs of schema 1 have none, and are known by their lineage events alone.
ALTER TABLE assetd.openlineage_runs
    ADD COLUMN run_id text COLLATE "C",
    ADD COLUMN parent_id text COLLATE "C",
    ADD COLUMN started timestamptz;
CREATE INDEX ON assetd.openlineage_runs (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX ON assetd.openlineage_runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX ON assetd.openlineage_runs (started, key) WHERE started IS NOT NULL;
