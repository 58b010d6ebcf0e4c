"""Escapes values in SQL, for PostgreSQL, DuckDB and SQLite."""

import re

from ..errors import TagError
from ..sql_lexer import UNICODE_SPACE, Kind, Token, tokenize, tokenize_sqlite
from .contexts import AFTER_BACKSLASH, RAW_HINT, Insertion, LexicalContext, Regions, restricted

_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_NAME = re.compile(r"\.?[^\W\d][\w$]*+(?:\.[^\W\d][\w$]*+)*+")
_WORD = re.compile(r"[\w.$]*")
_PARAMETERS_HINT = "pass it in parameters"


def _unquoted(insertion: Insertion) -> str:
    preceding = _WORD.match(insertion.before[::-1])
    word = (preceding[0][::-1] if preceding else "") + insertion.text
    if insertion.text and "$" not in insertion.text and (_NUMBER.fullmatch(word) or _NAME.fullmatch(word)):
        # Two minus signs would begin a comment, and PostgreSQL reads `!=-` as one operator.
        after_operator = insertion.text[0] == "-" and insertion.before.endswith(tuple("+-*/<>=~!@#%^&|`?"))
        return " " + insertion.text if after_operator else insertion.text
    raise TagError(
        "outside quotes in SQL, a value must be a plain or dotted identifier, or a number, and this one is not; "
        f"put it in '…' for a string or \"…\" for a name, {_PARAMETERS_HINT}, or {RAW_HINT}"
    )


def _in_brackets(insertion: Insertion) -> str:
    if "]" in insertion.text:
        raise TagError(f'in a [name], a value may not hold ]; write the name in "…", or {RAW_HINT}')
    return insertion.text


def _restricted(kind: str, where: str, *, quoted: bool = False) -> LexicalContext:
    check_safe = restricted(kind, where, _PARAMETERS_HINT).escape

    def escape(insertion: Insertion) -> str:
        surrounded = insertion.before[-1:] + check_safe(insertion) + insertion.after[:1]
        # A dollar quote is often a function's body, where these signs would begin or end a comment.
        if re.search(r"--|/\*|\*/", surrounded) and kind != "-":
            raise TagError(f"{where}, the value would make a comment sign; {_PARAMETERS_HINT}, or {RAW_HINT}")
        return insertion.text

    return LexicalContext(kind, escape, quoted)


def _without_unicode_spaces(context: LexicalContext) -> LexicalContext:
    """A copy of a context that also refuses values with Unicode spaces."""

    def escape(insertion: Insertion) -> str:
        if UNICODE_SPACE.search(insertion.text):
            raise TagError(
                "after \\', $$$$ or a /* comment */ with a quote in it, DuckDB may change the value's Unicode spaces; "
                f"write '' for \\' and use -- comments, {_PARAMETERS_HINT}, or {RAW_HINT}"
            )
        return context.escape(insertion)

    return LexicalContext(context.kind, escape, context.quoted)


_UNQUOTED = LexicalContext(" ", _unquoted)
_STRING = LexicalContext("'", lambda insertion: insertion.text.replace("'", "''"), quoted=True)
_E_STRING = LexicalContext("E", lambda insertion: insertion.text.replace("\\", "\\\\").replace("'", "''"), quoted=True)
_IDENTIFIER = LexicalContext('"', lambda insertion: insertion.text.replace('"', '""'), quoted=True)
_ENCODED = restricted("U", "in a U&, B or X string", "use a plain string", quoted=True)
_LINE_COMMENT = _restricted("-", "in a comment")
_BLOCK_COMMENT = _restricted("*", "in a comment")
_DOLLAR_QUOTE = _restricted("$", "in a dollar quote")
_UNPARSED = _restricted("?", "after a prefixed string that goes on in a second pair of quotes")
_DISPUTED = _restricted("~", "after a Unicode space that stands before E'…' or a dollar quote")
_DEPENDS_ON_KIND = {Kind.E_STRING: re.compile(r"\\"), Kind.DOLLAR_QUOTE: re.compile(r"""['"]|--|/\*""")}
_WITHOUT_SPACES = {context: _without_unicode_spaces(context) for context in (_STRING, _E_STRING, _IDENTIFIER)}
_MISLEADING = {
    _E_STRING: re.compile(r"\\'"),
    _BLOCK_COMMENT: re.compile(r"""['"$]|--"""),
    _DOLLAR_QUOTE: re.compile(r"(?<=\$)\Z"),
}

_CONTEXTS = {
    Kind.CODE: _UNQUOTED,
    Kind.STRING: _STRING,
    Kind.E_STRING: _E_STRING,
    Kind.ENCODED: _ENCODED,
    Kind.QUOTED_IDENTIFIER: _IDENTIFIER,
    Kind.BACKTICKS: LexicalContext("`", lambda insertion: insertion.text.replace("`", "``"), quoted=True),
    Kind.BRACKETS: LexicalContext("[", _in_brackets, quoted=True),
    Kind.DOLLAR_QUOTE: _DOLLAR_QUOTE,
    Kind.LINE_COMMENT: _LINE_COMMENT,
    Kind.BLOCK_COMMENT: _BLOCK_COMMENT,
}
_BACKSLASH_ESCAPE = re.compile(
    r"(?P<unfinished>\\(?:[0-7]{1,2}|x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7})?\0)|\\.", re.DOTALL
)
_CONTINUED = re.compile(r"(?:\s|--[^\n\r]*+)*+'")


def scan(text: str) -> Regions:
    """The regions of the text. Those after anything that misleads DuckDB refuse Unicode spaces.

    DuckDB turns Unicode spaces outside quotes into plain ones, in a first pass that misreads block comments, $$$$ and
    an escaped quote in an E string. Once it is misled, it may change spaces inside quotes too.
    """
    start, misled = 0, False
    for end, context in _scan(text):
        if context in _MISLEADING and _MISLEADING[context].search(text, start, end):
            misled = True
        yield end, _WITHOUT_SPACES.get(context, context) if misled else context
        start = end


def scan_sqlite(text: str) -> Regions:
    for token in tokenize_sqlite(text):
        yield token.body_start, _UNQUOTED
        yield token.body_end, _CONTEXTS[token.kind]


def _scan(text: str) -> Regions:
    for token in tokenize(text):
        yield token.body_start, _UNQUOTED
        if _is_disputed(text, token):
            yield len(text), _DISPUTED
            return
        if token.kind is Kind.E_STRING:
            for sequence in _BACKSLASH_ESCAPE.finditer(text, token.body_start, token.body_end):
                if sequence["unfinished"]:
                    yield sequence.start(), _E_STRING
                    yield sequence.end(), AFTER_BACKSLASH
        yield token.body_end, _CONTEXTS[token.kind]
        # PostgreSQL carries the prefix over to a string on the next line.
        if token.kind in (Kind.E_STRING, Kind.ENCODED) and _CONTINUED.match(text, token.end):
            yield len(text), _UNPARSED
            return


def _is_disputed(text: str, token: Token) -> bool:
    """Whether the databases disagree on where a quote ends. To PostgreSQL, a Unicode space before it is a letter."""
    follows_space = token.start > 0 and UNICODE_SPACE.match(text, token.start - 1)
    depends_on_kind = _DEPENDS_ON_KIND.get(token.kind)
    return bool(follows_space and depends_on_kind and depends_on_kind.search(text, token.body_start, token.body_end))
