"""The outputs of tasks, as expressions see them."""

from typing import Any

from assetd.flows.steps import Step
from assetd.model.executions import TaskRun
from assetd.model.problems import Path
from assetd.model.values import Json


def publish(outputs: Json, run: TaskRun) -> None:
    """Shows a task's outputs to expressions: inside a ForEach, under its values."""
    *parents, last = (run.task_id, *run.path)
    place: Any = outputs
    for key in parents:
        place = place.setdefault(key, {})
    place[last] = run.outputs or {}


def hide_other_branches(outputs: Json, step: Step, run: TaskRun, chosen: Path) -> None:
    """Takes away what the tasks of the other branches gave for an earlier item of a loop."""
    for path, other in step.descendants():
        if path[: len(chosen)] != chosen:
            *parents, last = (other.id, *run.path)
            place: Any = outputs
            for key in parents:
                place = place.get(key, {})
            place.pop(last, None)
