"""Groups and holds, each beside a plain trigger or a tenth of the load."""

import itertools
import time
from datetime import date, timedelta

from bench.queueing import sample
from bench.rig import Row, memory, ms, percentile
from support.api import event
from support.postgres import run
from support.site import feeds, report, table
from support.waiting import wait_for

JOIN = {"allOf": ["orders", "payments"], "partitionBy": "DAY"}


def _days(first=0):
    return (str(date(1000, 1, 1) + timedelta(days=n)) for n in itertools.count(first))


def _part(asset_id, partition):
    return table(asset_id) | {"partition": partition}


def _after(client, prepare, cause):
    """A cause for `sample` whose first reports are sent, and read by the triggers, before the clock starts."""

    def prepared():
        first, last = prepare(), cause()
        run(client.report(first))
        time.sleep(0.03)  # Else the daemon that is quicker to read them would be timed warm, and the other cold.
        _until_read(client.site)
        return client.report(last)

    return prepared


def _until_read(site):
    is_read = """
        SELECT event = position AND NOT EXISTS (TABLE assetd.signals)
            AND NOT EXISTS (SELECT FROM assetd.groups WHERE due <= now())
        FROM assetd.head, assetd.cursor
    """
    wait_for(lambda: site.sql.value(is_read), 600)


def _client(rig, site):
    client = rig.client(site)
    client.site = site
    return client


def _join(client, first_day=0):
    ordered, paid = _days(first_day), _days(first_day)
    return _after(client, lambda: report(_part("orders", next(ordered))), lambda: report(_part("payments", next(paid))))


def _medians(rig, count, **causes):
    return {name: percentile(samples, 0.5) for name, samples in sample(rig, rig.size(count), **causes).items()}


def _row(work, ours, beside, theirs, at_most=1.5):
    return Row(work, ours, ms(ours), f"{beside}: {ms(theirs)}", ours / theirs, at_most=at_most)


def holds(rig):
    """Every cause follows a report that starts nothing, so that all find the daemon equally warm."""

    def plain(client):
        return _after(client, lambda: report("unwatched"), lambda: report("plain"))

    site, bare = rig.site(), rig.site()
    flows = [rig.webhook("join", **JOIN), rig.webhook("gate", assetId="gated", checks="PASSED")]
    flows += [rig.webhook("plain", assetId="plain"), rig.webhook("behind", assetId="behind", waitForUpstream=True)]
    rig.write_flows(site, flows)
    rig.write_flows(bare, [rig.webhook("alone", assetId="plain")])
    site.daemon(), bare.daemon()
    client = _client(rig, site)
    passes = report(checks=[{"asset": "gated", "name": "no_nulls", "passed": True}], taskId="audit")
    times = _medians(
        rig,
        300,
        alone=plain(_client(rig, bare)),
        plain=plain(client),
        join=_join(client),
        gate=_after(client, lambda: report("gated"), lambda: passes),
        behind=_after(client, lambda: report("unwatched"), lambda: report("behind")),
    )
    yield _row("A plain trigger beside triggers with holds", times["plain"], "alone", times["alone"], 1.05)
    for name, work in (
        ("join", "The write that completes a partitioned join"),
        ("gate", "The check that lifts a hold"),
        ("behind", "`waitForUpstream` with no work under way"),
    ):
        yield _row(work, times[name], "a plain trigger", times["plain"])


def _loaded_join(rig, name, load, count):
    site = rig.site()
    rig.write_flows(site, [rig.webhook(name, **JOIN)])
    site.daemon()
    days = _days(1000)
    for _ in range(0, count, 1000):
        rig.fill(site, [load(list(itertools.islice(days, 1000)))])
    _until_read(site)
    site.sql("ANALYZE")
    site.process.stop()
    site.daemon()  # Its memory is then that of the work that is timed, and not that of the filling.
    return site


def groups(rig):
    for what, count, load in (
        ("waiting groups", rig.size(100_000), lambda days: report(_part("orders", days))),
        (
            "stored partitions",
            rig.size(1_000_000),
            lambda days: report(_part("payments", [f"shop {day}" for day in days])),
        ),
    ):
        name = what.split()[1]
        few, many = _loaded_join(rig, f"few_{name}", load, count // 10), _loaded_join(rig, f"many_{name}", load, count)
        times = _medians(
            rig, 200, **{f"few_{name}": _join(_client(rig, few)), f"many_{name}": _join(_client(rig, many))}
        )
        yield _row(
            f"A partitioned join beside {count:,} {what}", times[f"many_{name}"], "a tenth", times[f"few_{name}"]
        )
        ours, theirs = (memory(site.process, "VmHWM") for site in (many, few))
        yield Row(
            "The daemon's memory then", ours, f"{ours:.0f} MB", f"a tenth: {theirs:.0f} MB", ours / theirs, at_most=1.1
        )
        few.process.stop(), many.process.stop()


def upstream(rig):
    """All the assets lie upstream of the trigger. Five runs are open elsewhere, and lead to five assets each."""

    def cause(name, size):
        site = rig.site()
        rig.write_flows(site, [rig.webhook(name, assetId="asset0", waitForUpstream=True)])
        site.daemon()
        rig.fill(site, (feeds(f"asset{n}", f"asset{(n - 1) // 3}", flowId=f"job{n}") for n in range(size - 1, 0, -1)))
        rig.fill(
            site, (feeds(f"side{n}.{m}", f"side{n}.{m + 1}", flowId=f"side{n}.{m}") for n in range(5) for m in range(5))
        )
        site.settle()
        site.report(*(event("START", f"run{n}", job=f"side{n}.0") for n in range(5)), flags=["--openlineage"])
        site.sql("ANALYZE")
        client = _client(rig, site)
        return lambda: client.report(report("asset0"))

    size = rig.size(10_000)
    times = _medians(rig, 200, small=cause("small", size // 10), large=cause("large", size))
    yield _row(f"`waitForUpstream` in a graph of {size:,} assets", times["large"], "a tenth", times["small"])
