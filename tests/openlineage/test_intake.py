"""OpenLineage in, through the listener and the command line."""

import json
import re
from uuid import uuid4

from openlineage.client.event_v2 import Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.transport.http import HttpConfig, HttpTransport

from support.api import ASSETS, LINEAGE, REPORTS, WAREHOUSE, event, listen
from support.intake import forget_intake
from support.site import on_events, report, table, task

PLAIN_NAMES = {"datasets": [{"match": "*", "namespace": "acme", "idPrefix": ""}]}


def test_real_producers_events_give_the_stated_number_of_writes_also_when_sent_twice(site, shared):
    stated = dict(re.findall(r"^\| `([\w-]+)` \| (\d+) \|", (shared / "openlineage/README.md").read_text(), re.M))
    api, found = listen(site), {}
    for file in sorted((shared / "openlineage/events").iterdir()):
        lines = file.read_bytes().splitlines()
        outputs = {(d["namespace"], d["name"]) for line in lines for d in json.loads(line).get("outputs") or []}
        histories = []
        for singly_first in (True, False):
            forget_intake(site)
            for singly in (singly_first, not singly_first):
                if singly:
                    assert not any(api.post(LINEAGE, line)["refused"] for line in lines), file.name
                else:
                    assert api.post(f"{LINEAGE}/batch", b"[%s]" % b",".join(lines))["status"] == "success", file.name
                histories.append([one for one in site.events() if one[0] != "CHECK_PASSED"])  # That comes later.
        assert histories == [histories[0]] * 4, file.name
        rows = site.sql("SELECT asset -> 'metadata' AS m FROM assetd.asset_events WHERE kind IN ('CREATED', 'UPDATED')")
        names = [(row["m"]["openlineage_namespace"], row["m"]["openlineage_name"]) for row in rows]
        found[file.stem] = sum(name in outputs for name in names)
    assert len(stated) == 9
    assert {name: found[name] for name in stated} == {name: int(count) for name, count in stated.items()}


def test_the_python_client_starts_a_flow_with_gzip_and_a_token(site):
    flow = site.flow("mart", triggers=[on_events(assetId="shop.orders")])
    site.configure(openlineage=PLAIN_NAMES)
    api = listen(site, tokens=[{"name": "client", "token": "secret", "access": "write"}])
    settings = {"url": api.url, "compression": "gzip", "auth": {"type": "api_key", "apiKey": "secret"}}
    transport, run = HttpTransport(HttpConfig.from_dict(settings)), Run(str(uuid4()))

    for state in (RunState.START, RunState.COMPLETE):
        outputs = [OutputDataset(WAREHOUSE, "shop.orders")]
        sent = RunEvent(
            eventType=state, eventTime="2026-03-01T06:00:00Z", run=run, job=Job("acme", "load"), outputs=outputs
        )
        assert transport.emit(sent).request.headers["Content-Encoding"] == "gzip"
    site.settle()

    assert [row["trigger"]["asset"]["event"] for row in site.executions(flow)] == ["CREATED"]


def test_a_batch_names_its_wrong_events_and_takes_the_others(site):
    site.configure(openlineage=PLAIN_NAMES)
    api = listen(site)

    answer = api.post(f"{LINEAGE}/batch", [{"run": {"runId": "r"}}, event("COMPLETE", outputs=["orders"]), 5])

    assert (answer["status"], [one["index"] for one in answer["failed_events"]]) == ("partial_success", [0, 2])
    assert site.events() == [("CREATED", "orders"), ("USED", "orders")]
    assert api.post(f"{LINEAGE}/batch", [])["status"] == "success"
    assert "needs a `job`" in api.post(f"{LINEAGE}/batch", [{}], status=400)["detail"]
    assert "array" in api.post(f"{LINEAGE}/batch", {}, status=400)["detail"]


def test_the_command_line_shares_its_runs_with_the_listener(site):
    flow = site.flow("mart", triggers=[on_events()])
    site.configure(openlineage=PLAIN_NAMES)
    api = listen(site)
    api.post(LINEAGE, event("START", outputs=["orders"]))

    done = site.report(
        {"job": {"name": "nameless"}}, event("COMPLETE"), flags=["--openlineage", "--no-trigger"], status=2
    )
    site.settle()

    assert "stdin:1: job.namespace: is required" in done.stderr
    assert site.events() == [("CREATED", "orders"), ("USED", "orders")]
    assert site.executions(flow) == []
    assert api.post(LINEAGE, event("COMPLETE"))["duplicate"]


def test_shipping_gives_another_assetd_the_same_graph_and_does_not_loop_back_into_itself(new_site):
    here, there = new_site(), new_site()
    there.configure(openlineage=PLAIN_NAMES)
    near, far = listen(here), listen(there)
    exporters = [
        task(name, "ee.openlineage.OpenLineageAssetExporter", uri=api.url) for name, api in (("a", near), ("b", far))
    ]
    here.flow("ship", task("ship", "ee.assets.AssetShipper", assetExporters=exporters))
    near.daemon.reload()
    reports = [
        report(table("orders", layer="staging"), flowId="stage", inputs=[{"id": "raw"}]),
        report("revenue", "returns", flowId="mart", inputs=[{"id": "orders"}, {"id": "rates"}]),
        report("never", flowId="broken", state="FAILED", inputs=[{"id": "revenue"}]),
    ]
    for one in reports:  # Shipped together, the jobs would arrive in any order, and a read might make a placeholder.
        near.post(REPORTS, one)
        before = here.events()
        here.cli("ship")
        assert here.events() == before

    assert sorted(there.events()) == sorted(before)
    for asset_id in ("orders", "revenue"):
        ours, theirs = (api.get(f"{ASSETS}/{asset_id}/dependencies?expandAll=true") for api in (near, far))
        assert theirs == ours
        assert len(ours["edges"]) >= 5
    assert there.asset("orders")["metadata"]["layer"] == "staging"
    assert there.asset("orders")["type"] == here.asset("orders")["type"]
