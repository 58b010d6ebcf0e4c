"""The properties of every task."""

from datetime import timedelta

from assetd.flows.steps import Retry


def test_an_exponential_pause_grows_to_its_maximum_and_ends_with_max_duration():
    retry = Retry(type="exponential", interval="PT1S", maxInterval="PT5S", maxDuration="PT1M")
    assert [retry.pause(n, timedelta()).seconds for n in (1, 2, 3, 4, 5000)] == [1, 2, 4, 5, 5]
    assert retry.pause(4, timedelta(seconds=56)) is None
