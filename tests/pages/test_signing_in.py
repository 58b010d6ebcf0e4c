"""Signing in and out, and the pages that stand in for those that cannot be shown."""

import base64
import time

import pytest

from assetd.config.settings import Token
from assetd.web import sessions
from support.pages import MARKUP, Reader, serve

TOKENS = [
    {"name": "ada", "token": "ada's sécret", "access": "operate"},
    {"name": "viewer", "token": "only-looks"},
]
ADA = TOKENS[0]["token"]


@pytest.fixture(scope="module")
def site(module_site):
    module_site.flow("job")
    module_site.url = serve(module_site, tokens=TOKENS)
    return module_site


def basic(token):
    return {"Authorization": "Basic " + base64.b64encode(f":{token}".encode()).decode()}


def test_a_person_signs_in_on_the_way_to_a_page_and_out_again(site):
    reader = Reader(site.url)
    asked = reader.get("/assets?q=orders")
    assert (asked.status, asked.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert 'action="/sign-in?next=%2Fassets%3Fq%3Dorders"' in asked.html

    wrong = reader.post("/sign-in?next=%2Fassets%3Fq%3Dorders", token="guess")
    assert (wrong.status, reader.cookie) == (401, "")
    assert "That token is not known here" in wrong.words
    assert "next=%2Fassets%3Fq%3Dorders" in wrong.html
    assert site.process.wait_for("http.refused")["reason"] == "unauthorized"

    right = reader.post("/sign-in?next=%2Fassets%3Fq%3Dorders", token=f" {ADA}\n")
    assert right.leads_to == "/assets?q=orders"
    assert {"HttpOnly", "SameSite=Lax"} <= set(right.headers["Set-Cookie"].split("; "))
    assert "cret" not in reader.cookie
    assert "ada Sign out" in reader.get("/assets").words

    reader.post("/sign-out")
    assert reader.get("/assets").status == 401


@pytest.mark.parametrize(
    "elsewhere", ["//evil.example", "/%5Cevil.example", "https://evil.example", "/%09/evil.example"]
)
def test_signing_in_never_leads_to_another_site(site, elsewhere):
    assert Reader(site.url).post(f"/sign-in?next={elsewhere}", token=ADA).leads_to == "/"


def test_the_cookie_is_for_the_pages_and_not_for_the_api(site):
    reader = Reader(site.url, ADA)

    assert reader.get("/api/v1/actions/flows.names").status == reader.get("/metrics").status == 401
    assert reader.post("/api/v1/main/executions/acme/job").status == 401


def test_a_cookie_that_is_old_or_changed_is_refused(site):
    reader, token = Reader(site.url), Token(**TOKENS[0])
    until, _, signature = sessions._signed(token, str(int(time.time()) + 60)).partition(".")
    cookies = {
        f"{until}.{signature}": 200,
        f"{int(until) + 1}.{signature}": 401,
        sessions._signed(token, str(int(time.time()) - 1)): 401,
        "9" * 5000: 401,
        "é.é": 401,
    }

    assert {one: reader.get("/", {"Cookie": f"assetd_session={one}"}).status for one in cookies} == cookies


def test_a_sign_in_holds_at_another_daemon_and_ends_with_its_token(site, new_site):
    other = new_site()
    reader = Reader(site.url, ADA)
    reader.url = serve(other, tokens=TOKENS)
    assert reader.get("/").status == 200

    other.configure(http=other.settings["http"] | {"tokens": [TOKENS[0] | {"token": "changed"}]})
    other.reload()
    assert reader.get("/").status == 401


def test_behind_a_proxy_with_tls_the_cookie_is_secure(site):
    proxied = {"Origin": "https://assetd.example", "Host": "assetd.example"}

    assert "Secure" in Reader(site.url).post("/sign-in", proxied, token=ADA).headers["Set-Cookie"]


def test_a_form_that_is_sent_after_the_sign_in_has_ended_says_that_nothing_was_done(site):
    assert "Nothing was done" in Reader(site.url).post("/flows/acme.job/pause").words
    assert "Nothing was done" not in Reader(site.url).get("/flows/acme.job/pause").words


def test_basic_auth_still_reads_and_never_acts(site):
    reader = Reader(site.url)

    assert "ada, read only" in reader.get("/", basic(ADA)).words
    assert reader.post("/flows/acme.job/pause", basic(ADA)).status == 401
    for path, headers in (("/", {"User-Agent": "Wget/1.21"}), ("/", {"Accept": "*/*"}), ("/basic", {})):
        assert reader.get(path, headers).headers["WWW-Authenticate"].startswith("Basic ")
    assert reader.get("/basic?next=/assets", basic(ADA)).leads_to == site.url.removeprefix("http:") + "/assets"
    assert "That token is not known here" in reader.get("/", basic("guess")).words


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/asets", 404, "There is no page at /asets"),
        ("/%3Cscript%3Ealert(%22x%22)%3C/script%3E", 404, MARKUP),
        ("/sign-out", 405, "There is no page at /sign-out"),
        ("/executions/none", 404, "There is no execution"),
        ("/executions?before=x", 400, "must be a whole number"),
        ("/flows/acme.job/run", 403, "The token viewer may only read"),
    ],
)
def test_a_wrong_address_gives_a_page_to_a_browser_and_json_to_a_program(site, path, status, words):
    reader = Reader(site.url, "only-looks")
    page = reader.get(path)

    assert (page.status, page.headers.get_content_type()) == (status, "text/html")
    assert words in page.words
    assert "<script>" not in page.html
    assert reader.get(path, {"Accept": "*/*"}).headers.get_content_type() == "application/problem+json"
