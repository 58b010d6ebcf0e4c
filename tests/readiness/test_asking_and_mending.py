"""Deadlines, `why` and backfills."""

from datetime import UTC, datetime, timedelta

import pytest

from assetd.app import flows, readiness
from assetd.model.errors import BadInput
from assetd.service.retention import Retention
from support.api import event
from support.claiming import Claimant
from support.lineage import apply, store_flows
from support.postgres import run
from support.readiness import (
    JOIN,
    check,
    checked,
    finish,
    held,
    mart,
    part,
    runs,
    sent,
    why,
    with_facets,
    writing,
    wrote,
)
from support.site import FAR_CRON, on_events, report, task
from support.triggers import age, drain, load_triggers, started, tick

DAYS = [f"2026-03-0{n}" for n in range(1, 6)]
REVENUE = writing(part("revenue", "{{ trigger.partition }}"))


def deadline(site, **properties):
    load_triggers(site, {"id": "by", "type": "assetd.trigger.Deadline", "cron": FAR_CRON, **properties})


def strike(site, **ago):
    """Has a tick come due that long ago, and gives the `trigger` of the execution that it started, if any."""
    before = len(site.executions())
    site.sql("UPDATE assetd.triggers SET due = now() - $1::interval WHERE timed", timedelta(**ago))
    tick(site)
    return next((row["trigger"] for row in site.executions()[before:]), None)


def test_a_deadline_names_what_is_missing_with_the_reasons_and_otherwise_starts_nothing(site):
    deadline(site, allOf=["orders", "payments", "unheard_of"], partition="20260301")
    wrote(site, "orders", DAYS[0])
    wrote(site, "payments", DAYS[0], state="FAILED", errorMessage="connection refused")
    trigger = strike(site)
    assert (trigger["missing"], trigger["partition"]) == (["payments", "unheard_of"], DAYS[0])
    assert "connection refused" in trigger["reasons"]["payments"]

    sent(site, report(part("payments", DAYS[0]), part("unheard_of", "2026-03")))
    assert strike(site) is None


def test_a_late_tick_counts_only_what_came_before_its_own_time(site):
    deadline(site, allOf=["early", "late", "checked_late", "only_read"], checks="NOT_FAILED")
    sent(site, report("early", "checked_late", inputs=[{"id": "only_read"}], checks=[check("checked_late", False)]))
    age(site, hours=2)
    sent(site, report("late", "early", checks=[check("checked_late"), check("early", False)]))
    site.sql("UPDATE assetd.triggers SET due = now() - interval '1 hour'")
    run(Retention(site.runtime).sweep())
    trigger = strike(site, hours=1)
    assert trigger["missing"] == ["late", "checked_late", "only_read"]
    assert trigger["reasons"]["late"].startswith("late: not written from")


def test_a_deadline_without_a_partition_wants_a_write_since_its_previous_tick(site):
    deadline(site, allOf=["orders"])
    wrote(site, "orders")
    assert strike(site) is None
    age(site, days=400)
    assert strike(site)["missing"] == ["orders"]


def test_without_repeat_a_stale_asset_is_named_once_until_it_is_written_again(site):
    def checked_after(**duration):
        age(site, **duration)
        tick(site)
        return started(site)

    stale = task("stale", "kestra.ee.assets.FreshnessTrigger", maxStaleness="PT90M", repeat=False)
    apply(site, report("a"))
    load_triggers(site, stale)
    assert checked_after(hours=2) == checked_after(hours=2) == [["a"]]
    load_triggers(site, stale | {"description": "edited"})
    apply(site, report("b"))
    assert checked_after(hours=2)[1:] == [["b"]]
    apply(site, report("a"))
    assert checked_after(hours=2)[2:] == checked_after(hours=2)[2:] == [["a"]]


