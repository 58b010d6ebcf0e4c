"""Partitions: the keys by which a write names a part of an asset, and the periods of time that such keys stand for."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

from assetd.model.errors import BadInput
from assetd.model.fields import from_json_text
from assetd.model.values import is_storable

MOST_PARTITIONS = 10_000
_LONGEST_KEY = 250
_RULE = f"A key is text of 1 to {_LONGEST_KEY} characters, not all blank"

Grain = Literal["HOUR", "DAY", "WEEK", "MONTH"]
GRAINS: tuple[Grain, ...] = get_args(Grain)
"""From the finest to the coarsest."""

Span = tuple[str, str]
"""A range of sort keys, with both of its ends."""
WHOLE_TABLE: Span = ("", "")
EVERYTHING: Span = ("", "~")

_LENGTHS = {"HOUR": timedelta(hours=1), "DAY": timedelta(days=1), "WEEK": timedelta(days=7)}
_WIDEST_OFFSET = timedelta(hours=15)
_UNITS = {"year": 0, "yyyy": 0, "y": 0, "month": 1, "mm": 1, "m": 1, "day": 2, "dd": 2, "d": 2}
_UNITS |= dict.fromkeys(("hour", "hr", "hh", "h"), 3)
_WEEK = re.compile(r"(\d{4})[-_/]?W(\d\d?)", re.ASCII)
_COMPACT = re.compile(r"((?:19|2[01])\d\d)(\d\d)(?:(\d\d)(?:[-T _/]?(\d.*))?)?", re.ASCII)
_SEPARATED = re.compile(r"(\d{4})[-/._](\d\d?)(?:[-/._](\d\d?)(?:[-T _/](\d.*))?)?", re.ASCII)
_HOUR = re.compile(r"(\d\d?)(?::?00(?::?00(?:\.0+)?)?)? ?(?:Z|UTC|([+-])(\d\d)(?::?([0-5]\d))?)?", re.ASCII)


def read_partitions(given: Any) -> tuple[list[str], str | None]:
    """The valid keys of an output's `partition`, each once, and what is wrong with the rest."""
    given = from_json_text(given)
    entries = given if isinstance(given, list | tuple) else [] if given is None else [given]
    keys = list(dict.fromkeys(str(one) for one in entries if is_key(one)))
    if len(keys) > MOST_PARTITIONS:
        return [], f"it lists {len(keys):,} keys, and the limit is {MOST_PARTITIONS:,}"
    for wrong in (one for one in entries if not is_key(one)):
        return keys, f"{wrong!r:.60} is no key. {_RULE}"
    return keys, None


def is_key(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_KEY and bool(value.strip()) and is_storable(value)
    return type(value) is int and abs(value) < 2**64


def checked_key(key: str) -> str:
    if not is_key(key):
        raise BadInput(f"the partition {key!r:.60} is no key. {_RULE}")
    return key


class Period(NamedTuple):
    """An hour, which begins at `start` in UTC, or a day, a week or a month, which does so in any time zone."""

    grain: Grain
    start: datetime
    """It has no time zone."""

    @classmethod
    def containing(cls, grain: Grain, moment: datetime, zone: tzinfo) -> "Period":
        local = moment.astimezone(zone).replace(minute=0, second=0, microsecond=0)
        if grain == "HOUR":
            return cls(grain, local.astimezone(UTC).replace(tzinfo=None))
        days_in = {"DAY": 0, "WEEK": local.weekday(), "MONTH": local.day - 1}[grain]
        return cls(grain, local.replace(hour=0, tzinfo=None, fold=0) - timedelta(days=days_in))

    @classmethod
    def between(cls, grain: Grain, start: datetime, end: datetime, zone: tzinfo) -> Iterator["Period"]:
        period = cls.containing(grain, start, zone)
        while period.bounds(zone)[0] < end:
            yield period
            period = period.following

    @property
    def following(self) -> "Period":
        if self.grain == "MONTH":
            return Period(self.grain, (self.start + timedelta(days=31)).replace(day=1))
        return Period(self.grain, self.start + _LENGTHS[self.grain])

    @property
    def name(self) -> str:
        """Its usual spelling. An hour that is not one of UTC gets the smallest offset in which it is a whole one."""
        if self.grain == "WEEK":
            return "{:04}-W{:02}".format(*self.start.isocalendar())
        if rest := -self.start.minute % 60:
            return f"{(self.start + timedelta(minutes=rest)).isoformat()[:13]}+00:{rest:02}"
        return self.start.isoformat()[: {"HOUR": 13, "DAY": 10, "MONTH": 7}[self.grain]]

    @property
    def sort_key(self) -> str:
        return self.grain[0] + self.start.isoformat()[: 16 if self.grain == "HOUR" else 10]

    def bounds(self, zone: tzinfo) -> tuple[datetime, datetime]:
        """Its start and its end, in UTC."""
        zone = UTC if self.grain == "HOUR" else zone
        start, end = (one.start.replace(tzinfo=zone).astimezone(UTC) for one in (self, self.following))
        return start, end

    def overlapping(self, grain: Grain, zone: tzinfo) -> Iterable["Period"]:
        """The periods of that grain with which it has time in common."""
        return [self] if grain == self.grain else Period.between(grain, *self.bounds(zone), zone)


@lru_cache(maxsize=2000)
def period_of(key: str) -> Period | None:
    """The period that a key stands for, in any of the usual spellings. A key for less than all of one gives None."""
    text = _without_names(key.strip().strip("/").replace("%3A", ":")).upper()
    with suppress(ValueError, OverflowError):
        if found := _WEEK.fullmatch(text):
            period = Period("WEEK", datetime.fromisocalendar(int(found[1]), int(found[2]), 1))
        elif found := _SEPARATED.fullmatch(text) or _COMPACT.fullmatch(text):
            year, month, day, time = found.groups()
            date = datetime(int(year), int(month), int(day or 1))  # noqa: DTZ001 (a date is in no zone)
            period = _hour(date, time) if time else Period("DAY" if day else "MONTH", date)
        else:
            return None
        return period if 1 < period.start.year < 9999 else None
    return None


def _without_names(key: str) -> str:
    """The values of `dt=…`, `dt=…/hour=…` or `year=…/month=…/day=…`. Any other dimension makes it no period."""
    pairs = [part.partition("=") for part in re.split(r"/(?=\w+=)", key)]
    if len(pairs) == 1:
        return pairs[0][2] or key
    by_unit = {_UNITS.get(name.lower(), -1): value for name, _, value in pairs}
    units = sorted(by_unit)
    is_whole = len(by_unit) == len(pairs) and units in ([0, 1], [0, 1, 2], [0, 1, 2, 3], [-1, 3], [2, 3])
    date = "-".join(by_unit[unit] for unit in units if unit != 3)
    return "" if not is_whole else f"{date}T{by_unit[3]}" if 3 in by_unit else date


def _hour(date: datetime, time: str) -> Period:
    if not (found := _HOUR.fullmatch(time)):
        raise ValueError("not a whole hour")
    hour, sign, hours, minutes = found.groups()
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0)) * (-1 if sign == "-" else 1)
    return Period("HOUR", date.replace(hour=int(hour), tzinfo=timezone(offset)).astimezone(UTC).replace(tzinfo=None))


