"""The database goes away, falls silent, is replaced, or stands behind a pooler."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from assetd.app import assets
from assetd.catalog import search
from support.postgres import Postgres, Sql, run
from support.relay import Relay
from support.site import SHORT_LEASE, Site, on_events, report, shell, task
from support.waiting import free_port, is_alive, wait_for


@pytest.fixture
def own_postgres():
    with Postgres() as server:
        yield server


def events_of(daemon):
    return [json.loads(line)["event"] for line in daemon.output().splitlines()]


def with_shipper(site):
    files = task("json", "ee.assets.FileAssetExporter", format="JSON")
    site.flow("ship", task("ship", "ee.assets.AssetShipper", assetExporters=[files]))
    return site.flow("mart", triggers=[on_events()])


def shipped(site):
    lines = [line for file in sorted(site.home.glob("state/exports/*.json")) for line in file.read_text().splitlines()]
    return [json.loads(line)["outputs"][0]["id"] for line in lines]


def test_an_outage_at_the_start_or_later_is_waited_out_in_a_few_lines(own_postgres, new_site):
    site = new_site(own_postgres.url())
    flow = site.flow("mart", triggers=[on_events()])
    own_postgres.crash()
    daemon, impatient = site.spawn("run"), site.spawn("run")
    daemon.wait_for("database.unavailable")
    impatient.wait_for("database.unavailable")
    assert impatient.stop() == 0
    assert "the database is unavailable" in site.cli("status", status=1).stderr
    own_postgres.start()
    daemon.wait_for("database.available")

    own_postgres.crash()
    daemon.wait_for("database.unavailable", 2)
    own_postgres.start()
    site.send(report("orders"))

    assert site.ended(flow)[0]["state"] == "SUCCESS"
    daemon.wait_for("database.available", 2)
    stalled = "database.frozen_session_ended"  # A busy machine can bring this about.
    outages = [event for event in events_of(daemon) if event.startswith("database.") and event != stalled]
    assert outages == ["database.unavailable", "database.available"] * 2


@pytest.mark.parametrize("fault", ["refused", "silent"])
def test_a_stop_without_a_database_does_not_wait_for_the_drain(postgres, site, fault):
    with Relay(postgres.port) as relay:
        site.configure(database=relay.url(site.database), drain="PT1H")
        started = site.write("pid", "")
        site.flow("slow", shell("slow", f"echo $$ > {started}", "while :; do echo on; sleep 0.1; done"))
        daemon = site.daemon()
        site.cli("flow", "run", "acme.slow", "--no-wait")
        child = int(wait_for(started.read_text))
        if fault == "silent":
            relay.silence()
            wait_for(lambda: relay.stalled >= 3)
        else:
            relay.close()
            daemon.wait_for("database.unavailable")

        daemon.signal(signal.SIGTERM)

        assert daemon.popen.wait(45) == 0  # Less than a statement's own time-out.
    assert "daemon.drain_abandoned" in events_of(daemon)
    assert events_of(daemon)[-1] == "daemon.stopped"
    wait_for(lambda: not is_alive(child))


def test_a_session_frozen_in_mid_result_is_ended_and_other_transactions_are_left_alone(postgres, site, new_database):
    site.configure(lease=SHORT_LEASE)
    flow = site.flow("mart", triggers=[on_events()])
    daemon = site.daemon()
    role = f"other_{urlsplit(site.database).path[1:]}"
    site.sql(f"CREATE ROLE {role} LOGIN")
    bystanders = [Sql(site.database), Sql(new_database()), Sql(site.database.replace("postgres@", f"{role}@"))]
    for bystander, name in zip(bystanders, ["psql", "assetd", "assetd"], strict=True):
        bystander.script(f"SET application_name = '{name}'; BEGIN; SELECT pg_current_xact_id()")

    async def hold_the_head(db):
        async with db.transaction() as connection:
            await connection.fetch("SELECT FROM assetd.head FOR UPDATE")
            await connection.fetch("SELECT pg_advisory_xact_lock(1), repeat('x', 50000000)")

    async def begin(db):
        return asyncio.create_task(hold_the_head(db))

    with Relay(postgres.port) as relay:
        site.sql("SELECT pg_advisory_lock(1)")
        db = site.connect(relay.url(site.database))
        holder = run(begin(db))
        waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        backend = wait_for(lambda: site.sql.value(waiting))
        relay.silence()
        site.sql("SELECT pg_advisory_unlock(1)")
        site.send(report("orders"))

        assert site.ended(flow)[0]["state"] == "SUCCESS"
    assert "unavailable" in str(wait_for(lambda: holder.done() and holder.exception()))
    wait_for(lambda: backend in [line["backend"] for line in daemon.logged("database.frozen_session_ended")])
    for bystander in bystanders:
        with bystander:
            assert bystander.value("SELECT 1") == 1


def test_a_transaction_left_open_holds_back_nothing_and_its_report_is_not_missed(site):
    flow = with_shipper(site)
    site.daemon()
    with Sql(site.database) as slow:
        slow.script("BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE unrelated AS TABLE assetd.head")
        slow("SELECT assetd.report($1)", report("early"))
        site.send(report("late"))
        site.ended(flow)
        site.cli("ship")
        assert shipped(site) == ["late"]
        slow.script("COMMIT")

    site.ended(flow, 2)
    site.cli("ship")
    assert shipped(site) == ["late", "early"]


def test_a_changed_password_and_a_dropped_database_are_waited_out_and_a_replaced_one_is_refused(own_postgres, new_site):
    (own_postgres.home / "data/pg_hba.conf").write_text("host all postgres all trust\nhost all all all password\n")
    with Sql(own_postgres.url()) as admin:
        admin.script("SELECT pg_reload_conf(); CREATE ROLE app LOGIN PASSWORD 'hunter2'")
        admin("CREATE DATABASE app OWNER app")
        site = new_site(own_postgres.url("app", "app:hunter2"))
        site.configure(lease=SHORT_LEASE)
        daemon = site.daemon()
        admin("ALTER ROLE app PASSWORD 'changed'")

    def refusals(text):
        return (own_postgres.home / "server.log").read_text().count(text)

    # A restart ends every session. pg_terminate_backend would miss those still logging in, and one of them is enough.
    own_postgres.crash()
    daemon.wait_for("database.unavailable")
    own_postgres.start()
    told = "password authentication failed"  # Without waiting for the minute between an outage's lines.
    wait_for(lambda: any(told in line["error"] for line in daemon.logged("database.unavailable")), 40)
    refused = site.cli("run", status=2).stderr
    assert told in json.loads(refused)["error"]

    with Sql(own_postgres.url()) as admin:
        admin("ALTER ROLE app PASSWORD 'hunter2'")
        daemon.wait_for("database.available")

        own_postgres.drop("app")
        wait_for(lambda: refusals('database "app" does not exist') > 3)
        admin("CREATE DATABASE app OWNER app")
        wait_for(lambda: refusals("assetd.daemons"))
        site.cli("status")

    assert daemon.wait() == 1
    assert "replaced" in daemon.logged("daemon.refused")[0]["error"]
    assert "daemon.crashed" not in events_of(daemon)
    assert "hunter2" not in daemon.output() + refused


@pytest.mark.slow
def test_a_private_server_that_is_killed_comes_back():
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chmod(home, 0o755)
        site = Site(Path(home), None)
        site.flow("mart", triggers=[on_events()])
        daemon, pid_file = site.daemon(), site.home / "state/postgres/data/postmaster.pid"
        try:
            os.kill(int(pid_file.read_text().split()[0]), signal.SIGKILL)
            daemon.wait_for("database.available")
            site.report(report("orders"))
            assert daemon.wait_for("execution.finished")["state"] == "SUCCESS"
        finally:
            assert daemon.stop() == 0, daemon.output()
        assert not pid_file.exists()


def test_a_dump_restored_into_a_fresh_cluster_goes_on_where_it_was(site, own_postgres):
    flow = with_shipper(site)
    site.send(report("shipped", taskRunId="first"))
    site.cli("catch-up")
    run(search.index_some(site.db))
    site.report(report("pending"))
    site.send(report("in_inbox"))

    restored, programs = own_postgres.url(own_postgres.create()), own_postgres.programs
    dump = [programs / "pg_dump", "--format=custom", "--schema=assetd", site.database]
    restore = [programs / "pg_restore", "--single-transaction", "--no-owner", f"--dbname={restored}"]
    subprocess.run(restore, input=subprocess.run(dump, capture_output=True, check=True).stdout, check=True)
    site.configure(database=restored)
    site.report(report("shipped", taskRunId="first"), report("new"))
    site.cli("catch-up")

    executions = site.json("execution", "list", "--flow", flow)
    assert sorted(one["trigger"]["asset"]["id"] for one in executions) == ["in_inbox", "new", "pending", "shipped"]
    assert shipped(site) == ["shipped", "pending", "new", "in_inbox"]
    assert [one["id"] for one in site.json("asset", "list", "--search", "P")] == ["pending", "shipped"]


@pytest.fixture
def pgbouncer(postgres):
    """Its port."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("PgBouncer is not installed: apt install pgbouncer")
    port, settings, users = free_port(), postgres.home / "pgbouncer.ini", postgres.home / "users.txt"
    users.write_text('"postgres" ""\n')
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {users}\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    with subprocess.Popen([program, settings], cwd="/", **postgres.as_server) as process:
        yield port
        process.kill()


def test_all_of_it_works_through_pgbouncer_in_transaction_mode(postgres, pgbouncer, new_site):
    site = new_site(postgres.url(postgres.create()))
    site.configure(database=site.database.replace(f":{postgres.port}/", f":{pgbouncer}/"))
    flow, names = with_shipper(site), [f"table{n}" for n in range(300)]
    daemons = site.spawn("run"), site.spawn("run")
    for daemon in daemons:
        daemon.wait_for("daemon.ready")

    site.send(*map(report, names[:150]))
    site.report(*map(report, names[150:]))
    site.cli("catch-up")

    assert [row["state"] for row in site.executions(flow)] == ["SUCCESS"] * 300
    assert sorted(shipped(site)) == sorted(names)
    run(search.index_some(site.db))
    assert [one["id"] for one in site.call(assets.search, words="le299")] == ["table299"]
    for daemon in daemons:
        assert daemon.stop() == 0
        assert "database.unavailable" not in events_of(daemon)[events_of(daemon).index("daemon.ready") :]
