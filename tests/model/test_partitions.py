"""The spellings of periods, and which keys cover which."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assetd.model.partitions import GRAINS, Partition, Period, period_of, read_partitions, sort_key, spans

BERLIN, KOLKATA = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Kolkata")
SPELLINGS = {
    "2026-03-01": [
        *("20260301", "2026/03/01", "2026.3.1", "2026_03_01", " 2026-03-01 ", "dt=2026-03-01", "DT=20260301/"),
        *("year=2026/month=03/day=01", "day=1/month=3/year=2026", "date=2026/03/01"),
    ],
    "2026-03-01T05": [
        *("2026-03-01T05:00:00Z", "2026-03-01t05z", "2026-03-01 05:00", "2026030105", "2026/03/01/05"),
        *("2026-03-01T06+01:00", "2026-03-01T00:00:00.000-05:00", "dt=2026-03-01/hour=05", "20260301T050000Z"),
        "ts=2026-03-01 05%3A00%3A00",
    ],
    "2026-W09": ["2026W09", "2026-w9", "week=2026-W09"],
    "2026-03": ["202603", "2026/3", "month=2026-03", "year=2026/month=03"],
}


@pytest.mark.parametrize(("name", "key"), [(name, key) for name, keys in SPELLINGS.items() for key in (name, *keys)])
def test_each_usual_spelling_gives_its_period(name, key):
    assert period_of(key).name == name


@pytest.mark.parametrize(
    "key",
    [
        *("eu", "2026", "2026-13", "2026-02-30", "2026-W54", "01/03/2026", "260301", "2026-03-01T24", "0000-01-01"),
        *("2026-03-01T05:15", "dt=2026-03-01/region=eu", "dt=2026-03-01/shard=05", "2026-03-01/eu", "9999-12-31"),
        *("region=eu/hour=05", "year=2026/day=01"),
    ],
)
def test_a_key_for_less_than_a_period_or_for_none_is_no_period(key):
    assert period_of(key) is None


def hours(first, count):
    return [f"{datetime.fromisoformat(first) + timedelta(hours=n):%Y-%m-%dT%H}" for n in range(count)]


@pytest.mark.parametrize(
    ("day", "zone", "first", "count"),
    [
        ("2026-03-01", UTC, "2026-03-01T00", 24),
        ("2026-03-29", BERLIN, "2026-03-28T23", 23),
        ("2026-10-25", BERLIN, "2026-10-24T22", 25),
        ("2026-03-01", KOLKATA, "2026-02-28T18", 25),
    ],
)
def test_a_day_takes_all_of_its_hours(day, zone, first, count):
    keys, partition = hours(first, count), Partition(day, zone)
    assert partition.is_covered_by(keys)
    assert not any(partition.is_covered_by(keys[:n] + keys[n + 1 :]) for n in range(count))


def test_a_period_is_covered_by_itself_a_coarser_one_or_a_mix_and_a_key_only_by_its_text():
    assert all(Partition("2026-03-01", BERLIN).is_covered_by([key]) for key in ("20260301", "2026-03", "2026-W09"))
    assert Partition("2026-02", UTC).is_covered_by(["2026-02-01", *(f"2026-W0{n}" for n in range(6, 10))])
    assert not Partition("2026-03-01").is_covered_by(["20260301", "2026-03"])


@given(
    st.sampled_from(GRAINS),
    st.sampled_from(GRAINS),
    st.datetimes(datetime.fromisoformat("2025-12-01"), datetime.fromisoformat("2027-01-31"), timezones=st.just(UTC)),
    st.sampled_from([UTC, BERLIN, KOLKATA, ZoneInfo("Pacific/Kiritimati"), ZoneInfo("America/Santiago")]),
)
def test_the_ranges_that_are_read_hold_all_that_overlaps_in_any_zone(grain, other, moment, zone):
    period = Period.containing(grain, moment, zone)
    assert period_of(period.name) == period
    for one in period.overlapping(other, zone):
        assert Partition(period.name, zone).overlaps(one.name)
        assert any(low <= sort_key(one.name) <= high for low, high in spans(period.name)), one


def test_a_wrong_key_costs_only_itself_and_too_many_cost_all():
    assert read_partitions('["a", "a", 5]') == (["a", "5"], None)
    keys, problem = read_partitions(["a", {"b": 1}, "", "x" * 251, 1.5, True, "\0"])
    assert keys == ["a"] and "{'b': 1} is no key" in problem
    assert read_partitions([*range(10_001)]) == ([], "it lists 10,001 keys, and the limit is 10,000")
