"""SQL of the daemons: their heartbeats, and the files that each has deployed."""

JOIN = """
WITH dead AS (DELETE FROM assetd.daemons WHERE id IN (
    SELECT id FROM assetd.daemons WHERE until < now() - interval '1 hour' AND id <> $1 FOR UPDATE SKIP LOCKED
))
INSERT INTO assetd.daemons (id, host, config, pid, until) VALUES ($1, $2, $3, $4, now() + $5) ON CONFLICT DO NOTHING
"""

# It adds no row, so a heartbeat that is still on its way at a stop cannot bring back a daemon that has left.
BEAT = """
WITH own AS (UPDATE assetd.daemons SET until = now() + $2 WHERE id = $1 RETURNING id)
SELECT clock_timestamp(), (SELECT id FROM assetd.identity), EXISTS (TABLE own),
    (SELECT max(version) FROM assetd.migrations)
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

# The digest of the stored flows is made as `service.deploy` makes that of the files.
ALIVE_WITH_FILES = """
SELECT d.*, p.digest <> (
    SELECT sha256(convert_to(coalesce(string_agg(r.source::text, '' ORDER BY f.key), ''), 'UTF8'))
    FROM assetd.flows f JOIN assetd.flow_revisions r ON (r.flow, r.revision) = (f.key, f.revision) WHERE NOT f.removed
) AS files_differ
FROM assetd.daemons d LEFT JOIN assetd.deployments p USING (host, config) WHERE until > now() ORDER BY started
"""

# Gives the last daemon to deploy, if its files were others than $3, and the daemon ($1, $2) had $3 before.
SUPERSEDED_BY = """
SELECT latest.host, latest.config FROM assetd.deployments own,
    (SELECT * FROM assetd.deployments ORDER BY loads DESC LIMIT 1) latest
WHERE (own.host, own.config, own.digest) = ($1, $2, $3) AND latest.digest <> $3
"""

DEPLOYED = """
INSERT INTO assetd.deployments (host, config, digest, loads) SELECT $1, $2, $3, loads FROM assetd.cursor
ON CONFLICT (host, config) DO UPDATE SET digest = excluded.digest, loads = excluded.loads
"""
