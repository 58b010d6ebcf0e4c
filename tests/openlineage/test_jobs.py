"""`assetd job`: the runs of outside jobs."""

import pytest

from assetd.app import assets, lineage, runs
from assetd.model.errors import NotFound
from support.api import dataset, event
from support.intake import RULES
from support.lineage import TEAM, apply
from support.site import feeds, log, report, table


def failed(*arguments, **options):
    one = event("FAIL", *arguments, **options)
    one["run"]["facets"]["errorMessage"] = {"message": "no such \x1b[31mcolumn"}
    return one


def test_each_outside_run_has_its_state_times_error_parent_and_datasets(site):
    site.configure(openlineage=RULES)
    apply(
        site,
        event("START", "up", job="app"),
        event("START", "one", at=1, job="app.load", parent="up", inputs=["raw"], outputs=["orders"]),
        event("COMPLETE", "one", at=2, job="app.load", parent="up"),
        failed("two", at=3, job="app.sum", parent="up", inputs=["orders"], outputs=["revenue"]),
    )
    site.call(lineage.rename, "orders", "sales")

    assert [(one["id"], one["state"]) for one in site.json("job", "list")] == [
        ("two", "FAILED"),
        ("one", "SUCCESS"),
        ("up", "RUNNING"),
    ]
    assert site.json("job", "show", "one") == [
        {
            "id": "one",
            "namespace": "acme",
            "job": "app.load",
            "flow": "acme.app",
            "state": "SUCCESS",
            "startDate": "2026-03-01T06:00:01.000000Z",
            "endDate": "2026-03-01T06:00:02.000000Z",
            "error": None,
            "parent": "up",
            "parentJob": "app",
            "inputs": ["raw"],
            "outputs": ["sales"],
            "children": [],
            "earlierAttempts": [],
        }
    ]
    assert "no such \\x1b[31mcolumn" in site.cli("job", "show", "up").stdout
    assert site.call(runs.show, "app.sum")["id"] == "two"
    assert [one["id"] for one in site.json("job", "list", "--job", "app", "--state", "failed")] == ["two"]
    assert "assetd job show" in site.cli("execution", "show", "up", status=1).stderr


def test_every_run_id_of_a_usage_can_be_shown(site):
    site.configure(openlineage=RULES)
    site.flow("own", log("write", "x", assets={"outputs": [table("orders")]}))
    own = site.run("acme.own")["id"]
    apply(site, failed("again", parent="silent", outputs=["orders"]))
    apply(site, event("START", "again", at=1), event("COMPLETE", "again", at=2, parent="silent", outputs=["orders"]))
    apply(site, report("orders", executionId="nightly", taskRunId="t1"), feeds("orders", "x", executionId="nightly"))

    usages = [one for one in site.call(assets.usages, "orders") if one["executionId"] != own]
    for run_id in {one[key] for one in usages for key in ("executionId", "taskRunId")} - {None}:
        assert "orders" in site.call(runs.show, run_id)["outputs"]
    assert len(site.call(runs.show, "nightly")["children"]) == 2
    listed = [one["id"] for one in site.call(runs.newest)]
    assert listed == ["report-5", "t1", "again"]
    assert site.call(runs.show, "report-5")["inputs"] == ["orders"]


def test_many_runs_of_both_kinds_are_each_listed_once(site):
    apply(site, *(event("START", f"run{n}", at=n % 3) for n in range(120)))
    apply(site, *(report("x", taskRunId=f"task{n}") for n in range(230)))
    assert len({one["id"] for one in site.call(runs.newest)}) == len(site.call(runs.newest)) == 350


def test_a_token_sees_only_its_own_runs_and_assets(site):
    apply(site, event("START", "theirs", namespace="other"))
    apply(site, report(table("secret", "other"), namespace="other"), feeds("secret", "mine", taskRunId="ours"))
    assert [(one["id"], one["inputs"]) for one in site.call(runs.newest, actor=TEAM)] == [("ours", [])]
    with pytest.raises(NotFound, match="assetd job list"):
        site.call(runs.show, "theirs", actor=TEAM)


def test_a_back_dated_report_is_listed_by_its_start(site):
    for name, year in (("recent", 2026), ("backfill", 2025)):
        apply(site, report("a", taskRunId=name, startDate=f"{year}-06-01T00:00:00Z", endDate=f"{year}-06-02T00:00:00Z"))
    apply(site, event("COMPLETE", "march"))
    assert [one["id"] for one in site.call(runs.newest)] == ["recent", "march", "backfill"]
    assert site.call(runs.show, "outside.load")["id"] == "recent"


def test_a_failed_run_shows_the_asset_that_a_new_spelling_means(site):
    apply(site, event("COMPLETE", "good", outputs=[dataset("t", "s3://lake")]))
    apply(site, failed("bad", at=1, outputs=[dataset("t", "s3a://lake")]))
    assert site.call(runs.show, "bad")["outputs"] == site.call(runs.show, "good")["outputs"]


def test_a_job_is_found_by_the_name_that_the_graph_shows(site):
    apply(site, report("a", taskRunId="one"))
    for name in ("acme.outside", "acme.outside.load", "outside"):
        assert [one["id"] for one in site.call(runs.newest, job=name)] == [site.call(runs.show, name)["id"]] == ["one"]
