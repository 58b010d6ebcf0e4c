"""Every route, with no token and with each kind of token, inside and outside its namespaces.

All that a request names is in the namespace `acme`, and each such name holds the word `secret`.
"""

import base64
import itertools
import json
import re
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jsonschema
import pytest

from assetd.app import assets, flows, kv, mending, readiness, starting
from assetd.app.actions import every_action
from assetd.model.assets import Declaration
from assetd.web import listener
from support.api import ACTIONS, Api, event
from support.lineage import apply
from support.readiness import JOIN, part
from support.shipping import shipper, to_files
from support.site import FAR_CRON, fail, log, on_events, report, table, task
from support.waiting import wait_for

LEVELS = ("read", "write", "operate")
SCOPES = {"all": None, "inside": ["acme"], "outside": ["acme-not", "acme.child"]}
TOKENS = [
    {"name": f"{level}-{place}", "token": f"key-{level}-{place}", "access": level, "namespaces": scope}
    for level in LEVELS
    for place, scope in SCOPES.items()
]
LONG_AGO, HOOK = "2020-01-01T00:00:00Z", "a-long-and-random-webhook-key"


class Row(NamedTuple):
    """`reach` is what a limited token gets: `own` namespaces only, `none` of it, or `any` answer, as it names none."""

    route: str
    needs: str | None
    reach: str = "own"
    path: dict = {}
    query: dict = {}
    body: Any = None
    statuses: tuple = (200, 204)


def remedy(path, id, reach="own", *, leads_on=True):
    """The rows of a page's question, and of its form."""
    asks = Row(f"GET {path}", "operate", reach, {"id": id}, {} if leads_on else {"first": "2026-03-01"})
    return [asks, asks._replace(route=f"POST {path}", statuses=(303 if leads_on else 200,))]


def action(name, needs, reach="own", *, reads=None, **given):
    """The rows of an action. One that `reads` has a GET beside its POST."""
    post = Row(f"POST {ACTIONS}/{name}", needs, reach, body=given)
    if not (needs == "read" if reads is None else reads):
        return [post]
    return [post, Row(f"GET {ACTIONS}/{name}", needs, reach, query=given)]


