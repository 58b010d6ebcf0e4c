"""The graph on an asset's page, the list of its neighbours, and the list of assets."""

import html
import re
from urllib.parse import quote

import pytest

from assetd.app import lineage
from support.api import ASSETS, Api, dataset, event
from support.browser import DESKTOP, PHONE, Browser, missing_program
from support.lineage import TEAM, apply, hops
from support.pages import MARKUP, get
from support.site import fail, feeds, log, report, table
from support.waiting import wait_for

TOKENS = [{"name": "all", "token": "all"}, {"name": "team", "token": "team", "namespaces": ["acme"]}]
AWKWARD = ["每日订单汇总表" * 9, "طلبات العملاء اليومية " * 5, "📦🚚" * 30, "W" * 150, "வாடிக்கையாளர்" * 5, MARKUP]


def moves(id, inputs=(), outputs=()):
    return log(id, "ran", assets={"inputs": [{"id": one} for one in inputs], "outputs": [*map(table, outputs)]})


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site
    site.configure(http={"listen": "127.0.0.1:0", "tokens": TOKENS})
    site.flow("declared", moves("read", ["declared_in"]), moves("write", outputs=["declared_out"]))
    site.flow("ran", moves("read", ["{{ 'ran_in' }}"]), moves("write", outputs=["{{ 'ran_out' }}"]))
    site.flow("broken", moves("read", ["broken_in"]), fail(assets={"outputs": [table("broken_out")]}))
    with site.serving():
        site.url = Api(site.process).url
        apply(site, report("wide", inputs=[{"id": f"input{n:02}"} for n in range(45)], flowId="gather"))
        apply(site, report(inputs=[{"id": "wide"}], flowId="reader"))
        apply(site, *(feeds("wide", f"output{n}", flowId=f"spread{n}") for n in range(3)))
        yield site


def page(site, path, token="all"):
    status, text = get(site.url + path, token)
    assert status == 200, text
    return text


def words(markup):
    return " ".join(html.unescape(re.sub(r"<title>.*?</title>|<[^>]*>", " ", markup)).split())


def nodes(text):
    """The words in each node of the drawing, by where it leads."""
    return {
        html.unescape(href): words(inner)
        for href, inner in re.findall(r'<a class="node [^>]*href="([^"]*)"[^>]*>(.*?)</a>', text, re.S)
    }


def link(text, name):
    return html.unescape("".join(re.findall(rf'href="([^"#]*)[^"]*">{name}<', text)))


def rows(site, path, token="all"):
    """The words in each row of a list, through all of its pages."""
    found, query = [], "?" + path.partition("?")[2]
    while query:
        text = page(site, path.partition("?")[0] + query, token)
        found += [words(row) for row in re.findall(r"<tr[^>]*>(.*?)</tr>", text, re.S)[1:]]
        query = link(text, "Next page")
    return found


def test_a_flow_that_reads_in_one_task_and_writes_in_another_is_joined(site):
    site.end(site.start("acme.ran"))
    apply(site, report(inputs=[{"id": "plain_in"}], taskId="read", executionId="1", flowId="plain"))
    apply(site, report("plain_out", executionId="1", flowId="plain"))
    apply(site, event("COMPLETE", "read", job="app.read", inputs=["sent_in"], parent="dag"))
    apply(site, event("COMPLETE", "write", job="app.write", outputs=["sent_out"], parent="dag", at=1))

    for start in ("declared", "ran", "plain", quote("postgres://warehouse:5432/sent", safe="")):
        for end in ("in", "out"):
            shown = [one.split()[0].rpartition("_")[2] for one in nodes(page(site, f"/assets/{start}_{end}")).values()]
            assert shown[::2] == ["in", "out"], start


def test_an_outside_task_is_not_fed_by_a_test_another_run_or_a_parallel_task_nor_beside_its_own_inputs(site):
    def ends(name, parent="one", **more):
        apply(site, event("COMPLETE", name, job=f"app.{name}", parent=parent, **more))

    ends("test", inputs=["tested"], jobType={"jobType": "TEST"})
    ends("elsewhere", "another", inputs=["elsewhere"])
    apply(site, event("START", "seed", job="app.seed", parent="one", at=1))
    ends("parallel", inputs=["parallel"], at=2)
    ends("seed", outputs=["seed"], at=3)
    ends("look", inputs=["looked_at"])
    ends("copy", inputs=["original"], outputs=["copy"])

    assert [len(hops(site, f"postgres://warehouse:5432/{name}")) for name in ("seed", "copy")] == [0, 1]


