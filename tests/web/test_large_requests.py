"""Large requests and large answers take bounded memory, and mean the same as small ones."""

import json
import re
from pathlib import Path

import pytest

from support.api import ASSETS, LINEAGE, REPORTS, dataset, event, listen
from support.site import report, table
from support.waiting import wait_for

MB = 10**6
YAML = {"Content-Type": "application/yaml"}


def compact(value):
    return json.dumps(value, separators=",:").encode()


def peak(api):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{api.daemon.pid}/status").read_text())[1]) * 1024


@pytest.fixture
def api(site):
    """Fails a test in which the daemon grew by 150 MB."""
    api = listen(site)
    before = peak(api)
    yield api
    assert peak(api) - before < 150 * MB
    assert "Traceback" not in api.daemon.output()


def test_a_report_is_searched_only_for_its_first_mistakes_at_every_door(site, api):
    wrong = report(inputs=[{"id": "good"}] * 40 + [{}] * 250_000)

    detail = api.post(REPORTS, compact(wrong), status=400)["detail"]
    site.send(wrong, report("innocent"))
    printed = site.cli("report", input=compact(wrong).decode(), status=2).stderr
    keys = api.post(REPORTS, compact(report() | {f"k{n}": 1 for n in range(90_000)}), status=400)["detail"]

    assert detail.startswith("inputs[40].id: is required")
    assert detail.endswith("inputs[49].id: is required. Add it; and perhaps more")
    assert detail == wait_for(lambda: site.sql.value("SELECT reason FROM assetd.parked"))
    assert detail in printed
    assert (keys.count("unknown property"), "required" in keys) == (20, False)
    wait_for(lambda: site.asset("innocent"))


def test_an_array_of_wrong_reports_has_a_result_for_each_and_its_good_ones_are_applied(site, api):
    reports = [{"inputs": [1] * 10}] * 20_000
    reports[7], reports[-1] = report("a"), report("b")

    answer = api.post(REPORTS, compact(reports), status=400)

    results = answer["results"]
    assert answer["detail"].startswith("19998 of 20000 reports are wrong")
    assert {n: one["position"] for n, one in enumerate(results) if "error" not in one} == {7: 1, 19_999: 2}
    assert results[0]["error"].count("inputs[") == 10
    assert results[-2]["error"] == "inputs[0]: must be a map of keys and values, not 1; and perhaps more"


def test_two_million_values_are_never_all_in_memory(site, api):
    values = ["thirteen_long"] * 1_900_000
    columns = {"fields": [{"name": f"column_{n}", "type": "string"} for n in range(1000)]}
    wide = [dataset(f"t{n}", schema=columns, documentation={"description": "kept"}) for n in range(500)]

    results = api.post(REPORTS, compact([report("a"), report(inputs=values), report("b")]), status=413)["results"]
    api.post(REPORTS, b" " + compact(report(inputs=values)), status=413)
    api.post(LINEAGE, compact(event("COMPLETE", "1", outputs=["o"], plan={"nodes": values})))
    [told] = api.post(f"{LINEAGE}/batch", compact([event("COMPLETE", "2", outputs=wide)]))["warnings"]
    widest = dataset("widest", schema={"fields": columns["fields"] * 600})
    assert api.post(LINEAGE, compact(event("START", "3", outputs=[widest])))["warnings"] == [told["warning"]]

    assert ["error" in one for one in results] == [False, True, False]
    assert [one["description"] for one in site.lineage()[-1]["outputs"]] == ["kept"] * 500
    assert "columnLineage facets are left out" in told["warning"] and site.sql("TABLE assetd.schemas") == []


def test_a_large_event_keeps_its_columns_up_to_their_limit(site, api):
    columns = {"fields": [{"name": f"column_{n}", "type": "string"} for n in range(1000)]}
    api.post(LINEAGE, compact(event("COMPLETE", outputs=[dataset(f"t{n}", schema=columns) for n in range(80)])))
    assert len(site.sql("TABLE assetd.schemas")) == 80


