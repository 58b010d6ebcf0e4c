"""An asset's page, its history and its impact, and the page of an event. The tests share one daemon."""

import html
import re
from urllib.parse import quote

import pytest

from assetd.app import assets, flows, lineage, readiness
from assetd.model.actors import Actor
from assetd.model.errors import Locked
from support.api import dataset, event
from support.lineage import TEAM, apply, schema
from support.pages import MARKUP, Reader
from support.readiness import check, part, with_facets, writing
from support.site import FAR_CRON, fail, feeds, on_events, report, table, task
from support.waiting import wait_for

TOKENS = [
    {"name": "ops", "token": "ops", "access": "operate"},
    {"name": "reader", "token": "reader"},
    {"name": "team", "token": "team", "access": "operate", "namespaces": ["acme"]},
]


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site
    source = {"asset": "dropped.files", "url": str(site.home / "flows"), "namespace": "hidden", "pattern": "*.csv"}
    site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS}, sources=[source])
    site.flow("load", fail(errorMessage="the disk is full", assets={"outputs": [table("payments")]}))
    join = on_events(allOf=["orders", "payments"], partitionBy="DAY")
    site.flow("join", writing("revenue"), triggers=[join])
    site.flow("mixed", writing("blend"), triggers=[on_events(allOf=["ours", "hidden.theirs"])])
    site.flow("follow", triggers=[on_events(assetId="followed")])
    site.flow("picky", triggers=[on_events(assetId="followed", when="{{ false }}")])
    site.flow("spy", namespace="hidden", triggers=[on_events(assetId="followed")])
    site.flow("resting", writing("rested"))
    site.flow("alarm", triggers=[{"id": "d", "type": "assetd.trigger.Deadline", "cron": FAR_CRON, "allOf": ["due"]}])
    stale = task("old", "kestra.ee.assets.FreshnessTrigger", assetId="aged", maxStaleness="PT1H")
    site.flow("nag", triggers=[stale])
    with site.serving():
        url = site.process.wait_for("daemon.ready")["url"]
        site.readers = {one["token"]: Reader(url, one["token"]) for one in TOKENS}
        yield site


def page(site, path, token="ops", status=200):
    shown = site.readers[token].get(path)
    assert shown.status == status, shown.words
    return shown.html


def section(text, id):
    return re.search(rf'<section id="{id}".*?</section>', text, re.S)[0]


def words(text):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", text)).split())


def links(text):
    return [html.unescape(one) for one in re.findall(r'(?:href|action)="([^"]+)"', text)]


def verdict(site, path, token="ops"):
    return words(section(page(site, path, token), "verdict"))


def cells(text):
    return dict(re.findall(r'class="cell is-[^>]*aria-label="([^"]*): ([^"]*)"', text))


def turned(text, rel):
    return html.unescape(found[1]) if (found := re.search(rf'rel="{rel}" href="([^"#]+)', text)) else None


def failed(*outputs, **fields):
    return report(*outputs, state="FAILED", errorMessage="connection refused", **fields)


def test_the_chain_leads_through_a_waiting_group_to_the_failed_execution_and_its_remedy(site):
    execution = site.end(site.start("acme.load")).id
    apply(site, report(part("orders", "2026-03-01")))
    [group] = wait_for(lambda: site.call(readiness.waiting, flow="acme.join"))

    answer = section(page(site, "/assets/revenue?partition=2026-03-01"), "verdict")
    assert re.search("upstream has failed.*acme.join waits for payments.*Root cause.*the disk is full", words(answer))
    expected = {"/flows/acme.join", f"/waiting/{group['id']}", "/assets/payments", f"/executions/{execution}"}
    assert expected | {f"/executions/{execution}/retry", f"/waiting/{group['id']}/release"} <= set(links(answer))
    assert "Retry" not in verdict(site, "/assets/revenue", "reader")
    assert "Retry" in verdict(site, "/assets/revenue", "team")
    assert "Release" not in verdict(site, "/assets/revenue", "team")
    assert cells(page(site, "/assets/revenue")).items() >= {("2026-03-01", "waiting or running")}


def test_a_paused_flow_can_be_resumed_and_an_idle_one_run(site):
    assert "/flows/acme.resting/run" in links(page(site, "/assets/rested"))
    site.call(flows.pause, "acme.resting")
    assert "/flows/acme.resting/resume" in links(page(site, "/assets/rested"))


