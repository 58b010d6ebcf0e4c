"""Acting from the pages."""

import re

import pytest

from assetd.app import executions, flows, readiness
from support.lineage import apply
from support.pages import MARKUP, Reader, serve
from support.readiness import JOIN, part
from support.site import LOG, fail, log, on_events, report, shell
from support.waiting import wait_for

TOKENS = [{"name": "ada", "token": "ada", "access": "operate"}, {"name": "ci", "token": "ci", "access": "write"}]
INPUTS = [
    {"id": "count", "type": "INT"},
    {"id": "region", "type": "SELECT", "values": ["eu", MARKUP], "defaults": "eu"},
    {"id": "note", "type": "STRING", "required": False, "description": MARKUP},
]


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site
    site.flow("job")
    site.flow("asks", log("say", "{{ inputs.count }} {{ inputs.region }} {{ inputs.note }}"), inputs=INPUTS)
    site.flow("slow", shell("wait", "sleep 600"))
    site.flow("join", log("say", "{{ trigger.partition }}"), triggers=[on_events(**JOIN)])
    site.url = serve(site, tokens=TOKENS)
    site.ada = Reader(site.url, "ada")
    return site


def is_paused(site):
    return next(one["paused"] for one in site.call(flows.current) if one["id"] == "job")


def done_by(site, execution_id):
    return [(one["action"], one["by"]) for one in site.call(executions.show, execution_id)["operations"]]


def waiting_group(site, day):
    apply(site, report(part("orders", day)))
    return wait_for(lambda: [one["id"] for one in site.call(readiness.waiting) if one["partition"] == day])[0]


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site", "Origin": "https://evil.example"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://127.0.0.1:1"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Authorization": "Bearer ada"},  # As a proxy that signs people in would add.
    ],
)
def test_a_form_of_another_site_does_nothing(site, headers):
    for path in ("/flows/acme.job/pause", "/sign-out", "/sign-in"):
        answer = site.ada.post(path, headers, token="ci")
        assert (answer.status, "Set-Cookie" in answer.headers) == (403, False)
    assert not is_paused(site)


def test_only_a_token_that_operates_can_pause_and_resume(site):
    assert Reader(site.url, "ci").post("/flows/acme.job/pause").status == 403
    assert site.ada.get("/flows/acme.job/pause").status == 200
    assert not is_paused(site)

    assert site.ada.post("/flows/acme.job/pause", {"Origin": site.url}).leads_to == "/flows/acme.job"
    assert is_paused(site)
    site.ada.post("/flows/acme.job/resume")
    assert not is_paused(site)


def test_a_run_takes_inputs_keeps_them_after_a_mistake_and_starts_once_for_a_form(site):
    form = site.ada.get("/flows/acme.asks/run")
    key = re.search(r'name="key" value="(\w+)"', form.html)[1]
    assert "<script>" not in form.html

    refused = site.ada.post("/flows/acme.asks/run", key=key, **{"input.count": "many", "input.note": MARKUP})
    assert refused.status == 400
    assert "'many' is not a valid INT" in refused.words
    assert 'name="input.note" value="&lt;script&gt;' in refused.html

    given = {"key": key, "input.count": "3", "input.region": "", "input.note": "größer & 更"}
    [page] = {site.ada.post("/flows/acme.asks/run", **given).leads_to for _ in range(2)}
    changed = site.ada.post("/flows/acme.asks/run", **given | {"input.count": "4"})
    assert "This form has started an execution already" in changed.words
    [execution] = site.ended("acme.asks")
    assert page == f"/executions/{execution['id']}"
    assert site.messages(execution["id"]) == ["3 eu größer & 更"]
    assert done_by(site, execution["id"]) == [("start", "token:ada")]


def test_a_run_can_be_for_a_partition(site):
    assert 'name="partition" value="2026-05-01"' in site.ada.get("/flows/acme.join/run?partition=2026-05-01").html
    assert "“Partition” 'May' is no period" in site.ada.post("/flows/acme.join/run", partition="May").words

    page = site.ada.post("/flows/acme.join/run", partition=" 2026-05-01").leads_to
    assert site.end(page.rpartition("/")[2]).log == ["2026-05-01"]


def test_a_kill_is_asked_about_first(site):
    id = site.start("acme.slow")
    assert "Kill this execution?" in site.ada.get(f"/executions/{id}/kill").words
    assert site.call(executions.get, id)["endDate"] is None

    assert site.ada.post(f"/executions/{id}/kill").leads_to == f"/executions/{id}"
    assert site.end(id).state == "KILLED"
    again = site.ada.post(f"/executions/{id}/kill")
    assert (again.status, "has ended already" in again.words) == (409, True)


def test_a_retry_asks_which_revision_to_run_only_if_the_flow_has_changed(site):
    first, *others = (site.end(site.start(site.load(fail(), id="mended"))).id for _ in range(3))
    path = f"/executions/{first}/retry"
    assert site.ada.post(path).leads_to == f"/executions/{first}"
    assert (site.end(first).state, done_by(site, first)[-1]) == ("FAILED", ("retry", "token:ada"))

    site.load(LOG, id="mended")
    assert site.ada.post(path).leads_to == path
    assert "The flow has changed since" in site.ada.get(path).words
    site.ada.post(path, revision="latest")
    assert site.end(first).state == "SUCCESS"

    assert "has 2 failed executions" in site.ada.get("/flows/acme.mended/retry").words
    since = site.call(executions.get, others[1])["endDate"]
    assert "has 1 failed execution since" in site.ada.get(f"/flows/acme.mended/retry?since={since}").words
    site.ada.post(f"/flows/acme.mended/retry?since={since}", revision="latest")
    assert [site.end(id).state for id in others] == ["FAILED", "SUCCESS"]


@pytest.mark.parametrize(
    ("verb", "day", "state"), [("release", "2026-03-01", "SUCCESS"), ("drop", "2026-03-02", "CANCELLED")]
)
def test_a_group_is_released_or_dropped_after_a_question_that_names_its_holds(site, verb, day, state):
    id = waiting_group(site, day)
    question = site.ada.get(f"/waiting/{id}/{verb}")
    assert day in question.words
    assert 'href="/assets/payments' in question.html
    assert id in [one["id"] for one in site.call(readiness.waiting)]

    assert site.ada.post(f"/waiting/{id}/{verb}").leads_to == f"/executions/{id}"
    assert (site.end(id).state, done_by(site, id)) == (state, [(verb, "token:ada")])


def test_a_backfill_shows_what_it_would_queue_before_it_does(site):
    for day in ("2026-04-01", "2026-04-02"):
        apply(site, report(part("orders", day), part("payments", day)))
    site.settle()
    before, path = len(site.executions("acme.join")), "/flows/acme.join/backfill?first=2026-04-01&last=2026-04-03"

    assert "2 executions would be queued, and 1 period skipped" in site.ada.get(path).words
    assert "0 executions would be queued" in site.ada.get(f"{path}&missing=on").words
    assert "“From” 2026-04-04 comes after “To”" in site.ada.get(path.replace("04-01", "04-04")).words
    assert len(site.executions("acme.join")) == before

    assert "2 executions now queued" in site.ada.post(path).words
    assert [one["partition"] for one in site.executions("acme.join")[before:]] == ["2026-04-01", "2026-04-02"]
