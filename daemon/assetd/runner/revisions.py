"""Warns where a retried execution's task runs do not fit the revision of the flow that it runs now."""

import re
from collections.abc import Iterator

from assetd.flows.flow import Flow
from assetd.flows.steps import Step
from assetd.model.executions import TaskRun
from assetd.model.states import State
from assetd.model.values import some_of

_LIST_IN_KEY = re.compile(r"#\d+\[[^\]]*\]")


def revision_warnings(flow: Flow, kept: list[TaskRun]) -> Iterator[str]:
    """Takes the task runs that the retry has kept, which all succeeded."""
    steps = dict(_by_position("tasks", flow.tasks))
    runs = {_LIST_IN_KEY.sub("", run.key): run for run in kept}
    ran = {run.task_id for run in kept}
    if moved := [step.id for position, step in steps.items() if step.id in ran and position not in runs]:
        yield f"This revision has moved the tasks {some_of(moved)}. That they succeeded before no longer counts."
    added = [
        inner.id
        for position, run in runs.items()
        if position in steps
        for inner in _list_run_by(steps[position], run)
        if not inner.common.disabled and f"{position}/{inner.id}" not in runs
    ]
    if added:
        yield f"The new tasks {some_of(added)} do not run where the loop or branch around them has succeeded already."


def _by_position(holder: str, steps: list[Step]) -> Iterator[tuple[str, Step]]:
    """The enabled tasks at any depth, each under the ids of those around it: `tasks/each/if/load`."""
    for step in steps:
        if not step.common.disabled:
            yield f"{holder}/{step.id}", step
            for nested in step.lists.values():
                yield from _by_position(f"{holder}/{step.id}", nested)


def _list_run_by(step: Step, run: TaskRun) -> list[Step]:
    """The list of tasks that this run of a loop or a branch went through to its end, if there is one."""
    if run.state is not State.SUCCESS or run.error or not run.memo or (run.outputs or {}).get("iterationCount") == 0:
        return []
    return step.lists.get(tuple(run.memo.get("branch", ["tasks"])), []) if step.lists else []