@pytest.mark.parametrize("trouble", ["run", "check"])
def test_an_asset_with_a_failed_partition_is_not_up_to_date_however_new_its_last_write(site, trouble):
    id = f"daily.{trouble}"
    apply(site, report(part(id, "2026-03-01")))
    apply(
        site,
        failed(part(id, "2026-03-01"))
        if trouble == "run"
        else report(checks=[check(id, False, partition="2026-03-01")]),
    )
    apply(site, report(part(id, "2026-03-02")))

    assert re.match(f"[^.]*{trouble} has failed.*2026-03-01", verdict(site, f"/assets/{id}"))
    assert verdict(site, f"/assets/{id}?partition=2026-03-02").startswith("Up to date")
    apply(site, report(part(id, "2026-03-01")))
    assert verdict(site, f"/assets/{id}").startswith("Up to date")


def test_an_asset_that_a_trigger_finds_stale_or_late_is_not_up_to_date(site):
    apply(site, report("aged", "due"))
    assert verdict(site, "/assets/aged").startswith("Up to date")
    site.sql("UPDATE assetd.assets SET body = body::jsonb || $1 WHERE id = 'aged'", {"updated": "2020-01-01T00:00:00Z"})
    assert re.match("Not up to date.*stale for acme.nag since 2020-01-01 01:00:00", verdict(site, "/assets/aged"))

    missed = "UPDATE assetd.executions SET trigger_id = 'd', tick = now(), trigger = $2 WHERE id = $1"
    site.sql(
        missed, site.end(site.start("acme.alarm")).id, {"missing": ["due"], "previous": site.asset("due")["updated"]}
    )
    assert re.match("Not up to date.*missed the deadline of acme.alarm", verdict(site, "/assets/due"))
    apply(site, report("due"))
    assert verdict(site, "/assets/due").startswith("Up to date")


def test_a_limited_token_is_told_that_something_is_wrong_and_no_foreign_name(site):
    foreign = {"namespace": "hidden", "flowId": "etl"}
    apply(site, report(table("hidden.theirs", "hidden"), **foreign), feeds("hidden.theirs", "made"))
    apply(site, report(table("shared", None), **foreign), feeds("shared", "derived"), report("ours"))
    apply(site, failed(table("hidden.theirs", "hidden"), table("shared", None), **foreign))
    site.settle()

    for id in ("made", "shared", "derived", "blend"):
        for path in (f"/assets/{id}", f"/assets/{id}/history"):
            assert not re.search("hidden\\.|refused", page(site, path, "team")), path
        assert "connection refused" in verdict(site, f"/assets/{id}")
        assert re.match("Not up to date.*this token may not see", verdict(site, f"/assets/{id}", "team"))
    assert [step["reason"] for step in site.call(readiness.why, "made", actor=TEAM)] == ["NOT_WRITTEN", "HIDDEN"]


def test_a_limited_token_learns_no_name_of_a_lock_but_its_own(site):
    apply(site, report("locked", "mine"))
    site.call(assets.lock, "locked", actor=Actor("token:rival", access="write"))
    site.call(assets.lock, "mine", actor=TEAM)

    assert "Locked by token:rival" in page(site, "/assets/locked")
    assert "Locked by someone else" in page(site, "/assets/locked", "team")
    assert "Locked by token:team" in page(site, "/assets/mine", "team")
    assert "locked by someone else" in str(apply(site, report("locked"), actor=TEAM)[0].refused["locked"])
    with pytest.raises(Locked, match="locked by someone else"):
        site.call(lineage.merge, "locked", "mine", actor=TEAM)


def test_a_limited_token_learns_no_foreign_subflow_from_an_assets_error(site):
    apply(site, report("called", state="FAILED", errorMessage="the subflow hidden.payroll (abc) ended FAILED: oops"))

    own = [one for one in links(page(site, "/assets/called", "team")) if one.startswith("/events/")]
    for path in ("/assets/called", "/assets/called/history", *own):
        assert "payroll" in page(site, path) and "payroll" not in page(site, path, "team")


def test_a_source_with_an_error_is_not_called_a_failed_run(site):
    site.sql("""
        INSERT INTO assetd.sources (asset_id, url, watched_until, period, last_poll, error)
        VALUES ('landed', 's3://drop/landed', now() + '1 hour', '1 hour', now(), 'access denied')
    """)
    assert re.match("Not up to date: its source has an error.*access denied", verdict(site, "/assets/landed"))