V1, NEW_ASSET = "/api/v1/{tenant}", table("<name>")
ASSET, ENDED, FLOW, DAILY = {"id": "<asset>"}, {"executionId": "<ended>"}, "acme.secret_flow", "acme.secret_daily"
KEY, WEBHOOK = {"namespace": "acme", "key": "<key>"}, {"namespace": "acme", "flowId": "secret_flow", "key": HOOK}
TABLE = [
    *(
        Row(f"GET {path}", None)
        for path in ("/healthz", "/readyz", "/openapi.json", "/style.css", "/live.js", "/sign-in")
    ),
    Row("POST /sign-in", None, statuses=(401,)),
    Row("POST /sign-out", None, statuses=(303,)),
    Row("GET /basic", "read", "any", statuses=(303,)),
    *remedy("/executions/{id}/retry", "<killed>"),
    *remedy("/executions/{id}/kill", "<queued>"),
    *(row for verb in ("pause", "resume", "retry") for row in remedy(f"/flows/{{id}}/{verb}", "acme.secret_switch")),
    *remedy("/flows/{id}/run", FLOW),
    *remedy("/flows/{id}/backfill", DAILY, "none", leads_on=False),
    *remedy("/flows/{id}/cancel-backfill", DAILY, "none"),
    *(row for verb in ("release", "drop") for row in remedy(f"/waiting/{{id}}/{verb}", "<group>", "none")),
    *(
        Row(f"{method} {V1}/executions/webhook/{{namespace}}/{{flowId}}/{{key}}", None, path=WEBHOOK)
        for method in ("GET", "POST", "PUT")
    ),
    Row("GET /metrics", "read", "none"),
    *(Row(f"GET {path}", "read") for path in ("/", "/assets", "/executions")),
    Row("GET /assets/{id}", "read", path=ASSET),
    *(Row(f"GET /assets/{{id}}/{below}", "read", path=ASSET) for below in ("history", "impact")),
    Row("GET /events/{position}", "read", path={"position": 1}),
    Row("GET /assets/{id}/neighbours", "read", path={"id": "secret_source"}),
    Row("GET /executions/{id}", "read", path={"id": "<ended>"}),
    *(Row(f"GET {path}", "read") for path in ("/flows", "/waiting")),
    Row("GET /flows/{id}", "read", path={"id": FLOW}),
    Row("GET /runs/{id}", "read", path={"id": "secret_run"}),
    Row("GET /waiting/{id}", "read", path={"id": "<group>"}),
    Row(f"POST {V1}/reports", "write", body=report("<name>")),
    Row("POST /api/v1/lineage", "write", body=event("COMPLETE", "<name>")),
    Row("POST /api/v1/lineage/batch", "write", body=[event("COMPLETE", "<name>")]),
    Row(f"POST {V1}/assets", "write", body=NEW_ASSET),
    Row(f"POST {V1}/assets/", "write", body=NEW_ASSET),
    Row(f"GET {V1}/assets/search", "read"),
    Row(f"GET {V1}/assets/usages/search", "read"),
    *(Row(f"GET {V1}/assets/{{id}}{more}", "read", path=ASSET) for more in ("", "/dependencies", "/impact")),
    Row(f"PUT {V1}/assets/{{id}}", "write", path=ASSET, body={"description": "changed"}),
    Row(f"DELETE {V1}/assets/{{id}}", "write", path=ASSET),
    Row(f"POST {V1}/assets/{{id}}/lock", "write", path=ASSET, body={"ttl": "PT1M"}),
    Row(f"DELETE {V1}/assets/{{id}}/lock", "write", path=ASSET),
    Row(f"POST {V1}/assets/{{id}}/alias", "write", path=ASSET, body={"other": "<name>"}),
    Row(f"POST {V1}/assets/{{id}}/rename", "write", path=ASSET, body={"to": "<name>"}),
    Row(f"POST {V1}/assets/{{id}}/merge", "write", path=ASSET, body={"into": "<asset>"}),
    Row(f"POST {V1}/executions/{{namespace}}/{{id}}", "operate", path={"namespace": "acme", "id": "secret_flow"}),
    Row(f"GET {V1}/executions/search", "read"),
    *(
        Row(f"GET {V1}/{what}/{{executionId}}{more}", "read", path=ENDED)
        for what in ("executions", "logs")
        for more in ("", "/follow")
    ),
    Row(f"DELETE {V1}/executions/{{executionId}}/actions/kill", "operate", path={"executionId": "<queued>"}),
    Row(f"POST {V1}/executions/{{executionId}}/actions/restart", "operate", path={"executionId": "<killed>"}),
    Row(f"GET {V1}/flows/search", "read"),
    Row(f"GET {V1}/flows/{{namespace}}", "read", path={"namespace": "acme"}),
    Row(f"GET {V1}/kv", "operate"),
    Row(f"GET {V1}/namespaces/{{namespace}}/kv/{{key}}", "operate", path=KEY),
    Row(f"PUT {V1}/namespaces/{{namespace}}/kv/{{key}}", "operate", path=KEY, body=[1]),
    Row(f"DELETE {V1}/namespaces/{{namespace}}/kv/{{key}}", "operate", path=KEY),
    *action("assets.create", "write", asset=NEW_ASSET),
    *action("assets.put", "write", asset={"id": "<asset>", "description": "changed"}),
    *(row for name in ("delete", "lock", "unlock") for row in action(f"assets.{name}", "write", **ASSET)),
    *action("assets.find", "read", **ASSET),
    *action("assets.known", "read", "any", ids="orders"),
    *action("assets.resolve", "read", id="another_name"),
    *action("assets.search", "read"),
    *action("assets.show", "read", **ASSET),
    *action("assets.usages", "read"),
    *action("catch_up.events_read", "read", "none"),
    *action("catch_up.is_done", "read", "none", began=LONG_AGO),
    *action("catch_up.outcome", "read", "none", began=LONG_AGO),
    *action("catch_up.poll_sources", "operate", "none"),
    *action("events.after", "read"),
    *action("events.latest", "read", asset="<asset>"),
    *action("events.show", "read", position=1),
    *action("events.position_before_last", "read", "any", count=1),
    *(row for name in ("get", "logs", "show") for row in action(f"executions.{name}", "read", id="<ended>")),
    *action("executions.newest", "read"),
    *action("flows.current", "read"),
    *action("flows.names", "read"),
    *action("flows.search", "read"),
    *action("flows.show", "read", flow=FLOW),
    *action("flows.linked_assets", "read", flow="acme.outside", side="outputs"),
    *action("flows.pause", "operate", flow="acme.secret_switch"),
    *action("flows.resume", "operate", flow="acme.secret_switch"),
    *action("jobs.show", "read", job="acme.secret_job"),
    *action("jobs.search", "read"),
    *action("runs.page", "read", parent="nightly"),
    *action("runs.newest", "read"),
    *action("runs.show", "read", id="secret_run"),
    *action("kv.entries", "operate", reads=True),
    *action("kv.get", "operate", reads=True, **KEY),
    *action("kv.put", "operate", **KEY, value=2),
    *action("kv.delete", "operate", **KEY),
    *action("lineage.graph", "read", **ASSET),
    *action("lineage.impact", "read", id="secret_source"),
    *action("lineage.neighbours", "read", id="secret_source"),
    *action("lineage.nodes", "read", "any", uids="orders"),
    *action("lineage.alias", "write", **ASSET, other="<name>"),
    *action("lineage.rename", "write", **ASSET, to="<name>"),
    *action("lineage.merge", "write", **ASSET, into="<asset>"),
    *action("mending.kill", "operate", id="<queued>"),
    *action("mending.kill_many", "operate", since="<before_queued>"),
    *action("mending.retry", "operate", id="<killed>"),
    *action("mending.retry_many", "operate", state="KILLED", since="<before_killed>"),
    *action("outcomes.of_execution", "read", id="<ended>"),
    *action("parked.oldest", "operate", "none", reads=True),
    *action("parked.retry", "operate", "none", ids=None),
    *action("parked.drop", "operate", "none", ids=None),
    *action("readiness.backfill", "operate", "none", flow=DAILY, first="2026-03-01", last="2026-03-02"),
    *action("readiness.cancel_backfill", "operate", "none", flow=DAILY),
    *action("readiness.release", "operate", "none", id="<group>"),
    *action("readiness.drop", "operate", "none", id="<group>"),
    *action("readiness.list_partitions", "read", asset="secret_target"),
    *action("readiness.waiting", "read"),
    *action("readiness.group", "read", id="<group>"),
    *action("readiness.why", "read", asset="secret_target"),
    *action("readiness.calendar", "read", asset="secret_target"),
    *action("reports.sizes", "read", "any"),
    *action("reports.submit", "write", items=[report("<name>")]),
    *action("shipping.shipping_flows", "operate", "none", reads=True),
    *action("shipping.progress", "operate", "none", reads=True, id="<ended>"),
    *action("shipping.start", "operate", "none", flow="acme.ship"),
    *action("shipping.reset", "operate", "none", exporter="files", to=LONG_AGO),
    *action("starting.options", "operate", reads=True, flow=FLOW),
    *action("starting.start", "operate", flow=FLOW),
    *action("status.clock", "read", "any"),
    *action("status.has_daemon", "read", "any"),
    *action("status.show", "read", "none"),
    *action("troubles.current", "read"),
    *action("triggers.explain", "read", "none", flow="acme.secret_join", asset="orders"),
    *action("triggers.replay", "operate", "none", flow="acme.secret_join", since=LONG_AGO),
]
STORED = """
    SELECT (SELECT (event, lineage)::text FROM assetd.head) AS head,
        (SELECT count(*) FROM assetd.operations) AS operations,
        (SELECT string_agg(id || state, '' ORDER BY id) FROM assetd.executions) AS executions,
        (SELECT string_agg(a::text, '' ORDER BY id) FROM assetd.assets a) AS assets,
        (SELECT count(*) FROM assetd.names) AS names,
        (SELECT string_agg(k::text, '' ORDER BY key) FROM assetd.kv k) AS kv,
        (SELECT string_agg(key, '' ORDER BY key) FROM assetd.flows WHERE paused) AS paused
"""


