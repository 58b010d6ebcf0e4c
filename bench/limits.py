"""The worst that one request under the default limits does to the daemon."""

import http.client
import itertools
import json
import string
import threading
import time
from pathlib import Path

from bench.rig import Row, memory
from support.api import ASSETS, LINEAGE, REPORTS, dataset, event
from support.site import report, table, task
from support.waiting import wait_for

MIB = 2**20
MOST_SECONDS, MOST_MB = 0.5, 150


def _json(value):
    return json.dumps(value, separators=",:").encode()


def _ids(count):
    return ["".join(id) for id in itertools.islice(itertools.product(string.ascii_letters, repeat=3), count)]


def _ask(site, method, path, body=None, status=200, kind="application/json"):
    connection = http.client.HTTPConnection("127.0.0.1", site.port)
    connection.request(method, path, body, {"Content-Type": kind} if body else {})
    answer = connection.getresponse()
    start = answer.read(500)
    while answer.read(MIB):
        pass
    connection.close()
    assert answer.status == status, (answer.status, start)


def _post(path, value, status=200):
    def prepare(site):
        body = _json(value())
        return lambda: _ask(site, "POST", path, body, status)

    return prepare


def _yaml(text, status=200):
    return lambda site: lambda: _ask(site, "POST", REPORTS, text.encode(), status, "application/yaml")


def _inbox(value):
    def prepare(site):
        given = value()
        return lambda: site.send(given)

    return prepare


def _most_assets():
    return report(inputs=[{"id": id} for id in _ids(70_000)])


def _again(site):
    site.cli("report", input=_json(_most_assets()).decode())
    return _post(REPORTS, _most_assets)(site)


def _wide_event():
    columns = [{"name": f"column_{n}", "type": "string"} for n in range(600)]
    return event("COMPLETE", inputs=[dataset(f"t{n}", schema={"fields": columns}) for n in range(1000)], outputs=["o"])


def _emitting(site):
    lines = "".join(f'::{{"assets":{{"outputs":[{{"id":"t{n}","type":"T"}}]}}}}::\n' for n in range(15_000))
    printing = task("emit", "scripts.shell.Commands", commands=[f"cat {site.write('lines', lines)}"])
    flow = site.flow("emit", printing | {"assets": {"enableAuto": True}})

    def run():
        site.cli("flow", "run", flow, "--no-wait")
        assert site.ended(flow)[0]["state"] == "SUCCESS"
        assert site.sql.value("SELECT count(*) FROM assetd.assets") == 15_000

    return run


def _large_assets(*paths):
    def prepare(site):
        site.report(*(report(table(f"t{n}", text="x" * 1_000_000), inputs=[{"id": "hub"}]) for n in range(300)))
        return lambda: [_ask(site, "GET", path) for path in paths]

    return prepare


def _dense_assets(site):
    for n in range(15):
        site.cli("report", input=_json(report(table(f"t{n}", all=[[]] * 340_000))).decode())
    return _post(REPORTS, lambda: report(inputs=[{"id": f"t{n}"} for n in range(15)]))(site)


def _usages(site):
    site.report(report(inputs=[{"id": id} for id in _ids(30_000)]))
    return lambda: _ask(site, "GET", f"{ASSETS}/usages/search?size=1000")


