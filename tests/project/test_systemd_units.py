"""The files in systemd/."""

import re
import shutil
import subprocess
import sys

import pytest

from support.site import ROOT, shell, task

pytestmark = pytest.mark.slow

UNITS = [ROOT / "systemd/assetd.service", ROOT / "systemd/assetd-catch-up.service"]

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


@needs_systemd
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_the_unit_verifies_and_its_exposure_is_at_most_two(unit, tmp_path):
    installed = tmp_path / unit.name
    installed.write_text(unit.read_text().replace("/opt/assetd/bin/assetd", f"{sys.executable} -m assetd"))

    verified = subprocess.run(["systemd-analyze", "verify", installed], capture_output=True, text=True)
    rated = subprocess.run(["systemd-analyze", "security", "--offline=true", installed], capture_output=True, text=True)

    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", rated.stdout)[1]) <= 2.0


def test_both_units_have_the_same_user_and_sandbox():
    service, catch_up = (unit.read_text().partition("User=")[2].partition("[Install]")[0].strip() for unit in UNITS)

    assert service == catch_up != ""


@needs_systemd
def test_sysusers_creates_the_units_user(tmp_path):
    (tmp_path / "etc").mkdir()
    command = ["systemd-sysusers", "--dry-run", f"--root={tmp_path}", ROOT / "systemd/assetd.sysusers"]

    assert "Creating user 'assetd'" in subprocess.run(command, capture_output=True, text=True, check=True).stderr


@needs_systemd
def test_scripts_and_sql_work_with_no_privileges_a_read_only_system_and_the_units_system_calls(site):
    probe = f"mount -t tmpfs tmpfs /tmp && mount -t tmpfs tmpfs /var/lib && {sys.executable} -c 'import assetd'"
    if subprocess.run(["unshare", "--mount", "sh", "-c", probe], cwd="/", capture_output=True).returncode:
        pytest.skip("needs root, mount namespaces, and a checkout outside /tmp and /var/lib")
    script = "import multiprocessing, ssl\nprint(sum(multiprocessing.get_context('fork').Pool(2).map(abs, [-1, -2])))"
    flow = site.flow(
        "confined",
        shell("shell", "grep -E 'CapEff|Seccomp:' /proc/self/status", "touch $(mktemp) ~/file", "test ! -w /var/tmp"),
        task("python", "scripts.python.Script", script=script),
        task("duckdb", "jdbc.duckdb.Query", sql="SELECT 42 AS answer", fetchType="FETCH_ONE"),
    )
    site.configure(stateDir="/var/lib/assetd")
    site.command = ["unshare", "--mount", sys.executable, ROOT / "tests/support/sandbox.py", UNITS[0], *site.command]

    execution = site.run(flow)

    assert site.messages(execution["id"])[:3] == ["CapEff:\t" + "0" * 16, "Seccomp:\t2", "3"]
