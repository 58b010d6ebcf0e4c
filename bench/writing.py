"""Reports into the catalog."""

import asyncio
import io
import itertools
import json
import time

from bench.rig import SKIPPED, Row, numbered, rates
from support.postgres import run

TABLES = ("assets", "asset_events", "lineage_events", "links", "jobs", "receipts")
"""All that these reports fill, but for what a trigger fills, as it does under `COPY`."""


async def post_all(clients, bodies):
    async def post(client):
        for body in queue:
            await client.report(body)

    queue, began = iter(bodies), time.perf_counter()
    await asyncio.gather(*map(post, clients))
    return time.perf_counter() - began


def ingest(rig):
    count = rig.size(50_000)
    yield _ingest(rig, "Ingesting batched reports of new assets", count, count, 0.6)
    yield _ingest(rig, "The same, rewriting 1,000 assets", count, 1000, 0.5)


def _ingest(rig, work, count, tables, target):
    site = rig.site()
    daemon = site.daemon()
    reports = [numbered(n, tables) for n in range(count)]
    bodies = [json.dumps(reports[n : n + 1000]).encode() for n in range(0, count, 1000)]
    ours = run(post_all([rig.client(site) for _ in range(4)], bodies))
    daemon.stop()
    return rates(work, count, ours, "`COPY`", _copy_in(site, rig.site()) if rig.baselines else SKIPPED, target)


def _copy_in(site, empty):
    empty.cli("status")
    dumps = {name: io.BytesIO() for name in TABLES}
    for name, dump in dumps.items():
        run(site.sql.connection.copy_from_table(name, schema_name="assetd", output=dump))
        dump.seek(0)
    empty.sql("CHECKPOINT")
    began = time.perf_counter()
    for name, dump in dumps.items():
        run(empty.sql.connection.copy_to_table(name, schema_name="assetd", source=dump))
    return time.perf_counter() - began


def clients(rig):
    def rate(clients, count):
        bodies = [json.dumps(numbered(next(numbers))).encode() for _ in range(count)]
        return count / run(post_all([rig.client(site) for _ in range(clients)], bodies))

    site, numbers = rig.site(), itertools.count()
    site.daemon()
    rate(8, rig.size(1000))
    one = rate(1, rig.size(2000)) if rig.baselines else SKIPPED
    many = rate(64, rig.size(20_000))
    yield Row("Single reports from 64 clients", many, f"{many:,.0f}/s", f"one client: {one:,.0f}/s", many / one, 5)
