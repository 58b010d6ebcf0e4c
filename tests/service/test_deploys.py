"""No command, restart, missing file or unreadable trigger loses an event in silence."""

import json

import pytest

from support.shipping import positions, shipped, shipper, to_files
from support.site import FAR_CRON, on_events, report, task
from support.waiting import wait_for


def everything_stored(site):
    """With each row's transaction id, so that even a write of the same values shows."""
    tables = [row["tablename"] for row in site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'assetd'")]
    return {
        name: site.sql(f"SELECT xmin::text, xmax::text, t::text FROM assetd.{name} t ORDER BY 3") for name in tables
    }


def started(site, flow):
    return [[asset["id"] for asset in row["trigger"]["assets"]] for row in site.executions(flow) if row["trigger"]]


def status(site):
    return site.json("status")[0]


def remove(site, flow):
    """Takes the flow's file away, and gives a function that puts it back."""
    file = site.home / f"flows/{flow}.yml"
    text = file.read_text()
    file.unlink()
    return lambda: file.write_text(text)


@pytest.fixture
def elsewhere(site, new_site):
    """Another directory on the database of `site`, where an allOf waits and an event is unread."""
    site.flow("join", triggers=[on_events(allOf=["a", "b"])])
    site.flow("each", triggers=[on_events(assetId="c")])
    shipper(site, to_files())
    site.report(report("a"))
    site.cli("catch-up")
    site.report(report("c"))
    other = new_site(site.database)
    other.flow("stray", triggers=[on_events(assetId="c")])
    return other


def assert_nothing_was_lost(site):
    site.report(report("b"))
    site.cli("catch-up")
    assert (started(site, "acme.join"), started(site, "acme.each")) == ([["a", "b"]], [["c"]])
    assert positions(shipped(site)) == [1, 2, 3]


def test_a_command_that_reads_answers_from_its_files_and_writes_nothing(site, elsewhere):
    before = everything_stored(site)

    listed = elsewhere.json("flow", "list")
    explained = elsewhere.json("explain", "acme.stray", "c")
    replayed = elsewhere.json("replay", "acme.stray", "--since", "1h", "--dry-run")

    assert everything_stored(site) == before
    assert [(flow["id"], flow["revision"]) for flow in listed] == [("stray", 1)]
    assert "before the trigger was loaded" in explained[0]["reason"]
    assert [one["trigger"]["asset"]["id"] for one in replayed] == ["c"]
    assert "differ from the stored flows" in elsewhere.cli("flow", "list").stderr
    assert_nothing_was_lost(site)


def test_explain_knows_that_the_first_load_will_see_earlier_events(site):
    flow = site.flow("each", triggers=[on_events()])
    site.report(report("a"))
    assert site.json("explain", flow, "a")[0]["fate"] == "UNREAD"
    assert site.sql("TABLE assetd.flows") == []


@pytest.mark.parametrize(
    "command",
    ["flow run acme.stray", "flow pause acme.stray", "ship", "replay acme.stray --since 1h"],
)
def test_a_command_that_needs_its_flows_adds_them_says_so_and_removes_none(site, elsewhere, command):
    done = elsewhere.cli(*command.split())

    assert "acme.stray" in done.stderr
    assert site.sql("SELECT key FROM assetd.flows WHERE removed") == []
    assert shipped(elsewhere) == []
    assert_nothing_was_lost(site)
    assert site.sql("SELECT key FROM assetd.flows WHERE removed") == [{"key": "acme.stray"}]


def test_a_restart_is_no_rollback_but_a_reload_or_changed_files_deploy(site, new_site):
    def stored():
        return [row["id"] for row in site.sql("SELECT id FROM assetd.flows WHERE NOT removed ORDER BY id")]

    def differing():
        return [daemon["pid"] for daemon in status(site)["daemons"] if daemon["filesDiffer"]]

    other = new_site(site.database)
    for each in (site, other):
        each.flow("old")
    a, b = site.daemon(), other.daemon()
    new = other.flow("new", triggers=[on_events(allOf=["a", "b"])])
    b.reload()
    site.send(report("a"))
    site.settle()

    a.kill()
    a = site.daemon()
    site.send(report("b"))

    assert len(site.ended(new)) == 1
    assert a.logged("flows.differ")[0]["flows"] == [new]
    assert a.pid in differing() and b.pid not in differing()
    assert f"{site.home}/assetd.yaml differ from the stored flows" in site.cli("status").stdout

    a.reload()
    assert (stored(), differing()) == (["old"], [b.pid])

    assert b.stop() == 0
    other.flow("newer")
    other.daemon()
    assert stored() == ["new", "newer", "old"]


def test_catch_up_with_a_daemons_old_files_is_no_rollback(site, new_site):
    other = new_site(site.database)
    for each in (site, other):
        each.flow("old")
    new = other.flow("new", triggers=[on_events()])
    for each in (site, other):
        assert each.daemon().stop() == 0
    site.report(report("a"))

    assert "flows.differ" in site.cli("catch-up").stderr
    assert started(site, new) == [["a"]]


def test_a_daemon_whose_config_names_no_flow_files_runs_the_stored_flows(site, new_site):
    flow = site.flow("each", triggers=[on_events()])
    site.cli("catch-up")
    other = new_site(site.database)
    other.configure(flows=[])

    daemon = other.daemon()
    daemon.reload()
    site.send(report("a"))

    assert [line["flows"] for line in daemon.logged("flows.differ")] == [[flow]] * 2
    assert len(site.ended(flow)) == 1


def test_a_restart_undoes_what_a_command_from_another_directory_did(site, new_site):
    flow = site.flow("join", triggers=[on_events(allOf=["a", "b"])])
    daemon = site.daemon()
    site.send(report("a"))
    site.settle()
    daemon.stop()
    other = new_site(site.database)
    other.flow("stray")
    other.report(report("b"))
    other.cli("catch-up")

    site.daemon()

    site.ended(flow)
    assert started(site, flow) == [["a", "b"]]


def test_a_trigger_whose_flow_is_missing_for_a_while_goes_on_where_it_was(site):
    flow = site.flow("mart", triggers=[on_events("join", allOf=["a", "b"]), on_events("each", assetId="c")])
    others = site.flow("others", triggers=[on_events(assetId="early")])
    daemon = site.daemon()
    site.send(report("a"), report("c"))
    site.settle()
    put_back = remove(site, flow)
    daemon.reload()
    site.send(report("c"), report("b"), report("early"))
    site.settle()
    site.flow("others", triggers=[on_events()])  # What it has read already, it must not judge again.
    daemon.reload()

    assert started(site, flow) == [["c"]]
    missing = status(site)["missingTriggers"]
    assert [(one["triggerId"], one["waiting"], one["lag"]) for one in missing] == [("each", 0, 6), ("join", 1, 6)]
    assert "acme.mart join: its flow is missing" in site.cli("status", "--check").stdout
    assert "not read while the flow's file is missing" in site.cli("explain", flow, "b").stdout

    put_back()
    daemon.reload()
    site.send(report("c"))
    site.settle()

    assert started(site, flow) == [["c"], ["c"], ["a", "b"], ["c"]]
    assert started(site, others) == [["early"], ["c"]]
    assert status(site)["missingTriggers"] == []


def test_a_missing_flow_keeps_its_ticks_and_holds_its_events_and_lineage(site):
    site.configure(retention={"events": "PT1H"})
    ticks = [
        task(mode, "core.trigger.Schedule", cron=FAR_CRON, recoverMissedSchedules=mode) for mode in ("LAST", "NONE")
    ]
    flow = site.flow("mart", triggers=[on_events(assetId="a"), *ticks])
    archive = shipper(site, to_files(), lookbackPeriod="P7D")
    shipper(site, to_files("other"), flow="deleter", delete=True)
    site.cli("catch-up")
    put_back = [remove(site, flow), remove(site, archive)]
    site.report(report("a"))
    site.cli("catch-up")
    site.sql("UPDATE assetd.triggers SET due = due - interval '1 year'")
    for table in ("asset_events", "lineage_events"):
        site.sql(f"UPDATE assetd.{table} SET time = time - interval '3 hours'")
    site.sql("INSERT INTO assetd.receipts VALUES (gen_random_uuid(), '2000-01-01')")
    daemon = site.daemon()
    daemon.wait_for("retention.removed")
    assert site.executions(flow) == []

    for again in put_back:
        again()
    daemon.reload()
    site.cli("catch-up")

    assert sorted(row["trigger_id"] for row in site.executions(flow)) == ["LAST", "on"]
    assert positions(shipped(site)) == [1]


def test_a_missing_exporter_shows_in_status_and_counts_what_was_deleted_before_it_was_back(site):
    archive = shipper(site, to_files())
    shipper(site, to_files("other"), flow="deleter", delete=True)
    site.report(report("a"))
    assert "given_up" not in site.cli("catch-up").stderr
    put_back = remove(site, archive)
    site.report(report("b"), report("c"))
    site.cli("catch-up")
    assert [(one["flow"], one["lag"]) for one in status(site)["missingExporters"]] == [(archive, 2)]
    assert "the flow of the exporter acme.ship files: 2 events behind" in site.cli("status").stdout

    site.sql("UPDATE assetd.flows SET missing_since = missing_since - interval '2 days'")
    site.cli("catch-up")
    put_back()
    site.report(report("d"))

    [line] = [line for line in site.cli("ship", archive).stderr.splitlines() if "shipper.events_given_up" in line]
    assert (json.loads(line)["events"], positions(shipped(site))) == (2, [1, 4])


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("missing", "its flow was missing for longer than retention.missingFlows"),
        ("disabled", "it was disabled"),
        ("removed", "it was removed from its flow"),
    ],
)
def test_events_that_are_given_up_are_counted_in_the_log_and_in_explain(site, how, reason):
    site.configure(retention={"missingFlows": "PT1H"})
    join = on_events(allOf=["a", "b"])
    flow = site.flow("mart", triggers=[join])
    site.report(report("a"), report("a"))
    site.cli("catch-up")
    site.report(report("a"), report("unrelated"))
    if how == "missing":
        remove(site, flow)
        site.cli("catch-up")
        site.sql("UPDATE assetd.flows SET missing_since = missing_since - interval '61 minutes'")
    else:
        site.flow("mart", triggers=[join], disabled=True) if how == "disabled" else site.flow("mart")

    daemon = site.daemon()

    line = daemon.wait_for("trigger.events_given_up")
    assert (line["flow"], line["trigger"], line["waiting"], line["unread"], line["reason"]) == (
        flow,
        "on",
        2,
        1,
        reason,
    )
    told = site.cli("explain", flow, "a").stdout
    assert told.count("given up, as 1 of 3") == 3
    assert "on gave up 2 waiting events and 1 unread event at " in told
    site.flow("mart", triggers=[join])
    daemon.reload()
    site.send(report("b"))
    site.settle()
    assert site.executions() == []
    assert len(site.json("replay", flow, "--since", "1h", "--force")) == 1


