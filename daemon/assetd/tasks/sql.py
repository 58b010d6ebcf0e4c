"""Tasks that run SQL on PostgreSQL, DuckDB or SQLite, given by JDBC URLs."""

import asyncio
import re
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from weakref import WeakValueDictionary

import anyio
import orjson

from assetd.model.assets import BUILT_IN_TYPES
from assetd.model.errors import BadInput
from assetd.model.fields import ASSET_ID
from assetd.model.schemas import LONGEST_TYPE
from assetd.model.values import Json, dumps
from assetd.plugin import ANY_CASE, AssetdError, Context, Map, Place, Problem, Text, run_process
from assetd.runner.attempt import RunnerContext
from assetd.runner.files import INTERNAL_PREFIX
from assetd.storage.url import read_url
from assetd.tasks import sql_text
from assetd.tasks.files import Code, WithFiles
from assetd.tasks.printed import OutputReader, describe_exit
from assetd.tasks.sql_jdbc import read_jdbc_url
from assetd.tasks.sql_process import Job

_CONTROLS_TRANSACTIONS = re.compile(r"(BEGIN|START\s+TRANSACTION|COMMIT|ROLLBACK)\b", re.I)

_open_files: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class _Query(WithFiles):
    places = {"sql": Place.SQL, "url": Place.URL}
    engine: ClassVar[str]

    url: Text | None = None
    username: Text | None = None
    password: Text | None = None
    sql: Code
    parameters: Map[Any] = {}
    fetch_type: Annotated[Literal["NONE", "FETCH", "FETCH_ONE", "STORE"], ANY_CASE] = "NONE"

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        statements = await self._statements()
        if len(statements) > 1:
            raise BadInput(f"Query runs one statement, and this has {len(statements)}. Use Queries")
        results, files = await self._execute(context, statements, transaction=False)
        return (results[0] if results else {}) | files

    def address(self) -> str:
        prefix = f"jdbc:{self.engine}:"
        if not (self.url or "").startswith(prefix):
            raise BadInput(f"url: must begin with {prefix}. Set it on the task or in pluginDefaults")
        return str(self.url).removeprefix(prefix)

    async def call(self, context: RunnerContext, job: Job) -> Json:
        file = anyio.Path(context.working_dir / f"{INTERNAL_PREFIX}job.json")
        await file.write_text(dumps(job))
        command, output = [sys.executable, "-P", "-m", "assetd.tasks.sql_process", file.name], OutputReader(context)
        if code := await run_process(command, context.working_dir, {}, context.limits, output):
            raise AssetdError(f"the query's process {describe_exit(code)}: {output.last_error}".rstrip(": "))
        answer: Json = orjson.loads(await file.read_bytes())
        return answer

    async def _statements(self) -> list[str]:
        split = partial(sql_text.statements, sqlite=self.engine == "sqlite")
        return await anyio.to_thread.run_sync(split, self.sql, self.parameters)

    async def _execute(
        self, context: RunnerContext, statements: list[str], transaction: bool
    ) -> tuple[list[Json], Json]:
        created = sql_text.created_tables(statements, sqlite=self.engine == "sqlite")
        job: Job = {
            "engine": self.engine,
            "url": self.address(),
            "username": self.username,
            "password": self.password,
            "statements": statements,
            "tables": created,
            "transaction": transaction and not any(map(_CONTROLS_TRANSACTIONS.match, statements)),
            "fetchType": self.fetch_type,
            "store": str(context.files_dir) if self.fetch_type == "STORE" else "",
            "limit": context.limits.task_output_size,
        }
        copies = await self.stage_files(context)
        if self.engine == "duckdb":  # It reads files by their file:// URIs.
            job["url"] = await copies.with_file_uris(job["url"])
            job["statements"] = [await copies.with_file_uris(statement) for statement in statements]
        answer = await self.call(context, job)
        if "error" in answer:
            raise AssetdError(copies.explained(f"{self.engine}: {answer['error']}"))
        await copies.refuse_changes()
        for table in created:
            asset_id = f"{answer['database']}.{table}"
            if re.fullmatch(ASSET_ID, asset_id):
                metadata = {"system": self.engine, "database": answer["database"], "name": table}
                output = {"id": asset_id, "type": BUILT_IN_TYPES["Table"], "metadata": metadata}
                columns = [{"name": name, "type": type[:LONGEST_TYPE]} for name, type in answer["columns"][table]]
                context.emitted.append({"outputs": [output], "schemas": [{"asset": asset_id, "columns": columns}]})
            else:
                context.log("WARN", f"No asset is emitted for {asset_id!r}: that is not a valid id. Declare one.")
        return answer["results"], {"outputFiles": await self.collect_files(context)} if self.output_files else {}


