"""The status, for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping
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

from assetd.app.status import read_status
from assetd.model.errors import Unavailable
from assetd.model.states import UNFINISHED, State
from assetd.runner.worker import Worker
from assetd.runtime import Runtime

CONTENT_TYPE = CONTENT_TYPE_LATEST

Samples = Iterable[tuple[tuple[str, ...], float]]


async def exposition(runtime: Runtime, worker: Worker, refusals: Mapping[str, int]) -> bytes:
    disable_created_metrics()  # type: ignore[no-untyped-call]  # They would give the time of the scrape.
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    finished = Counter("assetd_executions_finished", "Executions that this daemon ended", ["state"], registry=registry)
    for state in State:
        if state not in UNFINISHED:
            finished.labels(state).inc(worker.finished[state])
    refused = Counter("assetd_refusals", "What this daemon's listener refused to write", ["reason"], registry=registry)
    for reason, count in refusals.items():
        refused.labels(reason).inc(count)
    status = None
    with anyio.move_on_after(5), suppress(Unavailable):
        status = await read_status(runtime.db, runtime.config)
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
