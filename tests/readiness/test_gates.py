"""Checks and failures: what they hold, and the events that they give."""

import json

import pytest

from assetd.app import assets, status
from assetd.model.assets import Declaration
from assetd.service.retention import Retention
from assetd.triggers import plan
from support.api import event, listen
from support.intake import RULES
from support.lineage import TEAM, apply, shown, store_flows
from support.postgres import run
from support.readiness import (
    JOIN,
    asserting,
    build,
    check,
    checked,
    details,
    held,
    mart,
    part,
    runs,
    sent,
    tagged,
    with_facets,
    writing,
    wrote,
)
from support.site import LOG, fail, on_events, report, shell, table
from support.triggers import age, delete, drain, new_dispatcher, starts
from support.waiting import wait_for

DAY, NEXT = "2026-03-01", "2026-03-02"


def alerts(site, *kinds):
    """Deploys a flow for these events, and gives a function for the `trigger.asset` of each of its executions."""
    flow = mart(site, id="alert", events=kinds)
    return lambda: [row["trigger"]["asset"] for row in site.executions(flow)]


@pytest.mark.parametrize(
    ("required", "results", "starts_it"),
    [
        ("NOT_FAILED", [], True),
        ("NOT_FAILED", [check("orders", False)], False),
        ("NOT_FAILED", [check("orders", False, severity="warn")], True),
        ("PASSED", [], False),
        ("PASSED", [check("orders")], True),
        ("PASSED", [check("orders"), check("orders", False, "unique")], False),
        ("PASSED", [check("orders", False), check("orders")], True),
        (["no_nulls", "unique"], [check("orders")], False),
        (["no_nulls", "unique"], [check("orders"), check("orders", name="unique")], True),
        (["no_nulls"], [check("orders"), check("orders", False, "unique")], False),
    ],
)
def test_each_form_of_checks_holds_until_it_is_met(site, required, results, starts_it):
    mart(site, assetId="orders", checks=required)
    wrote(site, "orders", checks=results)
    assert (runs(site), held(site)) == (([["orders"]], {}) if starts_it else ([], {None: [("CHECKS", "orders")]}))


def test_a_later_result_lifts_the_hold_and_the_next_write_needs_its_own(site):
    mart(site, assetId="orders", checks="PASSED")
    wrote(site, "orders")
    checked(site, check("orders", False, message="3 rows"))
    assert "the check no_nulls failed" in details(site) and "3 rows" in details(site)
    checked(site, check("orders"))
    wrote(site, "orders")
    assert (len(runs(site)), details(site)) == (1, "orders: no check has run since it was written")


def test_an_audit_may_come_before_its_publish_and_a_write_by_hand_clears_nothing(site):
    mart(site, assetId="orders", checks="PASSED")
    checked(site, check("orders"), executionId="first")
    wrote(site, "orders", executionId="first")
    assert len(runs(site)) == 1

    checked(site, check("orders", False), executionId="second")
    wrote(site, "orders", executionId="second")
    site.call(assets.put, Declaration(id="orders", description="mended?"))
    drain(site)
    assert len(runs(site)) == 1 and "failed" in details(site)


def test_a_result_for_the_whole_table_counts_for_the_partitions_written_before_it(site):
    mart(site, assetId="orders", partitionBy="DAY", checks="PASSED")
    wrote(site, "orders", DAY)
    checked(site, check("orders", False))
    wrote(site, "orders", NEXT, checks=[check("orders", name="other", partition="20260302")])
    assert (runs(site), list(held(site))) == ([NEXT], [DAY])
    checked(site, check("orders", partition=DAY))
    wrote(site, "orders", "2026-03-03")
    assert (runs(site), list(held(site))) == ([NEXT, DAY], ["2026-03-03"])
    checked(site, check("orders"))
    assert held(site) == {}


def test_each_hour_of_a_day_must_have_passed(site):
    mart(site, assetId="clicks", partitionBy="DAY", checks="PASSED")
    hours = [f"{DAY}T{hour:02}" for hour in range(24)]
    wrote(site, "clicks", hours, checks=[check("clicks", partition=hours[1:])])
    assert runs(site) == []
    checked(site, check("clicks", False, partition=hours[0]), check("clicks", partition=hours[1]))
    assert runs(site) == []
    checked(site, check("clicks", partition=DAY))
    assert runs(site) == [DAY]


