"""A release's database and files, put back as they would be an hour after they were recorded."""

import hashlib
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support.postgres import Sql

HOME = "@HOME@"
"""Stands for the directory of the config."""
SETTINGS = {"stateDir": "disk", "http": {"listen": "127.0.0.1:0"}}


class Snapshot:
    def __init__(self, directory):
        self.directory = directory
        self.facts = json.loads((directory / "facts.json").read_text())
        elapsed = datetime.now(UTC) - datetime.fromisoformat(self.facts["recorded"]) - timedelta(hours=1)
        self._shift = timedelta(seconds=round(elapsed.total_seconds()))

    def restore(self, site):
        """Into a site whose database is empty."""
        site.configure(**SETTINGS)
        for file in (file for file in (self.directory / "site").rglob("*") if file.is_file()):
            copy = site.home / file.relative_to(self.directory / "site")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(self.read(file.relative_to(self.directory), site))
        with Sql(site.database) as sql:
            sql.script(self.read("database.sql", site))
        return site

    def read(self, name, site):
        """A file's text, with its times and paths moved."""

        def moved(found):
            return (datetime.fromisoformat(found[0]) + self._shift).isoformat(found[1])

        text = (self.directory / name).read_text().replace(HOME, str(site.home))
        return re.sub(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d", moved, text)

    def install_plug_ins(self, site):
        """The examples of the release's manual, and those that use every name that it documents."""
        for file in (*self.directory.glob("*.py"), Path(__file__).with_name("every_name.py")):
            (site.home / file.name).write_text(file.read_text())
        (site.home / "plug_ins-1.dist-info").mkdir()
        site.write("plug_ins-1.dist-info/METADATA", "Name: plug-ins\nVersion: 1\n")
        site.write(
            "plug_ins-1.dist-info/entry_points.txt",
            """
            [assetd.tasks]
            com.acme.CountWords = manual_task:CountWords
            com.acme.Task = every_name:EveryName
            [assetd.exporters]
            com.example.LedgerExporter = manual_exporter:LedgerExporter
            com.acme.Exporter = every_name:EveryNameExporter
            """,
        )
        site.env["PYTHONPATH"] = ":".join(filter(None, [str(site.home), site.env.get("PYTHONPATH")]))


def migrations_of(tree):
    files = sorted(tree.glob("daemon/**/migrations/*.sql"))
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
