"""The private PostgreSQL cluster. Any command starts it, and the last one to leave stops it."""

import fcntl
import glob
import hashlib
import os
import pwd
import re
import shutil
import socket
import stat
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from assetd.model.errors import AssetdError, BadInput

_SOCKET = ".s.PGSQL.5432"
_LONGEST_SOCKET_PATH = 103  # 107 on Linux, less on macOS
_INSTALLED = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)


def find_programs(major: str | None = None) -> Path:
    """The directory of a PostgreSQL server: of that major version, or else any from 14 on."""
    for directory in _candidates():
        if all((directory / name).is_file() for name in ("initdb", "pg_ctl", "postgres")):
            banner = subprocess.run([directory / "postgres", "-V"], capture_output=True, text=True).stdout
            version = re.search(r"\d+", banner)
            if version and (version[0] == major if major else int(version[0]) >= 14):
                return directory
    raise AssetdError(
        f"the private database needs the programs of PostgreSQL {major or '14 or later'}, and none were found. Install "
        "them (`apt install postgresql`, `brew install postgresql@17` or `conda install -c conda-forge postgresql`), "
        "or set `database:` to the URL of a server"
    )


def _candidates() -> Iterator[Path]:
    if on_path := shutil.which("pg_ctl"):
        yield Path(on_path).resolve().parent
    if pg_config := shutil.which("pg_config"):
        yield Path(subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout.strip())
    for pattern in _INSTALLED:
        yield from map(Path, sorted(glob.glob(pattern), reverse=True))
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "bin")


def server_account() -> pwd.struct_passwd | None:
    """The account that runs the server if assetd is root, which PostgreSQL refuses to be. Otherwise None."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def inaccessible_parent(directory: Path) -> Path | None:
    """The directory above this one that keeps the server's account out, if there is one."""
    if account := server_account():
        for parent in reversed(directory.resolve().parents):
            if parent.exists() and subprocess.run(["test", "-x", parent], **_run_as(account)).returncode:
                return parent
    return None


def _run_as(account: pwd.struct_passwd | None) -> dict[str, Any]:
    """The arguments that make `subprocess.run` use that account."""
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account else {}


class Cluster:
    """The private cluster of one state directory. Its methods block.

    Each process that uses it holds a shared lock on one file, which is released even if the process is killed.
    """

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir.resolve()
        self._home = self._state_dir / "postgres"
        self.data = self._home / "data"
        self._account = server_account()
        self._sockets = self._home
        if len(bytes(self._home / _SOCKET)) > _LONGEST_SOCKET_PATH or "," in str(self._home):
            self._sockets = Path("/tmp", "assetd-" + hashlib.sha256(bytes(self._home)).hexdigest()[:16])
        self.url = f"postgresql://assetd@/postgres?host={quote(str(self._sockets), safe='')}&port=5432"

    def join(self) -> None:
        """Registers this process as a user, and creates and starts the server if need be."""
        if self._account and (closed := inaccessible_parent(self._state_dir)):
            raise BadInput(
                f"stateDir: as root, the private database runs as {self._account.pw_name}, who cannot enter {closed}. "
                "Choose a stateDir outside it, such as /var/lib/assetd, or set `database:`"
            )
        self._state_dir.mkdir(parents=True, exist_ok=True)
        if self._account:
            self._state_dir.chmod(self._state_dir.stat().st_mode | stat.S_IXOTH)
        with self._exclusively():
            self._users = (self._state_dir / "postgres.users").open("a")
            fcntl.flock(self._users, fcntl.LOCK_SH)
            self._start()

    def leave(self) -> None:
        """Stops using the server, and stops the server if no other process uses it."""
        with self._exclusively(), self._users:
            try:
                fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            self._run("pg_ctl", "stop", "--mode=fast", "--wait")
            if self._sockets != self._home:
                shutil.rmtree(self._sockets, ignore_errors=True)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Holds the lock that lets only one process at a time join or leave."""
        with (self._state_dir / "postgres.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _start(self) -> None:
        for directory in {self._home, self._sockets}:
            self._make_private(directory)
        version = self.data / "PG_VERSION"
        self._programs = find_programs(version.read_text().strip() if version.exists() else None)
        if not version.exists():
            # Made aside and then renamed, so that an interrupted initdb leaves no half of a cluster.
            draft = self._home / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            made = self._run("initdb", f"--pgdata={draft}", "-U", "assetd", "-A", "trust", "-E", "UTF8", "--no-locale")
            if made.returncode:
                raise AssetdError(f"the private database could not be created: {made.stderr.strip()}")
            draft.rename(self.data)
        if self._is_listening():
            return
        sockets = str(self._sockets).replace("\\", "\\\\").replace("'", "''")
        settings = f"listen_addresses = ''\nport = 5432\nunix_socket_directories = '{sockets}'\njit = off\n"
        (self.data / "postgresql.conf").write_text(
            "# assetd writes this file. Change settings with ALTER SYSTEM.\n" + settings
        )
        server_log = self._home / "server.log"
        for _ in range(10):  # The backends of a killed server take a moment to go.
            # pg_ctl passes the log's name through a shell, so that is a relative one.
            if self._run("pg_ctl", "start", "--wait", "--log=server.log").returncode == 0 or self._is_listening():
                return
            time.sleep(0.3)
        last_lines = server_log.read_text(errors="replace").splitlines()[-3:] if server_log.exists() else []
        raise AssetdError(f"the private database did not start. {server_log} ends: {' '.join(last_lines)}")

    def _is_listening(self) -> bool:
        """Whether the socket accepts a connection. `pg_ctl status` trusts a process id, which may be stale."""
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._sockets / _SOCKET)) == 0

    def _make_private(self, directory: Path) -> None:
        owner = self._account.pw_uid if self._account else os.geteuid()
        if not os.path.lexists(directory):
            directory.mkdir(mode=0o700)
            if self._account:
                os.chown(directory, owner, self._account.pw_gid)
        found = directory.lstat()
        if found.st_uid != owner or not stat.S_ISDIR(found.st_mode):
            raise BadInput(
                f"stateDir: {directory} belongs to another user. Run assetd as that user, or set `database:`"
            )
        directory.chmod(0o700)

    def _run(self, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._programs / program, *arguments],
            env={"PATH": os.defpath, "PGDATA": str(self.data), "LC_ALL": "C"},
            cwd=self._home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
            **_run_as(self._account),
        )
