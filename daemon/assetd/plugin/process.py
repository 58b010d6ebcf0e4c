"""Runs a task's process so that it can harm only its own execution."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

from assetd.model.limits import Limits

# Standard input is a pipe that only the daemon holds open. When that closes, however the daemon ended, the
# guard in the background kills the whole process group.
_GUARDED = """
exec 3<&0 </dev/null
( (trap '' TERM INT HUP; read _ <&3; kill -KILL 0) >/dev/null 2>&1 & )
echo 1000 2>/dev/null >/proc/self/oom_score_adj
[ -z "$1" ] || ulimit -d "$1"
shift
exec "$@" 3<&-
"""
_INHERITED = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
)
_GRACE_SECONDS = 3
_CHUNK = 8192

Lines = Callable[[list[bytes], bool], None]
"""A callback for whole lines, and whether they are from standard error. It may be called in another thread."""


async def run_process(command: Sequence[str], cwd: Path, env: Mapping[str, str], limits: Limits, take: Lines) -> int:
    """Runs the command and returns its exit code, negative for a signal.

    No process of its group is left, also after a cancellation.
    """
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    memory = str(limits.task_memory // 1024) if limits.task_memory else ""
    with ExitStack() as ours:
        with ExitStack() as theirs, anyio.CancelScope(shield=True):
            stdin, _ = _pipe(theirs, ours)
            (out, stdout), (err, stderr) = _pipe(ours, theirs), _pipe(ours, theirs)
            process = await anyio.open_process(
                ["/bin/sh", "-c", _GUARDED, "assetd-task", memory, *command],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env=inherited | dict(env),
                start_new_session=True,
            )
        readers = anyio.CancelScope(shield=True)

        async def read() -> None:
            with readers:
                async with anyio.create_task_group() as both:
                    both.start_soon(_read, out, limits.report_size * 2, lambda lines: take(lines, False))
                    both.start_soon(_read, err, limits.report_size * 2, lambda lines: take(lines, True))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            try:
                return await process.wait()
            finally:
                with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                    _signal(process.pid, signal.SIGTERM)
                    await process.wait()
                _signal(process.pid, signal.SIGKILL)
                # A process that left the group may hold the pipes open for ever.
                readers.deadline = anyio.current_time() + _GRACE_SECONDS
    raise AssertionError("unreachable")


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


async def _read(pipe: int, longest: int, take: Callable[[list[bytes]], None]) -> None:
    """Passes the pipe's lines to `take`.

    A line past `longest` is passed on in pieces, cut so that a `::{…}::` message near its end stays whole.
    """
    rest = bytearray()
    while True:
        await anyio.wait_readable(pipe)
        chunk = os.read(pipe, _CHUNK)
        if not chunk:
            break
        rest += chunk
        if b"\n" in chunk:
            *lines, last = bytes(rest).split(b"\n")
            rest = bytearray(last)
            if len(lines[0]) > _CHUNK:  # Reading a long line of JSON would hold up the event loop.
                await anyio.to_thread.run_sync(take, lines)
            else:
                take(lines)
        elif len(rest) > longest:
            opening = rest.rfind(b"::{")
            cut = opening if opening > 0 else len(rest) - len("::")
            await anyio.to_thread.run_sync(take, [bytes(rest[:cut])])
            del rest[:cut]
    if rest:
        await anyio.to_thread.run_sync(take, [bytes(rest)])
