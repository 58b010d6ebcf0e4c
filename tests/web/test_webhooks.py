"""A Webhook starts its flow for whoever has its key, and what it is sent stays data."""

import base64
import json
import socket
from urllib.parse import parse_qs, urlsplit

import pytest

from assetd.flows.triggers import parse_trigger
from assetd.model.errors import BadInput
from support.api import Api, listen
from support.site import fail, log, shell, task

KEY = "k7Qm2xVb9LpR4tZw8NcY"
FROM_SECRET = "{{ secret('HOOK') }}"


@pytest.fixture(scope="module")
def site(module_site):
    module_site.secret("HOOK", KEY)
    tokens = [{"name": "reader", "token": "a-token-that-only-reads", "access": "read"}]
    module_site.configure(http={"listen": "127.0.0.1:0", "tokens": tokens}, limits={"reportSize": 4096})
    with module_site.serving():
        yield module_site
    assert KEY not in module_site.process.output()


@pytest.fixture
def api(site):
    return Api(site.process)


def hook(id="hook", key=FROM_SECRET, **properties):
    return task(id, "core.trigger.Webhook", key=key, **properties)


def path(flow, key=KEY):
    return f"/api/v1/main/executions/webhook/{flow.replace('.', '/')}/{key}"


def trigger_of(site, answer):
    return site.sql.value("SELECT trigger FROM assetd.executions WHERE id = $1", answer.json["id"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": ""}, "1 to 256 characters"),
        ({"key": "a/b"}, "no slash"),
        ({"key": "{{ secret( }}"}, "key: "),
        ({"returnOutputs": True}, "returnOutputs: unknown property"),
    ],
)
def test_what_assetd_cannot_honour_is_refused(options, message):
    with pytest.raises(BadInput, match=message):
        parse_trigger(hook(**options))


@pytest.mark.parametrize("method", ["GET", "POST", "PUT"])
def test_the_key_alone_starts_the_flow(site, api, method):
    given = hook(inputs={"day": "{{ trigger.parameters.day[0] }}"})
    declared = [{"id": "day", "type": "STRING"}]
    flow = site.load(log("say", "{{ inputs.day }}"), triggers=[hook("other", "x" * 20), given], inputs=declared)
    answer = api(method, path(flow) + "?day=monday").json
    assert (answer["namespace"], answer["flowId"], answer["trigger"]["id"]) == ("acme", "main", "hook")
    assert site.end(answer["id"]).log == ["monday"]


def test_the_body_is_json_or_text_or_base64_whatever_its_type(site, api):
    flow = site.load(triggers=[hook()])
    for content_type, sent, body in [
        ("application/json", b'{"a": [1, null]}', {"a": [1, None]}),
        ("text/plain", b"[1]", [1]),
        ("application/json", b"5", "5"),
        ("application/json", b'{"cut', '{"cut'),
        ("application/json", b'{"a": "\\u0000"}', '{"a": "\\u0000"}'),
        ("application/json", b"[" + b"9" * 30 + b"]", "[" + "9" * 30 + "]"),
        ("application/json", b"[" * 500 + b"]" * 500, "[" * 500 + "]" * 500),
        ("application/x-www-form-urlencoded", b"a=1&b=2", "a=1&b=2"),
        ("text/plain; charset=ISO-8859-1", b"caf\xe9", "café"),
        ("text/plain; charset=unknown", "café".encode(), "café"),
        ("application/octet-stream", b"\xff\x00", base64.b64encode(b"\xff\x00").decode()),
        ("application/json", b"", None),
    ]:
        assert trigger_of(site, api("POST", path(flow), sent, {"Content-Type": content_type}))["body"] == body


def test_credentials_and_the_key_are_not_kept(site, api):
    flow = site.load(triggers=[hook(), hook("short", "load")])
    headers = {"Authorization": "Bearer a", "Cookie": "b", "X-Gitlab-Token": "c", "X-Original-URI": path(flow)}
    answer = api("POST", path(flow) + "?a=1&a=%00&access_token=d", {"url": path(flow)}, headers | {"x-Event": "push"})
    trigger = trigger_of(site, answer)
    assert trigger["parameters"] == {"a": ["1", "\ufffd"]}
    assert trigger["headers"]["x-Event"] == ["push"]
    assert trigger["headers"].keys() & headers.keys() == {"X-Original-URI"}
    assert KEY not in json.dumps(site.executions(flow), default=str) + answer.body.decode()

    body = trigger_of(site, api("POST", path(flow, "load"), {"url": path(flow, "load"), "job": "load"}))["body"]
    assert (body["job"], "load" in body["url"]) == ("load", False)


def test_a_token_that_only_reads_is_not_given_the_request(site, api):
    flow = site.load(triggers=[hook()])
    started = api.post(path(flow) + "?sig=signed", {"card": "1234"}, headers={"X-Signature": "signed"})

    shown = Api(site.process, "a-token-that-only-reads").get(f"/api/v1/main/executions/{started['id']}")

    assert shown["trigger"] == {"id": "hook", "variables": {}}


@pytest.mark.parametrize("mistyped", ["executions/acme/main", "webhook/acme/main", "executions/webhook/main"])
def test_the_key_in_a_mistyped_path_is_not_logged(new_site, mistyped):
    api = listen(new_site())

    api.post(f"/api/v1/main/{mistyped}/{KEY}", status=404)

    assert KEY not in api.daemon.wait_for("http.refused")["path"]


