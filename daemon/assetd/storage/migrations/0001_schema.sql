-- The last positions handed out. Whoever changes the catalog locks this row first and keeps it until commit, so
-- positions are dense, their order is commit order, and a reader that asks for `position > offset` misses nothing.
CREATE TABLE assetd.head (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    event bigint NOT NULL DEFAULT 0,
    lineage bigint NOT NULL DEFAULT 0,
    time timestamptz NOT NULL DEFAULT now()
);
INSERT INTO assetd.head DEFAULT VALUES;

CREATE TABLE assetd.identity (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    tenant text NOT NULL,
    id uuid NOT NULL DEFAULT gen_random_uuid()
);

CREATE TABLE assetd.assets (
    id text COLLATE "C" PRIMARY KEY,
    namespace text COLLATE "C",
    type text COLLATE "C" NOT NULL,
    updated timestamptz NOT NULL,
    body json NOT NULL,
    size integer NOT NULL GENERATED ALWAYS AS (octet_length(body::text)) STORED,
    failed timestamptz,
    lock_owner text,
    lock_until timestamptz,
    lock_ttl interval
) WITH (fillfactor = 80);

-- Every input of a bundle feeds every output of it. Storing the pairs would take their product.
CREATE TABLE assetd.links (
    asset_id text COLLATE "C",
    output boolean,
    bundle uuid,
    namespace text NOT NULL,
    flow_id text NOT NULL,
    PRIMARY KEY (asset_id, output, bundle)
);
CREATE INDEX ON assetd.links (bundle, output);

-- A USED event whose lineage event still exists is a usage entry.
CREATE TABLE assetd.asset_events (
    position bigint PRIMARY KEY,
    kind text NOT NULL,
    time timestamptz NOT NULL,
    asset_id text COLLATE "C" NOT NULL,
    asset json NOT NULL,
    size integer NOT NULL GENERATED ALWAYS AS (octet_length(asset::text)) STORED,
    origin timestamptz NOT NULL,
    chain json,
    changed json,
    quiet boolean NOT NULL,
    lineage bigint,
    output boolean
);
CREATE INDEX ON assetd.asset_events (asset_id, position);

CREATE TABLE assetd.lineage_events (
    position bigint PRIMARY KEY,
    time timestamptz NOT NULL,
    namespace text NOT NULL,
    flow_id text NOT NULL,
    task_id text NOT NULL,
    body text NOT NULL,
    dropped boolean NOT NULL DEFAULT false  -- an exporter never got it, so a shipper's `delete` leaves it
);
CREATE INDEX ON assetd.lineage_events (time, position);

-- The reports that were applied. These outlive the lineage events.
CREATE TABLE assetd.receipts (
    fingerprint uuid PRIMARY KEY,
    time timestamptz NOT NULL
);
CREATE INDEX ON assetd.receipts (time);

-- What is known of each run that another tool reports over OpenLineage.
CREATE TABLE assetd.openlineage_runs (
    key uuid PRIMARY KEY,
    state json NOT NULL,
    updated timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON assetd.openlineage_runs (updated);

-- The outputs of the finished runs that have a parent, which tell whether a related run repeats a write.
CREATE TABLE assetd.openlineage_outputs (
    parent uuid NOT NULL,
    asset_id text COLLATE "C" NOT NULL,
    run uuid NOT NULL,
    started timestamptz NOT NULL,
    ended timestamptz NOT NULL,
    sources json
);
CREATE INDEX ON assetd.openlineage_outputs (parent, asset_id, ended);
CREATE INDEX ON assetd.openlineage_outputs (run);

CREATE TABLE assetd.inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    received timestamptz NOT NULL DEFAULT clock_timestamp(),
    report jsonb
);

CREATE FUNCTION assetd.report(report jsonb) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO assetd.inbox (report) VALUES (report);
    SELECT pg_notify('assetd', 'inbox');
$$;
REVOKE ALL ON FUNCTION assetd.report FROM PUBLIC;

-- `source` is 'inbox', or the name of the exporter that could not deliver the lineage event at `position`.
CREATE TABLE assetd.parked (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source text NOT NULL,
    position bigint,
    time timestamptz NOT NULL DEFAULT now(),
    reason text NOT NULL,
    body text NOT NULL,
    retry boolean NOT NULL DEFAULT false,
    UNIQUE (source, position)
);

CREATE TABLE assetd.kv (
    namespace text COLLATE "C",
    key text COLLATE "C",
    value jsonb NOT NULL,
    updated timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (namespace, key)
);

-- Who ships for an exporter now, and what it must finish first. The offset itself is in the KV store.
CREATE TABLE assetd.exporter_leases (
    name text PRIMARY KEY,
    lease uuid,
    until timestamptz,
    note json
);

-- `key` is namespace.id. A removed flow keeps its row, for its executions.
CREATE TABLE assetd.flows (
    key text COLLATE "C" PRIMARY KEY,
    namespace text NOT NULL,
    id text NOT NULL,
    revision integer NOT NULL,
    disabled boolean NOT NULL,
    concurrency_limit integer,
    concurrency_behavior text,
    paused boolean NOT NULL DEFAULT false,
    removed boolean NOT NULL DEFAULT false
);

