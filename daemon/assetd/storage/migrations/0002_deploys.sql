-- A removed flow is missing from this time on, until `retention.missingFlows` has passed. So long its triggers and
-- exporters keep their rows, and so their places.
ALTER TABLE assetd.flows ADD COLUMN missing_since timestamptz;

-- A trigger is suspended while its flow is missing, or while `error` says why it cannot be read. It then stands at
-- `position`, whatever the cursor does. When it resumes the cursor goes back there, and the `position` of every other
-- trigger keeps that one from reading the same events twice.
ALTER TABLE assetd.triggers
    ADD COLUMN suspended boolean NOT NULL DEFAULT false,
    ADD COLUMN position bigint NOT NULL DEFAULT 0,
    ADD COLUMN error text;
CREATE INDEX ON assetd.triggers (flow) WHERE suspended;

-- The EventTriggers that were dropped while events waited in them, or before they had read up to the head.
CREATE TABLE assetd.given_up (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    flow text COLLATE "C" NOT NULL,
    trigger_id text COLLATE "C" NOT NULL,
    source json NOT NULL,
    time timestamptz NOT NULL DEFAULT now(),
    reason text NOT NULL,
    waiting bigint NOT NULL,
    first_waiting bigint,
    read_to bigint NOT NULL,
    head bigint NOT NULL,
    unread bigint  -- the matching events in (read_to, head], counted after the transaction that dropped the trigger
);
CREATE INDEX ON assetd.given_up (flow);

-- The flow files that the daemon of each config file last deployed, and the cursor's `loads` at that time.
CREATE TABLE assetd.deployments (
    host text,
    config text,
    digest bytea NOT NULL,
    loads bigint NOT NULL,
    PRIMARY KEY (host, config)
);
ALTER TABLE assetd.daemons ADD COLUMN config text;

-- A daemon of schema 1 names no config, and never looks at the schema's version again. This stops it.
CREATE FUNCTION assetd.refuse_heartbeat() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the database has a newer schema than this assetd knows. Upgrade assetd';
END $$;
REVOKE ALL ON FUNCTION assetd.refuse_heartbeat FROM PUBLIC;
CREATE TRIGGER refuse_heartbeat BEFORE UPDATE ON assetd.daemons
FOR EACH ROW WHEN (NEW.config IS NULL AND NEW.until > OLD.until) EXECUTE FUNCTION assetd.refuse_heartbeat();
