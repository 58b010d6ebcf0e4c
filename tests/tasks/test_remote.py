"""Starting runs on stand-ins for Kestra and Airflow, and the Idempotency-Key of http.Request."""

import asyncio
import base64
import json
from datetime import datetime
from email import message_from_bytes

import pytest
from aiohttp import web
from yarl import URL

from support.receiver import Receiver
from support.site import on_events, report, table, task
from support.waiting import free_port, wait_for

CORRELATION = "system.correlationId"
RETRY = {"type": "constant", "interval": "PT0.1S", "maxAttempts": 2}


class Kestra:
    """Holds a caller to Kestra's contract. It has every flow but `missing`, and knows no duplicates."""

    def __init__(self):
        self.executions = []
        """All that it has accepted."""
        self.queued = set()
        """The ids that neither a look nor a search shows yet."""
        self.states = {}
        """An execution's id → its state, or the status that a look at it gets. The default is SUCCESS."""
        self.before_start = {}
        """A flow's id → the statuses that its next starts get, with nothing started."""
        self.after_start = {}
        """A flow's id → what answers its next start, once that is accepted."""
        self.searches = []
        self.search_fails = False
        self.is_old = False
        """An older server ignores a search's filters, and its errors are no problem+json."""

    def of(self, flow_id):
        return [one for one in self.executions if one["flowId"] == flow_id and not one["id"].startswith("other")]

    def derive(self, execution_id, new_id, **fields):
        """Adds an execution that inherits another's labels, as a retry, a subflow or a loop's iteration does."""
        [source] = [one for one in self.executions if one["id"] == execution_id]
        self.executions.append(source | {"id": new_id, **fields})

    def __call__(self, received):
        url = URL(received.path)
        basic = "Basic " + base64.b64encode(b"me:secret").decode()
        if received.headers.get("Authorization") not in (basic, "Bearer enterprise"):
            return 401
        match received.method, url.parts[1:]:
            case "POST", ("api", "v1", "main", "executions", "remote", flow_id):
                return self._start(flow_id, url, received)
            case "GET", ("api", "v1", "main", "executions", "search"):
                return self._search(url.query)
            case "GET", ("api", "v1", "main", "executions", execution_id):
                for one in self._stored():
                    if one["id"] == execution_id:
                        state = one["state"]["current"]
                        return state if isinstance(state, int) else web.json_response(one)
        return self._error(404, "Not found")

    def _error(self, status, message):
        if self.is_old:
            return web.json_response({"message": message}, status=status)
        problem = {"status": status, "detail": message}
        return web.json_response(problem, status=status, content_type="application/problem+json")

    def _stored(self):
        return [
            one | {"state": {"current": self.states.get(one["id"], "SUCCESS")}}
            for one in reversed(self.executions)
            if one["id"] not in self.queued
        ]

    def _search(self, query):
        self.searches.append(query["filters[flowId][EQUALS]"])
        if self.search_fails:
            return self._error(503, "Unavailable")
        label = {"key": CORRELATION, "value": query[f"filters[labels][EQUALS][{CORRELATION}]"]}
        flow = (query["filters[namespace][EQUALS]"], query["filters[flowId][EQUALS]"])
        found = [
            one
            for one in self._stored()
            if self.is_old or (label in one["labels"] and (one["namespace"], one["flowId"]) == flow)
        ]
        page, size = int(query.get("page", 1)), int(query.get("size", 10))
        return web.json_response({"results": found[(page - 1) * size : page * size], "total": len(found)})

    def _start(self, flow_id, url, received):
        content_type = received.headers.get("Content-Type")
        form = message_from_bytes(f"Content-Type: {content_type}\n\n".encode() + received.body)
        if (content_type or received.body) and form.get_content_type() != "multipart/form-data":
            return self._error(415, f"Content Type [{content_type}] not allowed")
        if content_type and not form.is_multipart():
            return self._error(400, "The multipart body has no part")
        if flow_id in ("missing", "disabled"):
            return self._error(404, "Flow not found") if flow_id == "missing" else self._error(409, "Flow is disabled")
        parts = form.get_payload() if content_type else []
        inputs = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True).decode()
            for part in parts
        }
        if any(part.get_filename() is not None for part in parts) or not inputs.get("rows", "0").isdigit():
            return self._error(422, "Invalid input")
        labels = [label.partition(":")[::2] for label in url.query.getall("labels", [])]
        if any(not key or not value or (key.startswith("system.") and key != CORRELATION) for key, value in labels):
            return self._error(422, "Invalid label")
        if self.before_start.get(flow_id):
            return self._error(self.before_start[flow_id].pop(0), "Not now")
        execution = {
            "id": f"{flow_id}-{len(self.of(flow_id))}",
            "namespace": "remote",
            "flowId": flow_id,
            "labels": [{"key": key, "value": value} for key, value in labels],
            "inputs": inputs,
        }
        self.executions.append(execution)
        created = execution | {"state": {"current": "CREATED"}}
        return self.after_start.pop(flow_id, lambda: web.json_response(created))()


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
    start_flow(site, receiver, "enterprise", token="enterprise", inputs={"unset": None})
    start_flow(site, receiver, "mistyped", inputs={"rows": "many"})
    start_flow(site, receiver, "reserved", labels={"system.username": "me"})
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
        "enterprise": ("SUCCESS", 1, True),
        "stranger": ("FAILED", 0, False),
        "mistyped": ("FAILED", 0, False),
        "reserved": ("FAILED", 0, False),
        "missing": ("FAILED", 0, False),
        "disabled": ("FAILED", 0, False),
    }
    for name, status in {"stranger": 401, "missing": 404, "disabled": 409, "mistyped": 422, "reserved": 422}.items():
        assert f"Kestra answered {status}" in ended[name]["error"]
    [good] = kestra.of("good")
    assert json.loads(good["inputs"].pop("asset"))["id"] == "orders"
    assert good["inputs"] == {"rows": "5", "note": "café\r\n--"}
    assert {"key": "team", "value": "a:b&c"} in good["labels"]


