"""Runs that are run again under one id, micro-batches and streams."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from assetd.model.reports import digest
from support.api import WAREHOUSE, dataset, event
from support.intake import RULES, forget_intake, receive, receive_with_warnings
from support.site import ROOT

FLINK = {"jobType": {"integration": "FLINK", "processingType": "STREAMING"}}
SPARK = {"jobType": {"integration": "SPARK", "processingType": "STREAMING"}}
BEGINNING = datetime(2026, 3, 1, 6, tzinfo=UTC)


@pytest.fixture
def site(site):
    site.configure(openlineage=RULES)
    return site


def recorded(name):
    return [json.loads(line) for line in (ROOT / f"tests/data/{name}.jsonl").read_text().splitlines()]


def at(seconds, kind, *arguments, **more):
    return event(kind, *arguments, **more) | {"eventTime": (BEGINNING + timedelta(seconds=seconds)).isoformat()}


def runs(site):
    """The state, the end and the outputs of each lineage event."""
    return [
        (one["state"], one["endDate"][11:19], *(asset["metadata"]["name"] for asset in one["outputs"]))
        for one in site.lineage()
    ]


def state_size(site):
    return site.sql.value("SELECT max(octet_length(state::text)) FROM assetd.openlineage_runs")


RIGHT = {
    "run-again-same-id": [
        ("FAILED", "02:01:00", "orders"),
        ("SUCCESS", "07:05:00", "orders"),
        ("SUCCESS", "11:05:00", "orders"),
    ],
    "micro-batches": [("SUCCESS", f"09:00:{second}", "orders") for second in (14, 24, 34)],
    "stream-new-output": [("SUCCESS", "09:00:10", "clicks"), ("SUCCESS", "09:00:20", "views")],
    "stream-clock-jump": [("SUCCESS", f"09:{minute}:00", "clicks") for minute in ("00", "05", "10")],
    "nameless-dataset": [("SUCCESS", "09:00:00", "orders")],
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_file_gives_its_right_result_singly_or_in_a_batch_and_only_once(site, name):
    site.configure(openlineage={})
    for singly in (True, False):
        forget_intake(site)
        writes = receive(site, *recorded(name), singly=singly)
        before = site.events()
        receive(site, *recorded(name), singly=not singly)

        assert runs(site) == RIGHT[name]
        assert site.events() == before
        assert len([one for one in writes if "kafka:clicks" not in one or name != "micro-batches"]) == sum(
            state == "SUCCESS" for state, *_ in RIGHT[name]
        )
        assert len({one["taskRunId"] for one in site.lineage()}) == len(RIGHT[name])


@pytest.mark.parametrize("name", ["run-again-same-id", "micro-batches", "stream-clock-jump"])
def test_a_file_gives_the_same_runs_in_any_order(site, name):
    site.configure(openlineage={})
    events, shuffler = recorded(name), random.Random(1)
    for turn in range(25):
        order = shuffler.sample(events, len(events)) if turn else events[::-1]
        forget_intake(site)
        receive(site, *order, *events, singly=turn < 3)

        assert sorted(runs(site)) == RIGHT[name], [one["eventTime"] for one in order]
        assert not site.sql.value("SELECT max(failed) FROM assetd.assets")


def test_each_attempt_has_its_own_datasets_start_and_error(site):
    failure = at(1, "FAIL")
    failure["run"]["facets"] = {"errorMessage": {"message": "no space"}}
    dropped = dataset("b", lifecycleStateChange={"lifecycleStateChange": "DROP"})

    assert receive(site, at(0, "START", outputs=["a", dropped]), failure, at(5, "START", outputs=["b"])) == []
    assert receive(site, at(6, "COMPLETE")) == ["CREATED b"]
    assert [(one["startDate"][17:19], one["errorMessage"]) for one in site.lineage()] == [
        ("00", "no space"),
        ("05", None),
    ]


def test_an_end_that_overtakes_the_start_of_its_attempt_is_written_once(site):
    receive(site, at(0, "START", outputs=["a"]), at(1, "COMPLETE"))

    caused = receive(site, at(6, "COMPLETE", outputs=["a", "b"]), at(5, "START", outputs=["c"]))

    assert caused == ["CREATED b", "UPDATED a", "CREATED c"]


def test_an_end_that_comes_after_the_next_attempts_is_a_write_too(site):
    starts = [at(second, "START", outputs=["a"]) for second in (0, 20)]

    assert receive(site, *starts, at(30, "COMPLETE"), at(10, "COMPLETE")) == ["CREATED a", "UPDATED a"]


def test_a_complete_after_a_failure_needs_a_new_start_and_says_so(site):
    caused, warnings = receive_with_warnings(site, at(0, "START", outputs=["a"]), at(5, "FAIL"), at(9, "COMPLETE"))
    assert caused == []
    assert warnings == ["the run is FAILED, and with no new START this writes nothing"]
    assert receive(site, at(5, "START", outputs=["a"])) == ["CREATED a"]


def test_events_without_times_and_a_start_stamped_after_its_end_are_one_attempt(site):
    untimed = [event(kind, "untimed", outputs=["a"]) | {"eventTime": None} for kind in ("START", "COMPLETE")]
    skewed = [at(10, "START", "skewed", outputs=["b"]), at(9, "COMPLETE", "skewed")]
    far = [at(10**9, "START", "far", outputs=["c"]), at(9, "COMPLETE", "far")]

    assert receive(site, *(untimed + skewed + far) * 2) == ["CREATED a", "CREATED b", "CREATED c"]


def test_a_child_or_a_parent_that_runs_again_writes_again(site):
    def both(start):
        child = {"parent": "app", "outputs": ["a"]}
        inner = [at(start + 1, "START", "child", **child), at(start + 2, "COMPLETE", "child", **child)]
        return [at(start, "START", "app"), *inner, at(start + 3, "COMPLETE", "app", outputs=["a"])]

    assert receive(site, *both(0), *both(10)) == ["CREATED a", "UPDATED a"]
    assert receive(site, *both(20)[1:3]) == ["UPDATED a"]
    assert receive(site, *both(30)[::3]) == ["UPDATED a"]


def test_a_run_that_is_run_again_for_ever_stays_small(site):
    def attempts(numbers):
        steps = ((0, "START"), (1, "COMPLETE"), (2, "COMPLETE"))
        return [at(10 * n + step, kind, parent="app", outputs=["a"]) for n in numbers for step, kind in steps]

    assert len(receive(site, *attempts(range(200)), singly=False)) == 200
    assert receive(site, *attempts(range(200)), singly=False) == []
    assert receive(site, *attempts([200])) == ["UPDATED a"]
    assert state_size(site) < 6000
    assert site.sql.value("SELECT count(*) FROM assetd.openlineage_outputs") == 1


def test_a_service_reports_by_running(site):
    service = {"outputs": ["a"], "jobType": {"processingType": "SERVICE"}}

    assert receive(site, *(at(second, "RUNNING", **service) for second in (0, 5, 10))) == ["CREATED a", "UPDATED a"]


def test_each_output_of_a_stream_has_its_own_interval(site):
    beats = [
        at(second, "RUNNING", outputs=names, **FLINK) for second, names in ((0, "a"), (4, "b"), (11, ""), (15, ""))
    ]

    assert [receive(site, beat) for beat in beats] == [["CREATED a"], ["CREATED b"], ["UPDATED a"], ["UPDATED b"]]
    assert receive(site, *beats) == []


def test_a_late_running_does_not_bring_the_next_write_forward(site):
    beats = [at(second, "RUNNING", outputs=["a"], **FLINK) for second in (0, 30, 15, 31, 40)]

    assert [len(receive(site, beat)) for beat in beats] == [1, 1, 1, 0, 1]


def test_a_slow_micro_batch_is_one_write_and_spark_that_only_sends_running_still_writes(site):
    slow = [
        at(second, kind, outputs=["a"], **SPARK) for second, kind in ((0, "START"), (1, "RUNNING"), (99, "RUNNING"))
    ]
    endless = [at(second, "RUNNING", "endless", outputs=["b"], **SPARK) for second in range(0, 40, 10)]

    assert receive(site, *slow * 2) == []
    assert receive(site, at(100, "COMPLETE")) == ["CREATED a"]
    assert receive(site, *endless * 2) == ["CREATED b", "UPDATED b"]


def test_a_stream_goes_on_after_a_restart_under_its_id_even_without_a_start(site):
    life = [(0, "RUNNING"), (5, "FAIL"), (6, "RUNNING"), (20, "START"), (21, "RUNNING"), (25, "FAIL"), (40, "RUNNING")]
    events = [at(second, kind, outputs=["a"], **FLINK) for second, kind in life]

    assert receive(site, *events * 2) == ["CREATED a", "UPDATED a", "UPDATED a"]


def test_a_long_stream_with_wrong_times_writes_every_interval_and_stays_small(site):
    seconds = [10 * n + {100: 10**9, 200: 55, 300: -(10**8)}.get(n, 0) for n in range(500)]
    beats = [at(second, "RUNNING", outputs=["a"], **FLINK) for second in seconds]

    assert len(receive(site, *beats, singly=False)) == 498  # The one that is 55 s ahead stands in for two neighbours.
    assert receive(site, *beats, singly=False) == []
    assert state_size(site) < 1500


def test_a_stream_of_ever_new_datasets_forgets_the_oldest(site):
    site.configure(limits={"changeSize": 10_000})
    beats = [at(n, "RUNNING", inputs=[f"in{n}"], outputs=[f"out{n}"], **FLINK) for n in range(50)]

    caused = receive(site, *beats)

    assert {f"CREATED out{n}" for n in range(50)} <= set(caused)
    assert state_size(site) < 15_000
    assert receive(site, *beats, singly=False) == []


def store_as_released(site, run_id, **state):
    entry = {"id": "a", "type": "T", "namespace": "acme", "description": None}
    entry["metadata"] = {"name": "a", "openlineage_namespace": WAREHOUSE, "openlineage_name": "a"}
    state = {"outputs": {"a": {} if "ended" in state else entry}, "started": "2026-03-01T06:00:00Z"} | state
    site.sql("INSERT INTO assetd.openlineage_runs VALUES ($1, $2)", digest("acme", run_id), state)


def test_the_runs_that_the_first_release_stored_go_on(site):
    store_as_released(site, "open")
    store_as_released(site, "ended", state="SUCCESS", ended="2026-03-01T06:00:05Z")
    store_as_released(site, "stream", traits=["streaming"], last_streamed="2026-03-01T06:00:30Z")
    store_as_released(site, "stuck", traits=["streaming"], last_streamed="2962-03-01T06:00:30Z")
    ended = [at(second, kind, "ended", outputs=["a"]) for second, kind in ((0, "START"), (5, "COMPLETE"))]

    assert receive(site, at(5, "COMPLETE", "open")) == ["CREATED a"]
    assert receive(site, *ended, *(at(second, "RUNNING", "stream") for second in (10, 20, 30, 35))) == []
    assert receive(site, at(40, "RUNNING", "stream")) == ["UPDATED a"]
    assert receive(site, at(40, "RUNNING", "stuck")) == ["UPDATED a"]
    assert receive(site, at(8, "START", "ended", outputs=["a"]), at(9, "COMPLETE", "ended")) == ["UPDATED a"]
