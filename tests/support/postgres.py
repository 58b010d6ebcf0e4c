import asyncio
import itertools
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import asyncpg

from assetd.service.cluster import find_programs, server_account
from assetd.storage.connection import use_orjson
from support.waiting import free_port

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def run(awaitable):
    """Runs on one background loop, so that a plain test can hold connections open."""

    async def wrapped():
        return await awaitable

    return asyncio.run_coroutine_threadsafe(wrapped(), _loop).result()


async def together(*work):
    return await asyncio.gather(*work)


class Sql:
    """One connection. Calling it gives the rows as dicts."""

    def __init__(self, url):
        self.connection = run(asyncpg.connect(url, statement_cache_size=0))
        run(use_orjson(self.connection))

    def __call__(self, query, *arguments):
        return [dict(row) for row in run(self.connection.fetch(query, *arguments))]

    def value(self, query, *arguments):
        return run(self.connection.fetchval(query, *arguments))

    def script(self, statements):
        run(self.connection.execute(statements))

    def close(self):
        _loop.call_soon_threadsafe(self.connection.terminate)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


class Postgres:
    """A server of its own, on loopback. `settings` are lines of its config, which a standby takes from its primary."""

    def __init__(self, durable=False, settings=(), standby_of=None):
        self.port = free_port()
        self.home = Path(tempfile.mkdtemp(prefix="assetd-postgres-", dir="/tmp"))
        self.programs = find_programs()
        self._names = itertools.count()
        account = server_account()
        self.as_server = {"user": account.pw_uid, "group": account.pw_gid} if account else {}
        if account:
            os.chown(self.home, account.pw_uid, account.pw_gid)
        if standby_of:
            self._run("pg_basebackup", "-d", standby_of.url(), "--write-recovery-conf", "-c", "fast", "--no-sync")
        else:
            self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
            own = ["listen_addresses = '127.0.0.1'", "unix_socket_directories = ''", f"fsync = {durable}"]
            with (self.home / "data/postgresql.conf").open("a") as config:
                config.writelines(f"{line}\n" for line in (*own, *settings))
        self.start()

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def create(self, template="template0"):
        """Returns the new database's name."""
        name = f"db{next(self._names)}"
        with Sql(self.url()) as sql:
            sql(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def drop(self, name):
        with Sql(self.url()) as sql:
            sql(f"DROP DATABASE {name} WITH (FORCE)")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.home / "server.log", "-o", f"-p {self.port}")

    def crash(self):
        """Stops with no checkpoint, so that the next start recovers from the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def follow(self, primary):
        """Takes back what this stopped server has and the primary lacks, and starts it as the primary's standby."""
        self._run("pg_rewind", "--source-server", primary.url(), "--write-recovery-conf", "--no-sync")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if (self.home / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.home)

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", self.home / "data", *arguments]
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, **self.as_server)
        assert done.returncode == 0, f"{program}: {done.stderr}"
