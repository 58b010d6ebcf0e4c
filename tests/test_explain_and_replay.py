"""`explain` tells each event's fate, and `replay` starts the flow for past events."""

import asyncio
from datetime import timedelta

import pytest

from assetd.model.errors import BadInput, NotFound, Refused
from assetd.triggers.dispatch import Dispatcher
from assetd.triggers.replay import Replay
from support.postgres import run
from support.site import LOG, TABLE, on_events, report, table, task
from support.triggers import LONG_AGO, Rig, age


@pytest.fixture
def rig(database):
    with Rig(database) as opened:
        yield opened


def writes(entries):
    return [entry for entry in entries if entry["event"] != "USED"]


def test_explain_tells_every_fate_of_an_event(rig):
    def fates():
        return {entry["triggerId"]: (entry["fate"], entry["reason"]) for entry in writes(rig.explain("a"))}

    same = [on_events("plain"), on_events("all", allOf=["a", "b", "c"]), on_events("slow", debounce="PT1H")]
    same += [on_events("other", assetId="b"), on_events("off", disabled=True), on_events("gone", events=["DELETED"])]
    rig.load(*same, on_events("edited", assetId="b"))
    rig.write("a", "b")
    assert fates()["plain"][0] == "UNREAD"
    rig.drain()
    rig.load(*same, on_events("edited"), on_events("new"))

    told = fates()
    for trigger, fate, words in [
        ("plain", "STARTED", f"{rig.starts()[0]['id']}, which is QUEUED"),
        ("all", "WAITING", "still lacks c"),
        ("slow", "WAITING", "in a debounce until 2"),
        ("other", "PASSED_OVER", "does not match the trigger's `assetId`"),
        ("gone", "PASSED_OVER", "does not match the trigger's `events`"),
        ("off", "PASSED_OVER", "disabled"),
        ("edited", "PASSED_OVER", "until the trigger was edited. To run it: assetd replay acme.mart --since 2"),
        ("new", "PASSED_OVER", "before the trigger was loaded"),
    ]:
        assert told[trigger][0] == fate and words in told[trigger][1], told[trigger]
    age(rig.sql, hours=2)
    assert "which has passed" in fates()["slow"][1]


def test_explain_shows_the_last_write_behind_later_reads_and_a_failed_run(rig):
    rig.load(on_events())
    rig.write("a", quiet=True)
    rig.write(*"bcd", inputs=[{"id": "a"}])
    rig.write("a", state="FAILED")
    write, read, failure = rig.explain("a", limit=2)
    assert (write["event"], read["event"], read["hints"]) == ("CREATED", "USED", [])
    assert "--no-trigger" in write["reason"]
    assert "ended FAILED" in failure["hints"][0]


def test_explain_judges_freshness_and_survives_the_deletion_of_the_asset(rig):
    rig.load(task("stale", "kestra.ee.assets.FreshnessTrigger", maxStaleness="PT1H"), on_events(events=["DELETED"]))
    rig.write("a")
    assert "fresh until" in rig.explain("a")[0]["reason"]
    age(rig.sql, hours=2)
    assert "is stale" in rig.explain("a")[0]["reason"]
    rig.delete("a")
    assert rig.explain("a")[-1]["fate"] == "UNREAD"
    with pytest.raises(NotFound, match="assetd asset list"):
        rig.explain("typo")
    rig.drain()
    rig.load()
    with pytest.raises(BadInput, match="has no EventTrigger"):
        rig.explain("a")


def test_validate_or_explain_names_each_common_mistake(site):
    triggers = [
        on_events("no_events", events=[]),
        on_events("every_write", assetId="child"),
        on_events("used", events=["USED"], assetId="child"),
        on_events("parent", namespace="acme"),
        on_events("short_type", assetType="TABLE"),
        on_events("first_only", events=["CREATED"], assetId="child"),
        on_events("typo", metadataQuery=[{"field": "Layer", "value": "raw"}]),
        on_events("list", metadataQuery=[{"field": "layer", "value": ["raw", "gold"]}]),
    ]
    flow = site.flow("mart", triggers=triggers)
    loop = site.flow("loop", LOG | {"assets": {"outputs": [table("own", "x")]}}, triggers=[on_events(namespace="x")])
    child = report(table("child", "acme.sales", layer="raw"))
    site.send(child, child, report(table("global", None)), report(table("own", "x")))

    validated = site.cli("validate")
    for words in ("has no `events`", "USED fires on every read", f"Did you mean {TABLE}?", "start itself in a loop"):
        assert words in validated.stdout + validated.stderr
    site.cli("catch-up", status=None)

    entries = site.json("explain", flow, "child")
    for trigger, words in {
        "no_events": "Add `events: [CREATED, UPDATED]`",
        "every_write": "add `onlyIfChanged",
        "used": "For new data, use CREATED and UPDATED",
        "parent": "Add `includeChildNamespaces: true`",
        "short_type": f"Write `assetType: {TABLE}`",
        "first_only": "List both CREATED and UPDATED",
        "typo": "no value for `Layer`. Its keys: layer",
        "list": "write `type: IN`",
    }.items():
        assert any(words in hint for one in entries if one["triggerId"] == trigger for hint in one["hints"]), trigger
    shown = " ".join(site.cli("explain", flow, "global").stdout.split())
    assert 'NO namespace wanted "acme" actual null' in shown
    assert "Hint: The asset is Global" in shown
    assert "CANCELLED: stopped a loop: acme.loop/on -> acme.loop/on" in site.cli("explain", loop, "own").stdout


