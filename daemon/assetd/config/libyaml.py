"""libyaml's parser, for large documents. It is far quicker than ruamel.yaml's, but its syntax is that of YAML 1.1."""

import re
from collections.abc import Iterator
from typing import Any

from yaml import DocumentStartEvent, ScalarEvent, YAMLError
from yaml.cyaml import CParser

_OLD_LINE_BREAK = re.compile("[\x85\u2028\u2029\ufeff]")
_ANCHOR_CUT_SHORT = re.compile(r"[&*][\w-]++[?:%@`]")
_PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:[a-z]+")


class NeedsFullParser(Exception):
    """The text is wrong, or holds something that YAML 1.2 may read differently. ruamel.yaml must decide."""


def events(text: str) -> Iterator[Any]:
    """The parser's events for a text. Raises NeedsFullParser where ruamel.yaml might read the text differently."""
    if _OLD_LINE_BREAK.search(text):
        raise NeedsFullParser
    parser, odd_anchors = CParser(text), _ANCHOR_CUT_SHORT.search(text)
    try:
        while event := parser.get_event():
            tag = getattr(event, "tag", None)
            if (
                (tag and not _PLAIN_TAG.fullmatch(tag))
                or (odd_anchors and getattr(event, "anchor", None))
                or (isinstance(event, ScalarEvent) and not event.style and "\t" in event.value)
                or (isinstance(event, DocumentStartEvent) and event.version)
            ):
                raise NeedsFullParser
            yield event
    except YAMLError:
        raise NeedsFullParser from None
