"""Who migrates and when, with made-up migrations after the real ones."""

import signal
import sys

import pytest

from assetd.storage.migrate import MIGRATIONS
from support.site import on_events, report, shell, table
from support.waiting import wait_for

LATEST = len(MIGRATIONS)

# Runs a later assetd: one with the migrations of a directory too, and with seconds where the real one has minutes.
LATER = """
import pathlib, sys
from assetd.cli.main import main
from assetd.storage import connection, migrate
migrate.MIGRATIONS += sorted(pathlib.Path(sys.argv.pop(1)).glob("*.sql"))
migrate.PROGRESS_SECONDS, connection.STATEMENT_SECONDS = 0.1, float(sys.argv.pop(1))
main()
"""
GATED = "CREATE TABLE assetd.later (); SELECT pg_advisory_xact_lock(1)"


@pytest.fixture
def later(site, new_site):
    def install(statement_seconds=60, **migrations):
        upgraded = new_site(site.database)
        for name, script in migrations.items():
            upgraded.write(f"{name.replace('_batches', '.batches')}.sql", script)
        upgraded.command = [sys.executable, "-c", LATER, str(upgraded.home), str(statement_seconds)]
        return upgraded

    return install


def version(site):
    return site.sql.value("SELECT max(version) FROM assetd.migrations")


def waits_at_the_gate(site):
    return site.sql("SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'")


def test_the_migrations_are_numbered_without_a_gap():
    assert [int(file.name[:4]) for file in MIGRATIONS] == list(range(1, LATEST + 1))


def test_a_new_database_gets_every_migration_with_no_warning_of_an_upgrade(postgres, new_site):
    site = new_site(postgres.url(postgres.create()))

    assert "migration.started" not in site.cli("migrate").stderr
    assert version(site) == LATEST


def test_a_migration_outlasts_every_time_out_and_logs_that_it_is_running(site, later):
    site.sql("SELECT pg_advisory_lock(1)")
    for setting in ("statement_timeout", "lock_timeout"):
        site.sql(f"ALTER DATABASE {site.database.rpartition('/')[2]} SET {setting} = '3s'")
    command = later(statement_seconds=3, slow=GATED).spawn("migrate")

    def has_outlasted_them():
        assert command.popen.poll() is None, command.output()
        return [line for line in command.logged("migration.running") if line["seconds"] > 4 and "migration" in line]

    assert wait_for(has_outlasted_them)[0]["migration"] == "slow.sql"
    site.sql("SELECT pg_advisory_unlock(1)")

    assert command.wait() == 0
    assert f"at version {LATEST + 1}" in command.output()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_migration_leaves_nothing_and_frees_its_lock(site, later, number):
    site.sql("SELECT pg_advisory_lock(1)")
    upgraded = later(slow=GATED)
    command = upgraded.spawn("migrate")
    wait_for(lambda: waits_at_the_gate(site))

    command.signal(number)

    assert command.wait() in (130, -signal.SIGKILL)
    wait_for(lambda: not waits_at_the_gate(site))
    assert (version(site), site.sql.value("SELECT to_regclass('assetd.later')")) == (LATEST, None)
    site.sql("SELECT pg_advisory_unlock(1)")
    upgraded.cli("migrate")
    assert version(site) == LATEST + 1


def test_a_migration_in_batches_goes_on_where_it_was_killed(site, later):
    site.sql.script(
        "CREATE TABLE large AS SELECT n, 0 AS visits FROM generate_series(1, 1000) n; SELECT pg_advisory_lock(1)"
    )
    batch = """
        UPDATE large SET visits = visits + 1 WHERE n IN (SELECT n FROM large WHERE visits = 0 ORDER BY n LIMIT 100)
            AND CASE (SELECT sum(visits) FROM large) WHEN 500 THEN pg_advisory_xact_lock(1)::text = '' ELSE true END
    """
    upgraded = later(fill_batches=batch)
    command = upgraded.spawn("migrate")
    wait_for(lambda: any(line.get("rows") == 500 for line in command.logged("migration.running")))

    command.kill()

    wait_for(lambda: not waits_at_the_gate(site))
    assert (version(site), site.sql.value("SELECT sum(visits) FROM large")) == (LATEST, 500)
    site.sql("SELECT pg_advisory_unlock(1)")
    upgraded.cli("migrate")
    assert (version(site), site.sql("SELECT DISTINCT visits FROM large")) == (LATEST + 1, [{"visits": 1}])


