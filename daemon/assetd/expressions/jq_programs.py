"""The `jq` filter.

libjq cannot be interrupted, and aborts the process when memory runs out. So only a plain path over a small
input runs in the daemon. Any other program gets a process of its own. So does the check of one that may be slow to
compile: libjq computes constants such as `"x" * 1e9`, and takes seconds over some programs of 10,000 characters.
"""

import asyncio
import re
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from .errors import TagError, excerpt
from .values import MAX_SIZE, check_characters, check_size, from_json, required_text, to_json

SECONDS = 10
_SMALL_INPUT = 64 * 1024
_SHORT_PROGRAM = 1000
_MAX_MEMORY = 1024 * 1024 * 1024
_PATH = re.compile(r"(?:\.[A-Za-z_]\w*+|\.(?!\.)|\[\d*\]|[?| ])++", re.ASCII)
# `import` and `include` are valid only at the very start, so any prelude rules them out.
_PRELUDE = 'def env: {}; def modulemeta: error("modules are not available"); {} as $ENV | '
_RUNNER = f"""
import contextlib, json, resource, sys
for limit, most in (resource.RLIMIT_AS, {_MAX_MEMORY}), (resource.RLIMIT_CPU, {2 * SECONDS}), (resource.RLIMIT_CORE, 0):
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(limit, (most, most))
sys.path[:], program, text = json.load(sys.stdin.buffer)
import jq
try:
    answer = jq.compile(program).input_text(text).all()
except ValueError as error:
    answer = str(error)
sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False, separators=",:").encode()[:{MAX_SIZE + 1}])
"""
_CHECKER = """
import contextlib, json, resource, signal, sys
for limit, most in (resource.RLIMIT_AS, 128 << 20), (resource.RLIMIT_CORE, 0):
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(limit, (most, most))
sys.path[:], program, _ = json.load(sys.stdin.buffer)
import jq
signal.setitimer(signal.ITIMER_PROF, 0.1)
try:
    jq.compile(program)
except ValueError as error:
    sys.stdout.buffer.write(str(error)[:2000].encode())
"""
_semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


def check(program: Any) -> None:
    source = _program(program)
    if len(source) <= _SHORT_PROGRAM and "*" not in source:
        _compiled(source)
    elif message := _check_in_subprocess(source):
        raise _failure(message)


async def run(value: Any, program: Any) -> Any:
    source = _program(program)
    text = to_json(from_json(value) if isinstance(value, str) else value)
    if len(source) > 200 or len(text) > _SMALL_INPUT or not _PATH.fullmatch(source):
        async with _semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(4)):
            return await _run_in_subprocess(source, text)
    try:
        return _compiled(source).input_text(text).all()
    except ValueError as error:
        raise _failure(str(error)) from None


def _program(program: Any) -> str:
    check_characters(required_text(program, "the jq program"))
    if len(program) > 10_000:
        raise TagError("the jq program is longer than 10,000 characters; do this work in a script")
    return str(program)


@lru_cache(maxsize=128)
def _compiled(source: str) -> Any:
    import jq

    try:
        return jq.compile(_PRELUDE + source)
    except ValueError as error:
        raise _failure(str(error)) from None


@lru_cache(maxsize=1024)
def _check_in_subprocess(source: str) -> str:
    """Compiles the program, and returns the error message or an empty text.

    The check stops after a tenth of a second of CPU time. An error that it misses shows when the program runs.
    """
    command = [sys.executable, "-IS", "-c", _CHECKER]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, input=_request(source, ""), capture_output=True, env={}, timeout=SECONDS)
        return done.stdout.decode()
    return ""


def _request(source: str, text: str) -> bytes:
    return to_json([[str(entry) for entry in sys.path], _PRELUDE + source, text]).encode()


async def _run_in_subprocess(source: str, text: str) -> Any:
    pipe, devnull = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-IS", "-c", _RUNNER, stdin=pipe, stdout=pipe, stderr=devnull, env={}
        )
    except OSError as error:
        raise TagError(f"jq could not be started ({error}); check the daemon's limits on processes") from None
    try:
        async with asyncio.timeout(SECONDS):
            output, _ = await child.communicate(_request(source, text))
    except TimeoutError:
        raise TagError(f"jq ran for more than {SECONDS} seconds; simplify the program") from None
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode:
        raise TagError(f"jq needed over {_MAX_MEMORY >> 30} GiB of memory, or nested too deeply; simplify the program")
    check_size(len(output))
    answer = from_json(output.decode())
    if isinstance(answer, str):
        raise _failure(answer)
    return answer


def _failure(message: str) -> TagError:
    cause = message.removeprefix("jq: error: ").partition(" at <top-level>")[0]
    return TagError(f"jq failed: {excerpt(cause, 200)}; correct the program or its input")
