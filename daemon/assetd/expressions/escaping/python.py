"""Escapes values in Python source, for Python 3.8 and later."""

import re
from collections.abc import Generator, Iterator
from functools import cache

from ..errors import TagError
from . import json
from .contexts import (
    AFTER_BACKSLASH,
    PLACEHOLDER,
    RAW_HINT,
    Insertion,
    LexicalContext,
    Regions,
    integer_only,
    restricted,
)

_WORDS = {"true": "True", "false": "False", "null": "None"}
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|true|false|null')
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), 127)} | {10: "\\n", 92: "\\\\"}
_HIGH_BYTES = {code: f"\\x{code:02x}" for code in range(128, 256)}


def from_json(text: str) -> str:
    """The Python literal of the same value."""
    return _JSON_TOKEN.sub(lambda token: _WORDS.get(token[0], token[0]), text)


def _unquoted(insertion: Insertion) -> str:
    literal = from_json(json.literal(insertion))
    if re.search(r"""[\w'".\\]""", insertion.before[-1:]) or re.match(r"""[\w'"\0]""", insertion.after):
        # A letter before a string literal would be its prefix, and two quotes and a third open a long string.
        if not re.fullmatch(r"[0-9]+", insertion.text):
            raise TagError(f"the value touches a name, a number or a string; set it apart or in quotes, or {RAW_HINT}")
        return insertion.text
    return f"({literal})" if literal[0] == "-" and insertion.after.lstrip().startswith(("**", ".")) else literal


@cache
def _string(prefix: frozenset[str], quote: str) -> LexicalContext:
    def escape(insertion: Insertion) -> str:
        text = insertion.text
        if "r" in prefix:
            unfit = quote[0] in text or "\r" in text or ("\n" in text and len(quote) == 1) or text.endswith("\\")
            if unfit or ("b" in prefix and not text.isascii()):
                raise TagError(f"a raw string cannot hold this value; drop the r before its quotes, or {RAW_HINT}")
        else:
            text = text.translate(_ESCAPES).replace(quote[0], "\\" + quote[0])
            if "b" in prefix:
                text = text.encode().decode("latin-1").translate(_HIGH_BYTES)
        return text.replace("{", "{{").replace("}", "}}") if "f" in prefix else text

    return LexicalContext(quote[0] if len(quote) == 1 else "3", escape, quoted=True)


_UNQUOTED = LexicalContext(" ", _unquoted)
_COMMENT = restricted("#", "in a comment", "take it out of the comment")
_CODING = LexicalContext("c", _COMMENT.escape)
_FIELD = integer_only("{", "between the braces of an f-string", quoted=True)
_UNPARSED = integer_only("?", "after an f-string whose braces are too intricate to follow")

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n\r]*)|(?P<prefix>[rRbBuUfFtT]{0,2})(?P<quote>'{3}|"{3}|['"])|\w++""", re.VERBOSE
)
_PLACEHOLDER = re.compile(PLACEHOLDER)
_IN_A_NAME = re.compile(r"(?<=[\w.])\0|\0\w")
_DECLARATION = re.compile(r"coding[:=]")
_UNFINISHED = r"\\(?:[0-7]{1,2}|x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7}|N(?:\{[\w -]*+)?)?\0"


@cache
def _inside(prefix: frozenset[str], quote: str) -> re.Pattern[str]:
    """The pattern that finds the escapes, the f-string fields and the end of a string with this prefix and quote."""
    tokens = [f"(?P<end>{quote})"]
    if "r" not in prefix:
        tokens += [f"(?P<escaped>{_UNFINISHED})", r"\\N\{[\w -]*+\}"]
    if "f" in prefix:
        # Only fields that end at the same brace before and after Python 3.12, which lets them hold the outer quote.
        other = "'" if quote[0] == '"' else '"'
        simple = r"""[^{}'"\\#\n\r]"""
        field = rf"\{{(?:{simple}|{other}{simple}*+{other}|\{{{simple}*+\}})*+\}}"
        tokens += [r"\{\{", f"(?P<field>{field})", r"(?P<lost>\{)", r"\\[^{]"]
    else:
        tokens.append(r"\\.")
    return re.compile("|".join(tokens), re.DOTALL)


def scan(text: str) -> Regions:
    position = 0
    header = re.match(r"[^\n\r]*+(?:\r\n?|\n)?[^\n\r]*+", text)
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["comment"]:
            # In the first two lines, a comment can choose the encoding in which the rest is read.
            declares = header and token.start() < header.end() and _DECLARATION.search(token[0])
            yield token.start(), _UNQUOTED
            yield position, _CODING if declares else _COMMENT
        elif token["quote"]:
            yield position, _UNQUOTED
            prefix = frozenset(token["prefix"].lower().replace("t", "f"))
            position = yield from _quoted(text, position, prefix, token["quote"])
    yield len(text), _UNQUOTED


def placeholders_in_code(skeleton: str) -> Iterator[bool]:
    """For each placeholder, whether it is a whole value in code, and not part of a string, a comment or a name."""
    start = 0
    for end, context in scan(skeleton):
        for placeholder in _PLACEHOLDER.finditer(skeleton, start, end):
            yield context in (_UNQUOTED, _FIELD) and not _IN_A_NAME.match(skeleton, placeholder.start())
        start = end


def _quoted(
    text: str, start: int, prefix: frozenset[str], quote: str
) -> Generator[tuple[int, LexicalContext], None, int]:
    string = _string(prefix, quote)
    for token in _inside(prefix, quote).finditer(text, start):
        if not token.lastgroup:
            continue
        yield token.start(), string
        if token.lastgroup == "end":
            return token.end()
        if token.lastgroup == "lost":
            string = _UNPARSED
            break
        yield token.end(), AFTER_BACKSLASH if token[0].endswith(PLACEHOLDER) else _FIELD
    yield len(text), string
    return len(text)
