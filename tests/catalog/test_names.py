"""Aliases, renames and merges."""

from datetime import timedelta

import pytest

from assetd.app import assets, events, lineage
from assetd.catalog import names as catalog_names
from assetd.model.errors import BadInput, Exists, Forbidden, Locked, NotFound, TooLarge
from assetd.service.retention import Retention
from support.api import ASSETS, WAREHOUSE, dataset, event, listen
from support.lineage import TEAM, apply, hops, ids, impact, schema, shown
from support.postgres import run
from support.site import OPERATOR, feeds, log, on_events, report, table, task
from support.waiting import wait_for


def everything(site):
    tables = ("assets", "names", "links", "asset_events", "schemas")
    return [sorted(map(repr, site.sql(f"TABLE assetd.{name}"))) for name in tables]


def test_an_alias_works_in_reports_and_commands_and_events_carry_the_id(site):
    apply(site, report("orders"))
    assert site.cli("asset", "alias", "orders", "sales").stdout == "sales now means orders.\n"

    apply(site, report(table("sales", rows=1), table("orders", bytes=2)), feeds("sales", "mart"))
    site.cli("asset", "set", "sales", "-m", "tier=gold")

    assert ids(site) == ["mart", "orders"]
    assert [kind for kind, id in site.events() if id == "orders" and kind != "USED"] == ["CREATED", *["UPDATED"] * 2]
    [found] = site.json("asset", "show", "sales")
    assert (found["id"], found["names"]) == ("orders", ["sales"])
    assert found["metadata"] == {"rows": 1, "bytes": 2, "tier": "gold"}
    assert hops(site, "sales") == {("orders", "mart")}
    assert len(site.call(assets.usages, "sales")) == 3
    assert {one["asset"]["id"] for one in site.call(events.after, 0, asset="sales")} == {"orders"}

    site.cli("asset", "alias", "orders", "sales", "--remove")
    apply(site, report("sales"))
    assert ids(site) == ["mart", "orders", "sales"]


def test_an_alias_works_in_routes(site):
    apply(site, feeds("raw", "orders", schemas=[schema("orders", id="int")]))
    api = listen(site)
    assert api.post(f"{ASSETS}/orders/rename", {"to": "sales"}) == {"id": "sales", "formerId": "orders"}

    read = api.get(f"{ASSETS}/orders")
    written = api("PUT", f"{ASSETS}/orders", read | {"description": "sent back"}).json
    assert (written["id"], written["description"], written["metadata"]) == ("sales", "sent back", {})
    assert [one["id"] for one in api.get(f"{ASSETS}/search?filters[id][EQUALS]=orders")["results"]] == ["sales"]
    assert api.get(f"{ASSETS}/usages/search?filters[assetId][EQUALS]=orders")["total"] == 1
    assert api.get(f"{ASSETS}/orders/impact?upstream=true") == [
        {"id": "raw", "column": None, "depth": 1, "flows": ["acme.outside"]}
    ]
    assert b"raw" in api("GET", "/assets/orders").body
    api.post(ASSETS, table("orders"), status=409)
    api.post(f"{ASSETS}/orders/lock")
    assert shown(site, "sales")["lock"]


def test_a_dataset_can_be_given_to_an_asset_in_any_spelling(site):
    apply(site, report({"id": "orders", "type": "mine", "namespace": "acme"}))
    site.call(lineage.alias, "orders", "postgresql://Warehouse/shop.orders")

    apply(site, event("COMPLETE", outputs=["shop.orders"]))

    assert site.events()[-2:] == [("UPDATED", "orders"), ("USED", "orders")]
    assert shown(site, f"{WAREHOUSE}/shop.orders")["type"] == "mine"
    site.call(lineage.alias, "orders", f"{WAREHOUSE}/shop.orders", remove=True)
    assert shown(site, "orders")["names"] == []


def test_history_edges_columns_and_the_lock_follow_a_rename(site):
    mart = schema("mart", total=("int", "orders.amount"))
    apply(
        site, feeds("raw", "orders", schemas=[schema("orders", amount="int")]), feeds("orders", "mart", schemas=[mart])
    )
    site.call(assets.lock, "orders", ttl=timedelta(hours=1), actor=OPERATOR._replace(owner="user:other"))
    before = site.call(events.after, 0, asset="orders")

    site.cli("asset", "rename", "orders", "sales")

    found = shown(site, "sales")
    assert (found["names"], found["lock"]["owner"]) == (["orders"], "user:other")
    assert found["columns"] == [{"name": "amount", "type": "int"}]
    assert site.call(events.after, 0, asset="sales") == before
    assert hops(site, "sales") == {("raw", "sales"), ("sales", "mart")}
    assert impact(site, "sales", column="amount") == [(1, "mart", "total")]
    assert list(apply(site, report("orders"))[0].refused) == ["orders"]

    site.call(lineage.rename, "sales", "orders")
    assert (shown(site, "sales")["id"], shown(site, "orders")["names"]) == ("orders", ["sales"])


