"""What SQL and the index of tags find is exactly what the filters of triggers pass, and they read little for it."""

import random
from typing import get_args

import pytest

from assetd.app import assets, lineage
from assetd.catalog import search
from assetd.catalog.usages import newest_first
from assetd.model.actors import Actor
from assetd.model.filters import AssetSearch, Comparison, Condition
from assetd.model.problems import validate
from assetd.service.retention import Retention
from assetd.storage import assets as stored_assets
from assetd.storage import events, tags
from assetd.storage import search as stored
from support.lineage import apply
from support.postgres import run
from support.site import on_events, report, table
from support.storage import age_history, watch_statements
from support.triggers import drain, load_triggers

NUMBERS = [0, 5, -5, 10, 2**64 - 1, 5.0, 0.1, -0.0, 1e16, 1e-7, 1e300]
TEXTS = ["", "5", "05", "+5", "5.0", "5\n", "1e16", "1e+16", "1e9999", "1e99999", "\N{ARABIC-INDIC DIGIT SEVEN}"]
TEXTS += ["9" * 150, "true", "null", "a", "ab", "A", "é", "z📦", "a b", "it's \\ :* & |", "[5]", "{}", "["]
TEXTS += ["x" * 300, "x" * 300 + "y", "2026-01-01"]
STORED = [*NUMBERS, *TEXTS, True, False, None, [], {}, [5], ["a", True], [5.0, None], [[5], "a"], {"b": 5}]
WANTED = [*(one for one in STORED if one is not None), "a\0", "x" * 100_000]
KEYS = ["a", "b", "a.b", "0", "it's"]
FIELDS = [*KEYS, "a.0", "a.b.a", "b.a", "a.", "missing"]
NAMESPACES = ["acme", "acme.sales", "acme-not", None]


def index(site):
    while run(stored.has_unindexed(site.db)):
        run(search.index_some(site.db))


def ids(site, wanted):
    async def scanned():
        return [one["id"] async for one in search.scan(site.db, wanted)]

    return run(scanned())


def having(field, value, type="EQUAL_TO"):
    return AssetSearch.model_construct(metadata_query=[Condition(field=field, type=type, value=value)])


def any_metadata(rng, depth=2):
    keys = rng.sample(KEYS, rng.randrange(5))
    return {key: any_metadata(rng, depth - 1) if depth and rng.random() < 0.2 else rng.choice(STORED) for key in keys}


def any_condition(rng, fields, values):
    type = rng.choice(get_args(Comparison))
    value = rng.sample(values, rng.randrange(4)) if type in ("IN", "NOT_IN") else rng.choice(values)
    return validate(Condition, {"field": rng.choice(fields), "type": type, "value": None if "NULL" in type else value})


def any_search(rng):
    own = ["t1", "t17", "acme", "acme.sales", "Table", "View", "2026"]
    wanted = {"metadata_query": [any_condition(rng, FIELDS, WANTED) for _ in range(rng.choice([0, 1, 1, 1, 1, 2]))]}
    if rng.random() < 0.3:
        wanted["where"] = [any_condition(rng, ["id", "namespace", "type", "updated"], own)]
    if rng.random() < 0.2:
        wanted |= {"namespace": rng.choice(NAMESPACES), "include_child_namespaces": rng.random() < 0.5}
        wanted["types"] = rng.sample(["Table", "View"], rng.randrange(3))
    return AssetSearch.model_construct(**wanted)


def test_a_search_finds_exactly_the_assets_that_pass_its_filter(site, monkeypatch):
    monkeypatch.setattr(stored_assets, "MOST_LOOKED_AT", 70)
    rng = random.Random(0)

    def write(numbers):
        outputs = [table(f"t{n}", rng.choice(NAMESPACES), **any_metadata(rng)) for n in numbers]
        apply(site, report(*(one | {"type": rng.choice(["Table", "View"])} for one in outputs)))

    write(range(150))
    apply(site, report(*(table(f"each{n}", a=one) for n, one in enumerate(STORED))))
    apply(site, report(table("wide", a=5, **{f"key{n}": n for n in range(600)})))
    index(site)
    write(range(145, 155))
    every = [row["body"] for row in site.sql("SELECT body FROM assetd.assets ORDER BY id")]

    for number in range(500):
        monkeypatch.setattr(tags, "FEW", 2000 if number % 4 else 0)
        wanted = any_search(rng)
        expected = [one["id"] for one in every if wanted.accepts(one)]
        assert ids(site, wanted) == expected, wanted
        assert run(stored_assets.count(site.db, wanted, None)) in (None, len(expected)), wanted


def test_a_search_by_metadata_follows_each_change_at_once(site):
    def write_and_forget():
        apply(site, report(table("c", owner="eve")))
        site.sql("DELETE FROM assetd.asset_events")

    apply(site, report(table("a", owner="ada"), table("b")))
    changes = [
        (lambda: apply(site, report(table("a", owner="bob"))), "bob", ["a"]),
        (lambda: site.call(lineage.merge, "a", "b"), "bob", ["b"]),
        (lambda: site.call(lineage.rename, "b", "c"), "bob", ["c"]),
        (write_and_forget, "eve", ["c"]),
        (lambda: site.call(assets.delete, "c"), "eve", []),
    ]
    for change, owner, expected in changes:
        index(site)
        change()
        for _ in ("not indexed", "indexed"):
            assert ids(site, having("owner", owner)) == expected
            assert run(search.count(site.db, having("owner", owner))) == len(expected)
            index(site)
    assert site.sql("TABLE assetd.asset_tags") == []


