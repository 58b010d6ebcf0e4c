"""The manual's plug-ins work as they are written."""

import os
import pty
import re
import sqlite3
import subprocess
from contextlib import suppress

from support.shipping import shipper
from support.site import ROOT, report


def test_the_manuals_task_type_is_found_through_its_entry_point(site):
    manual = (ROOT / "docs/tasks.md").read_text()
    site.write("acme_tasks.py", re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    (site.home / "acme_tasks-1.dist-info").mkdir()
    site.write("acme_tasks-1.dist-info/METADATA", "Name: acme-tasks\nVersion: 1\n")
    entries = "[assetd.tasks]\ncom.acme.CountWords = acme_tasks:CountWords\n"
    site.write("acme_tasks-1.dist-info/entry_points.txt", entries)
    site.env["PYTHONPATH"] = ":".join(filter(None, [str(site.home), site.env.get("PYTHONPATH")]))
    count = {"id": "count", "type": "com.acme.CountWords", "sourceText": "in {{ flow.id }} flow"}

    [run] = site.run(site.flow("words", count))["taskRuns"]

    assert run["outputs"] == {"words": 3}
    assert "com.acme.CountWords" in site.cli("schema").stdout
    site.write("acme_tasks-1.dist-info/entry_points.txt", entries.replace("acme_tasks:CountWords", "json:loads"))
    assert "no subclass of Task" in site.cli("validate", status=2).stderr


def test_the_documented_exporter_is_found_through_its_entry_point_with_a_bar_on_a_terminal(site, tmp_path):
    page = (ROOT / "docs/shipper.md").read_text()
    [code], [(name, target)] = re.findall(r"```python\n(.*?)```", page, re.S), re.findall(r'"(com\..*)" = "(.*)"', page)
    (tmp_path / "ledger_exporter.py").write_text(code)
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