def test_a_migration_that_fails_is_named_and_those_before_it_stay(site, later):
    done = later(a="CREATE TABLE assetd.later ()", b="SELECT 1 / 0").cli("migrate", status=1)
    assert "the migration b.sql failed, and was rolled back: division by zero" in done.stderr
    assert version(site) == LATEST + 1


def test_another_command_migrates_only_when_no_daemon_is_alive(site, later):
    site.configure(lease="PT1H")
    daemon, upgraded = site.daemon(), later(more="CREATE TABLE assetd.later ()")

    assert f"pid {daemon.pid}) is running on schema {LATEST}" in upgraded.cli("status", status=1).stderr
    assert version(site) == LATEST

    assert daemon.stop() == 0
    assert "Upgrading the schema" in upgraded.cli("status").stderr
    assert version(site) == LATEST + 1


def test_a_daemon_that_finds_a_newer_schema_stops_and_loses_nothing(site, later):
    gate = site.home / "gate"
    writes = shell("s", f"until test -e {gate}; do sleep 0.1; done", assets={"outputs": [table("mart")]})
    flow = site.flow("mart", writes, triggers=[on_events(assetId="orders")])
    site.configure(lease="PT1H")  # No heartbeat comes by itself, so the daemon learns of the schema from a statement.
    daemon = site.daemon()
    site.send(report("orders"))
    daemon.wait_for("execution.started")
    site.sql.script(
        f"ALTER TABLE assetd.links RENAME flow_id TO job; INSERT INTO assetd.migrations VALUES ({LATEST + 1})"
    )

    gate.touch()

    daemon.wait_for("database.unavailable")
    site.sql("NOTIFY assetd, 'heartbeat'")
    assert daemon.wait() == 1
    assert f"has schema {LATEST + 1}, and this assetd knows up to" in daemon.logged("daemon.refused")[0]["error"]
    site.sql.script("ALTER TABLE assetd.links RENAME job TO flow_id; UPDATE assetd.executions SET due = now()")
    site.sql("DELETE FROM assetd.daemons")
    upgraded = later(more="SELECT")
    upgraded.configure(flows=[str(site.home / "flows")])
    upgraded.cli("catch-up")
    assert [row["state"] for row in site.executions(flow)] == ["SUCCESS"]
    assert site.events().count(("CREATED", "mart")) == 1


@pytest.mark.parametrize("change", ["CREATE TABLE assetd.later ()", "ALTER TABLE assetd.identity RENAME TO later"])
def test_a_daemon_stops_on_a_newer_schema_whether_or_not_its_heartbeat_still_works(site, change):
    site.configure(lease="PT1S")
    daemon = site.daemon()

    site.sql.script(f"INSERT INTO assetd.migrations VALUES ({LATEST + 1}); {change}")

    assert daemon.wait() == 1
    assert "Upgrade assetd" in daemon.logged("daemon.refused")[0]["error"]


def test_a_newer_daemon_migrates_and_the_older_one_stops_at_once(site, later):
    site.configure(lease="PT1H")
    old = site.daemon()
    wait_for(
        lambda: site.sql(
            "SELECT FROM pg_stat_activity WHERE datname = current_database() AND query ~ '^(LISTEN|SELECT$)'"
        )
    )

    new = later(more="CREATE TABLE assetd.later ()").daemon()

    assert new.logged("migration.started")[0]["message"].endswith(f"pid {old.pid}")
    assert old.wait() == 1
    assert "Upgrade assetd" in old.logged("daemon.refused")[0]["error"]
