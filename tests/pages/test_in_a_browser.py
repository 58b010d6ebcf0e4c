"""A person on call, in Chromium, after a bad night. With ASSETD_TEST_SCREENSHOTS=DIRECTORY each page is saved there."""

import html
import os
import re
import signal
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

from assetd.web import pages
from support import bad_night
from support.browser import DESKTOP, ENTER, PHONE, TAB, Browser, missing_program
from support.lineage import apply
from support.pages import Reader, serve
from support.readiness import check
from support.relay import Relay
from support.site import report
from support.waiting import wait_for

pytestmark = pytest.mark.skipif(missing_program() is not None, reason=f"{missing_program()} is not installed")
on_each_screen = pytest.mark.parametrize(
    "screen", [(w, s) for w in (DESKTOP, PHONE) for s in ("light", "dark")], ids=str
)

NO_RATE = "the file of exchange rates has no row for CHF"
REFUSED = "ledger.acme.example refused the upload"
CUT_OFF = """[...document.querySelectorAll(".sheet:not(:has(svg))")]
    .filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.textContent.slice(0, 100))"""
# The visible texts that have a contrast of less than 4.5 to 1 with what is behind them.
FAINT = """(() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const light = (colours) => {
        for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((n) => ((n / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (one) => one ? [...behind(one.parentElement), getComputedStyle(one).backgroundColor] : [];
    const hasText = (one) => [...one.childNodes].some((node) => node.nodeType == 3 && node.data.trim());
    return [...document.body.querySelectorAll(":not(svg *)")].slice(0, 600).filter((one) => {
        if (!hasText(one) || !one.checkVisibility()) return false;
        const ratio = light(behind(one)) / light([...behind(one), getComputedStyle(one).color]);
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map((one) => one.outerHTML.slice(0, 100));
})()"""


@pytest.fixture(scope="module")
def site(module_site):
    module_site.url = bad_night.stage(module_site)
    return module_site


