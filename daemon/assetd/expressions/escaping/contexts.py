"""Lexical contexts, such as a string or a comment, and how a value is escaped in each.

A language's module defines its contexts, and has a `scan` function that divides a text into regions of one context.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import TagError

PLACEHOLDER = "\0"
"""The character that stands for a value in a text that is scanned. No template and no value may hold it."""
RAW_HINT = "end the expression with | raw if you trust the data"


class Insertion(NamedTuple):
    """A value that is about to be inserted, with the text on either side of it."""

    value: Any
    text: str
    before: str
    """The end of the finished text before the value."""
    after: str
    """The start of the text after the value, in which later values are still placeholders."""


@dataclass(frozen=True, slots=True)
class LexicalContext:
    """A part of a language that has its own rule for escaping, such as a string in single quotes."""

    kind: str
    """One character that names the context. Contexts that the language reads in the same way share it."""
    escape: Callable[[Insertion], str]
    """Returns the text to insert, or raises TagError if the value cannot safely stand here."""
    quoted: bool = False
    sealed: bool = False
    """Whether no escaped value can change how the text around it is read."""


Regions = Iterator[tuple[int, LexicalContext]]
"""Consecutive regions of a text, each as its end offset and its context. A quote mark is outside what it quotes."""

_SAFE = re.compile(r"[\w.:/@+-]*")


def restricted(kind: str, where: str, remedy: str, *, quoted: bool = False) -> LexicalContext:
    """A context that has no reliable escaping, and so accepts only values made of safe characters."""

    def escape(insertion: Insertion) -> str:
        if not _SAFE.fullmatch(insertion.text):
            raise TagError(
                f"{where}, a value may hold only letters, digits and _ . : / @ + -, and this one holds more; "
                f"{remedy}, or {RAW_HINT}"
            )
        return insertion.text

    return LexicalContext(kind, escape, quoted)


def integer_only(kind: str, where: str, *, quoted: bool = False) -> LexicalContext:
    def escape(insertion: Insertion) -> str:
        if not re.fullmatch(r"-?[0-9]+", insertion.text):
            raise TagError(f"{where}, a value must be a whole number; put it in a variable first, or {RAW_HINT}")
        return insertion.text

    return LexicalContext(kind, escape, quoted)


def refused(cause: str, remedy: str, *, quoted: bool = False) -> LexicalContext:
    """A context that accepts no value."""

    def escape(insertion: Insertion) -> str:
        raise TagError(f"{cause}; {remedy}, or {RAW_HINT}")

    return LexicalContext("!", escape, quoted)


AFTER_BACKSLASH = refused(
    "the backslash before the value would change its meaning", "double the backslash", quoted=True
)
