"""The process that runs a SQL task, so that a huge result or a crash of the driver stays outside the daemon.

It reads its job from the file that it is given, and writes its answer over it.
"""

import asyncio
import base64
import json
import math
import re
import signal
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import closing, nullcontext, suppress
from datetime import date
from datetime import time as time_of_day
from decimal import Decimal
from itertools import takewhile
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from assetd.formats.ion import ion_lines

Rows = AsyncIterator[list[dict[str, Any]]]

_NOT_COMMITTED = "the SQL began a transaction and did not end it, so its changes are undone. Add COMMIT"
_INTERVAL = re.compile(r"""(?P<quoted>'[^']*'|"[^"]*")|\bINTERVAL\b""")
_SQLITE_SETTING = re.compile(r"PRAGMA\s+(?:\w+\s*\.\s*)?(?:foreign_keys|journal_mode|synchronous)\s*[=(]", re.I)
"""What a transaction keeps from changing. SQLite would ignore the first in silence."""
_SQLITE_WAIT = 2_000_000
"""The seconds to wait for another process's lock: nearly the most that SQLite takes."""


class Job(TypedDict):
    """What the daemon asks of this process."""

    engine: str
    url: str
    username: str | None
    password: str | None
    statements: list[str]
    tables: dict[str, str]
    """The tables whose columns are wanted afterwards, each with how the SQL spells it."""
    transaction: bool
    fetchType: str
    store: str
    """The directory for the results, or empty unless `fetchType` is STORE."""
    limit: int
    settings: NotRequired[dict[str, str]]
    socketTimeout: NotRequired[int | None]


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite():
        value = (
            int(value)
            if value == value.to_integral_value()
            else float(value)
            if len(value.as_tuple().digits) < 16
            else str(value)
        )
    match value:
        case None | bool() | str():
            return value
        case int() | float():
            return value if math.isfinite(value) and (isinstance(value, float) or abs(value) < 2**63) else str(value)
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case date() | time_of_day():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)


def _named(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names, map(_plain, row), strict=True)) for row in rows]


def _too_large(job: Job) -> str:
    return f"the rows are larger than limits.taskOutputSize ({job['limit']} bytes). Use fetchType: STORE"


async def _fetched(pages: Rows, job: Job, number: int) -> dict[str, Any]:
    if job["fetchType"] == "STORE":
        file, size = Path(job["store"], f"result-{number}.ion"), 0
        with file.open("wb") as stream:
            async for page in pages:
                stream.write(ion_lines(page))
                size += len(page)
        return {"uri": file.as_uri(), "size": size}
    rows, length = [], 0
    async for page in pages:
        if job["fetchType"] == "FETCH_ONE":
            return {"row": page[0], "size": 1}
        rows += page
        length += len(json.dumps(page))
        if length > job["limit"]:
            raise ValueError(_too_large(job))
    return {"row": None, "size": 0} if job["fetchType"] == "FETCH_ONE" else {"rows": rows, "size": len(rows)}


async def _postgresql(job: Job) -> dict[str, Any]:
    from assetd.tasks.sql_postgresql import open_session

    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # The driver then cancels the query.
    session = await open_session(job)
    connection = session.connection

    async def pages(statement: str, names: list[str]) -> Rows:
        cursor = await connection.cursor(statement)
        while rows := await cursor.fetch(1000):
            yield _named(names, [tuple(row) for row in rows])

    results: list[Any] = []
    try:
        async with session.transaction() if job["transaction"] else nullcontext():
            for statement in job["statements"]:
                async with session.prepared_for(statement):
                    if job["fetchType"] != "NONE" and (names := await session.columns(statement)):
                        async with session.transaction():
                            results.append(await _fetched(pages(statement, names), job, len(results)))
                    else:
                        await connection.execute(statement)
        if connection.is_in_transaction() and await connection.fetchval("SELECT txid_current_if_assigned()"):
            raise ValueError(_NOT_COMMITTED)
        columns = {name: await session.columns_of_table(table) for name, table in job["tables"].items()}
        database = await connection.fetchval("SELECT current_database()")
        return {"database": database, "results": results, "columns": columns}
    except TimeoutError:
        raise TimeoutError("the server did not answer within socketTimeout") from None
    finally:
        await connection.close(timeout=2)


def _with_intervals_as_text(select: str, types: list[str]) -> str:
    """A query for the same rows, with text for intervals. DuckDB's driver would turn a month into 30 days."""
    as_text = [_INTERVAL.sub(lambda found: found["quoted"] or "VARCHAR", type) for type in types]
    casts = ", ".join(f"CAST(#{number} AS {type})" for number, type in enumerate(as_text, 1))
    return f"SELECT {casts} FROM ({select})" if as_text != types else select


