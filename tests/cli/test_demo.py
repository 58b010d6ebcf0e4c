"""`assetd demo`, from the checkout and from an installed package."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from assetd.cli.setup import STARTER
from support.pages import Reader
from support.site import ROOT
from support.waiting import wait_for

pytestmark = pytest.mark.slow

installs = pytest.mark.skipif(not os.environ.get("ASSETD_TEST_PEERS"), reason="set ASSETD_TEST_PEERS=1 to install")


def processes_in(directory):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "cwd").startswith(str(directory)):
                found.append(process.name)
    return found


def check_demo(command, home):
    (home / "tmp").mkdir()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"TMPDIR": str(home / "tmp")}
    done = subprocess.run([*command, "demo"], cwd=home, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for part in (
        "Built the mart because warehouse.staged_orders was CREATED",
        "ion: 2 events sent in 1 file",
        "json: 2 events sent in 1 file",
        "COMPLETE build_mart.build: warehouse.staged_orders -> warehouse.revenue",
        "openlineage: 0 events sent",
        "2026-03-01  SUCCESS",
        "example.daily_revenue is held by the checks of payments",
        "payments: the check no_negative_amounts failed for 2026-03-03",
        "Try next",
    ):
        assert part in done.stdout
    assert list((home / "tmp").iterdir()) == []
    wait_for(lambda: not processes_in(home))


@pytest.mark.timeout(360)
def test_the_demo_tells_the_whole_story_though_the_hour_strikes_and_leaves_nothing_behind(home, tmp_path):
    """Its starter flows are swapped for a copy whose shipper's hour strikes every second."""
    starter = shutil.copytree(STARTER, tmp_path / "starter")
    shipper = starter / "flows/ship_lineage.yml"
    assert '"@hourly"' in shipper.read_text()
    shipper.write_text(shipper.read_text().replace('"@hourly"', '"* * * * * *"\n    withSeconds: true'))
    swapped = f"from assetd.cli import demo, main; demo.STARTER = demo.Path({str(starter)!r}); main.main()"
    check_demo([sys.executable, "-c", swapped], home)


@installs
@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "wheel of the sdist", "git"])
def test_the_demo_runs_from_an_installed_package(home, tmp_path, origin):
    package = f"git+file://{ROOT}"
    if origin != "git":
        only = ["--wheel"] if origin == "wheel" else []
        subprocess.run([sys.executable, "-m", "build", *only, "-o", tmp_path, ROOT], check=True)
        [package] = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip = tmp_path / "venv/bin/pip"
    subprocess.run([pip, "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", package], check=True)
    check_demo([tmp_path / "venv/bin/assetd"], home)
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.timeout(360)
def test_the_served_demo_has_three_things_wrong_and_a_retry_mends_one(home):
    printed = home / "printed.txt"
    with printed.open("w") as stream:
        demo = subprocess.Popen([sys.executable, "-m", "assetd", "demo", "--serve"], cwd=home, stdout=stream)
    try:
        wait_for(lambda: demo.poll() is not None or "Another run" in printed.read_text(), 300)
        reader = Reader(re.search(r"The pages are at (\S+)/ ", printed.read_text())[1])
        overview = reader.get("/")
        for words in ("3 things are wrong", "no_negative_amounts", "no row for CHF", "503"):
            assert words in overview.words

        reader.post(re.search(r'action="(/executions/\w+/retry)"', overview.html)[1])
        wait_for(lambda: "Last written" in reader.get("/assets/finance.revenue_report").words)
        assert "2 things are wrong" in reader.get("/").words
    finally:
        demo.terminate()
        assert demo.wait(60) == 0
