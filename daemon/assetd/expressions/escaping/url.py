"""Escapes values in URLs, form bodies and the paths of files."""

import re
from urllib.parse import unquote

from ..errors import TagError
from ..values import in_url
from .contexts import PLACEHOLDER, RAW_HINT, Insertion, LexicalContext, Regions


def _encoded(insertion: Insertion) -> str:
    if re.search(r"%[0-9a-fA-F]?\Z", insertion.before[-2:]):
        raise TagError(f"the % before the value would change its meaning; write it as %25, or {RAW_HINT}")
    return in_url(insertion.text)


def _refuse_dots(insertion: Insertion, text: str) -> None:
    segment = insertion.before.rpartition("/")[2] + text + re.split(r"[/?#]", insertion.after, maxsplit=1)[0]
    if segment.rstrip() in (".", ".."):
        raise TagError(f"the value would make . or .. a part of the path; change the data, or {RAW_HINT}")


def _in_path(insertion: Insertion) -> str:
    encoded = _encoded(insertion)
    _refuse_dots(insertion, unquote(encoded))  # Clients resolve a segment of dots even when it is percent-encoded.
    return encoded


def _in_file_name(insertion: Insertion) -> str:
    _refuse_dots(insertion, insertion.text)
    if re.search(r"[/:?~]", insertion.text):
        raise TagError(f"in the path of a file, a value may not hold / : ? or ~; print the name alone, or {RAW_HINT}")
    return insertion.text


_START = LexicalContext(" ", lambda insertion: insertion.text)
_PATH = LexicalContext(" ", _in_path)
_QUERY = LexicalContext(" ", _encoded)
_FILE_NAME = LexicalContext(" ", _in_file_name)


def scan(text: str) -> Regions:
    if text.lstrip().startswith(PLACEHOLDER):
        yield text.index(PLACEHOLDER) + 1, _START
    if query := re.search(r"[?#]", text):
        yield query.start(), _PATH
    yield len(text), _QUERY if query else _PATH


def scan_form(text: str) -> Regions:
    yield len(text), _QUERY


def scan_path(text: str) -> Regions:
    if text.startswith(PLACEHOLDER):
        yield 1, _START
    yield len(text), _FILE_NAME
