"""Puts values into the text around them, each escaped for the spot where it stands.

The author's text is scanned with a hole for each value, which tells the spot. Then the finished text is scanned, and
every character of the author's must stand in the same kind of spot as before. That catches a value which is harmless
alone, but joins its neighbours into a comment sign, a string prefix or the last line of a heredoc.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from itertools import repeat
from typing import cast

from ..errors import Problem
from ..rendering import Origin, Printed
from ..values import check_size
from . import json, python, shell, sql, url, xml
from .spots import HOLE, RAW, Site, Spans, Spot

Scanner = Callable[[str], Spans]
Output = Sequence[str | Printed]


class Place(Enum):
    """The language of the text that a template makes."""

    TEXT = "text"
    SHELL = "shell"
    SQL = "sql"
    PYTHON = "python"
    JSON = "json"
    XML = "xml"
    URL = "url"
    FORM = "form"
    PATH = "path"


_SCANNERS: dict[Place, Scanner] = {
    Place.SHELL: shell.scan,
    Place.SQL: sql.scan,
    Place.PYTHON: python.scan,
    Place.JSON: json.scan,
    Place.XML: xml.scan,
    Place.URL: url.scan,
    Place.FORM: url.scan_form,
    Place.PATH: url.scan_path,
}
_NEIGHBOURHOOD = 128


def assemble(output: Output, place: Place) -> str:
    if place is Place.TEXT:
        return "".join(cast("Sequence[str]", output))
    scan = _SCANNERS[place]
    output = _with_bare_secrets_as_text(_with_authors_values_as_text(output, place), scan)
    outline = _outline(output)
    values = [piece for piece in output if isinstance(piece, Printed)]
    if not values:
        return outline
    marks, spots = _survey(outline, scan)
    between = outline.split(HOLE)
    written = _write(values, spots, outline, between)
    text = between[0] + "".join(value + rest for value, rest in zip(written, between[1:], strict=True))
    if (index := _first_disturbance(marks, _survey(text, scan)[0], between, written)) is not None:
        raise Problem(
            f"the value would change how the text around it is read; set it apart from that text, or {RAW}"
        ).at(values[index].tag)
    return text


def spot_after(outline: str, place: Place) -> Spot:
    return _survey(outline + HOLE, _SCANNERS[place])[1][-1]


def _outline(output: Output) -> str:
    return "".join(piece if isinstance(piece, str) else HOLE for piece in output)


def _with_authors_values_as_text(output: Output, place: Place) -> Output:
    """The author's own booleans, lists and maps are never escaped, but Python code needs them in its own spelling."""
    if not any(isinstance(piece, Printed) and piece.origin is Origin.AUTHOR for piece in output):
        return output
    in_code = python.holes_in_code(_outline(output)) if place is Place.PYTHON else repeat(False)

    def written(piece: Printed, is_code: bool) -> str | Printed:
        if piece.origin is not Origin.AUTHOR:
            return piece
        return python.from_json(piece.text) if is_code else piece.text

    return [piece if isinstance(piece, str) else written(piece, next(in_code)) for piece in output]


def _with_bare_secrets_as_text(output: Output, scan: Scanner) -> Output:
    if not any(isinstance(piece, Printed) and piece.origin is Origin.SECRET for piece in output):
        return output
    spots = iter(_survey(_outline(output), scan)[1])
    return [
        piece if isinstance(piece, str) or next(spots).quoted or piece.origin is Origin.DATA else piece.text
        for piece in output
    ]


def _survey(text: str, scan: Scanner) -> tuple[str, list[Spot]]:
    """The mark of each character, and the spot of each hole."""
    marks: list[str] = []
    spots: list[Spot] = []
    start = 0
    for end, spot in scan(text):
        marks.append(spot.mark * (end - start))
        spots += [spot] * text.count(HOLE, start, end)
        start = end
    return "".join(marks), spots


def _write(values: list[Printed], spots: list[Spot], outline: str, between: list[str]) -> list[str]:
    written, before, position, size = [], "", 0, len(outline)
    for printed, spot, preceding in zip(values, spots, between[:-1], strict=True):
        position += len(preceding) + 1
        before = (before + preceding)[-_NEIGHBOURHOOD:]
        try:
            text = spot.write(Site(printed.value, printed.text, before, outline[position : position + _NEIGHBOURHOOD]))
            size += len(text)
            check_size(size)
        except Problem as problem:
            raise problem.at(printed.tag) from None
        written.append(text)
        before += text[-_NEIGHBOURHOOD:]
    return written


def _first_disturbance(expected: str, found: str, between: list[str], written: list[str]) -> int | None:
    """The index of the value next to the first of the author's text that is now read differently."""
    old = new = 0
    for index, (authored, value) in enumerate(zip(between, [*written, ""], strict=True)):
        if expected[old : old + len(authored)] != found[new : new + len(authored)]:
            return max(index - 1, 0)
        old += len(authored) + 1
        new += len(authored) + len(value)
    return None
