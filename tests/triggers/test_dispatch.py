"""What starts a flow, and when: allOf, debounce, loops and freshness."""

from assetd.catalog.search import scan
from assetd.model.filters import AssetFilter
from assetd.storage.wakeups import POLL
from support.postgres import run
from support.site import LOG, on_events, report, shell, table, task
from support.storage import watch_statements
from support.triggers import (
    age,
    delete,
    drain,
    explain,
    load_triggers,
    new_dispatcher,
    started,
    starts,
    tick,
    write,
)
from support.waiting import wait_for


def test_an_all_of_of_16_does_not_fire_on_15_and_starts_over_after_firing(site):
    ids = [f"t{n}" for n in range(16)]
    load_triggers(site, on_events(allOf=ids))
    write(site, *ids[:15], "t0", "unrelated")
    drain(site)
    assert started(site) == []

    write(site, ids[15], *ids[1:])
    drain(site)
    assert started(site) == [[*ids[1:15], "t0", "t15"]]
    assert len(starts(site)[0]["positions"]) == 17

    write(site, "t0")
    drain(site)
    assert started(site)[1:] == [[*ids[1:], "t0"]]


def test_only_if_changed_skips_a_write_that_changes_other_keys(site):
    load_triggers(site, on_events(onlyIfChanged="rows"))
    write(site, table("a", rows=1), table("a", rows=1, note="x"), table("a"), table("a", rows=2))
    drain(site)
    assert [row["trigger"]["asset"]["metadata"]["rows"] for row in starts(site)] == [1, 2]


def test_a_debounce_ends_after_a_quiet_spell_or_at_max_wait(site):
    load_triggers(site, on_events(debounce="PT30M", maxWait="PT70M"))
    for asset_id in "abc":
        write(site, asset_id)
        age(site, minutes=20)
        assert drain(site) == POLL
    write(site, "d")
    drain(site)
    assert started(site) == []

    age(site, minutes=10)
    write(site, "e")
    age(site, minutes=20)
    drain(site)
    assert started(site) == [["a", "b", "c", "d"]]

    age(site, minutes=10)
    drain(site)
    assert started(site)[1:] == [["e"]]


def test_a_debounce_that_is_over_does_not_wait_for_the_end_of_a_backlog(site):
    load_triggers(site, on_events(assetId="a", debounce="PT30M"))
    write(site, "a")
    age(site, hours=1)
    write(site, *"bcdefg")
    dispatcher = new_dispatcher(site, 2)
    assert [run(dispatcher.step()) for _ in range(3)] == [0, 0, 0]
    assert started(site) == [["a"]]


def test_waiting_events_count_towards_an_all_of_that_an_edit_adds(site):
    load_triggers(site, on_events(debounce="PT1H"))
    write(site, "a")
    drain(site)
    load_triggers(site, on_events(allOf=["a", "b"]))
    assert explain(site, "a")[0]["reason"].endswith("still lacks b")
    drain(site)
    write(site, "b")
    drain(site)
    assert started(site) == [["a", "b"]]


def test_a_loop_through_a_debounce_is_named_in_its_order(site):
    lap = ["acme.mart/on", "acme.other/on"]
    load_triggers(site, on_events(debounce="PT1M", maxReentries=1))
    write(site, "a", chain=lap[1:])
    write(site, "a", chain=[lap[1], *lap])
    age(site, hours=1)
    drain(site)
    assert starts(site)[0]["chain"] == [lap[1], *lap, lap[0]]


def test_a_plain_match_costs_one_read_and_one_write_though_another_trigger_waits(site, monkeypatch):
    load_triggers(site, on_events(assetId="a"), on_events("slow", assetId="b", debounce="PT1H"))
    write(site, "b")
    drain(site, dispatcher := new_dispatcher(site))
    write(site, "a")
    monkeypatch.setattr(site.db.wakeups, "notify_here", lambda topic: True)
    statements = watch_statements(site, monkeypatch)
    assert run(dispatcher.step()) > 0
    assert (started(site), len(statements)) == ([["a"]], 2)


