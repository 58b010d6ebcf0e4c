"""`when` decides alike for the loops, `explain`, `why`, `replay` and `backfill`, and `inputs` reach the flow."""

import pytest

from assetd.app import kv, readiness
from assetd.flows.triggers import parse_trigger
from assetd.model.errors import BadInput
from support.readiness import part, runs, sent, writing
from support.site import FAR_CRON, LOG, log, on_events, report, table, task
from support.triggers import age, drain, explain, load_triggers, replay, started, starts, tick, write

BIG = "{{ trigger.asset.metadata.rows > 10 }}"


def schedule(id="t", cron=FAR_CRON, **properties):
    return task(id, "core.trigger.Schedule", cron=cron, **properties)


def told(site, asset_id):
    return [entry for entry in explain(site, asset_id) if entry["event"] != "USED"]


def switch(site, value):
    site.call(kv.put, "acme", "open", value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"when": "{{ trigger.asset.id == }}"}, "when: "),
        ({"when": "trigger.asset.id == 'a'"}, "when: is plain text"),
        ({"when": "{{ trigger.assets | length > 1 }}", "debounce": "PT1M"}, "never sees the others"),
        ({"inputs": {"day": "{{ nothing }}"}}, "inputs.day: .*unknown variable"),
    ],
)
def test_what_cannot_work_is_refused_at_load(options, message):
    with pytest.raises(BadInput, match=message):
        parse_trigger(on_events(**options))


def test_an_event_for_which_when_is_false_joins_no_group(site):
    load_triggers(site, on_events(allOf=["a", "b"], when=BIG))
    write(site, table("a", rows=1), table("b", rows=20))
    drain(site)
    assert starts(site) == []
    [entry] = told(site, "a")
    assert (entry["fate"], entry["reason"]) == ("PASSED_OVER", "passed over: `when` was false")
    assert entry["filters"][-1] == {"filter": "when", "wanted": BIG, "actual": False, "holds": False}

    write(site, table("a", rows=30))
    drain(site)
    [start] = starts(site)
    assert [asset["metadata"]["rows"] for asset in start["trigger"]["assets"]] == [20, 30]
    assert len(start["positions"]) == 2
    assert replay(site) == []


def test_explain_tells_what_when_was_and_replay_asks_it_again(site):
    load_triggers(site, on_events(when="{{ kv('open') }}"))
    switch(site, False)
    write(site, "a")
    drain(site)
    assert replay(site) == []

    switch(site, True)
    [entry] = told(site, "a")
    assert (entry["reason"], entry["filters"][-1]["holds"]) == ("passed over: `when` was false", True)
    assert (len(replay(site)), replay(site)) == (1, [])
    assert [entry["fate"] for entry in told(site, "a")] == ["STARTED"]


def test_a_when_that_fails_gives_a_failed_execution_and_blocks_nothing(site):
    load_triggers(site, on_events("faulty", when=BIG, debounce="PT1H"), on_events("plain"))
    write(site, "a", table("b", rows=20))
    drain(site)
    [failed] = [row for row in starts(site) if row["trigger_id"] == "faulty"]
    assert failed["state"] == "FAILED"
    assert failed["error"].startswith(f"`when` cannot be evaluated: {BIG}: 'rows' is undefined")
    assert [row["state"] for row in starts(site) if row["trigger_id"] == "plain"] == ["QUEUED", "QUEUED"]
    assert failed["error"] in told(site, "a")[0]["reason"]
    assert told(site, "b")[0]["fate"] == "WAITING"


def test_a_secret_stays_out_of_the_error(site, monkeypatch):
    monkeypatch.setenv("SECRET_WORD", "b3BlbiBzZXNhbWU=")
    load_triggers(site, on_events(when="{{ trigger.asset[secret('WORD')] }}"))
    write(site, "a")
    drain(site)
    assert "'******' is undefined" in starts(site)[0]["error"]


