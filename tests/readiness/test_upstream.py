"""waitForUpstream: for our executions, and for outside runs."""

import pytest

from assetd.model.actors import Actor
from support.api import event
from support.lineage import apply, store_flows
from support.readiness import build, details, finish, held, mart, part, runs, sent, tagged, writing, wrote
from support.site import fail, feeds, on_events, report, shell, table, task
from support.storage import watch_statements
from support.triggers import age, drain, starts

D = "acme.d"


def diamond(site, **properties):
    """a feeds b and c, and both feed d. Nothing has run yet."""
    for name in "bc":
        mart(site, writing(name), id=name, assetId="a")
    mart(site, writing("d"), id="d", **{"anyOf": ["b", "c"], "waitForUpstream": True} | properties)


def writes(site, flow):
    """Plays the part of a flow's execution, which writes the asset of its name."""
    apply(site, report(flow, flowId=flow, taskId="build"))
    finish(site, f"acme.{flow}")


@pytest.mark.parametrize("filters", [{"anyOf": ["b", "c"]}, {"metadataQuery": [{"field": "layer", "value": "mid"}]}])
def test_a_diamond_starts_its_last_flow_once_with_both_inputs(site, filters):
    site.flow("b", writing(table("b", layer="mid")), triggers=[on_events(assetId="a")])
    site.flow("slow", shell("wait", "sleep 0.5"), writing("x"), triggers=[on_events(assetId="a")])
    site.flow("c", writing(table("c", layer="mid")), triggers=[on_events(assetId="x")])
    site.flow("d", writing("d"), triggers=[on_events(waitForUpstream=True, **filters)])
    for rounds in (1, 2):
        site.send(report("a"))
        site.cli("catch-up")
        assert runs(site, D) == [["b", "c"]] * rounds


def test_a_build_of_fifty_models_starts_the_flow_once_when_it_ends(site):
    mart(site, anyOf=["m*"], waitForUpstream=True)
    *most, end = build("root", *(f"m{n}" for n in range(50)))
    sent(site, *most[:3])
    sent(site, *most[3:])
    assert runs(site) == [] and "the run of acme.app, which reported an event" in details(site)
    sent(site, end)
    assert [len(ids) for ids in runs(site)] == [50]


def test_work_that_began_later_holds_nothing_and_max_wait_lifts_the_hold(site):
    diamond(site, maxWait="PT1H")
    wrote(site, "a")
    age(site, seconds=1)
    writes(site, "b")
    assert held(site, D) == {None: [("UPSTREAM", "c")]}
    first = site.executions("acme.c")[0]["id"]
    wrote(site, "a")
    site.sql("UPDATE assetd.executions SET state = 'SUCCESS', ended = now() WHERE id = $1", first)
    drain(site)
    assert runs(site, D) == [["b"]]

    writes(site, "b")
    age(site, minutes=59)
    drain(site)
    assert len(runs(site, D)) == 1
    age(site, minutes=1)
    drain(site)
    assert len(runs(site, D)) == 2


def test_a_group_upstream_holds_while_it_waits_for_time_and_not_for_an_input(site):
    diamond(site)
    mart(site, writing("c"), id="c", assetId="a", debounce="PT1H")
    wrote(site, "a")
    writes(site, "b")
    assert "acme.c waits to start" in details(site, D)
    mart(site, writing("c"), id="c", allOf=["a", "never"])
    drain(site)
    assert runs(site, D) == [["b"]]


def test_an_open_outside_run_upstream_holds_with_all_that_it_sets_off(site):
    diamond(site)
    sent(site, event("COMPLETE", "known", job="extract", outputs=["raw"]))
    mart(site, writing("c"), id="c", assetId="raw")
    sent(site, event("START", "now", job="extract"), event("START", "other", job="unrelated"))
    wrote(site, "b")
    assert "acme.extract is running, and leads to c" in details(site, D)
    sent(site, event("COMPLETE", "now", at=1, job="extract", outputs=["raw"]))
    assert "acme.c is queued" in details(site, D)
    writes(site, "c")
    assert runs(site, D) == [["b", "c"]]


