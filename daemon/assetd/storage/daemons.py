"""SQL of the daemons' heartbeats."""

BEAT = """
WITH dead AS (DELETE FROM assetd.daemons WHERE id IN (
    SELECT id FROM assetd.daemons WHERE until < now() - interval '1 hour' AND id <> $1 FOR UPDATE SKIP LOCKED
))
INSERT INTO assetd.daemons (id, host, pid, until) VALUES ($1, $2, $3, now() + $4)
ON CONFLICT (id) DO UPDATE SET until = excluded.until
RETURNING clock_timestamp(), (SELECT id FROM assetd.identity)
"""

# The server's idle_in_transaction_session_timeout does not run while a client is halfway through a statement or its
# result, and a process that freezes there would keep its locks for ever. CASE keeps the call behind the conditions.
END_FROZEN = """
SELECT pid, host(client_addr) AS client FROM pg_stat_activity
WHERE CASE WHEN datname = current_database() AND usename = session_user AND application_name = 'assetd'
    AND wait_event_type = 'Client' AND greatest(xact_start, state_change) < now() - interval '5 seconds'
    AND xact_start IS NOT NULL THEN pg_terminate_backend(pid) END
"""

NOW = "SELECT clock_timestamp()"

LEAVE = "DELETE FROM assetd.daemons WHERE id = $1"

ALIVE = "SELECT * FROM assetd.daemons WHERE until > now() ORDER BY started"