def test_a_running_daemon_gives_up_a_missing_flow_in_time(site):
    site.configure(retention={"missingFlows": "PT1S"})
    flow = site.flow("mart", triggers=[on_events(allOf=["a", "b"])])
    daemon = site.daemon()
    site.send(report("a"))
    site.settle()
    remove(site, flow)
    daemon.reload()
    assert daemon.wait_for("trigger.events_given_up")["waiting"] == 1
    assert status(site)["missingTriggers"] == []


@pytest.mark.parametrize(
    "damage",
    [
        """source = source::jsonb || '{"events": ["LANDED"], "timezone": "Mars/Base"}'""",
        "source = '[]'",
    ],
)
def test_a_stored_trigger_that_cannot_be_read_fails_alone_and_keeps_its_place(site, damage):
    hourly = task("hourly", "core.trigger.Schedule", cron="@hourly", recoverMissedSchedules="LAST")
    bad = site.flow("bad", triggers=[on_events(allOf=["a", "b"]), hourly])
    good = site.flow("good", triggers=[on_events(assetId="b")])
    daemon = site.daemon()
    site.send(report("a"))
    site.settle()
    site.sql.script(f"""
        UPDATE assetd.triggers SET {damage}, due = due - interval '2 hours' WHERE flow = '{bad}';
        UPDATE assetd.cursor SET loads = loads + 1, turn = turn + 1
    """)

    site.send(report("b"))

    site.ended(good)
    daemon.wait_for("trigger.failed", 2)
    assert [(one["flow"], one["triggerId"]) for one in status(site)["failedTriggers"]] == [(bad, "hourly"), (bad, "on")]
    assert "Problem: the trigger on of acme.bad has failed" in site.cli("status", "--check", status=1).stdout
    assert "not read while the trigger has failed" in site.cli("explain", bad, "b").stdout
    assert "has failed" in site.cli("replay", bad, "--since", "1h", status=1).stderr

    daemon.reload()

    wait_for(lambda: {row["trigger_id"] for row in site.executions(bad)} == {"on", "hourly"})
    assert [len(row["trigger"]["assets"]) for row in site.executions(bad) if row["trigger_id"] == "on"] == [2]
    assert len(site.executions(good)) == 1
    assert status(site)["failedTriggers"] == []


def test_an_edit_keeps_a_triggers_place_and_disabling_it_does_not(site):
    site.flow("edited", triggers=[on_events()])
    site.flow("toggled", triggers=[on_events(disabled=True)])
    wrong = site.cli("report", input=f"oops\n{json.dumps(report('t'))}\n", status=2)
    assert "stdin:1: not valid JSON" in wrong.stderr
    site.cli("flow", "resume", "acme.edited")  # This stores the flows, and reads no event.
    site.flow("edited", triggers=[on_events(assetId="t")])
    site.flow("toggled", triggers=[on_events()])
    site.cli("catch-up")
    assert [(row["flow"], row["revision"]) for row in site.executions()] == [("acme.edited", 2)]
    site.write("bare.yaml", f"database: {site.database}")
    assert [flow["revision"] for flow in site.json("-c", "bare.yaml", "flow", "list")] == [2, 2]
