"""The manual describes all of `assetd.plugin`, and its plug-ins work as they are written."""

import os
import pty
import re
import sqlite3
import subprocess
import sys
from contextlib import suppress

import pytest

from assetd import plugin
from support.shipping import shipper
from support.site import ROOT, report

PAGE = (ROOT / "docs/plugins.md").read_text()
COUNT_WORDS, DISK_USAGE, LEDGER_EXPORTER = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def test_the_manual_has_every_name_that_a_plug_in_can_import():
    assert [name for name in plugin.__all__ if not re.search(rf"`{name}[`(\[.]", PAGE)] == []


@pytest.mark.parametrize("interface", [plugin.Context, plugin.Shipment])
def test_the_manual_has_exactly_the_members_of_what_a_plug_in_is_given(interface):
    members = {name for name in (*vars(interface), *interface.__annotations__) if not name.startswith("_")}
    rows = "".join(re.findall(r"^\|.*?\|", PAGE, re.M))
    assert set(re.findall(rf"\b{interface.__name__.lower()}\.(\w+)", rows)) == members


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("assetd.plugin", {"aiohttp", "amazon.ion", "asyncpg", "duckdb", "yarl"}),
        ("assetd.tasks.sql_process", {"amazon.ion", "assetd.plugin", "pydantic"}),
    ],
)
@pytest.mark.slow
def test_an_import_loads_no_library_that_would_slow_the_start(module, heavy):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert heavy & set(loaded.split()) == set()


def test_the_older_import_paths_give_the_same_objects():
    from assetd.model import exporter
    from assetd.runner import context, process

    for module in (exporter, context, process):
        assert [name for name in module.__all__ if getattr(module, name) is not getattr(plugin, name)] == []


def test_the_manuals_task_types_are_found_through_their_entry_points(site):
    site.write("acme_tasks.py", COUNT_WORDS + DISK_USAGE)
    (site.home / "acme_tasks-1.dist-info").mkdir()
    site.write("acme_tasks-1.dist-info/METADATA", "Name: acme-tasks\nVersion: 1\n")
    entries = "[assetd.tasks]\ncom.acme.CountWords = acme_tasks:CountWords\ncom.acme.DiskUsage = acme_tasks:DiskUsage\n"
    site.write("acme_tasks-1.dist-info/entry_points.txt", entries)
    site.env["PYTHONPATH"] = ":".join(filter(None, [str(site.home), site.env.get("PYTHONPATH")]))
    count = {"id": "count", "type": "com.acme.CountWords", "sourceText": "in {{ flow.id }} flow"}
    usage = {"id": "usage", "type": "com.acme.DiskUsage", "directory": str(site.home / "acme_tasks-1.dist-info")}

    outputs = {run["taskId"]: run["outputs"] for run in site.run(site.flow("words", count, usage))["taskRuns"]}

    assert outputs["count"] == {"words": 3}
    assert outputs["usage"]["kib"] >= 0
    assert "com.acme.CountWords" in site.cli("schema").stdout
    site.write("acme_tasks-1.dist-info/entry_points.txt", entries.replace("acme_tasks:CountWords", "json:loads"))
    assert "no subclass of Task" in site.cli("validate", status=2).stderr


def test_the_documented_exporter_is_found_through_its_entry_point_with_a_bar_on_a_terminal(site, tmp_path):
    [(name, target)] = re.findall(r'"(com\..*Exporter)" = "(.*)"', PAGE)
    (tmp_path / "ledger_exporter.py").write_text(LEDGER_EXPORTER)
    (info := tmp_path / "ledger_exporter-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ledger-exporter\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[assetd.exporters]\n{name} = {target}\n")
    shipper(site, {"id": "ledger", "type": name, "path": "ledger.db"})
    site.send(report("a"), report("b"))
    screen, terminal = pty.openpty()
    env = site.env | {"PYTHONPATH": str(tmp_path), "TERM": "xterm"}
    process = subprocess.Popen([*site.command, "catch-up"], cwd=site.home, env=env, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, suppress(OSError):
        while piece := stream.read(4096):
            shown += piece
    assert process.wait() == 0, shown.decode()
    assert re.search(r"ship\.ledger .*━.*2/2", shown.decode())
    assert b"ship.ledger: 2 events sent" in shown
    with sqlite3.connect(site.home / "state/ledger.db") as ledger:
        assert ledger.execute("SELECT position FROM lineage").fetchall() == [(1,), (2,)]
