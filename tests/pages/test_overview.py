"""The overview, as a person reads it."""

import re
from html import unescape

import pytest

from assetd.app import mending
from support.api import Api, event
from support.lineage import apply, recorded
from support.pages import MARKUP, Reader, get, serve
from support.readiness import check
from support.shipping import shipper, to_endpoint, to_files
from support.site import fail, report, task

TOKENS = [
    {"name": "operator", "token": "operate", "access": "operate"},
    {"name": "reader", "token": "read", "access": "read"},
    {"name": "team", "token": "limited", "access": "operate", "namespaces": ["quiet"]},
]


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site
    site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS})
    site.flow(
        "child", fail(errorMessage="the disk is full", condition="{{ kv('full', errorOnMissing=false) != 'no' }}")
    )
    site.flow("parent", task("call", "core.flow.Subflow", namespace="acme", flowId="child"))
    shipper(site, to_files(), to_endpoint("http://127.0.0.1:9"), allowFailure=True)
    with site.serving():
        site.url = site.process.wait_for("daemon.ready")["url"]
        yield site


def page(site, path="/", token="operate"):
    return Api(site.process)("GET", path, headers={"Authorization": f"Bearer {token}"}).body.decode()


def entries(site, word, path="/", token="operate"):
    return [one for one in re.findall(r"<article.*?</article>", page(site, path, token), re.S) if word in one]


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]+>", "", html)).split())


def test_an_openlineage_fail_without_datasets_is_shown_with_its_message_until_the_job_succeeds(site):
    failure = event("FAIL", "first", job="nightly")
    failure["run"]["facets"]["errorMessage"] = {"message": f"out of memory {MARKUP}", "programmingLanguage": "java"}
    apply(site, failure)

    [entry] = entries(site, "nightly")
    assert f"acme.nightly has failed out of memory {MARKUP}" in words(entry)
    assert 'href="/runs/first?' in entry and 'href="/flows/acme.nightly"' in entry
    assert "Nothing is wrong in your namespaces." in page(site, token="limited")

    apply(site, event("COMPLETE", "second", job="nightly"))
    assert entries(site, "nightly") == []


def test_a_good_and_a_failing_exporter_each_show_their_own_state_and_reason(site):
    apply(site, report("orders"))
    site.end(site.start("acme.ship"))

    [entry] = entries(site, "acme.ship")
    assert "The exporter ol of acme.ship has failed http://127.0.0.1:9" in words(entry)
    good, bad = map(words, re.findall(r"<tr>\s*<td.*?</tr>", page(site).partition('id="exporters"')[2], re.S))
    assert re.fullmatch("files acme.ship SUCCESS .* up to date", good)
    assert re.fullmatch("ol.*did not answer.* FAILED .* behind.*", bad)


def test_a_parent_is_under_its_failed_subflow_and_one_retry_mends_both(site):
    parent = site.end(site.start("acme.parent")).id

    [entry] = entries(site, "acme.parent")
    assert re.search("acme.child has failed.*the disk is full.*Failed with it acme.parent has failed", words(entry))
    assert re.findall(r'action="([^"]+)"', entry) == [f"/executions/{parent}/retry"]
    assert "<form" not in entries(site, "acme.parent", token="read")[0]

    site.sql("""INSERT INTO assetd.kv VALUES ('acme', 'full', '"no"')""")
    site.call(mending.retry, parent)
    site.end(parent)
    assert entries(site, "acme.child") == []
    assert "acme.child failed, and has succeeded since" in words(page(site))


def test_a_run_that_fails_with_its_own_task_is_not_said_to_be_held_up(site):
    apply(site, *recorded("airflow-failing-dag"))

    [entry] = entries(site, "exchange rates")
    assert re.search("See the run Holds up [^ ]*refunds_in_euros was not written$", words(entry))


def test_work_that_waits_in_a_paused_flow_is_not_all_well_and_can_be_resumed(new_site):
    site = new_site()
    flow, reader = site.flow("load"), Reader(serve(site, anonymous="operate"))
    reader.post(f"/flows/{flow}/pause")
    execution = site.start(flow)

    shown = reader.get("/")
    assert "work waits in 1 paused flow. acme.load is paused, with 1 execution queued. Resume" in shown.words
    reader.post(re.search('action="([^"]+)"', shown.html)[1])
    site.end(execution)
    assert "Nothing is wrong." in reader.get("/").words


def test_one_kind_has_ten_places_and_the_rest_of_it_is_a_click_away(site):
    apply(site, *(report(flowId=f"audit{n}", checks=[check(f"table{n}", False)]) for n in range(12)))

    assert len(entries(site, "no_nulls")) == 10
    assert '<a href="/?kind=CHECK">2 more under Checks</a>' in page(site)
    assert len(entries(site, "no_nulls", "/?kind=CHECK")) == 12
    assert get(site.url + "/?kind=odd", "read")[0] == 400
