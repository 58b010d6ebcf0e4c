"""An hour of steady work with short retention, in which nothing may keep growing."""

import json
import time
from datetime import UTC, datetime
from statistics import median
from typing import NamedTuple

from bench.queueing import PAYLOAD, install_pgqueuer
from bench.rig import Row, memory, numbered
from support.api import LINEAGE, event
from support.postgres import run
from support.site import LOG, on_events, report, shell, table, task

_SIZES = "SELECT relname, pg_total_relation_size(relid) / 1e6 AS mb FROM pg_stat_user_tables"
_REPORTS_A_TURN, _TURN_SECONDS = 10, 0.5
_SMALLEST_MB = 1
"""A table counts as at least this large, since a few pages more are a large share of a tiny one."""


class Reading(NamedTuple):
    memory: float
    tables: dict[str, float]
    latency: float
    peer_latency: float


def _flows(rig, site):
    """Each kind of work that stores rows: triggers, a gated join, a script, retries, subflows and exporters."""
    staging = [{"field": "layer", "value": "staging"}]
    rig.write_flows(site, [rig.webhook("busy", metadataQuery=staging), rig.webhook("quiet", assetId="other")])
    after = task("after", "core.trigger.Flow", dependsOn=[{"namespace": "acme", "flowId": "quiet"}])
    site.flow("follow", task("sub", "core.flow.Subflow", namespace="acme", flowId="child"), triggers=[after])
    site.flow("child", LOG | {"assets": {"outputs": [table("derived")]}})
    site.flow("join", triggers=[on_events(allOf=["left", "right"], checks=["rows"])])
    often = task("often", "core.trigger.Schedule", cron="*/10 * * * * *", withSeconds=True)
    site.flow(
        "flaky",
        shell("fail", "false", retry={"type": "constant", "interval": "PT1S", "maxAttempts": 2}),
        triggers=[often],
    )
    exporters = [
        task("files", "ee.assets.FileAssetExporter", format="ION", directory="files"),
        task("sink", "ee.openlineage.OpenLineageAssetExporter", uri=rig.sink.url, relay=True),
    ]
    site.flow("ship", task("ship", "ee.assets.AssetShipper", assetExporters=exporters), triggers=[often])


async def _load(client, turn):
    reports = [numbered(turn * _REPORTS_A_TURN + n) for n in range(_REPORTS_A_TURN)]
    side = ("left", "right")[turn % 2]
    reports.append(report(side, taskRunId=f"side-{turn}", checks=[{"asset": side, "name": "rows", "passed": True}]))
    await client.report(reports)
    for kind in ("START", "COMPLETE"):
        sent = event(kind, f"run-{turn}", job=f"model_{turn % 50}", inputs=["raw"], outputs=[f"model_{turn % 50}"])
        await client.send("POST", LINEAGE, json.dumps(sent | {"eventTime": datetime.now(UTC).isoformat()}).encode())
    if turn % 30 == 0:
        for page in ("/metrics", "/"):
            await client.send("GET", page)


def soak(rig):
    """Compares the last sixth of the time with the second, since the first is for filling up to the retention."""
    site, seconds = rig.site(), rig.size(3600)
    site.configure(retention=dict.fromkeys(("events", "executions", "logs", "files", "receipts"), "PT1M"))
    _flows(rig, site)
    daemon, client = site.daemon(), rig.client(site)
    queries, url = install_pgqueuer(rig)
    rig.peer("pgqueuer", url, f"{rig.sink.url}/peer")
    readings, began = [], time.monotonic()
    for turn in range(int(seconds / _TURN_SECONDS)):
        time.sleep(max(0, began + turn * _TURN_SECONDS - time.monotonic()))
        # They swap places, since the one that goes first finds the machine colder.
        causes = {
            "/quiet": lambda: client.report(report("other")),
            "/peer": lambda: queries.enqueue("webhook", PAYLOAD),
        }
        took = {}
        for path in sorted(causes, reverse=bool(turn % 2)):
            took[path] = run(rig.sink.time(path, causes[path]()))
            time.sleep(0.05)
        run(_load(client, turn))
        if turn % 20 == 0:
            tables = {row["relname"]: float(row["mb"]) for row in site.sql(_SIZES)}
        readings.append(Reading(memory(daemon, "VmRSS"), tables, took["/quiet"], took["/peer"]))
    assert not site.sql.value("SELECT count(*) FROM assetd.executions WHERE state = 'FAILED' AND flow <> 'acme.flaky'")

    sixth = len(readings) // 6
    early, late = readings[sixth : 2 * sixth], readings[-sixth:]

    def row(work, measure, unit, at_most):
        before, after = measure(early), measure(late)
        return Row(work, after, unit.format(after), f"early: {unit.format(before)}", after / before, at_most=at_most)

    def size_of(name):
        return lambda some: max(_SMALLEST_MB, *(one.tables[name] for one in some))

    def relative_latency(some):
        return median(one.latency for one in some) / median(one.peer_latency for one in some)

    worst = max(tables, key=lambda name: size_of(name)(late) / size_of(name)(early))
    yield row(
        f"Memory after {seconds / 60:.0f} minutes", lambda some: max(one.memory for one in some), "{:.0f} MB", 1.1
    )
    yield row("All tables and indexes", lambda some: max(sum(one.tables.values()) for one in some), "{:.1f} MB", 1.25)
    yield row(f"The table that grew most, `{worst}`", size_of(worst), "{:.1f} MB", 1.5)
    yield row("Report to webhook, p50", relative_latency, "{:.2f} of pgqueuer's", 1.25)
