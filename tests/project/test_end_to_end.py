"""The main job: a write starts the matching flows, once."""

import json

from support.site import LOG, TABLE, on_events, report, table


def test_a_piped_report_starts_exactly_the_matching_flows(site):
    staging = [{"field": "layer", "type": "EQUAL_TO", "value": "staging"}]
    says = LOG | {"message": "{{ trigger.asset.id }} {{ trigger.asset.event }} {{ trigger.asset.metadata.layer }}"}
    site.flow("all_filters", says, triggers=[on_events(namespace="acme", assetType=TABLE, metadataQuery=staging)])
    site.flow("by_id", triggers=[on_events(assetId="orders")])
    site.flow("other_id", triggers=[on_events(assetId="returns")])
    site.flow("other_namespace", triggers=[on_events(namespace="acme.sales")])
    site.flow("other_type", triggers=[on_events(assetType="TABLE")])
    site.flow("other_event", triggers=[on_events(events=["DELETED"])])
    site.flow("other_layer", triggers=[on_events(metadataQuery=[staging[0] | {"type": "NOT_EQUAL_TO"}])])
    daemon = site.daemon()

    site.report(report(table("orders", layer="staging")))
    site.settle()

    assert {row["flow"]: row["state"] for row in site.executions()} == {
        "acme.all_filters": "SUCCESS",
        "acme.by_id": "SUCCESS",
    }
    assert site.messages(site.executions("acme.all_filters")[0]["id"]) == ["orders CREATED staging"]
    assert daemon.stop() == 0
    assert [json.loads(line)["event"] for line in daemon.output().splitlines()][-1] == "daemon.stopped"


def test_a_report_sent_while_the_daemon_was_down_starts_its_flow_when_it_returns(site):
    flow = site.flow("mart", triggers=[on_events()])
    assert site.daemon().stop() == 0
    site.report(report("orders"))
    site.send(report("orders"))
    assert site.executions() == []

    site.daemon()
    site.settle()

    assert [row["trigger"]["asset"]["event"] for row in site.executions(flow)] == ["CREATED", "UPDATED"]
