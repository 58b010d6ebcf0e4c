"""JSON values as assetd stores them: nothing that PostgreSQL would refuse or orjson would quietly change."""

import codecs
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from assetd.model.errors import BadInput

Json = dict[str, Any]

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_CONTINUATIONS = bytes(range(0x80, 0xC0))  # In UTF-8, these bytes begin no character.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class NotJson(BadInput):
    """An error in JSON text. It is given an offset in bytes, and its message names the line and the column."""

    def __init__(self, data: bytes, offset: int, cause: str) -> None:
        self.offset, self.cause = offset, cause
        line = data.count(b"\n", 0, offset) + 1
        column = len(data[data.rfind(b"\n", 0, offset) + 1 : offset].translate(None, _CONTINUATIONS)) + 1
        where = f"line {line}, column {column}" if line > 1 else f"column {column}"
        super().__init__(f"not valid JSON at {where}: {cause}")


def dumps(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_UTC_Z).decode()


def loads(data: bytes, *, keep_bad_values: bool = False) -> Any:
    """Parses JSON. With `keep_bad_values` it reads NaN, infinity and half a surrogate pair, for `check` to refuse."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        value = orjson.loads(data)
    except json.JSONDecodeError as error:
        if keep_bad_values:
            with suppress(ValueError, RecursionError):
                return json.loads(data.decode(), parse_int=integer)
        raise NotJson(data, len(error.doc[: error.pos].encode(errors="replace")), error.msg) from None
    try:
        # orjson turns an integer past 64 bits into a float. Keep it one, so that `check` can refuse it.
        return json.loads(data) if b"0" * 19 in data.translate(_DIGITS_AS_ZERO) else value
    except (ValueError, RecursionError):
        raise BadInput("the JSON holds a number too long, or nesting too deep, to read") from None


def json_or_text(text: str) -> Any:
    try:
        return loads(storable(text).encode())
    except BadInput:
        return text


def sized(value: Any) -> tuple[Any, int]:
    """The value with the size of its JSON."""
    try:
        return value, len(orjson.dumps(value))
    except TypeError:  # Too deep, or a number too large: validation says which.
        return value, 0


def integer(digits: str) -> int:
    """Parses an integer. Of a long one, it reads only enough to show that it is past 64 bits."""
    return int(digits[:22])


def check(value: Any, depth: int) -> Any:
    """Returns the value if it can be stored and is nested at most `depth` deep. Otherwise it raises BadInput."""
    if isinstance(value, str):
        if storable(value) != value:
            raise BadInput("holds a NUL or half a surrogate pair, which cannot be stored. Remove it")
    elif isinstance(value, dict | list):
        if depth == 0:
            raise BadInput("is nested deeper than limits.metadataDepth allows. Flatten it")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check(item, depth - 1)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise BadInput(f"holds {value}, which JSON cannot express. Write it as text")
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise BadInput("holds an integer past 64 bits. Write it as text")
    return value


def without_bad_values(metadata: Json, depth: int) -> tuple[Json, dict[str, str]]:
    """The entries that pass `check`, and for each other key the reason why it does not."""
    kept: Json = {}
    reasons: dict[str, str] = {}
    for key, value in metadata.items():
        try:
            kept |= check({key: value}, depth)
        except BadInput as error:
            reasons[storable(key)] = str(error)
    return kept, reasons


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def is_storable(value: Any) -> bool:
    """Whether all the text in a value can be stored. It is quicker than a walk, but may wrongly say no."""
    try:
        return b"\\u0000" not in orjson.dumps(value)
    except TypeError:
        return False


def storable(text: str) -> str:
    """Replaces the characters that cannot be stored, in text that cannot be refused, such as what a process printed."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey. Tabs and line feeds stay."""
    return CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(number: int, one: str, many: str = "") -> str:
    """The number with its noun, as in `1 event` and `1,200 events`."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def within(namespace: str | None, parent: str) -> bool:
    """Whether a namespace is `parent` or lies under it."""
    return namespace is not None and (namespace == parent or namespace.startswith(parent + "."))