async def _duckdb(job: Job) -> dict[str, Any]:
    import duckdb

    while True:
        try:
            connection = duckdb.connect(job["url"] or ":memory:")
            break
        except duckdb.IOException as error:
            if "lock" not in str(error).partition('"')[0]:
                raise
            time.sleep(0.1)  # Another process has the file.

    async def pages(names: list[str]) -> Rows:
        while rows := connection.fetchmany(1000):
            yield _named(names, rows)

    results: list[Any] = []
    has_changes = False
    with connection:
        [(database,)] = connection.execute("SELECT current_database()").fetchall()
        for statement in ("BEGIN", *job["statements"], "COMMIT") if job["transaction"] else job["statements"]:
            parsed = connection.extract_statements(statement)
            kind = parsed[-1].type.name if parsed else ""
            is_select = kind == "SELECT"
            if kind not in ("SELECT", "SET", "VARIABLE_SET", "LOAD"):
                has_changes = kind != "TRANSACTION"
            described = []
            if job["fetchType"] != "NONE" and is_select and len(parsed) == 1:  # A PIVOT is parsed as several.
                with suppress(duckdb.ParserException):  # A PRAGMA counts as a SELECT, and cannot be described.
                    described = connection.execute(f"DESCRIBE {statement}").fetchall()
            connection.execute(_with_intervals_as_text(statement, [column[1] for column in described]))
            names = [column[0] for column in described or connection.description or ()]
            if job["fetchType"] != "NONE" and (is_select or names not in ([], ["Count"], ["Success"])):
                results.append(await _fetched(pages(names), job, len(results)))
        if has_changes:
            with suppress(duckdb.TransactionException):  # No transaction is open.
                connection.execute("ROLLBACK")
                raise ValueError(_NOT_COMMITTED)
        columns: dict[str, list[Any]] = {name: [] for name in job["tables"]}
        for name, table in job["tables"].items():
            with suppress(duckdb.Error):  # A later statement has dropped it.
                columns[name] = [column[:2] for column in connection.execute(f"DESCRIBE {table}").fetchall()]
    return {"database": database, "results": results, "columns": columns}


async def _sqlite(job: Job) -> dict[str, Any]:
    import sqlite3

    def authorize(action: int, file: str | None, *more: str | None) -> int:
        is_stored = action == sqlite3.SQLITE_ATTACH and (file or "").startswith("file:/")
        return sqlite3.SQLITE_DENY if is_stored else sqlite3.SQLITE_OK

    def execute(statement: str) -> sqlite3.Cursor:
        if connection.in_transaction and _SQLITE_SETTING.match(statement):
            raise ValueError(f"{statement:.80} has no effect in a transaction. Put it first, or set transaction: false")
        try:
            return connection.execute(statement)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH:
                raise ValueError("ATTACH takes no URI. To attach a copy of a task's file, use inputFiles") from None
            raise

    async def pages(cursor: sqlite3.Cursor) -> Rows:
        while rows := cursor.fetchmany(1000):
            yield _named([column[0] for column in cursor.description], rows)

    try:
        connection = sqlite3.connect(job["url"] or ":memory:", _SQLITE_WAIT, isolation_level=None)
    except sqlite3.Error as error:
        raise ValueError(f"{error}: {job['url']}") from None
    results: list[Any] = []
    has_changes = False
    with closing(connection):
        connection.set_authorizer(authorize)
        for statement in _in_sqlite_transaction(job["statements"]) if job["transaction"] else job["statements"]:
            was_in_transaction = connection.in_transaction
            with closing(execute(statement)) as cursor:
                writes = not cursor.description or bool(re.search(r"(?i)\bRETURNING\b", statement))
                if job["fetchType"] != "NONE" and cursor.description:
                    results.append(await _fetched(pages(cursor), job, len(results)))
                while (writes or job["fetchType"] == "NONE") and cursor.fetchmany(1000):
                    pass  # A statement can still fail after its first row.
            has_changes = was_in_transaction and connection.in_transaction and (has_changes or writes)
        if has_changes:
            raise ValueError(_NOT_COMMITTED)
        described = "SELECT name, type FROM pragma_table_xinfo(?)"
        columns = {name: connection.execute(described, [name]).fetchall() for name in job["tables"]}
    return {"database": Path(job["url"]).stem or "main", "results": results, "columns": columns}


def _in_sqlite_transaction(statements: list[str]) -> list[str]:
    """The statements, with a transaction around all but the settings at their start."""
    settings = [*takewhile(_SQLITE_SETTING.match, statements)]
    rest = statements[len(settings) :]
    # A transaction that has read fails at once if it then meets another's write, so a writer takes its lock first.
    begin = "BEGIN" if all(one[:6].upper() == "SELECT" for one in rest) else "BEGIN IMMEDIATE"
    return [*settings, begin, *rest, "COMMIT"]


def main(file: Path) -> None:
    job = json.loads(file.read_bytes())
    file.unlink()  # It holds the password, and a crash would leave it behind.
    try:
        answer = asyncio.run({"postgresql": _postgresql, "duckdb": _duckdb, "sqlite": _sqlite}[job["engine"]](job))
    except Exception as error:
        answer = {"error": str(error)[:100_000] or type(error).__name__}
    except asyncio.CancelledError:
        answer = {"error": "cancelled"}
    if len(json.dumps(answer.get("results"))) > job["limit"]:
        answer = {"error": _too_large(job)}
    file.write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
