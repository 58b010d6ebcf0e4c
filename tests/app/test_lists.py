"""The actions that give the pages their lists: of executions, outside jobs, a flow's assets and waiting groups."""

import pytest

from assetd.app import executions, flows, jobs, readiness, runs
from assetd.model.actors import Actor
from assetd.model.states import State
from assetd.model.withheld import told
from support.api import event
from support.lineage import TEAM, apply, store_flows
from support.readiness import JOIN, mart, part, sent
from support.site import report, table


def test_executions_come_newest_first_from_any_number_of_flows_whatever_the_filter(site):
    for number in range(110):
        site.flow(f"flow{number}", namespace="other" if number % 11 == 0 else "acme")
    store_flows(site)
    site.sql("""
        INSERT INTO assetd.executions (id, flow, revision, state, ended, backfill, depth, origin, chain)
        SELECT n, key, 1, state, CASE WHEN n % 4 > 1 THEN now() END, n % 3 = 0, 0, now(), '[]'
        FROM generate_series(1, 900) n
            JOIN assetd.flows f ON f.id = 'flow' || CASE WHEN n % 5 = 0 THEN 1 ELSE n % 109 END,
            LATERAL (SELECT ('{QUEUED,RUNNING,SUCCESS,FAILED}'::text[])[n % 4 + 1] AS state) s
        ORDER BY n
    """)
    rows = site.executions()[::-1]

    for state in (None, State.QUEUED, State.RUNNING, State.SUCCESS, State.FAILED):
        for prefix, options in (("", {}), ("acme.", {"actor": TEAM}), ("acme.flow1 ", {"flow": "acme.flow1"})):
            wanted = [
                row["id"] for row in rows if f"{row['flow']} ".startswith(prefix) and state in (None, row["state"])
            ]
            assert [one["id"] for one in site.call(executions.newest, state=state, **options)] == wanted


def test_a_limited_token_is_not_told_the_id_of_a_parent_that_is_no_longer_kept(site):
    flow = site.flow("child")
    store_flows(site)
    site.sql("UPDATE assetd.executions SET parent = 'gone' WHERE id = $1", id := site.start(flow))

    assert site.call(executions.get, id)["parentId"] == "gone"
    assert site.call(executions.get, id, actor=TEAM)["parentId"] is None


def test_a_limited_token_is_not_told_of_a_parent_run_in_another_namespace(site):
    child = event("FAIL", "child", parent="theirs")
    child["run"]["facets"]["parent"]["job"]["namespace"] = "other"
    apply(site, event("START", "theirs", job="app", namespace="other"), child)

    for action, name in ((runs.show, "child"), (jobs.show, "acme.load")):
        assert "theirs" in str(site.call(action, name))
        assert "theirs" not in str(site.call(action, name, actor=TEAM))


def pages(site, action, key, **options):
    found, after = [], ""
    while after is not None:
        page = site.call(action, after=after, limit=2, **options)
        found, after = found + page[key], page["next"]
        assert "hidden" not in str(after)
    return found


def test_outside_jobs_are_paged_within_the_namespaces_of_a_token(site):
    keys = [("a", "one"), ("a", "b.hidden"), ("a-b", "x"), ("a.b", "x"), ("a.b.c", "x"), ("a.b.c", "50%"), ("z", "x")]
    apply(site, *(report(table(f"t{n}", None), namespace=one, flowId=id) for n, (one, id) in enumerate(keys)))
    actor = Actor("token:two", scope=("z", "a.b.c", "a.b"))

    assert [one["key"] for one in pages(site, jobs.search, "jobs", actor=actor)] == [
        "a.b.c.50%",
        "a.b.c.x",
        "a.b.x",
        "z.x",
    ]
    assert [one["key"] for one in site.call(jobs.search, words="% A.B")["jobs"]] == ["a.b.c.50%"]


def test_a_search_of_many_jobs_says_where_it_has_stopped(site):
    apply(site, report("a", flowId="wanted"))
    site.sql("""
        INSERT INTO assetd.jobs (flow, task_id, seen, namespace, flow_id)
        SELECT n, 'run', now(), 'acme', 'job' || n FROM generate_series(1, 6000) n
    """)

    assert site.call(jobs.search, words="wanted")["jobs"] == []
    assert [one["key"] for one in pages(site, jobs.search, "jobs", words="wanted")] == ["acme.wanted"]


def test_each_asset_that_a_job_reads_is_listed_once_and_a_foreign_one_not_at_all(site):
    apply(site, report(table("b_hidden", "other"), namespace="other"))
    apply(site, *(report(f"out{n}", inputs=[{"id": id} for id in ("a", "b", "b_hidden", "c")]) for n in range(3)))

    found = pages(site, flows.linked_assets, "assets", flow="acme.outside", side="inputs", actor=TEAM)
    assert [one["id"] for one in found] == ["a", "b", "c"]


def test_groups_are_listed_from_any_one_on_and_those_of_a_suspended_trigger_on_request(site):
    for name in ("first", "second"):
        mart(site, id=name, **JOIN)
    sent(site, report(part("orders", ["2026-03-01", "2026-03-02"])))

    def listed(**options):
        return [(one["flowId"], one["partition"][-1]) for one in site.call(readiness.waiting, **options)]

    assert listed(after="acme.first/on/2026-03-01", limit=2) == [("first", "2"), ("second", "1")]
    (site.home / "flows/acme.first.yml").unlink()
    store_flows(site)
    assert listed(limit=2) == [("second", "1"), ("second", "2")]
    assert len(listed(suspended=True)) == 4


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("a: the subflow acme.b (X) ended FAILED: boom", None),
        ("the subflow is slow", None),
        ("the subflow acme.b (X) ended FAILED: the subflow hr.c (Y) ended", "the subflow acme.b (X) ended FAILED: <>"),
        ("a: the subflow hr.pay", "a: <>"),
        ("the flow hr/acme.pay is disabled", "<>"),
        ("there is no flow 'acme.pay'. Did you mean hr.pay?", "there is no flow 'acme.pay'"),
        ("a: stopped a loop: subflows are nested 50 deep, at hr.a -> acme.b", "a: stopped a loop"),
        ("x is locked by token:hr until 2026-03-01", "x is locked by someone else until 2026-03-01"),
    ],
)
def test_a_message_of_assetds_own_names_nothing_foreign_to_a_limited_token(message, shown):
    assert told(Actor(), message) == message
    assert told(TEAM, message) == (shown or message).replace("<>", "a subflow in another namespace did not succeed")
