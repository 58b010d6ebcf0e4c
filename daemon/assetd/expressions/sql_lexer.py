"""Cuts SQL into code, quotes and comments: as DuckDB and PostgreSQL (standard_conforming_strings on) do, or as SQLite.

Both the escaping of values and the splitting of statements use it, so they agree on where a quote or a comment ends.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

UNICODE_SPACE = re.compile("[\xa0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
"""A character that DuckDB reads as a plain space outside quotes. PostgreSQL reads it as a letter."""


class Kind(Enum):
    CODE = auto()
    STRING = auto()
    E_STRING = auto()
    """E'…', in which a backslash escapes the next character."""
    ENCODED = auto()
    """U&'…', U&"…", B'…' or X'…'."""
    QUOTED_IDENTIFIER = auto()
    BACKTICKS = auto()
    """SQLite's `name`."""
    BRACKETS = auto()
    """SQLite's [name], in which nothing escapes a ]."""
    DOLLAR_QUOTE = auto()
    LINE_COMMENT = auto()
    BLOCK_COMMENT = auto()


class Token(NamedTuple):
    """A quote, a comment, or all the code between two of them. One that is never closed runs to the end of the text."""

    kind: Kind
    start: int
    body_start: int
    """After the opening delimiter, with its prefix."""
    body_end: int
    """Before the closing quote. A comment's body runs to the comment's end."""
    end: int


_LETTER = r"A-Za-z_\x80-\U0010ffff"
# Numbers and words are matched only to be skipped, since the e of `date'…'` and the $$ of `a$$` open nothing.
# A NUL counts as a letter, because it stands for a template's value. A Unicode space ends a word, as in DuckDB.
_OPENING = re.compile(
    rf"""(?P<E_STRING> [eE]' )
    | (?P<ENCODED> [bBxX]' | [uU]&['"] )
    | (?P<STRING> ' )
    | (?P<QUOTED_IDENTIFIER> " )
    | (?P<LINE_COMMENT> -- )
    | (?P<BLOCK_COMMENT> /\* )
    | (?P<DOLLAR_QUOTE> \$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$ )
    | [0-9]++(?:\.[0-9]*+)?(?:[eE][+-]?[0-9]++)?
    | (?=[{_LETTER}\0])(?:(?!{UNICODE_SPACE.pattern})[{_LETTER}0-9$\0])++""",
    re.VERBOSE,
)
_QUOTED_BODIES = {"'": re.compile(r"(?:[^']++|'')*+"), '"': re.compile(r'(?:[^"]++|"")*+')}
_E_STRING_BODY = re.compile(r"(?:[^'\\]++|\\.?|'')*+", re.DOTALL)
_REST_OF_LINE = re.compile(r"[^\n\r]*")
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")
# Each group is a token's body.
_IN_SQLITE = re.compile(
    rf"""(?<![{_LETTER}0-9$\0])[xX]' (?P<ENCODED> [^']*+ ) '?
    | ' (?P<STRING> (?:[^']++|'')*+ ) '?
    | " (?P<QUOTED_IDENTIFIER> (?:[^"]++|"")*+ ) "?
    | ` (?P<BACKTICKS> (?:[^`]++|``)*+ ) `?
    | \[ (?P<BRACKETS> [^\]]*+ ) \]?
    | -- (?P<LINE_COMMENT> [^\n]*+ )
    | /\* (?P<BLOCK_COMMENT> .*?(?:\*/|\Z) )""",
    re.VERBOSE | re.DOTALL,
)


def tokenize(sql: str) -> Iterator[Token]:
    """The tokens in order, which cover the whole text. The first, the last and every other one is code, maybe empty."""
    code_start = position = 0
    while opening := _OPENING.search(sql, position):
        position = opening.end()
        if opening.lastgroup:
            yield Token(Kind.CODE, code_start, code_start, opening.start(), opening.start())
            token = _read_token(sql, Kind[opening.lastgroup], opening)
            yield token
            code_start = position = token.end
    yield Token(Kind.CODE, code_start, code_start, len(sql), len(sql))


def tokenize_sqlite(sql: str) -> Iterator[Token]:
    """The same for SQLite, which has no E'…' and no dollar quotes, and whose comments do not nest."""
    code_start = 0
    for found in _IN_SQLITE.finditer(sql):
        kind = str(found.lastgroup)
        yield Token(Kind.CODE, code_start, code_start, found.start(), found.start())
        yield Token(Kind[kind], found.start(), *found.span(kind), found.end())
        code_start = found.end()
    yield Token(Kind.CODE, code_start, code_start, len(sql), len(sql))


def _read_token(sql: str, kind: Kind, opening: re.Match[str]) -> Token:
    body_start = opening.end()
    if kind is Kind.LINE_COMMENT:
        closing, body_end = "", _end_of_match(_REST_OF_LINE, sql, body_start)
    elif kind is Kind.BLOCK_COMMENT:
        closing, body_end = "", _end_of_block_comment(sql, body_start)
    elif kind is Kind.DOLLAR_QUOTE:
        closing = opening[0]
        body_end = found if (found := sql.find(closing, body_start)) >= 0 else len(sql)
    else:
        closing = opening[0][-1]
        body_end = _end_of_match(_E_STRING_BODY if kind is Kind.E_STRING else _QUOTED_BODIES[closing], sql, body_start)
    return Token(kind, opening.start(), body_start, body_end, min(body_end + len(closing), len(sql)))


def _end_of_match(pattern: re.Pattern[str], sql: str, position: int) -> int:
    found = pattern.match(sql, position)
    return found.end() if found else position


def _end_of_block_comment(sql: str, position: int) -> int:
    depth = 1
    for delimiter in _COMMENT_DELIMITER.finditer(sql, position):
        depth += 1 if delimiter[0] == "/*" else -1
        if not depth:
            return delimiter.end()
    return len(sql)
