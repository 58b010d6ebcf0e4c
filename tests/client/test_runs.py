"""The client against a real daemon, and through sockets that fail."""

import re
import socket
import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import UUID

import numpy
import pytest
from aiohttp import web

from assetd import client as client_module
from assetd.client import Client, ReportError
from assetd.model.assets import BUILT_IN_TYPES, EXTERNAL
from support.api import ASSETS, REPORTS, Api
from support.receiver import Receiver
from support.site import ROOT, TABLE, report
from support.waiting import free_port

FILE = BUILT_IN_TYPES["File"]
TOKEN, OTHER, READER = "s3cret-of-job", "s3cret-of-other", "s3cret-of-reader"


@pytest.fixture(scope="module")
def site(module_site):
    tokens = [
        {"name": "job", "token": TOKEN, "access": "write", "namespaces": ["company"]},
        {"name": "other", "token": OTHER, "access": "write"},
        {"name": "reader", "token": READER},
    ]
    module_site.configure(http={"listen": "127.0.0.1:0", "tokens": tokens})
    with module_site.serving():
        yield module_site


@pytest.fixture
def api(site):
    return Api(site.process, OTHER)


@pytest.fixture
def job(api, request):
    """Begins a run of a job that is this test's own."""

    def run(url=api.url, token=TOKEN, **options):
        return Client(url, token, **options).run("company.data", "load", request.node.name)

    return run


@pytest.fixture
def pauses(monkeypatch):
    """Gives the client a clock that moves only when it pauses, and lists those pauses."""

    class Clock(list):
        sleep = list.append

        def monotonic(self):
            return sum(self)

    monkeypatch.setattr(client_module, "time", clock := Clock())
    return clock


@contextmanager
def losing_answers(api, *, sends=b"", hangs=False):
    """The URL of a proxy that passes every report on. Of the first answer it only `sends` this."""
    receipts = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            receipts.append(answer := api("POST", self.path, body, {"Authorization": self.headers["Authorization"]}))
            if len(receipts) > 1:
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(answer.body), answer.body))
            elif hangs:
                self.rfile.read()
            else:
                self.wfile.write(sends)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
    assert receipts[-1].json["duplicate"]


def recorded(site, run):
    [lineage] = [one for one in site.lineage() if one["taskRunId"] == run.id]
    return lineage


def kinds(site, asset):
    return [kind for kind, id in site.events() if id == asset and kind != "USED"]


def placed(site, asset):
    return site.asset(asset)["type"], site.asset(asset)["namespace"]


def failure_of(running):
    """The text of the ReportError that a run ends with, which is one line and shows no token."""
    with pytest.raises(ReportError) as raised, running as run:
        run.writes("undelivered")
    assert "s3cret" not in "".join(traceback.format_exception(raised.value.with_traceback(None)))
    assert str(raised.value).isprintable()
    return str(raised.value)


def test_the_example_of_the_manual_records_its_read_its_write_and_its_check(site, api):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/client.md").read_text(), re.S)

    subprocess.run([sys.executable, "-c", example], env={"ASSETD_URL": api.url, "ASSETD_TOKEN": TOKEN}, check=True)

    [lineage] = [one for one in site.lineage() if one["taskId"] == "orders"]
    [read], [written] = lineage["inputs"], lineage["outputs"]
    assert (lineage["namespace"], lineage["flowId"], lineage["state"]) == ("company.data", "load", "SUCCESS")
    assert (read["id"], written["partitions"], written["metadata"]["rows"]) == ("raw.orders", ["2026-03-01"], 3)
    assert placed(site, "orders") == placed(site, "raw.orders") == (TABLE, "company.data")
    assert kinds(site, "orders") == ["CREATED", "CHECK_PASSED"]


def test_an_asset_that_exists_keeps_its_type_and_namespace_even_if_it_was_made_during_the_run(site, api, job):
    with job() as run:
        run.reads("kept.read")
        run.writes("kept.written")
        run.writes("kept.global")
        for id, namespace in (("kept.read", "company"), ("kept.written", "company"), ("kept.global", None)):
            api.post(ASSETS, {"id": id, "type": FILE, "namespace": namespace})

    assert placed(site, "kept.read") == placed(site, "kept.written") == (FILE, "company")
    assert placed(site, "kept.global") == (FILE, None)
    assert (kinds(site, "kept.read"), kinds(site, "kept.written")) == (["CREATED"], ["CREATED", "UPDATED"])


