import cProfile
import pstats
import random
import subprocess
import sys
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from assetd.triggers.cron import Cron

BERLIN = "Europe/Berlin"


def utc(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def assert_ticks(cron: Cron, start: str, *expected: str) -> None:
    moment = utc(start)
    for index, tick in enumerate(map(utc, expected)):
        assert cron.after(moment) == tick
        if index:
            assert cron.before(tick) == moment
        moment = tick


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("*/20 * * * *", ["2026-01-01 00:20", "2026-01-01 00:40", "2026-01-01 01:00"]),
        ("50/5 * * * *", ["2026-01-01 00:50", "2026-01-01 00:55", "2026-01-01 01:50"]),
        ("0 9-17/8,12 * * *", ["2026-01-01 09:00", "2026-01-01 12:00", "2026-01-01 17:00"]),
        (" 0  0 31 Feb-APR,dec * ", ["2026-03-31", "2026-12-31"]),
        ("0 0 29 2 *", ["2028-02-29", "2032-02-29"]),
        ("0 0 L * *", ["2026-01-31", "2026-02-28", "2026-03-31", "2026-04-30"]),
        ("0 0 15,l feb *", ["2026-02-15", "2026-02-28", "2027-02-15", "2027-02-28", "2028-02-15", "2028-02-29"]),
        ("0 0 L 4 mon", ["2026-04-06", "2026-04-13", "2026-04-20", "2026-04-27", "2026-04-30"]),
        ("@yearly", ["2027-01-01"]),
        ("@annually", ["2027-01-01"]),
        ("@monthly", ["2026-02-01"]),
        ("@weekly", ["2026-01-04"]),
        ("@Daily", ["2026-01-02"]),
        ("@midnight", ["2026-01-02"]),
        ("@hourly", ["2026-01-01 01:00"]),
    ],
)
def test_steps_ranges_lists_names_and_nicknames_tick_as_written(expression: str, expected: list[str]) -> None:
    assert_ticks(Cron(expression), "2026-01-01", *expected)


@pytest.mark.parametrize("sunday", ["0", "7", "SUN", "sun-sun"])
def test_zero_and_seven_are_sunday(sunday: str) -> None:
    assert_ticks(Cron(f"0 0 * * {sunday}"), "2026-01-01", "2026-01-04", "2026-01-11")


@pytest.mark.parametrize("weekend", ["5-7", "fri-sun", "5-0", "Fri-7"])
def test_a_range_may_end_on_sunday(weekend: str) -> None:
    assert_ticks(Cron(f"0 0 * * {weekend}"), "2026-01-01", "2026-01-02", "2026-01-03", "2026-01-04", "2026-01-09")


def test_either_day_field_is_enough_when_both_are_set() -> None:
    assert_ticks(Cron("0 0 13 * fri"), "2026-01-03", "2026-01-09", "2026-01-13", "2026-01-16")
    assert_ticks(Cron("0 0 30 2 mon"), "2026-02-20", "2026-02-23", "2027-02-01")


def test_seconds_come_first() -> None:
    cron = Cron("*/30 5 * * * *", with_seconds=True)
    assert_ticks(cron, "2026-01-01", "2026-01-01 00:05:00", "2026-01-01 00:05:30", "2026-01-01 01:05:00")


def test_a_microsecond_decides_which_side_a_tick_is_on() -> None:
    cron, tick = Cron("* * * * * *", with_seconds=True), utc("2026-01-01")
    assert cron.after(tick - timedelta.resolution) == cron.before(tick + timedelta.resolution) == tick


