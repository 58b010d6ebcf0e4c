"""Functions that place a date in the week or the month. They take it as it is written, in its own zone."""

import calendar
import re
from datetime import datetime
from typing import Any

from .date_formats import DAYS, read_iso
from .errors import TagError, unknown_name
from .values import required_text

_WEEKDAYS = [name.upper() for name in DAYS]
_POSITIONS = {"FIRST": 0, "SECOND": 1, "THIRD": 2, "FOURTH": 3, "LAST": -1}


def as_written(date: Any) -> datetime:
    try:
        return read_iso(required_text(date, "the date"))
    except (OverflowError, ValueError):
        raise TagError("the value is not a date; give ISO 8601 text") from None


def day_of_week(date: Any) -> str:
    return _WEEKDAYS[as_written(date).weekday()]


def hour_of_day(date: Any) -> int:
    moment = as_written(date)
    if len(date) <= len("2026-03-01"):
        raise TagError("the date has no time of day; give one that has")
    return moment.hour


def is_weekend(date: Any) -> bool:
    return as_written(date).weekday() >= calendar.SATURDAY


def is_day_week_in_month(date: Any, day_name: Any, position_name: Any) -> bool:
    moment = as_written(date)
    return moment.day == _days_in_month(moment, {weekday(day_name)})[position(position_name)]


def is_last_working_day(date: Any, day_names: Any) -> bool:
    moment = as_written(date)
    return moment.day == _days_in_month(moment, working_days(day_names))[-1]


def weekday(name: Any) -> int:
    if (upper := required_text(name, "the day of the week").upper()) not in _WEEKDAYS:
        raise unknown_name("day of the week", upper, _WEEKDAYS)
    return _WEEKDAYS.index(upper)


def position(name: Any) -> int:
    if (upper := required_text(name, "the position").upper()) not in _POSITIONS:
        raise unknown_name("position", upper, _POSITIONS)
    return _POSITIONS[upper]


def working_days(names: Any) -> set[int]:
    listed = () if names is None else re.findall(r"[^,\s]+", required_text(names, "workingDays"))
    return set(map(weekday, listed)) or set(range(calendar.SATURDAY))


def _days_in_month(moment: datetime, weekdays: set[int]) -> list[int]:
    """The days of that month that fall on one of these days of the week."""
    first, length = calendar.monthrange(moment.year, moment.month)
    return [index + 1 for index in range(length) if (first + index) % 7 in weekdays]
