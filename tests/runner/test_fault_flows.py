"""The flows of data/fault_flows.yml, run as they are. Each describes its right result."""

import shutil

import pytest

from support.site import ROOT


@pytest.fixture(scope="module")
def site(module_site):
    shutil.copy(ROOT / "tests/data/fault_flows.yml", module_site.home / "flows")
    with module_site.serving():
        yield module_site


def play(site, flow):
    return site.end(site.start(f"faults.{flow}"))


def writes(site, asset_id):
    return sum(about == asset_id and kind in ("CREATED", "UPDATED") for kind, about in site.events())


def test_an_asset_line_after_a_progress_bar_is_one_write(site):
    assert (play(site, "progress_bar").state, writes(site, "loaded")) == ("SUCCESS", 1)


def test_the_mean_of_nothing_costs_only_that_value(site):
    done = play(site, "mean_of_nothing")
    assert (done.state, writes(site, "summary"), site.asset("summary")["metadata"]) == ("WARNING", 1, {"rows": 0})
    assert done.log[0].startswith("summary: metadata.mean was left out: it holds nan")


def test_a_script_reads_another_tasks_file_by_its_uri(site):
    done = play(site, "file_to_script")
    assert (done.state, done.log) == ("SUCCESS", ["hello"])


def test_a_retried_loop_writes_its_finished_item_once(site):
    assert (play(site, "retried_loop").state, writes(site, "item_a"), writes(site, "item_b")) == ("FAILED", 1, 0)
