"""The graph shows how data flows now, with what flows declare."""

import pytest

from assetd.app import assets, lineage
from assetd.model.errors import NotFound
from support.api import ASSETS, event, listen
from support.intake import RULES
from support.lineage import TEAM, apply, hops, ids, impact, recorded, store_flows, warnings
from support.site import feeds, log, on_events, report, shell, table, task


def moves(id, inputs=(), outputs=()):
    return log(id, "x", assets={"inputs": [{"id": one} for one in inputs], "outputs": [*map(table, outputs)]})


def built(run, inputs, outputs, at=0, kind="COMPLETE", job="build"):
    return event(kind, run, at=at, job=job, inputs=list(inputs), outputs=list(outputs))


@pytest.fixture
def ruled(site):
    site.configure(openlineage=RULES)
    return site


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [True, False])
def test_a_later_run_that_writes_from_other_inputs_makes_an_edge_stale(ruled, order, together):
    events = recorded("job-changes-source")[::order] * 2
    for batch in [events] if together else [[one] for one in events]:
        apply(ruled, *batch)
    old, new, target = (f"shop.public.orders{suffix}" for suffix in ("_v1", "_v2", ""))

    assert hops(ruled, target) == {(new, target)}
    assert ruled.call(lineage.graph, old, depth=1, most_nodes=9)["hops"] == []
    assert hops(ruled, target, all=True) == {(old, target), (new, target)}


def test_stale_edges_are_marked_when_they_are_asked_for(ruled):
    apply(ruled, built("1", "a", "x"), built("2", "b", "x", 1))
    edges = listen(ruled).get(f"{ASSETS}/x/dependencies?all=true")["edges"]
    assert {one["source"]: one.get("stale") for one in edges} == {"a": True, "b": None, "acme/build": None}
    assert "a [External]  via acme.build (stale)" in ruled.cli("asset", "graph", "x", "--all").stdout


def test_only_that_output_of_that_job_loses_its_edge_and_only_until_it_is_seen_again(ruled):
    apply(ruled, built("1", "a", "xy"), built("other", "c", "x", job="other"))
    apply(ruled, built("failed", "d", "x", 1, "FAIL"), built("bare", "", "x", 2))
    assert hops(ruled, "x") == {("a", "x"), ("c", "x"), ("d", "x")}

    apply(ruled, built("2", "b", "x", 3))
    assert (hops(ruled, "x"), hops(ruled, "a")) == ({("b", "x"), ("c", "x")}, {("a", "y")})
    apply(ruled, built("3", "a", "x", 4))
    assert hops(ruled, "x") == {("a", "x"), ("c", "x")}


def test_a_run_with_a_clock_far_ahead_does_not_outrank_those_after_it(ruled):
    now = ruled.db.now
    apply(ruled, built("1", "a", "x") | {"eventTime": "2090-01-01T00:00:00Z"})
    apply(ruled, built("2", "b", "x") | {"eventTime": now().replace(microsecond=999999).isoformat()})
    assert hops(ruled, "x") == {("b", "x")}


def test_an_edge_is_stale_once_its_job_has_gone_on_without_it_for_the_retention_of_events(site):
    apply(site, feeds("a", "x"), feeds("idle", "y", taskId="yearly"))
    for name in ("links", "jobs"):
        site.sql(f"UPDATE assetd.{name} SET seen = seen - interval '91 days'")
    assert hops(site, "x") == {("a", "x")}

    apply(site, feeds("b", "x"))
    assert (hops(site, "x"), hops(site, "y")) == ({("b", "x")}, {("idle", "y")})
    apply(site, feeds("a", "x"))
    assert hops(site, "x") == {("a", "x"), ("b", "x")}


def test_a_revision_replaces_a_tasks_edges_once_it_has_run_it_with_success(site):
    def revise(source, command):
        site.load(shell("build", command, assets={"inputs": [{"id": source}], "outputs": [table("x")]}))

    site.daemon()
    revise("a", "true")
    site.end(site.start("acme.main"))
    revise("b", "false")
    site.end(site.start("acme.main"))
    assert hops(site, "x") == {("a", "x"), ("b", "x")}

    revise("c", "true")
    site.end(site.start("acme.main"))
    assert hops(site, "x") == {("c", "x")}

    site.load(log("other", "x"))
    assert (hops(site, "x"), len(hops(site, "x", all=True))) == (set(), 3)


