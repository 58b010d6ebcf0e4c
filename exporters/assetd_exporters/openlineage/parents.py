"""Keeps track of the parent runs that have yet to be ended. A consumer shows one as running until then.

A parent stands for an execution, which may end long after its last lineage event. So those that are open are kept in
the note of each commit, and every later run of the exporter looks at them again.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from assetd.plugin import ExecutionKey, ExecutionStatus, Shipment, iso
from assetd_exporters.openlineage.ids import parent_run_id

_MOST_OPEN = 5000
_MOST_TRIES = 3
_MOST_FAILED = 200
_MOST_FAILED_TASKS = 20


class JobKey(NamedTuple):
    """Names a job. The runs of one job are sent in order."""

    namespace: str
    flow_id: str
    task_id: str | None


@dataclass
class Parent:
    """A parent run. Its fields are stored in the note."""

    run_id: str
    tenant: str
    namespace: str
    flow_id: str
    execution_id: str | None
    task_id: str | None
    """The task's id, only for a task run with no execution, which has a parent of its own."""
    start: str
    end: str
    failed: dict[str, str] = field(default_factory=dict)
    """The tasks whose latest run did not succeed, with its state."""
    is_started: bool = False
    is_ended: bool = False
    failures: int = 0

    @property
    def job(self) -> JobKey:
        return JobKey(self.namespace, self.flow_id, self.task_id)


class ParentUpdate(NamedTuple):
    """What there is to send of a parent: its START, its end, or both."""

    parent: Parent
    start: str | None
    state: str | None
    end: str | None


class Parents:
    def __init__(self, shipment: Shipment) -> None:
        self._shipment = shipment
        self._known = {one["run_id"]: Parent(**one) for one in (shipment.note or {}).get("parents", ())}

    def add(self, event: Any) -> None:
        """Notes the parent of a lineage event that was sent."""
        run_id, execution_id, task_id = parent_run_id(event), event["executionId"], event["taskId"]
        names = (event["tenantId"], event["namespace"], event["flowId"], execution_id)
        new = Parent(run_id, *names, None if execution_id else task_id, event["startDate"], event["endDate"])
        parent = self._known.setdefault(run_id, new)
        parent.start, parent.end = min(parent.start, new.start), max(parent.end, new.end)
        parent.is_ended = False
        parent.failed = {task: state for task, state in parent.failed.items() if task != task_id}
        if event["state"] in ("FAILED", "KILLED") and len(parent.failed) < _MOST_FAILED_TASKS:
            parent.failed[task_id] = event["state"]

    async def updates(self) -> list[ParentUpdate]:
        waiting = [parent for parent in self._known.values() if not parent.is_ended]
        keys = {one.run_id: ExecutionKey(one.namespace, one.execution_id) for one in waiting if one.execution_id}
        found = await self._shipment.executions(set(keys.values())) if keys else {}
        updates = (_update(one, found.get(keys[one.run_id]) if one.execution_id else None) for one in waiting)
        return [one for one in updates if one.start or one.state]

    def sent(self, update: ParentUpdate) -> None:
        update.parent.is_started, update.parent.is_ended, update.parent.failures = True, update.state is not None, 0

    def failed(self, update: ParentUpdate, *, for_good: bool) -> None:
        """Counts a failure at an endpoint that takes other events, and in the end gives the update up."""
        update.parent.failures += 1
        if for_good or update.parent.failures >= _MOST_TRIES:
            self.sent(update)

    def note(self) -> dict[str, Any] | None:
        """The open parents, and the latest that ended with a failed task: another task's success must not mend that."""
        known = self._known.values()
        failed = [one for one in known if one.is_ended and one.failed and one.execution_id][-_MOST_FAILED:]
        waiting = [one for one in known if not one.is_ended]
        if len(waiting) > _MOST_OPEN:
            self._shipment.warn(f"more than {_MOST_OPEN:,} parent runs are open, so the oldest will get no end")
        self._known = {one.run_id: one for one in (*failed, *waiting[-_MOST_OPEN:])}
        return {"parents": [dict(vars(one)) for one in self._known.values()]} if self._known else None


def _update(parent: Parent, execution: ExecutionStatus | None) -> ParentUpdate:
    """What to send of the parent. Without a known execution it ends as its tasks have, since nobody else ends it."""
    if execution:
        start, end = iso(execution.started), iso(execution.ended) if execution.ended else None
        state = execution.state if end else None
    else:
        start, end = parent.start, parent.end
        state = "FAILED" if "FAILED" in parent.failed.values() else "KILLED" if parent.failed else "SUCCESS"
    return ParentUpdate(parent, None if parent.is_started else start, state, end)
