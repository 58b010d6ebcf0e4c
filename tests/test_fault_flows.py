"""The flows of data/fault_flows.yml, run as they are. Each describes its right result."""

import shutil

import pytest

from support.site import ROOT
from support.stage import staged


@pytest.fixture(scope="module")
def stage(postgres, template, tmp_path_factory):
    with staged(postgres, template, tmp_path_factory.mktemp("faults")) as stage:
        shutil.copy(ROOT / "tests/data/fault_flows.yml", stage.home / "flows")
        stage.reload()
        yield stage


def play(stage, flow):
    return stage.end(stage.start(f"faults.{flow}"))


def writes(stage, asset_id):
    return sum(about == asset_id and kind != "USED" for kind, about in stage.events())


def test_an_asset_line_after_a_progress_bar_is_one_write(stage):
    assert (play(stage, "progress_bar").state, writes(stage, "loaded")) == ("SUCCESS", 1)


def test_the_mean_of_nothing_costs_only_that_value(stage):
    done = play(stage, "mean_of_nothing")
    assert (done.state, writes(stage, "summary"), stage.asset("summary")["metadata"]) == ("WARNING", 1, {"rows": 0})
    assert done.log[0].startswith("summary: metadata.mean was left out: it holds nan")


def test_a_script_reads_another_tasks_file_by_its_uri(stage):
    done = play(stage, "file_to_script")
    assert (done.state, done.log) == ("SUCCESS", ["hello"])


def test_a_retried_loop_writes_its_finished_item_once(stage):
    assert (play(stage, "retried_loop").state, writes(stage, "item_a"), writes(stage, "item_b")) == ("FAILED", 1, 0)
