"""`relay: true`, and the names and columns with which summaries are shipped."""

import json

import pytest

from assetd.app import lineage, status
from assetd.model.errors import BadInput
from assetd.service.retention import Retention
from support.api import LINEAGE, WAREHOUSE, dataset, event, listen
from support.intake import RULES
from support.lineage import TEAM, apply, schema, store_flows
from support.postgres import run
from support.shipping import positions, shipped, shipper, to_endpoint, to_files
from support.site import feeds, loaded, report

STATIC = {"eventTime": "2026-03-01T06:00:00Z", "producer": "https://example.com/tool"}


def one_run(name, job="load", **datasets):
    kinds = ("START", "RUNNING", "COMPLETE")
    return [
        event(kind, name, at=at, job=job, sql={"query": "select 1.50"}, **datasets) for at, kind in enumerate(kinds)
    ]


def taken(receiver):
    """What the endpoint has accepted since it was last asked."""
    accepted, receiver.accepted = receiver.accepted, []
    return [one.json for one in accepted]


def summaries(events):
    ours = [one for one in events if one["producer"].startswith("urn:assetd")]
    return [one["job"]["name"] for one in ours if one["eventType"] == "COMPLETE"]


@pytest.fixture
def relaying(site, receiver):
    site.configure(openlineage=RULES)
    shipper(site, to_endpoint(receiver.url, relay=True, sendParent=False, concurrency=1), to_files())
    store_flows(site)
    return site


def test_each_event_is_sent_once_as_it_came_in_the_place_of_its_summary(relaying, receiver):
    static = [STATIC | {"dataset": dataset("d")}, STATIC | {"job": {"namespace": "acme", "name": "planned"}}]
    odd = event("OTHER", "odd") | {"own": [2**70, 1.0, None, "\u0000 \ud800 é"]}
    first = [*one_run("1", outputs=["orders"]), *static, odd]
    apply(relaying, *first)
    apply(relaying, report("plain"))
    apply(relaying, *(dict(reversed(one.items())) for one in first[:5]), event("START", "2"))
    assert [one["lag"] for one in relaying.call(status.show)["exporters"]] == [2, 8]

    assert "ol: 8 events sent" in relaying.cli("ship").stdout

    sent = taken(receiver)
    assert sorted(map(json.dumps, sent)).count(json.dumps(odd)) == 1
    assert [one for one in sent if one.get("job", {}).get("name") == "load"] == [*first[:3], odd, event("START", "2")]
    assert all(one in sent for one in static) and summaries(sent) == ["outside.load"] and len(sent) == 9
    lines = shipped(relaying)
    assert positions(lines) == [1, 2] and list(lines[0]) == list(lines[1])

    apply(relaying, event("RUNNING", "2", at=1))
    relaying.cli("ship")
    relaying.cli("ship")
    assert taken(receiver) == [event("RUNNING", "2", at=1)]
    assert [one["lag"] for one in relaying.call(status.show)["exporters"]] == [0, 0]


def test_an_endpoint_that_was_down_gets_everything_in_order_and_a_window_can_be_sent_again(site, receiver):
    shipper(site, to_endpoint(receiver.url, relay=True))
    store_flows(site)
    runs = {job: [one for n in range(40) for one in one_run(f"{job}{n}", job, outputs=[job])] for job in "abcdefg"}
    apply(site, *(one for same_time in zip(*runs.values(), strict=True) for one in same_time))
    between = site.db.now().isoformat()
    apply(site, event("START", "last"))

    receiver.answer = lambda received: 503
    site.cli("ship", status=1)
    receiver.answer = lambda received: 200
    site.cli("ship")
    sent = taken(receiver)
    assert {job: [one for one in sent if one["job"]["name"] == job] for job in runs} == runs

    site.cli("ship", "--since", between)
    assert taken(receiver) == [event("START", "last")]
    site.cli("ship", "--until", between)
    assert len(taken(receiver)) == len(sent) - 1
    site.cli("ship", "--reset", "ol", "--to", between)
    site.cli("ship")
    assert taken(receiver) == [event("START", "last")]