def test_a_flow_that_reads_the_asset_of_its_trigger_keeps_every_input_until_it_is_removed(site):
    site.flow("copy", moves("copy", ["{{ trigger.asset.id }}"], ["x"]), triggers=[on_events(namespace="raw")])
    site.flow("other")
    site.report(report(table("a", "raw")), report(table("b", "raw")))
    site.cli("catch-up")
    assert hops(site, "x") == {("a", "x"), ("b", "x")}

    (site.home / "flows/acme.copy.yml").unlink()
    store_flows(site)
    assert (hops(site, "x"), hops(site, "x", all=True)) == (set(), {("a", "x"), ("b", "x")})


def test_what_flows_declare_is_in_the_graph_before_they_run_and_creates_nothing(site):
    site.flow("join", moves("join", outputs=["x"]), triggers=[on_events(allOf=["a", "b"])])
    site.flow(
        "steps", moves("read", ["x"]), moves("write", outputs=["y"]), moves("apart", ["c"], ["z"]), moves("late", ["d"])
    )
    site.flow("off", moves("off", ["x"], ["never"]), disabled=True)
    site.flow("hidden", moves("hidden", ["y"], ["theirs"]), namespace="other")
    store_flows(site)

    assert hops(site, "x", actor=TEAM) == {("a", "x"), ("b", "x"), ("x", "y"), ("x", "z")}
    assert (hops(site, "c"), hops(site, "d")) == ({("c", "z")}, set())
    assert (ids(site), site.events()) == ([], [])
    assert "a [declared]  via acme.join" in site.cli("asset", "graph", "x").stdout
    assert b"it is not in the catalog" in listen(site)("GET", "/assets/x").body
    with pytest.raises(NotFound):
        hops(site, "theirs", actor=TEAM)

    apply(site, report("real"))
    site.call(lineage.alias, "real", "x")
    assert impact(site, "a") == [(1, "real", None), (2, "y", None), (2, "z", None), (3, "theirs", None)]


def test_what_a_task_only_reads_and_what_triggers_name_feed_the_later_writes_of_that_execution(site):
    each = [moves("read", ["in_{{ taskrun.value }}"]), moves("write", outputs=["out_{{ taskrun.value }}"])]
    site.flow(
        "loop", task("each", "core.flow.ForEach", values=["1", "2"], tasks=each), triggers=[on_events(assetId="go")]
    )
    site.report(report("go"))
    site.cli("catch-up")
    assert hops(site, "out_2") == {("in_2", "out_2"), ("go", "out_2")}

    apply(site, report(inputs=[{"id": "a"}], taskId="extract", executionId="1"))
    apply(site, report("x", executionId="1"), report("y", executionId="2"))
    assert hops(site, "a") == {("a", "x")}


def test_status_warns_of_a_trigger_whose_asset_is_deleted_or_no_longer_written(ruled):
    site = ruled
    watched = ["deleted", "dropped", "renamed", "kept", "unborn", "by_hand"]
    site.flow("watch", triggers=[on_events(allOf=watched)])
    store_flows(site)
    apply(site, report("deleted", flowId="one"), report("dropped", flowId="two", flowRevision=1))
    site.cli("asset", "set", "by_hand", "--type", "table")
    for name in ("renamed", "kept"):
        apply(site, built(name, [], [name], job=name))
    apply(site, built("1", ["renamed", "kept"], ["mart"]))
    assert warnings(site) == []

    site.call(assets.delete, "deleted")
    apply(site, report("other", flowId="two", flowRevision=2))
    for name in ("new_name", "kept"):
        apply(site, built(f"{name} again", [], [name], 1, job=name))
    apply(site, built("2", ["new_name"], ["mart"], 2))

    assert warnings(site) == [("DELETED_ASSET", "deleted"), ("NO_WRITER", "dropped"), ("NO_WRITER", "renamed")]
    site.cli("catch-up")
    assert "Warning: the trigger on of acme.watch names deleted, which has been" in site.cli("status", "--check").stdout
    site.call(lineage.merge, "renamed", "new_name")
    site.call(lineage.alias, "other", "deleted")
    assert warnings(site) == [("NO_WRITER", "dropped")]
