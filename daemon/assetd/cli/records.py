"""Splits JSON Lines, JSON or YAML into records, each with the line that it starts on."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

from assetd.model import documents
from assetd.model.errors import BadInput, TooLarge
from assetd.model.problems import Invalid
from assetd.model.values import dumps, loads


class Record(NamedTuple):
    source: str
    line: int
    value: Any
    """Or the BadInput that says why there is none."""
    size: int = 0
    document: documents.Document | None = None

    def explain(self, error: Exception) -> list[str]:
        if self.document and isinstance(error, Invalid):
            return [self.document.locate(problem) for problem in error.problems]
        return [f"{self.source}:{self.line}: {error}"]


def read_records(stream: BinaryIO, source: str, longest_line: int, largest_document: int) -> Iterator[Record]:
    """JSON Lines are read one at a time. Any other form is one document, held in memory."""
    lines = _lines(stream, largest_document)
    head: list[bytes] = []
    for line in lines:
        head.append(line if head else line.removeprefix(codecs.BOM_UTF8))
        if _is_object(head[-1]) or sum(1 for seen in head[-50:] if seen.strip()) >= 20 or len(line) > longest_line:
            break
    if head and (head[0][:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput(f"{source}:1: is UTF-16. Save it as UTF-8")
    filled = [line for line in head if line.strip()]
    if filled and _is_json_lines(filled):
        for number, line in enumerate(chain(head, lines), 1):
            if line.strip() and not line.startswith(b"#"):
                yield _json_line(line, source, number, largest_document)
        return
    data = io.BytesIO()
    for line in chain(head, lines):
        if data.write(line) and data.tell() > largest_document:
            raise TooLarge(f"{source}: is larger than limits.httpBodySize ({largest_document} bytes). Use JSON Lines")
    yield from _document(data.getvalue(), source, largest_document)


def _lines(stream: BinaryIO, longest: int) -> Iterator[bytes]:
    """A line past `longest` is cut just after that."""
    while line := stream.readline(longest + 1):
        rest = line
        while len(rest) > longest and not rest.endswith(b"\n"):
            rest = stream.readline(longest + 1)
        yield line


def _is_object(line: bytes) -> bool:
    try:
        return line.lstrip().startswith(b"{") and isinstance(loads(line), dict)
    except BadInput:
        return False


def _is_json_lines(filled: list[bytes]) -> bool:
    """Wrong lines may come before the first whole object, but no start of an array, of indented JSON or of YAML."""
    first, *_ = [line.strip() for line in filled if not line.startswith(b"#")] or [b""]
    if len(filled) == 1:
        return first.startswith(b'{"') and (first.endswith(b"}") or len(first) > 4096)
    opens_a_document = first in (b"{", b"---") or first.startswith((b"[", b"- ")) or filled[-1][:1].isspace()
    return _is_object(filled[-1]) and not opens_a_document


def _json_line(line: bytes, source: str, number: int, longest: int) -> Record:
    try:
        return Record(source, number, loads(line) if len(line) <= longest else None, len(line.strip()))
    except BadInput as error:
        return Record(source, number, error)


def _document(data: bytes, source: str, limit: int) -> Iterator[Record]:
    if data.lstrip().startswith((b"[", b"{")):
        try:
            yield from _json_values(data.decode(), source)
            return
        except ValueError:
            pass  # It may be YAML's flow style. If not, YAML's message names the line.
    for document in (
        one for whole in documents.parse(data, source, limit, "limits.httpBodySize") for one in whole.split()
    ):
        yield Record(source, document.lines[()], document.value, len(dumps(document.value)), document)


def _json_values(text: str, source: str) -> list[Record]:
    """Objects one after another, as jq prints them, or in an array."""
    records, line, position = [], 1, 0
    while (start := _BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise ValueError("nested too deep") from None
        records.append(Record(source, line, value, position - start))
        line += text.count("\n", start, position)
    if text.lstrip().startswith("[") != text.rstrip().endswith("]"):
        raise ValueError("the array is not closed")
    return records


_BETWEEN = re.compile(r"[\s\[\],]*")
_DECODER = json.JSONDecoder()
