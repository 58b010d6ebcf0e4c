"""The status, for Prometheus."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import anyio
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from assetd.app.flows import names as flow_names
from assetd.app.status import StatusJson
from assetd.app.status import show as show_status
from assetd.model.errors import Unavailable
from assetd.model.states import UNFINISHED, State
from assetd.web.routes import Call

CONTENT_TYPE = CONTENT_TYPE_LATEST

Samples = Iterable[tuple[tuple[str, ...], float]]


async def exposition(call: Call) -> bytes:
    status, flows = None, []
    with anyio.move_on_after(5), suppress(Unavailable):
        status = await call(show_status, details=False)
        flows = [flow["key"] for flow in await call(flow_names)]
    return generate_latest(_Scrape(call, status, flows))


@dataclass
class _Scrape(Collector):
    call: Call
    status: StatusJson | None
    """None if the database did not answer."""
    flows: list[str]

    def collect(self) -> Iterator[Metric]:
        yield from ProcessCollector(registry=None).collect()
        finished = [((state,), self.call.worker.finished[state]) for state in State if state not in UNFINISHED]
        refused = [((reason,), count) for reason, count in self.call.refusals.counts.items()]
        yield _metric(Counter, "executions_finished", "Executions that this daemon ended", ["state"], finished)
        # Each flow begins at 0, since Prometheus sees no increase in a series that begins at 1.
        failed = [((flow,), count) for flow, count in (dict.fromkeys(self.flows, 0) | self.call.worker.failed).items()]
        yield _metric(Counter, "flow_failures", "Executions that this daemon ended as FAILED", ["flow"], failed)
        yield _metric(Counter, "refusals", "What this daemon's listener refused to write", ["reason"], refused)
        yield _metric(Gauge, "database_up", "Whether the database answered", [], [((), self.status is not None)])
        for gauge in _gauges(self.status) if self.status else ():
            yield _metric(Gauge, *gauge)


def _metric(kind: type[Counter | Gauge], name: str, meaning: str, labels: list[str], samples: Samples) -> Metric:
    metric = kind(f"assetd_{name}", meaning, labels=labels)
    for values, number in samples:
        metric.add_metric(values, number)
    return metric


def _gauges(status: Any) -> Iterator[tuple[str, str, list[str], Samples]]:
    queue = status["queue"]
    for name, meaning, number in (
        ("daemons", "Daemons that are alive", len(status["daemons"])),
        ("inbox_lag_reports", "Reports that wait in the inbox", status["inbox"]["lag"]),
        ("inbox_lag_seconds", "The age of the oldest of them", status["inbox"]["lagSeconds"]),
        ("trigger_lag_events", "Asset events that the triggers have yet to read", status["triggers"]["lag"]),
        ("trigger_lag_seconds", "The age of the oldest of them", status["triggers"]["lagSeconds"]),
        ("queue_depth", "Queued executions", queue["queued"]),
        ("queue_lag_seconds", "The age of the oldest of them, paused flows aside", queue["lagSeconds"]),
        ("paused_flows", "Flows that are paused", len(queue["paused"])),
        ("parked_items", "Reports and lineage events that are parked", status["parked"]),
        ("failed_triggers", "Stored triggers that cannot be read", len(status["failedTriggers"])),
        ("missing_triggers", "Triggers that keep their place for a missing flow", len(status["missingTriggers"])),
        ("waiting_groups", "Groups of events that wait in triggers", status["waitingGroups"]),
        ("failed_checks", "Failed checks that stand", status["failedCheckCount"]),
        ("failed_jobs", "Outside jobs whose latest run has failed, in the last week", status["failedJobCount"]),
    ):
        yield name, meaning, [], [((), number)]
    by_state = [((state,), queue[state.lower()]) for state in UNFINISHED]
    yield "executions", "Executions that have not ended", ["state"], by_state
    exporters = [one | {"failed": one["lastState"] == "FAILED"} for one in status["exporters"]]
    for name, meaning, key in (
        ("exporter_lag_events", "Lineage events that the exporter has yet to send", "lag"),
        ("exporter_lag_seconds", "The age of the oldest of them", "lagSeconds"),
        ("exporter_failed", "Whether the exporter's last run failed", "failed"),
    ):
        samples = [((one["flow"], one["taskId"], one["id"]), one[key]) for one in exporters]
        yield name, meaning, ["flow", "task", "exporter"], samples
    for name, meaning, measure in (
        ("source_failed", "Whether the source's last poll had an error", lambda one: bool(one["error"])),
        ("source_lag_seconds", "How long its next poll is overdue", lambda one: one["lagSeconds"]),
    ):
        yield name, meaning, ["asset", "url"], [((one["asset"], one["url"]), measure(one)) for one in status["sources"]]
