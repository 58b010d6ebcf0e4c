"""What a daemon reads, parses and imports."""

import json

import pytest

from assetd.flows import triggers
from assetd.flows.declared import declared_links
from assetd.flows.store import compare
from assetd.service.deploy import deploy, store_flows
from assetd.storage import flows as stored_flows
from assetd.storage import links
from assetd.storage import status as stored_status
from assetd.triggers import stored
from assetd.triggers.dispatch import Dispatcher
from support.postgres import run
from support.site import LOG, loaded, on_events, report, table, task

COUNT = 400
# The tables' own counters would miss a join that compares each row with all the others in memory.
_EXPLAIN_ALL = """
    LOAD 'auto_explain';
    SET LOCAL auto_explain.log_min_duration = 0; SET LOCAL auto_explain.log_level = notice;
    SET LOCAL auto_explain.log_analyze = on; SET LOCAL auto_explain.log_timing = off;
    SET LOCAL auto_explain.log_format = json
"""


def chain(site, count):
    def flow(n):
        writes = LOG | {"assets": {"outputs": [table(f"t{n + 1}")]}}
        return {"id": f"f{n}", "namespace": "acme", "tasks": [writes], "triggers": [on_events(assetId=f"t{n}")]}

    return loaded(site.write("flows/all.yml", json.dumps([flow(n) for n in range(count)])))


def _most_rows(plan):
    """The most rows that any one node of a plan has handled."""
    rows = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0) + plan.get("Rows Removed by Join Filter", 0)
    return max([rows * plan["Actual Loops"], *map(_most_rows, plan.get("Plans", []))])


async def _rows_read(db, files):
    """`_most_rows` for each statement of a deploy that removes half of the flows, and of what follows it."""
    plans, kept = [], files[: len(files) // 2]

    def note(_, notice):
        plans.append(json.loads(notice.message.partition("plan:")[2]))

    async with db.transaction() as tx:
        await tx._connection.execute(_EXPLAIN_ALL)
        tx._connection.add_log_listener(note)
        changes = await compare(tx, kept)
        await store_flows(tx, kept, changes, changes.absent, db.now(), False)
        declared = [link for one in kept for link in declared_links(one.flow)]
        await links.declare(tx, [(one.flow.namespace, one.flow.id) for one in kept], declared)
        await stored.load_event_triggers(tx)
        await stored_status.suspended_triggers(tx)
        await stored_status.queues(tx)
        await stored_flows.with_last_results(tx, [])
        await tx.fetch("SELECT")
        tx._connection.remove_log_listener(note)
    assert len(plans) > 8
    return {" ".join(one["Query Text"].split()): _most_rows(one["Plan"]) for one in plans}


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

    assert {sql: rows for sql, rows in run(_rows_read(site.db, files)).items() if rows > 20 * COUNT} == {}


def test_the_dispatcher_parses_only_the_triggers_that_are_new(site, monkeypatch):
    run(deploy(site.runtime, chain(site, 3)))
    held, _ = run(stored.load_event_triggers(site.db))
    run(deploy(site.runtime, chain(site, 4)))
    read, parsed = triggers.parse_trigger, []
    monkeypatch.setattr(triggers, "parse_trigger", lambda source: parsed.append(source["assetId"]) or read(source))

    again, _ = run(stored.load_event_triggers(site.db))

    assert (len(held), len(again), parsed) == (3, 4, ["t3"])


def test_unreadable_triggers_are_all_suspended_after_one_reading(site):
    run(deploy(site.runtime, chain(site, 4)))
    site.sql("UPDATE assetd.triggers SET source = '{}' WHERE flow <> 'acme.f0'")

    run(Dispatcher(site.runtime).step())

    assert site.sql.value("SELECT count(*) FROM assetd.triggers WHERE suspended") == 3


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
