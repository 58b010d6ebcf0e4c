SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
CREATE SCHEMA assetd;
CREATE TABLE assetd.executions (
    id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    flow text NOT NULL COLLATE pg_catalog."C",
    revision integer NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    error text,
    trigger_id text,
    trigger json,
    tick timestamp with time zone,
    inputs json,
    parent text COLLATE pg_catalog."C",
    depth integer NOT NULL,
    origin timestamp with time zone NOT NULL,
    chain json NOT NULL,
    created timestamp with time zone DEFAULT now() NOT NULL,
    started timestamp with time zone,
    ended timestamp with time zone,
    due timestamp with time zone,
    lease uuid,
    saves integer DEFAULT 0 NOT NULL,
    resumptions integer DEFAULT 0 NOT NULL,
    retries integer DEFAULT 0 NOT NULL,
    kills integer DEFAULT 0 NOT NULL
);
CREATE FUNCTION assetd.claim(token uuid, ttl interval, slots integer, busy text[], held jsonb, most integer, wanted text[]) RETURNS SETOF assetd.executions
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION assetd.enqueue(executions json) RETURNS void
    LANGUAGE plpgsql STRICT
    AS $$
BEGIN
    INSERT INTO assetd.executions (id, flow, revision, state, error, trigger_id, trigger, tick, inputs, parent, depth,
        origin, chain, ended)
    SELECT id, flow, revision, state, error, trigger_id, trigger, tick, inputs, parent, depth, origin, chain,
        CASE WHEN state <> 'QUEUED' THEN now() END
    FROM json_populate_recordset(NULL::assetd.executions, executions)
    ON CONFLICT (flow, trigger_id, tick) WHERE tick IS NOT NULL DO NOTHING;
END $$;
CREATE FUNCTION assetd.report(report jsonb) RETURNS void
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    INSERT INTO assetd.inbox (report) VALUES (report);
    SELECT pg_notify('assetd', 'inbox');
$$;
CREATE FUNCTION assetd.wake_parent() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE assetd.executions SET due = now() WHERE id = NEW.parent AND state = 'RUNNING' AND lease IS NULL;
    RETURN NULL;
