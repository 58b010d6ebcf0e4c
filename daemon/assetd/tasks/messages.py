"""Finds the `::{…}::` messages in a line that a process printed, and reads their JSON."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from assetd.model.errors import BadInput
from assetd.model.values import Json, integer

# Inside a line, `::{` is also Rust's and C++'s, and after a quote it is source code that a traceback shows.
_START = re.compile(r"""\A::\{|(?<!['"`])::\{\s*+(?:"|'?(?:assets|outputs|logs|metrics)'?\s*:(?!:))""")
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_WHOLE = re.compile(rf'::\{{(?:{_STRING}|[^"}}]++|\}}(?!::))*+\}}::', re.DOTALL)
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|[][{{}}]", re.DOTALL)
_DEEPEST = 220
"""Deeper than any limit allows, and shallow enough to read."""


class Part(NamedTuple):
    text: str
    is_message: bool


def parts(line: str) -> Iterator[Part]:
    """The messages of a line, and the text around them. A message with no end takes the rest of the line."""
    position = 0
    while start := _START.search(line, position):
        whole = _WHOLE.match(line, start.start())
        yield Part(line[position : start.start()], is_message=False)
        position = whole.end() if whole else len(line)
        yield Part(line[start.start() : position], is_message=True)
    yield Part(line[position:], is_message=False)


def read(message: str) -> Json:
    """The message's JSON. A value that cannot be stored is read too, so that `values.check` can refuse it alone."""
    if not _WHOLE.fullmatch(message):
        raise BadInput("it has an open quote, or does not end with }:: on the same line")
    try:
        content: Json = json.loads(_shallow(message[2:-2]), strict=False, parse_int=integer)
    except json.JSONDecodeError as error:
        raise BadInput(f"not valid JSON at column {error.colno}: {error.msg}") from None
    return content


def _shallow(text: str) -> str:
    """The JSON with null for whatever is nested deeper than `_DEEPEST`."""
    if text.count("[") + text.count("{") <= _DEEPEST:
        return text
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == _DEEPEST + 1:
                kept.append(text[start : token.start()] + "null")
                start = len(text)
        elif token[0] in ("]", "}"):
            depth -= 1
            if depth == _DEEPEST:
                start = token.end()
    return "".join(kept) + text[start:]
