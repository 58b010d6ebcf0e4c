"""The manual's examples load, its links lead somewhere, and the tutorial works as it is written."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from textwrap import dedent

import pytest

from assetd.cli import demo
from assetd.cli.main import app
from assetd.config.settings import Config, load_config
from assetd.flows.loading import load_flows
from assetd.flows.steps import names_of
from assetd.service.cluster import Cluster
from support.intake import RULES
from support.postgres import run
from support.readiness import build, install_recipe, part
from support.site import ROOT, report
from support.triggers import age, tick
from support.waiting import free_port

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
A_TASK = "tasks: [{id: log, type: io.kestra.plugin.core.log.Log, message: hello}]\n"


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.M | re.S)


EXAMPLES = {f"{page.stem}-{n}": text for page in PAGES for n, (_, text) in enumerate(blocks(page, "yaml"))}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_yaml_example_loads(name, tmp_path):
    text, file = EXAMPLES[name], tmp_path / "example.yaml"
    if text.startswith("# assetd.yaml"):
        file.write_text(text)
        assert run(load_config(file, optional_keys=names_of(Config))).file == file
        return
    text += "" if re.search("^tasks:", text, re.M) else A_TASK
    file.write_text(text if text.startswith("id:") else f"id: example\nnamespace: docs\n{text}")
    assert len(load_flows(Config(flows=[file]))) == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        broken += [] if target.exists() and anchor in ("", *anchors) else [f"{path}#{anchor}"]
    assert broken == []


def test_the_readme_links_every_page_and_the_reference_has_every_command():
    assert set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text())) == {page.name for page in PAGES[1:]}
    reference = (ROOT / "docs/cli.md").read_text()
    for name in (name for name in app if not name.startswith("-")):
        commands = [f"{name} {sub}" for sub in app[name] if not sub.startswith("-")] or [name]
        assert [command for command in commands if f"`{command}" not in reference] == []


def test_the_impact_question_and_the_rename_print_what_the_lineage_page_shows(site):
    page = ROOT / "docs/lineage.md"
    [(_, reports)] = blocks(page, "json")
    site.write("shop.jsonl", reports)
    shown = re.findall(r"^    \$ assetd ((?:report|asset) .*)\n((?:    [^$].*\n)*)", page.read_text(), re.M)
    assert len(shown) == 4
    for command, lines in shown:
        assert site.cli(*command.split()).stdout == dedent(lines)


def test_the_readme_shows_the_demos_own_flow():
    assert demo._DAILY_JOIN in PAGES[0].read_text()


def test_the_daily_join_and_the_backfill_print_what_the_readiness_page_shows(site):
    page = ROOT / "docs/readiness.md"
    flow = install_recipe(site, "build_revenue")
    [(_, reports)] = blocks(page, "json")
    site.write("loads.jsonl", reports)
    shown = re.findall(r"^    \$ assetd ((?!waiting).*)\n((?:    [^$].*\n)*)", page.read_text(), re.M)
    assert len(shown) == 5
    for command, lines in shown:
        assert site.cli(*command.split()).stdout == dedent(lines)

    site.cli("backfill", flow, "--from", "2026-03-01", "--to", "2026-03-02")
    site.cli("catch-up")
    messages = [site.messages(row["id"]) for row in site.executions(flow)]
    assert messages == [["Joining 2026-03-02, from 2026-03-02T00:00:00.000000+01:00"]] * 2


def test_the_dbt_gate_of_the_readiness_page_holds_one_flow_and_starts_the_other(site):
    site.configure(openlineage=RULES)
    gate, alert = install_recipe(site, "publish"), install_recipe(site, "bad_data")
    for passed in (False, True):
        site.report(*build(f"run{passed}", "analytics.main.orders", passed=passed), flags=["--openlineage"])
        site.cli("catch-up")
        assert len(site.executions(gate)) == passed
    assert [site.messages(row["id"]) for row in site.executions(alert)] == [
        ["analytics.main.orders failed not_null.id"]
    ]


def test_the_six_oclock_alert_of_the_readiness_page_names_what_yesterday_lacks(site):
    flow = install_recipe(site, "late_data")
    assert site.cli("validate", "--strict").stderr == ""
    site.report(report(part("orders", "2026-03-29")))
    site.cli("catch-up")
    age(site, days=(datetime.now(UTC) - datetime(2026, 3, 28, tzinfo=UTC)).days)
    site.sql("UPDATE assetd.triggers SET due = '2026-03-30T04:00Z'")
    tick(site, datetime(2026, 3, 30, 5, tzinfo=UTC))
    site.sql("UPDATE assetd.triggers SET due = NULL")
    site.cli("catch-up")
    [execution] = site.executions(flow)
    assert site.messages(execution["id"]) == ["payments 2026-03-29: not written: no job is known to write it. "]


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_the_tutorial_works_word_for_word():
    """Only its directory and port are swapped, and the set-up that running this test has done is skipped.

    Two steps are added, since the text shows what is usual: the hourly shipper's tick moves half an hour away, and
    `explain` waits until the daemon has read the report, as it has by the time a person types.
    """
    script, expected = "", []
    for language, text in blocks(ROOT / "docs/tutorial.md", "sh|text"):
        if language == "sh":
            script += "echo ====\n" + text
            expected.append([])
        else:
            expected[-1] = text.splitlines()
    move_tick = f"sed -i 's/@hourly/{(datetime.now(UTC).minute + 30) % 60} * * * */' flows/ship_lineage.yml\n"
    let_read = "until assetd status | grep '^Triggers  *up to date' > /dev/null; do sleep 0.1; done\n"
    for command, step in (("assetd validate", move_tick), ("assetd explain", let_read)):
        script = script.replace(command, step + command, 1)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        script = script.replace("scripts/bootstrap\n", "").replace("/tmp/assetd-tutorial", home)
        os.chmod(home, 0o755)
        command = ["sh", "-ec", script.replace("8470", str(free_port()))]
        shell = subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True)
        try:
            output, _ = shell.communicate(timeout=590)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            if shell.returncode != 0:
                leftover = Cluster(Path(home, "state"))
                leftover.join()
                leftover.leave()
    assert shell.returncode == 0, output
    for printed, lines in zip(output.split("====\n")[1:], expected, strict=True):
        assert [line for line in lines if line not in printed] == [], printed
