"""What one flow's work costs another, and what claiming costs when the queue is crowded."""

import asyncio
import statistics
import time

from bench.queueing import sample
from bench.rig import SKIPPED, Row, ms, percentile, rates
from support.postgres import Sql, run
from support.site import report, task
from support.waiting import wait_for

# Each is a copy of the first execution, which a real event started.
COPIES = """
    INSERT INTO assetd.executions (id, flow, revision, state, due, trigger_id, trigger, depth, origin, chain)
    SELECT gen_random_uuid(), 'acme.' || name, 1, $3, CASE $3 WHEN 'RUNNING' THEN now() + interval '1 day' END,
        trigger_id, trigger, 0, now(), chain
    FROM (SELECT * FROM assetd.executions ORDER BY seq LIMIT 1) first, generate_series(1, $2), unnest($1::text[]) name
"""


class Scene:
    """A daemon with some flows and a quiet one, whose latency is first taken while the daemon is idle."""

    def __init__(self, rig, flows):
        self._rig = rig
        self.site = rig.site()
        rig.write_flows(self.site, [rig.webhook("quiet", assetId="quiet"), *flows])
        self.daemon = self.site.daemon()
        self._client = rig.client(self.site)
        self.idle = self.latency()

    def _cause(self):
        return self._client.report(report("quiet"))

    def latency(self):
        return percentile(sample(self._rig, self._rig.size(40), quiet=self._cause)["quiet"], 0.5)

    def mean_latency_until(self, path, count):
        """The mean, since one long wait leaves time for few samples."""
        samples = []
        while not samples or len(self._rig.sink.arrivals.get(path, ())) < count:
            samples.append(run(self._rig.sink.time("/quiet", self._cause())))
            time.sleep(0.02)
        return statistics.mean(samples)

    def add(self, names, each, state="QUEUED"):
        self.site.sql(COPIES, names, each, state)
        self.site.sql("NOTIFY assetd, 'queue'")

    def beside_idle(self, work, seconds):
        return Row(work, seconds, ms(seconds), f"idle: {ms(self.idle)}", seconds / self.idle, at_most=3)


def _hooks(rig, path, count, **properties):
    """Flows that all post to one path, and their names."""
    names = [f"{path}{n}" for n in range(count)]
    return [rig.webhook(path, assetId=name) | {"id": name, **properties} for name in names], names