def test_both_sides_get_room_and_the_rest_is_counted_and_listed(site):
    apply(site, report("input44", state="FAILED", flowId="fetch"))
    shown = nodes(page(site, "/assets/wide?depth=1"))
    rest = "/assets/wide/neighbours?side=upstream"

    assert {"/assets/output0", "/assets/output1", "/assets/output2", "/flows/acme.reader"} <= shown.keys()
    assert "Last run failed" in shown["/assets/input44"]
    assert list(shown)[:8] == ["/assets/input44", *(f"/assets/input0{n}" for n in range(6)), rest]
    assert shown[rest] == "38 more"
    assert [row.split()[0] for row in rows(site, rest)] == [f"input{n:02}" for n in range(45)]
    assert [row.split(" acme.")[0] for row in rows(site, "/assets/wide/neighbours")] == [
        "The flow names no output",
        *(f"output{n}" for n in range(3)),
    ]


def test_show_more_shows_more_for_as_long_as_it_is_offered(site):
    apply(site, *(feeds(f"t{(n - 1) // 3:03}", f"t{n:03}", flowId=f"build{n}") for n in range(1, 130)))
    for id, ending in (("wide", "This is the whole graph"), ("t000", "Open an asset to go on")):
        sizes, query = [], "?"
        while query:
            text = page(site, f"/assets/{id}{query}")
            sizes.append(len(nodes(text)))
            query = link(text, "Show more")
        assert sizes == sorted(set(sizes))
        assert len(sizes) > 2
        assert ending in text
    assert get(f"{site.url}/assets/wide?depth=x", "all")[0] == 400


def test_more_neighbours_than_are_counted_are_all_listed_once(site):
    outputs = [f"fan{n:03}" for n in range(600)]
    apply(site, *(feeds("hub", id, flowId=f"fan/{n % 7}") for n, id in enumerate(outputs)))
    apply(site, report(*outputs[::7], inputs=[{"id": "hub"}], flowId="fan/0", taskId="again"))

    assert re.fullmatch(r"\d+\+ more", nodes(page(site, "/assets/hub"))["/assets/hub/neighbours?side=downstream"])
    assert sorted(row.split()[0] for row in rows(site, "/assets/hub/neighbours")) == outputs
    assert [get(f"{site.url}/assets/{path}", "all")[0] for path in ("none/neighbours", "hub/neighbours?side=x")] == [
        404,
        400,
    ]


def test_the_list_of_neighbours_leaves_out_what_the_graph_does(site):
    apply(site, event("COMPLETE", "old", job="turns", inputs=["before"], outputs=["turned"]))
    apply(site, event("COMPLETE", "new", job="turns", inputs=["after"], outputs=["turned"], at=9))
    apply(site, feeds("ours", table("hidden.output", "hidden"), flowId="leaks"))
    apply(site, feeds("ours", table("public", None), namespace="hidden"))
    datasets = [f"postgres://warehouse:5432/{name}" for name in ("before", "after", "turned")]

    for id in (*datasets, "ours", "public", "hidden.output", "declared_in", "declared_out"):
        for options in ({"upstream": True}, {}, {"upstream": True, "actor": TEAM}, {"actor": TEAM}):
            assert site.call(lineage.neighbours, id, after="", **options) == site.call(
                lineage.neighbours, id, **options
            )
    for path in (
        "/assets/ours",
        "/assets/ours/neighbours",
        "/assets/public/neighbours?side=upstream",
        "/assets?q=outp",
    ):
        assert ("hidden" in page(site, path, "team"), "hidden" in page(site, path)) == (False, True), path
    assert site.call(lineage.nodes, ["hidden.output"], actor=TEAM)["hidden.output"]["type"] is None


def test_datasets_go_by_their_names_and_two_of_one_name_by_their_places(site):
    places = ["postgres://eu:5432", "postgres://us:5432"]
    inputs = [dataset("shop.public.Заказы", place) for place in places]
    apply(site, event("COMPLETE", "unite", job="unite", inputs=inputs, outputs=["united"]))
    shown = nodes(page(site, "/assets/" + quote("postgres://warehouse:5432/united", safe="")))

    for listed in (shown.values(), rows(site, "/assets?q=" + quote("заказы SHOP"))):
        assert sorted(one.split()[:2] for one in listed if "shop" in one) == [["shop.public.Заказы", p] for p in places]


