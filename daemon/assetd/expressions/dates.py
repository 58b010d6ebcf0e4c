"""The date filters and `now()`."""

import calendar
import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from .date_formats import fields, read_iso, reader, zone
from .errors import TagError, excerpt, unknown_name
from .values import is_number, required_text, whole_number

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


def date(value: Any, pattern: Any, zone_name: Any, existing: Any) -> str:
    target = zone(zone_name)
    return _format(_read(value, existing, target), pattern, target)


def date_add(value: Any, amount: Any, unit_name: Any, pattern: Any, zone_name: Any, existing: Any) -> str:
    if isinstance(amount, str) and re.fullmatch(r"[+-]?[0-9]{1,18}", amount):
        amount = int(amount)
    target, count, step = zone(zone_name), whole_number(amount, "the amount"), unit(unit_name)
    moment = _read(value, existing, target)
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


def _read(value: Any, existing: Any, default_zone: tzinfo) -> datetime:
    read = read_iso if existing is None else reader(existing)
    try:
        if is_number(value):
            # As in Kestra, 13 digits are milliseconds. As seconds they would be past the year 9999.
            return datetime.fromtimestamp(value / 1000 if 10**12 <= abs(value) < 10**13 else value, default_zone)
        moment = read(required_text(value, "the date"))
    except (OverflowError, ValueError, OSError):
        if existing is not None:
            raise TagError(f"the value is not a date of the format '{excerpt(existing)}'; correct the format") from None
        raise TagError(
            "the value is not a date; give ISO 8601 text, seconds since 1970 as a number, or its existingFormat"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=default_zone)


def _format(moment: datetime, pattern: Any, target: tzinfo) -> str:
    try:
        # By way of UTC, so that a wall time in a daylight-saving gap moves past the gap.
        local = moment.astimezone(UTC).astimezone(target)
        return "".join(part if isinstance(part, str) else part(local) for part in fields(pattern))
    except OverflowError:
        raise TagError(_OUT_OF_RANGE) from None
