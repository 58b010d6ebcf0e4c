"""Escapes values in SQL, for PostgreSQL and DuckDB."""

import re

from ..errors import Problem
from ..sql_lexer import UNICODE_SPACE, Kind, tokenize
from .spots import ESCAPED, RAW, Site, Spans, Spot, unsure

_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_NAME = re.compile(r"\.?[^\W\d][\w$]*+(?:\.[^\W\d][\w$]*+)*+")
_WORD = re.compile(r"[\w.$]*")
_PARAMETERS = "pass it in parameters"


def _bare(site: Site) -> str:
    glued = _WORD.match(site.before[::-1])
    word = (glued[0][::-1] if glued else "") + site.text
    if site.text and "$" not in site.text and (_NUMBER.fullmatch(word) or _NAME.fullmatch(word)):
        # Two minus signs would begin a comment, and PostgreSQL reads `!=-` as one operator.
        after_operator = site.text[0] == "-" and site.before.endswith(tuple("+-*/<>=~!@#%^&|`?"))
        return " " + site.text if after_operator else site.text
    raise Problem(
        "outside quotes in SQL, a value must be a plain or dotted identifier, or a number, and this one is not; "
        f"put it in '…' for a string or \"…\" for a name, {_PARAMETERS}, or {RAW}"
    )


def _unsure(mark: str, where: str, *, quoted: bool = False) -> Spot:
    harmless = unsure(mark, where, _PARAMETERS).write

    def write(site: Site) -> str:
        # A dollar quote is often a function's body, where these signs would begin or end a comment.
        if re.search(r"--|/\*|\*/", site.before[-1:] + harmless(site) + site.after[:1]) and mark != "-":
            raise Problem(f"{where}, the value would make a comment sign; {_PARAMETERS}, or {RAW}")
        return site.text

    return Spot(mark, write, quoted)


def _without_unicode_spaces(spot: Spot) -> Spot:
    def write(site: Site) -> str:
        if UNICODE_SPACE.search(site.text):
            raise Problem(
                "after \\', $$$$ or a /* comment */ with a quote in it, DuckDB may change the value's Unicode spaces; "
                f"write '' for \\' and use -- comments, {_PARAMETERS}, or {RAW}"
            )
        return spot.write(site)

    return Spot(spot.mark, write, spot.quoted)


_BARE = Spot(" ", _bare)
_STRING = Spot("'", lambda site: site.text.replace("'", "''"), quoted=True)
_E_STRING = Spot("E", lambda site: site.text.replace("\\", "\\\\").replace("'", "''"), quoted=True)
_IDENTIFIER = Spot('"', lambda site: site.text.replace('"', '""'), quoted=True)
_CODED = unsure("U", "in a U&, B or X string", "use a plain string", quoted=True)
_LINE_COMMENT = _unsure("-", "in a comment")
_BLOCK_COMMENT = _unsure("*", "in a comment")
_DOLLAR_QUOTE = _unsure("$", "in a dollar quote")
_LOST = _unsure("?", "after a prefixed string that goes on in a second pair of quotes")
_WITHOUT_SPACES = {spot: _without_unicode_spaces(spot) for spot in (_STRING, _E_STRING, _IDENTIFIER)}
_MISLEADING = {
    _E_STRING: re.compile(r"\\'"),
    _BLOCK_COMMENT: re.compile(r"""['"$]|--"""),
    _DOLLAR_QUOTE: re.compile(r"(?<=\$)\Z"),
}

_SPOTS = {
    Kind.CODE: _BARE,
    Kind.STRING: _STRING,
    Kind.E_STRING: _E_STRING,
    Kind.ENCODED: _CODED,
    Kind.QUOTED_IDENTIFIER: _IDENTIFIER,
    Kind.DOLLAR_QUOTE: _DOLLAR_QUOTE,
    Kind.LINE_COMMENT: _LINE_COMMENT,
    Kind.BLOCK_COMMENT: _BLOCK_COMMENT,
}
_BACKSLASH_ESCAPE = re.compile(
    r"(?P<unfinished>\\(?:[0-7]{1,2}|x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7})?\0)|\\.", re.DOTALL
)
_CONTINUED = re.compile(r"(?:\s|--[^\n\r]*+)*+'")


def scan(text: str) -> Spans:
    # DuckDB turns Unicode spaces outside quotes into plain ones, in a first pass that misreads block comments,
    # $$$$ and \' in an E string. After one that misleads it, it may do so inside quotes too.
    start, misled = 0, False
    for end, spot in _scan(text):
        if spot in _MISLEADING and _MISLEADING[spot].search(text, start, end):
            misled = True
        yield end, _WITHOUT_SPACES.get(spot, spot) if misled else spot
        start = end


def _scan(text: str) -> Spans:
    for token in tokenize(text):
        yield token.body_start, _BARE
        if token.kind is Kind.E_STRING:
            for sequence in _BACKSLASH_ESCAPE.finditer(text, token.body_start, token.body_end):
                if sequence["unfinished"]:
                    yield sequence.start(), _E_STRING
                    yield sequence.end(), ESCAPED
        yield token.body_end, _SPOTS[token.kind]
        # PostgreSQL carries the prefix over to a string on the next line.
        if token.kind in (Kind.E_STRING, Kind.ENCODED) and _CONTINUED.match(text, token.end):
            yield len(text), _LOST
            return
