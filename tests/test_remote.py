"""Starting runs on stand-ins for Kestra and Airflow, and the Idempotency-Key of http.Request."""

import asyncio
import base64
import json
from email import message_from_bytes

import pytest
from aiohttp import web
from yarl import URL

from support.site import on_events, report, table, task
from support.waiting import wait_for

CORRELATION = "system.correlationId"
RETRY = {"type": "constant", "interval": "PT0.1S", "maxAttempts": 2}


class Kestra:
    """Holds a caller to Kestra's contract. Like an older server, it ignores a search's filters."""

    def __init__(self):
        other = {"id": "other", "namespace": "remote", "labels": [{"key": CORRELATION, "value": "another's"}]}
        self.executions = [other | {"flowId": "lost"}] * 120
        self.states = {}
        self.after_start = {}

    def of(self, flow_id):
        return [one for one in self.executions if one["flowId"] == flow_id and one["id"] != "other"]

    def __call__(self, received):
        url = URL(received.path)
        if received.headers.get("Authorization") != "Basic " + base64.b64encode(b"me:secret").decode():
            return 401
        match received.method, url.parts[1:]:
            case "POST", ("api", "v1", "main", "executions", "remote", flow_id) if flow_id != "missing":
                return self._start(flow_id, url, received)
            case "GET", ("api", "v1", "main", "executions", "search"):
                page, size = int(url.query["page"]), int(url.query["size"])
                results = self.executions[(page - 1) * size : page * size]
                return web.json_response({"results": results, "total": len(self.executions)})
            case "GET", ("api", "v1", "main", "executions", execution_id):
                state = self.states.get(execution_id, "SUCCESS")
                return state if isinstance(state, int) else web.json_response({"state": {"current": state}})
        return web.json_response({"message": "Not found"}, status=404)

    def _start(self, flow_id, url, received):
        labels = dict(label.split(":", 1) for label in url.query.getall("labels", []))
        form = message_from_bytes(f"Content-Type: {received.headers.get('Content-Type')}\n\n".encode() + received.body)
        if received.body and form.get_content_type() != "multipart/form-data":
            return 415
        parts = form.get_payload() if received.body else []
        reserved = [key for key in labels if key.startswith("system.") and key != CORRELATION]
        if reserved or any(part.get_filename() for part in parts):
            return 422
        if flow_id == "disabled":
            return 409
        execution = {
            "id": f"{flow_id}-{len(self.of(flow_id))}",
            "namespace": "remote",
            "flowId": flow_id,
            "labels": [{"key": key, "value": value} for key, value in labels.items()],
            "inputs": {
                part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True).decode()
                for part in parts
            },
        }
        self.executions.append(execution)
        return self.after_start.pop(flow_id, lambda: web.json_response(execution))()


@pytest.fixture
def kestra(receiver):
    receiver.answer = Kestra()
    return receiver.answer


def start_flow(site, receiver, name, **properties):
    start = {"id": "start", "type": "assetd.kestra.StartFlow", "url": receiver.url, "pollInterval": "PT0.2S"}
    start |= {"username": "me", "password": "secret", "namespace": "remote", "flowId": name}
    start |= {"assets": {"outputs": [table(name)]}, **properties}
    return site.flow(name, start, triggers=[on_events(assetId="orders")])


def test_start_flow_passes_its_inputs_and_takes_on_the_remote_state(site, receiver, kestra):
    inputs = {"asset": "{{ trigger.asset }}", "rows": 5, "note": "café\r\n--", "unset": None}
    start_flow(site, receiver, "good", inputs=inputs, labels={"team": "a:b&c"})
    start_flow(site, receiver, "unwatched", wait=False)
    start_flow(site, receiver, "retried", retry=RETRY)
    start_flow(site, receiver, "stranger", password="wrong")
    for name in ("warns", "fails", "killed", "missing", "disabled"):
        start_flow(site, receiver, name)
    kestra.states = {"warns-0": "WARNING", "fails-0": "CANCELLED", "killed-0": "KILLED", "retried-0": "FAILED"}
    kestra.states["unwatched-0"] = "RUNNING"
    site.daemon()

    site.send(report("orders"))
    site.settle()

    ended = {row["flow"].removeprefix("acme."): row for row in site.executions()}
    assert {name: (row["state"], len(kestra.of(name)), bool(site.asset(name))) for name, row in ended.items()} == {
        "good": ("SUCCESS", 1, True),
        "unwatched": ("SUCCESS", 1, True),
        "retried": ("SUCCESS", 2, True),
        "warns": ("WARNING", 1, True),
        "fails": ("FAILED", 1, False),
        "killed": ("KILLED", 1, False),
        "stranger": ("FAILED", 0, False),
        "missing": ("FAILED", 0, False),
        "disabled": ("FAILED", 0, False),
    }
    assert "Kestra answered 404" in ended["missing"]["error"]
    [good] = kestra.of("good")
    assert json.loads(good["inputs"].pop("asset"))["id"] == "orders"
    assert good["inputs"] == {"rows": "5", "note": "café\r\n--"}
    assert {"key": "team", "value": "a:b&c"} in good["labels"]