def test_a_refused_event_is_parked_and_can_be_retried(relaying, receiver):
    events = [event("START", name, job=name) for name in ("bad", "good", "worse")]
    apply(relaying, *events)
    receiver.answer = lambda received: 200 if b"good" in received.body else 400
    relaying.cli("ship")
    assert [one["body"] for one in relaying.json("parked", "list")] == events[::2]

    receiver.answer, receiver.accepted = lambda received: 200, []
    relaying.cli("parked", "retry", "--all")
    relaying.cli("ship")
    assert (taken(receiver), relaying.json("parked", "list")) == (events[::2], [])


def test_an_event_with_an_output_that_its_sender_may_not_write_is_summed_up_instead(site, receiver):
    rules = [{"match": "s3://vault", "namespace": "other"}, *RULES["datasets"]]
    site.configure(openlineage={"datasets": rules})
    shipper(site, to_endpoint(receiver.url, relay=True, sendParent=False))
    store_flows(site)
    start = event("START", outputs=["mine", dataset("keys", "s3://vault")])
    for _ in range(2):  # A repeat is refused nothing, and must not slip through.
        receipts = apply(site, start, event("COMPLETE", at=1), actor=TEAM)
        assert "is not relayed" in receipts[0].warnings[0]
    site.cli("ship")

    sent = taken(receiver)
    assert summaries(sent) == ["load.run"] and len(sent) == 2 and "vault" not in json.dumps(sent)


def test_a_large_event_is_relayed_with_the_facets_that_assetd_does_not_read(relaying, receiver):
    large = event("START", outputs=[dataset("orders", notes={"text": "x" * 3_000_000})])
    api = listen(relaying)
    receiver.answer = lambda received: 200
    api.post(LINEAGE + "/batch", [event("START", "small", job="other"), large])
    [row] = relaying.sql("SELECT body FROM assetd.received_events WHERE job = 'acme/load'")
    assert json.loads(row["body"]) == large


def test_events_are_kept_only_while_an_exporter_relays_and_until_retention(site, receiver):
    def kept():
        run(Retention(site.runtime).sweep())
        return len(site.sql("TABLE assetd.received_events"))

    site.configure(retention={"events": "PT0.001S"})
    shipper(site, to_endpoint(receiver.url, sendParent=False))
    store_flows(site)
    apply(site, *one_run("before", "before", outputs=["x"]))
    assert kept() == 0

    shipper(site, to_endpoint(receiver.url, relay=True, sendParent=False))
    store_flows(site)
    apply(site, *one_run("during", outputs=["x"]))
    assert kept() == 3
    site.cli("ship")
    sent = taken(receiver)
    assert (summaries(sent), len(sent), kept()) == (["before.run"], 5, 0)

    apply(site, *one_run("unsent", "unsent", outputs=["x"]))
    shipper(site, to_endpoint(receiver.url, sendParent=False))
    store_flows(site)
    assert kept() == 0
    shipper(site, to_endpoint(receiver.url, relay=True, sendParent=False))
    site.cli("ship")
    assert summaries(taken(receiver)) == ["unsent.run"]


def test_the_shippers_filters_and_delete_apply_to_received_events(site, receiver):
    shipper(site, to_endpoint(receiver.url, relay=True), flowId="wanted", delete=True)
    store_flows(site)
    apply(site, *one_run("1", "wanted", outputs=["x"]), *one_run("2", "other", outputs=["x"]))
    site.cli("ship")
    assert taken(receiver) == one_run("1", "wanted", outputs=["x"])
    assert {row["flow_id"] for row in site.sql("TABLE assetd.received_events")} == {"other"}


@pytest.mark.parametrize(
    ("relay", "filters", "words"),
    [
        (True, {"assetNamespace": "acme"}, "`assetNamespace` cuts assets out"),
        ("true", {"assetTypes": ["x"]}, "`assetTypes` cuts assets out"),
        ("{{ vars.on }}", {}, "cannot be an expression"),
    ],
)
def test_validate_refuses_a_relay_beside_filters_on_assets(site, relay, filters, words):
    shipper(site, to_endpoint("http://127.0.0.1:1", relay=relay), **filters)
    with pytest.raises(BadInput, match=words):
        loaded(site.home / "flows")


