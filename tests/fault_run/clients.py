"""Those who send to the daemons, and those who receive from them."""

import http.client
import itertools
import json
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import asyncpg
import orjson

from fault_run.workload import for_readiness, numbered, openlineage_run
from support.postgres import Sql
from support.receiver import Receiver

_NO_ANSWER = (
    *(OSError, http.client.HTTPException),
    *(asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError),
)


class Senders:
    """Careful clients: each sends again, by another way, until it is answered."""

    def __init__(self, url, nodes, is_over):
        self.acknowledged = set()
        self.events = defaultdict(list)
        """The OpenLineage events that were acknowledged, by job and in order. Each thread is one job."""
        self.resent = 0
        self._url = url
        self._nodes = nodes
        self._is_over = is_over
        self._turns = itertools.count()

    def send(self, numbers, plain):
        """Sends a batch. A `plain` one has nothing for readiness or for the relay, which the first release lacks."""
        reports = [one for number in numbers for one in (numbered(number), *(() if plain else for_readiness(number)))]
        self._insist(lambda turn: self._post("main/reports", reports, turn) if turn % 5 else self._insert(reports))
        self.acknowledged.update(numbers)
        job = threading.current_thread().name
        for event in () if plain else openlineage_run(job, numbers[0]):
            self._insist(lambda turn, event=event: self._post("lineage", event, turn))
            self.events[job].append(event)

    def _insist(self, attempt):
        for turn in itertools.count(next(self._turns)):
            assert not self._is_over.is_set(), "the run was given up"
            with suppress(*_NO_ANSWER):
                if attempt(turn):
                    return
            self.resent += 1
            time.sleep(0.1)

    def _insert(self, reports):
        with Sql(self._url) as sql:
            return sql("SELECT assetd.report(one) FROM jsonb_array_elements($1) one", reports)

    def _post(self, path, body, turn):
        if not (addresses := [address for node in self._nodes if (address := node.daemon.address())]):
            return False
        connection = http.client.HTTPConnection(addresses[turn % len(addresses)], timeout=2)
        try:
            connection.request("POST", f"/api/v1/{path}", json.dumps(body))
            answer = connection.getresponse()
            assert answer.status in (200, 503), f"{path} was answered with {answer.status}: {answer.read()}"
        finally:
            connection.close()
        return answer.status == 200


class Sink(Receiver):
    """An OpenLineage endpoint for the summaries of the reports, and under /relayed one for other tools' events."""

    def __init__(self):
        super().__init__()
        self.answer = self._take
        self.run_ids = defaultdict(list)
        """By the number of the report, once for each arrival."""
        self.relayed = defaultdict(list)
        """By job."""
        self._fails_until = 0

    def fail(self, seconds):
        self._fails_until = time.monotonic() + seconds

    def _take(self, received):
        self.requests.clear()
        self.accepted.clear()
        if time.monotonic() < self._fails_until:
            return 503
        event = orjson.loads(received.body)
        if received.path.startswith("/relayed"):
            self.relayed[event["job"]["name"]].append(event)
        elif event["eventType"] == "COMPLETE":
            for output in event["outputs"]:
                if (number := output["facets"]["assetd_asset"]["metadata"].get("number")) is not None:
                    self.run_ids[number].append(event["run"]["runId"])
        return 200


def numbers_in(content):
    """The numbers of the reports in an exported file."""
    outputs = (orjson.loads(line)["outputs"][0] for line in content.splitlines())
    return [one["metadata"]["number"] for one in outputs if one["namespace"] == "acme"]


class Consumer:
    """Takes each exported file away as soon as it appears."""

    def __init__(self, directory):
        self.directory = directory
        self.numbers = Counter()

    def take(self):
        for file in self.directory.glob("[!.]*"):
            content = file.read_bytes()
            file.unlink()
            self.numbers.update(numbers_in(content))

    def take_until(self, is_over):
        while not is_over.wait(0.02):
            self.take()
        self.take()
