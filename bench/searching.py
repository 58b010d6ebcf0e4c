"""Searches and the clock, on 100,000 assets beside 1,000. Each asset has three usages."""

import json
import time

from bench.growth import timed
from bench.rig import SKIPPED, Row, ms, percentile
from support.postgres import run
from support.site import LOG, report, table, task
from support.waiting import wait_for

ASSETS, USAGES = "/api/v1/main/assets/search?", "/api/v1/main/assets/usages/search?"
# Each finds the same few at either size. A row gives the worst of its searches.
SEARCHES = {
    "Searching assets by metadata": [
        ASSETS + "filters[metadata][EQUALS][owner]=team_7",
        ASSETS + "filters[metadata][EQUALS][rowCount]=777&filters[metadata][EQUALS][layer]=staging",
    ],
    "Searching assets by namespace": [ASSETS + "filters[namespace][PREFIX]=acme.area_7"],
    "Searching assets by `q`": [ASSETS + "filters[q][EQUALS]=table_000777"],
    "Searching usages by flow": [
        USAGES + "filters[flowId][EQUALS]=job_7",
        USAGES + "filters[flowId][EQUALS]=job_7&filters[namespace][EQUALS]=acme",
    ],
    "Searching usages by execution": [USAGES + "filters[executionId][EQUALS]=execution-777"],
}
IS_INDEXED = """
    SELECT NOT EXISTS (TABLE assetd.unindexed) AND (SELECT max(first) FROM assetd.usage_tags) > event - 128
    FROM assetd.head
"""
LATENESS = "SELECT created - tick AS late FROM assetd.executions WHERE trigger_id = 'clock'"
_SECONDS = 6


def _load(number):
    def name(number):
        return f"warehouse.table_{number:06}"

    metadata = {"owner": f"team_{number // 10}", "layer": "staging", "rowCount": number}
    output = table(name(number), f"acme.area_{number // 10}", **metadata)
    inputs = [{"id": name(max(0, number - back))} for back in (1, 2)]
    return report(output, inputs=inputs, flowId=f"job_{number // 10}", executionId=f"execution-{number}")


def _filled(rig, assets):
    site = rig.site()
    site.daemon()
    rig.fill(site, map(_load, range(assets)))
    wait_for(lambda: site.sql.value(IS_INDEXED), 900)
    site.sql("VACUUM ANALYZE")
    return site


def _lateness(site, name, **freshness):
    """How late the latest tick is of a Schedule for each second, while ten FreshnessTriggers check."""
    common = [{"field": "layer", "value": "staging"}]
    check = task("fresh", "kestra.ee.assets.FreshnessTrigger", metadataQuery=common, **freshness)
    clock = task("clock", "core.trigger.Schedule", cron="* * * * * *", withSeconds=True)
    flows = [{"id": f"{name}_{n}", "triggers": [check]} for n in range(10)] + [{"id": name, "triggers": [clock]}]
    site.write("flows/timed.yml", json.dumps([{"namespace": "acme", "tasks": [LOG], **one} for one in flows]))
    site.reload()
    time.sleep(_SECONDS)
    wait_for(lambda: len(site.sql(LATENESS)) >= _SECONDS, 120)
    late = max(row["late"] for row in site.sql(LATENESS)).total_seconds()
    site.write("flows/timed.yml", json.dumps({"id": "idle", "namespace": "acme", "tasks": [LOG]}))
    site.reload()
    site.settle()
    site.sql("DELETE FROM assetd.executions")
    return late


def searching(rig):
    sizes = {"small": 1000, "large": max(2000, rig.size(100_000))}
    sites = {name: _filled(rig, size) for name, size in sizes.items() if rig.baselines or name == "large"}
    clients = {name: rig.client(site) for name, site in sites.items()}

    def row(work, figures, at_most):
        less, more = figures.get("small", SKIPPED), figures["large"]
        return Row(work, more, ms(more), f"among 1,000: {ms(less)}", more / less, at_most=at_most)

    def medians(path):
        """The two sizes take turns."""
        turns = [{name: run(timed(one.send("GET", path))) for name, one in clients.items()} for _ in range(21)]
        return {name: percentile([turn[name] for turn in turns], 0.5) for name in clients}

    among = f"{sizes['large']:,} assets"
    for work, paths in SEARCHES.items():
        yield max((row(f"{work}, among {among}", medians(path), 3) for path in paths), key=lambda one: one.ratio)
    loads = {"none": {"maxStaleness": "P1D", "interval": "PT2S"}, "all": {"maxStaleness": "PT1S"}}
    for stale, freshness in loads.items():
        late = {name: _lateness(site, stale, **freshness) for name, site in sites.items()}
        yield row(f"A Schedule's latest tick, beside ten FreshnessTriggers over {among}, {stale} stale", late, 2)
