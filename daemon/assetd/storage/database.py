"""The database: runs statements and transactions on the pool, and turns a lost database into Unavailable."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import anyio
import asyncpg

from assetd.model.errors import AssetdError, BadInput, Unavailable
from assetd.storage.connection import Connection, Row, arguments, connect_to_any, is_pooled, is_transient, use_orjson
from assetd.storage.migrate import MIGRATIONS, Migrator, NewerSchema, schema_version
from assetd.storage.outage import LONGEST_PAUSE, Outage
from assetd.storage.pool import Pool
from assetd.storage.queries import Queries, Transaction
from assetd.storage.wakeups import Wakeups

T = TypeVar("T")
# The server ends a transaction whose client has frozen, and so frees its locks.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
# The statements are short and written for their indexes. Planning each call, or compiling it, would take longer than
# running it, and a plan made while a table was small must not scan it once it is large.
_PLANNER = {"jit": "off", "plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "enable_bitmapscan": "off"}
_ADOPT = "INSERT INTO assetd.identity (tenant) VALUES ($tenant) ON CONFLICT DO NOTHING"
_IDENTITY = "SELECT tenant, id, clock_timestamp() AS now FROM assetd.identity"


class NoSchema(AssetdError):
    """The database has never been used, and the command may not set it up."""


class OlderSchema(AssetdError):
    """The database needs a migration, which the command may not make."""


class Database(Queries):
    def __init__(self, url: str, tenant: str) -> None:
        self.tenant = tenant
        self.id = ""
        self.url = url
        self.is_pooled = False
        """Whether a pooler such as PgBouncer stands before the server."""
        self.outage = Outage()
        self.wakeups = Wakeups(self)
        self._pool: Pool | None = None
        self._clock = (datetime.now(UTC), time.monotonic())

    async def open(self, *, beside_daemons: bool = False, as_it_is: bool = False) -> None:
        """Connects, and migrates the schema. While an older daemon is alive, that takes `beside_daemons`.

        With `as_it_is` it writes nothing, and raises NoSchema or OlderSchema instead.
        """
        try:
            self.is_pooled = await is_pooled(self.url)
        except Exception as error:
            raise self._translated(error) from None
        self._pool = self._pool or Pool(self._connect)
        try:
            if (version := await self.check_schema()) < len(MIGRATIONS):
                if as_it_is and version:
                    needs = f"the database has schema {version}, and this assetd needs {len(MIGRATIONS)}"
                    raise OlderSchema(f"{needs}. This command does not migrate it. `assetd migrate` does")
                if as_it_is:
                    raise NoSchema("the database is empty")
                await self._migrate(beside_daemons)
            if not (identity := await self.row(_IDENTITY)):
                if as_it_is:
                    raise NoSchema("the database is empty")
                await self.fetch(_ADOPT, tenant=self.tenant)
                [identity] = await self.fetch(_IDENTITY)
        except asyncpg.InsufficientPrivilegeError as error:
            raise BadInput(f"database: {error}. The role must own the database, or a schema named assetd") from None
        if identity["tenant"] != self.tenant:
            raise BadInput(f"tenant: the database holds {identity['tenant']!r}, not {self.tenant!r}. Use one for each")
        self.id = identity["id"].hex
        self.set_clock(identity["now"])

    async def _connect(self) -> Connection:
        connection = await connect_to_any(
            # Behind a transaction-mode pooler, a prepared statement is gone by the next transaction.
            statement_cache_size=0 if self.is_pooled else 200,
            **arguments(self.url, None if self.is_pooled else _PLANNER),
        )
        try:
            await use_orjson(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _migrate(self, beside_daemons: bool) -> None:
        try:
            await Migrator(self.url, beside_daemons=beside_daemons).run()
        except Exception as error:
            raise self._translated(error) from None

    async def check_schema(self) -> int:
        """The schema's version. Raises NewerSchema if a later assetd has migrated it."""
        async with self._connection() as connection:
            return await schema_version(connection)

    async def close(self) -> None:
        """Closes the pool, and ends the statements under way. Any later one finds the database unavailable."""
        if self._pool:
            await self._pool.close()

    def now(self) -> datetime:
        """The database's time, carried forward from when it was last read."""
        moment, read_at = self._clock
        return moment + timedelta(seconds=time.monotonic() - read_at)

    async def read_clock(self) -> datetime:
        """The database's time, as it says itself."""
        now: datetime = await self.value("SELECT clock_timestamp()")
        return now

    async def ping(self) -> None:
        """Raises Unavailable unless the database answers in 2 s."""
        with anyio.move_on_after(2):
            await self.read_clock()
            return
        raise Unavailable("the database did not answer in time")

    def set_clock(self, now: datetime) -> None:
        self._clock = (now, time.monotonic())

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        assert self._pool, "open() comes first"
        connected = False
        try:
            with await self._pool.lend() as connection:
                connected = True
                try:
                    yield connection
                except (AttributeError, RuntimeError):  # So asyncpg and uvloop fail to write to a closed connection.
                    if connection.is_closed():
                        raise ConnectionResetError("the connection was lost") from None
                    raise
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if isinstance(error, TimeoutError | asyncpg.ReadOnlySQLTransactionError):
                self._pool.expire()  # The others lead to the same server, and a new one may find its successor.
            revoked = self.outage.is_revoked_access(error)
            is_outage = self.id and (revoked or not connected or await self._is_another_schema(error))
            raise (self.outage.failed(error) if is_outage else self._translated(error)) from None
        self.outage.succeeded()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._connection() as connection:
            await connection.execute(_BEGIN)
            try:
                yield Transaction(connection)
            except Exception as error:
                if not isinstance(error, OSError) and not connection.is_closed():
                    await connection.execute("ROLLBACK")
                raise
            await connection.execute("COMMIT")

    async def _fetch(self, sql: str, values: list[Any]) -> list[Row]:
        async with self._connection() as connection:
            return await connection.fetch(sql, *values)

    async def _is_another_schema(self, error: Exception) -> bool:
        """Whether a statement failed on a newer schema, or in a database that has replaced this one.

        That must fail no task, and crash no loop. The next heartbeat stops the daemon, and says why.
        """
        assert self._pool
        if not is_transient(error):
            try:
                with await self._pool.lend() as connection:
                    await schema_version(connection)
                    identity = await connection.fetchrow(_IDENTITY)
                    return not identity or identity["id"].hex != self.id
            except Exception as cause:
                return isinstance(cause, NewerSchema) or is_transient(cause)
        return False

    def _translated(self, error: Exception) -> Exception:
        return self.outage.failed(error) if is_transient(error) else error

    async def with_retries(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does the work, and does it again for as long as the database is unavailable."""
        pause = 0.05
        while True:
            try:
                return await work()
            except Unavailable as error:
                self.outage.warn(error)
            await anyio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)


class NoDatabase(Database):
    """Stands in where a command has no database. It tells the time, and no statement finds a row."""

    def __init__(self, tenant: str) -> None:
        super().__init__("", tenant)

    async def _fetch(self, sql: str, values: list[Any]) -> list[Row]:
        return []
