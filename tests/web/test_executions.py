"""Kestra's routes for executions, logs, flows and keys."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from assetd.app import executions, flows
from support.api import ACTIONS, EXECUTIONS, REPORTS, Api
from support.site import FAR_CRON, fail, log, report, shell, task
from support.waiting import wait_for

INPUTS = [{"id": "name", "type": "STRING"}, {"id": "rows", "type": "INT", "defaults": 1}]
GREET = f"{EXECUTIONS}/acme/greet"
TOKENS = [
    {"name": "ci", "token": "ci-token", "access": "operate"},
    {"name": "child", "token": "child-token", "namespaces": ["other"]},
]


@pytest.fixture(scope="module")
def site(module_site):
    module_site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS})
    module_site.flow(
        "greet",
        log("quiet", "detail", level="DEBUG"),
        log("greet", "{{ inputs.name }} {{ inputs.rows + 1 }}"),
        inputs=INPUTS,
        outputs=[{"id": "rows", "type": "INT", "value": "{{ inputs.rows }}"}],
    )
    module_site.flow("slow", log("first", "begun"), shell("sleep", "sleep 100"))
    module_site.flow("yearly", triggers=[task("yearly", "core.trigger.Schedule", cron=FAR_CRON)])
    module_site.flow("off", disabled=True)
    with module_site.serving():
        yield module_site


@pytest.fixture
def api(site):
    return Api(site.process, "ci-token")


def form(**parts):
    part = b'--edge\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'
    body = b"".join(part % (name.encode(), value) for name, value in parts.items()) + b"--edge--\r\n"
    return {"body": body, "headers": {"Content-Type": "multipart/form-data; boundary=edge"}}


def events(answer):
    return [json.loads(line[6:]) for line in answer.body.splitlines() if line.startswith(b"data: ")]


def test_inputs_come_as_json_or_as_a_form_and_stay_text(site, api):
    text = "Zoë {{ secret('X') }}\r\n$(id)"

    for sent in ({"body": {"name": text, "rows": 2}}, form(name=text.encode(), rows=b"2")):
        ended = api.post(f"{GREET}?wait=true", **sent)
        assert (ended["state"]["current"], ended["outputs"]) == ("SUCCESS", {"rows": 2})
        assert [one["state"] for one in ended["state"]["histories"]] == ["CREATED", "RUNNING", "SUCCESS"]
        [line] = api.get(f"/api/v1/main/logs/{ended['id']}?minLevel=INFO")
        assert (line["message"], line["taskId"], line["flowId"]) == (f"{text} 3", "greet", "greet")


@pytest.mark.parametrize(
    ("path", "sent", "status", "cause"),
    [
        (GREET, {}, 422, "inputs.name: is required"),
        (GREET, {"body": {"name": "a", "rowz": 1}}, 422, "rowz: the flow has no such input"),
        (GREET, {"body": {"name": "a", "rows": "many"}}, 422, "'many' is not a valid INT"),
        (GREET, {"body": {"name": "a\0"}}, 422, "holds a NUL"),
        (GREET, {"body": ["name"]}, 422, "must be a map"),
        (GREET, {"body": b"{"}, 400, "not valid JSON"),
        (GREET, {"body": {"name": "a" * 2**20}}, 413, "limits.reportSize"),
        (GREET, {"body": b"name=a", "headers": {"Content-Type": "text/plain"}}, 415, "application/json or"),
        (GREET, form(name=b"\xff"), 400, "not UTF-8"),
        (GREET, form(name=b"a") | {"body": form(name=b"a")["body"][:-10]}, 400, "not a whole multipart form"),
        (f"{GREET}?scheduleDate=2030-01-01", {}, 400, "'scheduleDate' is not supported"),
        (f"{GREET}?wait=1", {}, 400, "true or false"),
        (f"{ACTIONS}/executions.newest?state=FAILED", {}, 400, "go in a JSON body"),
        (f"{ACTIONS}/assets.search", {"body": {"metadata": {"a": [2**70]}}}, 400, "metadata.a: must be a valid string"),
        (f"{ACTIONS}/starting.start", {"body": {"flow": "acme.yearly", "date": "9999-12-31"}}, 400, "too far off"),
        (f"{ACTIONS}/starting.start", {"body": {"flow": "acme.yearly", "date": "2h"}}, 400, "'2h' is not a time"),
        (f"{GREET}?labels=team", {}, 422, "KEY:VALUE"),
        (f"{EXECUTIONS}/acme/gret", {}, 404, "Did you mean acme.greet?"),
        (f"{EXECUTIONS}/acme/off", {}, 409, "is disabled"),
        (f"{ACTIONS}/triggers.replay?dryRun=true", {"body": {"flow": "acme.greet"}}, 400, "go in a JSON body"),
    ],
)
def test_a_wrong_request_names_its_cause_and_starts_nothing(site, api, path, sent, status, cause):
    before = len(site.executions())

    assert cause in api.post(path, **sent, status=status)["detail"]
    assert len(site.executions()) == before


def test_requests_with_one_idempotency_key_start_one_execution(site, api):
    def start(key="build-1", **inputs):
        return api("POST", GREET, {"name": "once"} | inputs, {"Idempotency-Key": key}, status=None)

    with ThreadPoolExecutor(12) as threads:
        [id] = set(threads.map(lambda _: start().json["id"], range(12)))
    site.end(id)

    assert start().json["id"] == id
    assert [one["action"] for one in site.call(executions.show, id)["operations"]] == ["start"]
    assert start("build-2").json["id"] != id
    as_action = {"flow": "acme.greet", "inputs": {"name": "once"}}
    assert api.post(f"{ACTIONS}/starting.start", as_action, headers={"Idempotency-Key": "build-1"})["id"] == id
    other = start(rows=5)
    assert (other.status, id in other.json["detail"]) == (422, True)


def test_an_execution_is_followed_killed_and_restarted_and_each_step_names_its_token(site, api):
    id = api.post(f"{EXECUTIONS}/acme/slow")["id"]
    path = f"{EXECUTIONS}/{id}"
    wait_for(lambda: site.messages(id))
    api.post(f"{path}/actions/restart", status=409)

    with ThreadPoolExecutor() as threads:
        states, lines = (
            threads.submit(api, "GET", one) for one in (f"{path}/follow", f"/api/v1/main/logs/{id}/follow")
        )
        api("DELETE", f"{path}/actions/kill")
    assert events(states.result())[-1]["state"]["current"] == "KILLED"
    assert [line["message"] for line in events(lines.result())] == site.messages(id)
    api("DELETE", f"{path}/actions/kill", status=409)
    api.post(f"{path}/actions/restart?revision=7", status=400)
    assert api.post(f"{path}/actions/restart")["state"]["current"] in ("QUEUED", "RUNNING")
    api("DELETE", f"{path}/actions/kill")

    kept = [(one["action"], one["by"]) for one in site.call(executions.show, id)["operations"]]
    assert kept == [(action, "token:ci") for action in ("start", "kill", "retry", "kill")]
    logged = [one for one in site.process.logged("action.done") if one.get("execution") == id]
    assert [one["action"] for one in logged] == ["starting.start", "mending.kill", "mending.retry", "mending.kill"]
    assert {one["by"] for one in logged} == {"token:ci"}
    assert "by token:ci" in api("GET", f"/executions/{id}").body.decode()


def test_those_who_follow_executions_leave_room_for_reports(site, api):
    flow = site.load(id="held")
    site.call(flows.pause, flow)
    path = f"{EXECUTIONS}/{site.start(flow)}/follow"

    with ExitStack() as followers:
        for _ in range(128):
            connection = followers.enter_context(socket.create_connection(api.address))
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ci-token\r\n\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 200"
        api("GET", path, status=503)
        api.post(f"{EXECUTIONS}/acme/held?wait=true", status=503)
        api.post(REPORTS, report("orders"))
    assert len(site.executions(flow)) == 1
    ended = api.post(GREET, {"name": "a"})["id"]
    wait_for(lambda: api("GET", f"{EXECUTIONS}/{ended}/follow", status=None).status == 200)


def test_executions_are_found_by_flow_state_and_label(site, api):
    site.load(fail(), id="broken")
    labelled = api.post(f"{GREET}?wait=true&labels=team:a:b&labels=system.correlationId:7", {"name": "x"})
    failed = api.post(f"{EXECUTIONS}/acme/broken?wait=true&labels=team:c")

    def found(*filters):
        return [
            one["id"] for one in api.get(f"{EXECUTIONS}/search?" + "&".join(f"filters{x}" for x in filters))["results"]
        ]

    assert {"key": "team", "value": "a:b"} in labelled["labels"]
    assert found("[labels][EQUALS][team]=a:b", "[labels][EQUALS][system.correlationId]=7") == [labelled["id"]]
    assert found("[labels][IS_NOT_NULL][team]=") == [failed["id"], labelled["id"]]
    assert found("[namespace][EQUALS]=acme", "[flowId][EQUALS]=broken") == [failed["id"]]
    assert found("[state][EQUALS]=FAILED", "[labels][EQUALS][team]=c") == [failed["id"]]
    assert found("[namespace][EQUALS]=acme", "[flowId][EQUALS]=none") == found("[state][EQUALS]=PAUSED") == []
    assert api("POST", f"{ACTIONS}/executions.newest", {"labels": {"\0": "x"}}).body == b""


def test_start_flow_works_against_assetd_and_takes_on_the_state(site, api):
    site.load(fail(), id="refuses")

    def remote(flow_id, **properties):
        own = {"url": api.url, "token": "ci-token", "namespace": "acme", "flowId": flow_id, "pollInterval": "PT0.1S"}
        return {"id": flow_id, "type": "assetd.kestra.StartFlow", **own, **properties}

    ended = site.play(remote("greet", inputs={"name": "far", "rows": 4}), remote("refuses"))

    assert ended.states == {"greet": "SUCCESS", "refuses": "FAILED"}
    started = api.get(f"{EXECUTIONS}/{ended.outputs['greet']['executionId']}")
    assert site.messages(started["id"])[-1] == "far 5"
    [label] = started["labels"]
    [again] = api.get(f"{EXECUTIONS}/search?filters[labels][EQUALS][{label['key']}]={label['value']}")["results"]
    assert (again["id"], again["trigger"], again["parentId"]) == (started["id"], None, None)


def test_a_limited_token_is_not_told_a_foreign_parent(site):
    site.flow("child", namespace="other")
    ended = site.play(task("call", "core.flow.Subflow", namespace="other", flowId="child"))

    path = f"{ACTIONS}/executions.get?id={ended.outputs['call']['executionId']}"
    assert [Api(site.process, token).get(path)["parentId"] for token in ("ci-token", "child-token")] == [ended.id, None]


def test_flows_are_listed_without_their_properties(api):
    [flow] = api.get("/api/v1/main/flows/search?filters[id][EQUALS]=slow")["results"]

    assert flow in api.get("/api/v1/main/flows/acme")
    assert [list(one) for one in flow["tasks"]] == [["id", "type"]] * 2


@pytest.mark.parametrize(
    ("body", "kind", "value"),
    [(b'"1"', "STRING", "1"), (b"1.5", "NUMBER", 1.5), (b"true", "BOOLEAN", True), (b"a b", "STRING", "a b")],
)
def test_a_key_is_set_read_and_deleted_and_its_value_is_never_logged(site, api, body, kind, value):
    path = "/api/v1/main/namespaces/acme/kv/setting"
    api("PUT", path, body, {"Content-Type": "text/plain"}, status=204)

    assert [api.get(path)[field] for field in ("type", "value")] == [kind, value]
    assert [one["key"] for one in api.get("/api/v1/main/kv?filters[namespace][EQUALS]=acme")["results"]] == ["setting"]
    assert [api("DELETE", path).json for _ in range(2)] == [True, False]
    assert not any("value" in one["arguments"] for one in site.process.logged("action.done"))
