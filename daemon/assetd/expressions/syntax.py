"""Cuts a template into text and tags, and parses the expression in a tag."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from .errors import TagError, excerpt

if TYPE_CHECKING:
    from lark import Lark, Tree

# `piped` is there because Pebble applies whatever operator follows a filter to the filter's result.
_GRAMMAR = r"""
start: expression
?expression: either | either "?" expression ":" expression -> choice
?either: both | either OR both -> logic
?both: tested | both AND tested -> logic
?tested: compared
    | tested _IS [NOT] NAME -> test
    | tested CONTAINS compared -> binary
?compared: sum | compared COMPARISON sum -> binary
?sum: product | sum SIGN product -> binary
?product: filtered | product FACTOR filtered -> binary
?filtered: joined | piped
?piped: filtered "|" NAME [arguments] -> filter
    | piped TILDE fallback -> binary
    | piped FALLBACK unary -> fallback
    | piped RANGE unary -> binary
?joined: fallback | joined TILDE fallback -> binary
?fallback: unary | fallback FALLBACK unary | fallback RANGE unary -> binary
?unary: postfix | NOT unary -> negation | SIGN unary -> signed
?postfix: atom
    | postfix "." NAME -> key
    | postfix "." NAME arguments -> method
    | postfix "[" expression "]" -> index
?atom: NAME -> name
    | NAME arguments -> call
    | NUMBER -> number
    | STRING -> string
    | "\"" (text | "#{" expression "}")+ "\"" -> interpolated
    | "(" expression ")"
    | "[" (expression ("," expression)*)? "]" -> list
    | "{" (expression ":" expression ("," expression ":" expression)*)? "}" -> map
arguments: "(" (argument ("," argument)*)? ")"
argument: [NAME "="] expression
text: TEXT

OR.2: /or\b/
AND.2: /and\b/
NOT.2: /not\b/
_IS.2: /is\b/
CONTAINS.2: /contains\b/
COMPARISON.2: /[=!<>]=|[<>]|equals\b/
FALLBACK.2: /\?\?\??/
SIGN: /[+-]/
FACTOR: /[*\/%]/
TILDE: "~"
RANGE: ".."
NAME: /[^\W\d]\w*/
NUMBER: /[0-9]+(\.[0-9]+)?(?!\w)/
STRING: /'(?:[^'\\]|\\.)*'|"(?:[^"\\#]|\\.|#(?!\{))*"/s
TEXT.1: /(?:[^"\\#]|\\.|#(?!\{))+/s
%ignore /\s+/
"""

_OPENING = re.compile(r"\{([{%#])(-(?=\s))?")
_INSIDE = re.compile(r"""'(?:[^'\\]|\\.)*+'|-?[%}]\}|['"{}]""", re.DOTALL)
_IN_DOUBLE_QUOTES = re.compile(r'(?:[^"\\#]|\\.|#(?!\{))*+("|#\{)', re.DOTALL)
_UNCLOSED_STRING = 'a string is never closed; add its "'
_RAW = ("raw", "verbatim")
_VERBATIM_HINT = "or put text that is no expression between {% raw %} and {% endraw %}"


@dataclass(frozen=True, slots=True)
class Tag:
    source: str
    word: str
    """The first word of a `{% … %}`; empty for a `{{ … }}`."""
    rest: str


def is_template(text: str) -> bool:
    return "{" in text and ("{{" in text or "{%" in text or "{#" in text)


def split(source: str) -> Iterator[str | Tag]:
    position, trim = 0, False
    while opening := _OPENING.search(source, position):
        yield _trimmed(source[position : opening.start()], trim, bool(opening[2]))
        position = _tag_end(source, opening)
        inside = source[opening.end() : position - 2]
        trim = inside.endswith("-")
        inside = inside.removesuffix("-").strip()
        tag = source[opening.start() : position]
        if opening[1] == "{":
            yield Tag(tag, "", inside)
        elif opening[1] == "%" and inside in _RAW:
            closing = re.compile(rf"\{{%(-?)\s*end{inside}\s*(-?)%\}}").search(source, position)
            if not closing:
                raise TagError(f"it is never closed; add {{% end{inside} %}}").at(tag)
            yield _trimmed(source[position : closing.start()], trim, bool(closing[1]))
            position, trim = closing.end(), bool(closing[2])
        elif opening[1] == "%":
            word = re.match(r"\w+", inside)
            if not word:
                raise TagError(f"the tag has no name; begin it with if, for or set, {_VERBATIM_HINT}").at(tag)
            yield Tag(tag, word[0], inside[word.end() :].strip())
    yield _trimmed(source[position:], trim, False)


def _trimmed(text: str, left: bool, right: bool) -> str:
    text = text.lstrip() if left else text
    return text.rstrip() if right else text


def _tag_end(source: str, opening: re.Match[str]) -> int:
    closer = {"{": "}}", "%": "%}", "#": "#}"}[opening[1]]
    position = opening.end()
    if closer == "#}":
        if (end := source.find(closer, position)) >= 0:
            return end + 2
    else:
        braces: list[str] = []
        while token := _INSIDE.search(source, position):
            if token[0].endswith(closer) and not braces:
                return token.end()
            sign = token[0][0]
            position = token.end() if sign == "'" else token.start() + 1
            if token[0] == "'":
                raise TagError("a string is never closed; add its '").at(source[opening.start() :])
            if sign == "{":
                braces.append(sign)
            elif sign == '"' or (sign == "}" and braces and braces.pop() == "#{"):
                if not (text := _IN_DOUBLE_QUOTES.match(source, position)):
                    cause = "a #{ in a string is never closed; add its }" if "#{" in braces else _UNCLOSED_STRING
                    raise TagError(cause).at(source[opening.start() :])
                position = text.end()
                if text[1] == "#{":
                    braces.append(text[1])
    raise TagError(f"it is never closed; add {closer}, {_VERBATIM_HINT}").at(source[opening.start() :])


def unquoted(token: str) -> str:
    """The text of a string literal."""
    return token[1:-1].replace("\\" + token[0], token[0])


@cache
def _parser() -> Lark:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")


def parse(expression: str) -> Tree[Any]:
    from lark import UnexpectedInput, UnexpectedToken

    try:
        return cast("Tree[Any]", _parser().parse(expression).children[0])
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise TagError(f"the expression ends too early; complete it, {_VERBATIM_HINT}") from None
        position = error.pos_in_stream or 0
        raise TagError(
            f"syntax error at '{excerpt(expression[position:], 20)}'; correct it, {_VERBATIM_HINT}"
        ) from None
