"""The daemons: their heartbeats, and the flow files that each has deployed."""

from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from assetd.storage.queries import Queries, Transaction


class Deployer(NamedTuple):
    """A daemon, by what stays the same when it is restarted: its host, and the path of its config."""

    host: str
    config: str


class Heartbeat(NamedTuple):
    now: datetime
    database_id: UUID | None
    is_registered: bool
    schema_version: int


class LiveDaemon(NamedTuple):
    host: str
    pid: int
    started: datetime
    config: str | None
    files_differ: bool
    """Whether the stored flows are others than it last deployed."""


class FrozenSession(NamedTuple):
    pid: int
    client: str | None


async def register(db: Queries, daemon_id: UUID, deployer: Deployer, *, pid: int, ttl: timedelta) -> None:
    """Adds a daemon, and removes those that have long been dead."""
    sql = """
        WITH dead AS (DELETE FROM assetd.daemons WHERE id IN (
            SELECT id FROM assetd.daemons WHERE until < now() - interval '1 hour' AND id <> $id FOR UPDATE SKIP LOCKED
        ))
        INSERT INTO assetd.daemons (id, host, config, pid, until) VALUES ($id, $host, $config, $pid, now() + $ttl)
        ON CONFLICT DO NOTHING
    """
    await db.fetch(sql, id=daemon_id, **deployer._asdict(), pid=pid, ttl=ttl)


async def beat(db: Queries, daemon_id: UUID, ttl: timedelta) -> Heartbeat:
    """Keeps a daemon alive. It adds no row, so a beat that is still on its way cannot bring back one that has left."""
    sql = """
        WITH own AS (UPDATE assetd.daemons SET until = now() + $ttl WHERE id = $id RETURNING id)
        SELECT clock_timestamp() AS now, (SELECT id FROM assetd.identity) AS database_id,
            EXISTS (TABLE own) AS is_registered, (SELECT max(version) FROM assetd.migrations) AS schema_version
    """
    return (await db.records(Heartbeat, sql, id=daemon_id, ttl=ttl))[0]


async def unregister(db: Queries, daemon_id: UUID) -> None:
    await db.fetch("DELETE FROM assetd.daemons WHERE id = $id", id=daemon_id)


async def any_alive(db: Queries) -> bool:
    return bool(await db.value("SELECT EXISTS (SELECT FROM assetd.daemons WHERE until > now())"))


async def alive(db: Queries) -> list[LiveDaemon]:
    # The digest of the stored flows is made as `service.deploy` makes that of the files.
    sql = """
        SELECT host, pid, started, config, coalesce(p.digest <> (
            SELECT sha256(convert_to(coalesce(string_agg(r.source::text, '' ORDER BY f.key), ''), 'UTF8'))
            FROM assetd.flows f JOIN assetd.flow_revisions r ON (r.flow, r.revision) = (f.key, f.revision)
            WHERE NOT f.removed
        ), false) AS files_differ
        FROM assetd.daemons LEFT JOIN assetd.deployments p USING (host, config) WHERE until > now() ORDER BY started
    """
    return await db.records(LiveDaemon, sql)


async def superseded_by(tx: Transaction, deployer: Deployer, digest: bytes) -> Deployer | None:
    """The daemon that deployed last, if this one had these files before, and that one's files were others."""
    sql = """
        SELECT latest.host, latest.config
        FROM assetd.deployments own, (SELECT * FROM assetd.deployments ORDER BY loads DESC LIMIT 1) latest
        WHERE (own.host, own.config, own.digest) = ($host, $config, $digest) AND latest.digest <> $digest
    """
    return await tx.record(Deployer, sql, **deployer._asdict(), digest=digest)


async def note_deployment(tx: Transaction, deployer: Deployer, digest: bytes) -> None:
    sql = """
        INSERT INTO assetd.deployments (host, config, digest, loads)
        SELECT $host, $config, $digest, loads FROM assetd.cursor
        ON CONFLICT (host, config) DO UPDATE SET digest = excluded.digest, loads = excluded.loads
    """
    await tx.fetch(sql, **deployer._asdict(), digest=digest)


async def end_frozen_sessions(db: Queries) -> list[FrozenSession]:
    """Ends the sessions of assetd processes that have frozen halfway through a statement or its result.

    The server's idle_in_transaction_session_timeout does not run there, so they would keep their locks for ever.
    """
    # CASE keeps the call behind the conditions.
    sql = """
        SELECT pid, host(client_addr) AS client FROM pg_stat_activity
        WHERE CASE WHEN datname = current_database() AND usename = session_user AND application_name = 'assetd'
            AND wait_event_type = 'Client' AND greatest(xact_start, state_change) < now() - interval '5 seconds'
            AND xact_start IS NOT NULL THEN pg_terminate_backend(pid) END
    """
    return await db.records(FrozenSession, sql)
