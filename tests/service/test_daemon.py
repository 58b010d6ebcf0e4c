"""Signals, systemd's notifications, and several daemons on one database."""

import signal
import socket
from uuid import uuid4

import pytest

from support.site import LOG, SHORT_LEASE, on_events, report, shell
from support.waiting import is_alive, wait_for


def gated(site, name):
    """A task that notes each start, with a child's process id, and then waits for the file `name`."""
    starts = site.home / f"{name}.starts"
    starts.touch()
    wait = f"while [ ! -e {site.home / name} ]; do sleep 0.05; done"
    return shell(name, f"sleep 600 & echo $! >> {starts}", wait), lambda: list(map(int, starts.read_text().split()))


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_of_readiness_reloads_and_the_stop(site, abstract):
    name, heard = f"assetd-test-{uuid4()}", []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(f"\0{name}" if abstract else str(site.home / "n"))
        channel.settimeout(60)
        site.env |= {"NOTIFY_SOCKET": f"@{name}" if abstract else str(site.home / "n"), "WATCHDOG_USEC": "1500000"}

        def until(line):
            while line not in (lines := channel.recv(4096).decode().split("\n")):
                heard.extend(lines)
            return lines

        daemon = site.spawn("run")
        assert "STATUS=0 executions running, 0 finished since the start" in until("READY=1")
        assert set(heard) == {"WATCHDOG=1", "STATUS=Waiting for the database"}
        until("WATCHDOG=1")
        site.write("flows/bad.yml", "id: [")
        daemon.signal(signal.SIGHUP)
        until("RELOADING=1")
        assert "The last reload was refused" in until("READY=1")[1]
        daemon.signal(signal.SIGTERM)
        until("STOPPING=1")
        # Reading comes before waiting: the socket may hold only ten messages, and the watchdog's would fill it.
        until("STATUS=Stopped")
        assert daemon.wait() == 0
        refused = site.spawn("run")
        until("STATUS=Ended with an error: see the log")
        assert refused.wait() == 2


def test_a_reload_takes_all_files_or_none(site):
    flow = site.flow("mart", LOG | {"message": "old"}, triggers=[on_events()])
    daemon = site.daemon()
    site.flow("mart", LOG | {"message": "new"}, triggers=[on_events()])
    site.flow("broken", {"id": "t", "type": "no.such.Type"})

    daemon.signal(signal.SIGHUP)
    [error] = daemon.wait_for("daemon.reload_refused")["errors"]
    site.send(report("orders"))
    assert "acme.broken.yml:" in error and "no.such.Type" in error
    assert site.messages(site.ended(flow)[0]["id"]) == ["old"]

    site.flow("broken")
    site.configure(tenant="other")
    daemon.reload()
    site.send(report("orders"))
    assert site.messages(site.ended(flow, 2)[1]["id"]) == ["new"]
    assert daemon.logged("daemon.reloaded")[0]["needsRestart"] == ["tenant"]


def test_a_stop_lets_running_tasks_finish_and_a_second_signal_hands_back_the_rest(site):
    (quick, quick_starts), (slow, slow_starts) = gated(site, "quick"), gated(site, "slow")
    site.configure(drain="PT10M")
    site.flow("quick", quick, triggers=[on_events()])
    site.flow("slow", slow, triggers=[on_events()])
    daemon = site.daemon()
    site.send(report("orders"))
    wait_for(lambda: quick_starts() and slow_starts())

    daemon.signal(signal.SIGTERM)
    assert daemon.wait_for("daemon.stopping")["running"] == 2
    (site.home / "quick").touch()
    assert site.ended("acme.quick")[0]["state"] == "SUCCESS"
    assert daemon.stop() == 0

    [left] = site.executions("acme.slow")
    assert (left["state"], left["lease"]) == ("RUNNING", None)
    wait_for(lambda: not is_alive(slow_starts()[0]))
    assert site.sql("TABLE assetd.daemons") == []


HOLD_HEARTBEATS = """
CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    LOOP
        BEGIN
            PERFORM pg_advisory_xact_lock(1);
            RETURN NULL;
        EXCEPTION WHEN query_canceled THEN NULL;
        END;
    END LOOP;
END $$;
CREATE TRIGGER hold BEFORE INSERT OR UPDATE ON assetd.daemons EXECUTE FUNCTION hold();
SELECT pg_advisory_lock(1);
"""


