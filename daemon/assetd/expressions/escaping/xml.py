"""XML bodies."""

import re

from ..errors import Problem
from .spots import RAW, Site, Spans, Spot, unsure

# A parser would turn a bare tab or line end into another character.
_REFERENCES = {ord(sign): f"&#{ord(sign)};" for sign in "&<>\"'\t\n\r"}


def _escaped(site: Site) -> str:
    if re.search("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", site.text):
        raise Problem(f"the value holds a control character, which XML cannot; remove it with replace, or {RAW}")
    return site.text.translate(_REFERENCES)


_TEXT = Spot(" ", _escaped, quoted=True)
_ATTRIBUTE = Spot('"', _escaped, quoted=True)
_TAG = unsure("<", "in an XML tag, outside quotes", "put it in quotes")
_LITERAL = unsure("!", "in an XML comment, declaration or CDATA section", "print it as an element's text")
_QUOTED = re.compile(r""""[^"]*+"?|'[^']*+'?""")
_MARKUP = re.compile(
    rf"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)|<\?.*?(?:\?>|\Z)|<(?:{_QUOTED.pattern}|[^<>])*+>?", re.DOTALL
)


def scan(text: str) -> Spans:
    for markup in _MARKUP.finditer(text):
        yield markup.start(), _TEXT
        if markup[0].startswith(("<!", "<?")):
            yield markup.end(), _LITERAL
            continue
        for quoted in _QUOTED.finditer(text, markup.start(), markup.end()):
            yield quoted.start(), _TAG
            yield quoted.end(), _ATTRIBUTE
        yield markup.end(), _TAG
    yield len(text), _TEXT
