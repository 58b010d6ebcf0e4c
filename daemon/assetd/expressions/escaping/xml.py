"""Escapes values in XML and HTML."""

import re
from dataclasses import replace

from assetd.model.values import CONTROL

from ..errors import TagError
from .contexts import RAW_HINT, Insertion, LexicalContext, Regions, restricted

# A parser would turn a bare tab or line end into another character.
_REFERENCES = {ord(sign): f"&#{ord(sign)};" for sign in "&<>\"'\t\n\r"}
_FOR_A_TERMINAL = re.compile(rf"\x1b\[[0-9;?]*+[a-zA-Z]|{CONTROL.pattern}")


def _escaped(insertion: Insertion) -> str:
    if re.search("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", insertion.text):
        raise TagError(f"the value holds a control character, which XML cannot; remove it with replace, or {RAW_HINT}")
    return insertion.text.translate(_REFERENCES)


def _escaped_for_a_reader(insertion: Insertion) -> str:
    return _FOR_A_TERMINAL.sub("", insertion.text).translate(_REFERENCES)


_TEXT = LexicalContext(" ", _escaped, quoted=True)
_ATTRIBUTE = LexicalContext('"', _escaped, quoted=True)
_TAG = restricted("<", "in an XML tag, outside quotes", "put it in quotes")
_LITERAL = restricted("!", "in an XML comment, declaration or CDATA section", "print it as an element's text")
_IN_HTML = {context: replace(context, escape=_escaped_for_a_reader) for context in (_TEXT, _ATTRIBUTE)}
_QUOTED = re.compile(r""""[^"]*+"?|'[^']*+'?""")
_MARKUP = re.compile(
    rf"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)|<\?.*?(?:\?>|\Z)|<(?:{_QUOTED.pattern}|[^<>])*+>?", re.DOTALL
)


def scan(text: str) -> Regions:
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


def scan_html(text: str) -> Regions:
    """HTML is for people to read, so a value loses its colour codes and control characters, and is not refused."""
    return ((end, _IN_HTML.get(context, context)) for end, context in scan(text))
