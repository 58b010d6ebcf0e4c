"""The two promises between releases: what a release stored opens whole, and its names go on working."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import asyncpg
import pytest

from assetd.app import events, flows, jobs, runs
from assetd.model.reports import digest
from assetd.model.values import dumps
from released import surface
from released.snapshot import Snapshot, migrations_of
from support.api import WAREHOUSE, dataset, event
from support.shipping import positions, shipped, shipper
from support.site import ROOT, report
from support.texts import incompressible

RELEASES = sorted(file.parent for file in ROOT.glob("tests/released/*/facts.json"))


@pytest.fixture(params=RELEASES, ids=lambda directory: directory.name)
def snapshot(request):
    return Snapshot(request.param)


@pytest.fixture
def upgraded(snapshot, new_site, postgres):
    return snapshot.restore(new_site(postgres.url(postgres.create())))


def as_released(today, released):
    """Today's JSON value without the fields that were added since."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: as_released(value, released[key]) for key, value in today.items() if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(as_released, today, released))
    return today


def test_the_first_release_has_its_snapshot():
    assert "850736c" in [directory.name for directory in RELEASES]


def test_no_released_migration_is_edited(snapshot):
    assert snapshot.facts["migrations"].items() <= migrations_of(ROOT).items()


def test_what_a_release_stored_reads_the_same(snapshot, upgraded):
    released = json.loads(snapshot.read("answers.json", upgraded))
    assert as_released(surface.stored_answers(upgraded), released) == released


def test_the_history_has_the_runs_that_a_release_stored_only_as_lineage(upgraded):
    failure = """replace(body, '"SUCCESS","errorMessage":null', '"FAILED","errorMessage":"no disk"')"""
    upgraded.sql(f"UPDATE assetd.lineage_events SET body = {failure} WHERE position = 7")
    upgraded.sql("DELETE FROM assetd.asset_events WHERE asset_id = 'late' AND kind = 'CREATED'")

    [failed] = upgraded.call(events.latest, "late", only="failures")
    assert (failed["run"]["state"], failed["run"]["errorMessage"]) == ("FAILED", "no disk")
    assert [(one["event"], one["run"]["flowId"]) for one in upgraded.call(events.latest, "queued")] == [
        ("UPDATED", "outside"),
        ("CREATED", "outside"),
    ]


@pytest.mark.parametrize("name", [incompressible(500), '\\",\x1b' * 125], ids=["wide", "escaped"])
def test_the_longest_names_that_a_release_stored_open_too(upgraded, name):
    space, ids = "n" * 150, dict.fromkeys(("flowId", "taskId", "executionId", "taskRunId"), name)
    body = json.loads(upgraded.sql.value("SELECT body FROM assetd.lineage_events WHERE position = 7"))
    body |= ids | {"namespace": space, "state": "FAILED", "errorMessage": name * 50}
    change = "UPDATE assetd.lineage_events SET namespace = $1, flow_id = $2, task_id = $2, body = $3 WHERE position = 7"
    upgraded.sql(change, space, name, dumps(body))
    upgraded.sql("UPDATE assetd.links SET namespace = $1, flow_id = $2 WHERE asset_id = 'late'", space, name)
    upgraded.sql("DELETE FROM assetd.asset_events WHERE asset_id = 'late' AND kind = 'CREATED'")

    assert upgraded.call(jobs.show, f"{space}.{name}")["lastRun"]["id"] == name
    assert upgraded.call(runs.show, name, by_name=False)["state"] == "FAILED"
    assert [one["run"]["taskId"] for one in upgraded.call(events.latest, "late", only="failures")] == [name]


def test_the_work_that_a_release_left_goes_on(upgraded):
    def triggered(flow, count=1):
        ended = site.ended(flow, count)
        assert [row["state"] for row in ended] == ["SUCCESS"] * count
        return [[asset["id"] for asset in row["trigger"]["assets"]] for row in ended]

    site = upgraded
    assert len(list((site.home / "disk/exports").glob(".*.tmp"))) == 1
    daemon = site.daemon()
    assert daemon.logged("flows.loaded")[0]["changed"] == 0

    assert triggered("acme.burst") == [["clicks"]]
    assert triggered("acme.late", 2) == [["late"], ["late"]]  # One event was unread, and one still in the inbox.
    assert site.ended("acme.hourly")

    [retried] = site.ended("acme.retried")
    assert (retried["state"], site.messages(retried["id"])[-1]) == ("SUCCESS", "handed on")
    assert [one for one in site.events() if one[1].startswith("item_") and one[0] != "USED"] == [
        ("CREATED", "item_x"),
        ("CREATED", "item_y"),
    ]

    assert site.executions("acme.join") == []
    [group] = site.json("waiting", "list")
    assert (group["flowId"], [(one["kind"], one["assets"]) for one in group["holds"]]) == ("join", [("INPUT", ["b"])])
    site.send(report("b"))
    assert triggered("acme.join") == [["a", "b"]]

    assert [row["state"] for row in site.executions("acme.paused")] == ["QUEUED", "QUEUED"]
    site.cli("flow", "resume", "acme.paused")
    assert triggered("acme.paused", 2) == [["queued"], ["queued"]]

    assert "is locked by user:keeper" in site.report(report("locked"), status=1).stderr
    assert "1 already known" in site.report(report("a", taskRunId="first")).stdout

    site.report(event("COMPLETE", "open") | {"eventTime": datetime.now(UTC).isoformat()}, flags=["--openlineage"])
    run = site.lineage()[-1]
    assert [[asset["metadata"]["name"] for asset in run[side]] for side in ("inputs", "outputs")] == [
        ["source"],
        ["target"],
    ]

    site.cli("asset", "set", "untyped", "--type", "Table")
    site.cli("parked", "retry", "--all")
    site.cli("catch-up")
    assert ("UPDATED", "untyped") in site.events()

    site.settle()
    assert positions(shipped(site, "exports")) == positions(site.lineage())
    assert list((site.home / "disk/exports").glob(".*.tmp")) == []
    assert site.json("status")[0]["problems"] == []


