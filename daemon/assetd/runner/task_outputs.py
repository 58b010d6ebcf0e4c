"""The outputs of tasks, as expressions see them."""

from collections.abc import Iterable
from typing import Any

from assetd.flows.steps import Step
from assetd.model.executions import TaskRun
from assetd.model.problems import Path
from assetd.model.values import Json
from assetd.runner.journal import TaskRuns


class TaskOutputs:
    """Follows the walk through a flow, so that a task sees the same whether those before it ran just now or earlier."""

    def __init__(self, runs: TaskRuns) -> None:
        self.visible: Json = {}
        self._runs = runs
        self._shown: dict[str, TaskRun] = {}
        """By task id, the ended run that is visible with all inside it. It spares each wait a pass over a long loop."""

    def begin(self, step: Step) -> None:
        self._shown.pop(step.id, None)

    def enter_branch(self, step: Step, run: TaskRun, chosen: Path) -> None:
        """Shows the task's own outputs, and hides what its other branches gave for an earlier item of a loop."""
        self._hide((other for path, other in step.descendants() if path[: len(chosen)] != chosen), run.path)
        self._publish(run)

    def end(self, step: Step, run: TaskRun) -> None:
        """Shows the outputs of a task that has ended. The tasks that it holds show what they gave in this run alone."""
        if self._shown.get(step.id) is not run:
            self._show(step, run.key, run)
            self._shown[step.id] = run

    def _show(self, step: Step, key: str, run: TaskRun | None) -> None:
        """The run is None if the task was not reached, or if it failed and a retry has kept only what it holds."""
        if step.lists:
            if run:
                self._hide((inner for _, inner in step.descendants()), run.path)
            # A loop names its items, since a retry may have left the runs of items that it no longer has.
            labels = ((run and run.memo) or {}).get("labels", self._runs.begun_lists(key))
            held = [inner for steps in step.lists.values() for inner in steps]
            for label in labels:
                for inner in held:
                    inner_key = f"{key}[{label}]/{inner.id}"
                    self._show(inner, inner_key, self._runs.latest(inner_key))
        if run:
            self._publish(run)

    def _publish(self, run: TaskRun) -> None:
        """Inside a ForEach, a task's outputs stand under its values."""
        *parents, last = (run.task_id, *run.path)
        place: Any = self.visible
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = run.outputs or {}

    def _hide(self, steps: Iterable[Step], path: list[str]) -> None:
        for step in steps:
            self._shown.pop(step.id, None)
            *parents, last = (step.id, *path)
            place: Any = self.visible
            for key in parents:
                place = place.get(key, {})
            place.pop(last, None)
