"""Brings the schema up to date."""

from importlib.resources import files

from assetd.model.errors import AssetdError
from assetd.storage.connection import Connection

_LOCK = "SELECT pg_advisory_xact_lock(107152714003556)"  # "assetd" in ASCII
_HAS_SCHEMA = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'assetd')"
_HAS_VERSIONS = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'assetd' AND tablename = 'migrations')"
_CREATE_VERSIONS = """
CREATE TABLE assetd.migrations (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())
"""
_VERSION = "SELECT coalesce(max(version), 0) FROM assetd.migrations"
_RECORD = "INSERT INTO assetd.migrations (version) VALUES ($1)"


async def migrate(connection: Connection) -> None:
    """Runs inside a transaction."""
    folder = files("assetd.storage") / "migrations"
    scripts = sorted((file for file in folder.iterdir() if file.name.endswith(".sql")), key=lambda file: file.name)
    await connection.execute(_LOCK)
    # Asking first spares a role that owns a ready-made schema the right to create one.
    if not await connection.fetchval(_HAS_SCHEMA):
        await connection.execute("CREATE SCHEMA assetd")
    if not await connection.fetchval(_HAS_VERSIONS):
        await connection.execute(_CREATE_VERSIONS)
    version = await connection.fetchval(_VERSION)
    if version > len(scripts):
        raise AssetdError(
            f"the database has schema {version}, and this assetd knows up to {len(scripts)}. Upgrade assetd"
        )
    for number, script in enumerate(scripts[version:], version + 1):
        await connection.execute(script.read_text())
        await connection.execute(_RECORD, number)