class Things:
    """Makes what a row names in angle brackets, anew each time. Flows are paused, so nothing changes by itself."""

    def __init__(self, site):
        self.site, self.numbers = site, itertools.count(1)
        self._ended = site.end(site.start(FLOW)).id
        for flow in site.call(flows.names):
            site.call(flows.pause, flow["key"])

    def fill(self, value):
        return json.loads(re.sub(r"<(\w+)>", lambda found: getattr(self, found[1])(), json.dumps(value)))

    def ended(self):
        return self._ended

    def name(self):
        return f"secret_{next(self.numbers)}"

    def asset(self):
        return self.site.call(assets.create, Declaration.model_validate(table(self.name())))["id"]

    def key(self):
        self.site.call(kv.put, "acme", key := self.name(), "secret")
        return key

    def queued(self):
        return self.site.call(starting.start, FLOW)["id"]

    def killed(self):
        self.site.call(mending.kill, id := self.queued())
        return id

    def before_queued(self):
        return self._created(self.queued())

    def before_killed(self):
        return self._created(self.killed())

    def _created(self, id):
        return self.site.sql.value("SELECT created FROM assetd.executions WHERE id = $1", id).isoformat()

    def group(self):
        day = f"{2000 + next(self.numbers)}-01-01"
        apply(self.site, report(part("orders", day)))
        return wait_for(lambda: [one["id"] for one in self.site.call(readiness.waiting) if one["partition"] == day])[0]


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site
    site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS})
    site.flow(
        "secret_flow", log("secret_task", "secret"), fail(), triggers=[task("hook", "core.trigger.Webhook", key=HOOK)]
    )
    site.flow("secret_daily", triggers=[task("daily", "core.trigger.Schedule", cron=FAR_CRON)])
    site.flow("secret_join", triggers=[on_events(**JOIN)])
    site.flow("secret_switch")
    shipper(site, to_files())
    with site.serving():
        feed = report(part("secret_target", "2026-03-01"), inputs=[table("secret_source")], taskRunId="secret_run")
        apply(site, feed | {"executionId": "nightly"}, feed | {"flowId": "secret_job", "taskRunId": "another"})
        site.cli("asset", "alias", "secret_target", "another_name")
        site.things = Things(site)
        site.things.key(), site.things.group()
        site.document = Api(site.process).get("/openapi.json")
        yield site


