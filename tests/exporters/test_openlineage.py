"""The OpenLineage exporter in this process, against a real server."""

import asyncio
import itertools
import json
import re
import ssl
import subprocess
import time
from contextlib import nullcontext
from datetime import datetime

import pytest
from aiohttp import web
from jsonschema import Draft202012Validator
from referencing import Registry, Resource
from ruamel.yaml import YAML

from assetd.plugin import AssetdError, ExecutionStatus, LineageEvent
from assetd_exporters.openlineage.exporter import OpenLineageExporter
from support.postgres import run
from support.receiver import Receiver
from support.shipping import to_endpoint
from support.site import ROOT, TABLE, loaded, table, task
from support.waiting import free_port

pytestmark = pytest.mark.slow

TIME = "2026-03-01T06:00:00.000000Z"


def asset(id, namespace="acme", **metadata):
    return table(id, namespace, **metadata) | {"description": "Rows.", "tenantId": "main"}


def event(position, job="load", **fields):
    body = {"position": position, "tenantId": "main", "namespace": "acme", "flowId": "etl", "taskId": job}
    body |= {"state": "SUCCESS", "inputs": [], "outputs": [asset(f"t{position}")]}
    body |= dict.fromkeys(["taskRunId", "executionId", "errorMessage"])
    body |= dict.fromkeys(["startDate", "endDate", "timestamp"], TIME)
    return LineageEvent(position, None, json.dumps(body | fields))


def events(count, jobs=1):
    return [event(position, f"job{position % jobs}") for position in range(1, count + 1)]


def number(received):
    """None for a parent run."""
    return next((int(output["name"][1:]) for output in received.json["outputs"]), None)


def completed(receiver):
    return {number(one) for one in receiver.accepted if one.json["eventType"] == "COMPLETE"} - {None}


def of_parents(receiver):
    return [one.json["eventType"] for one in receiver.accepted if "parent" not in one.json["run"]["facets"]]


class Shipment:
    producer = "urn:assetd:shipper:test"

    def __init__(self, events):
        self.events, self.position, self.parked, self.warnings = events, 0, [], set()
        self.warn, self.note, self.known = self.warnings.add, None, {}

    async def batches(self):
        left = [one for one in self.events if one.position > self.position]
        for start in range(0, len(left), 40):
            yield left[start : start + 40]

    async def in_detail(self, events):
        return [one.decode() for one in events]

    async def commit(self, position, note=None):
        self.position, self.note = position, json.loads(json.dumps(note))

    async def executions(self, keys):
        return {key: self.known[key.id] for key in keys if key.id in self.known}

    async def park(self, event, reason):
        self.parked.append(event.position)

    def send(self, uri, **properties):
        properties = {"id": "ol", "type": "ol", "uri": uri, "retryFor": "PT0.05S", "timeout": "PT60S"} | properties
        run(OpenLineageExporter.model_validate(properties).export(self))
        return self


def test_each_job_arrives_in_order_and_a_resend_is_identical(receiver):
    Shipment(events(90, jobs=7)).send(receiver.url)
    first = list(receiver.requests)
    for job in range(7):
        sent = [(number(one), one.json["eventType"]) for one in first if one.json["job"]["name"] == f"etl.job{job}"]
        assert sent == [(n, kind) for n in range(1, 91) if n % 7 == job for kind in ("START", "COMPLETE")]
    assert len({one.json["run"]["runId"] for one in first}) == 2 * 90  # Each has a parent of its own.
    Shipment(events(90, jobs=7)).send(receiver.url, compression="gzip")
    again = receiver.requests[len(first) :]
    assert sorted(one.body for one in again) == sorted(one.body for one in first)
    assert {(one.path, one.headers["Content-Encoding"]) for one in again} == {("/api/v1/lineage", "gzip")}


def test_events_and_facets_satisfy_the_published_schemas(receiver, shared):
    schemas = [json.loads(file.read_text()) for file in (shared / "openlineage/spec").rglob("*.json")]
    registry = Registry().with_resources((one["$id"], Resource.from_contents(one)) for one in schemas)
    sides = {"inputs": [asset("in", None)], "outputs": [asset("out", owner=["ann", 5], nothing=None)]}
    states = ["SUCCESS", "WARNING", "FAILED", "KILLED"]
    sides["relayed"] = {"via": ["urn:assetd:shipper:other"], "namespace": "main.acme", "runId": "first"}
    Shipment([event(n, state=s, errorMessage="no", **sides) for n, s in enumerate(states, 1)]).send(receiver.url)
    sent, seen = [one.json for one in receiver.requests], set()
    assert [one["eventType"] for one in sent[1::2]] == [
        "COMPLETE",
        "COMPLETE",
        "FAIL",
        "ABORT",
    ] * 2  # And their parents.
    for one in sent:
        Draft202012Validator({"$ref": one["schemaURL"]}, registry=registry).validate(one)
        for holder in (one["run"], one["job"], *one["inputs"], *one["outputs"]):
            for name, facet in holder["facets"].items():
                Draft202012Validator({"$ref": facet["_schemaURL"]}, registry=registry).validate(facet)
                seen.add(name)
    assert seen == {"processing_engine", "parent", "errorMessage", "jobType"} | {
        "assetd_asset",
        "assetd_relayed",
        "documentation",
        "ownership",
    }


