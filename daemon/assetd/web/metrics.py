"""The status, for Prometheus."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import anyio
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from assetd.app.status import show as show_status
from assetd.model.errors import Unavailable
from assetd.model.states import UNFINISHED, State
from assetd.web.routes import Call

CONTENT_TYPE = CONTENT_TYPE_LATEST

Samples = Iterable[tuple[tuple[str, ...], float]]


async def exposition(call: Call) -> bytes:
    disable_created_metrics()  # type: ignore[no-untyped-call]  # They would give the time of the scrape.
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    finished = Counter("assetd_executions_finished", "Executions that this daemon ended", ["state"], registry=registry)
    for state in State:
        if state not in UNFINISHED:
            finished.labels(state).inc(call.worker.finished[state])
    refused = Counter("assetd_refusals", "What this daemon's listener refused to write", ["reason"], registry=registry)
    for reason, count in call.refusals.counts.items():
        refused.labels(reason).inc(count)
    status = None
    with anyio.move_on_after(5), suppress(Unavailable):
        status = await call(show_status)
    Gauge("assetd_database_up", "Whether the database answered", registry=registry).set(status is not None)
    for name, meaning, labels, samples in _gauges(status) if status else ():
        gauge = Gauge(f"assetd_{name}", meaning, labels, registry=registry)
        for values, number in samples:
            (gauge.labels(*values) if labels else gauge).set(number)
    return generate_latest(registry)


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
    ):
        yield name, meaning, [], [((), number)]
    by_state = [((state,), queue[state.lower()]) for state in UNFINISHED]
    yield "executions", "Executions that have not ended", ["state"], by_state
    for name, meaning, key in (
        ("exporter_lag_events", "Lineage events that the exporter has yet to send", "lag"),
        ("exporter_lag_seconds", "The age of the oldest of them", "lagSeconds"),
    ):
        samples = [((one["flow"], one["taskId"], one["id"]), one[key]) for one in status["exporters"]]
        yield name, meaning, ["flow", "task", "exporter"], samples
