"""The date filters and `now()`, which read ISO 8601 text and print it with Java's patterns."""

import calendar
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from .errors import TagError, excerpt, unknown_name
from .values import is_number, required_text, whole_number

Field = Callable[[datetime], str]

_NAMED = {
    "iso": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "iso_milli": "yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
    "iso_sec": "yyyy-MM-dd'T'HH:mm:ssXXX",
    "iso_date": "yyyy-MM-ddXXX",
    "iso_local_date": "yyyy-MM-dd",
    "sql": "yyyy-MM-dd HH:mm:ss.SSSSSS",
    "sql_milli": "yyyy-MM-dd HH:mm:ss.SSS",
    "sql_sec": "yyyy-MM-dd HH:mm:ss",
}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_NUMBERS: dict[str, Callable[[datetime], int]] = {
    "y": lambda moment: moment.year,
    "u": lambda moment: moment.year,
    "Y": lambda moment: _end_of_week(moment).year,
    "w": lambda moment: (_end_of_week(moment).timetuple().tm_yday + 6) // 7,
    "Q": lambda moment: (moment.month + 2) // 3,
    "M": lambda moment: moment.month,
    "D": lambda moment: moment.timetuple().tm_yday,
    "d": lambda moment: moment.day,
    "H": lambda moment: moment.hour,
    "k": lambda moment: moment.hour or 24,
    "K": lambda moment: moment.hour % 12,
    "h": lambda moment: moment.hour % 12 or 12,
    "m": lambda moment: moment.minute,
    "s": lambda moment: moment.second,
}
_ELAPSED = {
    "MICROS": timedelta(microseconds=1),
    "MILLIS": timedelta(milliseconds=1),
    "SECONDS": timedelta(seconds=1),
    "MINUTES": timedelta(minutes=1),
    "HOURS": timedelta(hours=1),
    "HALF_DAYS": timedelta(hours=12),
}
_IN_DAYS = {"DAYS": 1, "WEEKS": 7}
_IN_MONTHS = {"MONTHS": 1, "YEARS": 12, "DECADES": 120, "CENTURIES": 1200}
_OUT_OF_RANGE = "the date is out of range; keep it within the years 1 to 9999"


def now(pattern: Any, zone_name: Any) -> str:
    return _format(datetime.now(UTC), pattern, zone(zone_name))


def date(value: Any, pattern: Any, zone_name: Any) -> str:
    target = zone(zone_name)
    return _format(_read(value, target), pattern, target)


def date_add(value: Any, amount: Any, unit_name: Any, pattern: Any, zone_name: Any) -> str:
    target, count, step = zone(zone_name), whole_number(amount, "the amount"), unit(unit_name)
    moment = _read(value, target)
    try:
        if step in _ELAPSED:
            moment = moment.astimezone(UTC) + count * _ELAPSED[step]
        elif step in _IN_DAYS:
            moment += timedelta(days=count * _IN_DAYS[step])
        else:
            year, month = divmod(moment.year * 12 + moment.month - 1 + count * _IN_MONTHS[step], 12)
            moment = moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))
    except (OverflowError, ValueError):
        raise TagError(_OUT_OF_RANGE) from None
    return _format(moment, pattern, target)


def unit(name: Any) -> str:
    known = (*_ELAPSED, *_IN_DAYS, *_IN_MONTHS)
    if required_text(name, "the unit") not in known:
        raise unknown_name("unit", name, known)
    return str(name)


def zone(name: Any) -> tzinfo:
    if name is None or required_text(name, "the time zone") in ("Z", "UTC"):
        return UTC
    try:
        if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?([0-5]\d))?", name):
            span = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(-span if offset[1] == "-" else span)
        if re.fullmatch(r"[\w+-]{1,30}(/[\w+-]{1,30}){0,2}", name, re.ASCII):
            return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError, TypeError):
        pass
    raise TagError(
        f"unknown time zone '{excerpt(name)}'; give a name such as Europe/Paris, or an offset such as +02:00"
    )


def fields(pattern: Any) -> tuple[str | Field, ...]:
    """Parses a date format into literal text and functions that each print one field."""
    text = "iso" if pattern is None else required_text(pattern, "the date format")
    if len(text) > 200:
        raise TagError("the date format is longer than 200 characters; shorten it")
    return _fields(_NAMED.get(text, text))


@lru_cache(maxsize=256)
def _fields(pattern: str) -> tuple[str | Field, ...]:
    parts: list[str | Field] = []
    for token in re.finditer(r"''|'((?:[^']|'')*+)'|([A-Za-z])\2*|.", pattern, re.DOTALL):
        if token[0] == "''" or token[1]:
            parts.append((token[1] or "''").replace("''", "'"))
        elif token[2] and (field := _field(token[2], len(token[0]))):
            parts.append(field)
        elif token[2] or token[0] in "'[]{}#":
            raise TagError(
                f"the date format '{excerpt(pattern)}' has \"{token[0]}\", which is not supported; use a pattern such "
                f"as yyyy-MM-dd'T'HH:mm:ss, with other letters in single quotes, or one of {', '.join(_NAMED)}"
            )
        else:
            parts.append(token[0])
    return tuple(parts)


def _field(letter: str, width: int) -> Field | None:
    match letter, width:
        case "y" | "u" | "Y", 2:
            return lambda moment: f"{_NUMBERS[letter](moment) % 100:02}"
        case "M", 3 | 4:
            return lambda moment: _MONTHS[moment.month - 1][: 3 if width == 3 else None]
        case "E", 1 | 2 | 3 | 4:
            return lambda moment: _DAYS[moment.weekday()][: 3 if width < 4 else None]
        case "a", 1:
            return lambda moment: "AM" if moment.hour < 12 else "PM"
        case "S", _ if width <= 9:
            return lambda moment: f"{moment.microsecond:06}000"[:width]
        case "X" | "x" | "Z", 1 | 2 | 3:
            return lambda moment: _offset(moment, letter, width)
        case "z", 1 | 2 | 3:
            return lambda moment: moment.tzname() or ""
        case "V", 2:
            return lambda moment: str(moment.tzinfo)
    if letter in _NUMBERS and (width <= 2 or letter in "yuY" or (letter, width) == ("D", 3)):
        return lambda moment: f"{_NUMBERS[letter](moment):0{width}}"
    return None


def _end_of_week(moment: datetime) -> datetime:
    """The Saturday that ends the week. Java's English weeks start on Sunday, and belong to the year they end in."""
    return moment + timedelta(days=(calendar.SATURDAY - moment.weekday()) % 7)


def _offset(moment: datetime, letter: str, width: int) -> str:
    offset = moment.strftime("%z")[:5]
    if letter == "X" and offset == "+0000":
        return "Z"
    if letter == "Z" or width == 2:
        return offset
    return f"{offset[:3]}:{offset[3:]}" if width == 3 else offset.removesuffix("00")


def _read(value: Any, default_zone: tzinfo) -> datetime:
    try:
        if is_number(value):
            return datetime.fromtimestamp(value, default_zone)
        moment = datetime.fromisoformat(required_text(value, "the date"))
    except (OverflowError, ValueError, OSError):
        raise TagError("the value is not a date; give ISO 8601 text, or seconds since 1970 as a number") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=default_zone)


def _format(moment: datetime, pattern: Any, target: tzinfo) -> str:
    try:
        # By way of UTC, so that a wall time in a daylight-saving gap moves past the gap.
        local = moment.astimezone(UTC).astimezone(target)
        return "".join(part if isinstance(part, str) else part(local) for part in fields(pattern))
    except OverflowError:
        raise TagError(_OUT_OF_RANGE) from None
