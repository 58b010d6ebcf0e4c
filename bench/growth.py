"""What grows with the backlog and the history, and what an idle daemon costs."""

import ctypes
import time

from bench.queueing import PAYLOAD, install_pgqueuer, sample
from bench.rig import SKIPPED, Row, memory, ms, numbered, percentile
from bench.shipping import shipper
from support.postgres import run
from support.site import TABLE, report
from support.waiting import wait_for

# Copies of the first 1,000 reports' rows stand in for a long history, which would take minutes to report.
MULTIPLY = """
INSERT INTO assetd.asset_events (position, kind, time, asset_id, asset, origin, quiet)
SELECT (SELECT event FROM assetd.head) + row_number() OVER (), 'UPDATED', now(), asset_id, asset, now(), false
FROM generate_series(1, {count} / 1000), assetd.asset_events WHERE kind = 'CREATED' AND asset_id LIKE 'warehouse.%';
INSERT INTO assetd.lineage_events (position, time, namespace, flow_id, task_id, body)
SELECT 1000 + row_number() OVER (), now(), namespace, flow_id, task_id, body
FROM generate_series(2, {count} / 1000), assetd.lineage_events;
UPDATE assetd.head SET time = now(),
    event = (SELECT max(position) FROM assetd.asset_events),
    lineage = (SELECT max(position) FROM assetd.lineage_events);
"""
FINISH = "UPDATE assetd.executions SET state = 'SUCCESS', started = now(), ended = now() WHERE state = 'QUEUED'"


def _with_history(rig, name, count):
    """Gives the peak memory of triggering and of shipping, and leaves a daemon running on the history."""
    site = rig.site()
    rig.write_flows(
        site,
        [
            rig.webhook("busy", assetType=TABLE, metadataQuery=[{"field": "layer", "value": "staging"}]),
            rig.webhook(name, assetId="other"),
        ],
    )
    flow = shipper(site, "json", "ee.assets.FileAssetExporter", format="JSON")
    site.cli("flow", "pause", "acme.busy")
    site.report(*map(numbered, range(1000)))
    site.sql.script(MULTIPLY.format(count=count))

    daemon = site.daemon()
    wait_for(lambda: site.sql.value("SELECT (SELECT event FROM assetd.head) = position FROM assetd.cursor"), 900)
    triggering = memory(daemon, "VmHWM")
    daemon.stop()
    site.sql(FINISH)
    site.sql("VACUUM ANALYZE")
    daemon = site.daemon()
    site.cli("ship", flow)
    return site, {"triggering": triggering, "shipping": memory(daemon, "VmHWM")}


async def timed(request):
    began = time.perf_counter()
    await request
    return time.perf_counter() - began


def growth(rig):
    counts = {"small": max(1000, rig.size(100_000)), "large": max(10_000, rig.size(1_000_000))}
    built = {
        name: _with_history(rig, name, count) for name, count in counts.items() if rig.baselines or name == "large"
    }
    built["large"][0].sql("CHECKPOINT")
    small, large = (f"{count:,}" for count in counts.values())
    for work in ("triggering", "shipping"):
        less, more = (built[name][1][work] if name in built else SKIPPED for name in counts)
        yield Row(
            f"Peak memory, {work} a backlog of {large}",
            more,
            f"{more:.0f} MB",
            f"{small}: {less:.0f} MB",
            more / less,
            at_most=1.25,
        )

    clients = {name: rig.client(site) for name, (site, _) in built.items()}
    causes = {name: lambda client=client: client.report(report("other")) for name, client in clients.items()}
    timings = {"Latency": sample(rig, rig.size(100), **causes)}
    for work, path in (
        ("Status, as `/metrics`", "/metrics"),
        ("An asset's graph", "/api/v1/main/assets/warehouse.table_7/dependencies?expandAll=true"),
    ):
        turns = [{name: run(timed(client.send("GET", path))) for name, client in clients.items()} for _ in range(100)]
        timings[work] = {name: [turn[name] for turn in turns] for name in clients}
    for work, samples in timings.items():
        less, more = (percentile(samples[name], 0.5) if name in built else SKIPPED for name in counts)
        yield Row(
            f"{work}, with {large} events and executions stored",
            more,
            ms(more),
            f"{small}: {ms(less)}",
            more / less,
            at_most=1.5,
        )


def cpu_seconds(process):
    """The CPU time that a process has used. /proc counts in ticks of 10 ms, which is too coarse for an idle one."""
    clock = ctypes.c_int()
    failed = ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock))
    assert not failed
    return time.clock_gettime(clock.value)


def idle(rig):
    site, seconds = rig.site(), rig.size(60)
    rig.write_flows(site, [rig.webhook(f"hook{n}", assetId=f"asset{n}") for n in range(10)])
    shipper(site, "out", "ee.openlineage.OpenLineageAssetExporter", uri=rig.sink.url)
    daemon = site.daemon()
    run(rig.sink.time("/hook0", rig.client(site).report(report("asset0"))))
    if rig.baselines:
        queries, url = install_pgqueuer(rig)
        peer = rig.peer("pgqueuer", url, f"{rig.sink.url}/peer")
        run(rig.sink.time("/peer", queries.enqueue("webhook", PAYLOAD)))
    time.sleep(2)
    before = cpu_seconds(daemon)
    time.sleep(seconds)
    share, held = (cpu_seconds(daemon) - before) / seconds * 100, memory(daemon, "VmRSS")
    theirs = memory(peer, "VmRSS") if rig.baselines else SKIPPED
    yield Row(
        "An idle daemon's memory", held, f"{held:.0f} MB", f"pgqueuer: {theirs:.0f} MB", held / theirs, at_most=1.5
    )
    yield Row("An idle daemon's CPU", share, f"{share:.2f}% of a core", "0.5%", share / 0.5, at_most=1)