def test_a_failed_write_holds_its_partition_and_one_with_no_partition_holds_none_that_is_written(site):
    mart(site, **JOIN, checks="NOT_FAILED")
    wrote(site, "orders", [DAY, NEXT])
    wrote(site, "orders", DAY, state="FAILED", errorMessage="disk full")
    wrote(site, "orders", state="FAILED")
    wrote(site, "orders", NEXT, state="KILLED")
    wrote(site, "payments", [DAY, NEXT])
    assert runs(site) == [NEXT] and "disk full" in details(site)
    wrote(site, "orders", DAY)
    assert runs(site) == [NEXT, DAY]


def test_a_build_holds_the_flow_until_it_has_ended_with_its_tests_passed(site):
    mart(site, assetId="orders", checks="NOT_FAILED")
    alerted = alerts(site, "CHECK_FAILED", "CHECK_PASSED")
    for one in [*build("first", "orders", passed=False), *build("second", "orders", passed=True)]:
        assert runs(site) == []
        assert "CHECK_PASSED" not in [asset["event"] for asset in alerted()]
        sent(site, one, one)
    assert [len(row["positions"]) for row in starts(site) if row["flow"] == "acme.mart"] == [2]
    assert [(one["event"], one["checks"][0]["name"]) for one in alerted()] == [
        ("CHECK_FAILED", "not_null.id"),
        ("CHECK_PASSED", "not_null.id"),
    ]
    assert alerted()[0]["run"]["taskRunId"] == "first-orders-test"


@pytest.mark.parametrize("batch", [1, 3, 1000])
@pytest.mark.parametrize(
    ("passed", "folded"), [([False], []), ([False, True], [2]), ([True, True], [1, 1]), ([True, False], [])]
)
def test_a_backlog_starts_nothing_that_would_have_been_held_nor_on_data_that_is_bad_today(site, batch, passed, folded):
    mart(site, assetId="orders", checks="NOT_FAILED")
    apply(site, *(one for n, ok in enumerate(passed) for one in build(f"b{n}", "orders", passed=ok)))
    run(Retention(site.runtime).sweep())
    drain(site, new_dispatcher(site, batch))
    assert [len(row["positions"]) for row in starts(site)] == folded


def test_a_trigger_that_was_missing_judges_what_it_missed_in_order(site):
    mart(site, assetId="orders", checks="PASSED")
    source = (site.home / "flows/acme.mart.yml").rename(site.home / "away.yml")
    mart(site, id="other", assetId="none")
    wrote(site, "orders")
    sent(site, *map(report, "abc"))
    checked(site, check("orders"))
    run(Retention(site.runtime).sweep())
    source.rename(site.home / "flows/acme.mart.yml")
    store_flows(site)
    drain(site, new_dispatcher(site, 1))
    assert runs(site) == [["orders"]]


def test_a_run_that_falls_silent_or_is_a_stream_is_not_going(site):
    mart(site, anyOf=["orders", "clicks"], checks="NOT_FAILED")
    stream = {"jobType": {"processingType": "STREAMING"}, "outputs": ["clicks"], "parent": "root"}
    sent(site, event("START", "root", job="app"), event("START", "s", **stream), event("RUNNING", "s", at=1, **stream))
    assert runs(site) == [["clicks"]]

    sent(site, event("COMPLETE", "child", outputs=["orders"], parent="root"))
    age(site, hours=11)
    sent(site, event("RUNNING", "sibling", parent="root"))
    age(site, hours=11)
    drain(site)
    assert "the run of acme.app is still going" in details(site)
    age(site, hours=1)
    drain(site)
    assert runs(site)[1:] == [["orders"]]


def test_assertions_count_from_terminal_events_in_either_place_with_their_runs_partition(site):
    mart(site)
    sent(site, event("START", inputs=[asserting("a", False)]))
    both = [asserting("a", True), asserting("b", False, "facets", name="not_null_b_id", severity="warn", actual=3)]
    [receipt] = sent(site, tagged(event("COMPLETE", at=1, inputs=[*both, asserting("c", "perhaps")]), DAY))
    found = [
        [(c["name"], c["passed"], c["severity"], c["partition"]) for c in shown(site, one)["checks"]] for one in "abc"
    ]
    assert found == [[("not_null.id", True, "ERROR", DAY)], [("not_null_b_id", False, "WARN", DAY)], []]
    assert "dataQualityAssertions.assertions[0] is left out: success:" in receipt.warnings[0]


def test_a_wrong_check_never_costs_the_write_and_a_failed_run_still_reports_its_checks(site):
    alerted = alerts(site, "CHECK_FAILED")
    [receipt] = wrote(site, "orders", checks=[{"asset": "orders", "name": "x"}, check("orders", severity="LOW"), 5])
    assert len(receipt.warnings) == 3 and site.asset("orders")
    checked(site, check("orders", False), check("orders", False, "unique"), state="FAILED")
    assert [[one["name"] for one in asset["checks"]] for asset in alerted()] == [["no_nulls", "unique"]]


