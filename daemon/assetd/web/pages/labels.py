"""Shortens names to fit a box of the graph. Widths are in the Latin letters of a monospaced font."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, takewhile
from os.path import commonprefix

from assetd.model.values import printable

_PAST_CYRILLIC = "\u0530"


def width(text: str) -> float:
    return sum(map(_letter_width, text))


def _letter_width(letter: str) -> float:
    """Other scripts and symbols come from other fonts, so they are given ample room."""
    if letter.isascii() or letter == "…":
        return 1
    if unicodedata.combining(letter):
        return 0
    if unicodedata.east_asian_width(letter) in "WF" or unicodedata.category(letter) == "So":
        return 2.1
    return 1 if letter < _PAST_CYRILLIC else 1.4


def _start(text: str, room: float) -> str:
    """As much of the text's start as fits."""
    return text[: len(list(takewhile(lambda used: used <= room, accumulate(map(_letter_width, text)))))]


def fit(text: str, room: float) -> str:
    """The text, with its middle left out if it is too wide, since names mostly differ at their ends."""
    text = printable(text)
    if _start(text, room) == text:
        return text
    return f"{_start(text, room // 3)}…{_start(text[::-1], room - room // 3 - 1)[::-1]}"


def fit_apart(texts: Iterable[str], room: float) -> dict[str, str]:
    """Fits each of the texts. Those that would then read the same show the places where they differ instead."""
    alike = defaultdict(list)
    for text in dict.fromkeys(texts):
        alike[fit(text, room)].append(text)
    return {
        text: _differences(printable(text), map(printable, same), room) if len(same) > 1 else fitted
        for fitted, same in alike.items()
        for text in same
    }


def _differences(text: str, others: Iterable[str], room: float) -> str:
    """The text's start, and what stands around each place at which it parts from another."""
    places = sorted({0, *(len(commonprefix([text, other])) for other in others if other != text)})  # noqa: RUF071
    share = (room - 1) / len(places) - 1
    shown, end = "", 0
    for place in places:
        start = max(end, place - len(_start(text[:place][::-1], share // 3)))
        piece = _start(text[start:], share)
        shown, end = shown + "…" * (start > end) + piece, start + len(piece)
    return shown + "…" * (end < len(text))
