"""SQL as DuckDB reads it, and PostgreSQL with standard_conforming_strings on."""

import re
from collections.abc import Generator

from ..errors import Problem
from .spots import ESCAPED, HOLE, RAW, Site, Spans, Spot, unsure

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
        if re.search("[\xa0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]", site.text):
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

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""(?P<quote>[eEbBxX]?'|(?:[uU]&)?['"])
    | (?P<line>--)
    | (?P<block>/\*)
    | (?P<dollar>\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$)
    | [0-9]++(?:\.[0-9]*+)?(?:[eE][+-]?[0-9]++)?
    | [{_LETTER}\0][{_LETTER}0-9$\0]*+""",
    re.VERBOSE,
)
_BODIES = {"'": re.compile(r"(?:[^']++|'')*+"), '"': re.compile(r'(?:[^"]++|"")*+')}
_IN_E_STRING = re.compile(
    r"(?P<escaped>\\(?:[0-7]{1,2}|x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7})?\0)|\\.|''?", re.DOTALL
)
_CONTINUED = re.compile(r"(?:\s|--[^\n\r]*+)*+'")
_LINE = re.compile(r"[^\n\r]*")
_COMMENT_SIGN = re.compile(r"/\*|\*/")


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
    position = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        if not token.lastgroup:
            continue
        yield position, _BARE
        if token["quote"]:
            position = yield from _quoted(text, position, token[0].upper())
        elif token["line"]:
            position = _end(_LINE, text, position)
            yield position, _LINE_COMMENT
        elif token["block"]:
            position = _end_of_comment(text, position)
            yield position, _BLOCK_COMMENT
        else:
            end = text.find(token[0], position)
            yield (end if end >= 0 else len(text)), _DOLLAR_QUOTE
            position = end + len(token[0]) if end >= 0 else len(text)
    yield len(text), _BARE


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _quoted(text: str, start: int, opening: str) -> Generator[tuple[int, Spot], None, int]:
    if opening == "E'":
        end = len(text)
        for token in _IN_E_STRING.finditer(text, start):
            if token[0] == "'":
                end = token.start()
                break
            if token[0].endswith(HOLE):
                yield token.start(), _E_STRING
                yield token.end(), ESCAPED
        yield end, _E_STRING
    else:
        end = _end(_BODIES[opening[-1]], text, start)
        yield end, {"'": _STRING, '"': _IDENTIFIER}.get(opening, _CODED)
    # PostgreSQL carries the prefix over to a string on the next line.
    if len(opening) > 1 and _CONTINUED.match(text, end + 1):
        yield len(text), _LOST
        return len(text)
    return min(end + 1, len(text))


def _end_of_comment(text: str, position: int) -> int:
    depth = 1
    for sign in _COMMENT_SIGN.finditer(text, position):
        depth += 1 if sign[0] == "/*" else -1
        if not depth:
            return sign.end()
    return len(text)
