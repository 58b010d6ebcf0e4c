"""JSON bodies."""

import re

from ..values import Json, to_json
from .spots import ESCAPED, Site, Spans, Spot


def literal(site: Site) -> str:
    return site.text if isinstance(site.value, Json) else to_json(site.value)


_BARE = Spot(" ", literal)
_STRING = Spot('"', lambda site: to_json(site.text)[1:-1], quoted=True)
_IN_STRING = re.compile(r'(?P<escaped>\\(?:u[0-9a-fA-F]{0,3})?\0)|\\.|"', re.DOTALL)


def scan(text: str) -> Spans:
    position = 0
    while (quote := text.find('"', position)) >= 0:
        yield quote + 1, _BARE
        for token in _IN_STRING.finditer(text, quote + 1):
            if token[0] == '"':
                yield token.start(), _STRING
                position = token.end()
                break
            if token["escaped"]:
                yield token.start(), _STRING
                yield token.end(), ESCAPED
        else:
            yield len(text), _STRING
            return
    yield len(text), _BARE