def test_two_flows_of_one_id_are_told_apart(site):
    namespaces = [f"company.data.platform.{region}.analytics.reporting.daily" for region in ("eu", "us")]
    apply(site, *(report("twice", namespace=namespace, flowId="load") for namespace in namespaces))
    shown = nodes(page(site, "/assets/twice"))

    assert ".eu." in shown[f"/flows/{namespaces[0]}.load"]
    assert ".us." in shown[f"/flows/{namespaces[1]}.load"]


def test_what_has_failed_says_so_until_it_succeeds(site):
    site.end(site.start("acme.broken"))
    shown = nodes(page(site, "/assets/broken_in"))
    assert ["failed" in one for one in shown.values()] == [False, True, True]

    for state in ("SUCCESS", "FAILED", "SUCCESS"):
        apply(site, feeds("source", "flaky", flowId="outside job", state=state))
        shown = nodes(page(site, "/assets/source"))
        marked = [shown["/flows/acme.outside%20job"], shown["/assets/flaky"], *rows(site, "/assets?q=flaky")]
        assert ["Last run failed" in one for one in marked] == [state == "FAILED"] * 3


def test_every_node_leads_to_a_page(site):
    apply(site, feeds("start", "end", flowId=f"a/b.c ?{MARKUP}"))
    apply(site, event("COMPLETE", "linked", job="app.task", parent="one", inputs=["start"], outputs=["end"]))
    described = event("COMPLETE", job="never ran", inputs=["start"], outputs=["other"])
    apply(site, {key: value for key, value in described.items() if key not in ("run", "eventType")})

    for id in ("start", "declared_in", "wide", quote("postgres://warehouse:5432/start", safe="")):
        assert [href for href in nodes(page(site, f"/assets/{id}")) if get(site.url + href, "all")[0] != 200] == []


def test_an_asset_that_was_only_read_has_no_last_write(site):
    assert "Never written" in nodes(page(site, "/assets/wide"))["/assets/input00"]
    assert "Written" in nodes(page(site, "/assets/input00"))["/assets/wide"]
    assert rows(site, "/assets?q=input00")[0].endswith("Never written")
    assert rows(site, "/assets/wide/neighbours?side=upstream")[0].endswith("Never written")


def test_the_daemon_indexes_assets_and_the_apis_filter_still_takes_its_text_as_a_whole(site):
    apply(site, report(*(table(f"paged{n:03}") | {"description": "Two Words"} for n in range(120))))
    run_again = "SELECT pg_notify('assetd', 'search') FROM assetd.unindexed LIMIT 1"
    wait_for(lambda: not site.sql(run_again))

    assert [row.split()[0] for row in rows(site, "/assets?q=words+two")] == [f"paged{n:03}" for n in range(120)]
    assert len(site.json("asset", "list", "--search", "words d11")) == 10
    totals = [
        Api(site.process, "all").get(f"{ASSETS}/search?filters[q][EQUALS]={text}")["total"]
        for text in ("o+wor", "words+two")
    ]
    assert totals == [120, 0]


@pytest.mark.skipif(missing_program() is not None, reason=f"{missing_program()} is not installed")
def test_labels_fit_their_boxes_and_the_asset_is_in_view_at_both_widths_with_no_scrolling(site, tmp_path):
    apply(site, event("COMPLETE", "awkward", job=AWKWARD[0], inputs=AWKWARD, outputs=["awkward"]))
    sticking_out = """[...document.querySelectorAll('.node text')].filter(text => {
        const box = text.getBBox(), rect = text.parentNode.querySelector('rect').getBBox();
        return box.x < 0 || box.x + box.width > rect.width
    }).map(text => text.textContent)"""
    own = "[...document.querySelectorAll('#dependencies .root')].map(e => e.getBoundingClientRect()).find(r => r.width)"

    with Browser(tmp_path / "profile") as browser:
        browser.open(f"{site.url}/sign-in")
        browser.submit("input[type=password]", "all")
        for width in (DESKTOP, PHONE):
            browser.become(width)
            for id in ("wide", quote("postgres://warehouse:5432/awkward", safe="")):
                browser.open(f"{site.url}/assets/{id}")
                box = browser.evaluate(own)
                assert 0 <= box["left"] < box["right"] <= width
                assert browser.evaluate("[scrollY, document.documentElement.scrollWidth <= innerWidth]") == [0, True]
                assert browser.evaluate(sticking_out) == []
