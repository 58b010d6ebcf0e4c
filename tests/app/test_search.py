"""Searching assets by words, before they are indexed and after."""

import random

import pytest

from assetd.app import assets, lineage
from assetd.catalog import search
from assetd.model.actors import Actor
from assetd.model.assets import Declaration
from assetd.storage import search as stored
from support.api import dataset, event
from support.lineage import TEAM, apply, table_link
from support.postgres import Sql, run
from support.site import report, table

DESCRIBED = {
    "shop.raw_orders": "One row for each order",
    "shop.refunds": "It's 100% of C:\\money & more | (or) :* less",
    "russian": "ЗАКАЗЫ клиентов",
    "chinese": "每日订单汇总表",
    "arabic": "طَلَبات العملاء",
    "accents": "Café STRASSE İstanbul ΟΔΟΣ ＡＢＣ 📦",  # noqa: RUF001
    "long": " ".join(f"w{number}" for number in range(2000)) + " needle",
}
FOUND = {
    "ord": ["dataset", "shop.raw_orders"],
    "ORDERS raw": ["shop.raw_orders"],
    "  each   shop. ": ["shop.raw_orders"],
    "orders refunds": [],
    "ds": ["shop.refunds"],
    "%": ["shop.refunds"],
    "raw%orders": [],
    "r_w": [],
    "it's c:\\money & | (or) :*": ["shop.refunds"],
    "\\": ["shop.refunds"],
    "заказ КЛИЕНТ": ["russian"],
    "订单": ["chinese"],
    "表": ["chinese"],
    "订单汇总": ["chinese"],
    "订汇": [],
    "طلبات": ["arabic"],
    "cafe straße istanbul οδος abc 📦": ["accents"],
    "needle w1999": ["long"],
    "postgres://db:5432/shop.public.orders": ["dataset"],
    "postgresql://DB/shop.public.orders": ["dataset"],
    "db:5432 public": ["dataset"],
    "lake/выгрузка/2026": ["file"],
    "sales_feed": ["shop.raw_orders"],
    "s3://": ["file"],
    "a\0b": [],
}


def found(site, words="", **options):
    return [one["id"] for one in site.call(assets.search, words=words, **options)]


def index(site):
    while run(stored.has_unindexed(site.db)):
        run(search.index_some(site.db))


def put(site, id, **fields):
    site.call(assets.put, Declaration.model_validate({"id": id, "type": "Table", **fields}))


def test_words_are_found_in_any_order_case_and_script_whether_or_not_they_are_indexed(site):
    apply(site, report(*(table(id) | {"description": text} for id, text in DESCRIBED.items())))
    outputs = [dataset("shop.public.orders", "postgres://db:5432"), dataset("/Выгрузка/2026", "s3://lake/")]
    apply(site, event("COMPLETE", outputs=outputs))
    site.call(lineage.alias, "shop.raw_orders", "Sales_Feed")
    short = {found(site, "postgres:")[0]: "dataset", found(site, "s3:")[0]: "file"}

    for _ in ("not indexed", "indexed"):
        assert {words: [short.get(id, id) for id in found(site, words)] for words in FOUND} == FOUND
        index(site)


def test_a_search_follows_each_change_at_once(site):
    put(site, "a", description="first")
    changes = [
        (lambda: put(site, "a", description="second"), "first", "second", "a"),
        (lambda: put(site, "a", displayName="Third"), "nothing", "third", "a"),
        (lambda: site.call(lineage.alias, "a", "fourth"), "nothing", "fourth", "a"),
        (lambda: site.call(lineage.alias, "a", "fourth", remove=True), "fourth", "third", "a"),
        (lambda: site.call(lineage.rename, "a", "fifth"), "nothing", "fifth second", "fifth"),
        (lambda: (put(site, "b"), site.call(lineage.merge, "fifth", "b")), "nothing", "fift", "b"),
    ]
    for change, gone, words, id in changes:
        index(site)
        change()
        for _ in ("not indexed", "indexed"):
            assert (found(site, gone), found(site, words)) == ([], [id])
            index(site)

    site.call(assets.delete, "b")
    assert found(site, "fift") == []
    index(site)
    assert site.sql("TABLE assetd.search_texts") == []


def test_a_write_that_changes_no_searched_text_leaves_nothing_to_index(site):
    apply(site, report(table("a", rows=1) | {"description": '"metadata":'}))
    index(site)
    apply(site, report(table("a", rows=2)))
    assert site.sql("TABLE assetd.unindexed") == []
    apply(site, report(table("a") | {"description": '"metadata": more'}))
    assert found(site, "more") == ["a"]


def test_a_dataset_that_is_written_again_leaves_nothing_to_index(site):
    def write(run):
        orders = dataset("/orders", "s3a://lake", symlinks=table_link("shop.orders"))
        apply(site, event("COMPLETE", run, inputs=["source"], outputs=[orders]))

    write("first")
    index(site)
    write("second")
    assert site.sql("TABLE assetd.unindexed") == []


def test_a_change_that_commits_after_the_indexer_has_read_its_asset_is_indexed_again(site):
    put(site, "a", description="old")
    with Sql(site.database) as writer:
        writer.script("BEGIN; UPDATE assetd.assets SET body = replace(body::text, 'old', 'new')::json")
        index(site)
        writer.script("COMMIT")
    assert found(site, "new") == ["a"]


@pytest.mark.parametrize("in_order", [True, False])
def test_every_match_comes_once_and_in_order_while_the_index_is_cut_into_ranges(site, monkeypatch, in_order):
    monkeypatch.setattr(stored, "LARGEST_RANGE", 40)
    monkeypatch.setattr(search, "_INDEXED_AT_ONCE", 15)
    namespaces = ("acme", "acme.sales", "acme-not", None)
    every = {f"t{number:03}": namespaces[number % 4] for number in range(400)}
    ids = list(every) if in_order else random.Random(0).sample(list(every), len(every))
    for start in range(0, 400, 80):
        index(site)
        apply(site, report(*(table(id, every[id]) for id in ids[start : start + 80])))

    for _ in ("partly indexed", "indexed"):
        assert found(site, "t") == list(every)
        assert found(site, "7", after="t170") == [id for id in every if "7" in id and id > "t170"]
        assert found(site, actor=TEAM) == [id for id in every if every[id] != "acme-not"]
        assert found(site, "t", namespace="acme", actor=TEAM) == [id for id in every if every[id] in namespaces[:2]]
        assert found(site, "t002", actor=TEAM) == []
        assert found(site, actor=Actor(scope=("other",))) == [id for id in every if not every[id]]
        index(site)
    assert site.sql.value("SELECT max(count) FROM (SELECT count(*) FROM assetd.search_texts GROUP BY range) r") <= 55

    site.sql("DELETE FROM assetd.assets WHERE id < 't300'")
    put(site, "t400")
    index(site)
    assert site.sql.value("SELECT count(*) FROM assetd.search_ranges") <= 7
    put(site, "t150")
    index(site)
    assert found(site, "50") == ["t150", "t350"]


def test_large_assets_are_all_found(site):
    for number in range(5):
        put(site, f"large{number}", metadata={"text": "x" * 900_000})
    for _ in ("not indexed", "indexed"):
        assert found(site, "large") == [f"large{number}" for number in range(5)]
        index(site)