def test_a_dataset_is_named_by_its_mapping_then_its_origin_then_its_id(receiver):
    origin = {"openlineage_namespace": "s3://b", "openlineage_name": "k"}
    outputs = [asset("a", system="pg", name="x", **origin), asset("b", **origin), asset("c"), asset("d", None)]
    mappings = {TABLE: {"namespace": "system", "name": "name"}}
    shipment = Shipment([event(1, outputs=outputs)]).send(receiver.url, mappings=mappings, sendStart=False)
    sent, _parent = receiver.requests
    names = [(one["namespace"], one["name"]) for one in sent.json["outputs"]]
    assert names == [("pg", "x"), ("s3://b", "k"), ("acme", "c"), ("main", "d")]
    assert sent.json["job"]["namespace"] == "main.acme"
    assert len(shipment.warnings) == 2


def test_the_manuals_mapping_gives_conventional_names_and_leaves_a_name_that_arrived(receiver):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/shipper.md").read_text(), re.S)[1]
    mappings = YAML(typ="safe").load(example)["tasks"][0]["assetExporters"][1]["mappings"]
    parts = {"database": "shop", "schema": "public", "name": "orders"}
    origin = {"openlineage_namespace": "snowflake://acme", "openlineage_name": "SHOP.PUBLIC.ORDERS"}
    outputs = [asset("a", **parts), asset("b", **parts, **origin), asset("shop.marts.revenue", database="shop")]

    shipment = Shipment([event(1, outputs=outputs)]).send(receiver.url, mappings=mappings)

    assert [(one["namespace"], one["name"]) for one in receiver.requests[0].json["outputs"]] == [
        ("postgres://warehouse:5432", "shop.public.orders"),
        ("snowflake://acme", "SHOP.PUBLIC.ORDERS"),
        ("postgres://warehouse:5432", "shop.marts.revenue"),
    ]
    assert ["'schema'" in one for one in shipment.warnings] == [True]


def test_what_a_successful_answer_left_out_is_a_warning(receiver):
    missing = {"namespace": "postgres", "name": "orders", "reason": "namespaceNotMapped", "message": "No such service"}
    answers = {
        1: {"padding": "x" * 100_000, "status": "partial_success", "unresolvedDatasets": [missing]},
        2: {"status": "partial_success", "message": "1 edge failed"},
        3: {"refused": [{"id": "t3", "reason": "locked"}], "warnings": ["too many inputs"]},
        4: {"status": "success", "unresolvedDatasets": [], "refused": 5},
    }
    receiver.answer = lambda received: web.json_response(answers.get(number(received), [1]))

    shipment = Shipment(events(5)).send(receiver.url)

    assert (shipment.position, shipment.parked) == (5, [])
    assert {one.split(" ", 1)[1] for one in shipment.warnings} == {
        "did not resolve the dataset postgres orders: No such service",
        "answered partial_success: 1 edge failed",
        "did not write t3: locked",
        "warns: too many inputs",
    }


def test_the_parent_can_be_left_out(receiver):
    Shipment(events(1)).send(receiver.url, sendParent=False)

    assert [list(one.json["run"]["facets"]) for one in receiver.requests] == [["processing_engine"]] * 2


def test_a_parent_ends_when_and_as_its_execution_does_even_through_an_outage(receiver):
    started, ended = (datetime.fromisoformat(f"2026-03-01T{hour}:00:00Z") for hour in ("05", "07"))
    shipment = Shipment([event(n, f"job{n}", executionId="e") for n in (1, 2)])
    shipment.known["e"] = ExecutionStatus("RUNNING", started, None)

    shipment.send(receiver.url).send(receiver.url)
    assert of_parents(receiver) == ["START"]

    shipment.known["e"], receiver.answer = ExecutionStatus("FAILED", started, ended), lambda received: 500
    shipment.send(receiver.url)
    receiver.answer = lambda received: 200
    shipment.send(receiver.url).send(receiver.url)

    assert (of_parents(receiver), shipment.note) == (["START", "FAIL"], None)
    named, end = receiver.accepted[0].json["run"]["facets"]["parent"], receiver.accepted[-1].json
    assert (end["run"]["runId"], end["eventTime"][11:13]) == (named["run"]["runId"], "07")
    assert (end["job"]["namespace"], end["job"]["name"]) == (named["job"]["namespace"], named["job"]["name"])


