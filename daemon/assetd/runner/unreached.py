"""Fails the outputs of the tasks that a failed execution has not reached."""

from contextlib import suppress

from assetd.catalog.checks import record_failure
from assetd.catalog.ledger import Ledger
from assetd.catalog.reports import last_outputs
from assetd.catalog.writer import Change
from assetd.flows.declared import declared_outputs
from assetd.model.errors import Forbidden
from assetd.model.links import Job
from assetd.model.runs import TaskRunRef
from assetd.model.states import State
from assetd.plugin import Outcome
from assetd.runner.attempt import ExecutionContext


def unreached_outputs(shared: ExecutionContext, outcome: Outcome) -> Change | None:
    """The change that fails what those tasks declare, or else what they last wrote. None if there is no such task."""
    flow, execution = shared.flow, shared.claimed
    states = {run.task_id: run.state for run in shared.journal.runs.by_key.values()}
    steps = [(path, step) for path, step in flow.steps() if step.assets and not step.common.disabled]
    unreached = {
        Job(flow.namespace, flow.id, step.id): list(declared_outputs(flow, step))
        for path, step in steps
        if path[0] == "tasks" and step.id not in states and "runIf" not in step.guards.source
    }
    if not unreached:
        return None
    reported = [
        one.id for _, step in steps if states.get(step.id) is State.FAILED for one in declared_outputs(flow, step)
    ]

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