@pytest.fixture(scope="module")
def signed_in(site, tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        browser.open(site.url)
        browser.submit("input[name=token]", "for-ada")
        yield browser


@pytest.fixture
def browser(site, signed_in):
    signed_in.become(DESKTOP)
    signed_in.open(site.url)
    return signed_in


@pytest.fixture(scope="module")
def addresses(site):
    """Follows the links from the overview, a few of each kind, and gives those of the pages that it has met."""
    reader, routes = (
        Reader(site.url, "for-ada"),
        {one.path for one in pages.ROUTES if one.method == "GET" and not one.public},
    )
    queue, met, kinds = (
        ["/", "/assets?q=_0", f"/assets/{bad_night.LONG}.1", f"/flows/acme.emea.{bad_night.LONG[:100]}"],
        {},
        Counter(),
    )
    for path in queue:
        bare, _, query = path.partition("?")
        [route] = [one for one in routes if re.fullmatch(re.sub(r"{\w+}", "[^/]+", one), bare)]
        kind = (route, *re.findall(r"(\w+)=", query))
        if kinds[kind] == (12 if route in ("/assets/{id}", "/flows/{id}", "/runs/{id}") and not query else 2):
            continue
        kinds[kind] += 1
        page = reader.get(path)
        assert page.status in (200, 303), f"{path}: {page.words}"
        assert "<script>" not in page.html, path
        met.setdefault(route, []).append(path)
        for link in re.findall(r'(?:<a [^>]*href|<form [^>]*method="post" action)="([^"#]+)', page.html):
            found = urlsplit(urljoin(path, html.unescape(link))).geturl()
            queue += [found] if found not in queue and found != "/sign-out" else []
    # Nothing is running or paused, so no page offers these.
    unmet = {"/basic", "/executions/{id}/kill", "/flows/{id}/resume"}
    assert routes - met.keys() <= unmet
    return met


def card(browser, words):
    """The selector of the overview's entry that holds these words."""
    [id] = browser.evaluate(
        "[...document.querySelectorAll('article')].filter(a => a.textContent.includes(arguments[0])).map(a => a.id)",
        words,
    )
    return f"article[id='{id}']"


def tab_to(browser, words, within="body"):
    """Presses Tab until a link or button with these words has the focus, which must show."""
    is_there = (
        "document.activeElement.textContent.trim() == arguments[0] && !!document.activeElement.closest(arguments[1])"
    )
    for _ in range(120):
        browser.press(TAB)
        if browser.evaluate(is_there, words, within):
            assert browser.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
            return
    pytest.fail(f"Tab never reaches {words!r}")


@on_each_screen
def test_a_failed_airflow_task_leads_to_its_cause_and_to_what_it_holds_up(browser, screen):
    browser.become(*screen)
    browser.click("See the run", within=card(browser, NO_RATE))
    assert NO_RATE in browser.first_screen()

    browser.click("shop.public.refunds_in_euros")
    assert all(words in browser.first_screen() for words in ("Not up to date: a run has failed", NO_RATE))

    browser.click("finance.refunds", within="#impact")
    assert all(words in browser.first_screen() for words in ("acme.refund_report", "Root cause", NO_RATE, "Release…"))


@on_each_screen
def test_a_failed_dbt_test_and_a_failed_model_are_two_causes(browser, site, screen):
    browser.become(*screen)
    assert "analytics.main.margins was not written" in browser.texts(card(browser, 'column "cost" not found'))[0]

    browser.click("See the group", within=card(browser, "not_null_customers_id has failed"))
    assert all(words in browser.first_screen() for words in ("acme.publish", "not_null_customers_id", "Release…"))

    browser.click("Release…")
    assert "on data that may be incomplete or wrong" in browser.first_screen()
    assert site.executions("acme.publish") == []


@on_each_screen
def test_a_failed_flow_shows_its_cause_and_what_it_was_to_write_above_a_long_log(browser, screen):
    browser.become(*screen)
    browser.click("See the execution", within=card(browser, REFUSED))

    assert all(words in browser.first_screen() for words in (REFUSED, "finance.ledger"))


@pytest.mark.parametrize("screen", [(DESKTOP, "light"), (PHONE, "dark")], ids=str)
def test_every_page_fits_its_screen_can_be_read_and_loads_nothing_from_elsewhere(browser, site, addresses, screen):
    saved = os.environ.get("ASSETD_TEST_SCREENSHOTS")
    chosen = (path for some in addresses.values() for path in (*some[: 4 if saved else 1], max(some, key=len)))
    paths = [*dict.fromkeys(chosen), "/sign-in", "/nowhere"]
    browser.become(*screen)
    for number, path in enumerate(paths):
        browser.open(site.url + path)
        if saved:
            browser.screenshot(Path(saved, f"{number:02}{re.sub(r'[^a-z]+', '-', path)[:30]}-{screen[0]}.png"))
        assert browser.evaluate("document.documentElement.scrollWidth") <= screen[0], path
        assert browser.evaluate(CUT_OFF) == [], path
        assert browser.evaluate(FAINT) == [], path
        assert {*browser.evaluate("performance.getEntriesByType('resource').map(r => new URL(r.name).origin)")} == {
            site.url
        }


def test_on_a_phone_the_graph_shows_its_own_asset_among_45_inputs(browser, site):
    browser.become(PHONE)
    browser.open(f"{site.url}/assets")
    browser.submit("input[name=q]", "订单 汇总_0")
    browser.click("每日订单汇总_0")

    boxes = "[...document.querySelectorAll('#dependencies .root')].filter(n => n.checkVisibility())"
    [(left, right)] = browser.evaluate(f"{boxes}.map(n => n.getBoundingClientRect()).map(b => [b.left, b.right])")
    assert 0 <= left < right <= PHONE


def test_the_pages_read_and_act_without_script(browser, site):
    with browser.without_script():
        browser.open(site.url)
        assert "Stop refreshing" not in browser.texts("header button")
        browser.click("acme.daily_revenue")
        for words, next_words in (("Pause", "Resume"), ("Resume", "Pause")):
            browser.push(words)
            assert next_words in browser.texts("main button")


def test_the_back_button_shows_how_things_stand_now(browser, site):
    browser.open(f"{site.url}/assets/fx_rates")
    browser.click("Flows")
    apply(site, report(checks=[check("fx_rates", False)]))

    browser.evaluate("history.back()")
    wait_for(lambda: "A check has failed" in browser.first_screen())
    apply(site, report("fx_rates"))


def test_a_wall_display_opens_the_pages_with_a_token_in_the_address(site, tmp_path):
    with Browser(tmp_path) as browser:
        browser.open(site.url.replace("//", "//any:for-ada@") + "/waiting")
        wait_for(lambda: browser.texts("h1") == ["Waiting"])
        browser.click("Flows")
        assert "ada, read only" in browser.first_screen()


def test_the_overview_refreshes_without_moving_the_reader_and_says_when_it_cannot(browser, site):
    tab_to(browser, "See the run", within=card(browser, 'column "cost" not found'))
    place = "[document.activeElement.href, Math.round(document.activeElement.getBoundingClientRect().top)]"
    before, count = browser.evaluate(place), len(browser.texts("article"))
    assert browser.evaluate("scrollY") > 0

    apply(site, report("late_news", flowId="latecomer", state="FAILED"))
    wait_for(lambda: len(browser.texts("article")) == count + 1)
    assert "acme.latecomer" in browser.texts("article")[0]
    assert browser.evaluate(place) == [before[0], pytest.approx(before[1], abs=1)]  # Scrolling is by whole pixels.

    site.process.signal(signal.SIGTERM)
    wait_for(lambda: "This is how things stood at" in browser.first_screen())
    site.process.wait()
    site.configure(http=site.settings["http"] | {"listen": urlsplit(site.url).netloc})
    site.daemon()
    wait_for(lambda: browser.texts("#stale") == [""])


def test_without_its_database_the_overview_does_not_go_on_saying_that_nothing_is_wrong(browser, new_site):
    calm = new_site()
    with closing(Relay(urlsplit(calm.database).port)) as relay:
        calm.configure(database=relay.url(calm.database))
        browser.open(url := serve(calm))
        assert "Nothing is wrong" in browser.first_screen()

    wait_for(lambda: "cannot reach its database" in browser.first_screen())
    assert browser.evaluate("getComputedStyle(document.getElementById('verdict')).visibility") == "hidden"
    assert "data-live" in Reader(url).get("/").html


def test_by_keyboard_alone_a_person_signs_in_and_retries_what_has_failed(browser, site):
    """It comes last, since it mends what the others look at."""
    tab_to(browser, "Sign out")
    browser.enter()
    wait_for(lambda: browser.evaluate("document.activeElement.name") == "token")
    for key in "for-ada":
        browser.press(key)
    browser.enter()

    site.write("ledger_is_up", "")
    tab_to(browser, "Skip to the content")
    browser.press(ENTER)
    tab_to(browser, "Retry", within=card(browser, REFUSED))
    browser.enter()
    assert "acme.month_end" in browser.first_screen()
    wait_for(lambda: "SUCCESS" in browser.first_screen() and "Stop refreshing" not in browser.first_screen())

    tab_to(browser, "Overview")
    browser.enter()
    assert REFUSED not in "".join(browser.texts("article"))
