"""Each answer of `flow diff` is held against what the real reload then does."""

import json

import pytest
from structlog.testing import capture_logs

from assetd.app import status
from assetd.service.deploy import deploy
from assetd.service.diff import what_a_reload_does
from support.postgres import run
from support.site import LOG, fail, loaded, log, on_events, report, table, task
from support.snapshots import everything_stored
from support.triggers import drain, load_triggers, starts, write

JOIN = on_events(allOf=["orders", "payments"], partitionBy="DAY")


def day_of(asset_id, day):
    return table(asset_id) | {"partition": day}


def diff(site):
    before = everything_stored(site)
    answer = run(what_a_reload_does(site.config.model_copy(update={"flows": [site.home / "flows"]})))
    assert everything_stored(site) == before
    return answer


def fates(site):
    return [(one["fate"], one["groups"], one["events"], one["unread"]) for f in diff(site) for one in f["waiting"]]


def reload(site):
    """Gives what it logs."""
    with capture_logs() as logged:
        run(deploy(site.runtime, loaded(site.home / "flows")))
    assert diff(site) == []
    return logged


def given_up(logged):
    return [(one["waiting"], one["unread"]) for one in logged if one["event"] == "trigger.events_given_up"]


@pytest.fixture
def waiting(site):
    """Three events wait in two groups, and of two more that are unread, one matches."""
    load_triggers(site, JOIN)
    write(site, day_of("orders", "2026-03-01"), day_of("orders", "2026-03-02"), day_of("orders", "2026-03-02"))
    drain(site)
    write(site, day_of("payments", "2026-03-01"), "other")
    return site


@pytest.mark.parametrize("triggers", [[], [JOIN | {"disabled": True}], [JOIN | {"id": "renamed"}]])
def test_a_dropped_trigger_gives_up_its_events(waiting, triggers):
    waiting.flow("mart", triggers=triggers)
    assert fates(waiting) == [("GIVEN_UP", 2, 3, 1)]
    assert given_up(reload(waiting)) == [(3, 1)]


def test_a_removed_flow_strands_its_events_until_it_is_back(waiting):
    (waiting.home / "flows/acme.mart.yml").unlink()
    assert fates(waiting) == [("STRANDED", 2, 3, 1)]
    assert given_up(reload(waiting)) == []
    assert [one["waiting"] for one in waiting.call(status.show)["missingTriggers"]] == [3]
    waiting.flow("mart", triggers=[JOIN])
    assert fates(waiting) == [("RESUMED", 2, 3, 1)]
    reload(waiting)
    drain(waiting)
    assert [row["partition"] for row in starts(waiting)] == ["2026-03-01"]


def test_a_flow_that_has_been_missing_for_too_long_gives_them_up(waiting):
    (waiting.home / "flows/acme.mart.yml").unlink()
    reload(waiting)
    waiting.sql("UPDATE assetd.flows SET missing_since = missing_since - interval '2 days'")
    assert [flow["change"] for flow in diff(waiting)] == [None]
    assert fates(waiting) == [("GIVEN_UP", 2, 3, 1)]
    assert given_up(reload(waiting)) == [(3, 1)]


def test_an_edit_keeps_the_events_that_fit_a_group_and_cancels_the_others(site):
    load_triggers(site, on_events(allOf=["orders", "payments"]))
    write(site, day_of("orders", "2026-03-01"), day_of("orders", "2026-03-02"), "orders")
    drain(site)
    site.flow("mart", triggers=[JOIN])
    [flow] = diff(site)
    assert fates(site) == [("KEPT", 2, 2, 0), ("CANCELLED", 0, 1, 0)]
    reload(site)
    assert [(row["error"], len(row["positions"])) for row in starts(site)] == [(flow["waiting"][1]["reason"], 1)]
    assert site.sql.value("SELECT count(*) FROM assetd.groups") == 2


def test_a_dropped_flow_trigger_gives_up_its_endings(site):
    site.flow("alert", triggers=[task("failed", "core.trigger.Flow", states=["KILLED"])])
    other = site.flow("other")
    reload(site)
    site.kill(site.start(other))
    site.flow("alert")
    assert fates(site) == [("GIVEN_UP", 0, 0, 1)]
    assert [one["endings"] for one in reload(site) if one["event"] == "trigger.endings_given_up"] == [1]


def test_beside_a_daemon_it_names_what_differs_and_prints_no_value(site):
    def write_flow(*tasks, key, **properties):
        site.flow("main", *tasks, triggers=[task("hook", "core.trigger.Webhook", key=key)], **properties)

    def check(*then):
        return task("check", "core.flow.If", condition="true", then=list(then))

    write_flow(log("a", "1"), log("b", "2"), check(log("inner", "old-password")), LOG, key="old-key-0123456789")
    site.flow("gone", triggers=[on_events(allOf=["a", "b"])])
    site.daemon()
    site.send(report("a"))
    site.settle()
    assert site.cli("flow", "diff").stdout == "A reload would change nothing.\n"
    tasks = log("a", "1"), check(log("inner", "new-password")), fail()
    write_flow(*tasks, errors=[log("b", "2")], key="new-key-0123456789", labels={"team": "data"})
    (site.home / "flows/acme.gone.yml").unlink()
    site.flow("new")
    lines = site.cli("flow", "diff").stdout.splitlines()
    assert lines.pop(1).startswith("  on: 1 waiting event in 1 group would be stranded: they are kept, and go on if")
    assert lines == [
        "removed acme.gone",
        "changed acme.main",
        "  changed flow: labels",
        "  changed trigger hook: key",
        "  changed task inner: message",
        "  added task fail",
        "  moved task b",
        "  removed task log",
        "added acme.new",
        "A reload would add 1, change 1 and remove 1.",
    ]
    answer = site.json("flow", "diff")
    assert "password" not in json.dumps(answer) and "0123456789" not in json.dumps(answer)
    site.reload()
    real = site.process.logged("flows.loaded")[-1]
    said = [[flow["flow"] for flow in answer if flow["change"] == kind] for kind in ("ADDED", "CHANGED", "REMOVED")]
    assert said == [real["added"], real["updated"], real["removed"]]


def test_it_sets_up_and_migrates_no_database_and_refuses_what_a_reload_would(site):
    site.flow("main")
    site.sql("DELETE FROM assetd.migrations WHERE version > 4")
    assert "This command does not migrate it" in site.cli("flow", "diff", status=1).stderr
    site.sql("DROP SCHEMA assetd CASCADE")
    assert site.json("flow", "diff") == [{"flow": "acme.main", "change": "ADDED", "edits": [], "waiting": []}]
    assert not site.sql("SELECT FROM pg_namespace WHERE nspname = 'assetd'")
    site.flow("bad", {"id": "x"})
    assert "acme.bad.yml" in site.cli("flow", "diff", status=2).stderr
