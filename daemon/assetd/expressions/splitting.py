"""The `split` filter. A delimiter that is a regular expression is searched for in a thread, and for a limited time."""

import asyncio
import math
import re
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .errors import TagError, excerpt
from .values import check_size, required_text, text_of, whole_number

_LITERAL = re.compile(r"(?:[^\\.^$*+?{\[|()]|\\[^A-Za-z0-9])+")
_LITERAL_BRACE = re.compile(r"(\\N\{[^}]*\}|\\.|\{(?:\d+|\d*,\d*)\})|\{", re.DOTALL)
_MAX_REPEATS = 100_000
_executor = ThreadPoolExecutor(2)
"""The threads that search. They are separate from the event loop's few threads, which requests need."""


def check(delimiter: Any) -> None:
    source = required_text(delimiter, "the delimiter")
    if len(source) > 1000:
        raise TagError("the delimiter is longer than 1,000 characters; shorten it")
    if _literal_text(source) is None:
        _check_pattern(str(source))


async def split(value: Any, delimiter: Any, limit: Any) -> list[str]:
    text = str(text_of(value))
    max_parts = 0 if limit is None else whole_number(limit, "the limit")
    check(delimiter)
    if (literal := _literal_text(delimiter)) is None:
        parts = await asyncio.get_running_loop().run_in_executor(
            _executor, _split_by_pattern, text, str(delimiter), max_parts
        )
    else:
        cuts = min(text.count(literal), max_parts - 1) if max_parts > 0 else text.count(literal)
        check_size(4 * cuts)
        parts = text.split(literal, cuts)
    while text and max_parts == 0 and parts and not parts[-1]:
        parts.pop()
    return parts


def _literal_text(source: str) -> str | None:
    """The text that a delimiter stands for, if it stands for only one."""
    if len(source) == 1:
        return source
    return re.sub(r"(?s)\\(.)", r"\1", source) if _LITERAL.fullmatch(source) else None


@lru_cache(maxsize=128)
def _check_pattern(source: str) -> None:
    try:
        with warnings.catch_warnings():
            # Python only warns of nested sets, which mean something else in Java.
            warnings.simplefilter("error")
            re.compile(source, re.ASCII)
    except (re.error, Warning, RecursionError, OverflowError, ValueError) as error:
        raise _invalid_pattern(source, error) from None


@lru_cache(maxsize=16)
def _compiled(source: str) -> Any:
    """Compiles a delimiter with the package `regex`, which unlike `re` can stop a search.

    That package writes out each repeat, so repeats are limited. It also gives `x{e}` a meaning, so a brace that is
    not a count is escaped.
    """
    import regex

    of_groups = math.prod(int(count) or 1 for count in re.findall(r"\)\{(\d+)", source))
    if of_groups * max(map(int, re.findall(r"[^)]\{(\d+)", source)), default=1) > _MAX_REPEATS:
        raise TagError(f"the delimiter counts more than {_MAX_REPEATS:,} repeats; simplify it")
    try:
        return regex.compile(
            _LITERAL_BRACE.sub(lambda found: found[1] or r"\{", source), regex.ASCII, cache_pattern=False
        )
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise _invalid_pattern(source, error) from None


def _split_by_pattern(text: str, source: str, max_parts: int) -> list[str]:
    parts: list[str] = []
    position = 0
    try:
        for start, end in _matches(_compiled(source), text):
            if len(parts) + 1 == max_parts:
                break
            if end:
                parts.append(text[position:start])
                position = end
                check_size(4 * len(parts))
    except TimeoutError:
        raise TagError("split searched for more than a second; simplify the delimiter, or use a script") from None
    parts.append(text[position:])
    return parts


def _matches(pattern: Any, text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each match. Raises TimeoutError if the search takes too long.

    It searches in short time slices that keep the GIL, and gives the GIL up only for a search that outlasts a slice.
    The reason is that a time-out of `regex` counts the whole process's CPU time, and would run out during a wait for
    the GIL.
    """
    deadline = time.thread_time() + 1 + len(text) / 500_000
    last, is_stuck = (-1, 0), False
    while (left := deadline - time.thread_time()) > 0:
        before = last
        with suppress(TimeoutError):
            for found in pattern.finditer(text, last[1], concurrent=is_stuck, timeout=left if is_stuck else 0.05):
                if found.span() != last:  # A slice finds again the empty match at which the last one ended.
                    yield (last := found.span())
                    if is_stuck:
                        break
            else:
                return
        is_stuck = last == before
    raise TimeoutError


def _invalid_pattern(source: str, error: BaseException) -> TagError:
    return TagError(f"'{excerpt(source)}' is not a regular expression ({error}); escape signs with \\")
