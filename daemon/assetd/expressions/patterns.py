"""The filters `split` and `replace`, and a task's `regexp`. Each search runs in a thread, and for a limited time."""

import asyncio
import io
import math
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from assetd.model.errors import BadInput

from .errors import TagError, excerpt
from .values import MAX_DEPTH, check_size, estimate_size, kind_of, required_text, text_of, whole_number

_LITERAL = re.compile(r"(?:[^\\.^$*+?{\[|()]|\\[^A-Za-z0-9])+")
_LITERAL_BRACE = re.compile(r"(\\N\{[^}]*\}|\\.|\{(?:\d+|\d*,\d*)\})|\{", re.DOTALL)
_NAMED_GROUP = re.compile(r"(\\.)|\(\?<(?=[A-Za-z])", re.DOTALL)
_IN_REPLACEMENT = re.compile(r"(?s)\\(?P<escaped>.)|\$(?P<digits>[0-9]+)|\$\{(?P<name>\w+)\}|(?P<text>[^\\$]+)|.")
_MAX_REPEATS = 100_000
_MAX_SEARCHED = 64 * 1024 * 1024
_executor = ThreadPoolExecutor(2)
"""The threads that search. They are separate from the event loop's few threads, which requests need."""


def check_delimiter(delimiter: Any) -> None:
    source = required_text(delimiter, "the delimiter")
    if len(source) > 1000:
        raise TagError("the delimiter is longer than 1,000 characters; shorten it")
    if _literal_text(source) is None:
        _checked(str(source))


def check_pair(source: str, replacement: str) -> None:
    """Checks a regular expression of `replace`, and the groups that its replacement names."""
    _replacement_parts(_checked(source), replacement)


def refuse_signs(text: str, *, is_pattern: bool) -> None:
    """Refuses a pattern or a replacement from data that would be read as more than plain text."""
    if sign := re.search(r"[\\.^$*+?{\[|()]" if is_pattern else r"[\\$]", text):
        raise TagError(
            f"a {'pattern' if is_pattern else 'replacement'} that comes from data may not hold {sign[0]}, which has a "
            "meaning with regexp=true; put it in a second replace, without regexp"
        )


async def split(value: Any, delimiter: Any, limit: Any) -> list[str]:
    text = str(text_of(value))
    max_parts = 0 if limit is None else whole_number(limit, "the limit")
    check_delimiter(delimiter)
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


async def replace(value: Any, pairs: Any, regexp: Any) -> Any:
    if not isinstance(pairs, Mapping):
        raise TagError(f"replace cannot take {kind_of(pairs)}; give it a map, as in replace({{'old': 'new'}})")
    if not isinstance(regexp, bool | None):
        raise TagError(f"regexp is {kind_of(regexp)}; give true or false")
    size = estimate_size(value)
    if len(pairs) * size > _MAX_SEARCHED:
        raise TagError("replace has too many pairs for so large a value; do this work in a script")
    texts = {str(old): str(text_of(new)) for old, new in pairs.items()}
    if not regexp:
        return _replace_texts(value, texts)
    by_pattern = {old: _replacement_parts(_checked(old), new) for old, new in texts.items()}
    return await asyncio.get_running_loop().run_in_executor(_executor, _replace_patterns, value, by_pattern, size)


def check_pattern(source: str) -> str:
    """Returns a task's regular expression, or raises BadInput."""
    try:
        _checked(source)
    except TagError as error:
        raise BadInput(str(error)) from None
    return source


async def matching_whole(source: str, texts: list[str]) -> set[str]:
    """The texts that a checked pattern matches from end to end. Raises BadInput if that takes too long."""

    def search() -> set[str]:
        pattern, deadline = _compiled(rf"\A(?:{source})\Z"), _deadline(sum(map(len, texts)))
        return {text for text in texts if next(_matches(pattern, text, deadline), None)}

    try:
        return await asyncio.get_running_loop().run_in_executor(_executor, search)
    except TagError as error:
        raise BadInput(f"regexp: {error}") from None


def _replace_texts(value: Any, pairs: dict[str, str]) -> Any:
    growth = 0

    def change(text: str) -> str:
        nonlocal growth
        for old, new in pairs.items():
            growth += text.count(old) * (len(new) - len(old))
            check_size(growth)
            text = text.replace(old, new)
        return text

    return _each_text(value, change)


def _replace_patterns(value: Any, pairs: dict[str, list[str | int]], size: int) -> Any:
    deadline, growth = _deadline(size), 0

    def change(pattern: Any, replacement: list[str | int], text: str) -> str:
        nonlocal growth
        result, position = io.StringIO(), 0
        for found in _matches(pattern, text, deadline):
            result.write(text[position : found.start()])
            position = found.end()
            growth -= len(found[0])
            for part in replacement:
                growth += result.write(part if isinstance(part, str) else found[part] or "")
                check_size(growth)
        return result.getvalue() + text[position:]

    for source, replacement in pairs.items():
        value = _each_text(value, partial(change, _compiled(source), replacement))
    return value


