"""Joins a template's text and its values, and escapes each value for the lexical context in which it stands.

1. Scan the skeleton, which is the author's text with a placeholder for each value. That gives each value's context.
2. Escape each value for its context, and insert it.
3. Scan the finished text, and check that every character of the author's is in the same kind of context as before.

The last step catches a value that is harmless alone, but joins its neighbours into a comment sign, a string prefix or
the last line of a heredoc. Values in sealed contexts need no such check.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from itertools import repeat
from typing import cast

from ..errors import TagError
from ..rendering import Origin, PrintedValue
from ..values import check_size
from . import addresses, json, python, shell, sql, url, xml
from .contexts import PLACEHOLDER, RAW_HINT, Insertion, LexicalContext, Regions

Scanner = Callable[[str], Regions]
Output = Sequence[str | PrintedValue]


class Place(Enum):
    """The language of the text that a template makes."""

    TEXT = "text"
    SHELL = "shell"
    SQL = "sql"
    SQLITE = "sqlite"
    PYTHON = "python"
    JSON = "json"
    XML = "xml"
    URL = "url"
    FORM = "form"
    PATH = "path"
    HTML = "html"
    ADDRESSES = "addresses"


_SCANNERS: dict[Place, Scanner] = {
    Place.SHELL: shell.scan,
    Place.SQL: sql.scan,
    Place.SQLITE: sql.scan_sqlite,
    Place.PYTHON: python.scan,
    Place.JSON: json.scan,
    Place.XML: xml.scan,
    Place.URL: url.scan,
    Place.FORM: url.scan_form,
    Place.PATH: url.scan_path,
    Place.HTML: xml.scan_html,
    Place.ADDRESSES: addresses.scan,
}
_SURROUNDING_LENGTH = 128
_SHORT = 2000


def assemble(output: Output, place: Place) -> str:
    if place is Place.TEXT:
        return "".join(cast("Sequence[str]", output))
    scan = _SCANNERS[place]
    values = [piece for piece in output if isinstance(piece, PrintedValue)]
    if any(value.origin is not Origin.DATA for value in values):
        output = _inline_unquoted_secrets(_inline_author_values(output, place), scan)
        values = [piece for piece in output if isinstance(piece, PrintedValue)]
    skeleton = _skeleton(output)
    if not values:
        return skeleton
    kinds, contexts = (_classify_short if len(skeleton) < _SHORT else _classify)(skeleton, scan)
    between = skeleton.split(PLACEHOLDER)
    written = _escape_all(values, contexts, skeleton, between)
    text = between[0] + "".join(value + rest for value, rest in zip(written, between[1:], strict=True))
    if all(context.sealed for context in contexts):
        return text
    if (index := _first_misread(kinds, _classify(text, scan)[0], between, written)) is not None:
        raise TagError(
            f"the value would change how the text around it is read; set it apart from that text, or {RAW_HINT}"
        ).at(values[index].tag)
    return text


def context_after(skeleton: str, place: Place) -> LexicalContext:
    """The context in which a value would stand if it followed this text."""
    return _classify(skeleton + PLACEHOLDER, _SCANNERS[place])[1][-1]


def _skeleton(output: Output) -> str:
    return "".join([piece if isinstance(piece, str) else PLACEHOLDER for piece in output])


def _inline_author_values(output: Output, place: Place) -> Output:
    """Turns the author's own booleans, lists and maps into text, which is never escaped.

    They are written as JSON, except in Python code, which needs them in its own spelling.
    """
    if not any(isinstance(piece, PrintedValue) and piece.origin is Origin.AUTHOR for piece in output):
        return output
    in_code = python.placeholders_in_code(_skeleton(output)) if place is Place.PYTHON else repeat(False)

    def written(piece: PrintedValue, is_code: bool) -> str | PrintedValue:
        if piece.origin is not Origin.AUTHOR:
            return piece
        return python.from_json(piece.text) if is_code else piece.text

    return [piece if isinstance(piece, str) else written(piece, next(in_code)) for piece in output]


def _inline_unquoted_secrets(output: Output, scan: Scanner) -> Output:
    """Turns each secret that stands outside quotes into text, which is trusted like the author's and not escaped."""
    if not any(isinstance(piece, PrintedValue) and piece.origin is Origin.SECRET for piece in output):
        return output
    contexts = iter(_classify(_skeleton(output), scan)[1])
    return [
        piece if isinstance(piece, str) or next(contexts).quoted or piece.origin is Origin.DATA else piece.text
        for piece in output
    ]


def _classify(text: str, scan: Scanner) -> tuple[str, list[LexicalContext]]:
    """The kind of context of each character, as one string, and the context of each placeholder."""
    kinds: list[str] = []
    contexts: list[LexicalContext] = []
    start = 0
    for end, context in scan(text):
        kinds.append(context.kind * (end - start))
        contexts += [context] * text.count(PLACEHOLDER, start, end)
        start = end
    return "".join(kinds), contexts


_classify_short = lru_cache(maxsize=256)(_classify)
"""A template has the same skeleton at most of its renderings."""


def _escape_all(
    values: list[PrintedValue], contexts: list[LexicalContext], skeleton: str, between: list[str]
) -> list[str]:
    written, before, position, size = [], "", 0, len(skeleton)
    for printed, context, preceding in zip(values, contexts, between[:-1], strict=True):
        position += len(preceding) + 1
        before = (before + preceding)[-_SURROUNDING_LENGTH:]
        after = skeleton[position : position + _SURROUNDING_LENGTH]
        try:
            text = context.escape(Insertion(printed.value, printed.text, before, after))
            size += len(text)
            check_size(size)
        except TagError as error:
            raise error.at(printed.tag) from None
        written.append(text)
        before += text[-_SURROUNDING_LENGTH:]
    return written


def _first_misread(expected: str, found: str, between: list[str], written: list[str]) -> int | None:
    """The index of the value next to the first of the author's text that is now read differently."""
    old = new = 0
    for index, (authored, value) in enumerate(zip(between, [*written, ""], strict=True)):
        if expected[old : old + len(authored)] != found[new : new + len(authored)]:
            return max(index - 1, 0)
        old += len(authored) + 1
        new += len(authored) + len(value)
    return None
