"""Judges the conditions of `model/filters.py` in SQL, wherever that is sure to agree with Python."""

import re
from collections.abc import Sequence

from assetd.model.filters import NUMBER, Condition
from assetd.model.values import Json, as_text, is_storable

_LONGEST_NUMBER = 100
_INDEX = re.compile(r"\s*[+-]?\d+")
_SIGNS = {
    "GREATER_THAN": [1],
    "GREATER_THAN_OR_EQUAL_TO": [0, 1],
    "LESS_THAN": [-1],
    "LESS_THAN_OR_EQUAL_TO": [-1, 0],
}


def wanted_texts(condition: Condition) -> list[str] | None:
    """The texts that a condition compares with, or None if the database cannot be given them."""
    if not is_storable(condition.value):
        return None
    return [*map(as_text, condition.value if condition.type in ("IN", "NOT_IN") else [condition.value])]


def described(conditions: Sequence[Condition], *within: str) -> list[Json]:
    """The conditions as `$conditions` of `verdict`, on the map that lies at the path `within`."""
    return [_described(one, within) for one in conditions]


def _described(condition: Condition, within: Sequence[str]) -> Json:
    """It is left empty for a condition that only Python can judge."""
    steps, wanted, signs = condition.field.split("."), wanted_texts(condition), _SIGNS.get(condition.type)
    if wanted is None or any(map(_INDEX.fullmatch, steps[1:])):  # PostgreSQL would look into a list.
        return {}
    number = wanted[0] if signs and NUMBER.fullmatch(wanted[0]) else None
    if number and not (number.isascii() and len(number) <= _LONGEST_NUMBER):
        return {}
    return {
        "key": [*within, condition.field],
        "path": [*within, *steps] if steps[1:] else None,
        "type": condition.type,
        "if_missing": condition.check({}).holds,
        "wanted": wanted,
        "number": number,
        "signs": signs,
    }


def verdict(value: str) -> str:
    """SQL that says whether all of `$conditions` hold. It is null where only Python can tell.

    `value` is SQL for the JSON that a condition `c` is about. That lies at `c.key`, or else at `c.path`.
    """
    # How Python would print a fraction, a list or a map is not known here.
    is_plain = "(json_typeof({0}) IN ('string', 'boolean') OR {0}::text ~ '^-?[0-9]+$')".format
    sign = "CASE WHEN {0} < {1} THEN -1 WHEN {0} > {1} THEN 1 ELSE 0 END".format
    return f"""(true = ALL (
        SELECT CASE
            WHEN c.type IS NULL THEN NULL
            WHEN text IS NULL THEN if_missing
            WHEN c.type IN ('IS_NULL', 'IS_NOT_NULL') THEN NOT if_missing
            WHEN number IS NOT NULL THEN CASE
                WHEN octet_length(text) > least(length(text), {_LONGEST_NUMBER}) THEN NULL
                WHEN text !~ '^[+-]?[0-9]+([.][0-9]+)?([eE][+-]?[0-9]{{1,4}})?$' THEN false
                ELSE {sign("text::numeric", "number")} = ANY (signs)
            END
            WHEN c.type = 'CONTAINS' AND json_typeof(value) = 'array' THEN wanted[1] = ANY (
                SELECT CASE WHEN {is_plain("item")} THEN item #>> '{{}}' END FROM json_array_elements(value) item
            )
            WHEN NOT {is_plain("value")} THEN NULL
            WHEN c.type = 'CONTAINS' THEN strpos(text, wanted[1]) > 0
            WHEN c.type = 'STARTS_WITH' THEN starts_with(text, wanted[1])
            WHEN c.type IN ('EQUAL_TO', 'IN') THEN text = ANY (wanted)
            WHEN c.type IN ('NOT_EQUAL_TO', 'NOT_IN') THEN text <> ALL (wanted)
            ELSE {sign("text", "wanted[1]")} = ANY (signs)
        END
        FROM json_to_recordset($conditions::json) AS c (
            key text[], path text[], type text, if_missing boolean, wanted text[], number numeric, signs integer[]
        ), LATERAL (
            SELECT value, (value #>> '{{}}') COLLATE "C" AS text FROM (SELECT {value} AS value OFFSET 0) found OFFSET 0
        ) actual
    ))"""
