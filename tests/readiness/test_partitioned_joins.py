"""Partitions: from each way in, and in joins, roll-ups and corrections."""

import json

import pytest

from assetd.app import mending, readiness
from assetd.model.errors import Refused
from support.api import dataset, event
from support.intake import RULES
from support.lineage import apply
from support.postgres import run
from support.readiness import (
    JOIN,
    check,
    details,
    finish,
    held,
    mart,
    part,
    runs,
    sent,
    tagged,
    waiting,
    with_facets,
    writing,
    wrote,
)
from support.shipping import shipper, to_endpoint
from support.site import LOG, report, shell, table
from support.storage import remove_read_events
from support.triggers import age, delete, drain, explain, new_dispatcher, replay, starts


def listed(site, asset_id):
    return [(one["partition"], one["state"]) for one in site.call(readiness.list_partitions, asset_id)]


def test_a_late_day_joins_its_own_day(site):
    mart(site, **JOIN, timezone="Europe/Berlin")
    wrote(site, "orders", "2026-03-01")
    wrote(site, "orders", "2026-03-02")
    wrote(site, "payments", "dt=2026-03-02")
    assert (runs(site), held(site)) == (["2026-03-02"], {"2026-03-01": [("INPUT", "payments")]})

    wrote(site, "payments", 20260301)
    assert (runs(site), held(site)) == (["2026-03-02", "2026-03-01"], {})
    trigger = site.executions()[1]["trigger"]
    assert [asset["partitions"] for asset in trigger["assets"]] == [["2026-03-01"], ["20260301"]]
    assert (trigger["partitionStart"], trigger["partitionEnd"][:10]) == (
        "2026-03-01T00:00:00.000000+01:00",
        "2026-03-02",
    )


def test_a_correction_starts_its_day_alone_and_never_beside_an_earlier_execution(site):
    mart(site, **JOIN)
    sent(site, report(part("orders", ["2026-03-01", "2026-03-02"]), part("payments", ["2026-03-01", "2026-03-02"])))
    remove_read_events(site)
    for _ in range(3):
        wrote(site, "orders", "2026-03-01")
    assert (runs(site), held(site)) == (["2026-03-01", "2026-03-02"], {"2026-03-01": [("RUNNING",)]})

    [group] = waiting(site)
    with pytest.raises(Refused, match="has not ended"):
        site.call(readiness.release, group["id"])
    finish(site, state="FAILED")
    assert (runs(site)[2:], len(starts(site)[2]["positions"]), held(site)) == (["2026-03-01"], 3, {})
    with pytest.raises(Refused, match="has not ended"):
        site.call(mending.retry, starts(site)[0]["id"])


def test_hours_roll_up_into_a_day_of_23_hours(site):
    mart(site, assetId="clicks", partitionBy="DAY", timezone="Europe/Berlin")
    hours = ["2026-03-28T23", *(f"2026-03-29T{hour:02}" for hour in range(22))]
    for hour in reversed(hours):
        assert runs(site) == []
        wrote(site, "clicks", hour)
    assert (runs(site), len(starts(site)[0]["positions"])) == (["2026-03-29"], 23)


def test_a_coarser_write_or_a_whole_table_opens_no_group_and_completes_those_that_wait(site):
    mart(site, allOf=["orders", "rates", "customers"], partitionBy="DAY", unpartitioned=["customers"])
    wrote(site, "orders", ["2026-03-01", "2026-03-02", "2026-04-01", "latest"], inputs=[{"id": "customers"}])
    wrote(site, "rates", "2026-03")
    assert held(site)["2026-03-01"] == [("INPUT", "customers")]
    wrote(site, "customers")
    assert (sorted(runs(site)), held(site)) == (["2026-03-01", "2026-03-02"], {"2026-04-01": [("INPUT", "rates")]})

    wrote(site, "orders", "latest")
    wrote(site, "rates")
    reasons = [one["reason"] for name in ("orders", "rates", "customers") for one in explain(site, name)]
    for words in ("'latest' is no period", "is a MONTH, which is coarser", "names no partition", "is `unpartitioned`"):
        assert any("opens no group" in one and words in one for one in reasons), words