def test_a_failure_upstream_lifts_the_hold_unless_the_trigger_has_checks(site):
    breaks = fail(runIf="{{ trigger.asset.metadata.bad }}")
    site.flow("b", writing("b"), triggers=[on_events(assetId="a")])
    site.flow("far", breaks, writing("x"), triggers=[on_events(assetId="a")])
    site.flow("c", writing("c"), triggers=[on_events(assetId="x")])
    for name, more in (("bold", {}), ("d", {"checks": "NOT_FAILED"})):
        site.flow(name, triggers=[on_events(anyOf=["b", "c"], waitForUpstream=True, **more)])
    site.send(report(table("a", bad=True)))
    site.cli("catch-up", status=1)
    assert (runs(site, "acme.bold"), runs(site, D), held(site, D)) == ([["b"]], [], {None: [("CHECKS", "x")]})

    site.send(report(table("a", bad=False)))
    site.cli("catch-up")
    assert [sorted(ids) for ids in runs(site, D)] == [["b", "c"]]


def test_flows_in_a_cycle_never_wait_for_each_other_nor_a_flow_for_itself(site):
    mart(site, writing("y"), id="ping", anyOf=["x", "go"], waitForUpstream=True)
    mart(site, writing("x"), id="pong", anyOf=["y", "go"], waitForUpstream=True)
    wrote(site, "go")
    wrote(site, "go")
    assert (len(runs(site, "acme.ping")), len(runs(site, "acme.pong"))) == (2, 2)


def test_a_flow_that_calls_the_writer_as_a_subflow_is_upstream(site):
    diamond(site)
    site.flow("c", writing("c"))
    mart(site, task("call", "core.flow.Subflow", namespace="acme", flowId="c"), id="caller", assetId="a")
    wrote(site, "a")
    writes(site, "b")
    assert "acme.caller is queued" in details(site, D)


def test_work_for_another_partition_holds_nothing(site):
    mart(site, assetId="orders", partitionBy="DAY", waitForUpstream=True)
    sent(site, tagged(event("START", "first", outputs=["orders"]), "2026-03-01T05"))
    sent(site, report(part("orders", ["2026-03-01", "2026-03-02"])))
    assert (runs(site), held(site)) == (["2026-03-02"], {"2026-03-01": [("UPSTREAM", "orders")]})
    sent(site, event("ABORT", "first", at=1))
    assert len(starts(site)) == 2


def test_it_reads_no_more_of_the_graph_than_the_work_leads_through(site, monkeypatch):
    diamond(site)
    apply(site, *(feeds(f"source{n}", "a", flowId=f"job{n}") for n in range(300)))
    drain(site)
    finish(site, "acme.b")
    apply(site, report("b"))
    statements = watch_statements(site, monkeypatch)
    drain(site)
    assert held(site, D) == {None: [("UPSTREAM", "c")]}
    assert max(map(len, statements)) < 10


def test_a_trigger_that_no_write_can_fire_makes_no_cycle(site):
    diamond(site)
    site.flow("c", writing("c"), triggers=[on_events(assetId="a"), on_events("gone", ["DELETED"], anyOf=["d*"])])
    store_flows(site)
    wrote(site, "a")
    writes(site, "b")
    assert held(site, D) == {None: [("UPSTREAM", "c")]}


def test_a_success_for_any_day_ends_the_hold_of_a_failure_upstream_that_named_none(site):
    mart(site, assetId="orders", partitionBy="DAY", waitForUpstream=True, checks="NOT_FAILED")
    sent(site, feeds("raw", "orders"), report("raw", flowId="extract", state="FAILED"))
    wrote(site, "orders", "2026-03-01")
    assert held(site) == {"2026-03-01": [("CHECKS", "raw")]}
    wrote(site, "raw", "2026-07-02", flowId="extract")
    assert runs(site) == ["2026-03-01"]


def test_a_run_holds_nothing_by_an_output_that_it_may_not_write(site):
    diamond(site)
    stranger = Actor("token:other", scope=("other",), access="write")
    apply(site, event("START", namespace="other", outputs=["c"]), actor=stranger)
    wrote(site, "b")
    assert runs(site, D) == [["b"]]


@pytest.mark.parametrize("is_live", [True, False])
def test_a_failure_upstream_ends_when_its_job_succeeds_with_nothing_to_write(site, is_live):
    mart(site, assetId="orders", waitForUpstream=True, checks="NOT_FAILED")
    failure = [report("raw", flowId="extract"), report(flowId="extract", state="FAILED"), feeds("raw", "orders")]
    if is_live:
        sent(site, *failure, report(flowId="another"))
        assert held(site) == {None: [("CHECKS", "raw")]}
    sent(site, *([] if is_live else failure), report(flowId="extract"))
    assert runs(site) == [["orders"]]