def test_each_dataset_that_a_release_stored_keeps_its_id(upgraded):
    site = upgraded
    spellings = [
        ("s3a://lake", "/raw/orders/"),
        ("s3://lake", "raw/orders"),
        ("s3a://lake", "/alone"),
        (WAREHOUSE, "t"),
    ]
    spellings += [("hdfs://one", "/a"), ("hdfs://one:8020", "/a")]
    old_ids = ["s3a:raw.orders", "s3:raw.orders", "s3a:alone", "postgres:t", "hdfs:a", "hdfs:a"]
    old_ids = [f"{start}:{digest(*spelling).hex[:12]}" for start, spelling in zip(old_ids, spellings, strict=True)]
    for number, (asset_id, (namespace, name)) in enumerate(zip(old_ids, spellings, strict=True)):
        metadata = {"openlineage_namespace": namespace, "openlineage_name": name}
        body = site.asset("a") | {"id": asset_id, "metadata": metadata, "created": f"2026-01-0{number + 1}T00:00:00Z"}
        site.sql("INSERT INTO assetd.assets VALUES ($1, 'acme', 'any', now(), $2)", asset_id, body)

    def written(*spelling):
        sent = event("COMPLETE", str(spelling), outputs=[dataset(*reversed(spelling))])
        site.report(sent, flags=["--openlineage"])
        return site.lineage()[-1]["outputs"][0]["id"]

    found = [[one["id"] for one in site.json("asset", "list", "--search", words)] for words in ("LICK", "lake/raw")]
    assert found == [["clicks"], sorted(old_ids[:2])]
    warned = site.json("status")[0]["warnings"]
    assert sorted(one["assets"] for one in warned) == [[old_ids[5], old_ids[4]], old_ids[:2]]
    assert written("s3://lake", "alone") == old_ids[2]
    assert [written(*spelling) for spelling in spellings] == old_ids


def test_the_outside_runs_that_a_release_stored_are_found_by_their_jobs_and_their_ids(upgraded):
    site = upgraded
    [job] = [one for one in site.call(jobs.search)["jobs"] if one["key"] == "acme.outside"]

    assert "first" in [one["id"] for one in site.call(runs.page, job=job["key"])["runs"]]
    assert site.call(runs.show, "first", by_name=False)["outputs"] == ["a", "locked"]
    assert "a" in [one["id"] for one in site.call(flows.linked_assets, job["key"], side="outputs")["assets"]]


def test_every_released_name_is_still_there(snapshot, upgraded):
    released, today = json.loads(snapshot.read("names.json", upgraded)), surface.names(upgraded, ROOT)

    assert [owner for owner in released if owner not in today] == []
    assert {owner: gone for owner, names in released.items() if (gone := set(names) - today[owner])} == {}


def test_plug_ins_written_from_a_released_manual_still_run(snapshot, site, receiver):
    snapshot.install_plug_ins(site)
    own = {"id": "own", "type": "com.acme.Task", "url": receiver.url, "assets": {"enableAuto": True}}
    flow = site.flow(
        "plugged",
        {"id": "count", "type": "com.acme.CountWords", "sourceText": "{{ inputs.name }} is here"},
        own
        | {
            "query": "SELECT '{{ inputs.name }}'",
            "retry": {"type": "constant", "interval": "PT0.1S", "maxAttempts": 2},
        },
        inputs=[{"id": "name", "type": "STRING"}],
    )
    ledger = {"id": "ledger", "type": "com.example.LedgerExporter", "path": "ledger.db"}
    ship = shipper(site, ledger, {"id": "own", "type": "com.acme.Exporter"})

    execution = site.run(flow, "--input", "name=O'Brien")
    [shipment] = site.run(ship)["taskRuns"]

    assert [(run["state"], run["outputs"]) for run in execution["taskRuns"]] == [
        ("SUCCESS", {"words": 3}),
        ("WARNING", {"query": "SELECT 'O''Brien'", "kept": "hello", "remembered": True}),
    ]
    assert "status 200" in site.messages(execution["id"])
    assert shipment["outputs"]["outputs"]["own"] == {"flows": ["plugged"], "facts": True}
    assert [item["reason"] for item in site.json("parked", "list")] == ["the first is refused"]
    with closing(sqlite3.connect(site.home / "state/ledger.db")) as db:
        assert [json.loads(text)["outputs"][0]["id"] for [text] in db.execute("SELECT event FROM lineage")] == [
            "emitted"
        ]
    site.flow("odd", own | {"query": "odd"})
    assert "query: is odd" in site.cli("validate").stderr
    site.flow("odd", own | {"query": "wrong"})
    assert "query: is a mistake" in site.cli("validate", status=2).stderr


def test_a_daemon_of_the_first_release_is_stopped_by_the_newer_schema(site):
    """Its heartbeat, as that release sends it."""
    beat = """
        INSERT INTO assetd.daemons (id, host, pid, until) VALUES ($1, 'old', 1, now() + '10 s')
        ON CONFLICT (id) DO UPDATE SET until = excluded.until
    """
    site.sql(beat, "0" * 32)
    with pytest.raises(asyncpg.RaiseError, match=r"newer schema.*Upgrade assetd"):
        site.sql(beat, "0" * 32)
