"""What goes wrong in a template, and how it is told."""

from collections.abc import Iterable
from difflib import get_close_matches


class ExpressionError(ValueError):
    """A bad template, or data that it cannot take. The message names the expression, the cause and the remedy."""


class Problem(Exception):
    """A cause and its remedy, on the way up to the tag that can name the expression.

    It is not an ExpressionError, so one that a host function raises is never caught by `??` or named twice.
    """

    def at(self, tag: str) -> ExpressionError:
        return ExpressionError(f"{excerpt(tag, 200)}: {self}")


class Undefined(Problem):
    """A missing name or key, which `??`, `???`, `default` and `is defined` recover from."""


def excerpt(text: str, limit: int = 60) -> str:
    line = " ".join(text[: limit * 4].split())
    shown = "".join(character if character.isprintable() else "?" for character in line[:limit])
    return shown + "…" if len(line) > limit or len(text) > limit * 4 else shown


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> Problem:
    names = sorted(known)
    close = get_close_matches(name[:60], names, n=1)
    remedy = f"did you mean '{close[0]}'?" if close else f"use one of {', '.join(names)}{hint}"
    return Problem(f"unknown {kind} '{excerpt(name)}'; {remedy}")