def test_unread_events_and_waiting_groups_follow_a_rename(site):
    by_old = site.flow("by_old", triggers=[on_events(assetId="orders")])
    by_new = site.flow("by_new", triggers=[on_events(assetId="sales")])
    joined = site.flow("joined", triggers=[on_events(allOf=["orders", "payments"])])
    site.report(report("orders"))
    site.cli("catch-up")
    site.report(report("orders"))

    site.cli("asset", "rename", "orders", "sales")
    site.report(report("payments"))
    site.cli("catch-up")

    def assets_of(flow):
        return [[one["id"] for one in row["trigger"]["assets"]] for row in site.executions(flow)]

    assert assets_of(by_old) == [["orders"], ["sales"]]
    assert assets_of(by_new) == [["sales"]]
    assert assets_of(joined) == [["sales", "payments"]]
    assert [one["fate"] for one in site.json("explain", by_old, "orders") if one["event"] != "USED"] == ["STARTED"] * 2


def test_a_running_daemon_follows_a_new_alias_in_triggers_and_tasks(site):
    apply(site, report("orders"))
    site.call(lineage.alias, "orders", "stale_name")
    on_alias = site.flow("on_alias", triggers=[on_events(events=["UPDATED", "DELETED"], assetId="sales")])
    fresh = task("fresh", "kestra.ee.assets.FreshnessTrigger", assetId="stale_name", maxStaleness="PT0.001S")
    checked = site.flow("checked", triggers=[fresh])
    writer = site.flow(
        "writer",
        log("write", "x", assets={"outputs": [{"id": "sales"}]}),
        task("drop", "kestra.ee.assets.Delete", assetId="sales"),
    )
    site.daemon()
    assert site.ended(checked)[0]["trigger"]["assets"][0]["id"] == "orders"

    site.call(lineage.alias, "orders", "sales")
    assert site.end(site.start(writer)).state == "SUCCESS"

    seen = [(row["trigger"]["asset"]["id"], row["trigger"]["asset"]["event"]) for row in site.ended(on_alias, 2)]
    assert seen == [("orders", "UPDATED"), ("orders", "DELETED")]


def test_a_merge_joins_history_edges_and_names(site):
    apply(site, feeds("a", "old", flowId="one"), feeds("old", "x", flowId="two"), feeds("b", "new", flowId="three"))
    apply(site, report(table("old", kept=1, both="old"), table("new", both="new"), schemas=[schema("old", id="int")]))
    site.call(lineage.alias, "old", "older")
    head = site.sql.value("SELECT event FROM assetd.head")

    site.cli("asset", "merge", "old", "new")

    found = shown(site, "older")
    assert (found["id"], found["names"], found["metadata"]) == ("new", ["older", "old"], {"kept": 1, "both": "new"})
    assert found["columns"] == [{"name": "id", "type": "int"}]
    assert hops(site, "new") == {("a", "new"), ("b", "new"), ("new", "x")}
    assert len(site.call(assets.usages, "new")) == 5
    assert "old" not in ids(site) and site.sql.value("SELECT event FROM assetd.head") == head


@pytest.mark.parametrize(
    ("action", "arguments", "error", "words"),
    [
        (lineage.alias, ("b", "a2"), Exists, "a2 is a name of the asset a. If the two are one"),
        (lineage.alias, ("b", "a"), Exists, "a is another asset"),
        (lineage.alias, ("a2", "a"), BadInput, "that would be a cycle"),
        (lineage.alias, ("a", "a"), BadInput, "own id"),
        (lineage.alias, ("a", "not an id"), BadInput, "or a dataset as NAMESPACE/NAME"),
        (lineage.alias, ("a", "s3://lake"), BadInput, "is no dataset"),
        (lineage.alias, ("nothing", "x"), NotFound, "there is no asset nothing"),
        (lineage.alias, ("a", "secret2"), Exists, "^secret2 belongs to another asset$"),
        (lineage.alias, ("secret2", "mine"), NotFound, "there is no asset secret2"),
        (lineage.alias, ("a", "s3://vault/keys"), Forbidden, "may not change assets of that namespace"),
        (lineage.rename, ("b", "a"), Exists, "assetd asset merge b a"),
        (lineage.rename, ("b", "a2"), Exists, "belongs to another asset"),
        (lineage.rename, ("a2", "a"), BadInput, "id already"),
        (lineage.merge, ("a", "a2"), BadInput, "the same asset"),
        (lineage.merge, ("a", "locked"), Locked, "Unlock it first"),
        (lineage.merge, ("locked", "a"), Locked, "Unlock it first"),
        (lineage.merge, ("a", "secret"), NotFound, "there is no asset secret"),
    ],
)
def test_a_wrong_name_is_refused_and_changes_nothing(site, action, arguments, error, words):
    site.configure(openlineage={"datasets": [{"match": "s3://vault", "namespace": "other"}]})
    apply(site, report("a", "b", "locked", table("secret", "other")))
    site.call(lineage.alias, "a", "a2")
    site.call(lineage.alias, "secret", "secret2")
    site.call(assets.lock, "locked", ttl=timedelta(hours=1), actor=TEAM)
    before = everything(site)

    with pytest.raises(error, match=words):
        site.call(action, *arguments, actor=TEAM)
    assert everything(site) == before


