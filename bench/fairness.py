"""What one flow's work costs another."""

from bench.queueing import backlog, sample
from bench.rig import SKIPPED, Row, ms, percentile
from support.site import report


def fairness(rig):
    """Both backlogs keep the daemon equally busy, so the ratio shows what the length of the queue adds."""

    def beside_backlog(count, name):
        site = rig.site()
        rig.write_flows(
            site,
            [rig.webhook(f"{name}_busy", namespace="acme", metadataQuery=busy), rig.webhook(name, assetId="other")],
        )
        daemon = site.daemon()
        backlog(rig, site, f"acme.{name}_busy", count)
        client = rig.client(site)
        samples = sample(rig, rig.size(30), **{name: lambda: client.report(report("other"))})[name]
        daemon.kill()
        return percentile(samples, 0.5)

    busy, count = [{"field": "layer", "value": "staging"}], rig.size(100_000)
    short = beside_backlog(count // 5, "short") if rig.baselines else SKIPPED
    long = beside_backlog(count, "long")
    yield Row(
        f"Another flow's latency beside a backlog of {count:,}",
        long,
        ms(long),
        f"beside {count // 5:,}: {ms(short)}",
        long / short,
        at_most=1.5,
    )