def test_history_is_imported_quietly_and_replayed_once_beside_a_daemon(site):
    flow = site.flow("mart", triggers=[on_events()])
    site.daemon()
    site.report(report("a"), report("b"), flags=["--no-trigger"])
    site.send(report("live"))
    site.ended(flow)

    assert [one["trigger"]["asset"]["id"] for one in site.json("replay", flow, "--since", "1h", "--dry-run")] == [*"ab"]
    assert len(site.executions()) == 1
    assert "2 executions now queued" in site.cli("replay", flow, "--since", "1h").stdout
    assert "Skipped 3 matching events" in site.cli("replay", flow, "--since", "1h").stdout
    site.settle()
    assert [(row["trigger"]["asset"]["id"], row["state"]) for row in site.executions()] == [
        (asset_id, "SUCCESS") for asset_id in ("live", "a", "b")
    ]
    assert "is not before --until" in site.cli("replay", flow, "--since", "1h", "--until", "2h", status=2).stderr


def test_replay_keeps_to_its_window_and_force_repeats(rig):
    rig.load(on_events())
    for asset_id in "abc":
        rig.write(asset_id, quiet=True)
        age(rig.sql, hours=2)
    window = {"since": rig.db.now() - timedelta(hours=5), "until": rig.db.now() - timedelta(hours=3)}
    for force in (False, False, True, True):
        rig.replay(**window, force=force)
    assert rig.started() == [["b"]] * 3
    assert writes(rig.explain("b"))[0]["executionId"] == rig.starts()[-1]["id"]


def test_replay_folds_a_burst_that_is_longer_than_its_page(rig):
    rig.load(on_events(debounce="PT1H"))
    rig.write(*["a"] * 1000, quiet=True)
    assert [len(positions) for positions in rig.replay()] == [1000]
    assert rig.replay() == []


def test_replay_reads_large_events_a_few_at_a_time_and_misses_none(rig, monkeypatch):
    rig.load(on_events())
    rig.write(*(table(f"t{n}", text="x" * 900_000) for n in range(12)), quiet=True)
    pages, fetch = [], rig.db.fetch

    async def measured(*arguments):
        pages.append(await fetch(*arguments))
        return pages[-1]

    monkeypatch.setattr(rig.db, "fetch", measured)
    assert len(rig.replay(dry_run=True)) == 12
    assert max(map(len, pages)) == 10


def test_a_long_replay_gives_way_to_a_daemon_that_takes_its_events_between_two_pages(rig):
    rig.load(on_events("plain", assetId="a"), on_events("slow", debounce="PT1H"))
    rig.write("a", *["b"] * 600)
    pages = Replay(rig.db, "acme.mart", force=False, dry_run=False).run(LONG_AGO, None)
    run(anext(pages))
    rig.drain()
    with pytest.raises(Refused, match="Run it again"):
        run(anext(pages))

    age(rig.sql, hours=2)
    rig.drain()
    assert [len(row["positions"]) for row in rig.starts()] == [1, 601]
    assert rig.replay() == []


def test_replays_that_race_a_dispatcher_for_unread_events_take_each_once(rig):
    rig.load(on_events("plain"), on_events("slow", debounce="PT1H"))
    rig.drain(dispatcher := Dispatcher(rig.db, 1))

    async def race():
        await asyncio.gather(rig.replaying(), dispatcher.step(), rig.replaying())

    for _ in range(15):
        rig.write("a", "b")
        run(race())
        rig.drain(dispatcher)
    age(rig.sql, hours=2)
    rig.drain(dispatcher)

    for trigger in ("plain", "slow"):
        taken = [position for row in rig.starts() if row["trigger_id"] == trigger for position in row["positions"]]
        assert sorted(taken) == list(range(1, 60, 2))
