"""What retention removes, and what holds it back."""

import os

from assetd.config.settings import Config
from assetd.service.retention import Retention
from support.postgres import run
from support.shipping import shipper, to_files
from support.site import on_events, report
from support.storage import age_history
from support.waiting import wait_for


def sweep(site, **retention):
    site.runtime.reconfigure(Config(stateDir=site.home / "state", retention=retention))
    run(Retention(site.runtime).sweep())


def count(site, *tables):
    return [site.sql.value(f"SELECT count(*) FROM assetd.{table}") for table in tables]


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