CREATE TABLE assetd.flow_revisions (
    flow text COLLATE "C",
    revision integer,
    source json NOT NULL,
    PRIMARY KEY (flow, revision)
);

-- The exporters of the loaded flows. Nothing deletes a lineage event that one of them has yet to send.
CREATE TABLE assetd.exporters (
    flow text COLLATE "C" NOT NULL,
    task_id text NOT NULL,
    id text NOT NULL,
    namespace text NOT NULL,
    offset_key text NOT NULL,
    lookback interval NOT NULL
);

-- The enabled triggers of the loaded flows.
CREATE TABLE assetd.triggers (
    flow text COLLATE "C",
    id text COLLATE "C",
    timed boolean NOT NULL,  -- a Schedule or a FreshnessTrigger
    source json NOT NULL,
    since bigint NOT NULL,  -- an EventTrigger sees the events past this position
    waiting json,           -- a summary of what waits in its debounce or allOf
    due timestamptz,        -- the next tick or check, or the end of the debounce
    execution_id text COLLATE "C",  -- the last one that a tick started
    PRIMARY KEY (flow, id)
);
CREATE INDEX ON assetd.triggers (timed, due) WHERE due IS NOT NULL;

-- How far the triggers have read. A change is planned from one snapshot, and stored only if `turn` is still the
-- same, so of several daemons that plan the same events one wins. Loading flows takes a turn too.
CREATE TABLE assetd.cursor (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    position bigint NOT NULL DEFAULT 0,
    turn bigint NOT NULL DEFAULT 0,
    loads bigint NOT NULL DEFAULT 0
);
INSERT INTO assetd.cursor DEFAULT VALUES;

-- One row for each trigger and event that it matched. Without an execution, the event waits in a debounce or allOf.
CREATE TABLE assetd.firings (
    position bigint,
    flow text COLLATE "C",
    trigger_id text COLLATE "C",
    forced bigint,  -- 0, or the turn of the `replay --force` that repeated it
    execution_id text COLLATE "C",
    PRIMARY KEY (position, flow, trigger_id, forced)
);
CREATE INDEX ON assetd.firings (execution_id) WHERE execution_id IS NOT NULL;
CREATE INDEX ON assetd.firings (flow, trigger_id, position) WHERE execution_id IS NULL;

-- A RUNNING execution may be claimed once `due` has passed: that is the end of its lease or, with no lease, of its wait.
-- Its claimant writes only while `lease` and `saves` are what it knows, so a late or a repeated write changes nothing.
CREATE TABLE assetd.executions (
    id text COLLATE "C" PRIMARY KEY,
    seq bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    flow text COLLATE "C" NOT NULL,
    revision integer NOT NULL,
    state text COLLATE "C" NOT NULL,
    error text,
    trigger_id text,
    trigger json,
    tick timestamptz,
    inputs json,
    parent text COLLATE "C",
    depth integer NOT NULL,
    origin timestamptz NOT NULL,
    chain json NOT NULL,
    created timestamptz NOT NULL DEFAULT now(),
    started timestamptz,
    ended timestamptz,
    due timestamptz,
    lease uuid,
    saves integer NOT NULL DEFAULT 0,
    resumptions integer NOT NULL DEFAULT 0,
    retries integer NOT NULL DEFAULT 0,
    kills integer NOT NULL DEFAULT 0
);
CREATE INDEX ON assetd.executions (flow, seq);
CREATE INDEX ON assetd.executions (flow, seq) WHERE state = 'QUEUED';
CREATE INDEX ON assetd.executions (flow) WHERE state = 'RUNNING';
CREATE INDEX ON assetd.executions (due) WHERE state = 'RUNNING';
CREATE INDEX ON assetd.executions (state, seq) WHERE state IN ('WARNING', 'FAILED', 'KILLED', 'CANCELLED');
CREATE INDEX ON assetd.executions (ended) WHERE ended IS NOT NULL;
CREATE INDEX ON assetd.executions (parent) WHERE parent IS NOT NULL;
CREATE UNIQUE INDEX ON assetd.executions (flow, trigger_id, tick) WHERE tick IS NOT NULL;

CREATE FUNCTION assetd.enqueue(executions json) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO assetd.executions (id, flow, revision, state, error, trigger_id, trigger, tick, inputs, parent, depth,
        origin, chain, ended)
    SELECT id, flow, revision, state, error, trigger_id, trigger, tick, inputs, parent, depth, origin, chain,
        CASE WHEN state <> 'QUEUED' THEN now() END
    FROM json_populate_recordset(NULL::assetd.executions, executions)
    ON CONFLICT (flow, trigger_id, tick) WHERE tick IS NOT NULL DO NOTHING;
END $$;
REVOKE ALL ON FUNCTION assetd.enqueue FROM PUBLIC;