def test_a_check_or_a_failure_takes_the_right_to_write(site):
    site.configure(namespaces={"finance": {"allowedNamespaces": []}})
    mart(site, assetId="ledger", checks="NOT_FAILED")
    apply(site, report(table("ledger", "finance"), table("secret", "other"), namespace="finance"))
    receipts = apply(site, report(checks=[check("ledger", False)]), report({"id": "ledger"}, state="FAILED"))
    receipts += apply(site, report(checks=[check("secret", False)]), actor=TEAM)
    drain(site)
    assert [list(one.refused) for one in receipts] == [["ledger"], ["ledger"], ["secret"]]
    assert (runs(site), site.sql("TABLE assetd.results")) == ([["ledger"]], [])


def test_a_failed_run_that_names_no_output_fails_what_its_job_last_wrote(site):
    alerted = alerts(site, "FAILED")
    error = {"errorMessage": {"message": "connection refused"}}
    sent(site, event("COMPLETE", "0", outputs=["old"]), event("COMPLETE", "1", outputs=["a", "b"]))
    sent(site, event("ABORT", "2"), event("FAIL", "3", job="never_wrote"))
    sent(site, event("FAIL", "4") | {"run": {"runId": "4", "facets": error}})
    sent(site, report("c"), report(state="FAILED", executionId="e"))
    assert [(one["id"], one["run"]["errorMessage"]) for one in alerted()] == [
        ("a", "connection refused"),
        ("b", "connection refused"),
        ("c", None),
    ]
    cause = {"namespace": "acme", "flowId": "outside", "taskId": "load", "executionId": "e", "state": "FAILED"}
    assert alerted()[2]["run"].items() >= cause.items()


def test_a_failure_that_arrives_after_the_success_of_its_retry_is_history(site):
    mart(site, assetId="a", checks="NOT_FAILED")
    late = event("FAIL", at=1, outputs=["a"])
    apply(site, event("START"), event("START", at=2), event("COMPLETE", at=3, outputs=["a"]), late)
    drain(site)
    assert runs(site) == [["a"]] and ("FAILED", "a") not in site.events()


def test_our_execution_fails_the_outputs_that_it_did_not_reach(site):
    alerted = alerts(site, "FAILED")
    later = writing(part("revenue", "{{ trigger.partition }}"), id="later")
    site.run(site.flow("load", writing("done"), fail(), later), "--partition", DAY, status=1)
    drain(site)
    assert [(one["id"], one["partitions"], one["run"]["taskId"]) for one in alerted()] == [("revenue", [DAY], "later")]


def test_our_execution_holds_the_flow_until_it_ends_and_its_checks_come_from_blocks_and_lines(site):
    line = json.dumps({"assets": {"checks": [check("orders", name="emitted")]}})
    site.write("line.txt", f"::{line}::\n")
    block = {"checks": [check("orders", "{{ inputs.ok }}")]}
    gate = shell(
        "wait",
        f"until [ -e {site.home}/gate ]; do sleep 0.02; done; cat {site.home}/line.txt",
        assets={"enableAuto": True},
    )
    load = site.flow("load", writing("orders"), gate, LOG | {"assets": block}, inputs=[{"id": "ok", "type": "BOOL"}])
    gated = site.flow("mart", triggers=[on_events(assetId="orders", checks="NOT_FAILED")])
    passed = site.flow("passed", triggers=[on_events(events=["CHECK_PASSED"])])
    site.daemon()

    first = site.start(load, ok=False)
    wait_for(lambda: "the run of acme.load is still going" in details(site))
    (site.home / "gate").touch()
    site.end(first)
    site.settle()
    assert site.executions(gated) == [] and "no_nulls failed" in details(site)

    site.start(load, ok=True)
    [announced] = site.ended(passed)
    assert len(site.ended(gated)) == 1
    assert [one["name"] for one in announced["trigger"]["asset"]["checks"]] == ["emitted", "no_nulls"]


def test_failed_checks_and_jobs_show_and_leave_the_daemons_health_alone(site):
    api = listen(site)
    api.post("/api/v1/main/reports", report("orders", checks=[check("orders", False, message="3 rows")]))
    api.post("/api/v1/main/reports", report("orders", state="FAILED", errorMessage="disk full"))
    site.settle()

    printed = site.cli("status", "--check").stdout + site.cli("asset", "show", "orders").stdout
    assert (printed.count("3 rows"), printed.count("disk full"), "No problems" in printed) == (2, 2, False)
    metrics = api("GET", "/metrics").body.decode()
    assert "assetd_failed_checks 1.0" in metrics and "assetd_failed_jobs 1.0" in metrics

    api.post("/api/v1/main/reports", report("orders"))
    found = site.call(status.show)
    assert (found["failedChecks"], found["failedJobs"], shown(site, "orders")["failures"]) == ([], [], [])


