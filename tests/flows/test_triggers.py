"""Which triggers a flow may have."""

import pytest

from assetd.flows.triggers import parse_trigger
from assetd.model.errors import BadInput
from support.site import on_events


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maxWait": "PT1M"}, "Add `debounce`"),
        ({"allOf": ["a", "b"], "assetId": "a"}, "Remove `assetId`"),
        ({"anyOf": ["a.*"], "assetId": "a"}, "Remove it, or `assetId`"),
        ({"anyOf": ["a.*"], "allOf": ["a"]}, "Remove it, or `allOf`"),
        ({"anyOf": ["a?"]}, "with . for any text"),
        ({"timezone": "Europe/Berlin", "partitionBy": "KEY"}, "Set `partitionBy` to HOUR"),
        ({"timezone": "Berlin", "partitionBy": "DAY"}, "use an IANA name"),
        ({"partitionBy": "YEAR"}, "must be 'KEY', 'HOUR'"),
        ({"allOf": ["a", "b"], "unpartitioned": ["b"]}, "only goes with `partitionBy`"),
        ({"allOf": ["a"], "partitionBy": "DAY", "unpartitioned": ["b"]}, "Add that to `allOf`"),
        ({"allOf": ["a"], "partitionBy": "DAY", "unpartitioned": ["a"]}, "leaves no input"),
        ({"checks": "PASED"}, "must be NOT_FAILED, PASSED, or a list"),
        ({"checks": []}, "must be NOT_FAILED, PASSED, or a list"),
        ({"checks": ["PASSED"]}, "without a list"),
        ({"checks": "PASSED", "events": ["CHECK_FAILED"]}, "would hold each of these events"),
        ({"expireAfter": "P1D"}, "only ends a group that is held"),
        ({"expireAfter": "PT1M", "debounce": "PT1H"}, "Make it longer"),
        ({"debounce": "soon"}, "not a duration"),
        ({"metadataQuery": [{"field": "k", "type": "IN", "value": "a"}]}, "needs a list"),
        ({"metadataQuery": [{"field": "k"}]}, "needs a value"),
        ({"metadataQuery": [{"field": "k", "type": "IS_NULL", "value": 1}]}, "takes no value"),
        ({"metadataQuery": [{"field": "k", "value": "{{ vars.k }}"}]}, "not rendered"),
    ],
)
def test_a_trigger_that_makes_no_sense_is_refused_with_the_remedy(options, message):
    with pytest.raises(BadInput, match=message):
        parse_trigger(on_events(**options))
