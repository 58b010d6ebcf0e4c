"""Lineage out. assetd's time is that of the shipper's task, from `execution show`."""

import os
import time
from datetime import datetime
from functools import partial
from statistics import median

from obstore.store import S3Store

from bench.rig import SKIPPED, numbered, rates
from support.postgres import run
from support.s3 import KEY, REGION, S3, SECRET
from support.site import task


def shipper(site, name, type, **properties):
    return site.flow(name, task("ship", "ee.assets.AssetShipper", assetExporters=[task(name, type, **properties)]))


def ship(site, flow, count):
    [shipped] = site.run(flow)["taskRuns"]
    assert shipped["outputs"]["size"] == count
    return (datetime.fromisoformat(shipped["endDate"]) - datetime.fromisoformat(shipped["startDate"])).total_seconds()


def _copy_out(site):
    began = time.perf_counter()
    with (site.home / "copied.json").open("wb") as file:
        run(
            site.sql.connection.copy_from_query("SELECT body FROM assetd.lineage_events ORDER BY position", output=file)
        )
        os.fsync(file.fileno())
    return time.perf_counter() - began


def files(rig):
    """The two formats take turns, since whichever goes first finds the daemon and PostgreSQL cold."""
    site, count, turns = rig.site(), rig.size(200_000), range(3)
    exporter = partial(shipper, site, type="ee.assets.FileAssetExporter")
    flows = [[exporter(f"{form.lower()}-{n}", format=form) for form in ("JSON", "ION")] for n in turns]
    site.daemon()
    rig.fill(site, map(numbered, range(count)))
    for chore in ("VACUUM ANALYZE", "CHECKPOINT"):  # Or they would share the cores with whichever goes first.
        site.sql(chore)
    json, ion = map(median, zip(*([ship(site, flow, count) for flow in turn] for turn in flows), strict=True))
    yield rates("Shipping ION files", count, ion, "our JSON", json, 0.4)
    yield rates("Shipping JSON files", count, json, "`COPY`", _copy_out(site) if rig.baselines else SKIPPED, 0.5)


def _put_again(bucket, directory):
    """The time in which obstore puts these objects again, from memory and one after another."""
    contents = {key: bucket.get(key) for key in bucket.keys(directory)}
    settings = {"endpoint": bucket.server.endpoint, "region": REGION, "access_key_id": KEY, "secret_access_key": SECRET}
    store = S3Store(bucket.name, client_options={"allow_http": True}, **settings)
    began = time.perf_counter()
    for key, content in contents.items():
        store.put(f"again/{key}", content)
    return time.perf_counter() - began


def archive(rig):
    """The three take turns, since whichever goes first finds the daemon, PostgreSQL and the server cold."""
    with S3() as server:
        site, count, bucket, turns = rig.site(), rig.size(200_000), server.bucket(), range(5)
        bucket.put("first")  # The server takes seconds to find room for a bucket's first object.
        exporter = partial(shipper, site, type="ee.assets.FileAssetExporter", format="JSON")
        to_s3 = [exporter(f"s3-{n}", directory=f"{bucket.url}/{n}", options=bucket.options) for n in turns]
        to_disk = [exporter(f"disk-{n}") for n in turns]
        site.daemon()
        rig.fill(site, map(numbered, range(count)))
        for chore in ("VACUUM ANALYZE", "CHECKPOINT"):  # Or they would share the cores with whichever goes first.
            site.sql(chore)
        ours, beside = [], {"obstore": [], "to disk": []}
        for turn in turns:
            ours.append(ship(site, to_s3[turn], count))
            beside["obstore"].append(_put_again(bucket, f"{turn}/") if rig.baselines else SKIPPED)
            beside["to disk"].append(ship(site, to_disk[turn], count) if rig.baselines else SKIPPED)
        slower = max(beside, key=lambda name: median(beside[name]))
        yield rates("Shipping JSON to S3", count, median(ours), slower, median(beside[slower]), 0.7)
        yield rates("The same, a daemon's first time", count, ours[0], slower, median(beside[slower]), 0.7)


def openlineage(rig):
    site, count = rig.site(), rig.size(10_000)
    flow = shipper(site, "out", "ee.openlineage.OpenLineageAssetExporter", uri=rig.sink.url)
    site.daemon()
    rig.fill(site, map(numbered, range(count)))
    ours, theirs = ship(site, flow, count), SKIPPED
    requests = rig.sink.arrivals["/api/v1/lineage"]
    sent = len(requests)
    assert sent in (2 * count, 4 * count)  # A start and an end, and the same for the parent run if the commit has one.
    if rig.baselines:
        site.write("events.json", "\n".join(row["body"] for row in site.sql("TABLE assetd.lineage_events")))
        theirs = float(rig.peer("openlineage", site.home / "events.json", rig.sink.url).stdout.read())
        assert (sent, len(requests)) == (4 * count, 6 * count)
    yield rates("Shipping OpenLineage, in requests", 1, ours / sent, "the `http` transport", theirs / (2 * count), 10)
