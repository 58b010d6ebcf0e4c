"""The pages of flows, outside jobs and their runs, executions and waiting groups. All read one scene."""

import html
import re
from types import SimpleNamespace
from urllib.parse import quote, urljoin

import pytest

from assetd.app import flows, readiness, starting
from assetd.web.pages.links import run_url
from support.api import event
from support.intake import RULES
from support.lineage import apply
from support.pages import MARKUP, Reader, get
from support.readiness import check, part, writing
from support.site import FAR_CRON, LOG, fail, feeds, on_events, report, shell, table, task
from support.waiting import wait_for

TOKENS = [
    {"name": "all", "token": "all", "access": "operate"},
    {"name": "reader", "token": "reader"},
    {"name": "team", "token": "team", "access": "operate", "namespaces": ["acme"]},
]
ODD_JOB = f"夜間/{{load}} 100%?#. {MARKUP}"
HOOK = "a-long-and-random-webhook-key"


def subflow(id, flow, **properties):
    namespace, flow_id = flow.split(".", 1)
    return task(id, "core.flow.Subflow", namespace=namespace, flowId=flow_id, **properties)


def failed(*arguments, message, **options):
    one = event("FAIL", *arguments, **options)
    one["run"]["facets"]["errorMessage"] = {"message": message}
    return one


def write_flows(site):
    noisy = shell(
        "extract",
        "seq 1 1500",
        "echo 'connection to shop refused' >&2",
        "echo 'giving up' >&2",
        "exit 3",
        assets={"outputs": [table("raw_{{ 'orders' }}")]},
    )
    forgiven = fail("optional", errorMessage="forgiven", allowFailure=True)
    site.flow(
        "load", writing("audit", id="note"), forgiven, noisy, writing("staged", id="stage"), subflow("go", "acme.sum")
    )
    site.flow("load", namespace="beta", triggers=[task("hook", "core.trigger.Webhook", key=HOOK)])
    site.flow(
        "sum", writing("totals", inputs=["staged"]), triggers=[task("daily", "core.trigger.Schedule", cron=FAR_CRON)]
    )
    site.flow("nightly", subflow("call", "acme.load"), description="Loads the shop.")
    site.flow(
        "alert", triggers=[task("after", "core.trigger.Flow", dependsOn=[{"flowId": "caller", "namespace": "acme"}])]
    )
    site.flow("payroll", fail(errorMessage="hidden salary"), namespace="hidden")
    site.flow("rates", LOG, namespace="hidden", outputs=[{"id": "rate", "type": "STRING", "value": "hidden rate"}])
    site.flow("caller", subflow("ask", "hidden.rates"), subflow("pay", "hidden.payroll"), writing("payslips"))
    site.flow("boss", subflow("delegate", "acme.helper"), namespace="hidden")
    site.flow("helper")
    inputs = {"allOf": ["orders", "payments", "hidden_fees"], "partitionBy": "DAY", "checks": "NOT_FAILED"}
    site.flow("join", writing("mart"), triggers=[on_events(**inputs)])
    deadline = {"id": "by_six", "type": "assetd.trigger.Deadline", "cron": FAR_CRON, "allOf": ["mart", "hidden_fees"]}
    site.flow("late", triggers=[deadline])
    fresh = task("old", "kestra.ee.assets.FreshnessTrigger", assetId="orders", maxStaleness="PT0.1S", interval="PT1S")
    site.flow("stale", triggers=[fresh | {"repeat": False}])
    site.flow("gone")


