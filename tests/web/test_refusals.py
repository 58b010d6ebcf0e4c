"""What the listener refuses is counted and logged, and senders get over an outage."""

import json
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import urllib3.util.retry
from openlineage.client.event_v2 import Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.transport.http import HttpConfig, HttpTransport

from support.api import ASSETS, LINEAGE, REPORTS, WAREHOUSE, Api, dataset, event, listen
from support.postgres import Postgres, Sql
from support.relay import Relay
from support.site import report, table
from support.waiting import free_port, wait_for

TOKENS = [
    {"name": "admin", "token": "secret-of-admin", "access": "write"},
    {"name": "viewer", "token": "secret-of-viewer", "access": "read"},
    {"name": "sales", "token": "secret-of-sales", "access": "write", "namespaces": ["sales"]},
]
WAITING = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
COMPLETE = RunEvent(
    eventType=RunState.COMPLETE,
    eventTime="2026-03-01T06:00:00Z",
    run=Run("0195510c-8a00-7000-8000-000000000001"),
    job=Job("acme", "load"),
    outputs=[OutputDataset(WAREHOUSE, "orders")],
)


def counted(api):
    samples = re.findall(r'^assetd_refusals_total\{reason="(\w+)"\} (.*)', api("GET", "/metrics").body.decode(), re.M)
    return {reason: float(count) for reason, count in samples if float(count)}


def begin(api, method, path, body=None, headers=""):
    data = b"" if body is None else json.dumps(body).encode()
    connection = socket.create_connection(api.address, timeout=60)
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n{headers}\r\n"
    connection.sendall(head.encode() + data)
    return connection


def test_each_refusal_is_counted_and_logged_with_its_token_and_job(site):
    site.configure(limits={"reportSize": 1000})
    daemon = listen(site, tokens=TOKENS).daemon
    admin, viewer, sales = (Api(daemon, token["token"]) for token in TOKENS)

    admin.post(REPORTS, report("a"))
    admin.post(REPORTS, report("a", state="DONE"), status=400)
    admin.post(REPORTS, [report("b"), {}, report(table("c", text="x" * 1000))], status=400)
    admin.post(LINEAGE, event("BEGIN", job="spark"), status=400)
    batch = admin.post(f"{LINEAGE}/batch", [{}, event("COMPLETE", inputs=[dataset("")], outputs=["o"])])
    sales.post(REPORTS, report("a", "b", namespace="sales"))
    sales.post(LINEAGE, event("START"), status=403)
    viewer.post(REPORTS, report(), status=403)
    Api(daemon, "a-guessed-secret").post(LINEAGE, event("START"), status=401)
    admin.post(REPORTS, report(), headers={"Content-Encoding": "br"}, status=415)
    admin.post("/api/v2/lineage", event("START"), status=404)
    admin.post("/api/v1/other/assets", table("d"), status=404)
    admin.post(ASSETS, {"id": "no id"}, status=400)
    admin.post(ASSETS, table("a"), status=409)
    Api(daemon).get(f"{ASSETS}/a", status=401)

    expected = {"invalid": 5, "too_large": 1, "left_out": 1, "asset_refused": 2, "forbidden": 2}
    assert counted(viewer) == expected | {"unauthorized": 1, "unsupported": 1, "not_found": 2}
    assert [warning["index"] for warning in batch["warnings"]] == [1]
    told = {(line["reason"], line.get("token"), line.get("job")): line for line in daemon.logged("http.refused")}
    assert "eventType: 'BEGIN' is unknown" in told["invalid", "admin", "acme/spark"]["error"]
    assert "limits.reportSize" in told["too_large", "admin", "acme/outside"]["error"]
    assert "b was not written" in told["asset_refused", "sales", "sales/outside"]["error"]
    assert told["left_out", "admin", "acme/load"]["error"] == batch["warnings"][0]["warning"]
    assert told["forbidden", "viewer", None]["path"] == REPORTS
    assert told["unauthorized", None, None]["client"] == "127.0.0.1"


def test_no_secret_reaches_the_log_of_refusals(site):
    daemon = listen(site, tokens=TOKENS).daemon
    admin = Api(daemon, "secret-of-admin")

    Api(daemon, "secret-guess").post(f"{LINEAGE}?api_key=secret-key", event("START"), status=401)
    admin.post(ASSETS, {"id": "d", "metadata": "password=secret-word"}, status=400)
    admin.post(ASSETS, {"id": "secret-of-sales is no id"}, status=400)
    admin.post(LINEAGE, event("BEGIN", namespace="postgres://me:secret-word@host"), status=400)

    assert len(daemon.logged("http.refused")) == 4
    assert "secret-" not in daemon.output()


def test_a_flood_is_counted_exactly_and_logged_in_a_few_lines_that_hide_no_other_sender(site):
    api = listen(site)

    api.post(REPORTS, [report(state="DONE")] * 5000, status=400)
    api.post(LINEAGE, event("BEGIN", job="quiet"), status=400)
    api.post(REPORTS, [{"flowId": f"f{n}"} for n in range(5000)], status=400)
    for _ in range(100):
        api.post(REPORTS, b"a=b", headers={"Content-Type": "text/plain"}, status=415)

    assert counted(api) == {"invalid": 10_001, "unsupported": 100}
    api.daemon.stop()
    lines = api.daemon.logged("http.refused")
    assert Counter(line["reason"] for line in lines) == {"invalid": 20, "unsupported": 3}
    assert "acme/quiet" in [line.get("job") for line in lines]
    assert api.daemon.wait_for("http.more_refused")["counts"] == {"invalid": 9981, "unsupported": 97}


