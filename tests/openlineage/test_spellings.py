"""One dataset under several spellings and symlinks."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from assetd.app import lineage
from assetd.model.names import Dataset
from assetd.openlineage.datasets import locate
from support.api import WAREHOUSE, dataset, event
from support.intake import RULES, forget_intake, receive, receive_with_warnings
from support.lineage import TEAM, apply, hops, ids, recorded, shown, table_link, warnings
from support.site import report, table

HIVE = "hive://metastore:9083"


def writes(run, *outputs, **more):
    return event("COMPLETE", run, job=run, outputs=outputs, **more)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("S3A://Lake/", "//raw//orders/"), ("s3://lake", "raw/orders")),
        (("s3n://lake", "a"), ("s3://lake", "a")),
        (("postgresql://WH", "a.b"), ("postgres://wh:5432", "a.b")),
        (("mysql://[::1]", "a"), ("mysql://[::1]:3306", "a")),
        (("kafka://broker", "t"), ("kafka://broker:9092", "t")),
        (("abfss://box@Store.dfs.core.windows.net", "/a"), ("abfss://box@store.dfs.core.windows.net", "a")),
        (("snowflake://Org-Account", 'db.main."Orders"'), ("snowflake://org-account", 'DB.MAIN."Orders"')),
        (("file://", "/tmp/a/"), ("file", "tmp/a")),
        (("BigQuery", "p.d.t"), ("bigquery", "p.d.t")),
    ],
)
def test_spellings_of_one_dataset_share_a_canonical_one(one, other):
    assert Dataset(*one).canonical() == Dataset(*other).canonical() == other


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("s3://lake", "Orders"), ("s3://lake", "orders")),
        (("kafka://broker", "Orders"), ("kafka://broker", "orders")),
        (("postgres://wh", "a.Orders"), ("postgres://wh", "a.orders")),
        (("postgres://wh:5433", "a"), ("postgres://wh", "a")),
        (("postgres://wh", "a/b"), ("postgres://wh", "a//b")),
        (("snowflake://a", '"orders"'), ("snowflake://a", "orders")),
        (("duckdb://Shop.db", "a"), ("duckdb://shop.db", "a")),
        (("Prod", "a"), ("prod", "a")),
        (("gs://lake", "a"), ("s3://lake", "a")),
    ],
)
def test_nothing_else_is_folded(one, other):
    assert Dataset(*one).key != Dataset(*other).key


@pytest.mark.parametrize(
    "named",
    [("s3://lake", "raw/orders"), ("bigquery", "p.d.t"), ("duckdb:///data/shop.db", "shop.main.a"), ("file", "/a/b")],
)
def test_a_dataset_is_read_back_as_it_is_shown(named):
    assert Dataset.parse(str(Dataset(*named))).key == Dataset(*named).key


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("name", "count"), [("one-table-two-names", 2), ("one-path-four-spellings", 4)])
def test_one_asset_gets_every_write_and_its_id_from_the_first(site, name, count, order):
    events = recorded(name)[::order]
    first = events[0]["outputs"][0]
    asset_id = locate(first["namespace"], first["name"], [])[0]

    assert receive(site, *events) == [f"CREATED {asset_id}", *[f"UPDATED {asset_id}"] * (count - 1)]
    assert receive(site, *events) == []
    metadata = site.asset(asset_id)["metadata"]
    assert (metadata["openlineage_namespace"], metadata["openlineage_name"]) == (first["namespace"], first["name"])


def test_the_id_that_a_rule_gives_a_symlink_is_an_alias_or_the_asset_itself(site):
    site.configure(openlineage={"datasets": [{"match": "hive://*", "idPrefix": ""}]})
    apply(site, report("shop.known"))
    receive(
        site,
        *(writes(name, dataset(name, "s3://lake", symlinks=table_link(f"shop.{name}"))) for name in ("known", "new")),
    )

    assert site.events().count(("UPDATED", "shop.known")) == 1
    assert shown(site, "shop.new")["names"] == ["shop.new", "s3://lake/new", f"{HIVE}/shop.new"]


def test_the_topics_of_one_flink_source_stay_apart(site):
    topics = {"identifiers": [{"namespace": "kafka://b:9092", "name": name, "type": "TABLE"} for name in "ab"]}
    receive(site, *(writes(name, dataset(name, "kafka://b:9092", symlinks=topics)) for name in "ab"))
    assert (len(ids(site)), warnings(site)) == (2, [])


def test_two_assets_that_turn_out_to_share_a_name_stay_two_until_a_person_merges_them(site):
    path, name = dataset("/orders", "s3://lake"), dataset("shop.orders", HIVE)
    [by_path, by_name] = [one.split()[1] for one in receive(site, writes("1", path), writes("2", name))]

    linked = path | {"facets": {"symlinks": table_link("shop.orders")}}
    assert receive(site, writes("3", linked), writes("4", name)) == [f"UPDATED {by_path}", f"UPDATED {by_name}"]

    told = site.cli("status").stdout
    assert f"share the name {HIVE}/shop.orders" in told
    site.cli(*told.split("`")[1].split()[1:])
    assert receive(site, writes("5", path), writes("6", name)) == [f"UPDATED {by_name}"] * 2
    assert warnings(site) == []


def test_a_run_that_is_open_during_a_rename_writes_the_renamed_asset(site):
    [created] = receive(site, writes("1", "orders"))
    receive(site, event("START", "2", outputs=["orders"]))
    site.call(lineage.rename, created.split()[1], "sales")
    assert receive(site, event("COMPLETE", "2", at=1)) == ["UPDATED sales"]
    assert created.split()[1] in shown(site, "sales")["names"]


def test_a_parent_and_its_child_that_name_one_table_differently_write_it_once(site):
    child = event(
        "COMPLETE", "child", at=1, parent="up", outputs=[dataset("/t", "s3://lake", symlinks=table_link("t"))]
    )
    parent = event("COMPLETE", "up", at=2, job="app", outputs=[dataset("t", HIVE)])
    for events in ([child, parent], [parent, child]):
        forget_intake(site)
        assert len(receive(site, *events)) == 1


def test_a_table_that_is_renamed_in_place_is_not_deleted(site):
    receive(site, writes("1", dataset("/t", "s3://lake", symlinks=table_link("old"))))
    renamed = {"lifecycleStateChange": "RENAME", "previousIdentifier": {"namespace": HIVE, "name": "old"}}
    moved = dataset("/t", "s3://lake", symlinks=table_link("new"), lifecycleStateChange=renamed)
    assert [one.split()[0] for one in receive(site, writes("2", moved))] == ["UPDATED"]


def test_a_name_outside_the_tokens_namespaces_is_refused_and_the_write_counts(site):
    rules = [{"match": "hive://*", "namespace": "other", "idPrefix": ""}, {"match": "s3://*", "namespace": "acme"}]
    site.configure(openlineage={"datasets": rules})
    apply(site, report(table("secret", "other")))
    before = site.asset("secret")

    for name in ("secret", "unclaimed"):
        [receipt] = apply(site, writes(name, dataset(name, "s3://lake", symlinks=table_link(name))), actor=TEAM)
        assert list(receipt.refused) == [f"{HIVE}/{name}"]
        assert shown(site, f"s3://lake/{name}")["names"] == [f"s3://lake/{name}"]
    assert site.asset("secret") == before

    # Another spelling is no way round a rule, and a plain read needs no right.
    apply(site, writes("own", dataset("secret", HIVE), namespace="other"))
    assert apply(site, writes("dodge", dataset("secret", "HIVE://metastore")), actor=TEAM)[0].refused
    assert not apply(site, writes("read", dataset("x", "s3://lake"), inputs=[dataset("secret", HIVE)]), actor=TEAM)[
        0
    ].refused
    assert ("secret", shown(site, "s3://lake/x")["id"]) in hops(site, "secret")


@pytest.mark.parametrize(
    "symlinks", [5, {"identifiers": "t"}, {"identifiers": [{"type": "TABLE"}]}, table_link("x" * 3000)]
)
def test_a_malformed_symlink_costs_no_write(site, symlinks):
    caused, told = receive_with_warnings(site, writes("1", dataset("/t", "s3://lake", symlinks=symlinks)))
    assert len(caused) == len(told) == 1 and "symlink" in told[0]


def spelling(number, as_path, scheme, slash, linked):
    """One of four tables, which differ in no more than they must."""
    bucket, name = [("lake", "t"), ("lake", "T"), ("lake", "t/t"), ("pond", "t")][number]
    if not as_path:
        return dataset(f"{bucket}.{name}", ["hive://meta", "HIVE://Meta:9083"][linked])
    link = {"symlinks": table_link(f"{bucket}.{name}", "hive://meta")} if linked else {}
    return dataset(slash + name.replace("/", slash or "/") + slash, f"{scheme}://{bucket}", **link)


SIGHTINGS = st.tuples(
    st.integers(0, 3),
    st.booleans(),
    st.sampled_from(["s3", "s3a", "S3N"]),
    st.sampled_from(["", "/", "//"]),
    st.booleans(),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(SIGHTINGS, st.none() | SIGHTINGS), min_size=1, max_size=10), st.booleans())
def test_no_order_of_spellings_and_symlinks_loses_a_write_or_joins_two_tables(site, runs, singly):
    forget_intake(site)
    events = [
        writes(str(n), spelling(*written), inputs=[spelling(*read)] if read else [])
        for n, (written, read) in enumerate(runs)
    ]
    receive(site, *events, singly=singly)

    lineage_events = site.lineage()
    assert [len(one["outputs"]) for one in lineage_events] == [1] * len(runs)
    table_of, assets_of = {}, {}
    for (written, read), one in zip(runs, lineage_events, strict=True):
        for sighting, [asset] in [(written, one["outputs"]), *([(read, one["inputs"])] if read else [])]:
            assert table_of.setdefault(asset["id"], sighting[0]) == sighting[0]
            assets_of.setdefault(sighting[:2], set()).add(asset["id"])
    assert all(len(found) == 1 for found in assets_of.values())  # All spellings of a path, or of a name, are one.
    caused = Counter(id for kind, id in site.events() if kind != "USED")
    assert caused >= Counter(one["outputs"][0]["id"] for one in lineage_events)

    # A table whose symlink was seen is one asset, or else `status` names the two.
    told = {frozenset(one[1:]) for one in warnings(site)}
    for number, as_path, _, _, linked in (sighting for pair in runs for sighting in pair if sighting):
        found = assets_of.get((number, True), set()) | assets_of.get((number, False), set())
        assert not (as_path and linked) or len(found) == 1 or found in told


def renamed_from(namespace, name):
    return {"lifecycleStateChange": "RENAME", "previousIdentifier": {"namespace": namespace, "name": name}}


DROP = {"lifecycleStateChange": "DROP"}


@pytest.mark.parametrize("rules", [RULES, {}], ids=["readable", "hashed"])
def test_dropping_the_old_table_after_a_merge_leaves_the_asset(site, rules):
    site.configure(openlineage=rules)
    apply(site, writes("1", "orders"), writes("2", "sales"))
    site.call(lineage.merge, f"{WAREHOUSE}/orders", f"{WAREHOUSE}/sales")
    [merged] = ids(site)

    [receipt] = apply(site, writes("3", "orders", sql={"query": "DROP TABLE orders"}))
    assert ids(site) == [merged] and "its asset stays" in receipt.warnings[0]
    apply(site, writes("4", dataset("sales", lifecycleStateChange=DROP)))
    assert ids(site) == []


def test_dropping_a_table_by_its_name_deletes_the_asset_of_its_path(site):
    apply(site, writes("1", dataset("t", "s3://lake", symlinks=table_link("t"))))
    apply(site, writes("2", dataset("t", HIVE, lifecycleStateChange=DROP)))
    assert ids(site) == []


@pytest.mark.parametrize("together", [False, True])
def test_a_name_that_a_table_has_left_is_free_for_another(site, together):
    moved = renamed_from(HIVE, "t")
    swap = [
        writes("1", dataset("v1", "s3://lake", symlinks=table_link("t"))),
        writes("2", dataset("v1", "s3://lake", symlinks=table_link("old"), lifecycleStateChange=moved)),
        writes("3", dataset("v2", "s3://lake", symlinks=table_link("t"))),
        writes("4", dataset("v1", "s3://lake", symlinks=table_link("old"), lifecycleStateChange=DROP)),
    ]
    for batch in [swap] if together else zip(swap):
        apply(site, *batch)
    assert [shown(site, one)["names"] for one in ids(site)] == [["s3://lake/v2", f"{HIVE}/t"]]


def test_a_rename_finds_the_old_table_in_any_spelling(site):
    apply(site, writes("1", dataset("old", "postgres://wh:5432")))
    apply(site, writes("2", dataset("new", "postgres://wh", lifecycleStateChange=renamed_from("postgres://wh", "old"))))
    assert [site.asset(one)["metadata"]["name"] for one in ids(site)] == ["new"]


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_the_rule_of_the_canonical_spelling_places_a_new_asset(site, side):
    site.configure(openlineage={"datasets": [{"match": "s3://vault", "namespace": "other"}]})
    apply(site, event("COMPLETE", **{side: [dataset("keys", "s3a://vault")]}))
    assert shown(site, "s3://vault/keys")["namespace"] == "other"


def test_another_spelling_gives_no_way_into_a_ruled_namespace(site):
    site.configure(openlineage={"datasets": [{"match": "postgres://wh:5432", "namespace": "other"}]})
    linked = dataset("mine", "s3://lake", symlinks=table_link("theirs", "postgres://wh"))
    [receipt] = apply(site, writes("1", linked, dataset("new", "postgres://wh")), actor=TEAM)
    assert len(receipt.refused) == 2
    assert [shown(site, one)["names"] for one in ids(site)] == [["s3://lake/mine"]]
