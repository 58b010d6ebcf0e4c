-- `offered` is the last transaction that may have made the execution ready to claim, or changed its wait. A worker
-- remembers the snapshot of its last look, and so reads only what was offered since. Unlike `seq` or a time, that
-- misses no slow transaction. Every two seconds it also surveys the whole queue, which finds the rows where this is
-- null or out of date.
ALTER TABLE assetd.executions ADD COLUMN offered xid8;
ALTER TABLE assetd.executions ALTER COLUMN offered SET DEFAULT pg_current_xact_id();
CREATE INDEX offered_executions ON assetd.executions (offered) WHERE lease IS NULL AND ended IS NULL;

DROP INDEX assetd.executions_flow_idx, assetd.executions_due_idx;
CREATE INDEX running_executions ON assetd.executions (flow, due) WHERE state = 'RUNNING';
CREATE INDEX waiting_executions ON assetd.executions (due) WHERE lease IS NULL AND due IS NOT NULL;
CREATE INDEX unfinished_subflows ON assetd.executions (parent, seq) WHERE parent IS NOT NULL AND ended IS NULL;

CREATE OR REPLACE FUNCTION assetd.wake_parent() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE assetd.executions SET due = now(), offered = DEFAULT
    WHERE id = NEW.parent AND state = 'RUNNING' AND lease IS NULL;
    RETURN NULL;
END $$;

-- What a flow has that could be claimed: `Backlog` in storage/claims.py. Scans begin at `due` and at `seq`, since the
-- index entries before those are dead, and nothing can remove them while any client's older transaction is open.
CREATE TYPE assetd.backlog AS (flow text COLLATE "C", due timestamptz, seq bigint, backfill boolean, overflows boolean);

-- In both functions below, `backfill BETWEEN x AND x ORDER BY backfill, seq` leaves the planner only the queue's index.
-- With `=` it might walk through all executions by their seq. And only a plain index scan marks dead entries as such.

