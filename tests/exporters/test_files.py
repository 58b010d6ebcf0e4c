import itertools
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from kestra import Kestra

from support.postgres import Sql
from support.shipping import positions, published, shipped, shipper, to_files
from support.site import report, table

# Runs assetd, which dies before or after one step of publishing.
DYING = """
import os, sys
from assetd.cli.main import main
from assetd.shipper.shipment import RangeShipment
left = int(sys.argv.pop(1))
def step():
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), 9)
fsync, rename, commit = os.fsync, os.rename, RangeShipment.commit
os.fsync = lambda *arguments: (step(), fsync(*arguments))
os.rename = lambda *arguments: (step(), rename(*arguments))
RangeShipment.commit = lambda *arguments: (step(), commit(*arguments))[1]
main()
"""


def test_late_commits_rollbacks_equal_times_and_zones_lose_and_repeat_nothing(site):
    shipper(site, to_files(maxLinesPerFile=400), to_files("ion", format="ION"))
    with Sql(site.database) as late, Sql(site.database) as undone:
        for connection, name in ((late, "late"), (undone, "undone")):
            connection("BEGIN")
            connection("SELECT assetd.report($1)", report(name))
        site.report(*(report(f"t{n}") for n in range(1000)))
        site.sql("UPDATE assetd.lineage_events SET time = (SELECT min(time) FROM assetd.lineage_events)")
        assert "files: 1,000 events sent in 3 files" in site.cli("ship").stdout
        site.env["TZ"] = "Pacific/Kiritimati"
        site.sql(f"ALTER DATABASE {site.database.rpartition('/')[2]} SET timezone = 'America/Adak'")
        assert "files: 0 events sent," in site.cli("ship").stdout
        late("COMMIT")
        undone("ROLLBACK")
    site.cli("catch-up")
    assert [event["outputs"][0]["id"] for event in shipped(site)] == [*(f"t{n}" for n in range(1000)), "late"]
    assert len(published(site)) == 4
    ion = [event for file in published(site, "ion") for event in Kestra.read(file)]
    assert positions(ion) == list(range(1, 1002))
    assert ion[0]["timestamp"] == datetime.fromisoformat(shipped(site)[0]["timestamp"]).astimezone(UTC)


@pytest.mark.timeout(600)
def test_a_kill_at_any_step_beside_a_consumer_leaves_each_event_in_one_file(site):
    shipper(site, to_files())
    site.report(report("a"), report("b"))
    plain = site.command

    def consume():
        taken = positions(shipped(site))
        for file in published(site):
            file.unlink()
        return taken

    site.cli("ship")
    assert consume() == [1, 2]
    for step in itertools.count(1):
        site.sql("DELETE FROM assetd.kv")
        site.command = [sys.executable, "-c", DYING, str(step)]
        if (status := site.cli("ship", status=None).returncode) == 0:
            break
        assert status == -signal.SIGKILL
        taken, site.command = consume(), plain
        site.sql("UPDATE assetd.exporter_leases SET until = now()")
        site.cli("ship")
        assert taken + consume() == [1, 2], f"killed at step {step}"
        assert not list((site.home / "state/files").glob("*.tmp"))
    assert step > 7


def test_two_runs_at_once_share_the_work(site):
    site.configure(lease="PT1H")  # Or a run that stalls is taken over, and fails.
    shipper(site, to_files(maxLinesPerFile=2))
    site.report(*(report(f"t{n}") for n in range(200)))
    assert [run.wait() for run in [site.spawn("ship"), site.spawn("ship")]] == [0, 0]
    assert positions(shipped(site)) == list(range(1, 201))


@pytest.fixture
def small_disk(site):
    directory = site.home / "state/files"
    directory.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", directory], capture_output=True).returncode:
        site.env["PYTHONDONTWRITEBYTECODE"] = "1"  # The limit would leave cut-off files in every process's cache.
        site.command = ["prlimit", "--fsize=65536", *site.command]
        yield lambda: site.command.__delitem__(slice(2))
    else:
        yield lambda: subprocess.run(["mount", "-o", "remount,size=4m", directory], check=True)
        subprocess.run(["umount", directory], check=True)


def test_a_full_disk_shows_no_partial_file_and_loses_nothing(site, small_disk):
    shipper(site, to_files(maxLinesPerFile=2))
    site.report(report("a"), report("b"), report(table("big", text="x" * 100_000)))
    assert "cannot write to" in site.cli("ship", status=1).stdout
    assert positions(shipped(site)) == [1, 2]
    small_disk()
    site.cli("ship")
    assert positions(shipped(site)) == [1, 2, 3]