def test_a_moment_in_any_zone_gives_a_tick_in_utc() -> None:
    tick = Cron("0 9 * * *", BERLIN).after(datetime(2026, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")))
    assert tick.isoformat() == "2026-01-01T08:00:00+00:00"


def test_the_day_after_the_clocks_go_forward_is_not_lost() -> None:
    assert_ticks(Cron("0 0 * * *", BERLIN), "2026-03-28", "2026-03-28 23:00", "2026-03-29 22:00", "2026-03-30 22:00")


def test_a_skipped_time_runs_shifted_by_the_gap() -> None:
    assert_ticks(Cron("30 2 * * *", BERLIN), "2026-03-28", "2026-03-28 01:30", "2026-03-29 01:30", "2026-03-30 00:30")


def test_a_shifted_time_does_not_hide_a_real_one_that_it_passes() -> None:
    assert_ticks(Cron("15,40 2 4 10 *", "Australia/Lord_Howe"), "2026-01-01", "2026-10-03 15:40", "2026-10-03 15:45")


def test_a_repeated_time_runs_once() -> None:
    assert_ticks(Cron("30 2 * * *", BERLIN), "2026-10-25", "2026-10-25 00:30", "2026-10-26 01:30")


def test_a_cron_for_every_hour_keeps_its_pace_through_the_repeated_hour() -> None:
    ticks = [f"2026-10-25 {clock}" for clock in ("00:30", "01:00", "01:30", "02:00")]
    assert_ticks(Cron("*/30 * * * *", BERLIN), "2026-10-25", *ticks)


@pytest.mark.parametrize(
    ("expression", "moment", "expected"),
    [
        ("* * * * * *", "2026-10-25 01:00:00", "2026-10-25 00:59:59"),
        ("* * 2 * * *", "2026-10-25 01:59:00", "2026-10-25 00:59:59"),
        ("* * * 29 2 *", "2104-02-01", "2096-02-29 22:59:59"),
    ],
)
@pytest.mark.slow
def test_looking_back_is_quick_however_dense_or_rare_the_ticks(expression: str, moment: str, expected: str) -> None:
    cron = Cron(expression, BERLIN, with_seconds=True)
    with cProfile.Profile() as profile:
        assert cron.before(utc(moment)) == utc(expected)
    assert pstats.Stats(profile).total_calls < 3_000_000


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "needs 5 fields, not 0"),
        ("0 0 0 * * *", "set withSeconds"),
        ("@reboot", "use one of @yearly"),
        ("60 * * * *", "no minute '60'; use 0 to 59"),
        ("0 0 LW * *", "no day of the month 'lw'; use 1 to 31"),
        ("0 0 * * 8", "use 0 to 7, or sun to sat"),
        ("1,,2 * * * *", "cannot read the minute ''"),
        ("0 22-2 * * *", "runs backwards; write 22-23,0-2"),
        ("*/0 * * * *", "use 1 to 60"),
        ("*/90 * * * *", "use 1 to 60"),
        ("0 0 30 2 *", "never fires.*up to 29"),
        ("0 0 31 apr,jun *", "never fires.*up to 30"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause_and_remedy(expression: str, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        Cron(expression)


def test_with_seconds_refuses_five_fields() -> None:
    with pytest.raises(ValueError, match="withSeconds needs 6 fields, not 5"):
        Cron("* * * * *", with_seconds=True)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "Europe", "", "../UTC"])
def test_an_unknown_zone_is_refused(zone: str) -> None:
    with pytest.raises(ValueError, match=r"unknown time zone.*Europe/Berlin"):
        Cron("@daily", zone)


def test_a_moment_without_a_zone_is_refused() -> None:
    with pytest.raises(ValueError, match="has no time zone"):
        Cron("@daily").after(datetime.fromisoformat("2026-01-01"))


@pytest.mark.slow
def test_importing_the_module_does_not_load_apscheduler() -> None:
    program = "import sys, assetd.triggers.cron; assert 'apscheduler' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def brute_force(fields: list[list[int]], zone: ZoneInfo, around: datetime) -> list[datetime]:
    """Every tick within nine days, by trying each day. An empty field stands for `*`."""
    minutes, hours, days, weekdays = fields
    ticks = set()
    for day in (around + timedelta(days=distance) for distance in range(-9, 10)):
        if (days or weekdays) and day.day not in days and day.isoweekday() % 7 not in weekdays:
            continue
        for hour in hours or range(24):
            for minute in minutes:
                wall = day.replace(hour=hour, minute=minute, tzinfo=zone)
                first, second = wall.astimezone(UTC), wall.replace(fold=1).astimezone(UTC)
                ticks |= {first, second} if not hours and second > first else {first}
    return sorted(ticks)


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("UTC", "2028-02-29"),
        (BERLIN, "2026-03-29 01:00"),
        (BERLIN, "2026-10-25 01:00"),
        ("America/Santiago", "2024-04-07 03:00"),  # at midnight
        ("America/Santiago", "2024-09-08 04:00"),
        ("Australia/Lord_Howe", "2026-04-04 15:00"),  # by half an hour
        ("Australia/Lord_Howe", "2026-10-03 15:30"),
        ("Pacific/Apia", "2011-12-30 10:00"),  # by a whole day
    ],
)
@pytest.mark.slow
def test_random_crons_agree_with_brute_force_when_the_clocks_change(zone: str, change: str) -> None:
    dice = random.Random(f"{zone} {change}")
    for _ in range(25):
        weekdays = dice.choice([[], dice.sample(range(7), 3)])
        fields = [
            dice.sample(range(0, 60, 5), dice.randint(1, 4)),
            dice.choice([[], dice.sample([0, 1, 2, 3, 12, 23], dice.randint(1, 3))]),
            dice.choice([[], dice.sample(range(1, 32), 10)]) if weekdays else [],
            weekdays,
        ]
        expression = "{} {} {} * {}".format(*(",".join(map(str, field)) or "*" for field in fields))
        cron, ticks = Cron(expression, zone), brute_force(fields, ZoneInfo(zone), utc(change))
        for spread in (12, 12, 24, 24, 400):
            moment = utc(change) + timedelta(minutes=5 * dice.randint(-spread, spread), seconds=dice.randint(-1, 1))
            assert cron.after(moment) == ticks[bisect_right(ticks, moment)], (expression, moment)
            assert cron.before(moment) == ticks[bisect_left(ticks, moment) - 1], (expression, moment)
