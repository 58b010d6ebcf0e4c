"""Which OpenLineage events are writes."""

from itertools import permutations

import pytest

from support.api import WAREHOUSE, dataset, event
from support.intake import RULES, edges, receive, receiving
from support.postgres import run, together

SPARK = {"jobType": {"integration": "SPARK", "jobType": "SQL_JOB"}}


@pytest.fixture
def site(site):
    site.configure(openlineage=RULES)
    return site


def lifecycle(name, change, **more):
    return dataset(name, lifecycleStateChange={"lifecycleStateChange": change, **more})


def test_outputs_named_only_on_start_are_written_once_by_the_first_terminal_event(site):
    events = [event("START", outputs=["a"]), event("RUNNING", at=1, inputs=["raw"]), event("COMPLETE", at=2)]

    assert receive(site, *events[:2]) == []
    assert receive(site, events[2]) == ["CREATED raw", "CREATED a"]
    assert receive(site, *events, event("FAIL", outputs=["b"])) == []
    [lineage] = site.lineage()
    assert (lineage["startDate"][17:19], lineage["endDate"][17:19], lineage["taskRunId"]) == ("00", "02", "run")


def test_in_any_order_a_runs_events_give_the_same_writes_and_edges(site):
    for n, order in enumerate(permutations(range(3))):
        events = [
            event("START", str(n), inputs=[f"raw{n}"], outputs=[f"a{n}"]),
            event("RUNNING", str(n), at=1, inputs=[f"rates{n}"]),
            event("COMPLETE", str(n), at=2, outputs=[f"a{n}", f"b{n}"] if n % 2 else [f"b{n}"]),
        ]
        caused = receive(site, *(events[index] for index in order * 2))

        assert sorted(caused) == [f"CREATED {name}{n}" for name in ("a", "b", "rates", "raw")]
        assert {edge for edge in edges(site) if edge[1].endswith(str(n))} == {
            (f"{source}{n}", f"{target}{n}") for source in ("raw", "rates") for target in "ab"
        }
    assert {one["endDate"][17:19] for one in site.lineage()} == {"02"}


def test_one_event_sent_to_several_daemons_at_once_is_one_write(site):
    run(together(*(receiving(site, [event("COMPLETE", outputs=["a"])]) for _ in range(6))))

    assert site.events() == [("CREATED", "a"), ("USED", "a")]


@pytest.mark.parametrize(("kind", "state"), [("FAIL", "FAILED"), ("ABORT", "KILLED")])
def test_a_run_that_fails_neither_writes_nor_drops(site, kind, state):
    receive(site, event("COMPLETE", "earlier", outputs=["a", "b"]))
    outputs = ["a", "new", lifecycle("b", "DROP")]

    assert receive(site, event("START", outputs=outputs), event(kind), event("COMPLETE", outputs=["late"])) == []
    assert site.lineage()[-1]["state"] == state


def test_dbt_tests_and_ephemeral_models_are_no_writes_and_the_graph_bridges_the_latter(site):
    paid = dataset("paid", dbt_model={"config": {"materialized": "ephemeral"}})

    assert receive(
        site,
        event("COMPLETE", "1", parent="build", outputs=["orders"]),
        event("COMPLETE", "2", parent="build", inputs=["orders"], outputs=["check"], jobType={"jobType": "TEST"}),
        event("COMPLETE", "3", parent="build", inputs=["orders"], outputs=[paid]),
        event("COMPLETE", "4", parent="build", inputs=[paid], outputs=["revenue"]),
    ) == ["CREATED orders", "CREATED revenue"]
    assert edges(site) == {("orders", "revenue")}


def test_a_lifecycle_facet_drops_or_renames(site):
    receive(site, event("COMPLETE", outputs=["a", "b", "c"]))
    drop = event("COMPLETE", "drop", outputs=[lifecycle("a", "DROP"), lifecycle("unknown", "DROP")])
    renamed = lifecycle("b2", "RENAME", previousIdentifier={"namespace": WAREHOUSE, "name": "b"})

    assert receive(site, drop) == ["DELETED a"]
    assert receive(site, event("COMPLETE", "again", outputs=["a"]), drop) == ["CREATED a"]
    assert receive(site, event("COMPLETE", "rename", outputs=[renamed])) == ["CREATED b2", "DELETED b"]
    assert receive(site, event("COMPLETE", "empty", outputs=[lifecycle("c", "TRUNCATE")])) == ["UPDATED c"]


def test_only_sql_that_is_one_drop_deletes(site):
    expected = {
        "DROP TABLE a": "DELETED",
        '-- tidy up\ndrop view if exists "my schema".a, b cascade;\n': "DELETED",
        "DROP TABLE a; CREATE TABLE a (id int)": "UPDATED",
        "DROP TABLE IF EXISTS a\nSELECT * INTO a FROM b": "UPDATED",
        "/* DROP TABLE a */ INSERT INTO a VALUES (1)": "UPDATED",
        "ALTER TABLE a DROP COLUMN b": "UPDATED",
    }
    for query, kind in expected.items():
        receive(site, event("COMPLETE", f"before {query}", outputs=["a"]))
        assert receive(site, event("COMPLETE", query, outputs=["a"], sql={"query": query})) == [f"{kind} a"], query


