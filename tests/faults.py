"""The fault run: sends numbered reports to two daemons while it breaks things, and then counts from the outside.

.venv/bin/python tests/faults.py --reports 100000 --faults 120
"""

import argparse
import http.client
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import date, timedelta
from itertools import pairwise, starmap
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from faults_s3 import Buckets, numbers_in
from support.postgres import Postgres, Sql
from support.receiver import Receiver
from support.relay import Relay
from support.s3 import S3, SECRET
from support.site import LOG, ROOT, SHORT_LEASE, Site, on_events, report, shell, table, task
from support.waiting import wait_for

FAULTS = ("kill", "freeze", "crash_postgres", "cut_connections", "fail_sink", "stop", "kill_s3")
BATCH = 25
ROUND = 100
CLIENT_TIMEOUT = 600
_DATABASE_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


def numbered(number):
    return report(table(f"table{number % 500}", number=number), taskId=f"load{number % 32}", taskRunId=f"r{number}")


def day_of(number):
    return str(date(2000, 1, 1) + timedelta(days=number // ROUND))


def for_readiness(number):
    """The reports that go with a numbered one. Each round has a day, whose reports lie in different batches."""
    day, place = day_of(number), number % ROUND

    def run(*outputs, **fields):
        return [report(*outputs, flowId="ready", taskRunId=f"r{number}", **fields)]

    def checks(name, passed):
        return [{"asset": "gated", "name": name, "passed": passed, "partition": day}]

    writes = {0: "source", 10: "orders", 40: "payments", 70: "orders"}
    if place in writes:
        return run(table(writes[place], "ready") | {"partition": day})
    if place == 20:  # Every other day fails a check for good.
        return run(table("gated", "ready") | {"partition": day}, checks=checks("first", number // ROUND % 2 == 0))
    if place == 24:
        return run(checks=checks("second", True))
    return []


def readiness_flows(site):
    """A diamond, a partitioned join and a gate."""

    def step(name, source, *before):
        output = table(name, "ready") | {"partition": "{{ trigger.partition }}"}
        writes = LOG | {"assets": {"outputs": [output]}}
        site.flow(name, *before, writes, triggers=[on_events(assetId=source, partitionBy="DAY")])

    step("left", "source")
    step("right", "source", shell("slow", "sleep 0.3"))
    site.flow("diamond", triggers=[on_events(anyOf=["left", "right"], partitionBy="DAY", waitForUpstream=True)])
    site.flow("join", shell("slow", "sleep 0.3"), triggers=[on_events(allOf=["orders", "payments"], partitionBy="DAY")])
    site.flow("gate", triggers=[on_events(assetId="gated", partitionBy="DAY", checks=["first", "second"])])


class Node:
    """One daemon after another, behind a relay of their own."""

    def __init__(self, site, relay):
        self.site = site
        self.relay = relay
        self.daemons = [site.spawn("run")]
        self._addresses = {}

    def address(self):
        daemon = self.daemons[-1]
        if daemon not in self._addresses and (ready := daemon.logged("daemon.ready")):
            self._addresses[daemon] = urlsplit(ready[0]["url"]).netloc
        return self._addresses.get(daemon)

    def replace(self, number):
        wait_for(self.address, CLIENT_TIMEOUT)
        self.daemons[-1].signal(number)
        self.daemons.append(self.site.spawn("run"))


class FaultRun:
    def __init__(self, home, seed, stack):
        self.random = random.Random(seed)
        self.acknowledged = set()
        self.resent = 0
        self.in_files = Counter()
        self.at_sink = defaultdict(list)
        self._exports = home / "exports"
        self._sink_fails_until = 0
        self._over = threading.Event()
        self.postgres = stack.enter_context(Postgres(durable=True))
        self.url = self.postgres.url(self.postgres.create())
        self.sink = stack.enter_context(Receiver())
        self.sink.answer = self._take
        self._sent_all = threading.Event()
        self.buckets = Buckets(stack.enter_context(S3()), home) if shutil.which("weed") else None
        self.site = self._site(home / "operator", self.url)
        self.nodes = []
        for name in ("a", "b"):
            relay = stack.enter_context(Relay(self.postgres.port))
            self.nodes.append(Node(self._site(home / name, relay.url(self.url)), relay))
        stack.callback(lambda: [daemon.kill() for node in self.nodes for daemon in node.daemons])
        self._threads = stack.enter_context(ThreadPoolExecutor(7 if self.buckets else 5))
        stack.callback(self._sent_all.set)
        stack.callback(self._over.set)

    def _site(self, home, url):
        site = Site(home, url)
        site.configure(lease=SHORT_LEASE, http={"listen": "127.0.0.1:0"})
        slow = shell("slow", "sleep 1", runIf="{{ trigger.asset.metadata.number % 100 == 0 }}")
        site.flow("react", LOG, slow, triggers=[on_events(namespace="acme")])
        readiness_flows(site)
        after = task("after", "core.trigger.Flow", dependsOn=[{"namespace": "acme", "flowId": "react"}])
        site.flow("follow", triggers=[after])
        files = {"format": "JSON", "directory": str(self._exports), "maxLinesPerFile": 200}
        exporters = [
            task("files", "ee.assets.FileAssetExporter", **files),
            task("sink", "ee.openlineage.OpenLineageAssetExporter", uri=self.sink.url, retryFor="PT1S"),
        ]
        if self.buckets:
            self.buckets.watch(site)
            exporters.append(self.buckets.exporter())
        often = {"cron": "* * * * * *", "withSeconds": True, "recoverMissedSchedules": "LAST"}
        shipper = task("ship", "ee.assets.AssetShipper", assetExporters=exporters)
        site.flow("ship", shipper, triggers=[task("often", "core.trigger.Schedule", **often)])
        return site

    def kill(self, node):
        node.replace(signal.SIGKILL)

    def stop(self, node):
        node.replace(signal.SIGTERM)

    def freeze(self, node):
        """Often for longer than the lease."""
        wait_for(node.address, CLIENT_TIMEOUT)
        node.daemons[-1].signal(signal.SIGSTOP)
        threading.Timer(self.random.uniform(2, 9), node.daemons[-1].signal, [signal.SIGCONT]).start()

    def crash_postgres(self, node):
        self.postgres.crash()
        self.postgres.start()

    def cut_connections(self, node):
        node.relay.cut()

    def fail_sink(self, node):
        self._sink_fails_until = time.monotonic() + self.random.uniform(0.5, 3)

    def kill_s3(self, node):
        self.buckets.wait_until_busy(CLIENT_TIMEOUT)
        self.buckets.kill_server()

    def _take(self, received):
        self.sink.requests.clear()
        self.sink.accepted.clear()
        if time.monotonic() < self._sink_fails_until:
            return 503
        event = received.json
        for output in event["outputs"] if event["eventType"] == "COMPLETE" else ():
            if (number := output["facets"]["assetd_asset"]["metadata"].get("number")) is not None:
                self.at_sink[number].append(event["run"]["runId"])
        return 200

    def _send(self, numbers, turn):
        """Like a careful client: it sends again, to the other daemon, until it is answered."""
        reports = [one for number in numbers for one in (numbered(number), *for_readiness(number))]
        while not self._over.is_set():
            with suppress(OSError, http.client.HTTPException, *_DATABASE_ERRORS):
                if self._insert(reports) if turn % 5 == 0 else self._post(reports, self.nodes[turn % 2]):
                    return self.acknowledged.update(numbers)
            self.resent, turn = self.resent + 1, turn + 1
            time.sleep(0.1)
        return None

    def _insert(self, reports):
        with Sql(self.url) as sql:
            return sql("SELECT assetd.report(one) FROM jsonb_array_elements($1) one", reports)

    def _post(self, reports, node):
        if not (address := node.address()):
            return False
        connection = http.client.HTTPConnection(address, timeout=2)
        try:
            connection.request("POST", "/api/v1/main/reports", json.dumps(reports))
            status = connection.getresponse().status
        finally:
            connection.close()
        assert status in (200, 503), f"a batch of reports was answered with {status}"
        return status == 200

    def _consume(self):
        """Takes each file away as soon as it appears."""
        for file in self._exports.glob("[!.]*"):
            content = file.read_bytes()
            file.unlink()
            self.in_files.update(numbers_in(content))

    def _consume_until_over(self):
        while not self._over.wait(0.02):
            self._consume()

    def run(self, reports, faults):
        for node in self.nodes:
            wait_for(node.address, CLIENT_TIMEOUT)
        consumers, senders = [self._threads.submit(self._consume_until_over)], []
        if self.buckets:
            consumers.append(self._threads.submit(self.buckets.read_until, self._over))
            partner = self._threads.submit(self.buckets.put_until, self._sent_all)
        kinds = [kind for kind in FAULTS if self.buckets or kind != "kill_s3"]
        plan = [kinds[index % len(kinds)] for index in range(faults)]
        self.random.shuffle(plan)
        # Batches overtake each other, so none may begin between a gated write and its check.
        bounds = [reports * index // faults // BATCH * BATCH for index in range(faults)] + [reports]
        for fault, share in zip(plan, starmap(range, pairwise(bounds)), strict=True):
            for start in range(0, len(share), BATCH):
                senders.append(self._threads.submit(self._send, share[start : start + BATCH], len(senders)))
            # Each fault strikes somewhere in its share of the reports, or in the work that they cause.
            enough = share.start + self.random.random() * len(share)
            wait_for(lambda enough=enough: len(self.acknowledged) >= enough, CLIENT_TIMEOUT)
            time.sleep(self.random.choice([0, 0, self.random.random(), self.random.random() * 2]))
            getattr(self, fault)(self.random.choice(self.nodes))
        for sender in senders:
            sender.result(CLIENT_TIMEOUT)
        if self.buckets:
            self.buckets.wait_until_busy(CLIENT_TIMEOUT)
            self._sent_all.set()
            partner.result(CLIENT_TIMEOUT)
        wait_for(self._is_settled, CLIENT_TIMEOUT)
        self.site.cli("catch-up", status=None)
        ended_early = [node.daemons[-1].pid for node in self.nodes if node.daemons[-1].popen.poll() is not None]
        for node in self.nodes:
            wait_for(node.address, CLIENT_TIMEOUT)
            node.daemons[-1].signal(signal.SIGTERM)
        statuses = [daemon.wait() for node in self.nodes for daemon in node.daemons]
        self._over.set()
        for consumer in consumers:
            consumer.result()
        self._consume()
        return self._judge(Counter(plan), ended_early, statuses)

    def _is_settled(self):
        [status] = self.site.json("status")
        return not any(stage["lag"] for stage in (status["inbox"], status["triggers"], *status["exporters"]))

    def _judge_readiness(self):
        """Only the days of which all reports were sent are judged."""
        days = [day_of(number) for number in sorted(self.acknowledged) if number % ROUND == ROUND - 1]
        ran = {flow: defaultdict(list) for flow in ("diamond", "join", "gate")}
        for flow, by_day in ran.items():
            for one in reversed(self.site.json("execution", "list", "--flow", f"acme.{flow}", "--limit", 0)):
                by_day[one["partition"]].append(one)
        with Sql(self.url) as sql:
            fired = sql("SELECT execution_id, count(*) FROM assetd.firings WHERE partition <> '' GROUP BY 1")
        events = {row["execution_id"]: row["count"] for row in fired}

        def inputs(flow, day):
            return [sorted(asset["id"] for asset in one["trigger"]["assets"]) for one in ran[flow][day]]

        waiting = self.site.json("waiting", "list", "--limit", 0)
        held = {
            (one["flowId"], one["partition"], one["holds"][0]["kind"]) for one in waiting if one["partition"] in days
        }
        every = [runs for by_day in ran.values() for runs in by_day.values()]
        return sum(map(len, every)), {
            "diamond did not run once with both": [
                day for day in days if inputs("diamond", day) != [["left", "right"]]
            ],
            "join did not take each event once": [
                day
                for day in days
                if inputs("join", day)[:1] != [["orders", "payments"]]
                or sum(events[one["id"]] for one in ran["join"][day]) != 3
            ],
            "gate ran wrongly": [day for n, day in enumerate(days) if len(ran["gate"][day]) != (n % 2 == 0)],
            "wrong groups wait": sorted(held ^ {("gate", day, "CHECKS") for day in days[1::2]}),
            "partition overlapped": [
                b["id"] for runs in every for a, b in pairwise(runs) if b["startDate"] < a["endDate"]
            ],
            "held execution did not succeed": [
                one["id"] for runs in every for one in runs if one["state"] != "SUCCESS"
            ],
        }

    def _judge(self, faults, ended_early, statuses):
        listed = self.site.json("execution", "list", "--flow", "acme.react", "--limit", 0)
        executions = Counter(one["trigger"]["asset"]["metadata"]["number"] for one in listed)
        lines = [line for node in self.nodes for daemon in node.daemons for line in daemon.output().splitlines()]
        logged = Counter(json.loads(line)["event"] if line.startswith("{") else "not JSON" for line in lines)
        numbers = self.acknowledged | executions.keys() | self.in_files.keys()
        following = self.site.json("execution", "list", "--flow", "acme.follow", "--limit", 0)
        followed = Counter(one["trigger"]["executionId"] for one in following)
        held_executions, violations = self._judge_readiness()
        s3, of_s3 = self.buckets.judge(self.site, self.acknowledged) if self.buckets else ("left out", {})
        violations |= of_s3 | {
            "not exactly one execution": [n for n in numbers if executions[n] != 1],
            "execution did not succeed": [(one["id"], one["state"]) for one in listed if one["state"] != "SUCCESS"],
            "ending not followed exactly once": [one["id"] for one in listed if followed[one["id"]] != 1],
            "not in exactly one file": [n for n in numbers if self.in_files[n] != 1],
            "not at the sink under one run id": [n for n in numbers if len(set(self.at_sink[n])) != 1],
            "parked": self.site.json("parked", "list"),
            "daemon ended by itself": ended_early + [one for one in statuses if one not in (0, -signal.SIGKILL)],
            "logged": [event for event in logged if event.endswith((".crashed", "not JSON"))],
            "secret logged": [line for line in lines if SECRET in line],
        }
        return {
            "acknowledged": len(self.acknowledged),
            "faults": faults,
            "batchesSentAgain": self.resent,
            "executions": len(listed),
            "executionsAfterEndings": len(following),
            "executionsAfterHolds": held_executions,
            "executionsResumed": logged["execution.resumed"],
            "leasesLost": logged["execution.lease_lost"],
            "linesInFiles": self.in_files.total(),
            "repeatsAtSink": sum(len(ids) - 1 for ids in self.at_sink.values() if ids),
            "s3": s3,
            "violations": {name: {"count": len(all), "first": all[:5]} for name, all in violations.items() if all},
        }


def fault_run(home, reports, faults, seed):
    with ExitStack() as stack:
        return FaultRun(home, seed, stack).run(reports, faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reports", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=120)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    home, began = Path(tempfile.mkdtemp(prefix="assetd-faults-")), time.monotonic()
    print(f"Seed {options.seed}. The daemons' logs are in {home}, which stays if the run fails.", file=sys.stderr)
    os.environ["PATH"] += f":{ROOT}/.seaweedfs/bin"
    if not shutil.which("weed"):
        print("S3 is left out, since SeaweedFS is not installed. scripts/test installs it.", file=sys.stderr)
    result = fault_run(home, options.reports, options.faults, options.seed)
    print(json.dumps(result | {"seconds": round(time.monotonic() - began)}, indent=2))
    if result["violations"]:
        sys.exit(1)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