def test_a_given_type_and_namespace_win(site, job):
    with job() as run:
        run.reads("given.read", type="File", namespace="company.lake")
        run.reads("given.both", type="File", namespace="company.lake")
        run.writes("given.both")
        run.writes("given.twice", type="my.Model", partition=date(2026, 3, 1))
        run.writes("given.twice", namespace="company.ml", partition=numpy.array([7, 8]))

    assert placed(site, "given.read") == placed(site, "given.both") == (FILE, "company.lake")
    assert placed(site, "given.twice") == ("my.Model", "company.ml")
    assert recorded(site, run)["outputs"][1]["partitions"] == ["2026-03-01", "7", "8"]


def test_a_placeholder_becomes_a_table_only_when_it_is_written(site, api, job):
    external = {"id": "really.external", "type": EXTERNAL, "namespace": "company"}
    api.post(REPORTS, report(external, namespace="company", inputs=[{"id": "held.read"}, {"id": "held.written"}]))

    with job() as run:
        run.reads("held.read")
        run.writes("held.written")
        run.writes("really.external")

    assert placed(site, "held.read") == placed(site, "really.external") == (EXTERNAL, "company")
    assert placed(site, "held.written") == (TABLE, "company")


def test_metadata_as_people_pass_it_is_stored_as_it_was_at_the_call(site, job):
    given, stored = zip(
        (date(2026, 3, 1), "2026-03-01"),
        (datetime(2026, 3, 1, 6, tzinfo=UTC), "2026-03-01T06:00:00+00:00"),
        (Decimal("12.50"), 12.5),
        (Decimal(2**60 + 1), 2**60 + 1),
        (numpy.int64(3), 3),
        (numpy.float32(0.5), 0.5),
        (numpy.bool_(True), True),
        (numpy.array([[1, 2]]), [[1, 2]]),
        (numpy.datetime64("2026-03-01", "ns"), "2026-03-01T00:00:00.000000000"),
        ({numpy.int64(1): (None, "é"), date(2026, 3, 1): 2}, {"1": [None, "é"], "2026-03-01": 2}),
        (UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (Path("/lake/a"), "/lake/a"),
        (HTTPStatus.OK, 200),
        strict=True,
    )
    with job() as run:
        run.writes("described", metadata={"values": (values := list(given))})
        run.check("described", "has_rows", passed=numpy.int64(0) > 0, message="none\0")
        values.clear()

    assert repr(recorded(site, run)["outputs"][0]["metadata"]["values"]) == repr(list(stored))
    assert kinds(site, "described") == ["CREATED", "CHECK_FAILED"]


@pytest.mark.parametrize(
    ("error", "state", "message", "events"),
    [
        (OSError(f"no\0 {TOKEN}"), "FAILED", "OSError: no\ufffd ***", ["FAILED"]),
        (ValueError("x" * 2**21), "FAILED", "ValueError: ".ljust(2000, "x"), ["FAILED"]),
        (SystemExit(3), "FAILED", "SystemExit: 3", ["FAILED"]),
        (SystemExit(0), "SUCCESS", None, ["CREATED"]),
        (SystemExit(), "SUCCESS", None, ["CREATED"]),
        (KeyboardInterrupt(), "KILLED", "KeyboardInterrupt", []),
    ],
    ids=["error", "long error", "exit 3", "exit 0", "exit", "interrupt"],
)
def test_an_exception_is_reported_and_goes_on(site, job, error, state, message, events):
    with pytest.raises(type(error)) as raised, job() as run:
        run.writes(run.id)
        raise error

    assert raised.value is error
    assert (recorded(site, run)["state"], recorded(site, run)["errorMessage"]) == (state, message)
    assert kinds(site, run.id) == events


def test_a_call_after_the_block_is_refused(job):
    with job() as run:
        pass
    with pytest.raises(RuntimeError, match="this run has ended"):
        run.writes("late")


def test_a_refused_write_or_check_and_what_is_left_out_raise_and_the_rest_is_written(site, api, job):
    api.post(REPORTS, report("foreign", {"id": "locked", "type": TABLE}))
    api.post(f"{ASSETS}/locked/lock", {"ttl": "PT1H"})

    with pytest.raises(ReportError, match="recorded only part of the run") as raised, job() as run:
        run.writes("locked")
        run.writes("free")
        run.check("foreign", "has_rows", passed=True)
        run.check("free", "has_rows", passed=True, partition=range(10_001))

    for part in ("locked was refused: locked is locked by", "foreign was refused", "checks[1] is left out"):
        assert part in str(raised.value)
    assert kinds(site, "free") == kinds(site, "locked") == ["CREATED"]


@pytest.mark.parametrize(
    "loss",
    [
        {},
        {"hangs": True},
        {"sends": b"HTTP/1.1 200 OK\r\nCont"},
        {"sends": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"},
    ],
    ids=["closed", "silent", "cut in the headers", "cut in the body"],
)
def test_a_lost_answer_does_not_double_the_write(site, api, job, pauses, loss):
    with losing_answers(api, **loss) as url, job(url, timeout=8) as run:
        run.writes(run.id)

    assert kinds(site, run.id) == ["CREATED"]


def test_a_lost_answer_does_not_hide_a_refusal(api, job, pauses):
    api.post(REPORTS, report("undelivered"))

    with losing_answers(api) as url:
        assert "part of it was refused or left out then" in failure_of(job(url))


def test_a_duplicate_recalls_a_refusal_only_if_asked_to(site, api):
    api.post(REPORTS, report("not.mine"))
    limited, refused = Api(site.process, TOKEN), report("not.mine", namespace="company", taskRunId="1")

    assert limited.post(REPORTS, refused)["refused"]
    assert limited.post(REPORTS, refused) == {"position": None, "duplicate": True, "refused": []}


def test_it_waits_as_long_as_it_is_told_and_sends_the_same_report_again(site, api, job, receiver, pauses):
    answers = [web.Response(status=503, headers={"Retry-After": "15"}), 502]
    receipt = web.json_response({"position": 1, "duplicate": False, "refused": []})
    receiver.answer = lambda _: answers.pop(0) if answers else receipt

    with job(f"{receiver.url}/behind/", tenant="other") as run:
        run.writes("a")

    assert (len(pauses), pauses[0], pauses[1] <= 0.5) == (2, 15, True)
    assert len({one.body for one in receiver.requests}) == 1
    assert receiver.requests[0].path == "/behind/api/v1/other/reports"


def test_it_gives_up_in_time_and_names_the_url(job, pauses):
    url = f"http://127.0.0.1:{free_port()}"

    assert re.match(f"{url}/.* within 60 s: .*Connection refused. Check the URL", failure_of(job(url)))
    assert 55 <= sum(pauses) < 60


def test_it_gives_up_on_a_server_that_never_answers(job):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "timed out" in failure_of(job(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=0.5))


@pytest.mark.parametrize(("error", "seconds"), [(KeyError("id"), 60), (KeyboardInterrupt(), 5)])
def test_a_failed_delivery_does_not_hide_the_jobs_own_exception(job, pauses, caplog, error, seconds):
    with pytest.raises(type(error)) as raised, job(f"http://127.0.0.1:{free_port()}"):
        raise error

    assert raised.value is error
    assert error.__notes__ == caplog.messages
    assert f"did not confirm the report within {seconds} s" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": None}, "needs a token"),
        ({"token": "s3cret-of-nobody"}, "does not know this token"),
        ({"token": READER}, "answered 403 Forbidden: "),
        ({"tenant": "other"}, "answered 404 Not Found: this assetd holds the tenant main"),
    ],
)
def test_a_wrong_token_or_tenant_is_named_and_not_retried(job, pauses, options, message):
    assert message in failure_of(job(**options))
    assert pauses == []


