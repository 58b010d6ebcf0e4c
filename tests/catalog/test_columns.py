"""What a write knows: its own metadata, its columns and their sources. And what a change would reach."""

import json

import pytest

from assetd.app import assets, events, lineage
from assetd.model.errors import NotFound
from assetd.model.schemas import MOST_COLUMNS
from support.api import WAREHOUSE, dataset, event
from support.intake import RULES
from support.lineage import TEAM, apply, fields, impact, schema, shown, table_link
from support.site import feeds, log, on_events, report, shell, table, task


def changes(site):
    return [one["schemaChange"] for one in site.call(events.after, 0) if one["event"] == "SCHEMA_CHANGED"]


def columns(site, name):
    return {one["name"]: one["type"] for one in shown(site, name)["columns"]}


def written(**given):
    return report("orders", schemas=[schema("orders", **given)])


def sources(**given):
    """OpenLineage's columnLineage facet."""
    named = {column: [one.rsplit(".", 1) for one in found] for column, found in given.items()}
    inputs = {k: [{"namespace": WAREHOUSE, "name": name, "field": of} for name, of in v] for k, v in named.items()}
    return {"dataset": inputs.pop("_rows", []), "fields": {name: {"inputFields": one} for name, one in inputs.items()}}


def test_a_flow_is_told_what_this_very_write_carried_and_how_the_columns_changed(site):
    on_write = site.flow("on_write", triggers=[on_events(assetId="orders")])
    on_change = site.flow("on_change", triggers=[on_events(events=["SCHEMA_CHANGED"])])
    site.report(
        report(table("orders", rowCount=1, owner="data"), schemas=[schema("orders", id="int", note="text", old="int")]),
        report(table("orders", rowCount=1, day=2), schemas=[schema("orders", id="bigint", note="text", new="date")]),
        report("orders"),
    )
    site.cli("catch-up")

    seen = [row["trigger"]["asset"] for row in site.executions(on_write)]
    assert [one["written"] for one in seen] == [{"rowCount": 1, "owner": "data"}, {"rowCount": 1, "day": 2}, {}]
    assert seen[2]["metadata"] == {"rowCount": 1, "owner": "data", "day": 2}
    [changed] = [row["trigger"]["asset"] for row in site.executions(on_change)]
    assert changed["schemaChange"] == {"added": ["new"], "removed": ["old"], "retyped": ["id"]}
    assert changed["written"] == {"rowCount": 1, "day": 2}
    assert not any("written" in json.dumps(one) or "columns" in json.dumps(one) for one in site.lineage())


@pytest.mark.parametrize("together", [True, False])
def test_only_a_write_with_other_columns_is_a_change(site, together):
    reads = report(inputs=[{"id": "orders"}], schemas=[schema("orders", only="int")])
    quiet = [reads, written(a="int", b="text"), reads, report("orders"), written(b="TEXT", a=(None,))]
    quiet += [written(c="int") | {"state": "FAILED"}, written()]
    for batch in [[*quiet, written(a="date")]] if together else [[one] for one in (*quiet, written(a="date"))]:
        apply(site, *batch)

    assert changes(site) == [{"added": [], "removed": ["b"], "retyped": ["a"]}]
    assert columns(site, "orders") == {"a": "date"}


def test_a_reader_gives_columns_to_an_asset_that_has_none_and_a_deletion_ends_them(site):
    site.configure(openlineage=RULES)
    apply(site, event("COMPLETE", inputs=[dataset("orders", schema=fields(id="int"))]))
    assert columns(site, "orders") == {"id": "int"}

    apply(site, written(a="int"))
    site.call(assets.delete, "orders")
    apply(site, report("orders"))
    assert columns(site, "orders") == {}
    apply(site, written(b="int"))
    assert changes(site) == []


def test_an_unchanged_schema_is_stored_once_and_a_start_may_bring_it(site):
    site.configure(openlineage=RULES)
    nested = {
        "fields": [{"name": "id"}, {"name": "to", "type": "struct", "fields": [{"name": "city", "type": "text"}]}]
    }
    for number in range(5):
        output = dataset("orders", schema=nested, columnLineage=sources(id=["raw.b", "raw.a"][:: (-1) ** number]))
        apply(site, event("START", str(number), inputs=["raw"], outputs=[output]))
        apply(site, event("COMPLETE", str(number), at=1))

    assert columns(site, "orders") == {"id": None, "to": "struct", "to.city": "text"}
    assert len(site.sql("TABLE assetd.schemas")) == 1
    assert not any("city" in json.dumps(row["state"]) for row in site.sql("TABLE assetd.openlineage_runs"))


