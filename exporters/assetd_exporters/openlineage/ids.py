"""The run ids of a lineage event, which are the same on every resend."""

from functools import lru_cache
from typing import Any
from uuid import UUID, uuid5

import orjson

_RUN_IDS = UUID("6f0b5c1e-6d3a-4c55-9a53-0a55e7d00001")


def run_id(event: Any) -> str:
    task_run = event["taskRunId"] or (event["position"], event["timestamp"])
    return _derived(event, event["taskId"], task_run, event["state"])


def parent_run_id(event: Any) -> str:
    return _derived(event, event["executionId"] or run_id(event))


def _derived(event: Any, *parts: Any) -> str:
    flow = (event["tenantId"], event["namespace"], event["flowId"])
    return _uuid(orjson.dumps((*flow, *parts)))


@lru_cache(maxsize=1024)  # An event's two ids are asked for five times, within one batch.
def _uuid(name: bytes) -> str:
    return str(uuid5(_RUN_IDS, name.decode()))