def test_why_walks_across_tools_to_the_first_cause(site):
    flow = mart(site, REVENUE, id="build_revenue", **JOIN)
    job = {"namespace": "airflow", "job": "load_payments"}
    wrote(site, "orders", DAYS[0])
    sent(site, event("COMPLETE", "1", outputs=["payments"], **job) | {"eventTime": "2026-02-28T05:00:00Z"})
    sent(site, with_facets(event("FAIL", "2", **job), errorMessage={"message": "connection refused"}))

    first, second, third = site.cli("why", "revenue", "--partition", DAYS[0]).stdout.splitlines()
    assert first == "revenue 2026-03-01: not written" and second.startswith(f"  {flow} waits for payments")
    assert third.startswith("    payments: the last run of airflow.load_payments failed at") and "refused" in third
    assert [step["reason"] for step in site.json("why", "revenue")] == ["NOT_WRITTEN", "HELD", "FAILED"]


def test_why_gives_each_reason(site):
    def reason():
        return why(site, "revenue", DAYS[0])[-1][:2]

    flow = mart(site, REVENUE, assetId="orders", partitionBy="DAY", checks="NOT_FAILED", debounce="PT1H")
    assert (reason(), why(site, "unheard_of")) == (("orders", "NOT_WRITTEN"), [("unheard_of", "NOT_WRITTEN", None)])
    sent(site, event("START", outputs=["orders"]))
    assert reason() == ("orders", "RUNNING")
    sent(site, event("ABORT", at=1))
    wrote(site, "orders", DAYS[0], checks=[check("orders", False)])
    assert reason() == ("orders", "CHECK_FAILED")
    checked(site, check("orders"))
    assert reason() == ("revenue", "HELD")
    age(site, hours=1)
    drain(site)
    assert reason() == ("revenue", "QUEUED")
    site.call(flows.pause, flow)
    assert reason() == ("revenue", "PAUSED")
    finish(site, state="KILLED")
    assert reason() == ("revenue", "FAILED")
    wrote(site, "revenue", DAYS[0])
    assert why(site, "revenue", DAYS[0]) == [("revenue", "UP_TO_DATE", None)]


def test_why_says_that_an_input_is_newer_and_ends_in_a_cycle(site):
    apply(site, report("b", inputs=[{"id": "a"}], flowId="one"))
    apply(site, report("a", inputs=[{"id": "b"}], flowId="two"))
    [step] = site.call(readiness.why, "b")
    assert step["reason"] == "NOT_WRITTEN" and "its input a was at" in step["detail"]


def backfill(site, first, last, **options):
    found = site.call(readiness.backfill, "acme.mart", first=first, last=last, **options)
    return {one["partition"]: one["state"] for one in found}


def with_history(site, **properties):
    """Deploys the join after both inputs have had their days, but for one that payments lack."""
    mart(site, id="first", assetId="none")
    sent(site, report(part("orders", DAYS), part("payments", [*DAYS[:2], *DAYS[3:]])))
    site.flow("mart", triggers=[on_events(**JOIN)], **properties)
    store_flows(site)


def test_a_backfill_queues_each_period_that_is_there_with_the_variables_of_a_live_one(site):
    with_history(site)
    printed = site.cli("backfill", "acme.mart", "--from", "20260301", "--to", DAYS[3], "--dry-run").stdout
    assert "2026-03-03  skipped: waits for payments" in printed and runs(site) == []
    assert list(backfill(site, DAYS[0], DAYS[3]).values()) == ["QUEUED", "QUEUED", "SKIPPED", "QUEUED"]
    wrote(site, "payments", DAYS[2])

    assert runs(site) == [DAYS[0], DAYS[1], DAYS[3], DAYS[2]]
    filled, *_, live = (row["trigger"] for row in site.executions())
    assert (filled.keys(), filled["asset"].keys()) == (live.keys(), live["asset"].keys())
    assert [asset["partitions"] for asset in filled["assets"]] == [[DAYS[0]], [DAYS[0]]]


def test_missing_skips_what_has_succeeded_even_past_retention(site):
    with_history(site)
    backfill(site, DAYS[0], DAYS[0])
    finish(site)
    backfill(site, DAYS[1], DAYS[1])
    finish(site, state="FAILED")
    site.sql("DELETE FROM assetd.executions")
    assert backfill(site, DAYS[0], DAYS[1], missing=True) == {DAYS[0]: "SKIPPED", DAYS[1]: "QUEUED"}


