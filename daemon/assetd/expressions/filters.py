"""The filters and functions that a template can call, and their parameters."""

import base64
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import date_formats, dates, days, jq_programs, patterns
from .errors import TagError
from .operators import in_range, inclusive_range, is_empty
from .values import (
    Json,
    from_json,
    is_number,
    joined,
    kind_of,
    required_text,
    text_of,
    to_json,
    url_encode,
    whole_number,
)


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
    edits_text: bool = False
    """Whether the filter's result is its text with some changes, so that what was URL-encoded still is."""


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


def _join(value: Any, separator: Any) -> str:
    if not isinstance(value, list):
        raise TagError(f"join cannot take {kind_of(value)}; give it a list")
    return joined(value, text_of(separator))


def _sort(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TagError(f"sort cannot take {kind_of(value)}; give it a list")
    kinds = sorted(set(map(kind_of, value)))
    if len(value) > 1 and kinds not in (["text"], ["a number"], ["a boolean"]):
        raise TagError(f"sort cannot order a list that holds {' and '.join(kinds)}; use jq('sort') or jq('sort_by(…)')")
    return sorted(value)


def _abs(value: Any) -> float:
    if not is_number(value):
        raise TagError(f"abs cannot take {kind_of(value)}; fromJson() turns text into a number")
    return in_range(abs(value))


def _capitalize(value: Any) -> str:
    # Java leaves a letter such as ß, whose capital is two letters.
    return re.sub(r"\S", lambda first: min(first[0].title(), first[0], key=len), str(text_of(value)), count=1)


def _abbreviate(value: Any, length: Any) -> str:
    text, most = text_of(value), whole_number(length, "the length")
    if most < 0:
        raise TagError("the length is negative; give 0 or more")
    if len(text) < most or len(text) <= 3:
        return text
    return text[:most] if most <= 3 else text[: most - 3] + "..."


def _starts_with(value: Any, start: Any) -> bool:
    return text_of(value).startswith(required_text(start, "the start"))


def _slugify(value: Any) -> str:
    dashed = re.sub(r"[\s_]", "-", text_of(value), flags=re.ASCII)
    kept = re.sub(r"[^A-Za-z0-9-]", "", unicodedata.normalize("NFD", dashed))
    return re.sub("-+", "-", kept).strip("-").lower()


_DATE = ("format", "timeZone")
_DATE_CHECKS: dict[str, Callable[[Any], object]] = {
    "format": date_formats.fields,
    "existingFormat": date_formats.reader,
    "timeZone": date_formats.zone,
    "unit": dates.unit,
}
_OF_A_DATE = Signature(("date",), 1)

FILTERS = {
    "abbreviate": Builtin(_abbreviate, Signature(("length",), 1), edits_text=True),
    "abs": Builtin(_abs, takes_null=True),
    "base64encode": Builtin(lambda value: base64.b64encode(text_of(value).encode(errors="replace")).decode()),
    "capitalize": Builtin(_capitalize, edits_text=True),
    "date": Builtin(dates.date, Signature((*_DATE, "existingFormat"), 0, _DATE_CHECKS)),
    "dateAdd": Builtin(dates.date_add, Signature(("amount", "unit", *_DATE, "existingFormat"), 2, _DATE_CHECKS)),
    "default": Builtin(lambda value, other: other if is_empty(value) else value, Signature(("default",), 1), True),
    "first": Builtin(lambda value: next(iter(_sequence(value, "first")), None)),
    "join": Builtin(_join, Signature(("separator",))),
    "jq": Builtin(jq_programs.run, Signature(("expression",), 1, {"expression": jq_programs.check})),
    "last": Builtin(lambda value: next(reversed(_sequence(value, "last")), None)),
    "length": Builtin(_length, takes_null=True),
    "lower": Builtin(lambda value: text_of(value).lower(), edits_text=True),
    "raw": Builtin(lambda value: value),
    "replace": Builtin(patterns.replace, Signature(("replace_pairs", "regexp"), 1), edits_text=True),
    "slice": Builtin(_slice, Signature(("fromIndex", "toIndex")), edits_text=True),
    "slugify": Builtin(_slugify),
    "sort": Builtin(_sort),
    "split": Builtin(patterns.split, Signature(("delimiter", "limit"), 1, {"delimiter": patterns.check_delimiter})),
    "startsWith": Builtin(_starts_with, Signature(("value",), 1)),
    "toJson": Builtin(lambda value: Json(to_json(value)), takes_null=True),
    "trim": Builtin(lambda value: text_of(value).strip(), edits_text=True),
    "upper": Builtin(lambda value: text_of(value).upper(), edits_text=True),
    "urlencode": Builtin(lambda value: url_encode(text_of(value))),
}
FUNCTIONS = {
    "dayOfMonth": Builtin(lambda date: days.as_written(date).day, _OF_A_DATE),
    "dayOfWeek": Builtin(days.day_of_week, _OF_A_DATE),
    "fromJson": Builtin(from_json, Signature(("json",), 1)),
    "hourOfDay": Builtin(days.hour_of_day, _OF_A_DATE),
    "isDayWeekInMonth": Builtin(
        days.is_day_week_in_month,
        Signature(("date", "dayOfWeek", "position"), 3, {"dayOfWeek": days.weekday, "position": days.position}),
    ),
    "isLastWorkingDay": Builtin(
        days.is_last_working_day, Signature(("date", "workingDays"), 1, {"workingDays": days.working_days})
    ),
    "isWeekend": Builtin(days.is_weekend, _OF_A_DATE),
    "monthOfYear": Builtin(lambda date: days.as_written(date).month, _OF_A_DATE),
    "now": Builtin(dates.now, Signature(_DATE, 0, _DATE_CHECKS)),
    "range": Builtin(inclusive_range, Signature(("start", "end", "increment"), 2)),
}
HOST_FUNCTIONS = {
    "assets": Signature(("id", "type", "namespace", "metadata")),
    "errorLogs": Signature(),
    "kv": Signature(("key", "namespace", "errorOnMissing"), 1),
    "secret": Signature(("key",), 1),
}