@pytest.fixture(scope="module")
def scene(module_site):
    site = module_site
    site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS}, openlineage=RULES)
    write_flows(site)
    with site.serving():
        for flow in ("acme.nightly", "acme.caller", "hidden.boss", "beta.load", "acme.gone"):
            site.start(flow)
        apply(
            site,
            report(table("hidden_fees", "hidden"), namespace="hidden"),
            *(report(part("orders", f"2026-03-0{day}")) for day in (1, 2)),
            report(checks=[check("orders", False, partition="2026-03-01", message="7 nulls")]),
            feeds("orders", "odd", flowId=ODD_JOB, taskRunId=ODD_JOB, state="FAILED", errorMessage=MARKUP),
            *(report("copy", flowId=name, taskRunId="1", executionId="e") for name in ("first", "second")),
            *(report("copy", flowId="busy") for _ in range(20)),
        )
        apply(
            site,
            event("START", "up", job="app"),
            failed(
                "sum", at=1, job="app.sum", parent="up", inputs=["orders"], outputs=["revenue"], message="no column x"
            ),
            event("START", "open", job="first_time", outputs=["not_yet"]),
            failed("again", job="retried", message="disk full"),
            *(event(kind, "again", job="retried", at=at) for at, kind in enumerate(("START", "COMPLETE"), 1)),
            *(event("COMPLETE", f"busy{n}", job="busy", at=n) for n in range(20)),
        )
        site.call(starting.start, "acme.late", date="2026-03-01T06:00:00Z")
        names = ("nightly", "load", "caller", "alert", "helper", "late", "stale", "gone")
        ids = {name: site.ended(f"acme.{name}")[0]["id"] for name in names}
        ids |= {name: site.ended(f"hidden.{name}")[0]["id"] for name in ("boss", "payroll", "rates")}
        site.settle()
        (site.home / "flows/acme.gone.yml").unlink()
        site.reload()
        site.call(flows.pause, "acme.sum")
        ids["queued"] = site.start("acme.sum")
        ids["group"], ids["released"] = (one["id"] for one in wait_for(lambda: site.call(readiness.waiting)))
        site.call(readiness.release, ids["released"])
        site.end(ids["released"])
        yield SimpleNamespace(site=site, url=site.process.wait_for("daemon.ready")["url"], **ids)


def page(scene, path, token="all", section=None):
    status, text = get(scene.url + path, token)
    assert status == 200, path
    return re.search(rf'<section id="{section}".*?</section>', text, re.S)[0] if section else text


def links(text):
    return [html.unescape(one) for one in re.findall(r'(?:href|action)="([^"]*)"', text)]


def words(text):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", text)).split())


def test_a_failed_execution_begins_with_its_cause_and_leads_to_that_place_in_a_long_log(scene):
    cause = page(scene, f"/executions/{scene.load}", section="cause")

    assert "in the task extract" in words(cause)
    assert "exited with status 3" in cause
    assert "connection to shop refused" in cause
    assert "forgiven" not in cause
    [place] = re.findall(r'href="([^"]+)">Go to this place', cause)
    path, line = place.split("#")
    assert f'id="{line}"' in page(scene, path or f"/executions/{scene.load}")


def test_a_failed_execution_names_what_it_was_to_write_and_what_that_holds_up(scene):
    unwritten = page(scene, f"/executions/{scene.load}", section="unwritten")

    assert re.findall(r"(\w+) (\w+) (failed|never started)", words(unwritten)) == [
        ("raw_orders", "extract", "failed"),
        ("staged", "stage", "never started"),
        ("totals", "go", "never started"),
    ]
    assert {"/assets/staged/impact", "/assets/totals"} <= {*links(unwritten)}
    assert links(page(scene, f"/executions/{scene.load}", section="written")) == ["/assets/audit"]


def test_a_parent_shows_the_cause_within_its_subflow_and_the_two_link_to_each_other(scene):
    parent = f"/executions/{scene.nightly}"

    assert "in the task extract of the subflow acme.load" in words(page(scene, parent, section="cause"))
    assert "/assets/staged" in links(page(scene, parent, section="unwritten"))
    assert f"/executions/{scene.load}" in links(page(scene, parent, section="tasks"))
    assert parent in links(page(scene, f"/executions/{scene.load}", section="details"))


def test_what_a_trigger_has_named_is_a_link(scene):
    assert f"/executions/{scene.caller}" in links(page(scene, f"/executions/{scene.alert}", section="details"))
    assert links(page(scene, f"/executions/{scene.stale}", section="assets")) == ["/assets/orders"]
    missing = page(scene, f"/executions/{scene.late}", section="missing")
    assert "/assets/mart" in links(missing)
    assert "not written" in missing
    assert any(one.startswith("/events/") for one in links(page(scene, f"/executions/{scene.released}")))


