"""Keeps values from adding to a list of mail addresses."""

import re

from ..errors import TagError
from .contexts import PLACEHOLDER, RAW_HINT, Insertion, LexicalContext, Regions


def _in_address(insertion: Insertion) -> str:
    if re.search(r'[;,<>"]', insertion.text):
        raise TagError(
            f'in a part of a list of addresses, a value may not hold ; , < > or "; remove them, or {RAW_HINT}'
        )
    return insertion.text


_WHOLE = LexicalContext(" ", lambda insertion: insertion.text)
_PART = LexicalContext(" ", _in_address)


def scan(text: str) -> Regions:
    yield len(text), _WHOLE if text.strip() == PLACEHOLDER else _PART