def test_start_flow_finds_its_run_after_a_lost_answer_or_a_crash_also_on_an_older_server(site, receiver, kestra):
    lost, crashed = start_flow(site, receiver, "lost", requestTimeout="PT3S"), start_flow(site, receiver, "crashed")
    kestra.is_old = True
    kestra.after_start = dict.fromkeys(("lost", "crashed"), lambda: asyncio.Event().wait())
    first = site.daemon()

    site.send(report("orders"))
    wait_for(lambda: kestra.of("crashed"))
    site.ended(lost)
    first.kill()
    site.expire_leases()
    for n in range(120):
        kestra.derive("crashed-0", f"other-{n}", labels=[{"key": CORRELATION, "value": "another's"}])
    kestra.derive("crashed-0", "other-subflow", trigger={"id": "itself"})
    kestra.states = {one["id"]: "FAILED" for one in kestra.executions if one["id"].startswith("other")}
    site.daemon()

    assert [site.ended(flow)[0]["state"] for flow in (lost, crashed)] == ["SUCCESS"] * 2
    assert [len(kestra.of(name)) for name in ("lost", "crashed")] == [1, 1]


@pytest.mark.parametrize("status", [504, 500])
def test_start_flow_sends_no_second_request_while_the_first_is_queued_for_creation(site, receiver, kestra, status):
    flow = start_flow(site, receiver, "late", inputs={"rows": 1}, retry=RETRY)
    kestra.queued, kestra.after_start = {"late-0"}, {"late": lambda: status}
    site.daemon()

    site.send(report("orders"))
    wait_for(lambda: len(kestra.searches) > 5 or len(kestra.of("late")) > 1)
    kestra.queued.clear()

    assert site.ended(flow)[0]["state"] == "SUCCESS"
    assert len(kestra.of("late")) == 1


def test_start_flow_resends_after_looking_in_vain_but_after_a_time_out_only_on_a_retry(site, receiver, kestra):
    brief = {"startTimeout": "PT0.5S"}
    busy, unknown = start_flow(site, receiver, "busy"), start_flow(site, receiver, "unknown", **brief)
    refused = start_flow(site, receiver, "refused", retry=RETRY)
    retried = start_flow(site, receiver, "retried", retry=RETRY, **brief)
    blip = start_flow(site, receiver, "blip", **brief)
    port = free_port()
    down = start_flow(site, receiver, "down", url=f"http://127.0.0.1:{port}", retry=RETRY | {"maxAttempts": 10_000})
    kestra.before_start = {"busy": [429], "unknown": [504], "refused": [409], "retried": [504], "blip": [502]}
    site.daemon()

    site.send(report("orders"))
    wait_for(lambda: site.executions(down) and site.messages(site.executions(down)[0]["id"]))
    with Receiver(port) as back:
        back.answer = kestra
        site.settle()

    assert [site.ended(flow)[0]["state"] for flow in (busy, refused, retried, down, blip)] == ["SUCCESS"] * 5
    assert [len(kestra.of(name)) for name in ("busy", "refused", "retried", "down", "blip")] == [1] * 5
    assert (kestra.of("unknown"), set(kestra.searches)) == ([], {"unknown", "retried", "blip"})
    error = site.ended(unknown)[0]["error"]
    assert all(text in error for text in ("cannot tell", "Kestra answered 504", CORRELATION, "startTimeout"))


def test_a_retry_resends_nothing_while_kestra_cannot_be_searched(site, receiver, kestra):
    flow = start_flow(site, receiver, "blind", startTimeout="PT0.3S", retry=RETRY)
    kestra.search_fails, kestra.after_start = True, {"blind": lambda: 504}
    site.daemon()

    site.send(report("orders"))

    assert "Kestra answered 503" in site.ended(flow)[0]["error"]
    assert len(kestra.of("blind")) == 1