END $$;
CREATE TABLE assetd.asset_events (
    "position" bigint NOT NULL,
    kind text NOT NULL,
    "time" timestamp with time zone NOT NULL,
    asset_id text NOT NULL COLLATE pg_catalog."C",
    asset json NOT NULL,
    size integer GENERATED ALWAYS AS (octet_length((asset)::text)) STORED NOT NULL,
    origin timestamp with time zone NOT NULL,
    chain json,
    changed json,
    quiet boolean NOT NULL,
    lineage bigint,
    output boolean
);
CREATE TABLE assetd.assets (
    id text NOT NULL COLLATE pg_catalog."C",
    namespace text COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    updated timestamp with time zone NOT NULL,
    body json NOT NULL,
    size integer GENERATED ALWAYS AS (octet_length((body)::text)) STORED NOT NULL,
    failed timestamp with time zone,
    lock_owner text,
    lock_until timestamp with time zone,
    lock_ttl interval
)
WITH (fillfactor='80');
CREATE TABLE assetd.cursor (
    one boolean DEFAULT true NOT NULL,
    "position" bigint DEFAULT 0 NOT NULL,
    turn bigint DEFAULT 0 NOT NULL,
    loads bigint DEFAULT 0 NOT NULL,
    CONSTRAINT cursor_one_check CHECK (one)
);
CREATE TABLE assetd.daemons (
    id uuid NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    started timestamp with time zone DEFAULT now() NOT NULL,
    until timestamp with time zone NOT NULL
);
ALTER TABLE assetd.executions ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME assetd.executions_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE assetd.exporter_leases (
    name text NOT NULL,
    lease uuid,
    until timestamp with time zone,
    note json
);
CREATE TABLE assetd.exporters (
    flow text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL,
    id text NOT NULL,
    namespace text NOT NULL,
    offset_key text NOT NULL,
    lookback interval NOT NULL
);
CREATE TABLE assetd.firings (
    "position" bigint NOT NULL,
    flow text NOT NULL COLLATE pg_catalog."C",
    trigger_id text NOT NULL COLLATE pg_catalog."C",
    forced bigint NOT NULL,
    execution_id text COLLATE pg_catalog."C"
);
CREATE TABLE assetd.flow_revisions (
    flow text NOT NULL COLLATE pg_catalog."C",
    revision integer NOT NULL,
    source json NOT NULL
);
CREATE TABLE assetd.flows (
    key text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL,
    id text NOT NULL,
    revision integer NOT NULL,
    disabled boolean NOT NULL,
    concurrency_limit integer,
    concurrency_behavior text,
    paused boolean DEFAULT false NOT NULL,
    removed boolean DEFAULT false NOT NULL
);
CREATE TABLE assetd.head (
    one boolean DEFAULT true NOT NULL,
    event bigint DEFAULT 0 NOT NULL,
    lineage bigint DEFAULT 0 NOT NULL,
    "time" timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT head_one_check CHECK (one)
);
CREATE TABLE assetd.identity (
    one boolean DEFAULT true NOT NULL,
    tenant text NOT NULL,
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    CONSTRAINT identity_one_check CHECK (one)
);
CREATE TABLE assetd.inbox (
    id bigint NOT NULL,
    received timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    report jsonb
);
ALTER TABLE assetd.inbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME assetd.inbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE assetd.kv (
    namespace text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    value jsonb NOT NULL,
    updated timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE assetd.lineage_events (
    "position" bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    namespace text NOT NULL,
    flow_id text NOT NULL,
    task_id text NOT NULL,
    body text NOT NULL,
    dropped boolean DEFAULT false NOT NULL
);
CREATE TABLE assetd.links (
    asset_id text NOT NULL COLLATE pg_catalog."C",
    output boolean NOT NULL,
    bundle uuid NOT NULL,
    namespace text NOT NULL,
    flow_id text NOT NULL
);
CREATE TABLE assetd.logs (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    task_id text,
    level text NOT NULL,
    message text NOT NULL
);
ALTER TABLE assetd.logs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME assetd.logs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE assetd.migrations (
    version integer NOT NULL,
    applied timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE assetd.openlineage_outputs (
    parent uuid NOT NULL,
    asset_id text NOT NULL COLLATE pg_catalog."C",
    run uuid NOT NULL,
    started timestamp with time zone NOT NULL,
    ended timestamp with time zone NOT NULL,
    sources json
);
CREATE TABLE assetd.openlineage_runs (
    key uuid NOT NULL,
    state json NOT NULL,
    updated timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE assetd.parked (
    id bigint NOT NULL,
    source text NOT NULL,
    "position" bigint,
    "time" timestamp with time zone DEFAULT now() NOT NULL,
    reason text NOT NULL,
    body text NOT NULL,
    retry boolean DEFAULT false NOT NULL
);
ALTER TABLE assetd.parked ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME assetd.parked_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE assetd.receipts (
    fingerprint uuid NOT NULL,
    "time" timestamp with time zone NOT NULL
);
CREATE TABLE assetd.task_runs (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL,
    task_id text NOT NULL,
    path json NOT NULL,
    state text NOT NULL,
    attempt integer NOT NULL,
    started timestamp with time zone NOT NULL,
    ended timestamp with time zone,
    attempt_started timestamp with time zone NOT NULL,
    error text,
    outputs json,
    memo json,
    logged bigint NOT NULL
);
CREATE TABLE assetd.triggers (
    flow text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    timed boolean NOT NULL,
    source json NOT NULL,
    since bigint NOT NULL,
    waiting json,
    due timestamp with time zone,
    execution_id text COLLATE pg_catalog."C"
);
INSERT INTO assetd.asset_events VALUES (1, 'CREATED', '2026-12-26 21:18:18.602708+00', 'raw', '{"id":"raw","namespace":"acme","type":"io.kestra.core.models.assets.External","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (2, 'CREATED', '2026-12-26 21:18:18.602708+00', 'a', '{"id":"a","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{"rows":3,"note":"größer"},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (3, 'CREATED', '2026-12-26 21:18:18.602708+00', 'locked', '{"id":"locked","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (4, 'USED', '2026-12-26 21:18:18.602708+00', 'raw', '{"id":"raw","namespace":"acme","type":"io.kestra.core.models.assets.External","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, 1, false);
INSERT INTO assetd.asset_events VALUES (5, 'USED', '2026-12-26 21:18:18.602708+00', 'a', '{"id":"a","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{"rows":3,"note":"größer"},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, 1, true);
INSERT INTO assetd.asset_events VALUES (6, 'USED', '2026-12-26 21:18:18.602708+00', 'locked', '{"id":"locked","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, 1, true);
INSERT INTO assetd.asset_events VALUES (7, 'CREATED', '2026-12-26 21:18:18.602708+00', 'clicks', '{"id":"clicks","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (8, 'USED', '2026-12-26 21:18:18.602708+00', 'clicks', '{"id":"clicks","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, 2, true);
INSERT INTO assetd.asset_events VALUES (9, 'UPDATED', '2026-12-26 21:18:18.602708+00', 'clicks', '{"id":"clicks","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (10, 'USED', '2026-12-26 21:18:18.602708+00', 'clicks', '{"id":"clicks","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, 3, true);
INSERT INTO assetd.asset_events VALUES (11, 'CREATED', '2026-12-26 21:18:18.602708+00', 'queued', '{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (12, 'USED', '2026-12-26 21:18:18.602708+00', 'queued', '{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, 4, true);
INSERT INTO assetd.asset_events VALUES (13, 'UPDATED', '2026-12-26 21:18:18.602708+00', 'queued', '{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (14, 'USED', '2026-12-26 21:18:18.602708+00', 'queued', '{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:18.602708+00', NULL, NULL, false, 5, true);
INSERT INTO assetd.asset_events VALUES (15, 'CREATED', '2026-12-26 21:18:25.304144+00', 'item_x', '{"id":"item_x","namespace":null,"type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:25.304144Z","updated":"2026-12-26T21:18:25.304144Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:25.180909+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (16, 'USED', '2026-12-26 21:18:25.304144+00', 'item_x', '{"id":"item_x","namespace":null,"type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:25.304144Z","updated":"2026-12-26T21:18:25.304144Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:25.180909+00', NULL, NULL, false, 6, true);
INSERT INTO assetd.asset_events VALUES (17, 'CREATED', '2026-12-26 21:18:34.674176+00', 'late', '{"id":"late","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:34.674176Z","updated":"2026-12-26T21:18:34.674176Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:34.674176+00', NULL, NULL, false, NULL, NULL);
INSERT INTO assetd.asset_events VALUES (18, 'USED', '2026-12-26 21:18:34.674176+00', 'late', '{"id":"late","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:34.674176Z","updated":"2026-12-26T21:18:34.674176Z","tenantId":"main"}', DEFAULT, '2026-12-26 21:18:34.674176+00', NULL, NULL, false, 7, true);
INSERT INTO assetd.assets VALUES ('a', 'acme', 'io.kestra.plugin.ee.assets.Table', '2026-12-26 21:18:18.602708+00', '{"id":"a","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{"rows":3,"note":"größer"},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, NULL, NULL, NULL, NULL);
INSERT INTO assetd.assets VALUES ('raw', 'acme', 'io.kestra.core.models.assets.External', '2026-12-26 21:18:18.602708+00', '{"id":"raw","namespace":"acme","type":"io.kestra.core.models.assets.External","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, NULL, NULL, NULL, NULL);
INSERT INTO assetd.assets VALUES ('queued', 'acme', 'io.kestra.plugin.ee.assets.Table', '2026-12-26 21:18:18.602708+00', '{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, NULL, NULL, NULL, NULL);
INSERT INTO assetd.assets VALUES ('clicks', 'acme', 'io.kestra.plugin.ee.assets.Table', '2026-12-26 21:18:18.602708+00', '{"id":"clicks","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, NULL, NULL, NULL, NULL);
INSERT INTO assetd.assets VALUES ('locked', 'acme', 'io.kestra.plugin.ee.assets.Table', '2026-12-26 21:18:18.602708+00', '{"id":"locked","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}', DEFAULT, NULL, 'user:keeper', '2027-01-25 21:18:20.449928+00', '30 days');
INSERT INTO assetd.assets VALUES ('item_x', NULL, 'io.kestra.plugin.ee.assets.Table', '2026-12-26 21:18:25.304144+00', '{"id":"item_x","namespace":null,"type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:25.304144Z","updated":"2026-12-26T21:18:25.304144Z","tenantId":"main"}', DEFAULT, NULL, NULL, NULL, NULL);
INSERT INTO assetd.assets VALUES ('late', 'acme', 'io.kestra.plugin.ee.assets.Table', '2026-12-26 21:18:34.674176+00', '{"id":"late","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:34.674176Z","updated":"2026-12-26T21:18:34.674176Z","tenantId":"main"}', DEFAULT, NULL, NULL, NULL, NULL);
INSERT INTO assetd.cursor VALUES (true, 16, 4, 2);
INSERT INTO assetd.executions OVERRIDING SYSTEM VALUE VALUES ('eziXfMgQxP1KLmDYvuzrj8', 1, 'acme.paused', 1, 'QUEUED', NULL, 'on', '{"asset":{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main","event":"CREATED","eventTime":"2026-12-26T21:18:18.602708Z"},"assets":[{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main","event":"CREATED","eventTime":"2026-12-26T21:18:18.602708Z"}]}', NULL, NULL, NULL, 0, '2026-12-26 21:18:18.602708+00', '["acme.paused/on"]', '2026-12-26 21:18:18.713608+00', NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO assetd.executions OVERRIDING SYSTEM VALUE VALUES ('5YoFYTdRdDtIM3N6KaIgWq', 2, 'acme.paused', 1, 'QUEUED', NULL, 'on', '{"asset":{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main","event":"UPDATED","eventTime":"2026-12-26T21:18:18.602708Z"},"assets":[{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main","event":"UPDATED","eventTime":"2026-12-26T21:18:18.602708Z"}]}', NULL, NULL, NULL, 0, '2026-12-26 21:18:18.602708+00', '["acme.paused/on"]', '2026-12-26 21:18:18.713608+00', NULL, NULL, NULL, NULL, 0, 0, 0, 0);
INSERT INTO assetd.executions OVERRIDING SYSTEM VALUE VALUES ('4JzuqEHJCIkdc5VGZbcuuL', 3, 'acme.retried', 1, 'RUNNING', NULL, NULL, NULL, NULL, NULL, NULL, 0, '2026-12-26 21:18:25.180909+00', '[]', '2026-12-26 21:18:25.189616+00', '2026-12-26 21:18:25.196874+00', NULL, '2026-12-26 21:48:25.388719+00', NULL, 4, 0, 0, 0);
INSERT INTO assetd.executions OVERRIDING SYSTEM VALUE VALUES ('3gdA8SnUwolWDzPNRsZnl6', 4, 'acme.ship', 1, 'SUCCESS', NULL, NULL, NULL, NULL, NULL, NULL, 0, '2026-12-26 21:18:32.298183+00', '[]', '2026-12-26 21:18:32.298844+00', '2026-12-26 21:18:32.310184+00', '2026-12-26 21:18:32.370491+00', NULL, NULL, 5, 0, 0, 0);
INSERT INTO assetd.executions OVERRIDING SYSTEM VALUE VALUES ('u45fZ2rPeozeZ8IohSzT3h', 5, 'acme.ship', 1, 'RUNNING', NULL, NULL, NULL, NULL, NULL, NULL, 0, '2026-12-26 21:18:37.183799+00', '[]', '2026-12-26 21:18:37.184594+00', '2026-12-26 21:18:37.209959+00', NULL, '2026-12-26 21:18:41.241854+00', '0b634550-2893-4f04-84fe-86632884136c', 1, 0, 0, 0);
INSERT INTO assetd.exporter_leases VALUES ('acme/AssetShipper-state_ship_ship/exports', 'adfb9bfa-5358-4b0e-8ffe-8989b378ad8f', '2026-12-26 21:18:41.214659+00', '{"hidden":"@HOME@/disk/exports/.exports-74613a55.2c0314c514594fcc86c75b2bbf369b9d.tmp","name":"kestra-log-file-2026-12-26T21-18-37.218346Z-000000000000007-000000000000007-exports-74613a55.json","marker":"274886ff94f84023a223f893d49e7ec8"}');
INSERT INTO assetd.exporters VALUES ('acme.ship', 'ship', 'exports', 'acme', 'AssetShipper-state_ship_ship', '1 day');
INSERT INTO assetd.firings VALUES (11, 'acme.paused', 'on', 0, 'eziXfMgQxP1KLmDYvuzrj8');
INSERT INTO assetd.firings VALUES (13, 'acme.paused', 'on', 0, '5YoFYTdRdDtIM3N6KaIgWq');
INSERT INTO assetd.firings VALUES (2, 'acme.join', 'on', 0, NULL);
INSERT INTO assetd.firings VALUES (7, 'acme.burst', 'on', 0, NULL);
INSERT INTO assetd.firings VALUES (9, 'acme.burst', 'on', 0, NULL);
INSERT INTO assetd.flow_revisions VALUES ('acme.burst', 1, '{"id":"burst","namespace":"acme","tasks":[{"id":"log","type":"io.kestra.plugin.core.log.Log","message":"ran"}],"triggers":[{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"assetId":"clicks","debounce":"PT30M"}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.hourly', 1, '{"id":"hourly","namespace":"acme","tasks":[{"id":"log","type":"io.kestra.plugin.core.log.Log","message":"ran"}],"triggers":[{"id":"t","type":"io.kestra.plugin.core.trigger.Schedule","cron":"@hourly","recoverMissedSchedules":"LAST"}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.join', 1, '{"id":"join","namespace":"acme","tasks":[{"id":"log","type":"io.kestra.plugin.core.log.Log","message":"ran"}],"triggers":[{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"allOf":["a","b"]}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.late', 1, '{"id":"late","namespace":"acme","tasks":[{"id":"log","type":"io.kestra.plugin.core.log.Log","message":"ran"}],"triggers":[{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"assetId":"late"}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.paused', 1, '{"id":"paused","namespace":"acme","tasks":[{"id":"log","type":"io.kestra.plugin.core.log.Log","message":"ran"}],"triggers":[{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"assetId":"queued"}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.quiet', 1, '{"id":"quiet","namespace":"acme","tasks":[{"id":"log","type":"io.kestra.plugin.core.log.Log","message":"ran"}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.retried', 1, '{"id":"retried","namespace":"acme","tasks":[{"id":"make","type":"io.kestra.plugin.scripts.shell.Commands","commands":["echo handed on > a.txt"],"outputFiles":["a.txt"]},{"id":"each","type":"io.kestra.plugin.core.flow.ForEach","values":["x","y"],"tasks":[{"id":"work","type":"io.kestra.plugin.scripts.shell.Commands","commands":["test {{ taskrun.value }} = x -o {{ taskrun.attemptsCount }} = 1"],"retry":{"type":"constant","interval":"PT30M","maxAttempts":2},"assets":{"outputs":[{"id":"item_{{ taskrun.value }}","type":"io.kestra.plugin.ee.assets.Table"}]}}]},{"id":"use","type":"io.kestra.plugin.scripts.shell.Commands","commands":["cat a.txt"],"inputFiles":{"a.txt":"{{ outputs.make.outputFiles[''a.txt''] }}"}}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.ship', 1, '{"id":"ship","namespace":"acme","tasks":[{"id":"ship","type":"io.kestra.plugin.ee.assets.AssetShipper","assetExporters":[{"id":"exports","type":"io.kestra.plugin.ee.assets.FileAssetExporter","format":"JSON","directory":"exports"}]}]}');
INSERT INTO assetd.flow_revisions VALUES ('acme.stale', 1, '{"id":"stale","namespace":"acme","tasks":[{"id":"log","type":"io.kestra.plugin.core.log.Log","message":"ran"}],"triggers":[{"id":"t","type":"io.kestra.plugin.kestra.ee.assets.FreshnessTrigger","assetId":"locked","maxStaleness":"PT30M","interval":"PT30M"}]}');
INSERT INTO assetd.flows VALUES ('acme.burst', 'acme', 'burst', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.hourly', 'acme', 'hourly', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.join', 'acme', 'join', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.late', 'acme', 'late', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.quiet', 'acme', 'quiet', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.retried', 'acme', 'retried', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.ship', 'acme', 'ship', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.stale', 'acme', 'stale', 1, false, NULL, NULL, false, false);
INSERT INTO assetd.flows VALUES ('acme.paused', 'acme', 'paused', 1, false, NULL, NULL, true, false);
INSERT INTO assetd.head VALUES (true, 18, 7, '2026-12-26 21:18:34.674176+00');
INSERT INTO assetd.identity VALUES (true, 'main', '1260a728-b046-4e9f-91eb-933a6d77aa8c');
INSERT INTO assetd.inbox OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-26 21:18:37.275542+00', '{"flowId": "outside", "taskId": "load", "outputs": [{"id": "late", "type": "io.kestra.plugin.ee.assets.Table", "metadata": {}, "namespace": "acme"}], "namespace": "acme"}');
INSERT INTO assetd.kv VALUES ('acme', 'answer', '{"is": 42}', '2026-12-26 21:18:16.710021+00');
INSERT INTO assetd.kv VALUES ('acme', 'AssetShipper-state_ship_ship', '{"exports": {"date": "2026-12-26T21:18:34.674176Z", "sent": {"upTo": 7, "after": 0, "filters": {}}, "position": 7}}', '2026-12-26 21:18:37.246385+00');
INSERT INTO assetd.lineage_events VALUES (1, '2026-12-26 21:18:18.602708+00', 'acme', 'outside', 'load', '{"position":1,"tenantId":"main","namespace":"acme","flowId":"outside","flowRevision":null,"executionId":null,"taskId":"load","taskRunId":"first","state":"SUCCESS","errorMessage":null,"startDate":"2026-12-26T21:18:18.602708Z","endDate":"2026-12-26T21:18:18.602708Z","inputs":[{"id":"raw","namespace":"acme","type":"io.kestra.core.models.assets.External","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}],"outputs":[{"id":"a","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{"rows":3,"note":"größer"},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"},{"id":"locked","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}],"timestamp":"2026-12-26T21:18:18.602708Z"}', false);
INSERT INTO assetd.lineage_events VALUES (2, '2026-12-26 21:18:18.602708+00', 'acme', 'outside', 'load', '{"position":2,"tenantId":"main","namespace":"acme","flowId":"outside","flowRevision":null,"executionId":null,"taskId":"load","taskRunId":null,"state":"SUCCESS","errorMessage":null,"startDate":"2026-12-26T21:18:18.602708Z","endDate":"2026-12-26T21:18:18.602708Z","inputs":[],"outputs":[{"id":"clicks","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}],"timestamp":"2026-12-26T21:18:18.602708Z"}', false);
INSERT INTO assetd.lineage_events VALUES (3, '2026-12-26 21:18:18.602708+00', 'acme', 'outside', 'load', '{"position":3,"tenantId":"main","namespace":"acme","flowId":"outside","flowRevision":null,"executionId":null,"taskId":"load","taskRunId":null,"state":"SUCCESS","errorMessage":null,"startDate":"2026-12-26T21:18:18.602708Z","endDate":"2026-12-26T21:18:18.602708Z","inputs":[],"outputs":[{"id":"clicks","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}],"timestamp":"2026-12-26T21:18:18.602708Z"}', false);
INSERT INTO assetd.lineage_events VALUES (4, '2026-12-26 21:18:18.602708+00', 'acme', 'outside', 'load', '{"position":4,"tenantId":"main","namespace":"acme","flowId":"outside","flowRevision":null,"executionId":null,"taskId":"load","taskRunId":null,"state":"SUCCESS","errorMessage":null,"startDate":"2026-12-26T21:18:18.602708Z","endDate":"2026-12-26T21:18:18.602708Z","inputs":[],"outputs":[{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}],"timestamp":"2026-12-26T21:18:18.602708Z"}', false);
INSERT INTO assetd.lineage_events VALUES (5, '2026-12-26 21:18:18.602708+00', 'acme', 'outside', 'load', '{"position":5,"tenantId":"main","namespace":"acme","flowId":"outside","flowRevision":null,"executionId":null,"taskId":"load","taskRunId":null,"state":"SUCCESS","errorMessage":null,"startDate":"2026-12-26T21:18:18.602708Z","endDate":"2026-12-26T21:18:18.602708Z","inputs":[],"outputs":[{"id":"queued","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:18.602708Z","updated":"2026-12-26T21:18:18.602708Z","tenantId":"main"}],"timestamp":"2026-12-26T21:18:18.602708Z"}', false);
INSERT INTO assetd.lineage_events VALUES (6, '2026-12-26 21:18:25.304144+00', 'acme', 'retried', 'work', '{"position":6,"tenantId":"main","namespace":"acme","flowId":"retried","flowRevision":1,"executionId":"4JzuqEHJCIkdc5VGZbcuuL","taskId":"work","taskRunId":"MzUuICSmpxXjpeyIFQfDpl","state":"SUCCESS","errorMessage":null,"startDate":"2026-12-26T21:18:25.249478Z","endDate":"2026-12-26T21:18:25.304144Z","inputs":[],"outputs":[{"id":"item_x","namespace":null,"type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:25.304144Z","updated":"2026-12-26T21:18:25.304144Z","tenantId":"main"}],"timestamp":"2026-12-26T21:18:25.304144Z"}', false);
INSERT INTO assetd.lineage_events VALUES (7, '2026-12-26 21:18:34.674176+00', 'acme', 'outside', 'load', '{"position":7,"tenantId":"main","namespace":"acme","flowId":"outside","flowRevision":null,"executionId":null,"taskId":"load","taskRunId":null,"state":"SUCCESS","errorMessage":null,"startDate":"2026-12-26T21:18:34.674176Z","endDate":"2026-12-26T21:18:34.674176Z","inputs":[],"outputs":[{"id":"late","namespace":"acme","type":"io.kestra.plugin.ee.assets.Table","displayName":null,"description":null,"metadata":{},"created":"2026-12-26T21:18:34.674176Z","updated":"2026-12-26T21:18:34.674176Z","tenantId":"main"}],"timestamp":"2026-12-26T21:18:34.674176Z"}', false);
INSERT INTO assetd.links VALUES ('raw', false, '0ec8b551-597d-d6b0-0a6e-2c9cacbfc931', 'acme', 'outside');
INSERT INTO assetd.links VALUES ('a', true, '0ec8b551-597d-d6b0-0a6e-2c9cacbfc931', 'acme', 'outside');
INSERT INTO assetd.links VALUES ('locked', true, '0ec8b551-597d-d6b0-0a6e-2c9cacbfc931', 'acme', 'outside');
INSERT INTO assetd.links VALUES ('clicks', true, '6d82da75-565a-815b-74eb-f1d6a51ff9d2', 'acme', 'outside');
INSERT INTO assetd.links VALUES ('queued', true, '59a10499-3ff4-7802-e73a-efc9cf783290', 'acme', 'outside');
INSERT INTO assetd.links VALUES ('item_x', true, '25a9a5a1-16d6-cafd-5103-d5644bbb37d5', 'acme', 'retried');
INSERT INTO assetd.links VALUES ('late', true, '3b0cf4aa-4ea2-34e0-bbf2-6db2ce794608', 'acme', 'outside');
INSERT INTO assetd.logs OVERRIDING SYSTEM VALUE VALUES ('4JzuqEHJCIkdc5VGZbcuuL', 1, '2026-12-26 21:18:25.388587+00', 'work', 'ERROR', 'the process exited with status 1');
INSERT INTO assetd.logs OVERRIDING SYSTEM VALUE VALUES ('4JzuqEHJCIkdc5VGZbcuuL', 2, '2026-12-26 21:18:25.388775+00', 'work', 'WARN', 'Attempt 1 failed. The next starts in 1800 s.');
INSERT INTO assetd.logs OVERRIDING SYSTEM VALUE VALUES ('3gdA8SnUwolWDzPNRsZnl6', 3, '2026-12-26 21:18:32.369601+00', 'ship', 'INFO', 'exports: sent 6 events, up to position 6');
INSERT INTO assetd.migrations VALUES (1, '2026-12-26 21:18:14.369628+00');
INSERT INTO assetd.openlineage_runs VALUES ('e6c64846-13c1-1abf-9075-95770ddcb8a3', '{"inputs":{"postgres:source:8841e52296d2":{"id":"postgres:source:8841e52296d2","type":"io.kestra.plugin.ee.assets.Table","namespace":null,"description":null,"metadata":{"system":"postgres","name":"source","openlineage_namespace":"postgres://warehouse:5432","openlineage_name":"source"}}},"outputs":{"postgres:target:711fdaee3638":{"id":"postgres:target:711fdaee3638","type":"io.kestra.plugin.ee.assets.Table","namespace":null,"description":null,"metadata":{"system":"postgres","name":"target","openlineage_namespace":"postgres://warehouse:5432","openlineage_name":"target"}}},"started":"2026-12-26T21:18:20Z"}', '2026-12-26 21:18:22.456668+00');
INSERT INTO assetd.parked OVERRIDING SYSTEM VALUE VALUES (1, 'inbox', NULL, '2026-12-26 21:18:20.826652+00', 'untyped is new and has no type. Add one, such as io.kestra.plugin.ee.assets.Table', '{"flowId": "outside", "taskId": "load", "outputs": [{"id": "untyped"}], "namespace": "acme"}', false);
INSERT INTO assetd.receipts VALUES ('216cae12-adab-9d26-ae7d-b7bba03414e8', '2026-12-26 21:18:18.602708+00');
INSERT INTO assetd.task_runs VALUES ('4JzuqEHJCIkdc5VGZbcuuL', 'tasks/make', 'SgiVhLJ1QrWA6vChd0KZLy', 'make', '[]', 'SUCCESS', 1, '2026-12-26 21:18:25.199126+00', '2026-12-26 21:18:25.241369+00', '2026-12-26 21:18:25.199126+00', NULL, '{"exitCode":0,"vars":{},"outputFiles":{"a.txt":"file://@HOME@/disk/files/4JzuqEHJCIkdc5VGZbcuuL/SgiVhLJ1QrWA6vChd0KZLy/a.txt"}}', NULL, 0);
INSERT INTO assetd.task_runs VALUES ('4JzuqEHJCIkdc5VGZbcuuL', 'tasks/each#1[0:edEfOcpB]/work', 'MzUuICSmpxXjpeyIFQfDpl', 'work', '["x"]', 'SUCCESS', 1, '2026-12-26 21:18:25.249478+00', '2026-12-26 21:18:25.304144+00', '2026-12-26 21:18:25.249478+00', NULL, '{"exitCode":0,"vars":{},"outputFiles":{}}', NULL, 0);
INSERT INTO assetd.task_runs VALUES ('4JzuqEHJCIkdc5VGZbcuuL', 'tasks/each#1[1:n3STa3Mu]/work', 'hdR32HdnagbajWYEufFCZM', 'work', '["y"]', 'QUEUED', 2, '2026-12-26 21:18:25.364838+00', NULL, '2026-12-26 21:48:25.388719+00', 'the process exited with status 1', NULL, NULL, 140);
INSERT INTO assetd.task_runs VALUES ('4JzuqEHJCIkdc5VGZbcuuL', 'tasks/each', 'pxqggy9ZsYcHgObDnTkvoy', 'each', '[]', 'RUNNING', 1, '2026-12-26 21:18:25.248272+00', NULL, '2026-12-26 21:18:25.248272+00', NULL, NULL, '{"values":["x","y"]}', 0);
INSERT INTO assetd.task_runs VALUES ('3gdA8SnUwolWDzPNRsZnl6', 'tasks/ship', 'rxs7MqGK5ycGfp6ASnM8C3', 'ship', '[]', 'SUCCESS', 1, '2026-12-26 21:18:32.311855+00', '2026-12-26 21:18:32.369837+00', '2026-12-26 21:18:32.311855+00', NULL, '{"size":6,"endFetchedDate":"2026-12-26T21:18:25.304144Z","outputs":{"exports":{"uris":["file://@HOME@/disk/exports/kestra-log-file-2026-12-26T21-18-32.321737Z-000000000000001-000000000000006-exports-74613a55.json"]}}}', '{"exports":{"outputs":{"uris":["file://@HOME@/disk/exports/kestra-log-file-2026-12-26T21-18-32.321737Z-000000000000001-000000000000006-exports-74613a55.json"]},"sent":6,"parked":0,"position":6,"done":6,"total":6,"date":"2026-12-26T21:18:25.304144Z"}}', 72);
INSERT INTO assetd.task_runs VALUES ('u45fZ2rPeozeZ8IohSzT3h', 'tasks/ship', '2SsFBZN5mY7vmsOWU3cCC7', 'ship', '[]', 'RUNNING', 1, '2026-12-26 21:18:37.21056+00', NULL, '2026-12-26 21:18:37.21056+00', NULL, NULL, '{"exports":{"outputs":{"uris":[]},"sent":0,"parked":0,"position":6,"done":0,"total":1}}', 0);
INSERT INTO assetd.triggers VALUES ('acme.hourly', 't', true, '{"id":"t","type":"io.kestra.plugin.core.trigger.Schedule","cron":"@hourly","recoverMissedSchedules":"LAST"}', 0, NULL, '2026-12-26 22:00:00+00', NULL);
INSERT INTO assetd.triggers VALUES ('acme.late', 'on', false, '{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"assetId":"late"}', 0, NULL, NULL, NULL);
INSERT INTO assetd.triggers VALUES ('acme.paused', 'on', false, '{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"assetId":"queued"}', 0, NULL, NULL, NULL);
INSERT INTO assetd.triggers VALUES ('acme.stale', 't', true, '{"id":"t","type":"io.kestra.plugin.kestra.ee.assets.FreshnessTrigger","assetId":"locked","maxStaleness":"PT30M","interval":"PT30M"}', 0, NULL, '2026-12-26 21:48:14.572245+00', NULL);
INSERT INTO assetd.triggers VALUES ('acme.join', 'on', false, '{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"allOf":["a","b"]}', 0, '{"first":"2026-12-26T21:18:18.602708Z","last":"2026-12-26T21:18:18.602708Z","origin":"2026-12-26T21:18:18.602708Z","chain":[],"awaited":["a","b"],"seen":["a"],"size":0}', NULL, NULL);
INSERT INTO assetd.triggers VALUES ('acme.burst', 'on', false, '{"id":"on","type":"io.kestra.plugin.ee.assets.EventTrigger","events":["CREATED","UPDATED"],"assetId":"clicks","debounce":"PT30M"}', 0, '{"first":"2026-12-26T21:18:18.602708Z","last":"2026-12-26T21:18:18.602708Z","origin":"2026-12-26T21:18:18.602708Z","chain":[],"awaited":[],"seen":[],"size":0}', '2026-12-26 21:48:18.602708+00', NULL);
SELECT pg_catalog.setval('assetd.executions_seq_seq', 5, true);
SELECT pg_catalog.setval('assetd.inbox_id_seq', 2, true);
SELECT pg_catalog.setval('assetd.logs_seq_seq', 3, true);
SELECT pg_catalog.setval('assetd.parked_id_seq', 1, true);
ALTER TABLE ONLY assetd.asset_events
    ADD CONSTRAINT asset_events_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY assetd.assets
    ADD CONSTRAINT assets_pkey PRIMARY KEY (id);
ALTER TABLE ONLY assetd.cursor
    ADD CONSTRAINT cursor_pkey PRIMARY KEY (one);
ALTER TABLE ONLY assetd.daemons
    ADD CONSTRAINT daemons_pkey PRIMARY KEY (id);
ALTER TABLE ONLY assetd.executions
    ADD CONSTRAINT executions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY assetd.executions
    ADD CONSTRAINT executions_seq_key UNIQUE (seq);
ALTER TABLE ONLY assetd.exporter_leases
    ADD CONSTRAINT exporter_leases_pkey PRIMARY KEY (name);
ALTER TABLE ONLY assetd.firings
    ADD CONSTRAINT firings_pkey PRIMARY KEY ("position", flow, trigger_id, forced);
ALTER TABLE ONLY assetd.flow_revisions
    ADD CONSTRAINT flow_revisions_pkey PRIMARY KEY (flow, revision);
ALTER TABLE ONLY assetd.flows
    ADD CONSTRAINT flows_pkey PRIMARY KEY (key);
ALTER TABLE ONLY assetd.head
    ADD CONSTRAINT head_pkey PRIMARY KEY (one);
ALTER TABLE ONLY assetd.identity
    ADD CONSTRAINT identity_pkey PRIMARY KEY (one);
ALTER TABLE ONLY assetd.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY assetd.kv
    ADD CONSTRAINT kv_pkey PRIMARY KEY (namespace, key);
ALTER TABLE ONLY assetd.lineage_events
    ADD CONSTRAINT lineage_events_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY assetd.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (asset_id, output, bundle);
ALTER TABLE ONLY assetd.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (execution_id, seq);
ALTER TABLE ONLY assetd.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY assetd.openlineage_runs
    ADD CONSTRAINT openlineage_runs_pkey PRIMARY KEY (key);
ALTER TABLE ONLY assetd.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (id);
ALTER TABLE ONLY assetd.parked
    ADD CONSTRAINT parked_source_position_key UNIQUE (source, "position");
ALTER TABLE ONLY assetd.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (fingerprint);
ALTER TABLE ONLY assetd.task_runs
    ADD CONSTRAINT task_runs_pkey PRIMARY KEY (execution_id, key);
ALTER TABLE ONLY assetd.triggers
    ADD CONSTRAINT triggers_pkey PRIMARY KEY (flow, id);
CREATE INDEX asset_events_asset_id_position_idx ON assetd.asset_events USING btree (asset_id, "position");
CREATE INDEX executions_due_idx ON assetd.executions USING btree (due) WHERE (state = 'RUNNING'::text);
CREATE INDEX executions_ended_idx ON assetd.executions USING btree (ended) WHERE (ended IS NOT NULL);
CREATE INDEX executions_flow_idx ON assetd.executions USING btree (flow) WHERE (state = 'RUNNING'::text);
CREATE INDEX executions_flow_seq_idx ON assetd.executions USING btree (flow, seq);
CREATE INDEX executions_flow_seq_idx1 ON assetd.executions USING btree (flow, seq) WHERE (state = 'QUEUED'::text);
CREATE UNIQUE INDEX executions_flow_trigger_id_tick_idx ON assetd.executions USING btree (flow, trigger_id, tick) WHERE (tick IS NOT NULL);
CREATE INDEX executions_parent_idx ON assetd.executions USING btree (parent) WHERE (parent IS NOT NULL);
CREATE INDEX executions_state_seq_idx ON assetd.executions USING btree (state, seq) WHERE (state = ANY (ARRAY['WARNING'::text, 'FAILED'::text, 'KILLED'::text, 'CANCELLED'::text]));
CREATE INDEX firings_execution_id_idx ON assetd.firings USING btree (execution_id) WHERE (execution_id IS NOT NULL);
CREATE INDEX firings_flow_trigger_id_position_idx ON assetd.firings USING btree (flow, trigger_id, "position") WHERE (execution_id IS NULL);
CREATE INDEX lineage_events_time_position_idx ON assetd.lineage_events USING btree ("time", "position");
CREATE INDEX links_bundle_output_idx ON assetd.links USING btree (bundle, output);
CREATE INDEX openlineage_outputs_parent_asset_id_ended_idx ON assetd.openlineage_outputs USING btree (parent, asset_id, ended);
CREATE INDEX openlineage_outputs_run_idx ON assetd.openlineage_outputs USING btree (run);
CREATE INDEX openlineage_runs_updated_idx ON assetd.openlineage_runs USING btree (updated);
CREATE INDEX receipts_time_idx ON assetd.receipts USING btree ("time");
CREATE INDEX triggers_timed_due_idx ON assetd.triggers USING btree (timed, due) WHERE (due IS NOT NULL);
CREATE TRIGGER wake_parent AFTER UPDATE OF ended ON assetd.executions FOR EACH ROW WHEN (((new.parent IS NOT NULL) AND (new.ended IS NOT NULL))) EXECUTE FUNCTION assetd.wake_parent();
REVOKE ALL ON FUNCTION assetd.claim(token uuid, ttl interval, slots integer, busy text[], held jsonb, most integer, wanted text[]) FROM PUBLIC;
REVOKE ALL ON FUNCTION assetd.enqueue(executions json) FROM PUBLIC;
REVOKE ALL ON FUNCTION assetd.report(report jsonb) FROM PUBLIC;
REVOKE ALL ON FUNCTION assetd.wake_parent() FROM PUBLIC;
