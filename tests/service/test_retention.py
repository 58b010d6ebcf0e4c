"""Status, probes, metrics and retention."""

import os
import re
from urllib.error import HTTPError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from assetd.app.status import problems, read_status
from assetd.config.settings import Config
from assetd.service.retention import Retention
from support.postgres import run
from support.relay import Relay
from support.shipping import shipper, to_files
from support.site import FAR_CRON, ROOT, on_events, report, task
from support.storage import age_history
from support.waiting import wait_for


def sweep(site, **retention):
    site.runtime.reconfigure(Config(stateDir=site.home / "state", retention=retention))
    run(Retention(site.runtime).sweep())


def count(site, *tables):
    return [site.sql.value(f"SELECT count(*) FROM assetd.{table}") for table in tables]


def get(url):
    try:
        with urlopen(url) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, ""


def metrics(url):
    families = text_string_to_metric_families(get(f"{url}/metrics")[1])
    return {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}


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
    with_daemon = run(read_status(site.db, site.config)) | {"daemons": ["one"]}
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


def test_the_probes_and_metrics_tell_a_backlog_and_an_outage(postgres, site):
    with Relay(postgres.port) as relay:
        site.configure(database=relay.url(site.database), http={"listen": "127.0.0.1:0"}, lease="PT1H")
        site.flow("mart", triggers=[on_events()])
        site.flow("held", triggers=[on_events()])
        shipper(site, to_files("json"))
        url = site.daemon().logged("daemon.ready")[0]["url"]
        site.cli("flow", "pause", "acme.held")
        site.send(report("orders"), report("returns"), {"outputs": 5})
        wait_for(lambda: metrics(url)["assetd_executions_finished_total", "SUCCESS"] == 2)

        found = metrics(url)
        assert get(f"{url}/readyz")[0] == 200
    expected = {
        ("assetd_database_up",): 1,
        ("assetd_daemons",): 1,
        ("assetd_trigger_lag_events",): 0,
        ("assetd_queue_depth",): 2,
        ("assetd_queue_lag_seconds",): 0,
        ("assetd_executions", "QUEUED"): 2,
        ("assetd_parked_items",): 1,
        ("assetd_exporter_lag_events", "acme.ship", "json", "ship"): 2,
    }
    assert {key: found[key] for key in expected} == expected
    names = {name for name, *_ in found if name.startswith("assetd_")}
    assert set(re.findall(r"assetd_\w+", (ROOT / "systemd/alerts.yml").read_text())) <= names
    assert set(re.findall(r"`(assetd_\w+)", (ROOT / "docs/operations.md").read_text())) == names

    assert [get(f"{url}/{probe}")[0] for probe in ("healthz", "readyz")] == [200, 503]
    assert metrics(url)["assetd_database_up",] == 0


def test_retention_keeps_what_a_trigger_or_an_exporter_has_yet_to_read_and_status_names_them(site):
    site.flow("both", triggers=[on_events(allOf=["orders", "returns"])])
    shipper(site, to_files("json"))
    site.send(report("orders"), *(report(f"table{n}") for n in range(1100)))
    site.cli("catch-up")
    site.report(report("returns"))
    age_history(site, 100)

    sweep(site)

    assert site.events() == [("CREATED", "orders"), ("CREATED", "returns"), ("USED", "returns")]
    assert [event["outputs"][0]["id"] for event in site.lineage()] == ["returns"]
    holding = [line.split()[0] for line in site.cli("status").stdout.splitlines() if "holds back retention" in line]
    assert holding == ["Triggers", "Exporter", "Waiting"]

    site.cli("catch-up")
    sweep(site)
    [execution] = site.executions("acme.both")
    assert [asset["id"] for asset in execution["trigger"]["assets"]] == ["orders", "returns"]
    assert count(site, "asset_events", "lineage_events", "firings", "assets") == [0, 0, 0, 1102]


def test_each_kind_goes_at_its_own_age_and_unfinished_work_stays(site):
    site.flow("mart", triggers=[on_events()])
    site.send(*(report("orders", taskRunId=str(n)) for n in range(600)))
    site.cli("catch-up")
    unfinished, ended = (row["id"] for row in site.executions()[:2])
    site.sql("UPDATE assetd.executions SET state = 'RUNNING', ended = NULL WHERE id = $1", unfinished)
    for name in f"files/{unfinished}", f"files/{ended}", f"work/{ended}-run-lease", "exports/kept":
        (site.home / "state" / name / "inside").mkdir(parents=True)
        os.utime(site.home / "state" / name, (0, 0))

    def after(days, **retention):
        age_history(site, days)
        sweep(site, **retention)
        directories = len(list(site.home.glob("state/*/*/inside")))
        return [directories, *count(site, "logs", "executions", "task_runs", "asset_events", "receipts")]

    assert after(6) == [4, 600, 600, 600, 1200, 600]
    assert after(2) == [2, 600, 600, 600, 1200, 600]
    assert after(7) == [2, 1, 600, 600, 1200, 600]
    assert after(16) == [2, 1, 1, 1, 1200, 600]
    assert after(60, events="forever") == [2, 1, 1, 1, 1200, 600]
    assert after(0) == [2, 1, 1, 1, 0, 600]
    assert after(275) == [2, 1, 1, 1, 0, 0]


def test_the_daemon_applies_retention_by_itself(site):
    site.configure(retention={"events": "PT1S"})
    site.send(report("orders"))

    site.daemon().wait_for("retention.removed")

    wait_for(lambda: count(site, "asset_events", "lineage_events", "assets") == [0, 0, 1])
