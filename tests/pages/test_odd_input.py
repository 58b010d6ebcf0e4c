"""The longest and oddest names that reports may hold, and wrong parameters on every page."""

import random
import re
from urllib.parse import quote, unquote

import pytest

from assetd.app import assets, runs
from assetd.catalog import search
from assetd.web import pages
from support.api import dataset, event
from support.lineage import apply, schema
from support.pages import MARKUP, Reader
from support.postgres import run
from support.readiness import asserting, check, part, tagged, with_facets, writing
from support.site import FAR_CRON, fail, on_events, report, table, task
from support.texts import incompressible

SPACE = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz0123456789", k=150))
NAMES = [incompressible(500), f'{MARKUP}\\\'","state":"x\\', "a/../{c} 100%25?#\n\x1b[31m\u202e,", "..", "null"]
KEYS = [incompressible(250), MARKUP, "0002-01", "9998-12-31T23", "9998-W52", "9999-12-31", "0000-01-01", "a/b"]
TIMES = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]


def written_and_failed(number, name):
    id = f"{number}{SPACE}"[:150]
    job = {"namespace": SPACE, "flowId": name, "taskId": name, "executionId": name, "taskRunId": name}
    output = table(id, SPACE, **{name[:100]: name}) | {"type": name, "displayName": name, "description": name * 9}
    output["partition"] = KEYS[number]
    checks = [check(id, False, name, partition=KEYS[number], message=name), check(id, False, name)]
    columns = schema(id, **{name[:200]: name[:200]})
    yield report(output, inputs=[{"id": "orders"}], schemas=[columns], checks=checks, **job)
    yield report(output, state="FAILED", errorMessage=name * 9, **job)


def failing_runs(name):
    parent = {"run": {"runId": f"{name}p"}, "job": {"namespace": name, "name": name}}
    for kind, job in (("START", f"{name}.{name}"), ("COMPLETE", f"{name}.read"), ("FAIL", f"{name}.{name}")):
        inputs, outputs = [asserting(name, False, assertion=name)], [dataset(name, name)] * (kind != "COMPLETE")
        one = event(kind, f"{job}r", job=job, namespace=name, inputs=inputs, outputs=outputs)
        yield tagged(with_facets(one, parent=parent, errorMessage={"message": name}), name[:250])


@pytest.fixture(scope="module")
def site(module_site):
    site = module_site
    site.configure(http={"listen": "127.0.0.1:0", "anonymous": "operate"})
    site.flow("join", writing("mart"), triggers=[on_events(allOf=["orders", "payments"], partitionBy="DAY")])
    site.flow("each", fail(), writing("copy"), triggers=[on_events(assetId="keyed", partitionBy="KEY")])
    site.flow("daily", triggers=[task("daily", "core.trigger.Schedule", cron=FAR_CRON)])
    with site.serving():
        days = ["2026-03-01", "0002-01-01", "9998-12-31"]
        apply(site, report(part("orders", days), part("keyed", KEYS), taskRunId="run"))
        apply(site, *(report(part(f"by_{number}", key)) for number, key in enumerate(KEYS)))
        apply(site, *(report("timed", taskId=one, startDate=one, endDate=one, state="FAILED") for one in TIMES))
        for number, name in enumerate(NAMES):
            receipts = apply(site, *written_and_failed(number, name))
            assert [(one.refused, one.warnings) for one in receipts] == [({}, ())] * 2
            apply(site, *failing_runs(name))
        site.settle()
        site.reader = Reader(site.process.wait_for("daemon.ready")["url"])
        yield site


def test_the_oddest_names_are_indexed_and_found(site):
    run(search.index_some(site.db))
    for number, name in enumerate(NAMES):
        assert f"{number}{SPACE}"[:150] in [one["id"] for one in site.call(assets.search, words=name)]
        assert site.call(runs.show, name, job=f"{SPACE}.{name}", by_name=False)["state"] == "FAILED"


def test_every_link_to_what_has_an_odd_name_leads_to_its_page(site):
    met = dict(site.reader.crawl("/", skips=lambda path: path.startswith("/events") or "only=" in path))
    assert {path[:200]: page.status for path, page in met.items() if page.status not in (200, 303)} == {}
    assert [path for path, page in met.items() if "<script>" in page.html] == []


WRONG = ["", "%00%ff%fe", "9" * 30, "x" * 3000, "%25%5C'%7B%7D%2F..%2F%C2%B2", quote(MARKUP, safe=""), "s3:%2F%2F"]
WRONG += ["0000-01-01", "9998-12-31", "9999-12-31T23:59:59-14:00", "1_0001-01-01T00:00:00%2B14:00_" + "0" * 32]
PARAMETERS = {
    "/": "kind",
    "/assets": "q after",
    "/assets/orders": "partition at depth before",
    "/assets/keyed": "partition at",
    "/assets/orders/history": "only before",
    "/assets/orders/impact": "column from",
    "/assets/orders/neighbours": "side after",
    "/flows": "q only after jobs",
    "/flows/acme.outside": "before inputs outputs",
    "/flows/acme.join/run": "partition",
    "/flows/acme.join/retry": "since",
    "/flows/acme.join/backfill": "first",
    "/flows/acme.daily/backfill": "first",
    "/flows/acme.each/backfill": "first",
    "/flows/acme.join/backfill?first=2026-03-01": "last trigger",
    "/flows/acme.daily/backfill?first=2026-03-01": "last",
    "/runs/run": "flow task before",
    "/executions": "flow state before",
    "/executions/ID": "task from",
    "/waiting": "flow after",
    "/sign-in": "next",
    "/basic": "next",
}


def unclear(met):
    """Those that are no page, tell of a crash, or hold a user's markup."""
    return {
        request: page.status
        for request, page in met.items()
        if page.status >= 500 or "<script>" in page.html or (page.status != 303 and "<h1" not in page.html)
    }


def test_a_wrong_parameter_gives_a_clear_page(site):
    id = site.executions("acme.each")[0]["id"]
    starts = [
        f"{path.replace('ID', id)}{'&' if '?' in path else '?'}{name}="
        for path, names in PARAMETERS.items()
        for name in names.split()
    ]
    assert unclear({start + wrong: site.reader.get(start + wrong) for start in starts for wrong in WRONG}) == {}


def test_a_wrong_id_or_field_gives_a_clear_page(site):
    reader, met = site.reader, {}
    for wrong in WRONG:
        for route in (one for one in pages.ROUTES if one.in_path):
            path = re.sub(r"{\w+}", wrong, route.path)
            met[route.method, path] = reader.get(path) if route.method == "GET" else reader.post(path)
        for flow, field in (("join", "partition"), ("each", "partition"), ("daily", "date"), ("daily", "key")):
            met[flow, field, wrong] = reader.post(f"/flows/acme.{flow}/run", **{field: unquote(wrong)})
    assert unclear(met) == {}