def test_an_alias_reaches_no_asset_that_the_id_would_not(site):
    apply(site, report(table("secret", "other")))
    site.call(lineage.alias, "secret", "nickname")

    [receipt] = apply(site, report("nickname"), actor=TEAM)

    assert list(receipt.refused) == ["nickname"] and "secret" not in str(receipt.refused["nickname"])
    assert site.call(assets.resolve, "nickname", actor=TEAM) == "nickname"
    with pytest.raises(NotFound):
        shown(site, "nickname", actor=TEAM)


def test_an_asset_has_a_limited_number_of_names(site, monkeypatch):
    monkeypatch.setattr(catalog_names, "MOST_NAMES", 2)
    apply(site, report("orders"))
    for name in ("one", "two", "two"):
        site.call(lineage.alias, "orders", name)
    with pytest.raises(TooLarge, match="which is the limit"):
        site.call(lineage.alias, "orders", "three")


def test_names_outlive_a_deletion_until_retention_or_another_asset_takes_them(site):
    site.configure(retention={"events": "PT0.001S"})
    apply(site, report("orders", "other"))
    for name in ("one", "two"):
        site.call(lineage.alias, "orders", name)
    site.call(assets.delete, "orders")
    apply(site, report("one"))
    run(Retention(site.runtime).sweep())
    assert (shown(site, "one")["id"], shown(site, "one")["names"]) == ("orders", ["one", "two"])

    site.call(assets.delete, "orders")
    site.call(lineage.alias, "other", "two")
    wait_for(lambda: run(Retention(site.runtime).sweep()) and len(site.sql("TABLE assetd.names")) == 1)
    apply(site, report("one", "two"))
    assert ids(site) == ["one", "other"]


@pytest.mark.parametrize("way", ["report", "old name", "alias", "rename"])
def test_a_token_that_takes_a_foreign_deleted_id_gets_none_of_its_names(site, way):
    site.configure(openlineage={"datasets": [{"match": "s3://vault", "namespace": "other"}]})
    apply(site, report(table("secret", "other")))
    for name in ("s3://vault/keys", "hidden"):
        site.call(lineage.alias, "secret", name)
    site.call(assets.delete, "secret")

    apply(site, report({"report": "secret", "old name": "hidden"}.get(way, "mine")), actor=TEAM)
    if way in ("alias", "rename"):
        site.call(getattr(lineage, way), "mine", "secret", actor=TEAM)
    apply(site, event("COMPLETE", namespace="other", outputs=[dataset("keys", "s3://vault")]))

    assert shown(site, "secret", actor=TEAM)["names"] == {"alias": ["secret"], "rename": ["mine"]}.get(way, [])
    assert shown(site, "s3://vault/keys")["namespace"] == "other"


def test_the_id_of_a_deleted_asset_brings_its_names_along(site):
    apply(site, report("orders", "sales"))
    site.call(lineage.alias, "orders", "older")
    site.call(assets.delete, "orders")
    site.call(lineage.alias, "sales", "orders")
    apply(site, report("older"))
    assert ids(site) == ["sales"]


def test_usages_do_not_give_away_the_id_of_an_asset_that_has_moved_out_of_sight(site):
    apply(site, report("mine"), report(table("mine", "other"), namespace="other"))
    site.call(lineage.rename, "mine", "secret")
    assert [one["assetId"] for one in site.call(assets.usages, "mine", actor=TEAM)] == ["mine"]


def test_a_merge_into_a_global_asset_keeps_the_namespace(site):
    apply(site, report(table("private", "other"), table("open", None)))
    site.call(lineage.merge, "private", "open")
    assert site.asset("open")["namespace"] == "other"