def _each_text(value: Any, change: Callable[[str], str], depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise TagError(f"the value is nested more than {MAX_DEPTH} deep; replace in a part of it")
    if isinstance(value, list):
        return [_each_text(item, change, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: _each_text(item, change, depth + 1) for key, item in value.items()}
    return change(str(text_of(value)))


def _replacement_parts(pattern: re.Pattern[str], replacement: str) -> list[str | int]:
    """Reads a replacement as Java does, into texts and the numbers of groups."""
    if len(replacement) > 1000 and re.search(r"[\\$]", replacement):
        raise TagError("a replacement with $ or \\ is longer than 1,000 characters; shorten it")
    parts: list[str | int] = []
    for token in _IN_REPLACEMENT.finditer(replacement):
        digits = token["digits"] or ""
        # With fewer than twelve groups, $12 is the first group and then a 2.
        length = max((n for n in (1, 2, 3) if digits and int(digits[:n]) <= pattern.groups), default=0)
        if length:
            parts += (int(digits[:length]), digits[length:])
        elif token["name"] in pattern.groupindex:
            parts.append(pattern.groupindex[token["name"]])
        elif text := token["escaped"] or token["text"]:
            parts.append(text)
        else:
            raise TagError(
                f"'{excerpt(token[0])}' in the replacement is no group of the pattern; put \\ before a plain $ or \\"
            )
    return parts


def _literal_text(source: str) -> str | None:
    """The text that a delimiter stands for, if it stands for only one."""
    if len(source) == 1:
        return source
    return re.sub(r"(?s)\\(.)", r"\1", source) if _LITERAL.fullmatch(source) else None


@lru_cache(maxsize=128)
def _checked(source: str) -> re.Pattern[str]:
    """The pattern as the package `re` reads it, which is stricter than `regex`. It is not used to search."""
    if len(source) > 1000:
        raise TagError("the regular expression is longer than 1,000 characters; shorten it")
    try:
        with warnings.catch_warnings():
            # Python only warns of nested sets, which mean something else in Java.
            warnings.simplefilter("error")
            return re.compile(_NAMED_GROUP.sub(lambda found: found[1] or "(?P<", source), re.ASCII)
    except (re.error, Warning, RecursionError, OverflowError, ValueError) as error:
        raise _invalid_pattern(source, error) from None


@lru_cache(maxsize=16)
def _compiled(source: str) -> Any:
    """Compiles a pattern with the package `regex`, which unlike `re` can stop a search.

    That package writes out each repeat, so repeats are limited. It also gives `x{e}` a meaning, so a brace that is
    not a count is escaped.
    """
    import regex

    of_groups = math.prod(int(count) or 1 for count in re.findall(r"\)\{(\d+)", source))
    if of_groups * max(map(int, re.findall(r"[^)]\{(\d+)", source)), default=1) > _MAX_REPEATS:
        raise TagError(f"the regular expression counts more than {_MAX_REPEATS:,} repeats; simplify it")
    try:
        return regex.compile(
            _LITERAL_BRACE.sub(lambda found: found[1] or r"\{", source), regex.ASCII, cache_pattern=False
        )
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise _invalid_pattern(source, error) from None


def _split_by_pattern(text: str, source: str, max_parts: int) -> list[str]:
    parts: list[str] = []
    position = 0
    for found in _matches(_compiled(source), text, _deadline(len(text))):
        if len(parts) + 1 == max_parts:
            break
        if found.end():
            parts.append(text[position : found.start()])
            position = found.end()
            check_size(4 * len(parts))
    parts.append(text[position:])
    return parts


def _deadline(size: int) -> float:
    """When a search through that many characters must end, in this thread's CPU time."""
    return time.thread_time() + 1 + size / 500_000


def _matches(pattern: Any, text: str, deadline: float) -> Iterator[re.Match[str]]:
    """Each match. Raises TagError if the search goes on past the deadline.

    It searches in short time slices that keep the GIL, and gives the GIL up only for a search that outlasts a slice.
    The reason is that a time-out of `regex` counts the whole process's CPU time, and would run out during a wait for
    the GIL.
    """
    last, is_stuck = (-1, 0), False
    while (left := deadline - time.thread_time()) > 0:
        before = last
        with suppress(TimeoutError):
            for found in pattern.finditer(text, last[1], concurrent=is_stuck, timeout=left if is_stuck else 0.05):
                if found.span() != last:  # A slice finds again the empty match at which the last one ended.
                    last = found.span()
                    yield found
                    if is_stuck:
                        break
            else:
                return
        is_stuck = last == before
    raise TagError("the search took more than a second; simplify the regular expression, or use a script")


def _invalid_pattern(source: str, error: BaseException) -> TagError:
    return TagError(f"'{excerpt(source)}' is not a regular expression ({error}); escape signs with \\")
