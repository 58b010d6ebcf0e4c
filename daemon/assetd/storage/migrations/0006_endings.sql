-- For a Flow trigger: the endings that may match it, each as `STATE` or as `STATE namespace.flow`.
ALTER TABLE assetd.triggers ADD COLUMN follows text[];
CREATE INDEX ON assetd.triggers (flow, id) WHERE follows IS NOT NULL;

-- One row for each ending of an execution and each Flow trigger that may match it. The statement that ends the
-- execution adds it, and the statement that queues the trigger's execution deletes it. It holds all that the trigger
-- gives its flow, since a retry or retention may change the execution meanwhile.
CREATE TABLE assetd.endings (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    flow text COLLATE "C" NOT NULL,
    trigger_id text COLLATE "C" NOT NULL,
    origin timestamptz NOT NULL,
    chain json NOT NULL,
    variables json NOT NULL,
    size integer NOT NULL GENERATED ALWAYS AS (octet_length(variables::text)) STORED
);
CREATE INDEX ON assetd.endings (flow, trigger_id, id);

CREATE FUNCTION assetd.note_ending() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM assetd.triggers WHERE follows IS NOT NULL) THEN
        RETURN NULL;
    END IF;
    INSERT INTO assetd.endings (flow, trigger_id, origin, chain, variables)
    SELECT t.flow, t.id, NEW.origin, NEW.chain, (
        SELECT json_build_object(
            'executionId', NEW.id, 'namespace', f.namespace, 'flowId', f.id, 'flowRevision', NEW.revision,
            'state', NEW.state, 'error', NEW.error, 'outputs', coalesce(NEW.outputs, '{}'),
            'executionLabels', coalesce(NEW.labels, '{}'),
            'startDate', coalesce(NEW.started, NEW.created), 'endDate', NEW.ended,
            'firstFailedTaskId', (
                SELECT task_id FROM assetd.task_runs WHERE execution_id = NEW.id AND state = 'FAILED'
                    AND key = split_part(key, '/', 1) || '/' || task_id  -- One within another may have been forgiven.
                ORDER BY started, key LIMIT 1
            ),
            'lastTaskId', (
                SELECT task_id FROM assetd.task_runs WHERE execution_id = NEW.id ORDER BY started DESC, key DESC LIMIT 1
            )
        )
        FROM assetd.flows f WHERE f.key = NEW.flow
    )
    FROM assetd.triggers t
    WHERE t.follows IS NOT NULL AND t.follows && ARRAY[NEW.state, NEW.state || ' ' || NEW.flow] COLLATE "default"
        AND t.flow <> NEW.flow;
    IF FOUND THEN
        PERFORM pg_notify('assetd', 'endings');
    END IF;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION assetd.note_ending FROM PUBLIC;
CREATE TRIGGER note_ending AFTER UPDATE OF ended ON assetd.executions
FOR EACH ROW WHEN (OLD.ended IS NULL AND NEW.ended IS NOT NULL) EXECUTE FUNCTION assetd.note_ending();
CREATE TRIGGER note_created_as_ended AFTER INSERT ON assetd.executions
FOR EACH ROW WHEN (NEW.ended IS NOT NULL) EXECUTE FUNCTION assetd.note_ending();

-- For a trigger with `when` and `partitionBy`: the positions of the last write of a key that passed, and of the last
-- that did not, or 0. Like the partitions, they outlive the events.
CREATE TABLE assetd.verdicts (
    flow text COLLATE "C",
    trigger_id text COLLATE "C",
    partition text COLLATE "C",
    asset_id text COLLATE "C",
    key text COLLATE "C",
    passed bigint NOT NULL,
    declined bigint NOT NULL,
    PRIMARY KEY (flow, trigger_id, partition, asset_id, key),
    FOREIGN KEY (flow, trigger_id) REFERENCES assetd.triggers (flow, id) ON DELETE CASCADE
);

COMMENT ON COLUMN assetd.firings.execution_id IS 'Null if the trigger''s `when` was false. Then `forced` is -1.';