def test_a_limited_token_learns_nothing_of_a_foreign_parent_subflow_or_asset(scene):
    foreign = re.compile("|".join(("hidden", scene.boss, scene.payroll, scene.rates)))
    executions = (scene.caller, scene.helper, scene.alert, scene.late)
    paths = [f"/executions/{id}" for id in executions] + [
        "/executions",
        "/flows",
        "/waiting",
        f"/waiting/{scene.group}",
    ]
    paths += [f"/flows/acme.{name}" for name in ("caller", "join", "late")]
    paths += [f"/api/v1/actions/executions.show?id={id}" for id in executions]
    paths += [f"/api/v1/actions/executions.logs?id={scene.caller}"]

    for path in paths:
        assert foreign.findall(page(scene, path, "team")) == [], path
    for path in set(paths) - {f"/executions/{scene.alert}"}:
        assert foreign.search(page(scene, path)), path
    for path in ("/", "/assets/payslips", "/assets/payslips/history"):
        assert ["hidden salary" in page(scene, path, token) for token in ("team", "all")] == [False, True], path
    assert "a subflow in another namespace did not succeed" in page(scene, f"/executions/{scene.caller}", "team")
    assert "Waits for payments and data of another namespace" in words(page(scene, "/waiting", "team"))


def test_the_error_of_an_openlineage_run_is_on_its_page_its_parents_and_its_jobs(scene):
    for path in ("/runs/sum", "/runs/up", "/flows/acme.app", "/flows?only=failing"):
        assert "no column x" in page(scene, path), path
    assert {"/assets/revenue/impact", "/assets/orders", "/flows/acme.app"} <= {*links(page(scene, "/runs/sum"))}
    for path in ("/runs/up", "/flows/acme.app"):
        assert "/assets/revenue/impact" in links(page(scene, path, section="unwritten"))
    assert "disk full" in page(scene, "/runs/again", section="attempts")
    assert "disk full" not in page(scene, "/flows/acme.retried")


def test_a_job_with_an_odd_name_has_a_page_on_which_its_text_stays_text(scene):
    job = page(scene, "/flows/" + quote(f"acme.{ODD_JOB}", safe=""))
    run = page(scene, next(one for one in links(job) if one.startswith("/runs/")))

    for text in (job, run):
        assert MARKUP in words(text)
        assert MARKUP not in text
        assert "/assets/orders" in links(text)


def test_a_task_run_leads_to_its_own_page_whoever_ran_it(scene):
    def heading(flow_id, execution, run):
        ref = {"namespace": "acme", "flowId": flow_id, "taskId": "load", "executionId": execution, "taskRunId": run}
        return words(re.search(r'class="kicker">.*?</h1>', page(scene, run_url(ref)), re.S)[0].partition(">")[2])

    assert heading("load", scene.load, "any") == "Execution acme.load"
    assert heading("first", "e", "1") == heading("first", "e", None) == "Run of an outside job acme.first.load"
    assert heading("second", "e", "1") == "Run of an outside job acme.second.load"
    assert heading("busy", None, None) == "Outside job acme.busy"
    assert heading("busy", None, "long ago") == "Run acme.busy"
    assert get(f"{scene.url}/runs/nothing", "all")[0] == get(f"{scene.url}/flows/acme.nothing", "all")[0] == 404


def test_the_runs_of_a_job_are_paged_through_both_kinds(scene):
    listed, path = [], "/flows/acme.busy"
    while path:
        runs = page(scene, path, section="runs")
        listed += [one for one in links(runs) if one.startswith("/runs/")]
        path = "".join(one for one in links(runs) if one.startswith("/flows/")).partition("#")[0]

    assert len(listed) == len(set(listed)) == 40
    assert get(f"{scene.url}/flows/acme.busy?before=x", "all")[0] == 400


