"""Finds the statements, the `:name` parameters and the created tables in SQL, minding quotes and comments."""

import re
from collections.abc import Iterator
from typing import Any

from assetd.expressions.sql_lexer import Kind, tokenize, tokenize_sqlite
from assetd.model.values import Json, as_text, check

_IN_CODE = re.compile(r":: | :(?P<parameter> [^\W\d]\w* ) | \w[\w$]* | \s+ | .", re.VERBOSE | re.DOTALL)
_CREATE_ROUTINE = re.compile(r"\s*CREATE\s+(?:OR\s+REPLACE\s+)?(?:FUNCTION|PROCEDURE)\b", re.I)
_NAME = r"""(?:"(?:[^"]|"")+"|`[^`]+`|\[[^\]]+\]|'[^']+'|[\w$]+)"""
_CREATE_TABLE = re.compile(
    rf"CREATE\s+(?:OR\s+REPLACE\s+)?(?:UNLOGGED\s+)?TABLE\s+(?:IF\s+NOT\s+EXISTS\s+)?((?:{_NAME}\s*\.\s*)*({_NAME}))",
    re.I,
)
_IN_SQLITES_TEMP = re.compile(r"\W?temp\W?\s*\.", re.I)


def statements(sql: str, parameters: Json, *, sqlite: bool = False) -> list[str]:
    """The statements, without comments, and with each parameter as a literal whose type the database then infers."""
    found: list[list[str]] = [[]]
    depth, in_body, previous = 0, False, ""
    for piece, parameter in _pieces(sql, sqlite):
        depth += (piece == "(") - (piece == ")")
        if depth <= 0 and not piece.isspace():
            word = piece.upper()
            if (previous, word) == ("BEGIN", "ATOMIC") and _CREATE_ROUTINE.match("".join(found[-1])):
                in_body, word = True, ";"
            elif sqlite and word == "TRIGGER" and previous in ("CREATE", "TEMP", "TEMPORARY"):
                in_body = True
            elif (previous, word) == (";", "END"):  # The END of a CASE never stands where a statement would begin.
                in_body = False
            previous = word
        if piece == ";" and depth <= 0 and not in_body:
            found.append([])
        else:
            found[-1].append(_literal(parameters[parameter]) if parameter in parameters else piece)
    return [text for pieces in found if (text := "".join(pieces).strip())]


def created_tables(statements: list[str], *, sqlite: bool = False) -> dict[str, str]:
    """The tables that the statements create, but for temporary ones: each name, with how the SQL spells it in full."""
    found = filter(None, map(_CREATE_TABLE.match, statements))
    lasting = (one for one in found if not (sqlite and _IN_SQLITES_TEMP.match(one[1])))
    return {name: one[1] for one in lasting if (name := one[2].strip("\"'`[]"))}


def _pieces(sql: str, sqlite: bool) -> Iterator[tuple[str, str]]:
    """Each word, sign and quote, with the name of the parameter if it is one. A comment becomes a space."""
    for token in tokenize_sqlite(sql) if sqlite else tokenize(sql):
        if token.kind is Kind.CODE:
            for found in _IN_CODE.finditer(sql, token.start, token.end):
                yield found[0], found["parameter"] or ""
        elif token.kind in (Kind.LINE_COMMENT, Kind.BLOCK_COMMENT):
            yield " ", ""
        else:
            yield sql[token.start : token.end], ""


def _literal(value: Any) -> str:
    if value is None or isinstance(value, bool | int | float):
        return f"({as_text(value)})"
    text: str = check(as_text(value), 0)
    return " '" + text.replace("'", "''") + "'"
