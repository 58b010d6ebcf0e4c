"""The run that caused an event, and the outside runs that have begun."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from assetd.model.links import Job
from assetd.model.values import Json


@dataclass(slots=True)
class TaskRunRef:
    """The task run that a report tells of. It is stored as a list of its fields, so their order must not change."""

    namespace: str
    flow_id: str
    task_id: str
    execution_id: str | None
    task_run_id: str | None
    state: str
    within: Sequence[str] = ()
    """The run is still going while one of these is: its execution, or its OpenLineage parents up to the root."""
    error: str | None = None

    @property
    def flow(self) -> str:
        """The name of its flow or its outside job."""
        return f"{self.namespace}.{self.flow_id}"

    @property
    def root(self) -> str | None:
        """A key that the runs of one execution or one root run share."""
        if self.within:
            return self.within[-1]
        return self.execution_id and f"{self.namespace}/{self.flow_id}/{self.execution_id}"

    def stored(self) -> list[Any]:
        ids = [self.namespace, self.flow_id, self.task_id, self.execution_id, self.task_run_id, self.state]
        return [*ids, self.within, self.error] if self.within or self.error else ids

    def to_json(self) -> Json:
        return {
            "namespace": self.namespace,
            "flowId": self.flow_id,
            "taskId": self.task_id,
            "executionId": self.execution_id,
            "taskRunId": self.task_run_id,
            "state": self.state,
            "errorMessage": self.error,
        }


def run_id_of(task_run_id: str) -> str:
    """The id of an OpenLineage run, without the suffix that a later attempt or a stream has in its `taskRunId`."""
    return task_run_id.rpartition("@")[0] or task_run_id


class StartedRun(NamedTuple):
    """An OpenLineage run that has sent START."""

    key: str
    root: str
    job: Job
    partition: str | None
    outputs: Sequence[str]
    """The assets that its events have named so far."""
    origin: datetime
    """When the START of its first open parent arrived, or else its own."""
    closed: int | None
    """The position of the last event when it ended."""
