"""Times and durations as people write them."""

import pytest

from assetd.model.errors import BadInput
from assetd.model.times import iso, parse_duration, parse_time


@pytest.mark.parametrize(
    "text", ["2026-03-01T06:30:00Z", "2026-03-01 06:30", "2026/3/1 06:30 UTC", "2026-03-01T07:30+01:00[Europe/Berlin]"]
)
def test_a_time_may_be_spelled_in_the_usual_ways(text):
    assert iso(parse_time(text)) == "2026-03-01T06:30:00.000000Z"


def test_an_ambiguous_time_or_duration_is_refused():
    for text in ("01/02/2026", "1772346600", "2026-03-01T06:30[Europe/Berlin]"):
        with pytest.raises(BadInput, match="is not a time"):
            parse_time(text)
    for text in ("P1M", "30", "-PT5S"):
        with pytest.raises(BadInput, match="is not a duration"):
            parse_duration(text)
    with pytest.raises(BadInput, match="minutes or months"):
        parse_duration("1M")
    assert parse_duration("1m") == parse_duration("PT1M") == parse_duration("1MIN")