def test_two_daemons_give_one_execution_for_each_event_even_while_the_flow_runs(site):
    gate = site.home / "gate"
    waits = shell("wait", f"until [ -e {gate} ]; do sleep 0.05; done")
    slow = site.flow("slow", waits, triggers=[on_events(assetId="a")], concurrency={"limit": 1})
    each = site.flow("each", triggers=[on_events(assetId="b")])
    burst = site.flow("burst", triggers=[on_events(allOf=["b", "c"], debounce="PT0.2S")])
    site.daemon(), site.daemon()

    site.send(report(table("a", n=0)))
    wait_for(lambda: [row["state"] for row in site.executions(slow)] == ["RUNNING"])
    for n in range(1, 31):
        site.send(report(table("b", n=n), *([table("a", n=n)] if n < 3 else [])))
    wait_for(lambda: len(site.executions(slow)) == 3)
    gate.touch()
    site.settle()
    site.send(report(table("a", n=3), "c"))
    [folded] = site.ended(burst)
    site.settle()

    for flow, numbers in ((slow, range(4)), (each, range(1, 31))):
        ran = [(row["trigger"]["asset"]["metadata"]["n"], row["state"]) for row in site.executions(flow)]
        assert sorted(ran) == [(n, "SUCCESS") for n in numbers]
    assert len(site.executions(burst)) == 1
    assert len(site.json("execution", "show", folded["id"])[0]["events"]) == 31


def test_a_loop_stops_with_a_message_that_names_it(site):
    def writes(asset_id):
        return LOG | {"assets": {"outputs": [table(asset_id)]}}

    site.flow("direct", writes("a"), triggers=[on_events(assetId="a")])
    site.flow("ping", writes("c"), triggers=[on_events(assetId="b")])
    site.flow("pong", writes("b"), triggers=[on_events(assetId="c")])
    calls = task("call", "core.flow.Subflow", namespace="acme", flowId="child")
    site.flow("parent", calls, triggers=[on_events(assetId="d")])
    site.flow("child", writes("d"))
    site.flow("thrice", writes("e"), triggers=[on_events(assetId="e", maxReentries=2)])
    site.send(report(*"abde"))

    site.cli("catch-up", status=None)

    loops = {
        "direct": (1, "acme.direct/on -> acme.direct/on, through the asset a."),
        "ping": (1, "acme.ping/on -> acme.pong/on -> acme.ping/on, through the asset b."),
        "parent": (1, "acme.parent/on -> acme.parent/on, through the asset d."),
        "thrice": (3, "acme.thrice/on -> acme.thrice/on, through the asset e."),
    }
    for flow, (runs, loop) in loops.items():
        executions = site.executions(f"acme.{flow}")
        assert [row["state"] for row in executions] == ["SUCCESS"] * runs + ["CANCELLED"]
        assert f"stopped a loop: {loop}" in executions[-1]["error"]


def test_a_freshness_check_gives_all_stale_assets_once_each_interval(site):
    def check(**duration):
        age(site, **duration)
        tick(site)
        return started(site)

    write(site, "a", "b", table("elsewhere", "other"))
    load_triggers(site, task("stale", "kestra.ee.assets.FreshnessTrigger", maxStaleness="PT90M", namespace="acme"))
    assert check(minutes=0) == check(hours=1) == []
    write(site, "c")
    assert check(hours=1) == check(minutes=50) == [["a", "b"]]
    assert 7200 <= starts(site)[0]["trigger"]["assets"][0]["staleDuration"] < 9000

    write(site, "a")
    write(site, "b", state="FAILED")
    assert check(minutes=10)[1:] == [["b", "c"]]
    delete(site, "a")
    assert check(days=1)[2:] == check(minutes=0)[2:] == [["b", "c"]]


def test_the_published_freshness_flows_load_and_the_monitor_logs_each_stale_table(site, shared):
    published = [path for path in (shared / "kestra/flows").glob("*.yml") if "FreshnessTrigger" in path.read_text()]
    assert len(published) >= 4
    site.configure(flows=[str(path) for path in published])
    site.cli("validate")

    site.configure(flows=[str(shared / "kestra/flows/docs-ref--stale_marts_monitor.yml")])
    mart = {"environment": "prod", "model_layer": "mart"}
    write(site, table("orders", **mart), table("returns", **mart), table("staged", environment="prod"))
    age(site, hours=7)
    write(site, table("fresh", **mart))
    site.cli("catch-up")

    [execution] = site.executions()
    assert [message.partition(" last updated 2")[0] for message in site.messages(execution["id"])] == [
        "orders",
        "returns",
    ]


def test_a_debounce_ends_early_rather_than_grow_and_leaves_no_asset_out(site):
    ids = [f"t{n:02}" for n in range(20)]

    async def scanned():
        return [asset["id"] async for asset in scan(site.db, AssetFilter())]

    load_triggers(site, on_events(debounce="PT30M"))
    for burst in (ids[:5], ids[5:]):
        write(site, *(table(one, text="x" * 1_000_000) for one in burst))
        drain(site)
    assert started(site) == [ids[:9], ids[9:18]]
    age(site, hours=1)
    drain(site)

    assert started(site)[2:] == [ids[18:]]
    assert run(scanned()) == ids