def test_no_statement_of_a_count_judges_the_whole_catalog(site, monkeypatch):
    monkeypatch.setattr(stored_assets, "MOST_LOOKED_AT", 10)
    apply(site, report(*(table(f"t{n}", owner="ada") for n in range(35))))
    statements = watch_statements(site, monkeypatch)

    assert run(stored_assets.count(site.db, having("owner", "ada"), None)) == 35
    assert len(statements) >= 4


def test_common_words_with_a_rare_filter_find_each_asset_once(site):
    apply(site, report(*(table(f"t{n:03}", rare=n % 50 == 0) for n in range(200)), table("other", rare=True)))
    for _ in ("not indexed", "indexed"):
        found = site.call(assets.search, words="t0", metadata={"rare": "true"})
        assert [one["id"] for one in found] == ["t000", "t050"]
        index(site)


@pytest.mark.parametrize("actor", [Actor(), Actor(scope=("acme.sales",))], ids=["unlimited", "limited"])
def test_a_search_finds_exactly_the_usages_that_pass_its_conditions(site, actor):
    rng = random.Random(0)
    names = ["a", "ab", "5", "10", "it's \\ é", "x" * 140]

    def use(times):
        for _ in range(times):
            runs = [{key: rng.choice(names[:4]) for key in ("flowId", "taskId")} for _ in range(20)]
            for one in runs:
                one |= {"namespace": rng.choice(NAMESPACES[:3]), "state": rng.choice(["SUCCESS", "FAILED"])}
                one |= {"executionId": rng.choice([None, *names]), "taskRunId": f"run-{rng.randrange(1000)}"}
            apply(site, *(report(table(rng.choice(names[:4]), "acme.sales"), **one) for one in runs))

    use(8)
    index(site)
    use(2)
    site.call(lineage.rename, "a", "b")
    every = site.call(assets.usages, actor=actor)
    assert len(every) > 50
    assert site.call(assets.usages, words="B a", actor=actor) == [one for one in every if one["assetId"] == "ab"]

    for _ in range(150):
        fields = rng.sample([*events.RUN_FIELDS, "assetId", "created"], rng.choice([1, 1, 2]))
        where = [any_condition(rng, [name], [one[name] or "run-1" for one in rng.sample(every, 3)]) for name in fields]
        id = rng.choice([None, None, None, "b"])
        passing = [one for one in every if all(condition.check(one).holds for condition in where)]
        expected = [one for one in passing if id in (None, one["assetId"])]
        assert site.call(assets.usages, id, where=where, actor=actor) == expected, where


def test_the_index_of_usages_keeps_only_the_blocks_in_which_retention_has_left_an_event(site):
    load_triggers(site, on_events(allOf=["orders", "returns"]))
    apply(site, report("orders"), *(report(f"old{n}") for n in range(200)))
    drain(site)
    age_history(site, 100)
    apply(site, *(report("new", flowId="late") for _ in range(100)))
    index(site)

    run(Retention(site.runtime).sweep())
    index(site)

    # A group holds the first event. The young ones begin at 403, and the last block is not complete.
    assert [row["first"] for row in site.sql("TABLE assetd.usage_tags ORDER BY first")] == [0, 384, 448, 512]
    assert len(site.call(assets.usages, where=[Condition(field="flowId", value="late")])) == 100


def test_a_selective_search_reads_only_a_few_rows(site):
    apply(
        site,
        *(report(table(f"t{n}", f"acme.n{n}", owner=f"o{n}", layer="raw"), flowId=f"f{n}") for n in range(1500)),
    )
    index(site)
    counter = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'assetd'::regnamespace
    """
    searches = {
        "metadata": having("owner", "o7"),
        "a namespace": AssetSearch.model_construct(namespace="acme.n7"),
        "an id": AssetSearch.model_construct(asset_id="t7"),
    }

    async def reads():
        found = {}
        async with site.db.transaction() as tx:
            for name, wanted in searches.items():
                before = await tx.value(counter)
                assert [one async for one in search.scan(tx, wanted)]
                found[name] = await tx.value(counter) - before
            before = await tx.value(counter)
            assert any(
                [page async for page in newest_first(tx, None, (), [Condition(field="flowId", value="f7")], Actor())]
            )
            return found | {"usages": await tx.value(counter) - before}

    assert {name: count for name, count in run(reads()).items() if count > 400} == {}


def test_ever_new_values_and_runs_bring_the_indexes_only_keys_from_a_fixed_set(site):
    apply(site, *(report(table(f"t{n % 2}", rows=n), executionId=f"e{n}", taskRunId=f"r{n}") for n in range(200)))
    while run(search.index_some(site.db)):
        pass

    rows = site.sql("""
        SELECT DISTINCT unnest(tsvector_to_array(tags)) AS key
        FROM (SELECT tags FROM assetd.asset_tags UNION ALL SELECT tags FROM assetd.usage_tags) both_indexes
    """)
    keys = {row["key"] for row in rows}
    hashed = {key for key in keys if len(key) == 3}
    assert len(hashed) > 500
    assert len(keys - hashed) < 12