def test_a_placeholder_has_no_last_write(site):
    apply(site, feeds("only.read", "from.placeholder"))

    assert verdict(site, "/assets/only.read").startswith("Never written")
    assert "Last write" not in page(site, "/assets/only.read")
    assert "Last write" in section(page(site, "/assets/from.placeholder"), "facts")


def test_writes_and_failures_stay_in_reach_after_hundreds_of_reads(site):
    apply(site, report("hot"), failed("hot"), report("hot", state="KILLED"))
    apply(site, *(report(inputs=[{"id": "hot"}], flowId="reader") for _ in range(300)))

    def listed(path):
        found = []
        while path:
            found += re.findall(r'</a> <span class="badge[^>]*>([^<]*)', text := page(site, path))
            path = turned(text, "next")
        return found

    assert listed("/assets/hot") == ["Not written", "Failed", "Created"]
    assert listed("/assets/hot/history") == ["Read"] * 300 + ["Not written", "Failed", "Created"]
    assert listed("/assets/hot/history?only=writes") == ["Created"]
    assert listed("/assets/hot/history?only=failures") == ["Not written", "Failed"]
    assert listed("/assets/hot/history?only=reads") == ["Read"] * 300
    assert "connection refused" in page(site, "/assets/hot/history?only=failures")
    assert "must be one of writes" in page(site, "/assets/hot/history?only=x", status=400)


def test_an_event_says_what_changed_who_wrote_it_and_what_it_started(site):
    apply(site, report(table("followed", rows=1)), report(table("followed", rows=2), flowId="loader"))
    started = site.ended("acme.follow", 2)[-1]["id"]
    path = next(one for one in links(page(site, "/assets/followed/history")) if one.startswith("/events/"))

    text = page(site, path)
    assert "rows 1 2" in words(section(text, "changed"))
    assert {"/assets/followed", "/flows/acme.loader", f"/executions/{started}", "/flows/hidden.spy"} <= set(links(text))
    assert "acme.picky on passed over" in words(text)
    assert "hidden.spy" not in page(site, path, "team")
    for wrong in ("0", "x", "9" * 30):
        assert "no event" in page(site, f"/events/{wrong}", status=404)


def test_an_event_that_waits_links_to_its_group(site):
    apply(site, report(part("orders", "2026-03-01")))
    site.settle()
    [group] = site.call(readiness.waiting, flow="acme.join")
    path = next(one for one in links(page(site, "/assets/orders/history")) if one.startswith("/events/"))

    assert f"/waiting/{group['id']}" in links(section(page(site, path), "started"))


def test_an_asset_whose_first_run_failed_has_a_page_with_its_name_and_the_error(site):
    output = dataset("shop.public.Aufträge") | {"namespace": "postgres://db:5432"}
    apply(site, with_facets(event("FAIL", "first", outputs=[output]), errorMessage={"message": "no such schema"}))
    [id] = [id for kind, id in site.events() if kind == "FAILED" and id.startswith("postgres:")]

    text = page(site, f"/assets/{id}")
    assert "<h1>shop.public.Aufträge</h1>" in text
    assert re.match("Not up to date: a run has failed.*no such schema", words(section(text, "verdict")))
    assert site.call(lineage.nodes, [id])[id]["label"] == "shop.public.Aufträge"


def test_a_deleted_asset_keeps_its_history_for_those_who_could_see_it(site):
    apply(site, report("gone"), report(table("hidden.gone", "hidden"), namespace="hidden"))
    apply(site, failed(table("hidden.never", "hidden"), namespace="hidden"))
    for id in ("gone", "hidden.gone"):
        site.call(assets.delete, id)

    assert verdict(site, "/assets/gone", "team").startswith("Deleted")
    assert re.search("Deleted.*Created acme.outside", words(section(page(site, "/assets/gone"), "history")))
    for id in ("hidden.gone", "hidden.never"):
        event_path = next(one for one in links(page(site, f"/assets/{id}")) if one.startswith("/events/"))
        for path in (f"/assets/{id}", f"/assets/{id}/history", f"/assets/{id}/impact", event_path):
            page(site, path)
            page(site, path, "team", 404)


def test_an_asset_that_is_only_named_has_a_page_and_an_old_id_leads_to_the_new(site):
    apply(site, report("former"))
    apply(site, event("START", "going", outputs=["being.made"]))
    site.call(lineage.rename, "former", "present")
    going = site.sql.value("SELECT outputs ->> 0 FROM assetd.started_runs WHERE closed IS NULL")

    assert verdict(site, "/assets/dropped.files").startswith("Does not exist yet")
    assert verdict(site, f"/assets/{going}").startswith("Being written now")
    assert "<h1>present</h1>" in page(site, "/assets/former")
    assert "Created" in page(site, "/assets/former/history")
    page(site, "/assets/dropped.files", "team", 404)
    page(site, "/assets/unheard.of", status=404)