def sort_key(key: str) -> str:
    """The key as it is indexed. All spellings of a period have the same one, and the whole table has the empty text."""
    return period.sort_key if (period := period_of(key)) else key and f"K{key}"


@lru_cache(maxsize=1000)
def spans(key: str) -> tuple[Span, ...]:
    """The ranges that hold the sort keys of all that overlaps a partition, in any time zone."""
    if not (period := period_of(key)):
        return ((sort_key(key), sort_key(key)),)
    start, end = period.bounds(UTC)
    found = []
    for grain in GRAINS:
        margin = _WIDEST_OFFSET if (grain == "HOUR") != (period.grain == "HOUR") else timedelta()
        first, last = (
            Period.containing(grain, at, UTC) for at in (start - margin, end + margin - timedelta(minutes=1))
        )
        found.append((first.sort_key, max(last.sort_key, period.sort_key if grain == period.grain else "")))
    return tuple(found)


@lru_cache(maxsize=2000)
def _bounds(key: str, zone: tzinfo) -> tuple[datetime, datetime] | None:
    period = period_of(key)
    return period.bounds(zone) if period else None


@lru_cache(maxsize=8)
def _by_sort_key(keys: tuple[str, ...]) -> list[tuple[str, ...]]:
    return sorted((sort_key(key), key) for key in keys)


class Partition(NamedTuple):
    """A partition as a trigger or a question means it: a period in the time zone `zone`, or without one only a text."""

    name: str
    zone: tzinfo | None = None

    @classmethod
    def of(cls, key: str, zone: tzinfo) -> "Partition":
        """The period that a key stands for, if it does."""
        return cls(period.name, zone) if (period := period_of(key)) else cls(key)

    @property
    def bounds(self) -> tuple[datetime, datetime] | None:
        return _bounds(self.name, self.zone) if self.zone else None

    def overlaps(self, key: str) -> bool:
        if not (self.zone and (own := self.bounds)):
            return key == self.name
        other = _bounds(key, self.zone)
        return bool(other and other[0] < own[1] and own[0] < other[1])

    def overlapping_among(self, keys: Sequence[str]) -> list[str]:
        """Those of many keys that overlap it. Asked again for the same keys, it does not look at them all."""
        ordered = _by_sort_key(tuple(keys))
        near = (
            ordered[bisect_left(ordered, (low,)) : bisect_left(ordered, (f"{high}\0",))]
            for low, high in spans(self.name)
        )
        return [key for some in near for _, key in some if self.overlaps(key)]

    def is_covered_by(self, keys: Iterable[str]) -> bool:
        return not self.first_gap(keys) if self.bounds else self.name in keys

    def first_gap(self, keys: Iterable[str]) -> datetime | None:
        """The first instant of its period that none of the keys covers."""
        assert self.zone and self.bounds
        reached, own_end = self.bounds
        for start, end in sorted(filter(None, (_bounds(key, self.zone) for key in keys))):
            reached = max(reached, end) if start <= reached else reached
        return reached if reached < own_end else None

    def variables(self) -> dict[str, str]:
        """What a flow sees of it in `trigger`."""
        found = {"partition": self.name}
        for name, moment in zip(("partitionStart", "partitionEnd"), self.bounds or (), strict=False):
            found[name] = moment.astimezone(self.zone).isoformat(timespec="microseconds").replace("+00:00", "Z")
        return found


def contains(outer: str, inner: str, zone: tzinfo) -> bool:
    """Whether one key stands for all that another does. The empty key is the whole table."""
    if not outer or outer == inner:
        return True
    around, within = _bounds(outer, zone), _bounds(inner, zone)
    return bool(around and within and around[0] <= within[0] and within[1] <= around[1])
