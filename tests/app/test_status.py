"""What `status` shows, and what fails its check."""

import re

import pytest

from assetd.app.status import problems, show
from support.shipping import shipper, to_endpoint, to_files
from support.site import FAR_CRON, on_events, report, task
from support.storage import age_history


def test_the_check_fails_on_lag_late_ticks_and_parked_items(site):
    site.flow("mart", triggers=[on_events(), task("yearly", "core.trigger.Schedule", cron=FAR_CRON)])
    site.flow("both", triggers=[on_events(allOf=["orders", "returns"])])
    shipper(site, to_files("json"))
    site.send(report("orders"))
    site.cli("catch-up")
    healthy = site.cli("status", "--check").stdout
    assert "No problems." in healthy and "allOf lacks returns" in healthy

    site.send({"outputs": 5})
    site.cli("catch-up", status=None)
    site.report(report("orders"))
    site.send(report("orders"))
    age_history(site, 2)
    site.sql("UPDATE assetd.triggers SET due = now() - interval '1 hour' WHERE timed")

    found = site.json("status", "--check", status=1)[0]["problems"]
    assert [re.sub(r"\d+ s\b", "N s", problem) for problem in found] == [
        "1 report waiting in the inbox, for N s, and no daemon is alive",
        "2 events waiting for the triggers, for N s, and no daemon is alive",
        "acme.mart has been due for N s, and no daemon is alive",
        "the exporter json of acme.ship is 1 event behind, for N s",
        "1 item parked: see `assetd parked list`",
    ]
    with_daemon = site.call(show) | {"daemons": ["one"]}
    with_daemon["inbox"]["lagSeconds"] = 59
    assert [problem.split()[1] for problem in problems(with_daemon)] == ["events", "exporter", "item"]


def test_status_names_the_flows_that_failed_within_a_day_and_the_check_still_passes(site):
    old, flow = (site.flow(name, task("no", "core.execution.Fail", errorMessage="gave up")) for name in ("old", "new"))
    site.run(old, status=1)
    age_history(site, days=2)
    last = [site.run(flow, status=1) for _ in range(2)][-1]

    [failure] = site.json("status", "--check")[0]["failedExecutions"]

    assert failure == {
        "flow": flow,
        "count": 2,
        "executionId": last["id"],
        "error": "no: gave up",
        "endDate": last["endDate"],
    }
    assert f"acme.new: 2 executions in the last day, last {last['id']} at " in site.cli("status").stdout


@pytest.mark.parametrize("allowed", [False, True])
def test_each_exporter_has_its_own_state_and_reason(site, allowed):
    site.secret("PATH", "hunter2hunter2")
    failing = to_endpoint("http://127.0.0.1:9/{{ secret('PATH') }}")
    flow = shipper(site, to_files(), failing, allowFailure=allowed)
    site.report(report("orders"))
    ran = site.run(flow, status=None)

    found = site.call(show)
    good, bad = found["exporters"]
    assert (good["lastState"], good["error"], good["lag"]) == ("SUCCESS", None, 0)
    assert (bad["lastState"], bad["executionId"], bad["lag"]) == ("FAILED", ran["id"], 1)
    assert "127.0.0.1:9" in bad["error"] and "hunter2" not in str(found)
    assert found["problems"][-1].endswith(f"its last run failed: {bad['error']}") and "files" not in str(
        found["problems"]
    )
    text = site.cli("status").stdout
    assert "acme.ship files: up to date\n" in text and re.search(r"ship ol: .*last run failed: .*127.0.0.1:9", text)


def test_a_shipper_that_cannot_start_fails_all_its_exporters(site):
    site.run(shipper(site, to_files(), to_endpoint("{{ secret('GONE') }}"), allowFailure=True), status=None)

    assert [(one["lastState"], "GONE" in one["error"]) for one in site.call(show)["exporters"]] == [
        ("FAILED", True)
    ] * 2