class _Queries(_Query):
    transaction: bool = True

    async def run(self, context: Context) -> Json:
        assert isinstance(context, RunnerContext)
        results, files = await self._execute(context, await self._statements(), self.transaction)
        return {"outputs": results} | files


class PostgresqlQuery(_Query):
    engine = "postgresql"

    @classmethod
    def advice(cls, source: Json) -> Iterator[Problem]:
        if "url" not in source:
            yield Problem((), "has no `url`, and will fail until the task or pluginDefaults gives one")

    async def call(self, context: RunnerContext, job: Job) -> Json:
        try:
            jdbc = read_jdbc_url(job["url"])
            warning = read_url(jdbc.url).warning
        except BadInput as error:
            raise BadInput(f"url: {error}") from None
        if warning:
            context.log("WARN", f"url: {warning}")
        job = job | {"url": jdbc.url, "settings": jdbc.settings, "socketTimeout": jdbc.socket_timeout}
        return await super().call(context, job)


class PostgresqlQueries(_Queries, PostgresqlQuery):
    pass


class _FileQuery(_Query):
    """A query of a database that is a file, or is in memory."""

    places = _Query.places | {"url": Place.PATH}

    async def call(self, context: RunnerContext, job: Job) -> Json:
        """Runs the job after this daemon's other tasks on that file. The process itself waits for any other holder."""
        name = job["url"]
        if not self.names_a_lasting_file(name):
            return await super().call(context, job)
        file = str(context.runtime.config.state_dir / name)  # The working directory would not outlive the task.
        async with _open_files.setdefault(file, asyncio.Lock()):
            return await super().call(context, job | {"url": file})

    def names_a_lasting_file(self, name: str) -> bool:
        return bool(name) and ":" not in name.partition("/")[0] and name not in (*self.input_files, *self.output_files)


class DuckDbQuery(_FileQuery):
    engine = "duckdb"

    url: Text | None = "jdbc:duckdb:"


class DuckDbQueries(DuckDbQuery, _Queries):  # Pydantic takes the default of `url` from the first.
    pass


class SqliteQuery(_FileQuery):
    places = _FileQuery.places | {"sql": Place.SQLITE}
    engine = "sqlite"

    url: Text | None = "jdbc:sqlite:"
    sqlite_file: Text | None = None
    output_db_file: bool = False

    def address(self) -> str:
        """The path of the file, or nothing for a database in memory."""
        name = super().address()
        if name in (":memory:", "file::memory:"):
            return ""
        if "?" in name:
            raise BadInput(f"url: takes no parameters, such as {name.partition('?')[2]!r:.80}. Use a PRAGMA in `sql`")
        if ":" in name.partition("/")[0]:
            raise BadInput("url: must be jdbc:sqlite: and a path. For a file that a task made, use `sqliteFile`")
        return name

    def names_a_lasting_file(self, name: str) -> bool:
        return not self._has_own_file and super().names_a_lasting_file(name)

    async def call(self, context: RunnerContext, job: Job) -> Json:
        if not self._has_own_file:
            return await super().call(context, job)
        file, name = self._own_file(context), job["url"]
        if self.sqlite_file is not None:
            await context.files.copy(self.sqlite_file.strip(), file)
        elif super().names_a_lasting_file(name) and await anyio.Path(context.runtime.config.state_dir, name).exists():
            context.log("WARN", f"With outputDbFile the task starts from an empty database, and not from {name}.")
        return await super().call(context, job | {"url": str(file)})

    async def _execute(
        self, context: RunnerContext, statements: list[str], transaction: bool
    ) -> tuple[list[Json], Json]:
        results, files = await super()._execute(context, statements, transaction)
        if self.output_db_file:
            file = self._own_file(context)
            await anyio.to_thread.run_sync(shutil.move, file, kept := context.files_dir / file.name)
            files["databaseUri"] = kept.as_uri()
        return results, files

    @property
    def _has_own_file(self) -> bool:
        """Whether the database is in the working directory, wherever the URL points, as in Kestra."""
        return self.sqlite_file is not None or self.output_db_file

    def _own_file(self, context: Context) -> Path:
        name = self.address()
        return context.working_dir / (name if name in self.input_files else Path(name).name or "main.sqlite")


class SqliteQueries(SqliteQuery, _Queries):
    pass
