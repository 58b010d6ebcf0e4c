"""One part of the fault run: its servers, its plan and its faults."""

import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise, starmap

from fault_run.buckets import Buckets
from fault_run.clients import Consumer, Senders, Sink
from fault_run.nodes import TIMEOUT, Node, unpack
from fault_run.verdict import judge
from fault_run.workload import PIECE, batches, first_flows, later_flows
from support.api import ACTIONS, Api
from support.postgres import Sql
from support.relay import Relay
from support.s3 import S3
from support.site import SHORT_LEASE, Site
from support.standby import Pair
from support.waiting import wait_for

FAULTS = ("kill", "stop", "freeze", "deploy", "crash_postgres", "fail_over", "cut_connections", "fail_sink", "kill_s3")
BACKLOG = 5000
"""How far the reports may be ahead of their executions. With no limit, the faults would end long before the work."""
BEFORE_UPGRADE = 0.2
"""The share of the faults that strike the old release."""


def fault_run(home, reports, faults, seed, upgrade_from=None):
    """The counts and the violations."""
    with ExitStack() as stack:
        return FaultRun(home, seed, upgrade_from, stack).run(reports, faults)


class FaultRun:
    def __init__(self, home, seed, upgrade_from, stack):
        self.random = random.Random(seed)
        self.faults = Counter()
        self.ended_waits = 0
        self.ended_by_themselves = []
        self.first_full = None if upgrade_from else 0
        """The number from which reports go with those for readiness and for the relay."""
        self.upgraded = None
        """When the flows that the old release lacks were known to be deployed."""
        self._over, self._sent_all = threading.Event(), threading.Event()
        self.postgres = stack.enter_context(Pair(durable=True, settings=["max_wal_size = 256MB"]))
        self.sink = stack.enter_context(Sink())
        self.consumer = Consumer(home / "exports")
        self.buckets = Buckets(stack.enter_context(S3()), home) if shutil.which("weed") else None
        old_release = unpack(upgrade_from, home / "old") if upgrade_from else {}
        self.site = self._site(home / "operator", self.postgres.url)
        self.site.configure(flows=[])  # So its commands use the flows that the daemons have deployed.
        self._relays = [stack.enter_context(Relay(port)) for port in self.postgres.ports]
        relayed = self.postgres.url_through(relay.port for relay in self._relays)
        urls = {"a": relayed, "b": self.postgres.url, "c": self.postgres.url}
        self.nodes = [Node(self._site(home / name, url), old_release) for name, url in urls.items()]
        self.senders = Senders(self.postgres.url, self.nodes, self._over)
        # On the way out, a thread that waits for a commit is freed only by the end of the servers.
        self._jobs, self._threads = ThreadPoolExecutor(4, "job"), ThreadPoolExecutor(3)
        stack.callback(self._jobs.shutdown, wait=False, cancel_futures=True)
        stack.callback(lambda: [daemon.process.kill() for node in self.nodes for daemon in node.daemons])
        stack.callback(self._sent_all.set)
        stack.callback(self._over.set)

    def _site(self, home, url):
        site = Site(home, url)
        site.configure(lease=SHORT_LEASE, workers=256, http={"listen": "127.0.0.1:0"})
        if self.buckets:
            self.buckets.give_secret(site)
        return site

    def _write_flows(self, node, version):
        buckets = None if node.is_old else self.buckets
        more = [buckets.exporter()] if buckets else []
        first_flows(node.site, version, self.sink, self.consumer.directory, more)
        if not node.is_old:
            later_flows(node.site, version, self.sink)
        if buckets:
            buckets.watch(node.site)

    # The faults

    def kill(self, node):
        node.ready()
        node.replace(signal.SIGKILL)

    def stop(self, node):
        node.ready()
        node.replace(signal.SIGTERM)

    def freeze(self, node):
        """Often for longer than the lease."""
        node.ready()
        node.daemon.process.signal(signal.SIGSTOP)
        threading.Timer(self.random.uniform(2, 9), node.daemon.process.signal, [signal.SIGCONT]).start()

    def deploy(self, node, version):
        """One step of a rolling deploy."""
        node.ready()
        self._write_flows(node, version)
        if self.random.random() < 0.5 or node.daemon.is_outdated:
            node.replace(signal.SIGTERM)
        else:
            node.reload()

    def crash_postgres(self, node):
        self.postgres.primary.crash()
        self.postgres.primary.start()

    def fail_over(self, node):
        """The primary dies with commits that the standby lacks. Half of the time, the daemons have seen some."""
        self.postgres.cut_off_standby()
        time.sleep(self.random.uniform(0.1, 0.5))
        if self.random.random() < 0.5 or not self.ended_waits:
            self.ended_waits += self.postgres.end_waits()
            time.sleep(self.random.uniform(0.2, 1))
        self.postgres.fail_over()

    def cut_connections(self, node):
        """Always those of the same node. The nodes are alike, and relays for all would slow the run."""
        for relay in self._relays:
            relay.cut()

    def fail_sink(self, node):
        self.sink.fail(self.random.uniform(0.5, 3))

    def kill_s3(self, node):
        self.buckets.wait_until_busy(TIMEOUT)
        self.buckets.kill_server()

    def upgrade(self, node):
        """Replaces one daemon. The new one migrates beside the two old ones, and a fault strikes as it does."""
        for one in self.nodes:
            one.ready()
        for one in self.nodes:
            one.install_working_tree()
            self._write_flows(one, 0)
            one.daemon.is_outdated = True
        node.replace(signal.SIGTERM)
        wait_for(lambda: node.daemon.events()["migration.started"] or node.daemon.has_ended(), TIMEOUT)
        self.random.choice([lambda node: node.replace(signal.SIGKILL), self.crash_postgres, self.cut_connections])(node)

    def end_upgrade(self, node):
        node.ready()
        with Sql(self.postgres.url) as sql:
            self.upgraded = sql.value("SELECT now()")
        for one in self.nodes:
            wait_for(lambda one=one: not one.daemon.is_outdated or one.daemon.has_ended(), TIMEOUT)
            one.ready()

    # The run

    def _plan(self, faults):
        """The steps, in order. Other faults come between the steps of a deploy."""
        kinds = [kind for kind in FAULTS if self.buckets or kind != "kill_s3"]
        first = self.random.randrange(len(kinds))
        chosen = [kinds[(first + index) % len(kinds)] for index in range(faults)]
        self.random.shuffle(chosen)
        self.faults.update(chosen)
        steps = []
        for place, kind in enumerate(chosen):
            nodes = self.random.sample(self.nodes, len(self.nodes))
            if kind == "deploy":
                steps += [(place + n * 0.6, partial(self.deploy, node, place + 1)) for n, node in enumerate(nodes)]
            else:
                steps.append((place, partial(getattr(self, kind), nodes[0])))
        if self.first_full is None:
            place, node = faults * BEFORE_UPGRADE, self.nodes[0]
            steps += [(place, partial(step, node)) for step in (self.upgrade, self.end_upgrade)]
        return [step for _, step in sorted(steps, key=lambda step: step[0])]

    def run(self, reports, faults):
        began = time.monotonic()
        for node in self.nodes:
            self._write_flows(node, 0)
            node.start()
        for node in self.nodes:
            node.ready()
        readers = [self._threads.submit(self.consumer.take_until, self._over)]
        if self.buckets:
            readers.append(self._threads.submit(self.buckets.read_until, self._over))
            partner = self._threads.submit(self.buckets.put_until, self._sent_all)
        self._send_and_strike(reports, self._plan(faults))
        struck = time.monotonic()
        if self.buckets:
            self.buckets.wait_until_busy(TIMEOUT)
            self._sent_all.set()
            partner.result(TIMEOUT)
        self._finish()
        self._over.set()
        for reader in readers:
            reader.result()
        finished = time.monotonic()
        result = judge(self)
        times = {"faults": struck - began, "rest": finished - struck, "counting": time.monotonic() - finished}
        return result | {"seconds": {name: round(seconds) for name, seconds in times.items()}}

    def _send_and_strike(self, reports, steps):
        bounds = [reports * index // len(steps) // PIECE * PIECE for index in range(len(steps))] + [reports]
        sent = []
        for step, share in zip(steps, starmap(range, pairwise(bounds)), strict=True):
            if self.first_full is None and self.upgraded:
                self.first_full = share.start
            self._wait_for_executions(share.start - BACKLOG)
            earlier = len(sent)
            sent += [self._jobs.submit(self.senders.send, one, self.first_full is None) for one in batches(share)]
            # Each fault strikes somewhere in its share of the reports, or in the work that they cause.
            if enough := self.random.randint(earlier, len(sent)):
                sent[enough - 1].result(TIMEOUT)
            time.sleep(self.random.choice([0, 0, self.random.random(), self.random.random() * 2]))
            step()
        for batch in sent:
            batch.result(TIMEOUT)

    def _wait_for_executions(self, count):
        wait_for(lambda: sum(node.taken("acme.react") for node in self.nodes) >= count or time.sleep(0.2), TIMEOUT)

    def _finish(self):
        """Lets the daemons do all that is left, and stops them."""
        for node in self.nodes:
            node.ready()
        api = Api(self.nodes[0].daemon.process)
        wait_for(lambda: _is_settled(api) or time.sleep(0.5), TIMEOUT)
        self.site.cli("catch-up", status=None)
        for node in self.nodes:
            node.end(signal.SIGTERM)
        self.ended_by_themselves = [log for node in self.nodes for log in node.ended_by_themselves()]


def _is_settled(api):
    answer = api("GET", f"{ACTIONS}/status.show", status=None)
    if answer.status == 503:
        return False
    status = answer.json
    return not any(stage["lag"] for stage in (status["inbox"], status["triggers"], *status["exporters"]))