def test_the_calendar_shows_each_state_and_pages_over_empty_years(site):
    apply(site, report(part("days", ["2019-12-31", "dt=2024-02-27", "2024-02-29", "2024-03-01"])))
    apply(site, failed(part("days", "2024-03-02")), report(checks=[check("days", False, partition="2024-03-01")]))

    shown = cells(text := page(site, "/assets/days"))
    days = [shown[day] for day in ("2024-02-27", "2024-02-28", "2024-03-01", "2024-03-02")]
    assert (days, min(shown), turned(text, "next")) == (
        ["written", "missing", "check failed", "failed"],
        "2024-01-01",
        None,
    )
    first = page(site, turned(text, "prev"))
    assert (cells(first), turned(first, "prev")) == ({"2019-12-31": "written"}, None)
    assert cells(page(site, turned(first, "next")))["2024-02-27"] == "written"


@pytest.mark.parametrize(
    "keys",
    [
        [f"2024-03-{day:02}T{hour:02}" for day in range(1, 11) for hour in (0, 23)],
        ["2019-W01", "2020-W53", "2021-W01"],
        [f"{year}-{month:02}" for year in range(2015, 2024) for month in (1, 12)],
        [f"region={number:03}" for number in range(250)],
    ],
    ids=["hours", "weeks", "months", "keys"],
)
def test_paging_either_way_reaches_every_partition(site, keys):
    apply(site, report(part(id := f"paged.{len(keys)}", keys)))

    for start, rel in ((keys[0], "next"), (keys[-1], "prev")):
        written, path = set(), f"/assets/{id}?at={quote(start)}"
        while path:
            text = page(site, path)
            written |= {key for key, state in cells(text).items() if state == "written"}
            path = turned(text, rel)
        assert written == set(keys)


def test_the_impact_is_nearest_first_and_paged_and_each_column_has_its_own(site):
    apply(site, report("hub", schemas=[schema("hub", id="int", note="text")]))
    apply(
        site,
        *(
            feeds("hub", f"spoke{n:02}", flowId=f"f{n}", schemas=[schema(f"spoke{n:02}", key=["int", "hub.id"])])
            for n in range(55)
        ),
    )
    apply(site, feeds("spoke00", "a.rim"))

    def reached(text):
        return re.findall(r'<td data-heading="Asset"><a href="/assets/([^"]+)"', text)

    text = page(site, "/assets/hub")
    assert len(reached(section(text, "impact"))) == 10
    assert {"/assets/hub/impact", "/assets/hub/impact?column=note"} <= set(links(text))
    first = page(site, "/assets/hub/impact")
    assert reached(first) + reached(page(site, turned(first, "next"))) == [
        *(f"spoke{n:02}" for n in range(55)),
        "a.rim",
    ]
    assert reached(page(site, "/assets/hub/impact?column=note")) == []
    assert len(reached(page(site, "/assets/hub/impact?column=id"))) == 50


def test_an_impact_that_is_cut_short_says_so(site):
    apply(site, report(*(f"fan{n}" for n in range(1001)), inputs=[table("wide")], flowId="fan"))

    assert "/assets/wide/impact" in links(page(site, "/assets/wide"))
    assert "More depends on it than this page can list" in page(site, "/assets/wide/impact?from=1001")


def test_users_text_stays_text(site):
    hostile = table("hostile", **{MARKUP: MARKUP}) | {"partition": MARKUP}
    job = {"flowId": MARKUP, "taskId": MARKUP, "taskRunId": MARKUP}
    checks = [check("hostile", False, MARKUP, message=MARKUP)]
    apply(site, report(hostile, schemas=[schema("hostile", **{MARKUP: MARKUP})], checks=checks, **job))
    apply(site, report(hostile, state="FAILED", errorMessage=MARKUP, **job))

    own = [one for one in links(page(site, "/assets/hostile")) if one.startswith(("/events/", "/assets/hostile?"))]
    for path in ("/assets/hostile/history", f"/assets/hostile/impact?column={quote(MARKUP)}", *own):
        text = page(site, path)
        assert "&lt;script&gt;" in text and "<script>" not in text, path