-- The backlogs of some flows, even if empty. It first collects `leads`, which say what flows to read and where their
-- scans begin, and then reads those flows. It is STABLE so that it reads in the caller's snapshot.
CREATE FUNCTION assetd.backlogs(seen pg_snapshot, seen_at timestamptz, known json, wanted text[])
RETURNS SETOF assetd.backlog LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    leads assetd.backlog[];
BEGIN
    IF wanted IS NOT NULL THEN
        -- A command runs only the executions that it needs.
        leads := ARRAY(
            SELECT (flow, due, CASE WHEN state = 'QUEUED' THEN seq END, backfill, false)::assetd.backlog
            FROM assetd.executions WHERE id = ANY (wanted)
        );
    ELSIF seen IS NULL THEN
        -- A survey skips through the indexes, from the first execution of one flow to that of the next.
        leads := ARRAY(
            WITH RECURSIVE queued AS (
                (SELECT flow, backfill, seq FROM assetd.executions WHERE state = 'QUEUED'
                    ORDER BY flow, backfill, seq LIMIT 1)
                UNION ALL
                SELECT following.* FROM queued, LATERAL (
                    SELECT flow, backfill, seq FROM assetd.executions
                    WHERE state = 'QUEUED' AND (flow, backfill) > (queued.flow, queued.backfill)
                    ORDER BY flow, backfill, seq LIMIT 1
                ) following
            ), running AS (
                (SELECT flow, due FROM assetd.executions WHERE state = 'RUNNING' ORDER BY flow, due LIMIT 1)
                UNION ALL
                SELECT following.* FROM running, LATERAL (
                    SELECT flow, due FROM assetd.executions WHERE state = 'RUNNING' AND flow > running.flow
                    ORDER BY flow, due LIMIT 1
                ) following
            )
            SELECT (flow, NULL, CASE WHEN NOT backfill THEN seq END, backfill, false)::assetd.backlog FROM queued
            UNION ALL
            SELECT (flow, due, NULL, false, false)::assetd.backlog FROM running WHERE due <= now()
        );
    ELSE
        -- What was offered or came due since the snapshot `seen`, and what the caller asks to have read again.
        leads := ARRAY(
            SELECT (
                flow, min(due), min(seq) FILTER (WHERE state = 'QUEUED' AND NOT backfill), bool_or(backfill), false
            )::assetd.backlog
            FROM (
                -- The upper bound leaves out the numbers that a restored backup has from another server.
                SELECT flow, due, seq, state, backfill FROM assetd.executions WHERE lease IS NULL AND ended IS NULL
                    AND offered >= pg_snapshot_xmax(seen) AND offered < pg_snapshot_xmax(pg_current_snapshot())
                UNION ALL
                SELECT flow, due, seq, state, backfill FROM assetd.executions WHERE lease IS NULL AND ended IS NULL
                    AND offered = ANY (ARRAY(SELECT pg_snapshot_xip(seen)))
                UNION ALL
                SELECT flow, due, seq, state, backfill FROM assetd.executions
                WHERE lease IS NULL AND due > seen_at AND due <= now()
            ) news
            GROUP BY flow
            UNION ALL
            SELECT one FROM json_populate_recordset(NULL::assetd.backlog, known) one
        );
    END IF;

    RETURN QUERY
    SELECT lead.flow,
        (
            SELECT due FROM assetd.executions
            WHERE state = 'RUNNING' AND flow = lead.flow AND due BETWEEN lead.due AND now()
                AND (wanted IS NULL OR id = ANY (wanted))
            ORDER BY due LIMIT 1
        ) AS due,
        live.seq,
        backfills.ticks IS NOT NULL
            AND coalesce(running.count < CASE WHEN ticks THEN 1 ELSE f.concurrency_limit END, true) AS backfill,
        live.seq IS NOT NULL AND coalesce(running.live >= f.concurrency_limit, false) AS overflows
    FROM (
        SELECT flow, min(due) AS due, min(seq) AS seq, bool_or(backfill) AS backfill FROM unnest(leads) GROUP BY flow
    ) lead
    CROSS JOIN LATERAL (SELECT * FROM assetd.flows WHERE key = lead.flow LIMIT 1) f
    LEFT JOIN LATERAL (
        SELECT tick IS NOT NULL AS ticks FROM assetd.executions
        WHERE lead.backfill AND NOT f.paused AND state = 'QUEUED' AND flow = lead.flow
            AND backfill BETWEEN true AND true AND (wanted IS NULL OR id = ANY (wanted))
        ORDER BY backfill, seq LIMIT 1
    ) backfills ON true
    CROSS JOIN LATERAL (
        SELECT count(*), count(*) FILTER (WHERE NOT backfill) AS live FROM (
            SELECT backfill FROM assetd.executions
            WHERE (f.concurrency_limit IS NOT NULL OR ticks) AND NOT f.paused AND state = 'RUNNING' AND flow = lead.flow
            ORDER BY due
        ) each_one
    ) running
    LEFT JOIN LATERAL (
        SELECT seq FROM assetd.executions
        WHERE NOT f.paused AND (
            f.concurrency_limit IS NULL OR running.count < f.concurrency_limit
            OR f.concurrency_behavior <> 'QUEUE' AND running.live >= f.concurrency_limit
        )
            AND state = 'QUEUED' AND flow = lead.flow AND backfill BETWEEN false AND false
            AND seq >= CASE WHEN f.concurrency_limit IS NULL THEN lead.seq ELSE 0 END
            AND (wanted IS NULL OR id = ANY (wanted))
        ORDER BY backfill, seq LIMIT 1
    ) live ON true;
END $$;
REVOKE ALL ON FUNCTION assetd.backlogs FROM PUBLIC;