CREATE FUNCTION assetd.wake_parent() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE assetd.executions SET due = now() WHERE id = NEW.parent AND state = 'RUNNING' AND lease IS NULL;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION assetd.wake_parent FROM PUBLIC;
CREATE TRIGGER wake_parent AFTER UPDATE OF ended ON assetd.executions
FOR EACH ROW WHEN (NEW.parent IS NOT NULL AND NEW.ended IS NOT NULL) EXECUTE FUNCTION assetd.wake_parent();

-- `key` names a task and, inside a loop, its item. `path` holds the values of the ForEach tasks around it.
CREATE TABLE assetd.task_runs (
    execution_id text COLLATE "C",
    key text COLLATE "C",
    id text NOT NULL,
    task_id text NOT NULL,
    path json NOT NULL,
    state text NOT NULL,
    attempt integer NOT NULL,
    started timestamptz NOT NULL,
    ended timestamptz,
    attempt_started timestamptz NOT NULL,
    error text,
    outputs json,
    memo json,
    logged bigint NOT NULL,
    PRIMARY KEY (execution_id, key)
);

CREATE TABLE assetd.logs (
    execution_id text COLLATE "C",
    seq bigint GENERATED ALWAYS AS IDENTITY,
    time timestamptz NOT NULL,
    task_id text,
    level text NOT NULL,
    message text NOT NULL,
    PRIMARY KEY (execution_id, seq)
);

CREATE TABLE assetd.daemons (
    id uuid PRIMARY KEY,
    host text NOT NULL,
    pid integer NOT NULL,
    started timestamptz NOT NULL DEFAULT now(),
    until timestamptz NOT NULL
);

-- Leases up to `slots` executions: first those to resume, then queued ones, shared out between the flows that have some.
-- `busy` are the caller's running executions, `held` counts them by flow, and `most` caps that count. `wanted` narrows
-- the choice unless it is null. This is a function because a flow's running executions must be counted in a snapshot
-- taken after its row was locked.
CREATE FUNCTION assetd.claim(
    token uuid, ttl interval, slots integer, busy text[], held jsonb, most integer, wanted text[]
) RETURNS SETOF assetd.executions LANGUAGE plpgsql
-- Only a plain index scan marks the dead entries at the front of the queue, so that later scans skip them.
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    candidate record;
    free integer;
    taken integer;
BEGIN
    RETURN QUERY
    UPDATE assetd.executions SET lease = token, due = now() + ttl,
        resumptions = resumptions + (lease IS NOT NULL)::integer
    WHERE id = ANY (ARRAY(
        SELECT id FROM assetd.executions
        WHERE state = 'RUNNING' AND due <= now() AND id <> ALL (busy) AND (wanted IS NULL OR id = ANY (wanted))
        ORDER BY due LIMIT slots FOR UPDATE SKIP LOCKED
    ))
    RETURNING *;
    GET DIAGNOSTICS taken = ROW_COUNT;
    slots := slots - taken;

    FOR candidate IN
        WITH RECURSIVE queued (flow) AS (
            (SELECT flow FROM assetd.executions WHERE state = 'QUEUED' ORDER BY flow, seq LIMIT 1)
            UNION ALL
            SELECT (SELECT flow FROM assetd.executions WHERE state = 'QUEUED' AND flow > queued.flow
                ORDER BY flow, seq LIMIT 1)
            FROM queued WHERE flow IS NOT NULL
        )
        SELECT f.*, count(*) OVER () AS flows, coalesce((held ->> f.key)::integer, 0) AS holds
        FROM queued, LATERAL (SELECT * FROM assetd.flows WHERE key = queued.flow AND NOT paused LIMIT 1) f
        ORDER BY holds, random()
    LOOP
        EXIT WHEN slots = 0;
        free := NULL;
        IF candidate.concurrency_limit IS NOT NULL THEN
            PERFORM FROM assetd.flows WHERE key = candidate.key FOR UPDATE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND;
            SELECT candidate.concurrency_limit - count(*) INTO free
            FROM assetd.executions WHERE state = 'RUNNING' AND flow = candidate.key;
        END IF;

        RETURN QUERY
        UPDATE assetd.executions SET state = 'RUNNING', lease = token, due = now() + ttl, started = coalesce(started,
            now())
        WHERE id = ANY (ARRAY(
            SELECT id FROM assetd.executions
            WHERE state = 'QUEUED' AND flow = candidate.key AND (wanted IS NULL OR id = ANY (wanted))
            ORDER BY seq
            LIMIT greatest(0, least(free, most - candidate.holds, ceil(slots::real / candidate.flows)::integer))
            FOR UPDATE SKIP LOCKED
        ))
        RETURNING *;
        GET DIAGNOSTICS taken = ROW_COUNT;
        slots := slots - taken;

        IF taken >= free AND candidate.concurrency_behavior <> 'QUEUE' THEN
            UPDATE assetd.executions
            SET state = CASE candidate.concurrency_behavior WHEN 'FAIL' THEN 'FAILED' ELSE 'CANCELLED' END,
                ended = now(),
                error = format('the flow was at its concurrency limit of %s', candidate.concurrency_limit)
            WHERE state = 'QUEUED' AND flow = candidate.key;
        END IF;
    END LOOP;
END $$;
REVOKE ALL ON FUNCTION assetd.claim FROM PUBLIC;
