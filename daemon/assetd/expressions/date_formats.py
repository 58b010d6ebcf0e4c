"""Java's date formats and time zones: how a time is printed, and how it is read."""

import calendar
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from .errors import TagError, excerpt
from .values import required_text

Field = Callable[[datetime], str]

_NAMED = {
    "iso": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "iso_milli": "yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
    "iso_sec": "yyyy-MM-dd'T'HH:mm:ssXXX",
    "iso_date": "yyyy-MM-ddXXX",
    "iso_local_date": "yyyy-MM-dd",
    "iso_ordinal_date": "yyyy-DDDXXX",
    "sql": "yyyy-MM-dd HH:mm:ss.SSSSSS",
    "sql_milli": "yyyy-MM-dd HH:mm:ss.SSS",
    "sql_sec": "yyyy-MM-dd HH:mm:ss",
}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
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
_TOKEN = re.compile(r"''|'((?:[^']|'')*+)'|([A-Za-z])\2*|.", re.DOTALL)
_OFFSET = r"Z|[+-]\d\d(?::?\d\d)?"


def zone(name: Any) -> tzinfo:
    if name is None or required_text(name, "the time zone") == "Z":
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
    return _NAMED_WITHOUT_PATTERN.get(text) or _fields(_NAMED.get(text, text))


@lru_cache(maxsize=256)
def _fields(pattern: str) -> tuple[str | Field, ...]:
    parts: list[str | Field] = []
    for token in _TOKEN.finditer(pattern):
        if token[2] and (field := _field(token[2], len(token[0]))):
            parts.append(field)
        elif token[2] or token[0] in "'[]{}#":
            raise TagError(
                f"the date format '{excerpt(pattern)}' has \"{token[0]}\", which is not supported; use a pattern such "
                f"as yyyy-MM-dd'T'HH:mm:ss, with other letters in single quotes, or a name such as iso, iso_sec or sql"
            )
        else:
            parts.append(_literal(token))
    return tuple(parts)


def _literal(token: re.Match[str]) -> str:
    """The text that a token of a pattern stands for, if it is no field."""
    return (token[1] or token[0]).replace("''", "'")


def _field(letter: str, width: int) -> Field | None:
    match letter, width:
        case "y" | "u" | "Y", 2:
            return lambda moment: f"{_NUMBERS[letter](moment) % 100:02}"
        case "M", 3 | 4:
            return lambda moment: _MONTHS[moment.month - 1][: 3 if width == 3 else None]
        case "E", 1 | 2 | 3 | 4:
            return lambda moment: DAYS[moment.weekday()][: 3 if width < 4 else None]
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


def _local_time(moment: datetime) -> str:
    """The time of day, with as many digits of the second as it needs."""
    return f"{moment:%H:%M:%S.%f}".rstrip("0").removesuffix(".")


def _instant(moment: datetime) -> str:
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds" if moment.microsecond else "seconds"
    return moment.astimezone(UTC).isoformat(timespec=digits).replace("+00:00", "Z")


def _zoned(moment: datetime) -> str:
    region = f"[{moment.tzinfo}]" if isinstance(moment.tzinfo, ZoneInfo) else ""
    return f"{moment.date()}T{_local_time(moment)}{_offset(moment, 'X', 3)}{region}"


_NAMED_WITHOUT_PATTERN: dict[str, tuple[str | Field, ...]] = {
    "iso_date_time": (_zoned,),
    "iso_zoned_date_time": (_zoned,),
    "iso_local_date_time": (*_fields("yyyy-MM-dd'T'"), _local_time),
    "iso_instant": (_instant,),
    "iso_time": (_local_time, *_fields("XXX")),
    "iso_offset_time": (_local_time, *_fields("XXX")),
    "iso_local_time": (_local_time,),
    "iso_week_date": (lambda moment: "{:04}-W{:02}-{}".format(*moment.isocalendar()), *_fields("XXX")),
    "rfc_1123_date_time": (
        *_fields("EEE, d MMM yyyy HH:mm:ss "),
        lambda moment: _offset(moment, "x", 2) if moment.utcoffset() else "GMT",
    ),
}


def read_iso(text: str) -> datetime:
    """Reads ISO 8601 text, which may end in a zone such as `[Europe/Paris]`. Raises ValueError."""
    written, _, region = text.removesuffix("]").partition("[") if text.endswith("]") else (text, "", "")
    moment = datetime.fromisoformat(written)
    if written == text:
        return moment
    return moment.astimezone(zone(region)) if moment.tzinfo else moment.replace(tzinfo=zone(region))