def test_a_parent_that_nobody_reports_on_ends_as_its_tasks_have_so_far(receiver):
    shipment = Shipment([])
    for n, (job, state) in enumerate([("a", "SUCCESS"), ("b", "FAILED"), ("c", "SUCCESS"), ("b", "SUCCESS")], 1):
        shipment.events.append(event(n, job, executionId="outside", state=state))
        shipment.send(receiver.url, sendStart=False)

    assert (of_parents(receiver), shipment.note) == (["COMPLETE", "FAIL", "FAIL", "COMPLETE"], None)


def test_an_endpoint_that_refuses_parents_still_gets_every_task_run(receiver):
    receiver.answer = lambda received: 200 if number(received) else 400

    shipment = Shipment(events(50, jobs=5)).send(receiver.url)

    assert (completed(receiver), shipment.parked, shipment.note) == (set(range(1, 51)), [], None)
    assert ["sendParent" in one for one in shipment.warnings] == [True]


@pytest.mark.parametrize("status", [403, 500])
def test_parents_that_fail_cost_the_task_runs_no_request_and_are_sent_later(receiver, status):
    receiver.answer = lambda received: 200 if number(received) else status

    shipment = Shipment(events(50)).send(receiver.url, retryFor="PT1H")
    assert (shipment.position, len(receiver.accepted), len(receiver.requests)) == (50, 100, 102)
    assert ["sendParent" in one for one in shipment.warnings] == [True]

    receiver.answer = lambda received: 200
    assert (shipment.send(receiver.url).note, of_parents(receiver)) == (None, ["START", "COMPLETE"] * 50)


def test_a_parent_that_always_fails_is_given_up_and_those_behind_it_are_sent(receiver):
    receiver.answer = lambda one: 500 if not number(one) and one.json["eventTime"].startswith("2020") else 200

    shipment = Shipment([event(1, "job0", startDate="2020" + TIME[4:]), *events(160)[1:]]).send(receiver.url)

    assert (shipment.note, of_parents(receiver).count("COMPLETE")) == (None, 159)


@pytest.mark.parametrize(
    ("properties", "mistake"),
    [
        ({"auth": {"type": "baerer", "token": "a"}}, "auth.type: 'baerer' is unknown.* Did you mean bearer"),
        ({"auth": {"type": "API_KEY", "apiKey": "a"}}, "Did you mean api_key"),
        ({"auth": {"type": "api_key", "token": "{{ secret('A') }}"}}, "auth.apiKey: is required"),
        ({"auth": {"type": "oauth2", "client_id": "a", "clientSecret": 0}}, "auth.tokenEndpoint: is required"),
        ({"mappings": {TABLE: {"nameFormat": "{schema.{name}"}}}, "nameFormat: .* is not valid"),
        ({"mappings": {TABLE: {"name": "a", "nameFormat": "{a}"}}}, "both name and nameFormat"),
        ({"auth": {"type": "{{ kv('auth') }}", "apiKey": "a"}}, None),
        ({"auth": {"type": "jwt", "api_key": "{{ secret('A') }}", "token_endpoint": "http://127.0.0.1"}}, None),
        ({"auth": {"type": "only.beside.the.daemon.Provider"}}, None),
        ({"mappings": {TABLE: {"nameFormat": "{{ kv('database') }}.{name}"}}}, None),
    ],
)
def test_a_mistake_in_auth_or_a_mapping_is_found_when_the_flow_is_loaded(tmp_path, properties, mistake):
    ship = task("ship", "ee.assets.AssetShipper", assetExporters=[to_endpoint("http://127.0.0.1:1", **properties)])
    (tmp_path / "ship.yml").write_text(json.dumps({"id": "ship", "namespace": "acme", "tasks": [ship]}))

    with pytest.raises(AssetdError, match=mistake) if mistake else nullcontext():
        loaded(tmp_path)