def test_a_backfill_obeys_running_and_one_command_cancels_it(site):
    with_history(site)
    wrote(site, "orders", DAYS[:2])
    assert list(backfill(site, "2026-02", "2026-03").values()).count("WAITING") == 2
    drain(site)
    assert held(site) == {day: [("RUNNING",)] for day in DAYS[:2]}
    site.sql("UPDATE assetd.executions SET state = 'SUCCESS', ended = now() WHERE partition = $1", DAYS[0])
    drain(site)
    assert runs(site).count(DAYS[0]) == 2

    assert "4 executions cancelled" in site.cli("backfill", "acme.mart", "--cancel").stdout
    assert ([row["partition"] for row in site.executions() if not row["ended"]], held(site)) == ([DAYS[1]], {})


@pytest.mark.parametrize("behavior", ["QUEUE", "CANCEL"])
def test_live_work_goes_before_a_backfill_which_obeys_the_flows_concurrency(site, behavior):
    with_history(site, concurrency={"limit": 1, "behavior": behavior})
    backfill(site, DAYS[0], DAYS[4])
    order = []
    for step in range(6):
        [one] = Claimant(site).claim()
        order.append(one.partition)
        if step in (0, 1):  # A day of its own, and then a correction of a day that the backfill has queued last.
            wrote(site, "payments", DAYS[2 + 2 * step])
        assert (behavior == "CANCEL" and step == 1) or Claimant(site).claim() == []
        site.sql("UPDATE assetd.executions SET state = 'SUCCESS', ended = now() WHERE id = $1", one.id)
        drain(site)
    assert order == [DAYS[n] for n in (0, 2, 4, 4, 1, 3)]


def test_a_schedules_backfill_queues_its_ticks_and_runs_them_one_at_a_time(site):
    load_triggers(site, task("daily", "core.trigger.Schedule", cron="0 6 * * *", timezone="Asia/Tokyo"))
    ticks = [f"{day}T06:00:00.000000+09:00" for day in DAYS[:3]]
    assert list(backfill(site, DAYS[0], DAYS[2])) == [row["trigger"]["date"] for row in site.executions()] == ticks
    assert set(backfill(site, "2026-03-01T06:00", "2026-03-02T21:00Z").values()) == {"SKIPPED"}
    assert [one.trigger["date"] for one in Claimant(site).claim() + Claimant(site).claim()] == ticks[:1]
    finish(site)
    assert list(backfill(site, DAYS[2], DAYS[3], missing=True).values()) == ["SKIPPED", "QUEUED"]
    assert backfill(site, f"{datetime.now(UTC).year + 1}-06", f"{datetime.now(UTC).year + 1}-07") == {}


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("1990-01-01", "2026-01-01", "more than 10,000 periods. If you mean it, add --allow-many"),
        ("0002-01-01", "9998-01-01", "more than 10,000 periods"),
        ("yesterday", DAYS[0], "--from 'yesterday' is no period"),
        (DAYS[1], DAYS[0], "comes after --to"),
    ],
)
def test_a_backfill_refuses_a_wrong_range_before_it_queues_anything(site, first, last, message):
    with_history(site)
    with pytest.raises(BadInput, match=message):
        backfill(site, first, last)
    assert runs(site) == []


def test_flow_run_for_a_partition_takes_no_hold_but_running(site):
    with_history(site)
    execution = site.run("acme.mart", "--partition", "20260303")
    assert (execution["partition"], execution["trigger"]["asset"]["id"]) == (DAYS[2], "orders")
    site.cli("flow", "run", "acme.mart", "--partition", DAYS[2], "--no-wait")
    assert "has not ended" in site.cli("flow", "run", "acme.mart", "--partition", DAYS[2], status=1).stderr
    assert "is no DAY" in site.cli("flow", "run", "acme.mart", "--partition", "2026-03", status=2).stderr


def test_a_late_tick_does_not_count_a_check_that_passed_after_it_with_no_event_between(site):
    deadline(site, allOf=["orders"], checks="NOT_FAILED")
    wrote(site, "orders", checks=[check("orders", False)])
    age(site, hours=2)
    checked(site, check("orders"))
    assert strike(site, hours=1)["missing"] == ["orders"]
