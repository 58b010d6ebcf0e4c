"""Finds the statements, the `:name` parameters and the created tables in SQL, minding quotes and comments."""

import re
from collections.abc import Iterator
from typing import Any

from assetd.model.values import Json, as_text, check

_TOKEN = re.compile(
    r"""(?P<comment> --[^\n\r]* | /\* )
      | [eE]'(?:[^'\\]|\\.|'')*+' | '[^']*+' | "[^"]*+"
      | (?P<dollar> \$(?:[^\W\d]\w*)?\$ )
      | :: | :(?P<parameter> [^\W\d]\w* )
      | \w[\w$]* | \s+ | .""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_CREATE_ROUTINE = re.compile(r"\s*CREATE\s+(?:OR\s+REPLACE\s+)?(?:FUNCTION|PROCEDURE)\b", re.I)
_NAME = r'(?:"(?:[^"]|"")+"|[\w$]+)'
_CREATE_TABLE = re.compile(
    rf"CREATE\s+(?:OR\s+REPLACE\s+)?(?:UNLOGGED\s+)?TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?(?:{_NAME}\s*\.\s*)*({_NAME})",
    re.I,
)


def statements(sql: str, parameters: Json) -> list[str]:
    """The statements, without comments, and with each parameter as a literal whose type the database then infers."""
    found: list[list[str]] = [[]]
    depth, in_body, previous = 0, False, ""
    for token, parameter in _tokens(sql):
        depth += (token == "(") - (token == ")")
        if depth <= 0 and not token.isspace():
            word = token.upper()
            if (previous, word) == ("BEGIN", "ATOMIC") and _CREATE_ROUTINE.match("".join(found[-1])):
                in_body, word = True, ";"
            elif (previous, word) == (";", "END"):  # The END of a CASE never stands where a statement would begin.
                in_body = False
            previous = word
        if token == ";" and depth <= 0 and not in_body:
            found.append([])
        else:
            found[-1].append(_literal(parameters[parameter]) if parameter in parameters else token)
    return [text for tokens in found if (text := "".join(tokens).strip())]


def created_table(statement: str) -> str | None:
    """The name of the table that the statement creates, unless that is temporary."""
    found = _CREATE_TABLE.match(statement)
    return (found and found[1].strip('"')) or None


def _tokens(sql: str) -> Iterator[tuple[str, str]]:
    position = 0
    while token := _TOKEN.match(sql, position):
        start, position = token.span()
        if token["dollar"]:
            end = sql.find(token[0], position)
            position = len(sql) if end < 0 else end + len(token[0])
        elif token[0] == "/*":
            position = _end_of_comment(sql, start)
        yield " " if token["comment"] else sql[start:position], token["parameter"] or ""


def _end_of_comment(sql: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(sql)


def _literal(value: Any) -> str:
    if value is None or isinstance(value, bool | int | float):
        return f"({as_text(value)})"
    text: str = check(as_text(value), 0)
    return " '" + text.replace("'", "''") + "'"