def test_an_array_stops_after_the_commit_during_which_its_client_hung_up(site):
    api = listen(site)
    with Sql(site.database) as holder:
        holder.script("BEGIN; SELECT FROM assetd.head FOR UPDATE")
        with begin(api, "POST", REPORTS, [report(f"t{n}") for n in range(1200)]):
            wait_for(lambda: site.sql.value(WAITING))
        with begin(api, "POST", LINEAGE, event("COMPLETE", outputs=["single"])):
            wait_for(lambda: len(site.sql(WAITING)) == 2)
        api.get("/healthz")  # By its answer, the daemon has seen both connections close.

    wait_for(lambda: counted(api) and len(site.lineage()) > 500)
    assert (counted(api), len(site.lineage())) == ({"cut_off": 1}, 501)
    assert "Traceback" not in api.daemon.output()


def test_a_search_stops_when_its_client_hangs_up(site):
    api = listen(site)
    with Sql(site.database) as holder:
        holder.script("BEGIN; LOCK assetd.assets")
        with begin(api, "GET", f"{ASSETS}/search"):
            backend = wait_for(lambda: site.sql.value(f"{WAITING} AND query LIKE '%bytes_before%'"))
        api.get("/healthz")

    wait_for(
        lambda: not site.sql("SELECT FROM pg_stat_activity WHERE pid = $1", backend), 45
    )  # Less than a statement's time-out.
    assert api.get(f"{ASSETS}/search")["total"] == 0


@pytest.fixture
def own_server():
    with Postgres() as server:
        yield server


def outlast(server, url, monkeypatch):
    """Sends with the client's defaults. Its pauses are only added up, and the server starts once they make a minute."""
    slept = []

    def sleep(seconds):
        slept.append(seconds)
        if sum(slept) >= 60:
            server.start()

    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=sleep))
    HttpTransport(HttpConfig(url)).emit(COMPLETE)
    return slept


def test_the_python_client_outlasts_a_minute_without_the_database(own_server, new_site, monkeypatch):
    site = new_site(own_server.url(own_server.create()))
    api = listen(site)
    own_server.crash()

    slept = outlast(own_server, api.url, monkeypatch)

    assert len(site.lineage()) == 1
    assert counted(api) == {"unavailable": len(slept)}


def test_a_daemon_that_starts_without_its_database_asks_for_the_same_pause(own_server, new_site):
    site, port = new_site(own_server.url(own_server.create())), free_port()
    site.configure(http={"listen": f"127.0.0.1:{port}"})
    own_server.crash()
    site.spawn("run").wait_for("database.unavailable")

    answer = urllib3.request(
        "POST", f"http://127.0.0.1:{port}{LINEAGE}", json=event("START"), retries=False, timeout=60
    )

    assert (answer.status, answer.headers["Retry-After"]) == (503, "15")
    own_server.start()


def test_an_event_is_held_through_an_outage_for_as_long_as_its_sender_waits(site):
    name = site.database.rpartition("/")[2]
    api = listen(site)
    with Sql(site.database.replace(name, "postgres")) as admin, ThreadPoolExecutor() as pool:
        admin.script(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1", name)
        sending = pool.submit(api.post, LINEAGE, event("COMPLETE", outputs=["a"]), headers={"Prefer": "wait=100"})
        with begin(api, "POST", LINEAGE, event("COMPLETE", "gone", outputs=["a"]), "Prefer: wait=100\r\n"):
            api.post(LINEAGE, event("COMPLETE", "impatient", outputs=["a"]), status=503)
        wait_for(lambda: len(api.daemon.logged("http.refused")) == 2)
        api.post(REPORTS, report("a"), status=503)
        admin.script(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

        assert (sending.result()["position"], len(site.lineage())) == (1, 1)


def test_an_event_whose_connection_to_the_database_is_cut_is_tried_again_at_once(site):
    api = listen(site)
    with ThreadPoolExecutor() as pool, Sql(site.database) as holder:
        holder.script("BEGIN; SELECT FROM assetd.head FOR UPDATE")
        sending = pool.submit(api.post, LINEAGE, event("COMPLETE", outputs=["a"]), headers={"Prefer": "wait=100"})
        site.sql("SELECT pg_terminate_backend($1, 5000)", wait_for(lambda: site.sql.value(WAITING)))

    assert sending.result()["position"] == 1


def test_a_silent_database_gives_503_rather_than_no_answer(postgres, site):
    with Relay(postgres.port) as relay:
        site.configure(database=f"{relay.url(site.database)}?connect_timeout=600")
        api = listen(site)
        relay.silence()

        with begin(api, "POST", LINEAGE, event("START")) as connection:
            connection.settimeout(45)  # Less than the daemon's time-outs for connecting and for a statement.
            assert re.match(rb"(?s)HTTP/1.1 503.*Retry-After: 15", connection.recv(1000))