def test_a_whole_table_is_never_guessed_but_suggested(site):
    mart(site, **JOIN)
    wrote(site, "payments")
    wrote(site, "orders", "2026-03-01")
    assert runs(site) == [] and "add `unpartitioned: [payments]`" in details(site)


def test_keys_are_equal_by_their_text_and_end_with_their_asset(site):
    mart(site, allOf=["orders", "payments"], partitionBy="KEY")
    wrote(site, "orders", ["eu", "2026-03-01", "us"])
    wrote(site, "payments", ["eu", "20260301"])
    assert (runs(site), sorted(held(site))) == (["eu"], ["2026-03-01", "20260301", "us"])
    assert "partitionStart" not in site.executions()[0]["trigger"]

    delete(site, "orders")
    wrote(site, "payments", "us")
    wrote(site, "orders", "asia")
    assert (runs(site), listed(site, "orders")) == (["eu"], [("asia", "WRITTEN")])


def test_an_event_that_is_no_write_needs_no_cover(site):
    mart(site, events=["FAILED"], assetId="orders", partitionBy="DAY")
    wrote(site, "orders", "2026-03-01T05", state="FAILED")
    assert (runs(site), listed(site, "orders")) == (["2026-03-01"], [("2026-03-01T05", "FAILED")])


def test_a_wrong_partition_never_costs_the_write(site):
    [receipt] = wrote(site, "orders", ["2026-03-01", {"day": 2}])
    assert "a partition of orders is left out: {'day': 2} is no key" in receipt.warnings[0]
    [receipt] = wrote(site, "orders", [*range(10_001)])
    assert "the limit is 10,000" in receipt.warnings[0]
    assert [kind for kind, _ in site.events() if kind != "USED"] == ["CREATED", "UPDATED"]
    assert listed(site, "orders") == [("2026-03-01", "WRITTEN")]


def test_an_execution_for_one_of_many_partitions_gets_only_its_own_keys(site):
    mart(site, assetId="orders", partitionBy="KEY")
    wrote(site, "orders", [f"shop{n}" for n in range(1200)])
    rows = site.executions()
    assert len(rows) == len(listed(site, "orders")) == 1200
    assert max(len(json.dumps(row["trigger"])) for row in rows) < 2000
    assert rows[7]["trigger"]["asset"]["partitions"] == ["shop7"]


def test_a_tasks_block_and_its_emitted_lines_add_up_their_partitions(site):
    lines = [json.dumps({"assets": {"outputs": [part("orders", day)]}}) for day in ("2026-03-01", "2026-03-02")]
    block = {"enableAuto": True, "outputs": [table("orders") | {"partition": "{{ trigger.partition }}"}]}
    site.write("lines.txt", "".join(f"::{line}::\n" for line in lines))
    flow = site.flow("load", shell("load", f"cat {site.home}/lines.txt", assets=block))

    execution = site.run(flow, "--partition", "20260303")

    days = ["2026-03-01", "2026-03-02", "2026-03-03"]
    assert (execution["state"], site.messages(execution["id"])) == ("SUCCESS", [])
    assert [one.get("partitions") for one in site.json("event", "list")] == [days, None]
    assert (site.lineage()[0]["outputs"][0]["partitions"], site.asset("orders")["metadata"]) == (
        days,
        {"partition": days[2]},
    )
    assert [one["id"] for one in site.json("execution", "list", "--partition", "2026/03/03")] == [execution["id"]]
    assert site.json("execution", "list", "--partition", days[0]) == []


def subset(name, *partitions):
    condition = {"type": "partition", "partitions": list(partitions)}
    return dataset(name) | {"outputFacets": {"subset": {"outputCondition": condition}}}


