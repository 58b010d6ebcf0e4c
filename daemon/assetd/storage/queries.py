"""How the modules of this package run their SQL, on the pool or inside a transaction.

A statement names its parameters, as in `WHERE id = $id`, and gets them as keyword arguments. The rest of assetd only
passes a `Database` or a `Transaction` on to those modules, and never runs a statement itself.
"""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import anyio

from assetd.storage.connection import STATEMENT_SECONDS, Connection, Row

T = TypeVar("T")

_PARAMETER = re.compile(r"\$([a-z_]\w*)")
_threads = ThreadPoolExecutor()
"""Work that holds a lock must not queue for the event loop's threads."""


class Queries(ABC):
    @abstractmethod
    async def _fetch(self, sql: str, values: list[Any]) -> list[Row]: ...

    async def fetch(self, sql: str, /, **arguments: Any) -> list[Row]:
        numbered, names = _numbered(sql)
        return await self._fetch(numbered, [arguments[name] for name in names])

    async def row(self, sql: str, /, **arguments: Any) -> Row | None:
        return next(iter(await self.fetch(sql, **arguments)), None)

    async def value(self, sql: str, /, **arguments: Any) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = await self.fetch(sql, **arguments)
        return rows[0][0] if rows else None

    async def values(self, sql: str, /, **arguments: Any) -> list[Any]:
        """The first column of each row."""
        return [row[0] for row in await self.fetch(sql, **arguments)]

    async def records(self, record: Callable[..., T], sql: str, /, **arguments: Any) -> list[T]:
        """A record for each row. The columns have the names of its fields."""
        return [record(**row) for row in await self.fetch(sql, **arguments)]

    async def record(self, record: Callable[..., T], sql: str, /, **arguments: Any) -> T | None:
        return next(iter(await self.records(record, sql, **arguments)), None)


class Transaction(Queries):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def _fetch(self, sql: str, values: list[Any]) -> list[Row]:
        return await self._connection.fetch(sql, *values)

    async def execute_many(self, sql: str, arguments: Iterable[dict[str, Any]]) -> None:
        """Runs a statement once for each set of arguments. The server runs one while the next is encoded."""
        numbered, names = _numbered(sql)
        await self._connection.executemany(numbered, ([one[name] for name in names] for one in arguments))

    async def copy(self, table: str, columns: Sequence[str], text: AsyncIterator[bytes]) -> None:
        """Runs COPY on lines of text, in which an empty field is null.

        While the socket is full, asyncpg heeds neither its time-out nor the loss of the connection. So both are here.
        """
        connection = self._connection
        with anyio.fail_after(STATEMENT_SECONDS) as copying:

            def stop(_: object) -> None:
                copying.cancel()

            connection.add_termination_listener(stop)
            try:
                await connection.copy_to_table(table, schema_name="assetd", columns=columns, source=text, null="")
            finally:
                connection.remove_termination_listener(stop)
        if connection.is_closed():
            raise ConnectionResetError("the connection was lost")

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Does long work in a thread, and keeps the transaction alive. The server ends one that falls silent."""
        working = asyncio.get_running_loop().run_in_executor(_threads, work)
        try:
            while not (await asyncio.wait([working], timeout=1))[0]:
                await self._connection.execute("SELECT")
            return working.result()
        finally:
            working.cancel()


@cache
def _numbered(sql: str) -> tuple[str, list[str]]:
    """The statement with `$1`, `$2` and so on for its parameters, and their names in that order."""
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    return _PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql), names


def holding(words: Sequence[str]) -> list[str]:
    """For each word, the pattern for LIKE of any text that holds it."""
    return ["%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%" for word in words]
