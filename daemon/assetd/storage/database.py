"""The connection pool, the database's clock, and the wake-ups that spare the loops a wait for their next poll."""

import asyncio
import os
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

import anyio
import asyncpg
import structlog

from assetd.model.errors import BadInput, Unavailable
from assetd.model.secrets import config_secrets
from assetd.storage.connection import Connection, Row, arguments, connect, is_passing, is_pooled, use_orjson
from assetd.storage.migrate import MIGRATIONS, Migrator, NewerSchema, schema_version

T = TypeVar("T")
Topic = Literal["inbox", "events", "ticks", "queue", "leases", "heartbeat", "retention"]

log = structlog.get_logger()

POLL = 2.0
"""Seconds between two looks of an idle loop."""

# The server ends a transaction whose client has frozen, and so frees its locks.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
# The statements are short and written for their indexes. Planning each call, or compiling it, would take longer than
# running it, and a plan made while a table was small must not scan it once it is large.
_PLANNER = {"jit": "off", "plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "enable_bitmapscan": "off"}
_ADOPT = "INSERT INTO assetd.identity (tenant) VALUES ($1) ON CONFLICT DO NOTHING"
_IDENTITY = "SELECT tenant, id, clock_timestamp() AS now FROM assetd.identity"
_NOTIFY = "SELECT pg_notify('assetd', $1)"

# By SQLSTATE: credentials, database, schema, table, privilege. At the start they are mistakes. Later on, someone has
# taken away what worked, and may put it back.
_WITHDRAWN = ("28", "3D", "3F", "42P01", "42501")
_LONGEST_PAUSE = 2


class Database:
    def __init__(self, url: str, tenant: str) -> None:
        self.tenant = tenant
        self.id = ""
        self.down_since: float | None = None
        self._url = url
        self._pool: asyncpg.Pool[Any] | None = None
        self._pooled = False
        self._clock = (datetime.now(UTC), time.monotonic())
        self._alarms: dict[str, set[Alarm]] = defaultdict(set)
        self._last_failure = 0.0
        self._next_complaint = 0.0
        self._withdrawals: set[str] = set()
        for password in _passwords(url):
            config_secrets.remember(password)

    async def open(self, *, beside_daemons: bool = False) -> None:
        """Also migrates the schema, but under a daemon that is alive only with `beside_daemons`."""
        try:
            self._pooled = await is_pooled(self._url)
        except Exception as error:
            raise self._translated(error) from None
        self._pool = self._pool or await asyncpg.create_pool(
            min_size=0,
            max_size=10,
            # Behind a transaction-mode pooler, a prepared statement is gone by the next transaction.
            statement_cache_size=0 if self._pooled else 200,
            init=use_orjson,
            reset=_leave_as_is,
            **arguments(self._url, None if self._pooled else _PLANNER),
        )
        try:
            if await self.check_schema() < len(MIGRATIONS):
                await self._migrate(beside_daemons)
            if not (identity := await self.row(_IDENTITY)):
                await self.fetch(_ADOPT, self.tenant)
                [identity] = await self.fetch(_IDENTITY)
        except asyncpg.InsufficientPrivilegeError as error:
            raise BadInput(f"database: {error}. The role must own the database, or a schema named assetd") from None
        if identity["tenant"] != self.tenant:
            raise BadInput(f"tenant: the database holds {identity['tenant']!r}, not {self.tenant!r}. Use one for each")
        self.id = identity["id"].hex
        self.set_clock(identity["now"])

    async def _migrate(self, beside_daemons: bool) -> None:
        try:
            await Migrator(self._url, beside_daemons=beside_daemons).run()
        except Exception as error:
            raise self._translated(error) from None

    async def check_schema(self) -> int:
        """The schema's version. Raises NewerSchema if a later assetd has migrated it."""
        async with self.connection() as connection:
            return await schema_version(connection)

    async def close(self) -> None:
        """Also ends the statements under way. Any later one finds the database unavailable."""
        if self._pool:
            with anyio.move_on_after(1, shield=True):
                await self._pool.close()
            self._pool.terminate()

    def now(self) -> datetime:
        """The database's time, carried forward from when it was last read."""
        moment, read_at = self._clock
        return moment + timedelta(seconds=time.monotonic() - read_at)

    def set_clock(self, now: datetime) -> None:
        self._clock = (now, time.monotonic())

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        assert self._pool, "open() comes first"
        connected = False
        try:
            async with self._pool.acquire() as connection:
                connected = True
                try:
                    yield connection
                except (TimeoutError, anyio.get_cancelled_exc_class()):
                    # The server may never answer, and the pool would wait for it.
                    with suppress(asyncpg.InterfaceError):
                        connection.terminate()
                    raise
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if isinstance(error, TimeoutError):
                await self._pool.expire_connections()  # The idle ones have probably gone silent too.
            state = str(getattr(error, "sqlstate", ""))
            withdrawn = state.startswith(_WITHDRAWN)
            if withdrawn and state not in self._withdrawals:  # It takes a person to mend, so it is told at once.
                self._withdrawals.add(state)
                self._next_complaint = min(self._next_complaint, time.monotonic())
            waited_out = self.id and (withdrawn or not connected or await self._is_outdated(error))
            raise (self._unavailable(error) if waited_out else self._translated(error)) from None
        # One success does not end an outage: a server that is read-only or full still answers some statements.
        if self.down_since is not None and time.monotonic() > self._last_failure + _LONGEST_PAUSE + 0.5:
            if self._next_complaint:
                log.info("database.available", downSeconds=round(self._last_failure - self.down_since, 1))
            self.down_since, self._next_complaint, self._withdrawals = None, 0.0, set()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection:
            await connection.execute(_BEGIN)
            try:
                yield connection
            except Exception as error:
                if not isinstance(error, OSError) and not connection.is_closed():
                    await connection.execute("ROLLBACK")
                raise
            await connection.execute("COMMIT")

    async def fetch(self, sql: str, *arguments: Any) -> list[Row]:
        async with self.connection() as connection:
            return await connection.fetch(sql, *arguments)

    async def row(self, sql: str, *arguments: Any) -> Row | None:
        return next(iter(await self.fetch(sql, *arguments)), None)

    async def value(self, sql: str, *arguments: Any) -> Any:
        row = await self.row(sql, *arguments)
        return row[0] if row else None

    async def _is_outdated(self, error: Exception) -> bool:
        """Whether a statement failed on a newer schema. That must fail no task: the next `check_schema` stops all."""
        assert self._pool
        if not is_passing(error):
            try:
                async with self._pool.acquire() as connection:
                    await schema_version(connection)
            except Exception as cause:
                return isinstance(cause, NewerSchema) or is_passing(cause)
        return False

    def _translated(self, error: Exception) -> Exception:
        return self._unavailable(error) if is_passing(error) else error

    def _unavailable(self, error: Exception) -> Unavailable:
        self._last_failure = time.monotonic()
        self.down_since = self.down_since or self._last_failure
        # Of a connection that the server ended, asyncpg may only say that it "cannot switch to state 12".
        lost = type(error) is asyncpg.InternalClientError or "released back to the pool" in str(error)
        cause = "the connection was lost" if lost else str(error) or "it did not answer in time"
        return Unavailable(f"the database is unavailable: {cause}")

    async def patiently(self, work: Callable[[], Awaitable[T]]) -> T:
        """Tries until the database is back."""
        pause = 0.05
        while True:
            try:
                return await work()
            except Unavailable as error:
                if time.monotonic() >= self._next_complaint:
                    self._next_complaint = time.monotonic() + 60
                    log.warning("database.unavailable", error=str(error))
            await anyio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def repeat(self, topic: Topic, step: Callable[[], Awaitable[float]]) -> None:
        """Runs `step` for ever. It returns the seconds until its next poll; a wake-up cuts those short."""
        alarm = Alarm()
        self._alarms[topic].add(alarm)
        try:
            while True:
                alarm.rung = anyio.Event()
                pause = await self.patiently(step)
                if pause > 0 and not alarm.rung.is_set():
                    with anyio.move_on_after(pause):
                        await alarm.rung.wait()
        finally:
            self._alarms[topic].discard(alarm)

    def ring(self, topic: str) -> bool:
        """Wakes this process's loop for the topic, if it has one."""
        alarms = self._alarms.get(topic, ())
        for alarm in alarms:
            alarm.rung.set()
        return bool(alarms)

    def ring_in(self, topic: Topic, seconds: float) -> None:
        """For a wait too short for the next poll to serve."""
        if seconds < 10 * POLL:
            asyncio.get_running_loop().call_later(seconds + 0.005, self.ring, topic)

    async def wake(self, topic: Topic) -> None:
        """Wakes this process's loop for the topic, or else those of the daemons."""
        if not self.ring(topic):
            with suppress(Unavailable):
                await self.fetch(_NOTIFY, topic)

    async def listen(self) -> None:
        """Passes on the wake-ups of other processes. Losing one costs a poll's delay and nothing else."""
        while not self._pooled:
            try:
                connection = await connect(self._url)
                try:
                    await connection.add_listener("assetd", self._notified)
                    while True:
                        await anyio.sleep(5)
                        await connection.execute("SELECT", timeout=5)
                finally:
                    connection.terminate()
            except Exception as error:
                if not isinstance(error, BadInput) and not is_passing(error):
                    raise
            await anyio.sleep(1)

    def _notified(self, connection: object, pid: int, channel: str, topic: object) -> None:
        self.ring(str(topic))


class Alarm:
    rung: anyio.Event


def _passwords(url: str) -> set[str]:
    written = [*re.findall(r"^\w+://[^:/]*:([^/]*)@", url), *re.findall(r"[?&](?:ssl)?password=([^&]*)", url)]
    return {*written, *map(unquote, written), os.environ.get("PGPASSWORD", "")} - {""}


async def _leave_as_is(connection: Connection) -> None:
    """No session state is ever set, so the pool's own reset would only cost a round trip."""
