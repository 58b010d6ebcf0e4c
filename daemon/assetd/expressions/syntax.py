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
?joined: fallback | joined TILDE fallback -> binary
?fallback: unary | fallback FALLBACK unary
?unary: postfix | NOT unary -> negation | SIGN unary -> signed
?postfix: atom
    | postfix "." NAME -> key
    | postfix "." NAME arguments -> method
    | postfix "[" expression "]" -> index
?atom: NAME -> name
    | NAME arguments -> call
    | NUMBER -> number
    | STRING -> string
    | "(" expression ")"
    | "[" (expression ("," expression)*)? "]" -> list
    | "{" (expression ":" expression ("," expression ":" expression)*)? "}" -> map
arguments: "(" (argument ("," argument)*)? ")"
argument: [NAME "="] expression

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
NAME: /[^\W\d]\w*/
NUMBER: /[0-9]+(\.[0-9]+)?(?!\w)/
STRING: /'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"/s
%ignore /\s+/
"""

_OPENING = re.compile(r"\{([{%#])(-(?=\s))?")
_INSIDE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[%}]\}|['"{}]""", re.DOTALL)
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
    position, braces = opening.end(), 0
    if closer == "#}":
        if (end := source.find(closer, position)) >= 0:
            return end + 2
    else:
        while token := _INSIDE.search(source, position):
            if token[0].endswith(closer) and braces <= 0:
                return token.end()
            if token[0] in ("'", '"'):
                raise TagError(f"a string is never closed; add its {token[0]}").at(source[opening.start() :])
            position = token.end() if token[0][0] in "'\"" else token.start() + 1
            braces += {"{": 1, "}": -1}.get(token[0][0], 0)
    raise TagError(f"it is never closed; add {closer}, {_VERBATIM_HINT}").at(source[opening.start() :])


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
        if ".." in expression[max(position - 1, 0) : position + 2]:
            raise TagError("ranges with .. are not supported; write a list, such as [1, 2, 3]") from None
        raise TagError(
            f"syntax error at '{excerpt(expression[position:], 20)}'; correct it, {_VERBATIM_HINT}"
        ) from None