def test_start_flow_finds_its_run_after_a_lost_answer_or_a_crash_and_resends_a_lost_request(site, receiver, kestra):
    lost = start_flow(site, receiver, "lost", requestTimeout="PT3S")
    crashed, dropped = start_flow(site, receiver, "crashed"), start_flow(site, receiver, "dropped")
    kestra.after_start = {
        "lost": lambda: asyncio.Event().wait(),
        "crashed": lambda: asyncio.Event().wait(),
        "dropped": lambda: kestra.executions.pop() and 502,
    }
    first = site.daemon()

    site.send(report("orders"))
    wait_for(lambda: kestra.of("crashed"))
    site.ended(lost)
    first.kill()
    site.daemon()

    assert [site.ended(flow)[0]["state"] for flow in (lost, crashed, dropped)] == ["SUCCESS"] * 3
    assert [len(kestra.of(name)) for name in ("lost", "crashed", "dropped")] == [1, 1, 1]


def test_waiting_holds_no_slot_and_outlasts_an_outage_of_the_engine(site, receiver, kestra):
    site.configure(workers=1)
    slow, other = start_flow(site, receiver, "slow"), site.flow("other", triggers=[on_events(assetId="returns")])
    kestra.states["slow-0"] = 503
    site.daemon()

    site.send(report("orders"))
    wait_for(lambda: len(receiver.requests) > 6)
    site.send(report("returns"))
    site.ended(other)
    assert site.asset("slow") is None
    assert {one.headers["Connection"] for one in receiver.requests} == {"close"}
    kestra.states.clear()

    assert site.ended(slow)[0]["state"] == "SUCCESS"
    assert len(kestra.of("slow")) == 1


def test_start_dag_starts_one_run_after_a_lost_answer_and_renews_its_token(site, receiver):
    runs, tokens = {}, []

    def airflow(received):
        if received.path == "/auth/token":
            tokens.append(f"token-{len(tokens)}")
            return web.json_response({"access_token": tokens[-1]}, status=201)
        if received.headers["Authorization"] != f"Bearer {tokens[-1]}":
            return 403
        if received.method == "GET":
            return web.json_response({"state": "success"}) if received.path.rpartition("/")[2] in runs else 404
        if received.json["dag_run_id"] in runs:
            tokens.append("expired")
            return 409
        runs[received.json["dag_run_id"]] = received.json
        return 504

    receiver.answer = airflow
    start = {"id": "start", "type": "assetd.airflow.StartDag", "url": receiver.url, "username": "me", "password": "pw"}
    conf = '{"asset": {{ trigger.asset }}, "note": "{{ trigger.asset.metadata.note }}"}'
    flow = site.flow("dag", start | {"dagId": "refresh", "conf": conf}, triggers=[on_events()])

    site.send(report(table("orders", note='a "quote"')))
    site.daemon()

    assert site.ended(flow)[0]["state"] == "SUCCESS"
    [run] = runs.values()
    assert (run["logical_date"], run["conf"]["asset"]["id"], run["conf"]["note"]) == (None, "orders", 'a "quote"')
    assert tokens == ["token-0", "expired", "token-2"]


def test_the_idempotency_key_is_the_same_through_a_retry_and_a_crash_and_new_for_each_execution(site, receiver):
    call = task("call", "core.http.Request", uri=receiver.url, method="POST", retry=RETRY)
    flow = site.flow("hook", call, triggers=[on_events()])
    receiver.answer = lambda received: {1: lambda: asyncio.Event().wait(), 2: lambda: 500}.get(
        len(receiver.requests), lambda: 200
    )()
    first = site.daemon()

    site.send(report("orders"))
    wait_for(lambda: receiver.requests)
    first.kill()
    site.daemon()
    site.ended(flow)
    site.send(report("orders"))
    site.ended(flow, 2)

    *attempts, later = [one.headers["Idempotency-Key"] for one in receiver.requests]
    assert attempts == [attempts[0]] * 3
    assert later != attempts[0]