def send(site, row, authorization, given):
    method, path = row.route.split()
    query = "?" + urlencode(given.query) if given.query else ""
    headers = {"Authorization": authorization} if authorization else {}
    return Api(site.process)(method, path.format(tenant="main", **given.path) + query, given.body, headers, status=None)


def check_against_document(document, row, given, answer):
    method, path = row.route.split()
    if not (operation := document["paths"].get(path, {}).get(method.lower())):
        return

    def check(value, content):
        jsonschema.Draft202012Validator(content["schema"] | {"components": document["components"]}).validate(value)

    assert operation.get("x-access") == row.needs
    if given.body:
        check(given.body, operation["requestBody"]["content"]["application/json"])
    described, kind = operation["responses"][str(answer.status) if answer.status < 300 else "default"], None
    if answer.body:
        content = described["content"][kind := answer.headers.get_content_type()]
    if kind == "text/plain":
        check(answer.body.decode(), content)
    elif kind:
        for text in re.findall(rb"^data: (.*)", answer.body, re.M) if "stream" in kind else answer.body.splitlines():
            check(json.loads(text), content)


def test_every_route_is_in_the_table():
    assert sorted(f"{route.method} {route.path}" for route in listener.ROUTES) == sorted(row.route for row in TABLE)


def test_the_document_has_every_action_and_every_route_of_the_api(site):
    documented = {f"{method.upper()} {path}" for path, item in site.document["paths"].items() for method in item}
    by_own_routes = {"reports.apply", "reports.apply_openlineage"}

    assert {f"{ACTIONS}/{name}" for name in every_action().keys() - by_own_routes} <= site.document["paths"].keys()
    for route in {row.route for row in TABLE if "/api/" in row.route} - documented:
        assert route.replace("POST", "GET") in documented or route.rstrip("/") in documented


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.route)
def test_a_route_serves_only_those_who_may_use_it(site, row):
    def fresh():
        return Row(*site.things.fill(list(row)))

    if row.needs is None:
        for authorization in (None, "Bearer wrong"):
            answer = send(site, row, authorization, row)
            assert answer.status in row.statuses
        return check_against_document(site.document, row, row, answer)

    given, enough = fresh(), LEVELS[LEVELS.index(row.needs) :]
    before = site.sql(STORED)
    for authorization in (None, "Bearer wrong", "Bearer ", "Basic " + base64.b64encode(b"me:wrong").decode()):
        assert send(site, row, authorization, given).status == 401
    as_password = send(site, row, "Basic " + base64.b64encode(b"me:key-operate-all").decode(), given).status
    assert as_password == (401 if not row.route.startswith("GET") else row.statuses[0] if row.needs == "read" else 403)
    for level, place in itertools.product(LEVELS, SCOPES):
        if level not in enough or (place != "all" and row.reach == "none"):
            refusal = send(site, row, f"Bearer key-{level}-{place}", given)
            assert refusal.status == 403
            check_against_document(site.document, row, given, refusal)
        elif place == "outside":
            answer = send(site, row, f"Bearer key-{level}-{place}", given)
            named = set(re.findall(r"secret\w*", json.dumps(given)))
            assert answer.status in (row.statuses[0], 400, 403, 404)
            assert set(re.findall(r"secret\w*", answer.body.decode())) <= (named if answer.status > 200 else set())
    assert site.sql(STORED) == before

    for level, place in itertools.product(enough, ("all",) if row.reach == "none" else ("all", "inside")):
        answer = send(site, row, f"Bearer key-{level}-{place}", given := fresh())
        assert answer.status in row.statuses, answer
        assert HOOK.encode() not in answer.body
        check_against_document(site.document, row, given, answer)
        if row.reach == "own" and row.needs == "read" and not re.search("impact|partitions|calendar", row.route):
            assert b"secret" in answer.body  # So its absence above means something.
    return None


