"""What the fault run sends, and the flows that it starts."""

from datetime import date, timedelta
from uuid import NAMESPACE_URL, uuid5

from support.site import LOG, log, on_events, report, shell, table, task

ROUND = 100
"""The reports of one day."""
PIECE = 25
"""So many numbers stay together. Batches overtake each other, so none may end between a gated write and its check."""
BATCH = 200
TOOLS = "tools"
"""The namespace of the jobs that send OpenLineage events."""


def numbered(number):
    return report(table(f"table{number % 500}", number=number), taskId=f"load{number % 32}", taskRunId=f"r{number}")


def batches(numbers):
    """The numbers in batches, which are made so that the pieces of a round lie in different ones."""
    pieces = [numbers[start : start + PIECE] for start in range(0, len(numbers), PIECE)]
    count = max(len(numbers) // BATCH, min(len(pieces), ROUND // PIECE))
    return [[number for piece in pieces[index::count] for number in piece] for index in range(count)]


def day_of(number):
    return str(date(2000, 1, 1) + timedelta(days=number // ROUND))


def passes_gate(number):
    """Every other day fails a check for good."""
    return number // ROUND % 2 == 0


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
    if place == 20:
        return run(table("gated", "ready") | {"partition": day}, checks=checks("first", passes_gate(number)))
    if place == 24:
        return run(checks=checks("second", True))
    return []


def openlineage_run(job, number):
    """The events of one run of another tool's job."""
    return [
        {
            "eventType": kind,
            "eventTime": f"{day_of(number)}T00:00:0{second}Z",
            "producer": "https://example.com/tool",
            "job": {"namespace": TOOLS, "name": job},
            "run": {"runId": str(uuid5(NAMESPACE_URL, str(number)))},
            "outputs": [{"namespace": "file", "name": f"/{job}"}],
        }
        for second, kind in enumerate(("START", "COMPLETE"))
    ]


def first_flows(site, version, sink, directory, more_exporters=()):
    """The flows that the first release can run. Each version edits a task and a trigger, and means the same."""
    slow = shell("slow", "sleep 1", runIf="{{ trigger.asset.metadata.number % 100 == 0 }}")
    events = ("CREATED", "UPDATED") if version % 2 else ("UPDATED", "CREATED")
    site.flow("react", log(f"log{version}", "ran"), slow, triggers=[on_events(events=events, namespace="acme")])
    files = task("files", "ee.assets.FileAssetExporter", format="JSON", directory=str(directory), maxLinesPerFile=200)
    _shipper(site, "ship", version, assetExporters=[files, _to_sink("sink", sink.url), *more_exporters])


def later_flows(site, version, sink):
    """A Flow trigger, a relay, a diamond, a partitioned join and a gate."""

    def flow(name, trigger, *tasks):
        site.flow(name, *tasks, triggers=[trigger], description=f"Version {version}")

    def writes(name):
        return LOG | {"assets": {"outputs": [table(name, "ready") | {"partition": "{{ trigger.partition }}"}]}}

    flow("follow", task("after", "core.trigger.Flow", dependsOn=[{"namespace": "acme", "flowId": "react"}]))
    relay = _to_sink("relay", f"{sink.url}/relayed") | {"relay": True}
    _shipper(site, "relay", version, assetExporters=[relay], flowNamespace=TOOLS)
    slow = shell("slow", "sleep 0.3")
    flow("left", on_events(assetId="source", partitionBy="DAY"), writes("left"))
    flow("right", on_events(assetId="source", partitionBy="DAY"), slow, writes("right"))
    flow("diamond", on_events(anyOf=["left", "right"], partitionBy="DAY", waitForUpstream=True))
    flow("join", on_events(allOf=["orders", "payments"], partitionBy="DAY"), slow)
    flow("gate", on_events(assetId="gated", partitionBy="DAY", checks=["first", "second"]))


def _to_sink(id, url):
    return task(id, "ee.openlineage.OpenLineageAssetExporter", uri=url, retryFor="PT1S", sendStart=False)


def _shipper(site, name, version, **properties):
    often = task("often", "core.trigger.Schedule", cron="* * * * * *", withSeconds=True, recoverMissedSchedules="LAST")
    ship = task("ship", "ee.assets.AssetShipper", **properties)
    site.flow(name, ship, triggers=[often], description=f"Version {version}")
