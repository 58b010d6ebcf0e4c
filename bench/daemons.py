"""What one, two and four daemons do on one large database."""

import json
from pathlib import Path

from bench.fairness import COPIES, SlowEndpoint
from bench.growth import MULTIPLY, cpu_seconds
from bench.rig import Row, numbered, rates
from bench.writing import post_all
from support.postgres import run
from support.site import report, task
from support.waiting import wait_for

_READ_ALL = "UPDATE assetd.cursor SET position = event, turn = turn + 1 FROM assetd.head"
_ENDED = """
    SELECT max(ended) - min(started) AS took, count(*) FILTER (WHERE state = 'SUCCESS')
    FROM assetd.executions WHERE seq > $1
"""
_HISTORY = """
    INSERT INTO assetd.executions (id, flow, revision, state, started, ended, trigger_id, trigger, depth, origin, chain)
    SELECT gen_random_uuid(), flow, 1, 'SUCCESS', now(), now(), trigger_id, trigger, 0, now(), chain
    FROM assetd.executions, generate_series(1, $1)
"""


def _server_seconds(server):
    """The CPU time of all of PostgreSQL's processes, those that have ended too."""
    pid = (server.home / "data/postmaster.pid").read_text().split()[0]
    pids = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    stats = [Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split() for one in pids]
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / 100


class Fleet:
    def __init__(self, rig, stored):
        self._rig, self._reported = rig, 0
        self._endpoint = SlowEndpoint(seconds=0.5)
        self.sites, self.daemons = [], []
        self.grow_to(1)
        site = self.sites[0]
        rig.fill(site, map(numbered, range(1000)))
        site.sql.script(MULTIPLY.format(count=stored) + _READ_ALL)
        run(rig.sink.time("/quick", rig.client(site).report(report("quick"))))
        site.settle()
        site.sql(_HISTORY, stored)
        site.sql("VACUUM ANALYZE")

    def grow_to(self, count):
        rig = self._rig
        call = task("call", "core.http.Request", uri=self._endpoint.url)
        while len(self.sites) < count:
            site = rig.site(self.sites[0].database if self.sites else None)
            rig.write_flows(
                site, [rig.webhook("quick", assetId="quick"), rig.webhook("slow", assetId="slow") | {"tasks": [call]}]
            )
            self.sites.append(site)
            self.daemons.append(site.daemon())

    def drain(self, flow, count):
        """The seconds from the first execution's start to the last one's end."""
        sql = self.sites[0].sql
        last = sql.value("SELECT max(seq) FROM assetd.executions")
        sql(COPIES, [flow], count, "QUEUED")
        sql("NOTIFY assetd, 'queue'")
        wait_for(lambda: sql.value("SELECT ended FROM assetd.executions ORDER BY seq DESC LIMIT 1"), 600)
        self.sites[0].settle()
        [done] = sql(_ENDED, last)
        assert done["count"] == count
        return done["took"].total_seconds()

    def ingest(self, count):
        reports = [numbered(n, tables=10**9) for n in range(1000 + self._reported, 1000 + self._reported + count)]
        self._reported += count
        bodies = [json.dumps(reports[n : n + 1000]).encode() for n in range(0, count, 1000)]
        return run(post_all([self._rig.client(self.sites[n % len(self.sites)]) for n in range(4)], bodies))

    def cpu(self):
        return sum(map(cpu_seconds, self.daemons)), _server_seconds(self._rig.server)


def daemons(rig):
    fleet = Fleet(rig, stored=max(2000, rig.size(1_000_000)))
    quick, slow, reports = rig.size(20_000), rig.size(800), rig.size(30_000)
    for count in (1, 2, 4):
        fleet.grow_to(count)
        fleet.sites[0].sql("CHECKPOINT")
        before = fleet.cpu()
        took = {"quick": fleet.drain("quick", quick)}
        took["daemons"], took["server"] = ((b - a) / quick * 1e6 for a, b in zip(before, fleet.cpu(), strict=True))
        took["slow"] = fleet.drain("slow", slow * count) / count
        took["reports"] = fleet.ingest(reports)
        wait_for(lambda: not fleet.sites[0].sql.value("SELECT EXISTS (TABLE assetd.unindexed)"), 600)
        if count == 1:
            alone = took
            continue
        for work, name, items, target in (
            ("webhooks that take 0.5 s", "slow", slow, 0.9 * count),
            ("webhooks that answer at once", "quick", quick, 0.8),
            ("batched reports of new assets", "reports", reports, 0.8),
        ):
            yield rates(f"{count} daemons: {work}", items, took[name], "one", alone[name], target)
        for whose, name in (("their", "daemons"), ("PostgreSQL's", "server")):
            ours, one = took[name], alone[name]
            work = f"{count} daemons: {whose} CPU for each execution"
            yield Row(work, ours, f"{ours:.0f} µs", f"one: {one:.0f} µs", ours / one, at_most=1.5)
