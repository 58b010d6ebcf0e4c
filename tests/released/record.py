"""Makes a snapshot: `python -m released.record TREE DIRECTORY`, where TREE holds a commit and its .venv.

The commit's own programs write the database, and are stopped with every kind of work under way.
"""

import io
import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path

from released import surface
from released.snapshot import HOME, SETTINGS, Snapshot, migrations_of
from support.api import event
from support.postgres import Postgres
from support.shipping import shipper, to_files
from support.site import SHORT_LEASE, TABLE, Site, on_events, report, shell, table, task
from support.waiting import wait_for

# Runs assetd, which dies just before it renames an export file.
_DYING = """
import os
from importlib.metadata import entry_points
os.rename = lambda *arguments: os.kill(os.getpid(), 9)
entry_points(group="console_scripts")["assetd"].load()()
"""


def write_flows(site):
    site.flow("quiet")
    site.flow("join", triggers=[on_events(allOf=["a", "b"])])
    site.flow("burst", triggers=[on_events(assetId="clicks", debounce="PT30M")])
    site.flow("paused", triggers=[on_events(assetId="queued")])
    site.flow("late", triggers=[on_events(assetId="late")])
    site.flow("hourly", triggers=[task("t", "core.trigger.Schedule", cron="@hourly", recoverMissedSchedules="LAST")])
    stale = task("t", "kestra.ee.assets.FreshnessTrigger", assetId="locked", maxStaleness="PT30M", interval="PT30M")
    site.flow("stale", triggers=[stale])
    work = shell(
        "work",
        "test {{ taskrun.value }} = x -o {{ taskrun.attemptsCount }} = 1",
        retry={"type": "constant", "interval": "PT30M", "maxAttempts": 2},
        assets={"outputs": [{"id": "item_{{ taskrun.value }}", "type": TABLE}]},
    )
    site.flow(
        "retried",
        shell("make", "echo handed on > a.txt", outputFiles=["a.txt"]),
        task("each", "core.flow.ForEach", values=["x", "y"], tasks=[work]),
        shell("use", "cat a.txt", inputFiles={"a.txt": "{{ outputs.make.outputFiles['a.txt'] }}"}),
    )
    shipper(site, to_files("exports"))


def start_work(site):
    daemon = site.daemon()
    site.cli("flow", "pause", "acme.paused")
    site.cli("kv", "set", "acme", "answer", '{"is": 42}')
    first = report(table("a", rows=3, note="größer"), "locked", inputs=[{"id": "raw"}], taskRunId="first")
    site.report(first, *map(report, ("clicks", "clicks", "queued", "queued")))
    site.cli("asset", "lock", "locked", "--ttl", "P30D", "--owner", "keeper")
    site.send(report({"id": "untyped"}))
    started = event("START", "open", inputs=["source"], outputs=["target"]) | {"eventTime": now()}
    site.report(started, flags=["--openlineage"])
    site.cli("flow", "run", "acme.retried", "--no-wait")
    wait_for(lambda: "next starts" in site.cli("execution", "logs", site.executions("acme.retried")[0]["id"]).stdout)
    daemon.wait_for("inbox.parked")
    wait_for(lambda: not site.json("status")[0]["triggers"]["lag"])
    site.cli("ship")
    assert daemon.stop() == 0

    site.report(report("late"))
    plain, site.command = site.command, [site.command[0], "-c", _DYING]
    site.cli("ship", status=-signal.SIGKILL)
    site.command = plain
    site.send(report("late"))


def now():
    return datetime.now(UTC).isoformat(timespec="seconds")


def dump(server, site):
    """As plain statements, without pg_dump's comments and settings, which depend on its version."""
    command = [server.programs / "pg_dump", "--schema=assetd", "--inserts", "--no-owner", site.database]
    text = subprocess.run(command, env={"PGTZ": "UTC"}, capture_output=True, text=True, check=True).stdout
    noise = r"(?m)^(--( Name:| Data for| Postgre| Dumped|$)|\\|SET (?!check_function_bodies)\w+ = .*;$|$).*\n"
    return re.sub(noise, "", text)


def record(tree, directory, server, scratch):
    def new_site(name):
        site = Site(scratch / name, server.url(server.create()))
        site.command = [str(tree / ".venv/bin/python"), "-m", "assetd"]
        site.env.pop("PYTHONPATH", None)
        site.configure(lease=SHORT_LEASE, **SETTINGS)
        sites.append(site)
        return site

    def save(name, text):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text.replace(str(site.home), HOME))

    shutil.rmtree(directory, ignore_errors=True)
    site = new_site("recorded")
    write_flows(site)
    start_work(site)
    save("database.sql", dump(server, site))
    save("answers.json", one_a_line(surface.stored_answers(site)))
    save("facts.json", one_a_line({"recorded": now(), "migrations": migrations_of(tree)}))
    for file in (file for name in ("flows", "disk") for file in (site.home / name).rglob("*") if file.is_file()):
        save(Path("site", file.relative_to(site.home)), file.read_text())
    for name, page in (("manual_task.py", "tasks"), ("manual_exporter.py", "shipper")):
        save(name, re.search(r"```python\n(.*?)```", (tree / f"docs/{page}.md").read_text(), re.S)[1])
    names = surface.names(Snapshot(directory).restore(new_site("restored")), tree)
    save("names.json", one_a_line({owner: sorted(names[owner]) for owner in sorted(names)}))


def one_a_line(values):
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()) + "\n}\n"


sites = []
with Postgres() as postgres, tempfile.TemporaryDirectory() as temporary:
    try:
        record(Path(sys.argv[1]), Path(sys.argv[2]), postgres, Path(temporary))
    finally:
        with redirect_stdout(io.StringIO()):
            for opened in sites:
                opened.close()
print(f"Wrote {sys.argv[2]}.")
