"""`explain` tells each event's fate, and `replay` starts the flow for past events."""

import asyncio
from datetime import timedelta

import pytest

from assetd.model.errors import BadInput, NotFound, Refused
from assetd.triggers.replay import Replay
from support.postgres import run
from support.site import LOG, TABLE, on_events, report, table, task
from support.storage import watch_statements
from support.triggers import (
    LONG_AGO,
    age,
    delete,
    drain,
    explain,
    load_triggers,
    new_dispatcher,
    replay,
    replay_steps,
    replaying,
    started,
    starts,
    write,
)


def writes(entries):
    return [entry for entry in entries if entry["event"] != "USED"]


def test_explain_tells_every_fate_of_an_event(site):
    def fates():
        return {entry["triggerId"]: (entry["fate"], entry["reason"]) for entry in writes(explain(site, "a"))}

    same = [on_events("plain"), on_events("all", allOf=["a", "b", "c"]), on_events("slow", debounce="PT1H")]
    same += [on_events("other", assetId="b"), on_events("off", disabled=True), on_events("gone", events=["DELETED"])]
    load_triggers(site, *same, on_events("edited", assetId="b"))
    write(site, "a", "b")
    assert fates()["plain"][0] == "UNREAD"
    drain(site)
    load_triggers(site, *same, on_events("edited"), on_events("new"))

    told = fates()
    for trigger, fate, words in [
        ("plain", "STARTED", f"{starts(site)[0]['id']}, which is QUEUED"),
        ("all", "WAITING", "still lacks c"),
        ("slow", "WAITING", "in a debounce until 2"),
        ("other", "PASSED_OVER", "does not match the trigger's `assetId`"),
        ("gone", "PASSED_OVER", "does not match the trigger's `events`"),
        ("off", "PASSED_OVER", "disabled"),
        ("edited", "PASSED_OVER", "until the trigger was edited. To run it: assetd replay acme.mart --since 2"),
        ("new", "PASSED_OVER", "before the trigger was loaded"),
    ]:
        assert told[trigger][0] == fate and words in told[trigger][1], told[trigger]
    age(site, hours=2)
    assert "which has passed" in fates()["slow"][1]


def test_explain_shows_the_last_write_behind_later_reads_and_a_failed_run(site):
    load_triggers(site, on_events())
    write(site, "a", quiet=True)
    write(site, *"bcd", inputs=[{"id": "a"}])
    write(site, "a", state="FAILED")
    created, read, _, failure = explain(site, "a", limit=3)
    assert (created["event"], read["event"], read["hints"]) == ("CREATED", "USED", [])
    assert "--no-trigger" in created["reason"]
    assert "ended FAILED" in failure["hints"][0]


def test_explain_judges_freshness_and_survives_the_deletion_of_the_asset(site):
    load_triggers(
        site, task("stale", "kestra.ee.assets.FreshnessTrigger", maxStaleness="PT1H"), on_events(events=["DELETED"])
    )
    write(site, "a")
    assert "fresh until" in explain(site, "a")[0]["reason"]
    age(site, hours=2)
    assert "is stale" in explain(site, "a")[0]["reason"]
    delete(site, "a")
    assert explain(site, "a")[-1]["fate"] == "UNREAD"
    with pytest.raises(NotFound, match="assetd asset list"):
        explain(site, "typo")
    drain(site)
    load_triggers(site)
    with pytest.raises(BadInput, match="has no EventTrigger"):
        explain(site, "a")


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


def test_replay_keeps_to_its_window_and_force_repeats(site):
    load_triggers(site, on_events())
    for asset_id in "abc":
        write(site, asset_id, quiet=True)
        age(site, hours=2)
    window = {"since": site.db.now() - timedelta(hours=5), "until": site.db.now() - timedelta(hours=3)}
    for force in (False, False, True, True):
        replay(site, **window, force=force)
    assert started(site) == [["b"]] * 3
    assert writes(explain(site, "b"))[0]["executionId"] == starts(site)[-1]["id"]


def test_replay_folds_a_burst_that_is_longer_than_its_page(site):
    load_triggers(site, on_events(debounce="PT1H"))
    write(site, *["a"] * 1000, quiet=True)
    assert [len(positions) for positions in replay(site)] == [1000]
    assert replay(site) == []


def test_replay_reads_large_events_a_few_at_a_time_and_misses_none(site, monkeypatch):
    load_triggers(site, on_events())
    write(site, *(table(f"t{n}", text="x" * 900_000) for n in range(12)), quiet=True)
    pages = watch_statements(site, monkeypatch)
    assert len(replay(site, dry_run=True)) == 12
    assert max(map(len, pages)) == 10


def test_a_long_replay_gives_way_to_a_daemon_that_takes_its_events_between_two_pages(site):
    load_triggers(site, on_events("plain", assetId="a"), on_events("slow", debounce="PT1H"))
    write(site, "a", *["b"] * 600)
    pages = replay_steps(site)
    run(anext(pages))
    drain(site)
    with pytest.raises(Refused, match="Run it again"):
        run(anext(pages))

    age(site, hours=2)
    drain(site)
    assert [len(row["positions"]) for row in starts(site)] == [1, 601]
    assert replay(site) == []


def test_replays_that_race_a_dispatcher_for_unread_events_take_each_once(site):
    load_triggers(site, on_events("plain"), on_events("slow", debounce="PT1H"))
    drain(site, dispatcher := new_dispatcher(site, 1))

    async def race():
        await asyncio.gather(replaying(site), dispatcher.step(), replaying(site))

    for _ in range(15):
        write(site, "a", "b")
        run(race())
        drain(site, dispatcher)
    age(site, hours=2)
    drain(site, dispatcher)

    for trigger in ("plain", "slow"):
        taken = [position for row in starts(site) if row["trigger_id"] == trigger for position in row["positions"]]
        assert sorted(taken) == list(range(1, 60, 2))


async def replay_failed(site):
    steps = Replay(site.runtime, "acme.mart", force=False, dry_run=False, failed=True, by="test").run(LONG_AGO, None)
    return [start.group.positions async for start in steps]


def test_replay_of_failures_takes_only_those_whose_latest_execution_failed(site):
    def end(index, state):
        site.sql(
            "UPDATE assetd.executions SET state = $2, ended = now() WHERE id = $1", starts(site)[index]["id"], state
        )

    load_triggers(site, on_events())
    write(site, "failed", "fine", "killed", "queued")
    write(site, "quiet", quiet=True)
    drain(site)
    for index, state in enumerate(["FAILED", "SUCCESS", "KILLED"]):
        end(index, state)
    run(replay_failed(site))
    assert started(site)[4:] == [["failed"], ["quiet"]]
    assert run(replay_failed(site)) == []

    end(4, "FAILED")
    assert replay(site) == []
    assert run(replay_failed(site)) == [starts(site)[0]["positions"]]
    end(6, "SUCCESS")
    assert run(replay_failed(site)) == []
    assert starts(site)[6]["id"] in writes(explain(site, "failed"))[0]["reason"]
    assert site.sql.value("SELECT count(*) FROM assetd.operations WHERE action = 'replay'") == 3