def test_over_openlineage_the_subset_comes_first_then_the_tag_then_the_nominal_time(site):
    rule = RULES["datasets"][0] | {"partitionBy": "day", "timezone": "Asia/Tokyo"}
    site.configure(openlineage={"datasets": [rule]})
    nominal = {"nominalStartTime": "2026-03-04T15:00:00Z"}
    several = {"dimensions": {"dt": "2026-03-01", "region": "eu"}}
    named = subset("a", {"identifier": "x", "dimensions": {"dt": "2026-03-01"}}, several | {"identifier": "y"}, several)
    apply(
        site,
        tagged(event("START", "root", job="app"), "2026-03-02"),
        with_facets(event("START", "child", parent="root", outputs=[named, "b"]), nominalTime=nominal),
        event("COMPLETE", "child", at=1, parent="root"),
        with_facets(event("START", "alone"), nominalTime=nominal),
        event("COMPLETE", "alone", at=1, outputs=["c"]),
    )
    keys = [{key for key, _ in listed(site, name)} for name in "abc"]
    assert keys == [{"2026-03-01", "y", "dt=2026-03-01/region=eu"}, {"2026-03-02"}, {"2026-03-05"}]


def test_a_shipped_event_carries_its_partitions_to_another_assetd(site, new_site, receiver):
    site.report(report(part("orders", ["2026-03-01", "eu"])))
    site.run(shipper(site, to_endpoint(receiver.url)))
    other = new_site()
    apply(other, *(one.json for one in receiver.requests))
    assert [row["key"] for row in other.sql("SELECT key FROM assetd.partitions ORDER BY 1")] == ["2026-03-01", "eu"]


def test_an_edit_regroups_what_waits_and_cancels_what_fits_no_group(site):
    mart(site, allOf=["orders", "payments"])
    for key in ("2026-03-01", "2026-03-02", None):
        wrote(site, "orders", key)
    mart(site, **JOIN)
    [cancelled] = starts(site)
    assert (cancelled["state"], len(cancelled["positions"])) == ("CANCELLED", 1)
    assert "fit no group any more" in cancelled["error"] and "names no partition" in cancelled["error"]
    wrote(site, "payments", "2026-03-02")
    assert (runs(site)[1:], list(held(site))) == (["2026-03-02"], ["2026-03-01"])

    mart(site, **JOIN | {"partitionBy": "MONTH"})
    assert list(held(site)) == ["2026-03"]
    mart(site, assetId="orders")
    drain(site)
    assert (runs(site)[2:], held(site)) == ([["orders"]], {})


def test_a_group_expires_is_dropped_or_is_released(site):
    mart(site, **JOIN, expireAfter="P7D")
    wrote(site, "orders", "2026-03-01")
    age(site, days=6)
    wrote(site, "orders", ["2026-03-01", "2026-03-02", "2026-03-03"])
    age(site, days=1)
    drain(site)
    second, third = (one["id"] for one in waiting(site))
    site.cli("waiting", "drop", second)
    site.cli("waiting", "release", third)

    expired, dropped, released = starts(site)
    assert [row["state"] for row in starts(site)] == ["CANCELLED", "CANCELLED", "QUEUED"]
    assert "expired" in expired["error"] and "dropped by user:" in dropped["error"] and released["id"] == third
    assert all("INPUT: waits for payments" in row["error"] for row in (expired, dropped))
    assert "no group" in site.cli("waiting", "release", third, status=1).stderr
    assert site.json("waiting", "list") == []


def test_a_merge_completes_a_group_that_waited_for_the_other_name(site):
    mart(site, allOf=["orders", "sales"])
    mart(site, id="daily", **JOIN)
    wrote(site, "orders", "2026-03-01")
    wrote(site, "paid", "2026-03-01")
    site.cli("asset", "alias", "orders", "sales")
    site.cli("asset", "rename", "paid", "payments")
    drain(site)
    assert (runs(site), runs(site, "acme.daily")) == ([["orders"]], ["2026-03-01"])


def test_replay_goes_by_todays_state_obeys_running_and_names_what_it_holds(site):
    days = ["2026-03-01", "2026-03-02"]
    apply(site, report(part("orders", days)), report(part("payments", days[0])), report(part("orders", days[0])))
    site.flow("other", LOG)
    mart(site, id="other", assetId="none")
    mart(site, **JOIN)
    assert [len(positions) for positions in replay(site)] == [3]
    assert replay(site) == replay(site, force=True) == []

    printed = site.cli("replay", "acme.mart", "--since", "1h", "--force").stdout
    assert "for 2026-03-01 start nothing, as they would be held by RUNNING" in printed
    assert "for 2026-03-02 start nothing, as they would be held by INPUT: waits for payments" in printed