def test_sql_that_renames_deletes_the_old_name(site):
    receive(site, event("COMPLETE", "create", outputs=["a"]))
    sql = {"query": "ALTER TABLE a RENAME TO b"}

    caused = receive(site, event("START", inputs=["a"], sql=sql), event("COMPLETE", outputs=["b"], sql=sql))

    assert caused == ["CREATED b", "DELETED a"]


def span(run, start, end, **more):
    return [event("START", run, at=start, **more), event("COMPLETE", run, at=end, **more)]


def test_sibling_runs_nested_in_time_are_one_write_whichever_ends_first(site):
    for name, order in (("a", (0, 2, 3, 1)), ("b", (0, 1, 2, 3))):
        both = {"parent": "app", "outputs": [name], **SPARK}
        events = span(f"outer {name}", 1, 4, inputs=[f"raw_{name}"], **both) + span(f"inner {name}", 2, 3, **both)

        assert sorted(receive(site, *(events[index] for index in order))) == [f"CREATED {name}", f"CREATED raw_{name}"]
        assert (f"raw_{name}", name) in edges(site)
    assert receive(site, *span("later", 5, 6, parent="app", outputs=["a"], **SPARK)) == ["UPDATED a"]
    assert receive(site, *span("stranger", 2, 3, parent="other app", outputs=["a"], **SPARK)) == ["UPDATED a"]


def test_a_parent_that_repeats_its_childs_output_is_no_second_write(site):
    for name, step in (("a", 1), ("b", -1)):
        events = [
            event("COMPLETE", f"child {name}", parent=name, outputs=[name]),
            event("COMPLETE", name, outputs=[name]),
        ]
        assert receive(site, *events[::step]) == [f"CREATED {name}"]
    failed = event("FAIL", "child", parent="c", outputs=["c"])
    assert receive(site, failed, event("COMPLETE", "c", outputs=["c"])) == ["CREATED c"]


def test_two_tasks_of_one_dag_are_two_writes_even_side_by_side(site):
    typed = {"parent": "dag", "outputs": ["a"], "jobType": {"integration": "AIRFLOW", "jobType": "TASK"}}
    assert receive(site, *span("1", 1, 4, **typed), *span("2", 2, 3, **typed)) == ["CREATED a", "UPDATED a"]

    untyped = span("3", 1, 4, parent="dag", outputs=["b"]) + span("4", 2, 3, parent="dag", outputs=["b"])
    older = [one | {"producer": "https://example.com/integration/airflow"} for one in untyped]
    assert receive(site, *older) == ["CREATED b", "UPDATED b"]


def test_a_streaming_jobs_running_is_a_write_once_an_interval(site):
    start = event("START", outputs=["a"], jobType={"processingType": "STREAMING"})
    beats = [event("RUNNING", at=at) for at in (1, 5, 10, 11, 12)]

    assert receive(site, start, *beats) == ["CREATED a", "UPDATED a"]
    assert receive(site, start, *beats) == []
    assert receive(site, *(event("RUNNING") | {"eventTime": "9999-12-31T23:59:59Z"},) * 2) == ["UPDATED a"]


def test_dataset_and_job_events_describe_and_start_nothing_but_for_a_drop(site):
    described = {"eventTime": "2026-03-01", "dataset": dataset("a", documentation={"description": "Orders"})}
    job = {"job": {"namespace": "acme", "name": "load"}, "inputs": [dataset("a")], "outputs": [dataset("b")]}

    assert receive(site, described, described, job) == []
    assert site.events() == [("CREATED", "a"), ("CREATED", "b")]
    assert site.asset("a")["description"] == "Orders"
    assert edges(site) == {("a", "b")}
    assert receive(site, {"dataset": lifecycle("a", "DROP")}) == ["DELETED a"]


def test_what_producers_get_wrong_refuses_no_event(site):
    times = ["2026-03-01T06:00:00", "2026-03-01T06:00:00.123456789Z", "2026-03-01T06:00:00Z[Europe/London]"]
    garbled = dataset("a", symlinks={"identifiers": [5]}, ownership=[], documentation={"description": "x\0"})
    events = [event("complete", f"not a UUID {time}", outputs=[garbled]) | {"eventTime": time} for time in times]
    long = event("COMPLETE", "r" * 5000, job="j\0" * 5000, namespace="My Jobs!" * 50, outputs=["a"], sql=[], jobType=1)

    assert receive(site, *events, long | {"inputs": None}) == ["CREATED a", *["UPDATED a"] * 3]
    assert {one["endDate"][:19] for one in site.lineage()} == {"2026-03-01T06:00:00"}


def test_a_large_batch_is_applied_in_several_transactions_in_order(site):
    events = [event("COMPLETE", str(n), outputs=[f"t{n}.{m}" for m in range(1000)]) for n in range(3)]

    assert [one.position for one in run(receiving(site, events))] == [1, 2, 3]
    assert site.sql.value("SELECT count(DISTINCT time) FROM assetd.lineage_events") == 2
