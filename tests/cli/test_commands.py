"""The commands, and how they work beside a daemon."""

import signal

from support.site import on_events, report, shell, table, task
from support.waiting import is_alive, wait_for


def test_ctrl_c_kills_what_flow_run_started(site):
    file = site.home / "pid"
    command = site.spawn("flow", "run", site.flow("slow", shell("s", f"echo $$ > {file}", "exec sleep 600")))
    pid = int(wait_for(lambda: file.exists() and file.read_text()))
    command.signal(signal.SIGINT)
    assert command.wait() == 130
    assert [row["state"] for row in site.executions()] == ["KILLED"]
    assert not is_alive(pid)


def test_logs_come_whole_and_control_characters_are_spelled_out(site):
    flow = site.flow("loud", shell("s", "seq 150", r"printf '\033[2J\n'"))
    site.report(report(table("t", note="\x1b[2J\x9b\u202e")))
    shown = [site.cli(*command).stdout for command in (("flow", "run", flow), ("asset", "show", "t"))]
    shown.append(site.cli("event", "list", "--json").stdout)
    assert all("[2J" in text and not set(text) & set("\x1b\x9b\u202e") for text in shown)
    assert len(site.json("execution", "logs", site.executions()[0]["id"])) == 151


def test_assets_are_set_locked_listed_and_deleted_by_hand(site):
    assert "no type" in site.cli("asset", "set", "t", status=2).stderr
    site.cli("asset", "set", "t", "--type", "T", "--namespace", "acme.sales", "-m", "rows=3", "-m", "note=a=b")
    [changed] = site.json("asset", "set", "t", "-m", "rows=null")
    assert (changed["type"], changed["metadata"]) == ("T", {"note": "a=b"})

    site.cli("asset", "lock", "t", "--owner", "ops")
    assert "locked by user:ops" in site.report(report("t", "u"), status=1).stderr
    assert "locked by user:ops" in site.cli("asset", "delete", "t", status=1).stderr
    assert [asset["id"] for asset in site.json("asset", "list", "--namespace", "acme", "--type", "T")] == ["t"]
    assert [(use["flowId"], use["direction"]) for use in site.json("asset", "usages", "u")] == [("outside", "OUTPUT")]

    site.cli("asset", "unlock", "t")
    site.cli("asset", "delete", "t")
    assert "there is no asset t" in site.cli("asset", "show", "t", status=1).stderr
    assert [event["event"] for event in site.json("event", "list", "--asset", "t", "--limit", 2)] == ["USED", "DELETED"]
    assert site.cli("event", "list", "--asset", "typo").stderr == "There are no events of typo.\n"


def test_the_kv_store_keeps_json_and_text(site):
    site.cli("kv", "set", "acme", "limit", "-5")
    site.cli("kv", "set", "acme", "name", "plain text")
    assert [entry["value"] for entry in site.json("kv", "list", "acme")] == [-5, "plain text"]
    assert site.cli("kv", "get", "acme", "name").stdout == "plain text\n"
    site.cli("kv", "delete", "acme", "name")
    assert "no key" in site.cli("kv", "get", "acme", "name", status=1).stderr


def test_a_live_daemon_runs_its_own_revision_and_a_retry_skips_what_succeeded(site):
    site.configure(lease="PT1H")  # A late heartbeat must not make the daemon look dead.
    counter, gate = site.home / "counter", site.home / "gate"
    flow = site.flow("two", shell("first", f"echo x >> {counter}"), shell("second", f"test -e {gate}"))
    daemon = site.daemon()
    site.flow("two")

    failed = site.cli("flow", "run", flow, status=1)
    assert "flows.differ" in failed.stderr
    [execution] = site.json("execution", "list", "--state", "failed")
    assert daemon.wait_for("execution.finished")["execution"] == execution["id"]

    gate.touch()
    site.cli("execution", "retry", execution["id"])
    site.settle()
    [shown] = site.json("execution", "show", execution["id"])
    assert [run["state"] for run in (shown, *shown["taskRuns"])] == ["SUCCESS"] * 3
    assert counter.read_text() == "x\n"
    assert "can be retried" in site.cli("execution", "retry", execution["id"], status=1).stderr


