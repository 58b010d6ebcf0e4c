"""From an event to a flow's task."""

import time

import asyncpg
from pgqueuer import AsyncpgDriver, Queries

from bench.rig import SKIPPED, Row, ms, numbered, percentile, rates
from support.postgres import run
from support.site import on_events, report
from support.waiting import wait_for

PAYLOAD = b'{"asset": "warehouse.table_0"}'


def install_pgqueuer(rig):
    async def install(url):
        queries = Queries(AsyncpgDriver(await asyncpg.connect(url)))
        await queries.install()
        return queries

    url = rig.server.url(rig.server.create())
    return run(install(url)), url


def sample(rig, count, **causes):
    """Seconds from each cause to its path of the sink. They take turns, with a rest between, after a warm-up."""
    samples = {path: [] for path in causes}
    for turn in range(-20, count):
        for path, cause in causes.items():
            seconds = run(rig.sink.time(f"/{path}", cause()))
            samples[path] += [seconds] if turn >= 0 else []
            time.sleep(0.02)
    return samples


def latency(rig):
    site = rig.site()
    rig.write_flows(site, [rig.webhook(f"hook{n}", assetId=f"asset{n}") for n in range(1000)])
    site.daemon()
    client = rig.client(site)
    causes = {"hook7": lambda: client.report(report("asset7"))}
    if rig.baselines:
        queries, url = install_pgqueuer(rig)
        rig.peer("pgqueuer", url, f"{rig.sink.url}/peer")
        causes["peer"] = lambda: queries.enqueue("webhook", PAYLOAD)
    samples = sample(rig, rig.size(500), **causes)
    for name, share, target in (("p50", 0.5, 1.3), ("p99", 0.99, 1.5)):
        ours = percentile(samples["hook7"], share)
        theirs = percentile(samples["peer"], share) if rig.baselines else SKIPPED
        yield Row(
            f"HTTP report to webhook, {name}, 1,000 triggers",
            ours,
            ms(ours),
            f"pgqueuer: {ms(theirs)}",
            ours / theirs,
            at_most=target,
        )


def backlog(rig, site, flow, count):
    site.cli("flow", "pause", flow)
    rig.fill(site, map(numbered, range(count)))
    wait_for(lambda: site.sql.value("SELECT (SELECT event FROM assetd.head) = position FROM assetd.cursor"), 300)
    site.cli("flow", "resume", flow)


def drain(rig):
    def duration(path):
        return run(rig.sink.nth(path, count)) - run(rig.sink.nth(path, 1))

    site, count = rig.site(), rig.size(20_000)
    rig.write_flows(site, [rig.webhook("hook", assetType="io.kestra.plugin.ee.assets.Table")])
    daemon = site.daemon()
    backlog(rig, site, "acme.hook", count)
    ours, theirs = duration("/hook"), SKIPPED
    daemon.stop()
    if rig.baselines:
        queries, url = install_pgqueuer(rig)
        run(queries.enqueue(["webhook"] * count, [PAYLOAD] * count, [0] * count))
        rig.peer("pgqueuer", url, f"{rig.sink.url}/peer")
        theirs = duration("/peer")
    yield rates(f"Draining {count:,} webhook executions", count, ours, "pgqueuer", theirs, 0.9)


def matching(rig):
    """The first ten triggers match, and their flow is paused. The others filter by id, namespace or metadata."""

    def trigger(n):
        by_metadata = {"metadataQuery": [{"field": "layer", "value": "staging"}, {"field": "team", "value": f"t{n}"}]}
        misses = [{"assetId": f"other{n}"}, {"namespace": f"other{n}"}, {"namespace": "acme", **by_metadata}]
        return on_events(f"t{n}", **({"assetId": f"warehouse.table_{n}"} if n < 10 else misses[n % 3]))

    def duration(triggers):
        site = rig.site()
        lists = [[trigger(n) for n in range(start, min(start + 10, triggers))] for start in range(0, triggers, 10)]
        rig.write_flows(site, [rig.webhook(f"hook{n}") | {"triggers": some} for n, some in enumerate(lists)])
        site.daemon()
        site.cli("flow", "pause", "acme.hook0")
        # With the cursor's row held, the events pile up unread.
        site.sql.script("BEGIN; SELECT FROM assetd.cursor FOR UPDATE")
        rig.fill(site, (numbered(n, tables=100) for n in range(count)))
        site.sql.script("COMMIT")
        began = time.perf_counter()
        wait_for(lambda: site.sql.value("SELECT (SELECT event FROM assetd.head) = position FROM assetd.cursor"), 300)
        seconds = time.perf_counter() - began
        assert len(site.executions()) == sum(n % 100 < 10 for n in range(count))
        return seconds

    count = rig.size(50_000)
    few = duration(10) if rig.baselines else SKIPPED
    many = duration(10_000)
    yield Row(
        f"Matching {count * 3:,} events against 10,000 triggers",
        many,
        f"{many:.2f} s",
        f"10 triggers: {few:.2f} s",
        many / few,
        at_most=1.5,
    )
