"""The private cluster."""

import os
import signal
import stat
from pathlib import Path

import pytest

from assetd.model.errors import AssetdError, BadInput
from assetd.service import cluster
from support.postgres import Sql
from support.site import Site
from support.waiting import is_alive, wait_for

pytestmark = pytest.mark.slow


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