_HEAD = "namespace: acme\nflowId: f\ntaskId: t\n"
# Each case is a function that prepares a site, and gives the work that is to be measured.
CASES = {
    "A report with 300,000 wrong inputs": _post(REPORTS, lambda: report(inputs=[{}] * 300_000), 400),
    "The same through SQL": _inbox(lambda: report(inputs=[{}] * 250_000)),
    "A report with 130,000 unknown keys": _post(REPORTS, lambda: dict.fromkeys(_ids(130_000), 1), 400),
    "An array of 100,000 wrong reports": _post(REPORTS, lambda: [{"inputs": [1] * 15}] * 100_000, 400),
    "An array of 100,000 wrong events": _post(f"{LINEAGE}/batch", lambda: [{"job": {}, "run": {}}] * 100_000, 400),
    "An array of 100,000 good reports": _post(REPORTS, lambda: [report(f"t{n}") for n in range(100_000)]),
    "A report of 70,000 new assets": _post(REPORTS, _most_assets),
    "A report of 70,000 stored assets": _again,
    "A report of 65,000 new assets through SQL": _inbox(lambda: report(inputs=[{"id": id} for id in _ids(65_000)])),
    "A report with 340,000 values of metadata": _post(REPORTS, lambda: report(table("t", all=[[]] * 340_000))),
    "32 MiB of reports with 2,000,000 values": _post(
        REPORTS, lambda: [report(table(f"t{n}", all=["thirteen_long"] * 60_000)) for n in range(33)]
    ),
    "One report of 32 MiB in an array": _post(REPORTS, lambda: [report(inputs=["thirteen_long"] * 1_990_000)], 413),
    "An event of 10,000 outputs": _post(LINEAGE, lambda: event("COMPLETE", outputs=_ids(10_000))),
    "An event with 1,800,000 values of schemas": _post(LINEAGE, _wide_event),
    "An event of 32 MiB with 2,000,000 values in one facet": _post(
        LINEAGE, lambda: event("COMPLETE", outputs=["o"], plan={"nodes": ["thirteen_long"] * 1_990_000})
    ),
    "An event with 900,000 wrong inputs": _post(LINEAGE, lambda: event("COMPLETE", inputs=[{}] * 900_000)),
    "An event of 330,000 inputs": _post(
        LINEAGE, lambda: event("COMPLETE", inputs=[f"file_{n}" for n in range(330_000)], outputs=["o"])
    ),
    "1 MiB of YAML with 500,000 values": _yaml(f"{_HEAD}outputs: [{{id: t, type: T, all: [{'1,' * 500_000}]}}]"),
    "1 MiB of YAML with 30,000 assets": _yaml(
        f"{_HEAD}outputs:\n" + "".join(f"  - id: table_{id}\n    type: Table\n" for id in _ids(30_000))
    ),
    "15,000 assets from one task": _emitting,
    "Searching 300 assets of 1 MB, in one page": _large_assets(f"{ASSETS}/search?size=1000"),
    "Their list, graph and usages": _large_assets("/assets", "/assets/hub", f"{ASSETS}/usages/search?size=1000"),
    "The usages of a report of 30,000 assets": _usages,
    "A report that names 15 assets of 340,000 values each": _dense_assets,
}


def _worst_delay(site, work):
    """Of /healthz, which is asked every 10 ms until the work and what it left for the daemon's loops are done."""
    delays, done = [], threading.Event()

    def probe():
        while not done.wait(0.01):
            began = time.perf_counter()
            _ask(site, "GET", "/healthz")
            delays.append(time.perf_counter() - began)

    prober = threading.Thread(target=probe)
    prober.start()
    try:
        wait_for(lambda: delays)
        work()
        site.settle()
    finally:
        done.set()
        prober.join()
    return max(delays)


def limits(rig):
    for name, prepare in CASES.items():
        site = rig.site()
        site.cli("status")
        work = prepare(site)
        daemon = site.daemon()
        _ask(site, "POST", REPORTS, _json(report()))
        site.settle()
        Path(f"/proc/{daemon.pid}/clear_refs").write_text("5")  # Resets the peak.
        before, began = memory(daemon, "VmRSS"), time.perf_counter()
        delay = _worst_delay(site, work)
        added, took = memory(daemon, "VmHWM") - before, time.perf_counter() - began
        daemon.kill()
        ours = f"stalls {delay:.2f} s, adds {added:.0f} MB, takes {took:.1f} s"
        worst = max(delay / MOST_SECONDS, added / MOST_MB)
        yield Row(name, worst, ours, f"{MOST_SECONDS} s, {MOST_MB} MB", worst, at_most=1)