def test_each_partition_has_its_own_verdict_live_and_in_a_backfill(site):
    when = "{{ {'2026-03-01': true, '2026-03-02': false}[trigger.partition] }}"
    site.flow("mart", writing("mart"), triggers=[on_events(assetId="a", partitionBy="DAY", when=when)])
    site.cli("catch-up")
    days = [f"2026-03-0{day}" for day in (1, 2, 3, 4)]
    sent(site, report(part("a", days)))
    assert sorted((row["partition"], row["state"]) for row in starts(site)) == [
        (days[0], "QUEUED"),
        (days[2], "FAILED"),
    ]
    fates = {entry["partition"]: entry["fate"] for entry in told(site, "a")}
    assert fates == dict(zip(days, ["STARTED", "PASSED_OVER", "STARTED", "STARTED"], strict=True))
    assert replay(site) == []
    assert "`when` of acme.mart/on was false for a" in site.call(readiness.why, "mart", partition=days[1])[-1]["detail"]

    site.cli("catch-up")
    filled = site.call(readiness.backfill, "acme.mart", first=days[0], last=days[2])
    assert [one["state"] for one in filled] == ["QUEUED", "SKIPPED", "SKIPPED"]
    assert filled[1]["reason"] == "`when` is false"
    assert filled[2]["reason"].startswith("`when` cannot be evaluated")
    assert runs(site).count(days[0]) == 2


def test_a_schedule_skips_ticks_and_last_is_the_last_that_passes(site):
    year = site.db.now().year - 3
    when = f"{{{{ trigger.date | slice(0, 4) == '{year}' }}}}"
    load_triggers(
        site,
        schedule("all", "@yearly", when=when),
        schedule("last", "@yearly", when=when, recoverMissedSchedules="LAST"),
        schedule("faulty", "@yearly", when=BIG, recoverMissedSchedules="LAST"),
    )
    site.sql("UPDATE assetd.triggers SET due = due - interval '6 years'")
    for _ in range(4):
        tick(site)
    site.sql("UPDATE assetd.executions SET state = 'SUCCESS', ended = now() WHERE ended IS NULL")
    for _ in range(4):
        tick(site)
    found = sorted((row["trigger_id"], row["tick"].year, row["state"]) for row in starts(site))
    assert found == [("all", year, "SUCCESS"), ("faulty", year + 3, "FAILED"), ("last", year, "SUCCESS")]
    assert site.sql.value("SELECT bool_and(due > now()) FROM assetd.triggers")

    filled = site.call(readiness.backfill, "acme.mart", first=f"{year}-01-01", last=f"{year + 1}-01-01", trigger="all")
    assert [(one["state"], one["reason"]) for one in filled] == [("QUEUED", None), ("SKIPPED", "`when` is false")]


def test_a_stale_asset_is_still_named_once_when_holds(site):
    once = {"maxStaleness": "PT1H", "repeat": False, "when": "{{ kv('open') }}"}
    load_triggers(site, task("stale", "kestra.ee.assets.FreshnessTrigger", **once))
    write(site, "a")
    for is_open in (False, True, True):
        switch(site, is_open)
        age(site, hours=2)
        tick(site)
        assert started(site) == [["a"]] * is_open


def test_an_event_trigger_gives_inputs(site):
    given = on_events(inputs={"rows": "{{ trigger.asset.metadata.rows }}"}, when="{{ vars.on and flow.id == 'mart' }}")
    declared = {"inputs": [{"id": "rows", "type": "INT"}], "variables": {"on": True}}
    flow = site.flow("mart", log("say", "{{ inputs.rows + 1 }}"), LOG, triggers=[given], **declared)
    site.send(report(table("a", rows=41)), report("b"))
    site.cli("catch-up", status=1)
    good, bad = site.executions(flow)
    assert site.messages(good["id"])[0] == "42"
    assert (bad["state"], "'rows' is undefined" in bad["error"]) == ("FAILED", True)


def test_a_flow_trigger_tests_the_outputs_of_one_flow_and_gives_them_to_the_next(site):
    site.flow("count", outputs=[{"id": "rows", "type": "INT", "value": "{{ 40 + 1 }}"}], triggers=[on_events()])
    entry = {"flowId": "count", "states": ["SUCCESS"], "when": "{{ outputs.rows > 0 }}"}
    given = task("on", "core.trigger.Flow", dependsOn=[entry], inputs={"rows": "{{ trigger.outputs.rows }}"})
    site.flow("next", log("say", "{{ inputs.rows + 1 }}"), inputs=[{"id": "rows", "type": "INT"}], triggers=[given])
    site.send(report("a"))
    site.cli("catch-up")
    [execution] = site.executions("acme.next")
    assert site.messages(execution["id"]) == ["42"]
