"""URLs."""

import re
from urllib.parse import quote

from ..errors import Problem
from .spots import HOLE, RAW, Site, Spans, Spot


def _encoded(site: Site) -> str:
    if re.search(r"%[0-9a-fA-F]?\Z", site.before[-2:]):
        raise Problem(f"the % before the value would change its meaning; write it as %25, or {RAW}")
    return quote(site.text, safe="")


def _in_path(site: Site) -> str:
    # Clients resolve a segment of dots even when it is percent-encoded.
    segment = site.before.rpartition("/")[2] + site.text + re.split(r"[/?#]", site.after, maxsplit=1)[0]
    if segment.rstrip() in (".", ".."):
        raise Problem(f"the value would make . or .. a part of the path; move it to the query, or {RAW}")
    return _encoded(site)


_START = Spot(" ", lambda site: site.text)
_PATH = Spot(" ", _in_path)
_QUERY = Spot(" ", _encoded)


def scan(text: str) -> Spans:
    if text.lstrip().startswith(HOLE):
        yield text.index(HOLE) + 1, _START
    if query := re.search(r"[?#]", text):
        yield query.start(), _PATH
    yield len(text), _QUERY if query else _PATH
