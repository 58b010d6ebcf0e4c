"""Which assets a filter accepts."""

import pytest

from assetd.model.filters import AssetFilter, Condition
from support.site import table

METADATA = {"n": 10, "yes": True, "day": "2026-03-01", "tags": ["pii", 5], "a": {"b": 1, "c": 2}, "a.b": 3, "no": None}


@pytest.mark.parametrize(
    ("field", "type", "holds_for", "fails_for"),
    [
        ("n", "EQUAL_TO", "10", 10.5),
        ("yes", "EQUAL_TO", "true", 1),
        ("n", "NOT_EQUAL_TO", 9, "10"),
        ("n", "IN", [1, "10"], []),
        ("n", "NOT_IN", [1], [1, 10]),
        ("day", "CONTAINS", "-03-", "-04-"),
        ("tags", "CONTAINS", "5", "pi"),
        ("day", "STARTS_WITH", 2026, "03"),
        ("n", "GREATER_THAN", "9", 10),
        ("n", "GREATER_THAN_OR_EQUAL_TO", "1e1", 10.5),
        ("n", "LESS_THAN", 100, 10),
        ("day", "LESS_THAN_OR_EQUAL_TO", "2026-03-01", "2026-02-28"),
        ("day", "GREATER_THAN", "2025-12-31", 5),
        ("a.b", "EQUAL_TO", 3, 1),
        ("a.c", "EQUAL_TO", 2, 3),
    ],
)
def test_each_operator_compares_as_the_manual_says(field, type, holds_for, fails_for):
    assert Condition(field=field, type=type, value=holds_for).check(METADATA).holds
    assert not Condition(field=field, type=type, value=fails_for).check(METADATA).holds


@pytest.mark.parametrize("field", ["absent", "no", "n.deeper"])
def test_only_the_negative_operators_hold_on_a_missing_or_null_key(field):
    values = {"IS_NULL": None, "IS_NOT_NULL": None, "IN": ["null"], "NOT_IN": ["null"]}
    values |= dict.fromkeys(
        ["EQUAL_TO", "NOT_EQUAL_TO", "CONTAINS", "STARTS_WITH", "GREATER_THAN", "LESS_THAN"], "null"
    )
    holding = {type for type in values if Condition(field=field, type=type, value=values[type]).check(METADATA).holds}
    assert holding == {"IS_NULL", "NOT_IN", "NOT_EQUAL_TO"}


def test_child_namespaces_match_only_when_asked_for():
    assets = [table("a", namespace) for namespace in ("co.data", "co.data.sales", "co.database", "co", None)]
    for children, expected in ((False, assets[:1]), (True, assets[:2])):
        assert [*filter(AssetFilter(namespace="co.data", includeChildNamespaces=children).accepts, assets)] == expected
