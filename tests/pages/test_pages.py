"""The web pages."""

import shutil
import urllib.error
import urllib.request

import pytest

from support.browser import ENTER, TAB, Browser, missing_program
from support.pages import MARKUP, get, serve
from support.site import LOG, ROOT, feeds, on_events, report, table
from support.waiting import wait_for


@pytest.mark.skipif(missing_program() is not None, reason=f"{missing_program()} is not installed")
def test_a_person_verifies_the_result_in_a_browser_in_four_steps(site, tmp_path):
    shutil.copytree(ROOT / "config/flows", site.home / "flows", dirs_exist_ok=True)
    url = serve(site)
    for runs in (1, 2):
        site.run("example.load_orders")
        first, *_ = site.ended("example.build_mart", runs)

    with Browser(tmp_path / "profile") as browser:
        browser.open(url)
        browser.click("Executions")
        browser.submit("input[name=flow]", "build_mart")
        assert browser.texts("tbody td:last-child") == [
            "on_staging: UPDATED warehouse.staged_orders",
            "on_staging: CREATED warehouse.staged_orders",
        ]

        browser.click(first["id"])
        browser.click("tell")
        assert browser.texts("#logs .message") == ["Built the mart because warehouse.staged_orders was CREATED"]

        browser.click("Assets")
        browser.click("warehouse.revenue")
        assert browser.texts("#upstream b") == ["warehouse.staged_orders", "build_mart"]

        chain = ["shop.orders", "load_orders", "warehouse.staged_orders", "build_mart", "warehouse.revenue"]
        assert browser.texts("#dependencies .name") == chain
        lefts = browser.evaluate("[...document.querySelectorAll('.node')].map(n => n.getBoundingClientRect().left)")
        assert lefts == sorted(set(lefts))

        assert {*browser.evaluate("performance.getEntriesByType('resource').map(r => new URL(r.name).origin)")} == {url}
        for _ in ("skip", "Overview", "Assets", "Flows", "Executions", "Waiting", "Read only", "the first node"):
            browser.press(TAB)
        browser.press(ENTER)
        wait_for(lambda: browser.texts("h1") == ["shop.orders"])


def test_users_text_stays_text_on_every_page(site):
    flow = site.flow("echo", LOG | {"message": "{{ trigger.asset.description }}"}, triggers=[on_events(assetId="a")])
    url = serve(site)
    hostile = table("a", **{MARKUP: MARKUP}) | {"type": MARKUP, "displayName": MARKUP, "description": MARKUP}
    site.send(feeds("source", hostile, flowId=MARKUP, taskId=MARKUP))
    [execution] = site.ended(flow)

    asked = urllib.request.quote(MARKUP, safe="")
    shown = ["/assets", "/assets/a", "/assets/source", f"/executions/{execution['id']}", f"/assets/{asked}"]
    for path in (*shown, f"/assets?q={asked}", f"/executions?flow={asked}"):
        _, page = get(url + path)
        assert "&lt;script&gt;" in page, path
        assert "<script>" not in page, path


def test_a_limited_token_sees_only_its_namespaces_and_global_assets(site):
    ours = site.flow("audit", triggers=[on_events(assetId="hidden.salaries")])
    theirs = site.flow("payroll", namespace="hidden", triggers=[on_events(assetId="orders")])
    url = serve(site, tokens=[{"name": "a", "token": "limited", "namespaces": ["acme"]}, {"name": "b", "token": "all"}])
    site.send(
        report("orders", table("shared", None)), feeds("orders", table("hidden.salaries", "hidden"), namespace="hidden")
    )
    own, foreign = (f"/executions/{site.ended(flow)[0]['id']}" for flow in (ours, theirs))

    assert get(url)[0] == get(url, "wrong")[0] == 401
    for path in ("/assets", "/assets/orders", "/executions", own):
        status, page = get(url + path, "limited")
        assert status == 200
        assert "hidden" not in page, path
        assert "hidden" in get(url + path, "all")[1], path
    assert "Health</h2>" not in get(url, "limited")[1]
    assert "Health</h2>" in get(url, "all")[1]
    assert [get(url + path, "limited")[0] for path in ("/assets/shared", "/assets/hidden.salaries", foreign)] == [
        200,
        404,
        404,
    ]