def test_a_deleted_input_starts_nothing_by_its_old_write_and_holds_no_other_back(site):
    mart(site, anyOf=["orders", "payments"], checks="PASSED")
    wrote(site, "orders", checks=[check("orders", False)])
    delete(site, "orders")
    drain(site)
    assert (runs(site), details(site)) == ([], "waits for orders, which has been deleted")
    wrote(site, "payments", checks=[check("payments")])
    assert len(runs(site)) == 1


def test_a_rerun_for_the_whole_table_holds_each_partition_while_it_is_going(site):
    mart(site, assetId="orders", partitionBy="DAY", checks="NOT_FAILED")
    wrote(site, "orders", DAY, checks=[check("orders", False, partition=DAY)])
    for one in build("untagged", "orders", passed=False):
        sent(site, one)
    assert (runs(site), list(held(site))) == ([], [DAY])


def test_an_audit_of_a_day_counts_for_the_hours_that_its_execution_then_publishes(site):
    mart(site, assetId="clicks", partitionBy="DAY", checks="NOT_FAILED")
    checked(site, check("clicks", False, partition=DAY), executionId="same")
    wrote(site, "clicks", [f"{DAY}T{hour:02}" for hour in range(24)], executionId="same")
    assert held(site) == {DAY: [("CHECKS", "clicks")]}


def test_a_whole_table_that_is_checked_under_another_day_still_wakes_the_groups(site):
    mart(site, allOf=["orders", "customers"], unpartitioned=["customers"], partitionBy="DAY", checks="PASSED")
    wrote(site, "customers")
    wrote(site, "orders", DAY, checks=[check("orders")])
    wrote(site, "customers", "2026-07-05", checks=[check("customers", partition="2026-07-05")])
    assert runs(site) == [DAY]


def test_a_failed_run_that_names_no_output_fails_the_partition_of_its_nominal_time(site):
    site.configure(openlineage={"datasets": [RULES["datasets"][0] | {"partitionBy": "DAY"}]})
    mart(site, **JOIN, checks="NOT_FAILED")
    runs_of_the_day = event("COMPLETE", "1", outputs=["orders"]), event("FAIL", "2")
    sent(site, *(with_facets(one, nominalTime={"nominalStartTime": f"{DAY}T00:00:00Z"}) for one in runs_of_the_day))
    wrote(site, "payments", DAY)
    assert held(site) == {DAY: [("CHECKS", "orders")]}


@pytest.mark.parametrize(("hours", "state"), [(23, "QUEUED"), (25, "CANCELLED")])
def test_in_a_backlog_a_group_expires_if_its_check_passed_too_late(site, hours, state):
    mart(site, assetId="orders", checks="PASSED", expireAfter="P1D")
    wrote(site, "orders")
    age(site, hours=hours)
    apply(site, report(checks=[check("orders")]))
    age(site, days=2)
    drain(site)
    assert [row["state"] for row in site.executions()] == [state]


def test_a_group_of_many_inputs_is_not_judged_anew_for_each_of_them(site, monkeypatch):
    judged, holds_on = [], plan.holds_on
    monkeypatch.setattr(plan, "holds_on", lambda *arguments: judged.append(1) or holds_on(*arguments))
    ids = [f"m{n}" for n in range(1000)]
    mart(site, anyOf=["m*"], checks="PASSED")
    mart(site, id="all", allOf=ids)
    sent(site, report(*ids), report(checks=[check(one) for one in ids]))
    assert runs(site) == runs(site, "acme.all") == [ids] and len(judged) < 250


@pytest.mark.parametrize("partition", [{}, {"partition": []}, {"partition": ""}, {"partition": "a\0"}])
def test_a_write_that_names_no_partition_clears_none_of_theirs_but_for_a_reader_of_the_whole_table(site, partition):
    mart(site, assetId="orders", partitionBy="DAY", checks="NOT_FAILED")
    whole = mart(site, id="whole", assetId="orders", checks="NOT_FAILED")
    wrote(site, "orders", DAY, checks=[check("orders", False, partition=DAY)])
    checked(site, check("orders", partition=[]))
    assert runs(site, whole) == []
    sent(site, report(table("orders") | partition))
    assert (list(held(site)), runs(site, whole)) == ([DAY], [["orders"]])