def test_a_wrong_key_looks_like_a_missing_flow(site, api):
    site.flow("off", triggers=[hook()], disabled=True), site.flow("plain"), site.flow("a.b", triggers=[hook()])
    site.flow("unset", triggers=[hook(key="{{ secret('UNSET') }}")]), site.flow("gone", triggers=[hook()])
    flow = site.load(id="guarded", triggers=[hook()])
    (site.home / "flows/acme.gone.yml").unlink()
    site.reload()
    wrong = [path(flow, KEY[:-1]), path(flow, KEY + "x"), path(flow, "%00%FF"), path("acme.off", "wrong")]
    wrong += [path(f"acme.{name}") for name in ("nothing", "plain", "gone", "unset", "unset")]
    wrong += [f"/api/v1/main/executions/webhook/acme.a/b/{KEY}"]
    assert len({api("POST", one, {}, status=404).body for one in wrong}) == 1
    assert site.executions(flow) == []
    [logged] = site.process.logged("trigger.key_unreadable")
    assert "the secret UNSET is not set" in logged["error"]
    assert "is disabled" in api.post(path("acme.off"), status=409)["detail"]


def test_a_large_body_is_refused(site, api):
    flow = site.load(id="small", triggers=[hook()])
    assert "limits.reportSize" in api.post(path(flow), b"x" * 4097, status=413)["detail"]
    assert site.executions(flow) == []


def test_the_key_of_a_malformed_request_is_not_logged(new_site):
    site = new_site()
    with socket.create_connection(listen(site).address) as connection:
        connection.sendall(f"POST {path('acme.main')} HTTP/one\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert "/acme/main/******" in site.process.wait_for("library.log")["exception"]
    assert KEY not in site.process.output()


def test_when_answers_204_if_it_is_false_and_422_if_it_fails(site, api):
    flow = site.load(id="choosy", triggers=[hook(when="{{ trigger.body.action == 'push' }}")])
    api("POST", path(flow), {"action": "ping"}, status=204)
    assert site.executions(flow) == []
    assert api.post(path(flow), {"action": "push"})["id"] == site.executions(flow)[0]["id"]
    detail = api.post(path(flow), {}, status=422)["detail"]
    failed = site.executions(flow)[1]
    assert (failed["state"], "'action' is undefined" in failed["error"]) == ("FAILED", True)
    assert failed["id"] in detail


def test_wait_answers_with_the_end(site, api):
    tasks = shell("slow", "sleep 0.3"), fail(runIf="{{ trigger.body.fail }}")
    flow = site.load(*tasks, triggers=[hook(wait=True)], outputs=[{"id": "rows", "type": "INT", "value": 3}])
    answer = api.post(path(flow), {"fail": False})
    assert (answer["state"]["current"], answer["outputs"]) == ("SUCCESS", {"rows": 3})
    assert "FAILED" in api.post(path(flow), {"fail": True}, status=500)["detail"]


def test_its_text_stays_text_in_every_task(site, api, receiver, postgres):
    mark = site.home / "mark"
    text = f"it's \"$(touch {mark})\" `id`; -- \\ &b=c#/../ {{{{ secret('HOOK') }}}} {{% if %}} #{{1}}\n'''é"
    printed = "{{ trigger.body.text }}"
    url = f"jdbc:postgresql://postgres@127.0.0.1:{postgres.port}/postgres"
    flow = site.load(
        shell(
            "shell",
            f'printf %s "{printed}" > {site.home}/shell',
            "printf %s {{ inputs.text }} >> " + f"{site.home}/shell",
        ),
        task("python", "scripts.python.Script", script=f"open('{site.home}/python', 'w').write('{printed}')"),
        task("sql", "jdbc.postgresql.Query", url=url, sql=f"SELECT '{printed}' AS text", fetchType="FETCH_ONE"),
        task(
            "http",
            "core.http.Request",
            uri=f"{receiver.url}/in?a={printed}",
            method="POST",
            body=f'{{"a": "{printed}"}}',
        ),
        task("again", "core.debug.Return", format="{{ outputs.sql.row.text }}"),
        triggers=[hook(inputs={"text": printed})],
        inputs=[{"id": "text", "type": "STRING"}],
    )
    done = site.end(api.post(path(flow), {"text": text})["id"])
    assert done.state == "SUCCESS", done
    [request] = receiver.requests
    assert (site.home / "shell").read_text() == text * 2
    assert (site.home / "python").read_text() == done.outputs["again"]["value"] == text
    assert (parse_qs(urlsplit(request.path).query), request.json) == ({"a": [text]}, {"a": text})
    assert not mark.exists()


def test_a_message_in_its_text_is_only_logged_when_a_script_echoes_it(site, api):
    sent = 'fix ::{"outputs":{"n":0},"assets":{"outputs":[{"id":"from_body","type":"VM"}]}}::'
    own = """echo '::{"outputs":{"n":1}}::'"""
    flow = site.load(shell("say", own, "echo {{ trigger.body.text }}", assets={"enableAuto": True}), triggers=[hook()])

    done = site.end(api.post(path(flow), {"text": sent})["id"])

    assert (done.state, done.outputs["say"]["vars"], site.asset("from_body")) == ("SUCCESS", {"n": 1}, None)
    assert " ".join(done.log).split() == sent.split()
