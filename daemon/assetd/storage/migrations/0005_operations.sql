ALTER TABLE assetd.executions
    ADD COLUMN labels jsonb,  -- those that its creator gave it
    ADD COLUMN retried_after bigint NOT NULL DEFAULT 0,  -- the seq of the last line it logged before its last retry
    ADD COLUMN outputs json;  -- its flow's `outputs`, once it has succeeded
CREATE INDEX ON assetd.executions USING gin (labels jsonb_path_ops) WHERE labels IS NOT NULL;

-- Who did what to an execution by hand. A group that waits has its execution's id, so a row may come before that
-- exists.
CREATE TABLE assetd.operations (
    execution_id text COLLATE "C",
    seq bigint GENERATED ALWAYS AS IDENTITY,
    time timestamptz NOT NULL DEFAULT now(),
    action text NOT NULL,
    actor text NOT NULL,
    request text,  -- a digest of the request, if that had an idempotency key
    PRIMARY KEY (execution_id, seq)
);