def test_help_imports_no_heavy_library_and_bad_usage_exits_with_2(site):
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    shown = site.cli("--help")
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "catch-up" in shown.stdout
    assert "cyclopts" in imported
    assert not imported & {"aiohttp", "asyncpg", "pydantic", "duckdb", "openlineage", "amazon", "lark", "structlog"}
    site.cli("no-such-command", status=2)


def test_catch_up_names_a_paused_flow_that_others_wait_for_and_does_not_hang(site):
    def calls(flow):
        return task("call", "core.flow.Subflow", namespace="acme", flowId=flow)

    site.flow("outer", calls("middle"), triggers=[on_events()], concurrency={"limit": 1})
    site.flow("middle", calls("inner"))
    site.cli("flow", "pause", site.flow("inner"))
    site.send(report("t"), report("t"))

    assert "acme.inner is paused, with 1 queued" in site.cli("catch-up").stdout
    assert [one["flowId"] for one in site.json("execution", "list", "--state", "running")] == ["middle", "outer"]
    assert [one["flowId"] for one in site.json("execution", "list", "--state", "queued")] == ["inner", "outer"]


def test_a_command_takes_over_from_a_dead_daemon_without_replacing_its_flows(site):
    site.configure(lease="PT1H")  # The daemon must count as alive until it is killed, however late its heartbeat.
    gate = site.home / "gate"
    flow, other = site.flow("waits", shell("s", f"until test -e {gate}; do sleep 0.1; done")), site.flow("other")
    daemon = site.daemon()
    (site.home / f"flows/{other}.yml").unlink()
    command = site.spawn("flow", "run", flow)
    daemon.wait_for("execution.started")
    [execution] = site.executions(flow)
    daemon.kill()
    gate.touch()

    def an_hour_passes():
        """Done until the command ends, since the daemon's last write may still be on its way."""
        site.sql("UPDATE assetd.daemons SET until = until - interval '1 hour'")
        site.sql("UPDATE assetd.executions SET due = due - interval '1 hour' WHERE lease = $1", execution["lease"])

    wait_for(lambda: an_hour_passes() or command.popen.poll() is not None)
    assert command.wait() == 0
    assert site.sql("SELECT key FROM assetd.flows WHERE removed") == []


def test_a_command_does_not_count_a_silent_database_as_time_without_a_daemon(site):
    """The daemon's row stands for one whose heartbeat comes a second after the database is back."""
    flow = site.flow("one")
    site.cli("catch-up")
    site.sql(
        "INSERT INTO assetd.daemons (id, host, config, pid, until) VALUES (gen_random_uuid(), '', '', 1, '3000-01-01')"
    )
    command = site.spawn("flow", "run", flow)
    wait_for(lambda: site.executions(flow))

    site.sql.script(
        """
        BEGIN; LOCK assetd.daemons; UPDATE assetd.daemons SET until = now(); SELECT pg_sleep(5.5); COMMIT;
        BEGIN; SELECT pg_sleep(1); UPDATE assetd.daemons SET until = '3000-01-01'; COMMIT
        """
    )

    assert [row["state"] for row in site.executions(flow)] == ["QUEUED"]
    site.daemon()
    assert command.wait() == 0


def test_a_flow_filter_refuses_an_unknown_name_and_accepts_a_removed_flow(site):
    flow = site.flow("daily")
    site.run(flow)
    assert flow in site.cli("execution", "list", "--flow", "daily", status=2).stderr
    site.sql("UPDATE assetd.flows SET removed = true")
    assert len(site.json("execution", "list", "--flow", flow)) == 1


def test_the_wrong_kind_of_file_is_named(site):
    site.flow("daily")
    site.write("empty.yml", "")
    assert "no flow in empty.yml" in site.cli("validate", "--strict", "empty.yml", status=2).stderr
    assert "assetd.yaml: 1 flow valid" in site.cli("validate", "assetd.yaml").stdout
    assert "empty.yml is a file" in site.cli("init", "empty.yml", status=2).stderr
    assert "Add --openlineage" in site.report({"eventType": "COMPLETE", "run": {}, "job": {}}, status=2).stderr
