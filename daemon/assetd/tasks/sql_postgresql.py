"""The connection of a PostgreSQL task: its settings, also behind a pooler, and the form in which it reads values."""

import json
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import asyncpg

from assetd.model.errors import AssetdError
from assetd.storage.url import read_url

if TYPE_CHECKING:  # It runs as __main__, and an import would run it again.
    from assetd.tasks.sql_process import Job

_BEGINS_OR_ENDS = re.compile(r"(BEGIN|START|COMMIT|END|ABORT|ROLLBACK(?!(\s+(WORK|TRANSACTION))?\s+TO\b))\b", re.I)
_SCHEMA = re.compile(r'"((?:[^"]|"")*)"|([^\s,]+)')
# Ranges, rows of a named type, bit strings, paths and polygons, alone or in an array: JSON has no form for them.
_READ_AS_TEXT = """
    SELECT item.oid, item.typname
    FROM pg_catalog.pg_type given
    JOIN pg_catalog.pg_type item ON item.oid = CASE given.typcategory WHEN 'A' THEN given.typelem ELSE given.oid END
    WHERE given.oid = ANY($1::oid[]) AND (item.typcategory IN ('R', 'C', 'V') OR item.typname IN ('path', 'polygon'))
"""
_COLUMNS = """
    SELECT attname::text, pg_catalog.format_type(atttypid, atttypmod) FROM pg_catalog.pg_attribute
    WHERE attrelid = pg_catalog.to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_RECORDS = ("record", "record[]")


class Session:
    def __init__(self, connection: "asyncpg.Connection[Any]", each_transaction: dict[str, str]) -> None:
        self.connection = connection
        self._as_text: dict[int, str] = {}
        self._set_locally = "; ".join(_set_local(name, value) for name, value in each_transaction.items())

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Joins the transaction that is open, or else holds one."""
        if self.connection.is_in_transaction():
            yield
            return
        async with self.connection.transaction():
            await self._apply_settings()
            yield

    @asynccontextmanager
    async def prepared_for(self, statement: str) -> AsyncIterator[None]:
        """Gives the statement the URL's settings. Behind a pooler that takes a transaction."""
        if not self._set_locally:
            yield
        elif _BEGINS_OR_ENDS.match(statement):
            yield
            await self._apply_settings()
        else:
            try:
                async with self.transaction():
                    yield
            except (asyncpg.ActiveSQLTransactionError, asyncpg.InvalidTransactionTerminationError) as error:
                raise AssetdError(
                    f"{error}. Behind a pooler, currentSchema and readOnly put each statement in a transaction"
                ) from None

    async def columns(self, statement: str) -> list[str]:
        """The names of the statement's columns. Until the next call, those with no form in JSON are read as text."""
        settings = self.connection.get_settings()
        for oid in self._as_text:
            settings.remove_python_codec(oid, "", "")
        columns = (await self.connection.prepare(statement)).get_attributes()
        oids = [column.type.oid for column in columns]
        self._as_text = dict(map(tuple, await self.connection.fetch(_READ_AS_TEXT, oids))) if oids else {}
        if self._as_text:  # The fields of a row with no type arrive in binary, which these codecs would misread.
            self._as_text |= {column.type.oid: "record" for column in columns if column.type.name in _RECORDS}
        for oid, name in self._as_text.items():
            # This is what `set_type_codec` calls, which itself refuses a range, and text for a row.
            settings.add_python_codec(oid, name, "", [], "scalar", str, str, "text")
        return [column.name for column in columns]

    async def columns_of_table(self, table: str) -> list[tuple[str, str]]:
        """The names and types of a table's columns. One that is gone again, or that is out of reach, has none."""
        with suppress(asyncpg.PostgresError):
            async with self.transaction():
                return [(name, type) for name, type in await self.connection.fetch(_COLUMNS, table)]
        return []

    async def _apply_settings(self) -> None:
        if self._set_locally and self.connection.is_in_transaction():
            await self.connection.execute(self._set_locally)


async def open_session(job: "Job") -> Session:
    """Connects with the job's settings. If a pooler refuses or ignores them, each transaction sets them."""
    settings = job["settings"]
    if settings:
        with suppress(asyncpg.ProtocolViolationError):
            connection = await _connect(job, settings)
            shown = {name: await connection.fetchval("SELECT current_setting($1)", name) for name in settings}
            return Session(connection, {} if shown == settings else settings)
    return Session(await _connect(job, {}), settings)


async def _connect(job: "Job", settings: dict[str, str]) -> "asyncpg.Connection[Any]":
    address = read_url(job["url"])
    try:
        connection: asyncpg.Connection[Any] = await asyncpg.connect(
            **address.arguments,
            user=job["username"],
            password=job["password"],
            command_timeout=job["socketTimeout"],
            statement_cache_size=0,
            server_settings={"standard_conforming_strings": "on", **settings},
        )
    except ssl.SSLCertVerificationError as error:
        raise AssetdError(address.untrusted(error)) from None
    except TimeoutError:
        raise AssetdError("no connection was made within connectTimeout") from None
    set_codec = partial(connection.set_type_codec, schema="pg_catalog")
    for name in ("json", "jsonb"):
        await set_codec(name, encoder=json.dumps, decoder=json.loads)
    for name, decoder in _DECODERS.items():
        await set_codec(name, encoder=tuple, decoder=decoder, format="tuple")
    return connection


def _set_local(name: str, value: str) -> str:
    """The SET for one transaction. Unlike a SELECT of set_config(), it may come before a script's SET TRANSACTION."""
    if name == "default_transaction_read_only":
        return "SET TRANSACTION READ ONLY"
    schemas = (quoted.replace('""', '"') or plain.lower() for quoted, plain in _SCHEMA.findall(value))
    return f"SET LOCAL {name} TO " + ", ".join("'" + schema.replace("'", "''") + "'" for schema in schemas)


def _interval(parts: tuple[int, int, int]) -> str:
    """An interval as PostgreSQL prints it by default. A timedelta would turn a month into 30 days."""
    months, days, microseconds = parts
    if parts in ((2**31 - 1, 2**31 - 1, 2**63 - 1), (-(2**31), -(2**31), -(2**63))):
        return "infinity" if months > 0 else "-infinity"
    years = int(months / 12)
    words, plus = [], ""
    for count, unit in ((years, "year"), (months - years * 12, "mon"), (days, "day")):
        if count:
            words.append(f"{plus if count > 0 else ''}{count} {unit}{'' if count == 1 else 's'}")
            plus = "+" if count < 0 else ""
    if microseconds or not words:
        seconds, fraction = divmod(abs(microseconds), 10**6)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}" + f".{fraction:06}".rstrip("0")
        words.append(("-" if microseconds < 0 else plus) + clock.removesuffix("."))
    return " ".join(words)


def _moment(epoch: date, unit: timedelta, bits: int, parts: tuple[int]) -> date | str:
    """A date or a timestamp, or text for infinity, for which asyncpg would give the year 9999."""
    [count] = parts
    if count in (2 ** (bits - 1) - 1, -(2 ** (bits - 1))):
        return "infinity" if count > 0 else "-infinity"
    return epoch + count * unit


_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "interval": _interval,
    "date": partial(_moment, _EPOCH.date(), timedelta(days=1), 32),
    "timestamp": partial(_moment, _EPOCH.replace(tzinfo=None), timedelta(microseconds=1), 64),
    "timestamptz": partial(_moment, _EPOCH, timedelta(microseconds=1), 64),
}
