"""What the benchmarks share."""

import contextlib
import io
import json
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from bench.wire import Client, Sink
from support.postgres import Postgres, run
from support.site import Site, on_events, report, table, task
from support.waiting import free_port

SKIPPED = math.nan
"""The figure of a baseline that was not measured."""


class Row(NamedTuple):
    work: str
    figure: float
    """assetd's own time, rate or memory, which `ours` shows. More is better if the target is `at_least`."""
    ours: str
    beside: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None

    def line(self, lowest, highest):
        met = self.ratio >= self.at_least if self.at_least else self.ratio <= self.at_most
        target = f"at least {self.at_least:g}" if self.at_least else f"at most {self.at_most:g}"
        spread = f" ({lowest:.2f} to {highest:.2f})" if lowest != highest else ""
        cells = (self.work, self.ours, self.beside, f"{self.ratio:.2f}{spread}", target, "yes" if met else "**no**")
        return f"| {' | '.join(cells)} |"


def rates(work, count, ours, peer, theirs, at_least):
    rate = count / ours
    return Row(work, rate, f"{rate:,.0f}/s", f"{peer}: {count / theirs:,.0f}/s", theirs / ours, at_least)


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]


def ms(seconds):
    return f"{seconds * 1000:.1f} ms"


def memory(process, field):
    """In MB."""
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def numbered(number, tables=1000):
    """A report with one input and one output."""
    output = table(f"warehouse.table_{number % tables}", layer="staging", rowCount=number)
    inputs = [{"id": f"source.table_{number % tables}"}]
    return report(output, inputs=inputs, taskId=f"load_{number % tables}", taskRunId=f"run-{number}")


def measure(benchmark, scale, python=sys.executable, baselines=True):
    """Runs a benchmark once, on a new PostgreSQL server and with the assetd that `python` has, and returns its rows."""
    with Postgres(durable=True) as server, tempfile.TemporaryDirectory() as home:
        rig = Rig(server, Path(home), scale, python, baselines)
        try:
            return list(benchmark(rig))
        finally:
            rig.close()


class Rig:
    def __init__(self, server, home, scale, python, baselines):
        self.server = server
        self.baselines = baselines
        """Whether to measure what stands beside assetd's figure too: a peer, a floor or a smaller load."""
        self.sink = run(Sink().start())
        self._home = home
        self._scale = scale
        self._python = python
        self._sites = []
        self._peers = []

    def size(self, count):
        return max(10, int(count * self._scale))

    def site(self, database=None):
        """With the default settings, and a listener."""
        site = Site(self._home / str(len(self._sites)), database or self.server.url(self.server.create()))
        site.command = [self._python, "-m", "assetd"]
        site.port = free_port()
        site.configure(lease="PT10S", http={"listen": f"127.0.0.1:{site.port}"})
        self._sites.append(site)
        return site

    def client(self, site, token=None):
        return run(Client().connect(site.port, token))

    def fill(self, site, reports):
        client, reports = self.client(site), list(reports)
        for start in range(0, len(reports), 1000):
            run(client.report(reports[start : start + 1000]))

    def webhook(self, name, **filters):
        """A flow of one task, which posts to the sink's path /NAME."""
        body = '{"asset": "{{ trigger.asset.id }}"}'
        call = task("call", "core.http.Request", uri=f"{self.sink.url}/{name}", method="POST", body=body)
        return {"id": name, "namespace": "acme", "tasks": [call], "triggers": [on_events(**filters)]}

    def write_flows(self, site, flows):
        for start in range(0, len(flows), 500):
            site.write(f"flows/{start}.yml", json.dumps(flows[start : start + 500]))

    def peer(self, *arguments):
        command = [sys.executable, "-m", "bench.peers", *map(str, arguments)]
        self._peers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return self._peers[-1]

    def close(self):
        for peer in self._peers:
            peer.kill()
            peer.communicate()
        with contextlib.redirect_stdout(io.StringIO()):
            for site in self._sites:
                site.close()
