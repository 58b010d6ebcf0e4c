"""What a daemon reads, parses and imports."""

import json

import pytest

from assetd.flows.declared import declared_links
from assetd.flows.store import compare
from assetd.service.deploy import deploy, store_flows
from assetd.storage import flows as stored_flows
from assetd.storage import links
from assetd.storage import status as stored_status
from assetd.triggers import stored
from support.postgres import run
from support.site import LOG, loaded, on_events, report, table, task

COUNT = 400
_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'assetd'::regnamespace
"""


def chain(site, count):
    def flow(n):
        writes = LOG | {"assets": {"outputs": [table(f"t{n + 1}")]}}
        return {"id": f"f{n}", "namespace": "acme", "tasks": [writes], "triggers": [on_events(assetId=f"t{n}")]}

    return loaded(site.write("flows/all.yml", json.dumps([flow(n) for n in range(count)])))


async def _rows_read(db, files):
    """For each step of a deploy that removes half of the flows, and of what follows it, how many rows it has read."""
    found, kept = {}, files[: len(files) // 2]
    names = [(one.flow.namespace, one.flow.id) for one in kept]
    async with db.transaction() as tx:
        changes = await compare(tx, kept)
        for name, step in {
            "compare": lambda: compare(tx, kept),
            "store": lambda: store_flows(tx, kept, changes, changes.absent, db.now(), False),
            "declare": lambda: links.declare(tx, names, [link for one in kept for link in declared_links(one.flow)]),
            "triggers": lambda: stored.load_event_triggers(tx),
            "suspended": lambda: stored_status.suspended_triggers(tx),
            "queues": lambda: stored_status.queues(tx),
            "list": lambda: stored_flows.with_last_results(tx, []),
        }.items():
            before = await tx.value(_READ)
            await step()
            found[name] = await tx.value(_READ) - before
    return found


@pytest.mark.parametrize("analysed", ["never", "while tiny", "when full"])
def test_deploying_and_listing_read_a_few_rows_for_each_flow(site, analysed):
    files = chain(site, COUNT)
    run(deploy(site.runtime, files[:2]))
    if analysed == "while tiny":
        site.sql("ANALYZE")
    run(_rows_read(site.db, files[:2]))  # The connection keeps these plans.
    run(deploy(site.runtime, files))
    if analysed == "when full":
        site.sql("ANALYZE")

    assert {name: rows for name, rows in run(_rows_read(site.db, files)).items() if rows > 20 * COUNT} == {}


def test_the_dispatcher_parses_only_the_triggers_that_are_new(site, monkeypatch):
    run(deploy(site.runtime, chain(site, 3)))
    held, _ = run(stored.load_event_triggers(site.db))
    run(deploy(site.runtime, chain(site, 4)))
    read, parsed = stored.read_event_trigger, []
    monkeypatch.setattr(stored, "read_event_trigger", lambda source: parsed.append(source["assetId"]) or read(source))

    again, _ = run(stored.load_event_triggers(site.db))

    assert (len(held), len(again), parsed) == (3, 4, ["t3"])


def test_a_daemon_imports_no_large_library_that_it_has_not_used(site):
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    exporter = task("out", "ee.openlineage.OpenLineageAssetExporter", uri="http://127.0.0.1:9")
    site.flow("ship", task("ship", "ee.assets.AssetShipper", assetExporters=[exporter]))
    flow = site.flow("hook", LOG | {"message": "{{ trigger.asset.id }}"}, triggers=[on_events()])
    site.configure(http={"listen": "127.0.0.1:0"})
    site.daemon()
    site.send(report("orders"))
    site.ended(flow)

    imported = {line.rpartition("|")[2].strip() for line in site.process.output().splitlines()}
    assert "aiohttp.web" in imported
    unused = {"rich.console", "pygments", "jinja2", "openlineage", "amazon", "duckdb", "obstore", "apscheduler", "jq"}
    assert imported & unused == set()
