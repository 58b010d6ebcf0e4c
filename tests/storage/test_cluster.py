"""The private cluster, and the demo that stands on it."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from assetd.cli.setup import STARTER
from assetd.model.errors import AssetdError, BadInput
from assetd.storage import cluster
from support.postgres import Sql
from support.site import ROOT, Site
from support.waiting import is_alive, wait_for

installs = pytest.mark.skipif(not os.environ.get("ASSETD_TEST_PEERS"), reason="set ASSETD_TEST_PEERS=1 to install")


@pytest.fixture
def home():
    """Unlike pytest's own directories, the server's account can enter this one."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture
def private(home):
    site = Site(home, None)
    yield site
    site.close()
    if (pid := server_pid(home / site.settings["stateDir"])) and is_alive(pid):
        os.kill(pid, signal.SIGQUIT)
        wait_for(lambda: not is_alive(pid))


def server_pid(state):
    file = state / "postgres/data/postmaster.pid"
    return int(file.read_text().split()[0]) if file.exists() else None


def processes_in(directory):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "cwd").startswith(str(directory)):
                found.append(process.name)
    return found


def test_commands_at_once_share_one_cluster_under_a_long_odd_path_and_the_last_stops_it(private):
    private.configure(stateDir="it's $HOME, `é`/" + "long" * 30)
    commands = [private.spawn("kv", "set", "acme", f"key{n}", "1") for n in range(3)]
    assert [command.wait() for command in commands] == [0, 0, 0]
    assert server_pid(private.home / private.settings["stateDir"]) is None
    assert len(private.json("kv", "list")) == 3


def test_the_cluster_is_private_stays_while_it_is_used_and_survives_kills(private):
    state = private.home / "state"
    daemon = private.daemon()
    server = server_pid(state)
    private.cli("kv", "set", "acme", "key", "kept")
    assert server_pid(state) == server
    assert stat.S_IMODE((state / "postgres").stat().st_mode) == 0o700
    with Sql(cluster.Cluster(state).url) as sql:
        assert (sql.value("SHOW listen_addresses"), sql.value("SHOW fsync")) == ("", "on")

    daemon.kill()
    follower = private.spawn("event", "list", "--follow")
    private.cli("asset", "set", "t", "--type", "Table")
    wait_for(lambda: "CREATED" in follower.output())
    follower.signal(signal.SIGINT)
    assert follower.wait() == 130
    assert server_pid(state) is None

    daemon = private.daemon()
    daemon.kill()
    os.kill(server := server_pid(state), signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{server}").exists())
    assert private.cli("kv", "get", "acme", "key").stdout == "kept\n"
    assert server_pid(state) is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs the server as another user")
def test_root_is_told_of_a_directory_that_the_server_cannot_reach_and_it_stays_closed(home):
    (home / "closed").mkdir(mode=0o700)
    with pytest.raises(BadInput, match=f"cannot enter {home}/closed"):
        cluster.Cluster(home / "closed/state").join()
    assert stat.S_IMODE((home / "closed").stat().st_mode) == 0o700
    assert list((home / "closed").iterdir()) == []


def test_missing_programs_are_named_with_the_way_to_install_them():
    with pytest.raises(AssetdError, match=r"PostgreSQL 99.*apt install postgresql"):
        cluster.find_programs("99")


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
