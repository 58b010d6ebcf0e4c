"""`when` decides alike for the loops, `explain`, `why`, `replay` and `backfill`, and `inputs` reach the flow."""

import pytest

from assetd.app import kv, readiness, triggers
from assetd.flows.triggers import parse_trigger
from assetd.model.errors import BadInput
from assetd.storage import retention
from support.postgres import run
from support.readiness import details, finish, held, mart, part, runs, sent, writing
from support.site import FAR_CRON, LOG, log, on_events, report, table, task
from support.triggers import LONG_AGO, age, drain, explain, load_triggers, replay, started, starts, tick, write

BIG = "{{ trigger.asset.metadata.rows > 10 }}"
D1, D2, D3 = DAYS = ["2026-03-01", "2026-03-02", "2026-03-03"]


def schedule(id="t", cron=FAR_CRON, **properties):
    return task(id, "core.trigger.Schedule", cron=cron, **properties)


def told(site, asset_id):
    return [entry for entry in explain(site, asset_id) if entry["event"] != "USED"]


def switch(site, value):
    site.call(kv.put, "acme", "open", value)


def rows(asset_id, partition, count):
    return report(table(asset_id, rows=count) | {"partition": partition})


def replay_failed(site):
    site.call(triggers.replay, "acme.mart", since=LONG_AGO, failed=True)
    drain(site)


def queued(site):
    return [row["partition"] for row in starts(site) if row["state"] == "QUEUED"]


def forget_events(site):
    assert run(retention.delete_events(site.db, site.db.now()))


def filled(site, last):
    return [one["reason"] for one in site.call(readiness.backfill, "acme.mart", first=D1, last=last)]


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
        (days[3], "FAILED"),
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


def test_a_failed_when_fails_each_partition_and_a_replay_runs_each(site):
    mart(site, assetId="a", partitionBy="DAY", when="{{ kv('open') }}")
    sent(site, report(part("a", DAYS)))
    assert [(row["partition"], row["state"]) for row in starts(site)] == [(day, "FAILED") for day in DAYS]
    assert "`assetd replay` with --failed" in starts(site)[0]["error"]
    switch(site, True)
    replay_failed(site), replay_failed(site)
    assert queued(site) == DAYS


def test_the_failed_executions_of_one_event_do_not_each_hold_a_large_asset(site):
    mart(site, assetId="a", partitionBy="KEY", when="{{ kv('open') }}")
    sent(site, report(table("a", text="x" * 50_000) | {"partition": [f"k{n}" for n in range(400)]}))
    assert site.sql.value("SELECT count(DISTINCT trigger ->> 'partition') FROM assetd.executions") == 400
    assert site.sql.value("SELECT sum(length(trigger::text)) FROM assetd.executions") < 17 * 2**20


def test_a_replay_of_a_failed_when_judges_the_holds_and_frees_the_join(site):
    mart(site, allOf=["a", "b"], partitionBy="DAY", when="{{ trigger.asset.id == 'b' or kv('open') }}")
    sent(site, report(part("a", [D1, D2])), report(part("b", D1)))
    assert (queued(site), held(site)) == ([], {D1: [("INPUT", "a")]})
    switch(site, True)
    replay_failed(site)
    assert queued(site) == [D1]
    finish(site)  # The event of b has waited, and gets an execution of its own.
    sent(site, report(part("b", D2)))
    assert (queued(site), held(site)) == ([D1, D2], {})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("as_backlog", [False, True])
def test_a_declined_write_does_not_complete_a_join(site, order, as_backlog):
    mart(site, writing("mart"), allOf=["a", "b"], partitionBy="DAY", when=BIG)
    writes = [rows("a", D1, 0), rows("b", D1, 50)][::order]
    for some in [writes] if as_backlog else [writes[:1], writes[1:]]:
        sent(site, *some)
    assert runs(site) == []
    assert "`when` of acme.mart/on was false for a" in site.call(readiness.why, "mart", partition=D1)[-1]["detail"]
    assert filled(site, D1) == ["`when` is false for a"]

    forget_events(site)
    sent(site, rows("b", D1, 60))
    assert details(site) == f"waits for a. No write of a for {D1} has passed `when`"
    assert "no write has passed `when`" in site.call(readiness.why, "mart", partition=D1)[-1]["detail"]
    sent(site, rows("a", D1, 20))
    assert started(site) == [["b", "a"]]


def test_each_hour_of_a_day_must_pass_and_one_that_has_passed_stays_there(site):
    mart(site, assetId="a", partitionBy="DAY", when=BIG)
    first, *rest = (f"{D1}T{hour:02}" for hour in range(24))
    sent(site, rows("a", first, 0), rows("a", rest, 50), rows("a", rest, 0))
    assert details(site) == f"waits for a. No write of a for {first} has passed `when`"
    sent(site, rows("a", first, 50))
    assert runs(site) == [D1]


def test_a_replay_of_history_leaves_a_declined_write_out_of_a_join(site):
    mart(site, allOf=["a", "b"], partitionBy="DAY", when=BIG)
    loads = [("a", D1, 0), ("a", D2, 50), ("b", [D1, D2], 50)]
    write(site, *(rows(*one)["outputs"][0] for one in loads), quiet=True)
    assert len(replay(site, dry_run=True)) == len(replay(site)) == 1
    assert runs(site) == [D2]


def test_a_backfill_judges_each_partition_by_its_own_write(site):
    mart(site, assetId="a", partitionBy="DAY", when=BIG)
    sent(site, rows("a", D1, 0), rows("a", D2, 50))
    finish(site)
    assert filled(site, D2) == ["`when` is false", None]
    write(site, rows("a", D3, 0)["outputs"][0], quiet=True)
    finish(site)
    assert filled(site, D3) == ["`when` is false", None, "`when` is false"]

    finish(site), forget_events(site)
    declined, passed, unknown = filled(site, D3)
    assert ("did not pass" in declined, passed, "cannot be asked" in unknown) == (True, None, True)
    mart(site, assetId="a", partitionBy="DAY", when="{{ trigger.partition != '2026-03-02' }}")
    assert filled(site, D3) == [None, "`when` is false", None]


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