def test_a_large_array_that_is_broken_at_its_end_applies_nothing_and_names_the_place(site, api):
    text = json.dumps([report(table(f"t{n}", text="é" * 300)) for n in range(3000)], indent=1, ensure_ascii=False)
    broken = text.replace('"t2999",', '"t2999"')
    with pytest.raises(json.JSONDecodeError) as expected:
        json.loads(broken)

    detail = api.post(REPORTS, broken.encode(), status=400)["detail"]

    assert f"line {expected.value.lineno}, column {expected.value.colno}" in detail
    assert site.events() == []


def test_a_report_is_measured_without_its_spacing(site, api):
    spaced = json.dumps([report(table("t", all=[1] * 100_000))], indent=4).encode()

    assert len(spaced) > 2 * MB
    assert api.post(REPORTS, spaced)[0]["position"] == 1


def test_a_mebibyte_of_yaml_is_read_whole(site, api):
    text = f"{{namespace: acme, flowId: f, taskId: t, outputs: [{{id: t, type: T, all: [{'1,' * 500_000}]}}]}}"

    api.post(REPORTS, text.encode(), headers=YAML)

    assert site.asset("t")["metadata"]["all"] == [1] * 500_000


def test_lists_of_large_assets_are_whole(site, api):
    for n in range(100):
        api.post(REPORTS, report(table(f"t{n:02}", text="x" * MB), inputs=[{"id": "hub"}]))

    page = api.get(f"{ASSETS}/search?size=90&filters[id][STARTS_WITH]=t")
    usages = api.get(f"{ASSETS}/usages/search?size=1000")

    assert ([one["id"] for one in page["results"]], page["total"]) == ([f"t{n:02}" for n in range(90)], 100)
    assert usages["total"] == len(usages["results"]) == 200
    assert len(api.get(f"{ASSETS}/hub/dependencies")["nodes"]) == 102
    assert api("GET", "/assets").body.count(b'href="/assets/t') == 49
    api("GET", "/assets/hub")
    assert [one["position"] for one in site.json("event", "list", "--limit", 7)] == list(range(295, 302))


def test_a_usage_does_not_bring_all_the_assets_of_its_run(site, api):
    names = {
        "flowId": '\x01"\t\\\n' * 100,
        "taskId": '","errorMessage":',
        "taskRunId": "\x01" * 500,
        "errorMessage": "no",
    }
    api.post(REPORTS, report(inputs=[{"id": f"t{n}"} for n in range(12_000)], **names))

    page = api.get(f"{ASSETS}/usages/search?size=1")

    [usage] = page["results"]
    assert (page["total"], usage["flowId"], usage["taskId"]) == (10_001, names["flowId"], names["taskId"])
    [stored] = site.lineage()
    assert (usage["created"], stored["inputs"][-1], stored["outputs"]) == (
        stored["timestamp"],
        site.asset("t11999"),
        [],
    )
    assert site.sql.value("SELECT flow_id FROM assetd.lineage_events") == names["flowId"]


def test_large_executions_and_logs_are_listed_a_page_at_a_time(site, api):
    flow = site.flow("main")
    api.daemon.reload()
    site.sql.script(f"""
        INSERT INTO assetd.executions (id, flow, revision, state, inputs, depth, origin, chain, ended)
        SELECT 'e' || n, '{flow}', 1, 'SUCCESS', json_build_object('text', repeat('x', 3000000)), 0, now(), '[]', now()
        FROM generate_series(1, 60) n;
        INSERT INTO assetd.logs (execution_id, time, level, message)
        SELECT 'e1', now(), 'INFO', repeat('x', 400000) FROM generate_series(1, 500);
    """)

    listed, shown = (api("GET", path).body.decode() for path in ("/executions", "/executions/e1"))

    assert re.findall(r'href="/executions/e(\d+)"', listed) == [str(n) for n in range(60, 10, -1)]
    assert (shown.count('class="message"'), "Later lines" in shown) == (3, True)
