"""Times and durations as people write them. A time without a zone is UTC."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from assetd.model.errors import BadInput

_N = r"(\d{1,9}(?:\.\d+)?)"
_ISO_DURATION = re.compile(rf"P(?=.)(?:{_N}W)?(?:{_N}D)?(?:T(?=.)(?:{_N}H)?(?:{_N}M)?(?:{_N}S)?)?")
_SHORT_DURATION = re.compile(rf"(?=.)(?:{_N}W)?(?:{_N}D)?(?:{_N}H)?(?:{_N}M(?:IN)?)?(?:{_N}S)?")
_UNIT_SECONDS = (604800, 86400, 3600, 60, 1)
_LONGEST = timedelta(days=36525)


def iso(moment: datetime) -> str:
    """The time as ISO 8601 text in UTC, with microseconds and a Z."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def parse_duration(value: Any) -> timedelta:
    """Reads a duration in ISO 8601, such as PT5M, or in short form, such as 5min."""
    if isinstance(value, timedelta):
        return value
    if re.fullmatch(r"\d+ *M", str(value).strip()):
        raise BadInput(f"{value!r:.80} could be minutes or months. Write minutes as in 5min, and a month as 30d")
    text = str(value).upper().replace(" ", "")
    found = _ISO_DURATION.fullmatch(text) or _SHORT_DURATION.fullmatch(text)
    if not found:
        raise BadInput(
            f"{value!r:.80} is not a duration. Write one such as PT30S, PT5M, P7D or 2h; months have no fixed length"
        )
    seconds = sum(float(count or 0) * unit for count, unit in zip(found.groups(), _UNIT_SECONDS, strict=True))
    if seconds > _LONGEST.total_seconds():
        raise BadInput(f"{value!r} is longer than 100 years")
    return timedelta(seconds=seconds)


def parse_time(value: Any) -> datetime:
    """Reads a time in ISO 8601 or a common variant of it, and returns it in UTC."""
    try:
        if not isinstance(value, datetime):
            text = re.sub(r"(Z|[+-]\d\d:\d\d)\[.*\]$", r"\1", str(value).strip().upper())
            text = re.sub(r" ?(UTC|GMT)$", "Z", text)
            text = re.sub(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)", lambda d: f"{d[1]}-{d[2]:0>2}-{d[3]:0>2}", text)
            if text.isdigit() and len(text) != 8:
                raise ValueError("a count of seconds or of milliseconds")
            value = datetime.fromisoformat(re.sub(r" (?=[+-]\d)", "", text))
        moment: datetime = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        shown = str(value) if isinstance(value, datetime) else repr(value)
        raise BadInput(f"{shown:.80} is not a time. Write the year first: 2026-03-01 or 2026-03-01T06:30:00Z") from None
    return moment


def parse_past(text: str, now: datetime) -> datetime:
    """Reads a time, or a duration that counts back from `now`."""
    words = re.sub("(?i)ago$", "", text.strip())
    for parse in (parse_time, lambda given: now - parse_duration(given)):
        try:
            return now if words.lower() == "now" else parse(words)
        except BadInput:
            continue
    raise BadInput(
        f"{text!r:.80} is not a time. Write 2026-03-01, 2026-03-01T06:30+01:00, or how long ago: 5min, 2h, P7D"
    )