@pytest.mark.parametrize("beyond", [{"noTrigger": True}, {"owner": "ada"}])
def test_a_write_token_can_neither_keep_flows_from_starting_nor_take_a_users_locks(site, beyond):
    path, body = f"{ACTIONS}/reports.submit", {"items": [report(site.things.name())], **beyond}

    assert (
        "needs a token with `access: operate`"
        in Api(site.process, "key-write-all").post(path, body, status=403)["detail"]
    )
    assert Api(site.process, "key-operate-all").post(path, body)[0]["refused"] == []


def test_with_no_tokens_a_listener_operates_only_if_its_config_says_so(new_site):
    site = new_site()
    site.configure(http={"listen": "127.0.0.1:0"})
    flow, api = site.flow("job"), Api(site.daemon())
    start = "/api/v1/main/executions/acme/job"

    for method, path in (row.route.split() for row in TABLE if row.needs == "operate"):
        assert "`http.anonymous: operate`" in api(method, re.sub(r"{\w+}", "main", path), status=403).json["detail"]
    site.configure(http={"listen": "127.0.0.1:0", "anonymous": "operate"})
    site.reload()
    form = {"Content-Type": "multipart/form-data; boundary=x", "Origin": "https://elsewhere.example"}
    api.post(start, b"", headers=form, status=403)
    assert site.executions(flow) == []
    shown = api.get(f"{ACTIONS}/executions.show?id={api.post(start)['id']}")
    assert [one["by"] for one in shown["operations"]] == ["anonymous"]

    site.configure(http={"anonymous": "read", "tokens": TOKENS})
    assert "anonymous: is for a listener without `tokens`" in site.cli("validate", status=2).stderr