def test_a_summary_has_the_columns_of_its_time_and_the_name_that_a_reader_gave_its_asset(site, receiver):
    site.configure(openlineage=RULES)
    shipper(site, to_endpoint(receiver.url, sendStart=False, sendParent=False, concurrency=1))
    apply(site, feeds("raw", "orders", schemas=[schema("orders", id=("int", "raw.key"))]))
    apply(site, feeds("other", "orders"), report("orders", schemas=[schema("orders", id="text")]))
    apply(site, event("COMPLETE", inputs=["orders"]))
    site.call(lineage.alias, "raw", "s3://lake/raw")
    site.call(lineage.rename, "orders", "sales")
    site.cli("ship")

    first, second, third = (one["outputs"][0] for one in taken(receiver) if one["outputs"])
    assert {(one["namespace"], one["name"]) for one in (first, second, third)} == {(WAREHOUSE, "orders")}
    assert [one["facets"]["schema"]["fields"][0]["type"] for one in (first, second, third)] == ["int", "int", "text"]
    assert first["facets"]["columnLineage"]["fields"] == {
        "id": {"inputFields": [{"namespace": "s3://lake", "name": "raw", "field": "key"}]}
    }
    assert "columnLineage" not in second["facets"]


def test_a_run_that_began_before_the_relay_is_also_summed_up(site, receiver):
    apply(site, event("START", inputs=["a"], outputs=["b"]))
    shipper(site, to_endpoint(receiver.url, relay=True, sendParent=False))
    store_flows(site)
    apply(site, event("COMPLETE", at=1))
    site.cli("ship")

    ends = [one for one in taken(receiver) if one["eventType"] == "COMPLETE"]
    assert event("COMPLETE", at=1) in ends and sorted(len(one["outputs"]) for one in ends) == [0, 1]


def test_a_window_finds_received_events_whose_summaries_are_deleted(site, receiver):
    shipper(site, to_endpoint(receiver.url, relay=True), flow="relay")
    shipper(site, to_files(), flow="archive", delete=True)
    store_flows(site)
    before, events = site.db.now().isoformat(), one_run("1", outputs=["orders"])
    apply(site, *events)
    for flow in ("acme.relay", "acme.archive"):
        site.cli("ship", flow)
    assert (taken(receiver), site.lineage()) == (events, [])

    site.cli("ship", "acme.relay", "--until", before)
    assert taken(receiver) == []
    site.cli("ship", "acme.relay", "--since", before)
    assert taken(receiver) == events


def test_a_job_event_with_a_refused_input_is_not_relayed_when_it_is_repeated(site, receiver):
    site.configure(openlineage={"datasets": [{"match": "s3://vault", "namespace": "other"}]})
    shipper(site, to_endpoint(receiver.url, relay=True))
    store_flows(site)
    planned = STATIC | {"job": {"namespace": "acme", "name": "j"}, "inputs": [dataset("keys", "s3://vault")]}
    for _ in range(2):
        apply(site, planned, actor=TEAM)
    assert site.sql("TABLE assetd.received_events") == []


def test_writes_from_before_a_merge_are_shipped_with_their_own_columns(site, receiver):
    shipper(site, to_endpoint(receiver.url, sendStart=False, sendParent=False, concurrency=1))
    for name, column in (("orders", "a"), ("sales", "b"), ("orders", "c")):
        apply(site, report(name, schemas=[schema(name, **{column: "int"})]))
    site.call(lineage.merge, "orders", "sales")
    site.call(lineage.rename, "sales", "deals")
    apply(site, report("orders"))
    site.cli("ship")
    assert [one["outputs"][0]["facets"]["schema"]["fields"][0]["name"] for one in taken(receiver)] == [*"abcb"]
