"""What a scanner finds: the kinds of spot where a value can stand, each with its way of writing one."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import Problem

HOLE = "\0"
"""Stands for a value in the text that is scanned. No template and no value may hold it."""
RAW = "end the expression with | raw if you trust the data"


class Site(NamedTuple):
    """A value and its neighbours: the end of the finished text before it, and the start of the text after it."""

    value: Any
    text: str
    before: str
    after: str


@dataclass(frozen=True, slots=True)
class Spot:
    mark: str
    """One character. Spots that the language reads in the same way share it."""
    write: Callable[[Site], str]
    quoted: bool = False


Spans = Iterator[tuple[int, Spot]]
"""The end of each stretch of the text, with its spot. Quotes and other delimiters count as outside."""

_HARMLESS = re.compile(r"[\w.:/@+-]*")


def unsure(mark: str, where: str, remedy: str, *, quoted: bool = False) -> Spot:
    def write(site: Site) -> str:
        if not _HARMLESS.fullmatch(site.text):
            raise Problem(
                f"{where}, a value may hold only letters, digits and _ . : / @ + -, and this one holds more; "
                f"{remedy}, or {RAW}"
            )
        return site.text

    return Spot(mark, write, quoted)


def numeric(mark: str, where: str, *, quoted: bool = False) -> Spot:
    def write(site: Site) -> str:
        if not re.fullmatch(r"-?[0-9]+", site.text):
            raise Problem(f"{where}, a value must be a whole number; put it in a variable first, or {RAW}")
        return site.text

    return Spot(mark, write, quoted)


def refused(cause: str, remedy: str, *, quoted: bool = False) -> Spot:
    def write(site: Site) -> str:
        raise Problem(f"{cause}; {remedy}, or {RAW}")

    return Spot("!", write, quoted)


ESCAPED = refused("the backslash before the value would change its meaning", "double the backslash", quoted=True)
