"""Escapes values in JSON."""

import re

from ..values import Json, to_json
from .contexts import AFTER_BACKSLASH, Insertion, LexicalContext, Regions


def literal(insertion: Insertion) -> str:
    return insertion.text if isinstance(insertion.value, Json) else to_json(insertion.value)


_UNQUOTED = LexicalContext(" ", literal)
_STRING = LexicalContext('"', lambda insertion: to_json(insertion.text)[1:-1], quoted=True, sealed=True)
_IN_STRING = re.compile(r'(?P<escaped>\\(?:u[0-9a-fA-F]{0,3})?\0)|\\.|"', re.DOTALL)


def scan(text: str) -> Regions:
    position = 0
    while (quote := text.find('"', position)) >= 0:
        yield quote + 1, _UNQUOTED
        for token in _IN_STRING.finditer(text, quote + 1):
            if token[0] == '"':
                yield token.start(), _STRING
                position = token.end()
                break
            if token["escaped"]:
                yield token.start(), _STRING
                yield token.end(), AFTER_BACKSLASH
        else:
            yield len(text), _STRING
            return
    yield len(text), _UNQUOTED
