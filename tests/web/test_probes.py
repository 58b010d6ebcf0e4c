"""The probes and the metrics."""

import re
from urllib.error import HTTPError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from support.relay import Relay
from support.shipping import shipper, to_files
from support.site import ROOT, on_events, report
from support.waiting import wait_for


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


def test_the_probes_and_metrics_tell_a_backlog_and_an_outage(postgres, site):
    with Relay(postgres.port) as relay:
        site.configure(database=relay.url(site.database), http={"listen": "127.0.0.1:0"}, lease="PT1H")
        site.configure(sources=[{"asset": "prices", "url": "nowhere"}])
        site.flow("mart", triggers=[on_events()])
        site.flow("held", triggers=[on_events()])
        shipper(site, to_files("json"))
        url = site.daemon().logged("daemon.ready")[0]["url"]
        site.process.wait_for("source.failed")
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
        ("assetd_source_failed", f"{site.home}/nowhere/", "prices"): 1,
        ("assetd_exporter_lag_events", "acme.ship", "json", "ship"): 2,
    }
    assert {key: found[key] for key in expected} == expected
    names = {name for name, *_ in found if name.startswith("assetd_")}
    assert set(re.findall(r"`(assetd_\w+)", (ROOT / "docs/operations.md").read_text())) == names

    assert [get(f"{url}/{probe}")[0] for probe in ("healthz", "readyz")] == [200, 503]
    assert metrics(url)["assetd_database_up",] == 0
