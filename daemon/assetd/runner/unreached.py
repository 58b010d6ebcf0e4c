"""Fails the outputs of the tasks that a failed execution has not reached."""

from collections.abc import Iterator
from contextlib import suppress

from assetd.catalog.checks import record_failure
from assetd.catalog.ledger import Ledger
from assetd.catalog.reports import last_outputs
from assetd.catalog.writer import Change
from assetd.flows.declared import declared_outputs
from assetd.flows.steps import Step
from assetd.model.errors import Forbidden
from assetd.model.executions import TaskRun
from assetd.model.links import Job
from assetd.model.runs import TaskRunRef
from assetd.model.states import State
from assetd.plugin import Outcome
from assetd.runner.attempt import ExecutionContext


def unreached_outputs(shared: ExecutionContext, outcome: Outcome) -> Change | None:
    """The change that fails what those tasks declare, or else what they last wrote. None if there is no such task."""
    flow, execution = shared.flow, shared.claimed
    runs = {run.task_id: run for run in shared.journal.runs.by_key.values()}
    unreached = {
        Job(flow.namespace, flow.id, step.id): list(declared_outputs(flow, step))
        for step in bound_to_run(flow.tasks, runs)
        if step.assets and step.id not in runs
    }
    if not unreached:
        return None
    failed_steps = (step for _, step in flow.steps() if step.id in runs and runs[step.id].state is State.FAILED)
    reported = [one.id for step in failed_steps for one in declared_outputs(flow, step)]

    def apply(ledger: Ledger) -> None:
        failed = set(map(ledger.names.resolve, reported))
        for job, declared in unreached.items():
            run = TaskRunRef(*job, execution.id, None, State.FAILED, [execution.id], outcome.error)
            actor = shared.actor._replace(run=run)
            for output in [*map(ledger.names.declared, declared)] or last_outputs(ledger, job):
                is_partitioned = execution.partition and (output.partition is not None or not declared)
                with suppress(Forbidden):  # It could not have written that asset either.
                    ledger.require_right(ledger.entries.get(output.id), output.namespace, actor)
                    if output.id not in failed:
                        keys = [str(execution.partition)] if is_partitioned else []
                        record_failure(ledger, output.model_copy(update={"metadata": {}}), keys, actor)
                        failed.add(output.id)

    ids = [*reported, *(one.id for declared in unreached.values() for one in declared)]
    return Change(ids, apply, outputless={job: True for job, declared in unreached.items() if not declared})


def bound_to_run(steps: list[Step], runs: dict[str, TaskRun]) -> Iterator[Step]:
    """The tasks that no `runIf` and no choice of a branch could have spared. `runs` has each task's last run."""
    for step in steps:
        run = runs.get(step.id)
        if step.common.disabled or (not run and "runIf" in step.guards.source):
            continue
        yield step
        memo = (run and run.memo) or {}
        for path, nested in () if run and run.state is State.SUCCESS else step.lists.items():
            if not step.is_branching or list(path) == memo.get("branch"):
                yield from bound_to_run(nested, runs)