def test_a_heartbeat_that_arrives_after_the_stop_does_not_bring_the_daemon_back(site):
    site.configure(lease=SHORT_LEASE)

    def sessions(condition):
        ours = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'assetd'"
        return site.sql(f"{ours} AND {condition}")

    daemon = site.daemon()
    site.sql.script(HOLD_HEARTBEATS)
    wait_for(lambda: sessions("wait_event = 'advisory'"))

    assert daemon.stop() == 0
    site.sql("SELECT pg_advisory_unlock(1)")

    wait_for(lambda: not sessions("true"))
    assert site.sql("TABLE assetd.daemons") == []


def test_what_outlasts_the_drain_goes_to_another_daemon_without_waiting_for_the_lease(site):
    step, starts = gated(site, "gate")
    site.configure(lease="PT1H")
    flow = site.flow("slow", step, triggers=[on_events()])
    first = site.daemon()
    site.send(report("orders"))
    wait_for(starts)
    site.daemon()

    assert first.stop() == 0
    wait_for(lambda: len(starts()) == 2)
    (site.home / "gate").touch()

    assert [(row["state"], row["resumptions"]) for row in site.ended(flow)] == [("SUCCESS", 0)]


def test_a_killed_daemons_children_die_and_another_resumes_after_the_finished_tasks(site):
    step, starts = gated(site, "gate")
    flow = site.flow("slow", shell("first", f"echo ran >> {site.home}/first"), step, triggers=[on_events()])
    first = site.daemon()
    site.send(report("orders"))
    [child] = wait_for(starts)
    second = site.daemon()

    first.kill()
    wait_for(lambda: not is_alive(child))
    site.expire_leases()
    wait_for(lambda: len(starts()) == 2)
    (site.home / "gate").touch()

    [execution] = site.ended(flow)
    assert execution["state"] == "SUCCESS"
    assert (site.home / "first").read_text() == "ran\n"
    resumed = second.wait_for("execution.resumed")
    assert (resumed["flow"], resumed["execution"], resumed["asset"]) == (flow, execution["id"], "orders")


def test_a_frozen_daemons_execution_resumes_elsewhere_and_its_late_writes_are_refused(site):
    site.configure(lease=SHORT_LEASE)
    step, starts = gated(site, "gate")
    outputs = {"outputs": [{"id": "mart", "type": "table"}]}
    flow = site.flow("slow", step | {"assets": outputs}, LOG, triggers=[on_events(assetId="orders")])
    frozen = site.daemon()
    site.send(report("orders"))
    wait_for(starts)
    site.daemon()

    frozen.signal(signal.SIGSTOP)
    (site.home / "gate").touch()
    [execution] = site.ended(flow)
    frozen.signal(signal.SIGCONT)
    frozen.wait_for("execution.lease_lost")
    assert frozen.stop() == 0

    assert site.executions(flow) == [execution]
    assert site.messages(execution["id"]).count("ran") == 1
    assert [kind for kind, asset in site.events() if asset == "mart"] == ["CREATED", "USED"]


def test_two_daemons_share_the_queue_and_leave_a_paused_flow_until_it_is_resumed(site):
    step, starts = gated(site, "gate")
    site.configure(workers=2)
    flow = site.flow("slow", step, triggers=[on_events()])
    site.flow("other", triggers=[on_events()])
    daemons = site.daemon(), site.daemon()

    site.cli("flow", "pause", flow)
    site.send(*(report(f"table{n}") for n in range(4)))
    site.ended("acme.other", 4)
    assert [row["state"] for row in site.executions(flow)] == ["QUEUED"] * 4
    assert site.json("status", "--check", "--max-lag", "PT0S")[0]["queue"]["paused"] == [{"flow": flow, "queued": 4}]

    site.cli("flow", "resume", flow)
    wait_for(lambda: len(starts()) == 4)
    assert [[line["flow"] for line in one.logged("execution.started")].count(flow) for one in daemons] == [2, 2]