@pytest.mark.parametrize("status", [302, 400, 401, 403, 404, 429, 500, "hang"])
@pytest.mark.parametrize("good", [0, 25])
def test_an_endpoint_that_fails_for_all_parks_nothing_and_loses_nothing(receiver, status, good):
    def answer(received):
        if len(receiver.requests) <= good or received.path == "/login":
            return 200
        return asyncio.sleep(600) if status == "hang" else web.Response(status=status, headers={"Location": "/login"})

    receiver.answer, shipment = answer, Shipment(events(30, jobs=3))
    with pytest.raises(AssetdError, match="timed out" if status == "hang" else f"answered {status}"):
        shipment.send(receiver.url, timeout="PT0.5S" if status == "hang" else "PT60S")
    assert set(range(1, shipment.position + 1)) <= completed(receiver)
    receiver.answer = lambda received: 200
    assert shipment.send(receiver.url).parked == []
    assert completed(receiver) == set(range(1, 31))


def test_an_endpoint_that_is_down_keeps_the_offset():
    shipment = Shipment(events(3))
    with pytest.raises(AssetdError, match="did not answer"):
        shipment.send(f"http://127.0.0.1:{free_port()}")
    assert (shipment.position, shipment.parked) == (0, [])


@pytest.mark.parametrize("answers", [(200, 200, 200, 400, 200, 400, 200, 400), (200, 200, 200, 200, 500, 500)])
def test_a_flapping_endpoint_parks_nothing(receiver, answers):
    turns, shipment = itertools.cycle(answers), Shipment(events(12))
    receiver.answer = lambda received: next(turns)
    for _ in range(60):
        try:
            shipment.send(receiver.url)
        except AssetdError:
            continue
    assert (shipment.parked, completed(receiver)) == ([], set(range(1, 13)))


@pytest.mark.parametrize(
    ("status", "bad"), [(400, [1]), (413, [60]), (422, [130]), (500, [1, 2, 77]), (400, list(range(1, 130)))]
)
def test_only_the_events_that_fail_while_others_pass_are_parked(receiver, status, bad):
    receiver.answer = lambda received: status if number(received) in bad else 201
    shipment = Shipment(events(130, jobs=3)).send(receiver.url)
    assert (shipment.position, shipment.parked) == (130, bad)
    assert completed(receiver) == set(range(1, 131)) - set(bad)


def test_retry_after_is_obeyed(receiver):
    times = []

    def answer(received):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"}) if len(times) == 1 else 200

    receiver.answer = answer
    assert Shipment(events(1)).send(receiver.url, retryFor="PT60S").position == 1
    assert times[1] - times[0] >= 0.99


@pytest.mark.parametrize(
    ("auth", "header"),
    [
        ({"type": "bearer", "token": "abc\n"}, "Bearer abc"),
        ({"type": "basic", "username": "a", "password": "b"}, "Basic YTpi"),
        ({"type": "api_key", "apiKey": "key"}, "Bearer key"),
        ({"type": "jwt", "apiKey": "key"}, "Bearer issued"),
        ({"type": "oauth2", "clientId": "a", "clientSecret": "b"}, "Bearer issued"),
        ({"type": "openlineage.client.transport.http.ApiKeyTokenProvider", "apiKey": "own"}, "Bearer own"),
    ],
)
def test_each_kind_of_auth_gives_its_header(receiver, auth, header):
    receiver.answer = lambda received: web.json_response({"access_token": "issued", "expires_in": 900})
    auth = auth | ({"tokenEndpoint": f"{receiver.url}/token"} if header == "Bearer issued" else {})
    Shipment(events(1)).send(f"{receiver.url}/base/", auth=auth, headers={"X-Team": "data"})
    last = receiver.requests[-1]
    assert (last.path, last.headers["Authorization"], last.headers["X-Team"]) == (
        "/base/api/v1/lineage",
        header,
        "data",
    )


def test_a_signed_uri_keeps_its_bytes(receiver):
    Shipment(events(1)).send(f"{receiver.url}/a%2fb?sig=x%2Fy%7E")
    assert {one.path for one in receiver.requests} == {"/a%2fb/api/v1/lineage?sig=x%2Fy%7E"}


def test_tls_checks_the_server_and_shows_a_client_certificate(tmp_path):
    certificate, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode, ours = ssl.CERT_REQUIRED, {"certificate": certificate, "key": key}
    with Receiver(ssl=context) as server:
        for tls, cause in ((ours, "Check `tls`"), ({"caFile": certificate}, server.url)):
            with pytest.raises(AssetdError, match=cause):
                Shipment(events(1)).send(server.url, tls=tls)
        assert not server.requests
        for tls in ({"caFile": certificate}, {"verify": False}):
            assert Shipment(events(1)).send(server.url, tls=ours | tls).position == 1
