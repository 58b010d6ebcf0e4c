"""Each rule of systemd/alerts.yml, run by promtool on what a real daemon shows before and after a fault."""

import json
import re
import shutil
import subprocess
from urllib.request import urlopen

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from assetd.app import flows
from support.api import REPORTS, listen
from support.postgres import Sql
from support.relay import Relay
from support.shipping import shipper, to_files
from support.site import ROOT, fail, on_events, report, shell
from support.waiting import wait_for

RULES = ROOT / "systemd/alerts.yml"
SUMMARIES = {
    rule["alert"]: rule["annotations"]["summary"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
}
TARGET = {"job": "assetd", "instance": "db1:8470"}
EXPORTER = {"flow": "acme.ship", "task": "ship", "exporter": "files"}
HEALTHY_MINUTES = 30


def series(name, labels):
    return f"{name}{{{','.join(f'{key}={json.dumps(value)}' for key, value in labels.items())}}}"


class Watched:
    """A healthy daemon that has one of everything that the rules watch."""

    def __init__(self, site, relay):
        self.site, self.relay = site, relay
        self.source = {"asset": "prices", "url": f"{site.home}/in/"}
        (site.home / "in").mkdir()
        site.configure(database=relay.url(site.database), sources=[self.source | {"interval": "PT1S"}])
        site.flow("mart", triggers=[on_events(assetId="orders")])
        site.flow("broken", fail())
        site.flow("slow", shell("wait", "sleep 600"), concurrency={"limit": 1})
        shipper(site, to_files())
        self.api = listen(site)
        wait_for(lambda: site.sql.value("SELECT last_poll FROM assetd.sources"))
        self.healthy = self.scrape()

    def scrape(self):
        """The series that Prometheus would store."""
        with urlopen(f"{self.api.url}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        found = {series(one.name, one.labels | TARGET): one.value for family in families for one in family.samples}
        return found | {series("up", TARGET): 1}

    def scrape_once_above(self, metric, bound=0):
        def scraped():
            found = self.scrape()
            return any(name.startswith(f"{metric}{{") and value > bound for name, value in found.items()) and found

        return wait_for(scraped)

    def assert_fires(self, alert, after, minutes, labels):
        """That alert, and no other, fires once the series have been `after` for that long. Before, none does."""

        def values(name):
            before = f"{self.healthy[name]}+0x{HEALTHY_MINUTES - 1}" if name in self.healthy else f"_x{HEALTHY_MINUTES}"
            return f"{before} {after[name]}+0x{minutes}" if name in after else f"{before} stale"

        def firing(minute, *alerts):
            samples = [{"labels": series("", {"alertname": one}), "value": 1} for one in alerts]
            expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
            return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}

        moment = HEALTHY_MINUTES + minutes
        summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda match: labels[match[1]], SUMMARIES[alert])
        expected = {"exp_labels": labels, "exp_annotations": {"summary": summary}}
        case = {
            "interval": "1m",
            "input_series": [{"series": name, "values": values(name)} for name in self.healthy | after],
            "promql_expr_test": [firing(moment - 1), firing(moment, alert)],
            "alert_rule_test": [{"alertname": alert, "eval_time": f"{moment}m", "exp_alerts": [expected]}],
        }
        file = self.site.write("rules_test.yml", json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
        done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def watched(postgres, site):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed. scripts/test gets it where there are Debian's packages")
    with Relay(postgres.port) as relay:
        yield Watched(site, relay)


def test_every_rule_has_a_test_here():
    source = (ROOT / "tests/project/test_alert_rules.py").read_text()
    assert set(re.findall(r'assert_fires\("(\w+)"', source)) == set(SUMMARIES)


def test_a_daemon_does_not_answer_or_is_not_scraped_at_all(watched):
    watched.assert_fires("AssetdDown", {series("up", TARGET): 0}, 2, TARGET)
    watched.assert_fires("AssetdDown", {}, 2, {"job": "assetd"})


def test_the_database_is_out_of_reach(watched):
    watched.relay.close()
    watched.assert_fires("AssetdDatabaseDown", watched.scrape(), 2, TARGET)


def test_events_wait_for_the_triggers(watched, site):
    with Sql(site.database) as other:
        other.script("BEGIN; SELECT FROM assetd.cursor FOR UPDATE")
        watched.api.post(REPORTS, report("orders"))
        site.sql("UPDATE assetd.asset_events SET time = time - interval '61 s'")
        watched.assert_fires("AssetdTriggersLag", watched.scrape(), 5, {})


def test_reports_wait_in_the_inbox(watched, site):
    with Sql(site.database) as other:
        other.script("BEGIN; SELECT FROM assetd.head FOR UPDATE")
        sent = json.dumps(report("orders"))
        site.sql.script(f"SELECT assetd.report('{sent}'); UPDATE assetd.inbox SET received = now() - interval '61 s'")
        watched.assert_fires("AssetdTriggersLag", watched.scrape(), 5, {})


def test_an_execution_waits_in_the_queue(watched, site):
    site.start("acme.slow")
    site.process.wait_for("execution.started")
    site.sql("UPDATE assetd.executions SET created = now() - interval '601 s' WHERE id = $1", site.start("acme.slow"))
    watched.assert_fires("AssetdQueueLag", watched.scrape(), 5, {})
    site.process.stop()


def test_an_exporter_is_more_than_a_day_behind(watched, site):
    assert site.end(site.start("acme.ship")).state == "SUCCESS"
    watched.api.post(REPORTS, report("orders"))
    site.sql("UPDATE assetd.lineage_events SET time = time - interval '27 hours'")
    watched.assert_fires("AssetdExporterLag", watched.scrape(), 0, EXPORTER)


def test_an_exporter_has_failed(watched, site):
    (site.home / "state").mkdir(exist_ok=True)
    site.write("state/files", "a file, where its directory should be")
    watched.api.post(REPORTS, report("orders"))
    assert site.end(site.start("acme.ship")).state == "FAILED"
    after = watched.scrape()
    watched.healthy |= {name: value for name, value in after.items() if "flow_failures" in name}  # Another rule's.
    watched.assert_fires("AssetdExporterFails", after, 5, EXPORTER)


def test_a_source_has_an_error(watched, site):
    (site.home / "in").rmdir()
    watched.assert_fires("AssetdSourceFails", watched.scrape_once_above("assetd_source_failed"), 5, watched.source)


def test_a_poll_does_not_end(watched, site):
    site.sql("""
        UPDATE assetd.sources
        SET turn = turn + 1, leased_until = now() + interval '1 hour', last_poll = now() - interval '11 minutes'
    """)
    watched.assert_fires("AssetdSourceFails", watched.scrape(), 5, watched.source)


def test_a_flow_fails_for_the_first_time(watched, site):
    site.start("acme.broken")
    after = watched.scrape_once_above("assetd_flow_failures_total")
    watched.assert_fires("AssetdExecutionsFail", after, 0, {"flow": "acme.broken"})


def test_a_report_is_parked(watched, site):
    site.send({"outputs": 5})
    watched.assert_fires("AssetdItemsParked", watched.scrape_once_above("assetd_parked_items"), 0, {})


def test_a_report_is_refused_for_the_first_time(watched):
    watched.api.post(REPORTS, {"outputs": 5}, status=400)
    watched.assert_fires("AssetdRefuses", watched.scrape(), 0, {"reason": "invalid"})


def test_a_stored_trigger_cannot_be_read(watched, site):
    site.sql.script("UPDATE assetd.triggers SET source = '[]'; UPDATE assetd.cursor SET loads = loads + 1")
    watched.api.post(REPORTS, report("orders"))
    watched.assert_fires("AssetdTriggerFailed", watched.scrape_once_above("assetd_failed_triggers"), 0, {})


def test_a_flow_is_left_paused(watched, site):
    site.call(flows.pause, "acme.mart")
    watched.assert_fires("AssetdFlowLeftPaused", watched.scrape(), 12 * 60, {})