class SlowEndpoint:
    """Takes its time to answer. With `fails_once` it first answers 500 to each path."""

    def __init__(self, seconds, fails_once=False):
        self.held = 0
        self._seconds = seconds
        self._fails_once = fails_once
        self._paths = set()
        self._server = run(asyncio.start_server(self._answer, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def _answer(self, reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        fails = self._fails_once and path not in self._paths
        self._paths.add(path)
        if not fails:
            self.held += 1
            await asyncio.sleep(self._seconds)
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % (500 if fails else 200))
        writer.close()


def slow_flows(rig):
    def beside(work, flows, each, fails_once=False):
        endpoint = SlowEndpoint(12, fails_once)
        retry = {"type": "constant", "interval": "PT1S"}
        call = task("call", "core.http.Request", uri=endpoint.url + "/{{ execution.id }}", retry=retry)
        slow, names = _hooks(rig, "slow", flows, tasks=[call])
        scene = Scene(rig, slow)
        scene.add(names, each)
        wait_for(lambda: endpoint.held >= max(56, flows))
        seconds = scene.latency()
        scene.daemon.kill()
        return scene.beside_idle(f"A quiet flow's latency beside {work}", seconds)

    yield beside("250 executions that fail once, then take 12 s", 1, 250, fails_once=True)
    yield beside("two slow flows", 2, 250)
    yield beside("100 slow flows", 100, 5)


def fairness(rig):
    """Both backlogs keep the daemon equally busy, so the second ratio shows what the length of the queue adds."""

    def beside_backlog(count, path):
        flows, names = _hooks(rig, path, 1)
        scene = Scene(rig, flows)
        scene.add(names, count)
        run(rig.sink.nth(f"/{path}", 1))
        seconds = scene.latency()
        scene.daemon.kill()
        return scene, seconds

    count = rig.size(100_000)
    short = beside_backlog(count // 5, "short")[1] if rig.baselines else SKIPPED
    scene, long = beside_backlog(count, "long")
    yield scene.beside_idle("A quiet flow's latency beside a saturated daemon", long)
    work = f"Another flow's latency beside a backlog of {count:,}"
    yield Row(work, long, ms(long), f"beside {count // 5:,}: {ms(short)}", long / short, at_most=1.5)


def many_flows(rig):
    def beside(path, count):
        flows, names = _hooks(rig, path, count)
        scene = Scene(rig, flows)
        scene.add(names, total // count)
        seconds = scene.mean_latency_until(f"/{path}", total // count * count)
        scene.daemon.kill()
        return seconds

    count = rig.size(2000)
    total = 3 * count
    few = beside("few", 10) if rig.baselines else SKIPPED
    many = beside("many", count)
    work = f"A quiet flow's latency beside {total:,} executions of {count:,} flows"
    yield Row(work, many, ms(many), f"of 10 flows: {ms(few)}", many / few, at_most=2)


def waiting_flows(rig):
    """The other flows have work queued, and are paused or else at their limit."""

    def duration(path, others, paused):
        limited, one = _hooks(rig, path, 1, concurrency={"limit": 1})
        flows, names = _hooks(rig, "waiting", others, **{} if paused else {"concurrency": {"limit": 1}})
        scene = Scene(rig, limited + flows)
        if paused:
            scene.site.sql("UPDATE assetd.flows SET paused = true WHERE id = ANY ($1)", names)
        else:
            scene.add(names, 1, "RUNNING")
        scene.add(names, 3)
        scene.add(one, count)
        seconds = run(rig.sink.nth(f"/{path}", count)) - run(rig.sink.nth(f"/{path}", 1))
        scene.daemon.kill()
        return seconds

    count, others = rig.size(1500), rig.size(2000)
    few = duration("few", 10, paused=True) if rig.baselines else SKIPPED
    for path, kind in (("paused", "paused flows"), ("full", "flows at their limit")):
        many = duration(path, others, paused=path == "paused")
        yield rates(f"A flow with `limit: 1` beside {others:,} {kind}", count, many, "beside 10 paused", few, 0.8)


def open_transaction(rig):
    flows, names = _hooks(rig, "hook", 1)
    scene, eighth = Scene(rig, flows), rig.size(50_000) // 8
    with Sql(scene.site.database) as other:
        other.script("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
        scene.add(names, 8 * eighth)
        start, early, late, end = (run(rig.sink.nth("/hook", n)) for n in (1, eighth, 7 * eighth, 8 * eighth))
    work = f"The last eighth of {8 * eighth:,} executions, while another client's transaction is open"
    yield rates(work, eighth, end - late, "the first", early - start, 0.7)


def subflows(rig):
    def seconds_each(path, count):
        site = rig.site()
        call = task("call", "core.flow.Subflow", namespace="acme", flowId=path)
        loop = site.flow("loop", task("each", "core.flow.ForEach", values=list(range(count)), tasks=[call]))
        site.flow(path, task("call", "core.http.Request", uri=f"{rig.sink.url}/{path}"))
        site.cli("flow", "run", loop)
        times = rig.sink.arrivals[f"/{path}"]
        return (times[-1] - times[0]) / (count - 1)

    count = rig.size(3000)
    short = seconds_each("short", max(2, count // 10)) if rig.baselines else SKIPPED
    long = seconds_each("long", count)
    work = f"Each of a loop of {count:,} subflows, with no daemon"
    yield Row(work, long, ms(long), f"of {count // 10:,}: {ms(short)}", long / short, at_most=1.5)