@pytest.mark.parametrize(
    ("schemas", "words"),
    [
        ("orders", "it must be a list"),
        ([{"asset": "orders"}], "schemas[0] is left out: columns: is required"),
        ([{"asset": "orders", "columns": [{"name": "a", "form": []}]}], "columns[0].form: unknown property"),
        ([{"asset": "orders", "columns": [{"name": "a"}, {"name": "a"}]}], "'a' is listed twice"),
        ([{"asset": "orders", "columns": [{"name": str(n)} for n in range(MOST_COLUMNS + 1)]}], "the limit is 5,000"),
        ([schema("nothing", a="int")], "there is no such asset"),
    ],
)
def test_a_wrong_schema_costs_no_write(site, schemas, words):
    [receipt] = apply(site, report("orders", schemas=schemas))
    assert words in receipt.warnings[0] and columns(site, "orders") == {}


@pytest.mark.parametrize(
    "facets",
    [
        {"schema": []},
        {"schema": {"fields": "id"}},
        {"schema": {"fields": [None]}},
        {"schema": {"fields": [{"type": "int"}]}},
        {"schema": {"fields": [{"name": "a", "type": {}}]}},
        {"schema": {"fields": [{"name": str(n)} for n in range(MOST_COLUMNS + 1)]}},
        {"columnLineage": {"fields": []}},
        {"columnLineage": {"fields": {"a": {"inputFields": [{"name": "raw", "field": "a"}]}}}},
    ],
)
def test_a_malformed_facet_is_passed_over_with_a_warning(site, facets):
    site.configure(openlineage=RULES)
    [receipt] = apply(site, event("COMPLETE", outputs=[dataset("orders", **facets)]))
    assert f"its {next(iter(facets))} facet is left out" in receipt.warnings[0]
    assert ("CREATED", "orders") in site.events() and site.sql("TABLE assetd.schemas") == []


def test_giving_a_schema_takes_the_right_to_write_the_asset(site):
    apply(site, report(table("secret", "other")))
    [receipt] = apply(site, feeds("secret", "mine", schemas=[schema("secret", a="int")]), actor=TEAM)
    assert (list(receipt.refused), columns(site, "secret")) == (["secret"], {})
    assert [one["id"] for one in site.lineage()[-1]["inputs"]] == ["secret"]


def test_tasks_declare_emit_and_find_columns(site):
    site.daemon()
    block = {"outputs": [table("declared")], "schemas": [schema("declared", day="{{ 'da' ~ 'te' }}")]}
    line = json.dumps({"assets": {"outputs": [table("emitted")], "schemas": [schema("emitted", a="int"), 5]}})
    create = 'CREATE SCHEMA s; CREATE TABLE s."Made" (id integer, total numeric(8,2));'
    create += "CREATE TABLE gone (a int); DROP TABLE gone"
    auto, database = {"enableAuto": True}, site.sql.value("SELECT current_database()")
    ended = site.play(
        log("declare", "x", assets=block),
        shell("emit", f"echo '::{line.replace('}}', '} }').replace('}}', '} }')}::'", assets=auto),
        task("duck", "jdbc.duckdb.Queries", sql=create, assets=auto),
        task("pg", "jdbc.postgresql.Queries", url=f"jdbc:{site.database}", sql=create, assets=auto),
    )

    assert ended.states == {"declare": "SUCCESS", "emit": "WARNING", "duck": "SUCCESS", "pg": "SUCCESS"}, ended
    assert (columns(site, "declared"), columns(site, "emitted")) == ({"day": "date"}, {"a": "int"})
    assert columns(site, "memory.Made") == {"id": "INTEGER", "total": "DECIMAL(8,2)"}
    assert columns(site, f"{database}.Made") == {"id": "integer", "total": "numeric(8,2)"}
    assert columns(site, "memory.gone") == columns(site, f"{database}.gone") == {}


@pytest.fixture
def shop(site):
    site.configure(openlineage=RULES)
    revenue = sources(total=["orders.amount"], day=["orders.placed"], _rows=["orders.status"])
    apply(
        site,
        feeds("raw", "orders", flowId="load", schemas=[schema("orders", amount=("int", "raw.cents"), note="text")]),
    )
    apply(site, event("COMPLETE", job="sum", inputs=["orders"], outputs=[dataset("revenue", columnLineage=revenue)]))
    apply(site, report("board", flowId="draw", schemas=[schema("board", kpi=("int", "revenue.TOTAL"))]))
    return site