def reader(pattern: Any) -> Callable[[str], datetime]:
    """A function that reads text of this format, and raises ValueError for any other. The time may lack a zone."""
    fields(required_text(pattern, "existingFormat"))
    if pattern in ("iso_date", "iso_ordinal_date", "iso_week_date"):
        read_day = _reader("yyyy-DDD") if pattern == "iso_ordinal_date" else read_iso
        return lambda text: read_day(re.sub(r"(Z|[+-]\d\d:\d\d)\Z", "", text))
    if pattern == "rfc_1123_date_time":
        return lambda text: _reader("d MMM yyyy HH:mm:ss X")(re.sub(r"\A\w{3}, ", "", text).replace("GMT", "Z"))
    return read_iso if pattern in _NAMED_WITHOUT_PATTERN else _reader(_NAMED.get(pattern, pattern))


@lru_cache(maxsize=256)
def _reader(pattern: str) -> Callable[[str], datetime]:
    source, letters = "", ""
    for token in _TOKEN.finditer(pattern):
        if not (letter := token[2]):
            source += re.escape(_literal(token))
        elif letter in letters + "YwQz":
            raise _unreadable(pattern, f'has "{token[0]}", which cannot be read there')
        else:
            source += f"(?P<{letter}>{_readable(letter, len(token[0]))})"
            letters += letter
    if not re.search("[yu]", letters) or not ("D" in letters or {"M", "d"} <= set(letters)):
        raise _unreadable(pattern, "lacks the year, the month or the day")
    if re.search("[msSa]", letters) and not re.search("[HhKk]", letters):
        raise _unreadable(pattern, "lacks the hour")
    if re.search("[hK]", letters) and "a" not in letters:
        raise _unreadable(pattern, "counts 12 hours, and lacks the a for AM or PM")
    compiled = re.compile(source, re.ASCII)

    def read(text: str) -> datetime:
        if not (found := compiled.fullmatch(text)):
            raise ValueError
        return _assembled(found.groupdict())

    return read


def _readable(letter: str, width: int) -> str:
    """A regular expression for what a field prints."""
    match letter, width:
        case "M", 3 | 4:
            return "|".join(name[: 3 if width == 3 else None] for name in _MONTHS)
        case "E", _:
            return "|".join(name[: 3 if width < 4 else None] for name in DAYS)
        case "a", _:
            return "AM|PM"
        case "X" | "x" | "Z", _:
            return _OFFSET
        case "V", _:
            return r"[\w/:+-]{1,64}"
        case "y" | "u", 1 | 3:
            return r"\d{4}"
        case "D", 1 | 2:
            return rf"\d{{{width},3}}"
    return r"\d\d?" if width == 1 and letter != "S" else rf"\d{{{width}}}"


def _assembled(parts: dict[str, str]) -> datetime:
    """The time that the texts of some fields stand for, by their letters. Raises ValueError if there is none."""
    numbers = {letter: int(text) for letter, text in parts.items() if letter in _NUMBERS and text.isdigit()}
    if "M" in parts and "M" not in numbers:
        numbers["M"] = [name[:3] for name in _MONTHS].index(parts["M"][:3]) + 1
    numbers |= {letter: 2000 + numbers[letter] for letter in "yu" if len(parts.get(letter, "")) == 2}
    year = numbers.get("y", numbers.get("u", 0))
    hour = numbers.get("h", numbers.get("K", 0)) % 12 + (12 if parts.get("a") == "PM" else 0)
    moment = datetime(  # noqa: DTZ001
        year,
        month=1,
        day=1,
        hour=numbers.get("H", numbers.get("k", hour) % 24),
        minute=numbers.get("m", 0),
        second=numbers.get("s", 0),
        microsecond=int(parts.get("S", "").ljust(6, "0")[:6]),
    )
    if "D" in numbers:
        moment += timedelta(days=numbers["D"] - 1)
    else:
        moment = moment.replace(month=numbers["M"], day=numbers["d"])
    if (
        any(_NUMBERS[letter](moment) != number for letter, number in numbers.items())
        or not DAYS[moment.weekday()].startswith(parts.get("E", ""))
        or parts.get("a") == ("PM" if moment.hour < 12 else "AM")
    ):
        raise ValueError
    if numbers.keys().isdisjoint("HhKk"):
        return moment  # As in Kestra, a day without a time begins in the filter's zone, whatever zone it names.
    for name in (parts[letter] for letter in "XxZV" if letter in parts):
        moment = moment.astimezone(zone(name)) if moment.tzinfo else moment.replace(tzinfo=zone(name))
    return moment


def _unreadable(pattern: str, cause: str) -> TagError:
    return TagError(f"existingFormat '{excerpt(pattern)}' {cause}; use a pattern such as dd/MM/yyyy HH:mm")
