"""Works out the ticks of a cron expression.

APScheduler finds the matching wall-clock times. It is given plain lists of numbers and no time zone, because it numbers
weekdays from Monday, ANDs the two day fields, and can lose a day at a daylight-saving change.
"""

import calendar
import re
from collections.abc import Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_SECOND = timedelta(seconds=1)
_DAY = timedelta(days=1)
_LEAP_YEAR = 2000
_TERM = re.compile(r"(?:\*|(?P<first>\w{1,9})(?:-(?P<last>\w{1,9}))?)(?:/(?P<step>\d{1,9}))?", re.ASCII)
_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


@dataclass(frozen=True)
class _Field:
    """One field of a cron expression, with the values and the names that it allows."""

    label: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def parse(self, text: str) -> set[int]:
        return {value for term in text.split(",") for value in self._term(term)}

    def _term(self, term: str) -> range:
        match = _TERM.fullmatch(term)
        if not match:
            raise ValueError(f"cannot read the {self.label} {term!r}; write *, a value, a range a-b or a step */n")
        first = self._value(match["first"]) if match["first"] else self.low
        if match["last"]:
            last = self._value(match["last"])
        else:
            last = self.high if match["step"] or not match["first"] else first
        if self is _WEEKDAY and first > last == 0:
            last = 7
        if first > last:
            raise ValueError(
                f"the {self.label} range {term!r} runs backwards; write {first}-{self.high},{self.low}-{last}"
            )
        step, size = int(match["step"] or 1), self.high - self.low + 1
        if not 1 <= step <= size:
            raise ValueError(f"the {self.label} step in {term!r} is out of range; use 1 to {size}")
        return range(first, last + 1, step)

    def _value(self, text: str) -> int:
        if text in self.names:
            return self.low + self.names.index(text)
        if text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        names = f", or {self.names[0]} to {self.names[-1]}" if self.names else ""
        raise ValueError(f"there is no {self.label} {text!r}; use {self.low} to {self.high}{names}")


_CLOCK = (_Field("second", 0, 59), _Field("minute", 0, 59), _Field("hour", 0, 23))
_MONTH_DAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"))
_WEEKDAY = _Field("day of the week", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))


class Cron:
    """The ticks of a cron expression in a time zone.

    When the clocks go forward, a time that they skip ticks later by the length of the gap. When they go back, a time
    that they repeat ticks only the first time round. The exception is an expression that covers all 24 hours, such as
    `*/5 * * * *`, which goes on ticking through the repeated hour.
    """

    def __init__(self, expression: str, timezone: str = "UTC", with_seconds: bool = False) -> None:
        from apscheduler.triggers.cron import CronTrigger

        try:
            self._zone = ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"unknown time zone {timezone!r}; use an IANA name such as Europe/Berlin") from None
        try:
            patterns = _patterns(*_split(expression, with_seconds))
        except ValueError as error:
            raise ValueError(f"cron {expression!r}: {error}") from None
        self._every_hour = len(patterns[0]["hour"]) == 24
        self._triggers = [
            CronTrigger(timezone=UTC, **{name: ",".join(map(str, values)) for name, values in pattern.items()})
            for pattern in patterns
        ]

    def after(self, moment: datetime) -> datetime:
        """The first tick strictly after `moment`, in UTC."""
        moment = _whole_second(moment)
        # Near a change of the clocks, the next tick may be written in the offset of either side.
        offsets = {(moment + shift).astimezone(self._zone).utcoffset() or timedelta() for shift in (-_DAY, _DAY)}
        return min(self._search(moment.replace(tzinfo=None) + offset, moment) for offset in offsets)

    def before(self, moment: datetime) -> datetime:
        """The last tick strictly before `moment`, in UTC."""
        # APScheduler only looks forward, so reach back until there is a tick, then bisect.
        ceiling = _whole_second(moment - timedelta.resolution)
        reach = _SECOND
        while (tick := self.after(ceiling - reach)) > ceiling:
            ceiling, reach = ceiling - reach, reach * 8
        while tick < ceiling:
            middle = _whole_second(tick + (ceiling - tick) / 2)
            if (later := self.after(middle)) <= ceiling:
                tick = later
            else:
                ceiling = middle
        return tick

    def local(self, tick: datetime) -> str:
        """The tick as ISO text, with the offset of the time zone."""
        return tick.astimezone(self._zone).isoformat(timespec="microseconds").replace("+00:00", "Z")

    def _search(self, wall: datetime, moment: datetime) -> datetime:
        """The first tick after `moment`, among the wall-clock times after `wall`."""
        ticks: list[datetime] = []
        while True:
            start = (wall + _SECOND).replace(tzinfo=UTC)
            wall = min(trigger.get_next_fire_time(None, start) for trigger in self._triggers).replace(tzinfo=None)
            first, second = (wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1))
            skipped, repeated = second < first, second > first
            if first > moment:
                ticks.append(first)
            elif repeated and self._every_hour and second > moment:
                ticks.append(second)
            # A skipped time moves forward, perhaps past a real one that follows it on the wall.
            if ticks and not skipped:
                return min(ticks)
            wall = wall.replace(second=59)  # clocks change on whole minutes


def _whole_second(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise ValueError(f"{moment} has no time zone; pass an aware datetime")
    return moment.astimezone(UTC).replace(microsecond=0)


def _split(expression: str, with_seconds: bool) -> list[str]:
    """The six fields, seconds first."""
    text = expression.strip().lower()
    if text.startswith("@"):
        if text not in _NICKNAMES:
            raise ValueError(f"unknown nickname; use one of {', '.join(_NICKNAMES)}")
        return ["0", *_NICKNAMES[text].split()]
    fields = text.split()
    if with_seconds and len(fields) != 6:
        raise ValueError(f"withSeconds needs 6 fields, not {len(fields)}; write second minute hour day month weekday")
    if not with_seconds and len(fields) != 5:
        raise ValueError(
            f"needs 5 fields, not {len(fields)}; write minute hour day month weekday, "
            "or set withSeconds to put seconds first"
        )
    return fields if with_seconds else ["0", *fields]


def _patterns(second: str, minute: str, hour: str, day: str, month: str, weekday: str) -> list[dict[str, Set[object]]]:
    """APScheduler's arguments: one set for each kind of day that counts. A time ticks if it matches any."""
    numbered = [term for term in day.split(",") if term != "l"]
    months, days = _MONTH.parse(month), {number for term in numbered for number in _MONTH_DAY.parse(term)}
    common: dict[str, Set[object]] = {
        field.label: field.parse(text) for field, text in zip(_CLOCK, (second, minute, hour), strict=True)
    }
    common["month"] = months
    patterns = [common | {"day": {"last"}}] if "l" in day.split(",") else []
    if weekday != "*":
        patterns.append(common | {"day_of_week": {(number - 1) % 7 for number in _WEEKDAY.parse(weekday)}})
    longest = max(calendar.monthrange(_LEAP_YEAR, number)[1] for number in months)
    if days and (day != "*" or weekday == "*") and min(days) <= longest:
        patterns.append(common | {"day": days})
    if not patterns:
        raise ValueError(f"never fires, as none of its months has a day {min(days)}; use a day up to {longest}")
    return patterns