def test_start_flow_follows_an_execution_that_kestra_retries(site, receiver, kestra):
    flows = {name: start_flow(site, receiver, name, inputs={"rows": 1}) for name in ("heals", "breaks")}
    kestra.states = dict.fromkeys(("heals-0", "heals-1", "breaks-0"), "RETRIED") | {"breaks-1": "FAILED"}
    site.daemon()

    site.send(report("orders"))
    wait_for(lambda: set(kestra.searches) == set(flows) or any(row["ended"] for row in site.executions()))
    assert not any(row["ended"] for row in site.executions())  # Kestra waits out its retry's interval.
    kestra.derive("breaks-0", "other-iteration", parentId="breaks-0", kind="LOOP")
    searched = kestra.searches.count("breaks")
    wait_for(lambda: kestra.searches.count("breaks") > searched)
    for old, new in (("heals-0", "heals-1"), ("heals-1", "heals-2"), ("breaks-0", "breaks-1")):
        kestra.derive(old, new, parentId=old)

    [healed], [broken] = site.ended(flows["heals"]), site.ended(flows["breaks"])
    outputs = site.sql.value("SELECT outputs FROM assetd.task_runs WHERE execution_id = $1", healed["id"])
    assert (healed["state"], outputs) == ("SUCCESS", {"executionId": "heals-2", "state": "SUCCESS"})
    assert sum("breaks-0 is RETRIED. Waiting" in line for line in site.messages(broken["id"])) == 1
    assert (broken["state"], broken["error"]) == ("FAILED", "start: the Kestra run breaks-1 ended FAILED")


def test_a_new_execution_may_be_missing_for_a_while_and_one_that_was_seen_may_not(site, receiver, kestra):
    new, deleted = (start_flow(site, receiver, name, inputs={"rows": 1}) for name in ("new", "deleted"))
    kestra.queued, kestra.states = {"new-0"}, {"deleted-0": "RUNNING"}
    site.daemon()

    site.send(report("orders"))
    wait_for(lambda: sum(one.path.endswith("/deleted-0") for one in receiver.requests) > 1)
    wait_for(lambda: any(one.path.endswith("/new-0") for one in receiver.requests))
    kestra.queued = {"deleted-0"}

    assert site.ended(new)[0]["state"] == "SUCCESS"
    assert "Kestra answered 404" in site.ended(deleted)[0]["error"]


def test_an_execution_that_never_shows_fails_the_task(site, receiver, kestra):
    flow = start_flow(site, receiver, "never", startTimeout="PT0.3S")
    kestra.queued = {"never-0"}

    site.send(report("orders"))
    site.daemon()

    assert "Kestra answered 404" in site.ended(flow)[0]["error"]


def test_waiting_holds_no_slot_and_outlasts_an_outage_of_the_engine(site, receiver, kestra):
    site.configure(workers=1)
    slow, other = start_flow(site, receiver, "slow"), site.flow("other", triggers=[on_events(assetId="returns")])
    kestra.states["slow-0"] = 503
    site.daemon()

    site.send(report("orders"))
    wait_for(lambda: len(receiver.requests) > 6)
    site.send(report("returns"))
    site.ended(other)
    wait_for(lambda: site.executions(slow)[0]["lease"] is None)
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


def test_start_dag_gives_a_logical_date_and_takes_no_other_run_of_that_date_for_its_own(site, receiver):
    runs = {"scheduled": datetime.fromisoformat("2026-03-02T00:00:00Z")}

    def airflow(received):
        if received.method == "GET":
            return web.json_response({"state": "success"}) if received.path.rpartition("/")[2] in runs else 404
        run_id, date = received.json["dag_run_id"], datetime.fromisoformat(received.json["logical_date"])
        if not date.tzinfo:
            return 422
        if run_id in runs or date in runs.values():
            return 409
        runs[run_id] = date
        return 504

    receiver.answer = airflow
    start = {"id": "start", "type": "assetd.airflow.StartDag", "url": receiver.url, "dagId": "refresh", "wait": False}
    free = site.flow("free", start | {"logicalDate": "{{ trigger.asset.metadata.day }}"}, triggers=[on_events()])
    taken = site.flow("taken", start | {"logicalDate": "2026-03-02T09:00+09:00"}, triggers=[on_events()])

    site.send(report(table("orders", day="2026-03-01")))
    site.daemon()

    assert site.ended(free)[0]["state"] == "SUCCESS"
    assert "already has another run for the logicalDate 2026-03-02T00:00" in site.ended(taken)[0]["error"]
    assert sorted(date.isoformat() for date in runs.values()) == [f"2026-03-0{day}T00:00:00+00:00" for day in (1, 2)]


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
    site.expire_leases()
    site.daemon()
    site.ended(flow)
    site.send(report("orders"))
    site.ended(flow, 2)

    *attempts, later = [one.headers["Idempotency-Key"] for one in receiver.requests]
    assert attempts == [attempts[0]] * 3
    assert later != attempts[0]
