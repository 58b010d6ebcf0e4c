"""The log is JSON, and shows no password."""

import json
import subprocess
import sys

import pytest

from support.waiting import free_port


@pytest.mark.parametrize(
    "config",
    [
        "database: postgresql://assetd:hunter2@127.0.0.1:port/db",
        "database: mysql://assetd:hunter2@127.0.0.1/db",
        'database: "postgresql://assetd:hunter2@127.0.0.1/db\nworkers: 1',
        "database: [postgresql://assetd:hunter2@127.0.0.1/db]",
    ],
)
def test_a_bad_config_is_refused_in_json_without_the_password(site, config):
    site.write("assetd.yaml", config)

    logged = site.cli("run", status=2).stderr

    assert {json.loads(line)["event"] for line in logged.splitlines()} == {"daemon.refused"}
    assert "hunter2" not in logged


@pytest.mark.slow
def test_whatever_a_library_prints_is_one_json_line_without_the_password():
    program = """
import asyncio, contextlib, logging, sys, threading, warnings, structlog
from assetd.config.settings import Config
from assetd.model.errors import AssetdError
from assetd.service import logs
from assetd.service.opening import opened

url = f"postgresql://assetd:library%2Elog@127.0.0.1:{sys.argv[1]}/db?sslpassword=hunter2"
logs.configure()
with contextlib.suppress(AssetdError):
    asyncio.run(opened(Config(database=url)).__aenter__())

def fail(*_):
    raise ValueError(f"{url}\\nlibrary.log")

logging.getLogger("some.library").warning("cannot reach %s", url)
warnings.warn(url)
thread = threading.Thread(target=fail)
thread.start()
thread.join()
type("Leaky", (), {"__del__": fail})()
structlog.get_logger().error("library.log", message=[ValueError(url)])
"""
    command = [sys.executable, "-c", program, str(free_port())]
    logged = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    lines = [json.loads(line) for line in logged.splitlines()]
    assert [line.pop("event") for line in lines] == ["library.log"] * 5
    for line in map(json.dumps, lines):
        assert "assetd:******@" in line
        assert not any(secret in line for secret in ("library%2Elog", "library.log", "hunter2"))