-- Leases executions for each of the `shares`: first those to resume, then queued ones in order. A backfill is never
-- cancelled for a concurrency limit, and runs ticks one by one. `busy` are the caller's running executions, and
-- `wanted` narrows the choice unless it is null. This is a function because a flow's running executions must be counted
-- in a snapshot taken after its row was locked.
DROP FUNCTION assetd.claim;
CREATE FUNCTION assetd.claim(token uuid, ttl interval, shares json, busy text[], wanted text[])
RETURNS SETOF assetd.executions LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    share record;
    one_by_one boolean;
    free integer;
    backfilling integer;
    taken integer;
BEGIN
    FOR share IN
        SELECT s.*, f.*
        FROM json_to_recordset(shares) s (flow text, slots integer, due timestamptz, seq bigint, backfill boolean),
            LATERAL (
                SELECT paused, concurrency_limit, concurrency_behavior FROM assetd.flows WHERE key = s.flow LIMIT 1
            ) f
    LOOP
        IF share.due IS NOT NULL THEN
            RETURN QUERY
            UPDATE assetd.executions SET lease = token, due = now() + ttl,
                resumptions = resumptions + (lease IS NOT NULL)::integer
            WHERE id = ANY (ARRAY(
                SELECT id FROM assetd.executions
                WHERE state = 'RUNNING' AND flow = share.flow AND due BETWEEN share.due AND now() AND id <> ALL (busy)
                    AND (wanted IS NULL OR id = ANY (wanted))
                ORDER BY due LIMIT share.slots FOR UPDATE SKIP LOCKED
            ))
            RETURNING *;
            GET DIAGNOSTICS taken = ROW_COUNT;
            share.slots := share.slots - taken;
        END IF;
        CONTINUE WHEN share.paused OR share.seq IS NULL;

        free := NULL;
        one_by_one := false;
        IF share.backfill THEN
            SELECT tick IS NOT NULL INTO one_by_one FROM assetd.executions
            WHERE state = 'QUEUED' AND flow = share.flow AND backfill BETWEEN true AND true
                AND (wanted IS NULL OR id = ANY (wanted))
            ORDER BY backfill, seq LIMIT 1;
            CONTINUE WHEN NOT FOUND;
        END IF;
        IF share.concurrency_limit IS NOT NULL OR one_by_one THEN
            PERFORM FROM assetd.flows WHERE key = share.flow FOR UPDATE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND;
            SELECT CASE WHEN one_by_one THEN 1 ELSE share.concurrency_limit END - count(*),
                count(*) FILTER (WHERE backfill)
            INTO free, backfilling FROM (
                SELECT backfill FROM assetd.executions WHERE state = 'RUNNING' AND flow = share.flow ORDER BY due
            ) running;
            share.seq := 0;  -- Its order is promised, even for an execution that was retried since the caller looked.
        END IF;

        RETURN QUERY
        UPDATE assetd.executions
        SET state = 'RUNNING', lease = token, due = now() + ttl, started = coalesce(started, now())
        WHERE id = ANY (ARRAY(
            SELECT id FROM assetd.executions
            WHERE state = 'QUEUED' AND flow = share.flow AND backfill BETWEEN share.backfill AND share.backfill
                AND seq >= share.seq AND (wanted IS NULL OR id = ANY (wanted))
            ORDER BY backfill, seq LIMIT greatest(0, least(free, share.slots)) FOR UPDATE SKIP LOCKED
        ))
        RETURNING *;
        GET DIAGNOSTICS taken = ROW_COUNT;

        -- Live executions alone now fill the limit, so the rest are refused.
        IF taken >= free + backfilling AND share.concurrency_behavior <> 'QUEUE' AND NOT share.backfill THEN
            UPDATE assetd.executions
            SET state = CASE share.concurrency_behavior WHEN 'FAIL' THEN 'FAILED' ELSE 'CANCELLED' END,
                ended = now(),
                error = format('the flow was at its concurrency limit of %s', share.concurrency_limit)
            WHERE state = 'QUEUED' AND flow = share.flow AND NOT backfill;
        END IF;
    END LOOP;
END $$;
REVOKE ALL ON FUNCTION assetd.claim FROM PUBLIC;
