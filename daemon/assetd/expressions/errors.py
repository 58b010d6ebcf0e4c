"""The errors of templates, and helpers that word their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class ExpressionError(ValueError):
    """A bad template, or data that it cannot take. The message names the expression, the cause and the remedy."""


class TagError(Exception):
    """An error with a cause and a remedy, raised by code that does not know which tag it works for.

    The caller that knows the tag turns it into an ExpressionError with `at`. The two are separate classes, so that an
    ExpressionError from a host function is never caught by `??`, and never gets a second tag in its message.
    """

    def at(self, tag: str) -> ExpressionError:
        return ExpressionError(f"{excerpt(tag, 200)}: {self}")


class UndefinedError(TagError):
    """A missing name or key, which `??`, `???`, `default` and `is defined` recover from."""


def excerpt(text: str, limit: int = 60) -> str:
    """The start of a text as one printable line, for a message."""
    line = " ".join(text[: limit * 4].split())
    shown = "".join(character if character.isprintable() else "?" for character in line[:limit])
    return shown + "…" if len(line) > limit or len(text) > limit * 4 else shown


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> TagError:
    names = sorted(known)
    close = get_close_matches(name[:60], names, n=1)
    remedy = f"did you mean '{close[0]}'?" if close else f"use one of {', '.join(names)}{hint}"
    return TagError(f"unknown {kind} '{excerpt(name)}'; {remedy}")