def test_a_report_that_is_too_large_names_the_limit(job):
    with pytest.raises(ReportError, match=r"413 .*limits\.reportSize"), job() as run:
        run.writes("large", metadata={"text": "x" * 2**21})


def test_another_servers_answer_is_no_success_and_a_redirect_is_not_followed(job, receiver):
    for answer, message in (
        (web.Response(status=307, headers={"Location": f"{receiver.url}/in?t={TOKEN}"}), f"to {receiver.url}/in. "),
        (web.Response(text="<html>Sign in</html>"), "something other than a receipt"),
        (web.json_response({"detail": f"Bearer {TOKEN}\n\x1b[2J"}, status=400), "Bearer ***  [2J"),
    ):
        receiver.answer = lambda _, answer=answer: answer
        assert message in failure_of(job(receiver.url))
    assert len(receiver.requests) == 3


def test_a_certificate_must_be_trusted_and_of_that_host(api, job, tmp_path, monkeypatch, pauses):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=assetd"
    subprocess.run(["openssl", *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    with Receiver(ssl=context) as receiver:
        receiver.answer = lambda _: web.json_response({"position": None, "duplicate": False, "refused": []})
        assert "a certificate that is not trusted: self" in failure_of(job(receiver.url))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        assert "not valid for 'localhost'" in failure_of(job(f"https://localhost:{receiver.port}"))
        with job(receiver.url):
            pass

    assert "does not speak TLS" in failure_of(job(api.url.replace("http:", "https:")))
    assert (len(receiver.requests), pauses) == (1, [])