def test_flows_of_one_id_are_told_apart(scene):
    assert {"/flows/acme.load", "/flows/beta.load"} <= {*links(page(scene, "/flows?q=LOAD"))}
    assert {"?flow=acme.load&state=", "?flow=beta.load&state="} <= {*links(page(scene, "/executions?flow=load"))}
    assert "<title>acme.load " in page(scene, f"/executions/{scene.load}")
    assert scene.load not in page(scene, "/executions?flow=beta.load")


@pytest.mark.parametrize(
    ("only", "keys"),
    [
        ("paused", ["acme.sum"]),
        ("removed", ["acme.gone"]),
        ("failing&q=acme+l", ["acme.caller", "acme.load", "acme.nightly"]),
    ],
)
def test_flows_are_filtered(scene, only, keys):
    assert re.findall(r'href="/flows/([^"]+)"', page(scene, f"/flows?only={only}", section="flows")) == keys


def test_a_flow_shows_its_parts_and_never_their_properties(scene):
    assert "/flows/acme.sum" in links(page(scene, "/flows/acme.load", section="tasks"))
    assert links(page(scene, "/flows/acme.sum", section="inputs")) == ["/assets/staged"]
    assert links(page(scene, "/flows/acme.sum", section="outputs")) == ["/assets/totals"]
    assert "<time" in page(scene, "/flows/acme.sum", section="triggers")
    assert "/assets/payments" in links(page(scene, "/flows/acme.join", section="triggers"))
    assert f"/waiting/{scene.group}" in links(page(scene, "/flows/acme.join", section="waiting"))
    assert HOOK not in page(scene, "/flows/beta.load")
    assert "REMOVED" in page(scene, "/flows/acme.gone")


def test_a_page_offers_only_the_remedies_that_apply(scene):
    def remedies(path, token="all"):
        return {*re.findall(rf'"{path}/(\w+)[?"]', Reader(scene.url, token).get(path).html)}

    assert remedies("/flows/acme.load") == {"run", "pause", "retry"}
    assert remedies("/flows/acme.sum") == {"run", "resume", "backfill"}
    assert remedies("/flows/acme.sum", "team") == {"run", "resume"}
    assert remedies("/flows/acme.late") == {"run", "pause"}
    assert remedies("/flows/acme.gone") == remedies("/flows/acme.load", "reader") == set()
    assert remedies(f"/executions/{scene.load}") == {"retry"}
    assert remedies(f"/executions/{scene.queued}") == {"kill"}
    assert remedies(f"/waiting/{scene.group}") == {"release", "drop"}
    assert remedies(f"/waiting/{scene.group}", "team") == remedies(f"/executions/{scene.helper}") == set()
    assert ["data-live" in page(scene, f"/executions/{id}") for id in (scene.queued, scene.load)] == [True, False]


def test_a_group_says_what_holds_it_and_once_it_has_ended_leads_to_its_execution(scene):
    holds = page(scene, f"/waiting/{scene.group}", section="holds")

    assert "7 nulls" in holds
    assert {"/assets/payments", "/assets/orders"} <= {*links(holds)}
    assert "/assets/mart/impact" in links(page(scene, f"/waiting/{scene.group}", section="outputs"))
    assert 'id="tasks"' in page(scene, f"/waiting/{scene.released}")
    assert 'id="holds"' in page(scene, f"/executions/{scene.group}")


@pytest.mark.parametrize("token", ["reader", "team"])
def test_no_link_on_these_pages_leads_to_an_error(scene, token):
    seen, paths = set(), {"/flows", "/flows?only=removed", "/flows/acme.first_time", "/executions", "/waiting"}
    while paths:
        seen.add(path := paths.pop())
        text = page(scene, path, token)
        if re.match("/(flows|runs|executions|waiting)", path) and "busy" not in path:
            found = {
                urljoin(path, html.unescape(one)).partition("#")[0]
                for one in re.findall(r'<a [^>]*href="([^"]*)"', text)
            }
            paths |= found - seen
