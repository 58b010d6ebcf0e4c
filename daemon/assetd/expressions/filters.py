"""The filters and functions that a template can call, and their parameters."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import dates, jq_programs, splitting
from .errors import TagError
from .operators import is_empty
from .values import (
    MAX_DEPTH,
    Json,
    check_size,
    estimate_size,
    from_json,
    kind_of,
    text_of,
    to_json,
    whole_number,
)

_MAX_SEARCHED = 64 * 1024 * 1024


@dataclass(frozen=True)
class Signature:
    parameters: tuple[str, ...] = ()
    required: int = 0
    checks: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    """A check for each parameter, which runs when the template is compiled if the argument is a string literal."""


@dataclass(frozen=True)
class Builtin:
    """A filter or a function that the template language itself provides."""

    apply: Callable[..., Any]
    """The implementation. It takes every parameter by position, and null for one that was left out."""
    signature: Signature = field(default_factory=Signature)
    takes_null: bool = False
    """Whether the filter is called for a null value. If it is not, its result is null."""


def _sequence(value: Any, name: str) -> str | list[Any]:
    if not isinstance(value, str | list):
        raise TagError(f"{name} cannot take {kind_of(value)}; give it text or a list")
    return value


def _length(value: Any) -> int:
    if value is not None and not isinstance(value, str | list | Mapping):
        raise TagError(f"length cannot take {kind_of(value)}; give it text, a list or a map")
    return len(value or ())


def _slice(value: Any, start: Any, end: Any) -> str | list[Any]:
    whole = _sequence(value, "slice")
    first = 0 if start is None else whole_number(start, "the start")
    last = len(whole) if end is None else whole_number(end, "the end")
    if first < 0 or last < 0:
        raise TagError("slice takes no negative index; count from the start, with the length filter if need be")
    return whole[first:last]


def _replace(value: Any, pairs: Any) -> Any:
    if not isinstance(pairs, Mapping):
        raise TagError(f"replace cannot take {kind_of(pairs)}; give it a map, as in replace({{'old': 'new'}})")
    if len(pairs) * estimate_size(value) > _MAX_SEARCHED:
        raise TagError("replace has too many pairs for so large a value; do this work in a script")
    texts = [(old, text_of(new)) for old, new in pairs.items()]
    growth = 0

    def within(part: Any, depth: int) -> Any:
        nonlocal growth
        if depth > MAX_DEPTH:
            raise TagError(f"the value is nested more than {MAX_DEPTH} deep; replace in a part of it")
        if isinstance(part, list):
            return [within(item, depth + 1) for item in part]
        if isinstance(part, Mapping):
            return {key: within(item, depth + 1) for key, item in part.items()}
        text = str(text_of(part))
        for old, new in texts:
            growth += text.count(old) * (len(new) - len(old))
            check_size(growth)
            text = text.replace(old, new)
        return text

    return within(value, 0)


def _join(value: Any, separator: Any) -> str:
    if not isinstance(value, list):
        raise TagError(f"join cannot take {kind_of(value)}; give it a list")
    separator_text = text_of(separator)
    check_size(len(separator_text) * (len(value) - 1))
    return separator_text.join(str(text_of(item)) for item in value)


def _slugify(value: Any) -> str:
    dashed = re.sub(r"[\s_]", "-", text_of(value), flags=re.ASCII)
    kept = re.sub(r"[^A-Za-z0-9-]", "", unicodedata.normalize("NFD", dashed))
    return re.sub("-+", "-", kept).strip("-").lower()


_DATE = ("format", "timeZone")
_DATE_CHECKS: dict[str, Callable[[Any], object]] = {"format": dates.fields, "timeZone": dates.zone, "unit": dates.unit}

FILTERS = {
    "date": Builtin(dates.date, Signature(_DATE, 0, _DATE_CHECKS)),
    "dateAdd": Builtin(dates.date_add, Signature(("amount", "unit", *_DATE), 2, _DATE_CHECKS)),
    "default": Builtin(lambda value, other: other if is_empty(value) else value, Signature(("default",), 1), True),
    "first": Builtin(lambda value: next(iter(_sequence(value, "first")), None)),
    "join": Builtin(_join, Signature(("separator",))),
    "jq": Builtin(jq_programs.run, Signature(("expression",), 1, {"expression": jq_programs.check})),
    "last": Builtin(lambda value: next(reversed(_sequence(value, "last")), None)),
    "length": Builtin(_length, takes_null=True),
    "lower": Builtin(lambda value: text_of(value).lower()),
    "raw": Builtin(lambda value: value),
    "replace": Builtin(_replace, Signature(("replace_pairs",), 1)),
    "slice": Builtin(_slice, Signature(("fromIndex", "toIndex"))),
    "slugify": Builtin(_slugify),
    "split": Builtin(splitting.split, Signature(("delimiter", "limit"), 1, {"delimiter": splitting.check})),
    "toJson": Builtin(lambda value: Json(to_json(value)), takes_null=True),
    "trim": Builtin(lambda value: text_of(value).strip()),
    "upper": Builtin(lambda value: text_of(value).upper()),
}
FUNCTIONS = {
    "fromJson": Builtin(from_json, Signature(("json",), 1)),
    "now": Builtin(dates.now, Signature(_DATE, 0, _DATE_CHECKS)),
}
HOST_FUNCTIONS = {
    "assets": Signature(("id", "type", "namespace", "metadata")),
    "errorLogs": Signature(),
    "kv": Signature(("key", "namespace", "errorOnMissing"), 1),
    "secret": Signature(("key",), 1),
}