def test_impact_follows_a_column_and_lists_what_is_unknown(shop):
    assert impact(shop, "raw", column="cents") == [
        (1, "orders", "amount"),
        (2, "revenue", "total"),
        (3, "board", "kpi"),
    ]
    assert impact(shop, "orders", column="placed") == [(1, "revenue", "day")]
    assert impact(shop, "orders", column="status") == [(1, "revenue", None), (2, "board", None)]
    assert impact(shop, "orders", column="note") == []

    apply(shop, feeds("orders", "export", flowId="dump"), feeds("export", "orders", flowId="restore"))
    assert impact(shop, "orders", column="note") == [(1, "export", None)]
    assert shop.json("asset", "impact", "orders") == [
        {"id": "export", "column": None, "depth": 1, "flows": ["acme.dump"]},
        {"id": "revenue", "column": None, "depth": 1, "flows": ["acme.sum"]},
        {"id": "board", "column": None, "depth": 2, "flows": ["acme.draw"]},
    ]


def test_impact_goes_upstream_too(shop):
    assert impact(shop, "board", column="kpi", upstream=True) == [
        (1, "revenue", "TOTAL"),
        (2, "orders", "amount"),
        (2, "orders", "status"),
        (3, "raw", None),
        (3, "raw", "cents"),
    ]
    assert impact(shop, "orders", column="note", upstream=True) == [(1, "raw", None)]


def test_a_mistyped_column_does_not_look_harmless(shop):
    with pytest.raises(NotFound, match=r"no column 'amuont'. Did you mean amount\?"):
        impact(shop, "orders", column="amuont")


def test_impact_ends_at_what_a_token_cannot_see(shop):
    apply(shop, report(table("secret", "other"), inputs=[{"id": "board"}]), feeds("secret", "beyond"))
    assert [one["id"] for one in shop.call(lineage.impact, "revenue", actor=TEAM)] == ["board"]


def traced(name, **sources):
    """A dataset whose columns each come from one `table.column`."""
    pairs = {column: source.split(".", 1) for column, source in sources.items()}
    given = {column: [{"namespace": WAREHOUSE, "name": one, "field": of}] for column, (one, of) in pairs.items()}
    return dataset(name, columnLineage={"fields": {column: {"inputFields": one} for column, one in given.items()}})


def test_a_nested_field_and_its_parent_reach_each_others_dependants(site):
    site.configure(openlineage=RULES)
    for name, source in (("all", "address"), ("city", "address.city"), ("zip", "address.zip")):
        apply(site, event("COMPLETE", name, job=name, inputs=["src"], outputs=[traced(name, c=f"src.{source}")]))
    assert impact(site, "src", column="address.city") == [(1, "all", "c"), (1, "city", "c")]
    assert len(impact(site, "src", column="Address")) == 3


def test_one_jobs_column_lineage_does_not_speak_for_another(site):
    def write(task_id, **given):
        apply(site, feeds("src", "t", taskId=task_id, schemas=[schema("t", **{"a": "int", "b": "int"} | given)]))

    write("insert", a=("int", "src.x"))
    write("update", b=("int", "src.y"))
    assert impact(site, "src", column="x") == [(1, "t", None)]
    write("insert", b=("int", "src.y"))
    assert (impact(site, "src", column="x"), impact(site, "src", column="y")) == ([], [(1, "t", "b")])


def test_a_columns_source_feeds_it_even_if_the_run_does_not_list_it(site):
    site.configure(openlineage=RULES)
    apply(site, report("dim"))
    apply(site, event("COMPLETE", inputs=["src"], outputs=[traced("t", a="src.x", b="dim.y")]))
    assert impact(site, "dim", column="y") == [(1, "t", "b")]


def test_a_dataset_event_does_not_hide_the_change_that_the_next_write_makes(site):
    narrow = dataset("t", schema=fields(a="int"))
    apply(site, event("COMPLETE", "1", outputs=[dataset("t", schema=fields(a="int", b="int"))]))
    apply(site, {"eventTime": "2026-03-01T06:00:01Z", "producer": "https://example.com/tool", "dataset": narrow})
    assert changes(site) == []
    apply(site, event("COMPLETE", "2", at=2, outputs=[narrow]))
    assert changes(site) == [{"added": [], "removed": ["b"], "retyped": []}]


def test_columns_are_compared_under_a_name_that_the_same_batch_brings(site):
    apply(site, event("COMPLETE", "1", outputs=[dataset("t", "hive://metastore", schema=fields(a="int", b="int"))]))
    apply(
        site,
        event("COMPLETE", "2", outputs=[dataset("t", "s3://lake", symlinks=table_link("t"))]),
        event("COMPLETE", "3", outputs=[dataset("t", "s3a://lake", schema=fields(a="int"))]),
    )
    assert changes(site) == [{"added": [], "removed": ["b"], "retyped": []}]


def test_a_merge_keeps_the_only_columns_that_are_known(site):
    apply(site, report("a", "b"), feeds("b", "c", schemas=[schema("b", x="int")]))
    site.call(lineage.merge, "a", "b")
    assert columns(site, "b") == {"x": "int"}