def test_any_of_matches_ids_and_patterns(site):
    mart(site, anyOf=["staging.*", "raw.orders", "*_v2"])
    sent(site, *map(report, ["staging.a", "stagingXa", "raw.orders", "raw.orders2", "a_v2", "a_v21"]))
    assert runs(site) == [["staging.a"], ["raw.orders"], ["a_v2"]]


def test_an_edit_of_the_filters_cancels_the_events_that_they_leave_out(site):
    mart(site, **JOIN)
    wrote(site, "orders", "2026-03-01")
    mart(site, assetId="payments", partitionBy="DAY")
    drain(site)
    [cancelled] = site.executions()
    assert (cancelled["state"], held(site)) == ("CANCELLED", {}) and "the new filters" in cancelled["error"]


def test_related_runs_that_write_different_partitions_each_write(site):
    def task_run(name, start, end, day):
        output = subset("orders", {"dimensions": {"dt": day}})
        return event("START", name, at=start, parent="root"), event(
            "COMPLETE", name, at=end, parent="root", outputs=[output]
        )

    site.configure(openlineage=RULES)
    apply(site, *task_run("inner", 2, 3, "2026-03-02"), *task_run("outer", 1, 4, "2026-03-01"))
    apply(site, *task_run("repeats", 0, 5, "2026-03-01"))
    assert [key for key, _ in listed(site, "orders")] == ["2026-03-01", "2026-03-02"]
    assert [kind for kind, _ in site.events() if kind != "USED"] == ["CREATED", "UPDATED"]


def test_an_event_that_starts_many_large_executions_does_so_over_several_plans(site):
    mart(site, events=["CHECK_PASSED"], assetId="orders", partitionBy="KEY")
    keys, dispatcher = [f"shop{n}" for n in range(300)], new_dispatcher(site)
    apply(site, report(table("orders", text="x" * 100_000), checks=[check("orders", partition=keys)]))
    while not (first := site.sql.value("SELECT count(*) FROM assetd.executions")):
        run(dispatcher.step())
    drain(site, dispatcher)
    rows = site.sql("SELECT partition, trigger -> 'asset' -> 'checks' AS checks FROM assetd.executions")
    assert first < 100 and sorted(row["partition"] for row in rows) == sorted(keys)
    assert all([one["partition"] for one in row["checks"]] == [row["partition"]] for row in rows)


def test_a_day_that_is_partly_there_names_what_it_lacks(site):
    mart(site, writing("daily"), assetId="clicks", partitionBy="DAY")
    wrote(site, "clicks", [*(f"2026-03-01T{hour:02}" for hour in range(24) if hour != 7), "2026-02-30"])
    gap = "has 23 of its hours, and lacks 2026-03-01T07"
    assert details(site) == f"waits for clicks. clicks {gap}"
    assert site.call(readiness.why, "daily", partition="2026-03-01")[-1]["detail"] == gap
    assert "'2026-02-30' is no period" in explain(site, "clicks")[0]["hints"][0]


def test_a_partition_that_cannot_be_rendered_costs_no_write(site):
    execution = site.run(site.flow("load", writing(part("a", "{{ trigger.partition }}"), "b")))
    assert (execution["state"], bool(site.asset("a")), bool(site.asset("b"))) == ("WARNING", True, True)
    assert "They are written without their partitions" in execution["error"]


def test_the_subsets_of_one_runs_events_add_up(site):
    site.configure(openlineage=RULES)
    first, second = (subset("a", {"dimensions": {"dt": day}}) for day in ("2026-03-01", "2026-03-02"))
    apply(site, event("START", outputs=[first]), event("RUNNING", at=1, outputs=[second]), event("COMPLETE", at=2))
    assert [key for key, _ in listed(site, "a")] == ["2026-03-01", "2026-03-02"]
