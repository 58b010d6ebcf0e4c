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
