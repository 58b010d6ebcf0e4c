"""Reads large JSON a piece at a time. Parsed at once, it would hold up the event loop and take many times its size."""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from anyio.lowlevel import checkpoint

from assetd.model.limits import MIB
from assetd.model.values import NotJson, loads

PIECE = MIB // 2
_DEEPEST = 1024

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NESTED = _STRING
for _ in range(12):
    _NESTED = rb'%s|[\[{](?:[^"\[\]{}]++|%s)*+[\]}]' % (_STRING, _NESTED)
# These patterns find where values end, and check little else. They stop at a value that is nested deeper than _NESTED
# reaches, or that goes past the window, which is the one piece that is searched at a time.
_MEMBERS = re.compile(rb'(?:(?:[^"\[\]{},]++|%s)*+,)*+' % _NESTED, re.DOTALL)
_WITHIN_MEMBER = re.compile(rb'(?:[^"\[\]{},]++|%s)*+' % _NESTED, re.DOTALL)
_WITHIN_BRACKETS = re.compile(rb'(?:[^"\[\]{}]++|%s)*+' % _NESTED, re.DOTALL)
_WITHIN_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_KEY = re.compile(rb"[ \t\r\n]*+(%s)[ \t\r\n]*+:" % _STRING, re.DOTALL)
_BLANK = re.compile(rb"[ \t\r\n]*+")

Keys = tuple[str, ...]
Trim = Callable[[Keys, Any], None]
"""Removes what is not needed from a part of a value. It is told the keys that lead there."""


class Span(NamedTuple):
    """A stretch of a body: one value, or a run of members of an array or an object."""

    data: bytes
    start: int
    end: int

    @classmethod
    def of(cls, data: bytes) -> "Span":
        return cls(data, len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0, len(data))

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def opening(self) -> bytes:
        """The first byte that is not white space, or nothing if the span is blank."""
        first = self._end_of_match(_BLANK, self.start, self.end)
        return self.data[first : min(first + 1, self.end)]

    def least_size(self) -> int:
        """An estimate of its size without white space and escapes, which errs on the low side."""
        spaces = sum(self.data.count(blank, self.start, self.end) for blank in b" \t\r\n")
        return self.size - spaces - 5 * self.data.count(b"\\u", self.start, self.end)

    def parse(self, brackets: bytes = b"") -> Any:
        """Parses the span at once. For a run of members, `brackets` gives the pair to put around it."""
        text = b"".join((brackets[:1], memoryview(self.data)[self.start : self.end], brackets[1:]))
        try:
            return loads(text, keep_bad_values=True)
        except NotJson as error:
            raise NotJson(self.data, self.start + error.offset - len(brackets[:1]), error.cause) from None

    async def read(self, trim: Trim | None = None, keys: Keys = (), depth: int = 0) -> Any:
        """Parses the span a piece at a time, passes each piece to `trim`, and returns the whole value."""
        if self.size <= 4 * PIECE or self.opening not in (b"[", b"{") or depth == 8:
            return await _trimmed(self.parse(), trim, keys)
        is_array = self.opening == b"["
        whole: Any = [] if is_array else {}
        async for run in self.runs():
            if run.size <= PIECE:
                part = await _trimmed(run.parse(b"[]" if is_array else b"{}"), trim, keys)
            elif is_array:
                part = [await run.read(trim, keys, depth + 1)]
            elif found := _KEY.match(self.data, run.start, run.end):
                key = Span(self.data, *found.span(1)).parse()
                if part := await _trimmed({key: None}, trim, keys):
                    part[key] = await run._replace(start=found.end()).read(trim, (*keys, key), depth + 1)
            else:
                raise NotJson(self.data, run.start, "expected a key and a colon")
            whole.extend(part) if is_array else whole.update(part)
        return whole

    async def runs(self) -> AsyncIterator["Span"]:
        """The members of an array or an object, in runs. A run that is larger than a piece is a single member."""
        closing = b"]" if self.opening == b"[" else b"}"
        first = start = position = self._end_of_match(_BLANK, self.start, self.end) + 1
        while True:
            end = self._end_of_match(_MEMBERS, position) - 1
            if end < position:
                end = await self._end_of_member(position)
            delimiter = self.data[end : end + 1]
            if delimiter not in (b",", closing):
                raise NotJson(self.data, end, f"expected a comma or {closing.decode()}")
            if not Span(self.data, position, end).opening and (position, delimiter) != (first, closing):
                raise NotJson(self.data, end, "expected a value")
            if end - start > PIECE and start < position:
                yield Span(self.data, start, position - 1)
                start = position
            await checkpoint()
            position = end + 1
            if delimiter == closing:
                break
        if (last := Span(self.data, start, end)).opening:
            yield last
        if (rest := self._end_of_match(_BLANK, position, self.end)) < self.end:
            raise NotJson(self.data, rest, "unexpected content after the value")

    async def _end_of_member(self, position: int) -> int:
        """Where the comma or the bracket after a member stands."""
        depth, in_string, steps = 0, False, 0
        while True:
            before = position
            pattern = _WITHIN_STRING if in_string else _WITHIN_BRACKETS if depth else _WITHIN_MEMBER
            position = self._end_of_match(pattern, position)
            delimiter = self.data[position : position + 1]
            if position == self.end or (delimiter == b"\\" and position + 1 == self.end):
                raise NotJson(self.data, self.end, "unexpected end of data")
            if delimiter == b'"':
                in_string, position = not in_string, position + 1
            elif not in_string and not depth and delimiter in b",]}":
                return position
            elif not in_string and delimiter in b"[]{}":
                depth, position = depth + (1 if delimiter in b"[{" else -1), position + 1
                if depth > _DEEPEST:
                    raise NotJson(self.data, position, "it is nested too deep")
            # A step that opens something may have looked through a whole window first.
            if (steps := steps + 1) % 16 == 0 or position - before > PIECE // 2:
                await checkpoint()

    def _end_of_match(self, pattern: re.Pattern[bytes], position: int, end: int | None = None) -> int:
        """Where the pattern's match ends. It looks no further than `end`, or else than one piece."""
        found = pattern.match(self.data, position, min(position + PIECE, self.end) if end is None else end)
        assert found
        return found.end()


async def _trimmed(part: Any, trim: Trim | None, keys: Keys) -> Any:
    if trim:
        await asyncio.to_thread(trim, keys, part)
    return part
