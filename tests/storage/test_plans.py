"""Statements that need a few rows read only a few, whatever the planner knows of their tables."""

from datetime import UTC, datetime, timedelta

import pytest

from assetd.model.facts import TODAY, Need, Wanted
from assetd.model.partitions import Partition
from assetd.model.runs import TaskRunRef
from assetd.storage import executions, facts, flows, links, nodes, partitions, results, troubles
from support.postgres import run

KEPT = timedelta(days=90)
RUN = TaskRunRef("acme", "audit", "check", None, None, "SUCCESS")
# The flow `quiet` failed first. Since then `noisy` has run, each job has failed, and `hot` was checked by partition.
ROWS = """
    CREATE TEMPORARY TABLE numbers AS SELECT n FROM generate_series({first}, {last}) n;
    INSERT INTO assetd.flows (key, namespace, id, revision, disabled)
    SELECT 'acme.' || id, 'acme', id, 1, false FROM unnest('{{quiet,noisy}}'::text[]) id ON CONFLICT DO NOTHING;
    INSERT INTO assetd.executions (id, flow, revision, state, depth, origin, chain, ended)
    SELECT n, CASE n WHEN 1 THEN 'acme.quiet' ELSE 'acme.noisy' END, 1,
        CASE WHEN n % 2 = 1 THEN 'FAILED' ELSE 'SUCCESS' END, 0, now(), '[]', now() FROM numbers;
    INSERT INTO assetd.links (asset_id, output, bundle, namespace, flow_id, task_id)
    SELECT 'table_' || n + output::integer, output, md5(n::text)::uuid, 'acme', 'job_' || n, 'load'
    FROM numbers, unnest('{{t,f}}'::boolean[]) output;
    INSERT INTO assetd.jobs (flow, task_id, seen, namespace, flow_id, failure)
    SELECT assetd.flow_hash('acme', 'job_' || n), 'load', now(), 'acme', 'job_' || n,
        CASE WHEN n % 5 = 0 THEN json_build_array(now())::text ELSE '[]' END FROM numbers;
    INSERT INTO assetd.partitions SELECT 'hot', 'Kp' || n, 'p' || n, n, n, '[]', NULL, now(), now() FROM numbers;
    INSERT INTO assetd.results (asset_id, sort_key, key, name, passed, severity, time, run, since)
    SELECT 'hot', 'Kp' || n, 'p' || n, 'no_nulls', n % 5 > 0, 'ERROR', now(),
        '["acme", "audit", "check", null, null, "SUCCESS", [], null]', n FROM numbers;
    DROP TABLE numbers
"""


async def _execution_by_its_number(db):
    return [one async for one in executions.newest(db, flows=["acme.quiet"], state=None, before=2)]


STATEMENTS = {
    "failed flows": lambda db: troubles.of_flows(db, None),
    "failures of an asset": lambda db: troubles.of_assets(db, ["table_1"]),
    "executions": _execution_by_its_number,
    "activity": lambda db: flows.activity(db, "acme.quiet"),
    "failures of nodes": lambda db: nodes.flow_failures(db, [("acme", "noisy"), ("acme", "job_1")]),
    "neighbours": lambda db: links.neighbours(db, ["table_2"], upstream=True, kept=KEPT, stale_too=False, limit=10),
    "neighbours in order": lambda db: links.neighbours_in_order(
        db, "table_2", upstream=False, kept=KEPT, scope=None, after=links.Step("", "", None), limit=10
    ),
    "partitions": lambda db: partitions.page(db, "hot", ("Kp4000", ""), before="Kp4002"),
    "facts": lambda db: facts.load(
        db, Wanted(checked={Need("hot", Partition("p2"))}), after=TODAY, up_to=TODAY, run_timeout=KEPT
    ),
    "storing a check": lambda db: results.store(
        db, [results.ResultChange("hot", 1, ["p2"], "no_nulls", RUN, passed=True)], datetime.now(UTC)
    ),
}


async def _reads(db):
    """For each statement, how many rows and blocks it has read."""
    counter = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
        WHERE relnamespace = 'assetd'::regnamespace
    """
    found = {}
    async with db.transaction() as tx:
        for name, statement in STATEMENTS.items():
            before = await tx.value(counter)
            await statement(tx)
            found[name] = await tx.value(counter) - before
    return found


@pytest.mark.parametrize("analysed", ["never", "while tiny", "when full"])
def test_a_few_rows_are_found_without_reading_a_table(site, analysed):
    for table in ("executions", "links", "jobs", "partitions", "results"):
        site.sql(f"ALTER TABLE assetd.{table} SET (autovacuum_enabled = false)")
    site.sql.script(ROWS.format(first=1, last=3))
    if analysed == "while tiny":
        site.sql("ANALYZE")
        run(_reads(site.db))  # The connection keeps these plans.
    site.sql.script(ROWS.format(first=4, last=5000))
    if analysed == "when full":
        site.sql("ANALYZE")

    assert {name: count for name, count in run(_reads(site.db)).items() if count > 500} == {}
