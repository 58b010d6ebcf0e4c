"""One connection to PostgreSQL: how it is opened, and which of its failures are transient."""

import re
import ssl
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
import orjson
import structlog

from assetd.model.errors import BadInput
from assetd.model.values import dumps
from assetd.storage.url import NOT_A_URL, Address, for_each_host, read_url

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[Any]
else:
    Connection = asyncpg.Connection

Row: TypeAlias = asyncpg.Record

log = structlog.get_logger()

STATEMENT_SECONDS = 60

# By SQLSTATE: connection, transaction state (read-only, idle too long), deadlock, resources, lock, operator, I/O.
_TRANSIENT_STATES = ("08", "25", "40", "53", "55P03", "57", "58")


def is_transient(error: BaseException) -> bool:
    """Whether the error may go away by itself, so that it is worth trying again."""
    if isinstance(error, asyncpg.PostgresError):
        return str(error.sqlstate).startswith(_TRANSIENT_STATES)
    return isinstance(error, OSError | asyncpg.InterfaceError | asyncpg.InternalClientError)


def arguments(url: str, settings: dict[str, str] | None = None) -> dict[str, Any]:
    """What asyncpg needs to connect to a URL, with these settings for the session."""
    return {
        "timeout": 10,
        "command_timeout": STATEMENT_SECONDS,
        "server_settings": {"application_name": "assetd", **(settings or {})},
        **_address(url).arguments,
    }


@cache
def _address(url: str) -> Address:
    """Reads a URL, and gives its warning once in a process."""
    try:
        address = read_url(url)
    except BadInput as error:
        raise BadInput(f"database: {error}") from None
    if address.warning:
        log.warning("database.option_replaced", message=address.warning)
    return address


@cache
def _hosts(dsn: str) -> list[str]:
    """A URL for each host. `connect_to_any` keeps the one that last worked in front."""
    return for_each_host(dsn)


async def connect_to_any(dsn: str, **given: Any) -> "asyncpg.Connection[Any]":
    """Connects to the first host that will do. Each has the whole time-out, as in libpq.

    asyncpg has one time-out for all, so it would never get past a machine that has fallen silent.
    """
    hosts, errors = _hosts(dsn), []
    for host in hosts.copy():
        try:
            connection: asyncpg.Connection[Any] = await asyncpg.connect(host, **given)
        except Exception as error:
            if not is_transient(error) or isinstance(error, ValueError):  # A wrong URL or certificate is no outage.
                raise
            errors.append(error)
        else:
            hosts.sort(key=lambda one: one != host)
            return connection
    # That a standby is no primary says less than why the primary failed.
    raise min(errors, key=lambda error: isinstance(error, asyncpg.TargetServerAttributeNotMatched))


async def connect(url: str, **overrides: Any) -> "asyncpg.Connection[Any]":
    """Opens a connection. Raises BadInput for a wrong URL, an untrusted certificate or a lasting refusal."""
    given = arguments(url) | overrides
    try:
        return await connect_to_any(**given, statement_cache_size=0)
    except ssl.SSLCertVerificationError as error:
        raise BadInput(f"database: {_address(url).untrusted(error)}") from None
    except ValueError as error:
        # Other messages may quote a part of the password.
        names_an_option = re.match(r"`ssl|root certificate|direct TLS|(No such|Unsupported) TLS|gsslib", str(error))
        raise BadInput(f"database: {error if names_an_option else NOT_A_URL}") from None
    except asyncpg.PostgresError as error:
        if is_transient(error):
            raise
        raise BadInput(f"database: the server refused the connection: {error}") from None


async def is_pooled(url: str) -> bool:
    """Whether a pooler stands before the server. Raises BadInput if the server's version or encoding will not do.

    A pooler is recognised by the process id that it announces, which is not that of the backend.
    """
    connection = await connect(url)
    try:
        if connection.get_server_version().major < 14:
            raise BadInput("database: assetd needs PostgreSQL 14 or later")
        if connection.get_settings().server_encoding != "UTF8":
            raise BadInput("database: its encoding is not UTF8. Create it with `createdb -E UTF8 -T template0`")
        return bool(await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid())
    finally:
        await connection.close(timeout=5)


async def use_orjson(connection: Connection) -> None:
    for name in ("json", "jsonb"):
        await connection.set_type_codec(name, schema="pg_catalog", encoder=dumps, decoder=orjson.loads)
