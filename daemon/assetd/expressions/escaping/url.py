"""URLs, form bodies, and paths of files."""

import re
from urllib.parse import quote

from ..errors import Problem
from .spots import HOLE, RAW, Site, Spans, Spot


def _encoded(site: Site) -> str:
    if re.search(r"%[0-9a-fA-F]?\Z", site.before[-2:]):
        raise Problem(f"the % before the value would change its meaning; write it as %25, or {RAW}")
    return quote(site.text, safe="")


def _refuse_dots(site: Site) -> None:
    segment = site.before.rpartition("/")[2] + site.text + re.split(r"[/?#]", site.after, maxsplit=1)[0]
    if segment.rstrip() in (".", ".."):
        raise Problem(f"the value would make . or .. a part of the path; change the data, or {RAW}")


def _in_path(site: Site) -> str:
    _refuse_dots(site)  # Clients resolve a segment of dots even when it is percent-encoded.
    return _encoded(site)


def _in_file_name(site: Site) -> str:
    _refuse_dots(site)
    if re.search(r"[/:?~]", site.text):
        raise Problem(f"in the path of a file, a value may not hold / : ? or ~; print the name alone, or {RAW}")
    return site.text


_START = Spot(" ", lambda site: site.text)
_PATH = Spot(" ", _in_path)
_QUERY = Spot(" ", _encoded)
_FILE_NAME = Spot(" ", _in_file_name)


def scan(text: str) -> Spans:
    if text.lstrip().startswith(HOLE):
        yield text.index(HOLE) + 1, _START
    if query := re.search(r"[?#]", text):
        yield query.start(), _PATH
    yield len(text), _QUERY if query else _PATH


def scan_form(text: str) -> Spans:
    yield len(text), _QUERY


def scan_path(text: str) -> Spans:
    if text.startswith(HOLE):
        yield 1, _START
    yield len(text), _FILE_NAME
