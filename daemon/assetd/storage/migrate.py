"""Brings the schema up to date.

A migration is a file of SQL, applied in one transaction together with the record of it. One whose name ends in
`.batches.sql` is for a large table: it is a single statement that changes a bounded number of rows, and it is repeated,
in a transaction each time, until it changes none. So an interruption loses one transaction, and the next try goes on.
"""

import asyncio
import time
from pathlib import Path

import asyncpg
import structlog

from assetd.model.errors import AssetdError
from assetd.storage.connection import Connection, connect, is_transient
from assetd.storage.names import name_stored_datasets

log = structlog.get_logger()

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
PROGRESS_SECONDS = 10.0
_FOLLOWED_BY = {"0003_lineage.sql": name_stored_datasets}
"""The part of a migration that needs rules which only Python has. It runs in the same transaction."""

# The role's time-outs are turned off, since a migration may take long. The server is asked to notice a client that was
# killed meanwhile, so that it frees the lock. A server that cannot do so refuses that setting, which is then skipped.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config(name, '0', true) FROM pg_settings
WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout');
DO $$ BEGIN
    SET LOCAL client_connection_check_interval = '1s';
EXCEPTION WHEN invalid_parameter_value THEN NULL;
END $$
"""
_LOCK = "SELECT pg_advisory_xact_lock(107152714003556)"  # "assetd" in ASCII
_HAS_SCHEMA = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'assetd')"
_HAS_VERSIONS = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'assetd' AND tablename = 'migrations')"
_CREATE_VERSIONS = """
CREATE TABLE IF NOT EXISTS assetd.migrations (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())
"""
_VERSION = "SELECT coalesce(max(version), 0) FROM assetd.migrations"
_LIVE_DAEMONS = "SELECT host || ', pid ' || pid FROM assetd.daemons WHERE until > now() ORDER BY started"
_RECORD = "INSERT INTO assetd.migrations (version) VALUES ($1)"
# A daemon looks at the schema's version with each heartbeat.
_COMMIT_AND_TELL_DAEMONS = "NOTIFY assetd, 'heartbeat'; COMMIT"


class NewerSchema(AssetdError):
    """The database was migrated by a newer version of assetd."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"the database has schema {version}, and this assetd knows up to {len(MIGRATIONS)}. Upgrade assetd"
        )


def refuse_if_newer(version: int) -> None:
    if version > len(MIGRATIONS):
        raise NewerSchema(version)


async def schema_version(connection: Connection) -> int:
    """The number of the last migration that was applied. Raises NewerSchema if this assetd does not have it."""
    version: int = await connection.fetchval(_VERSION) if await connection.fetchval(_HAS_VERSIONS) else 0
    refuse_if_newer(version)
    return version


class Migrator:
    """Applies the missing migrations. Unless `beside_daemons`, it refuses to while a daemon is alive."""

    def __init__(self, url: str, *, beside_daemons: bool) -> None:
        self._url = url
        self._beside_daemons = beside_daemons
        self._current: str | None = None
        self._rows = 0
        self._made_schema = False

    async def run(self) -> None:
        connection = await connect(self._url, command_timeout=None)
        progress = asyncio.create_task(self._log_progress())
        try:
            while await schema_version(connection) < len(MIGRATIONS):
                try:
                    await self._transaction(connection)
                except asyncpg.DeadlockDetectedError:  # With a daemon that has yet to stop.
                    await connection.execute("ROLLBACK")
        except asyncpg.PostgresError as error:
            if is_transient(error) or isinstance(error, asyncpg.InsufficientPrivilegeError):
                raise
            raise AssetdError(f"the migration {self._current} failed, and was rolled back: {error}") from None
        finally:
            progress.cancel()
            connection.terminate()

    async def _transaction(self, connection: Connection) -> None:
        """Applies the next migration, or the next batch of it."""
        await connection.execute(_BEGIN)
        await connection.execute(_LOCK)
        version = await schema_version(connection)
        if version == len(MIGRATIONS):  # Another process had the lock first.
            await connection.execute("COMMIT")
            return
        if version == 0:
            # Asking first spares a role that owns a ready-made schema the right to create one.
            if not await connection.fetchval(_HAS_SCHEMA):
                await connection.execute("CREATE SCHEMA assetd")
            await connection.execute(_CREATE_VERSIONS)
            self._made_schema = True
        file = MIGRATIONS[version]
        daemons = [row[0] for row in await connection.fetch(_LIVE_DAEMONS)] if version else []
        if daemons and not self._beside_daemons:
            raise AssetdError(
                f"this assetd needs schema {len(MIGRATIONS)}, and an older daemon ({daemons[0]}) is running on schema "
                f"{version}. Restart the daemons with this version, or stop them and run `assetd migrate`"
            )
        if not self._made_schema and self._current != file.name:
            message = "Upgrading the schema, which older versions of assetd then refuse"
            message += f". This stops the daemons that still run one: {'; '.join(daemons)}" if daemons else ""
            log.warning("migration.started", migration=file.name, message=message)
        self._current = file.name
        status = await connection.execute(file.read_text())
        if file.name.endswith(".batches.sql") and (rows := int(status.split()[-1])):
            await connection.execute("COMMIT")
            self._rows += rows
            return
        if file.name in _FOLLOWED_BY:
            await _FOLLOWED_BY[file.name](connection)
        await connection.execute(_RECORD, version + 1)
        await connection.execute(_COMMIT_AND_TELL_DAEMONS)
        log.info("migration.applied", migration=file.name, rows=self._rows or None)
        self._current, self._rows = None, 0

    async def _log_progress(self) -> None:
        """Logs at intervals that migrating goes on. While it waits for the lock, the line names no migration."""
        began = time.monotonic()
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            seconds = round(time.monotonic() - began)
            log.warning("migration.running", migration=self._current, seconds=seconds, rows=self._rows or None)
