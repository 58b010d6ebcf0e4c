"""A plug-in's mistake fails its own task, with a clear message, and nothing else."""

import shutil

import pytest

from support.shipping import positions, shipped, to_files
from support.site import ROOT, report, task
from support.storage import enqueue

ENTRY_POINTS = """
[assetd.tasks]
odd.Odd = odd_plugins:Odd
odd.Named = odd_plugins:Named
odd.Checks = odd_plugins:Checks
[assetd.exporters]
odd.Exporter = odd_plugins:OddExporter
"""


@pytest.fixture(scope="module")
def site(module_site):
    """Its flows are known only to the daemon, which has the plug-ins."""
    site = module_site
    shutil.copy(ROOT / "tests/data/odd_plugins.py", site.home)
    (site.home / "odd-1.dist-info").mkdir()
    site.write("odd-1.dist-info/METADATA", "Name: odd\nVersion: 1\n")
    site.write("odd-1.dist-info/entry_points.txt", ENTRY_POINTS)
    site.env["PYTHONPATH"] = ":".join(filter(None, [str(site.home), site.env.get("PYTHONPATH")]))
    site.daemon()
    return site


def play(site, one):
    flow = site.flow("main", one)
    site.process.reload()
    return site.end(enqueue(site, flow))


def odd(does, **properties):
    return {"id": "odd", "type": "odd.Odd", "does": does, **properties}


@pytest.mark.parametrize(
    ("does", "cause"),
    [
        ("naive_wait", "odd: Wait needs a time with a zone"),
        ("wait_for_seconds", "not 5"),
        ("wait_for_a_date", "not datetime.date(2030, 1, 1)"),
        ("wait_for_nothing", "not None"),
        ("returns_a_list", "as a dict, and returned a list"),
        ("returns_no_json", "the outputs cannot be stored"),
        ("still_running", "returned the state RUNNING"),
        ("cancelled_state", "returned the state CANCELLED"),
        ("exits", "SystemExit: 3"),
        ("exits_in_a_thread", "SystemExit: 3"),
        ("awaits_what_was_cancelled", "CancelledError"),
        ("remembers_no_json", "the memo cannot be stored"),
        ("logs_no_json", "its progress cannot be stored"),
    ],
)
def test_a_tasks_mistake_fails_its_execution_and_the_daemon_goes_on(site, does, cause):
    done = play(site, odd(does))
    assert (done.state, site.process.popen.poll()) == ("FAILED", None)
    assert cause in done.error


def test_a_time_out_fires_while_a_task_waits_without_a_memo_and_each_attempt_has_its_own(site):
    done = play(
        site, odd("polls", timeout="PT0.4S", retry={"type": "constant", "interval": "PT0.01S", "maxAttempts": 2})
    )
    assert (done.error, done.log.count("timed out after 0.4 s")) == ("odd: timed out after 0.4 s", 2)


def test_a_task_may_remember_self_wait_for_a_subclass_of_datetime_and_give_its_state_as_text(site):
    done = play(site, odd("waits_once"))
    assert (done.state, done.outputs["odd"]) == ("SUCCESS", {"self": "me"})


def test_a_field_named_like_a_property_of_every_task_gets_its_value_or_a_warning(site):
    given = {"description": "in {{ flow.id }}", "allowFailure": True, "timeout": "PT1M"}
    done = play(site, {"id": "named", "type": "odd.Named", **given})
    assert done.outputs["named"] == {
        "id": "named",
        "type": "csv",
        "description": "in main",
        "allow_failure": True,
        "timeout": 30,
    }
    [warning] = done.log
    assert warning.startswith("timeout is a property of every task, and this type's own field of that name keeps its")


def test_an_exporter_that_exits_fails_alone(site):
    site.report(report("a"))
    exporters = [*({"id": id, "type": "odd.Exporter"} for id in ("exits", "awaits_what_was_cancelled")), to_files()]
    done = play(site, task("ship", "ee.assets.AssetShipper", assetExporters=exporters))
    assert "exits: SystemExit(3)" in done.error and "awaits_what_was_cancelled: CancelledError()" in done.error
    assert (done.state, positions(shipped(site))) == ("FAILED", [1])


def test_a_plug_in_that_fails_while_it_checks_a_task_is_named_with_the_flows_line(site):
    site.write("checks.yml", "id: a\nnamespace: acme\ntasks: [{id: a, type: odd.Checks}]")
    refusal = site.cli("validate", "checks.yml", status=2).stderr
    assert "checks.yml:3: tasks[0].type: the plug-in failed while it checked this task: KeyError('absent')" in refusal
