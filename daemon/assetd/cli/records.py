"""Splits JSON Lines, JSON or YAML into records, each with the line that it starts on."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from assetd.model.errors import BadInput, TooLarge
from assetd.model.values import dumps, loads

if TYPE_CHECKING:  # JSON Lines do without its slow imports.
    from assetd.config.documents import Document

_OPENS_DOCUMENT = re.compile(rb"\s*(\[\s*(\{|$)|\{\s*$|---)")
_OPENS_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_NEXT_VALUE = re.compile(r"[^\s,]")


class Record(NamedTuple):
    source: str
    line: int
    value: Any
    """Or the BadInput that says why there is none."""
    size: int = 0
    document: "Document | None" = None

    def locate(self, mistakes: list[Any]) -> list[str]:
        """A line for each mistake, with its own place. Only a record in YAML knows those."""
        if not self.document:
            return []
        from assetd.model.problems import Problem

        return [self.document.locate(Problem(tuple(one["path"]), one["message"])) for one in mistakes]


def read_records(stream: BinaryIO, source: str, longest_line: int, largest_document: int) -> Iterator[Record]:
    """An object alone on an unindented line makes the input JSON Lines, which are then read as they come.

    Input that has none, or that opens as a document does, is one document: held in memory, and parsed whole or not at
    all. A JSON line past `longest_line` is not parsed: its record has only a size, for the caller to refuse.
    """
    lines = _lines(stream, max(longest_line, largest_document))
    held: list[bytes] = []
    size, is_document = 0, None
    for line in lines:
        held.append(line)
        if is_document is None and not _is_filler(line):
            is_document = bool(_OPENS_DOCUMENT.match(line))
        if not is_document and line.startswith(b"{") and (len(line) > longest_line or _is_json(line)):
            yield from _json_lines(chain(held, lines), source, longest_line)
            return
        if (size := size + len(line)) > largest_document:
            raise TooLarge(f"{source}: is larger than limits.httpBodySize ({largest_document} bytes). Use JSON Lines")
    data = b"".join(held)
    yield from _json(data, source) if _OPENS_JSON.match(data) else _yaml(data, source, largest_document)


def _lines(stream: BinaryIO, longest: int) -> Iterator[bytes]:
    """A line past `longest` is cut just after that. Files that were joined each bring their own BOM."""
    most = longest + len(codecs.BOM_UTF8) + 1
    while line := stream.readline(most):
        rest = line
        while len(rest) == most and not rest.endswith(b"\n"):
            rest = stream.readline(most)
        yield line.removeprefix(codecs.BOM_UTF8)


def _is_filler(line: bytes) -> bool:
    return line.lstrip()[:1] in (b"", b"#")


def _is_json(line: bytes) -> bool:
    try:
        loads(line, keep_bad_values=True)
    except BadInput:
        return False
    return True


def _json_lines(lines: Iterable[bytes], source: str, longest: int) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not _is_filler(line):
            text = line.rstrip()
            try:
                value = loads(text, keep_bad_values=True) if len(text) <= longest else None
            except BadInput as error:
                value = error
            yield Record(source, number, value, len(text))


def _json(data: bytes, source: str) -> list[Record]:
    """Objects or arrays of them, one after another, as jq prints them."""
    from assetd.config import documents

    text = documents.decode(data, source)
    records, line, counted = [], 1, 0
    try:
        for start, end, value in _values(text, 0, len(text)):
            for item_start, item_end, item in (
                _values(text, start + 1, end - 1) if isinstance(value, list) else [(start, end, value)]
            ):
                line, counted = line + text.count("\n", counted, item_start), item_start
                records.append(Record(source, line, item, len(text[item_start:item_end].encode())))
    except json.JSONDecodeError as error:
        return [Record(source, error.lineno, BadInput(f"not valid JSON at column {error.colno}: {error.msg}"))]
    except (ValueError, RecursionError):
        return [Record(source, line, BadInput("the JSON holds a number too long, or nesting too deep, to read"))]
    return records


def _values(text: str, position: int, end: int) -> Iterator[tuple[int, int, Any]]:
    decoder = json.JSONDecoder()
    while found := _NEXT_VALUE.search(text, position, end):
        value, position = decoder.raw_decode(text, found.start())
        yield found.start(), position, value


def _yaml(data: bytes, source: str, limit: int) -> Iterator[Record]:
    from assetd.config import documents

    for whole in documents.parse(data, source, limit, "limits.httpBodySize"):
        for document in whole.split():
            yield Record(source, document.lines[()], document.value, len(dumps(document.value)), document)
