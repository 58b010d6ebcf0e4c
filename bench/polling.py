"""Polls of 100,000 objects, in a bucket of the local S3 server and in a directory."""

import asyncio
import json
import time
from statistics import median

from obstore.store import from_url

from bench.queueing import sample
from bench.rig import Row, memory, ms, percentile
from support.postgres import run
from support.s3 import KEY, REGION, S3, SECRET
from support.site import report
from support.sources import put, source
from support.waiting import wait_for

PATTERN = "*/dt={partition}/*.csv"


def _names(count):
    """A hundred files in each partition, and a tenth of them all below `tenth`."""
    return [f"{'tenth' if n < count // 10 else 'rest'}/dt={n // 100}/part-{n:06}.csv" for n in range(count)]


def bucket(rig):
    async def fill(names):
        async def put_some():
            for name in names:
                await store.put_async(name, b"x")

        await asyncio.gather(*(put_some() for _ in range(16)))

    with S3() as s3:
        made, count = s3.bucket(), rig.size(100_000)
        config = {"endpoint": s3.endpoint, "region": REGION, "access_key_id": KEY, "secret_access_key": SECRET}
        url, settings = f"{made.url}/in", {"config": config, "client_options": {"allow_http": True}}
        store = from_url(url, **settings)
        run(fill(iter(_names(count))))
        yield from _rows(rig, "objects in S3", count, source(made), url, settings)


def directory(rig):
    home, count = rig.site().home / "drop", rig.size(100_000)
    for name in _names(count):
        put(home, name)
    yield from _rows(rig, "files", count, source(home, settle="PT0.01S"), home.as_uri(), {})


def _rows(rig, what, count, entry, url, settings):
    """`url` and `settings` give obstore the place that `entry` gives assetd."""
    entry |= {"pattern": PATTERN, "interval": "PT1H", "existing": True}
    tenth = entry | {"url": f"{entry['url']}/tenth", "pattern": PATTERN.removeprefix("*/")}
    small_rate, small_peak = _first_poll(rig, rig.site(), tenth, count // 10)
    rate, peak = _first_poll(rig, site := rig.site(), entry, count)
    work, beside = f"A first poll that reports {count:,} {what}", f"a tenth: {small_rate:,.0f}/s"
    yield Row(work, rate, f"{rate:,.0f}/s", beside, rate / small_rate, at_least=0.7)
    beside = f"a tenth: {small_peak:.0f} MB"
    yield Row("Peak memory, in that and later polls", peak, f"{peak:.0f} MB", beside, peak / small_peak, at_most=1.1)

    store = from_url(url, **settings)
    polls, listings = zip(*((_poll(site), _listing(store, count)) for _ in range(7)), strict=True)
    ours, theirs = median(polls), median(listings)
    work = f"A poll of {count:,} unchanged {what}"
    yield Row(work, ours, f"{ours:.2f} s", f"obstore's listing: {theirs:.2f} s", ours / theirs, at_most=1.5)
    yield from _latencies(rig, site, entry, url, settings)


def _latencies(rig, site, entry, url, settings):
    def some(interval):
        site.configure(sources=[entry | {"interval": interval}])
        site.reload()
        return sample(rig, rig.size(100), hook=lambda: client.report(report("other")))["hook"]

    client, quiet, listed, polled = rig.client(site), [], [], []
    for _ in range(3):
        polled += some("PT0.001S")
        quiet += some("PT1H")
        peer = rig.peer("listing", url, json.dumps(settings))
        listed += some("PT1H")
        peer.kill()
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        ours, floor, alone = (percentile(samples, share) for samples in (polled, listed, quiet))
        work = f"Report to webhook during such polls, {name}"
        yield Row(work, ours, ms(ours), f"with none: {ms(alone)}", ours / alone, at_most=1.5)
        yield Row("The same", ours, ms(ours), f"during obstore's listing: {ms(floor)}", ours / floor, at_most=1.5)


def _first_poll(rig, site, entry, count):
    """The writes in a second, and the daemon's peak memory three polls later."""
    rig.write_flows(site, [rig.webhook("hook", assetId="other")])
    site.configure(sources=[entry])
    daemon = site.daemon()
    took = wait_for(lambda: site.sql.value("SELECT last_poll - created FROM assetd.sources"), 600)
    assert site.sql.value("SELECT lineage FROM assetd.head") == count
    site.settle()
    for _ in range(3):
        _poll(site)
    return count / took.total_seconds(), memory(daemon, "VmHWM")


def _poll(site):
    """Seconds from asking the daemon for a poll, as `catch-up` does, to its end."""
    asked = site.sql.value(
        "UPDATE assetd.sources SET requests = ARRAY[now()] RETURNING now(), pg_notify('assetd', 'sources')"
    )
    while not (ended := site.sql.value("SELECT last_poll FROM assetd.sources WHERE requests = '{}' AND error IS NULL")):
        time.sleep(0.1)
    return (ended - asked).total_seconds()


def _listing(store, count):
    began = time.perf_counter()
    assert sum(map(len, store.list(chunk_size=1000))) == count
    return time.perf_counter() - began
