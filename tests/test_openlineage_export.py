"""The OpenLineage exporter in this process, against a real server."""

import asyncio
import itertools
import json
import ssl
import subprocess
import time

import pytest
from aiohttp import web
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from assetd.model.errors import AssetdError
from assetd.model.events import LineageEvent
from assetd_exporters.openlineage.exporter import OpenLineageExporter
from support.postgres import run
from support.receiver import Receiver
from support.site import TABLE, table
from support.waiting import free_port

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
    return int(received.json["outputs"][0]["name"][1:])


def completed(receiver):
    return {number(one) for one in receiver.accepted if one.json["eventType"] == "COMPLETE"}


class Shipment:
    producer = "urn:assetd:shipper:test"

    def __init__(self, events):
        self.events, self.position, self.parked, self.warnings = events, 0, [], set()
        self.warn = self.warnings.add

    async def batches(self):
        left = [one for one in self.events if one.position > self.position]
        for start in range(0, len(left), 40):
            yield left[start : start + 40]

    async def commit(self, position):
        self.position = position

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
    assert len({one.json["run"]["runId"] for one in first}) == 90
    Shipment(events(90, jobs=7)).send(receiver.url, compression="gzip")
    again = receiver.requests[len(first) :]
    assert sorted(one.body for one in again) == sorted(one.body for one in first)
    assert {(one.path, one.headers["Content-Encoding"]) for one in again} == {("/api/v1/lineage", "gzip")}


def test_events_and_facets_satisfy_the_published_schemas(receiver, shared):
    schemas = [json.loads(file.read_text()) for file in (shared / "openlineage/spec").rglob("*.json")]
    registry = Registry().with_resources((one["$id"], Resource.from_contents(one)) for one in schemas)
    sides = {"inputs": [asset("in", None)], "outputs": [asset("out", owner=["ann", 5], nothing=None)]}
    states = ["SUCCESS", "WARNING", "FAILED", "KILLED"]
    Shipment([event(n, state=s, errorMessage="no", **sides) for n, s in enumerate(states, 1)]).send(receiver.url)
    sent, seen = [one.json for one in receiver.requests], set()
    assert [one["eventType"] for one in sent[1::2]] == ["COMPLETE", "COMPLETE", "FAIL", "ABORT"]
    for one in sent:
        Draft202012Validator({"$ref": one["schemaURL"]}, registry=registry).validate(one)
        for holder in (one["run"], one["job"], *one["inputs"], *one["outputs"]):
            for name, facet in holder["facets"].items():
                Draft202012Validator({"$ref": facet["_schemaURL"]}, registry=registry).validate(facet)
                seen.add(name)
    assert seen == {"processing_engine", "parent", "errorMessage", "jobType"} | {
        "assetd_asset",
        "documentation",
        "ownership",
    }


def test_a_dataset_is_named_by_its_mapping_then_its_origin_then_its_id(receiver):
    origin = {"openlineage_namespace": "s3://b", "openlineage_name": "k"}
    outputs = [asset("a", system="pg", name="x", **origin), asset("b", **origin), asset("c"), asset("d", None)]
    mappings = {TABLE: {"namespace": "system", "name": "name"}}
    shipment = Shipment([event(1, outputs=outputs)]).send(receiver.url, mappings=mappings, sendStart=False)
    [sent] = receiver.requests
    names = [(one["namespace"], one["name"]) for one in sent.json["outputs"]]
    assert names == [("pg", "x"), ("s3://b", "k"), ("acme", "c"), ("main", "d")]
    assert sent.json["job"]["namespace"] == "main.acme"
    assert len(shipment.warnings) == 2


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
