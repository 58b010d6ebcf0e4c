"""Runs one claimed execution. Resuming it walks the flow again from the top, past the tasks that are finished."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import anyio
import structlog

from assetd.config.secrets import Secrets
from assetd.expressions import ExpressionError, Scope
from assetd.flows.dotted import Dotted
from assetd.flows.flow import Flow
from assetd.model.actors import Actor
from assetd.model.errors import BadInput, TooLarge
from assetd.model.events import Cause
from assetd.model.states import SUCCEEDED, UNFINISHED, State
from assetd.model.times import iso
from assetd.plugin import Outcome, Wait
from assetd.runner.attempt import ExecutionContext, LoopPositions
from assetd.runner.error_logs import error_logs
from assetd.runner.files import TaskFiles
from assetd.runner.flow_inputs import inputs_of
from assetd.runner.flow_outputs import with_outputs
from assetd.runner.journal import Journal, Release, TaskRuns
from assetd.runner.revisions import revision_warnings
from assetd.runner.steps import Frame, Omissions, StepRunner, traceback_of, worst_of
from assetd.runner.task_outputs import TaskOutputs
from assetd.runner.unreached import unreached_outputs
from assetd.runner.variables import flow_scope
from assetd.runtime import Runtime
from assetd.storage import executions
from assetd.storage.claims import ClaimedExecution

log = structlog.get_logger()

MOST_RESUMPTIONS = 5


class CachedProgress(NamedTuple):
    """What an execution knew when it began to wait. It holds until the execution is saved again."""

    saves: int
    runs: TaskRuns
    outputs: TaskOutputs
    loops: LoopPositions


class Execution:
    def __init__(
        self,
        runtime: Runtime,
        claimed: ClaimedExecution,
        journal: Journal,
        cached: CachedProgress | None,
        omissions: Omissions | None = None,
    ) -> None:
        self.claimed = claimed
        self.journal = journal
        self.scope = anyio.CancelScope()
        self.log = log.bind(flow=claimed.flow, execution=claimed.id)
        self._runtime = runtime
        self._db = runtime.db
        self._omissions = omissions
        self._secrets = Secrets()
        self._outputs = TaskOutputs(journal.runs)
        self._loops: LoopPositions = {}
        self._steps: StepRunner | None = None
        self._shared: ExecutionContext | None = None
        if cached and cached.saves == journal.saves:
            journal.runs, self._outputs, self._loops = cached.runs, cached.outputs, cached.loops

    @property
    def progress(self) -> CachedProgress:
        return CachedProgress(self.journal.saves, self.journal.runs, self._outputs, self._loops)

    def kill(self, kills: int) -> None:
        """Takes the count of requests to kill it. The first ends the tasks, and the second those of `finally`."""
        self.journal.kills = max(kills, self.journal.kills)
        if self._steps:
            self._steps.stop_if_killed()

    async def run(self) -> State:
        """Runs the flow until it ends or waits, and returns its state, which is RUNNING if it waits."""
        claimed = self.claimed
        if claimed.saves == 0 or claimed.resumptions:
            asset = (claimed.trigger or {}).get("asset", {}).get("id")
            event = "execution.resumed" if claimed.resumptions else "execution.started"
            self.log.info(event, trigger=claimed.trigger_id, asset=asset)
        try:
            outcome = await self._run_flow()
        except Wait as wait:
            await self.journal.release_lease(Release(wake=wait.until))
            return State.RUNNING
        except (BadInput, ExpressionError) as error:
            outcome = Outcome(State.FAILED, error=self._secrets.mask_error(str(error)))
        except Exception as error:
            self.log.error("execution.crashed", error=self._secrets.mask(traceback_of(error)))
            outcome = Outcome(State.FAILED, error=self._secrets.mask_error(f"{type(error).__name__}: {error}"))
        for run in [run for run in self.journal.runs.by_key.values() if run.state in UNFINISHED]:
            self.journal.put(replace(run, state=State.KILLED, ended=self._db.now()))
        await self._end(outcome)
        write = self.log.info if outcome.state is State.SUCCESS else self.log.warning
        write("execution.finished", state=outcome.state, error=outcome.error)
        return outcome.state

    async def _end(self, outcome: Outcome) -> None:
        release = Release(outcome.state, outcome.error, outputs=outcome.outputs)
        if outcome.state is State.FAILED and self._shared and (change := unreached_outputs(self._shared, outcome)):
            with suppress(TooLarge):
                return await self.journal.release_lease(release, change)
        return await self.journal.release_lease(release)

    @property
    def may_lift_holds(self) -> bool:
        """Whether a group is likely to wait for its end. The dispatcher's next poll finds any other that does."""
        return bool(self.claimed.partition or (self._shared and self._shared.flow.reports_assets))

    async def hand_back(self) -> State:
        """Gives up the lease, so that any daemon can go on with it."""
        await self.journal.release_lease(Release(wake=self._db.now()))
        self.log.info("execution.handed_back")
        return State.RUNNING

    async def _run_flow(self) -> Outcome:
        claimed, runtime = self.claimed, self._runtime
        stored = []
        if claimed.saves and not self.journal.runs.by_key:
            stored = await self._db.with_retries(lambda: executions.task_runs(self._db, claimed.id))
        for run in stored:
            self.journal.runs.add(run)
        if claimed.resumptions > MOST_RESUMPTIONS:
            return Outcome(State.FAILED, error=f"the process that ran it died {claimed.resumptions} times")
        flow = await self._db.with_retries(lambda: runtime.flows.revision(claimed.flow, claimed.revision))
        # Not a method: as part of a reference cycle, each execution would wait for the garbage collector.
        self._secrets = Secrets(partial(_is_public, runtime, flow))
        for name in flow.secrets if claimed.saves else ():  # Earlier tasks may have left them in files.
            with suppress(BadInput):
                await self._secrets.reveal(name)
        cause = Cause(claimed.origin, tuple(claimed.chain))
        actor = Actor(f"execution:{claimed.id}", flow.namespace, cause=cause)
        shared = self._shared = ExecutionContext(
            runtime, claimed, flow, self.journal, self._secrets, actor, self.log, self._loops, self._outputs
        )
        if claimed.retries and not any(run.state in UNFINISHED for run in stored):  # Or else it has warned before.
            for warning in revision_warnings(flow, stored):
                shared.log("WARN", warning)
        scope = flow_scope(self._db, flow, claimed.revision, self._secrets)
        functions = dict(scope.functions)
        functions["errorLogs"] = partial(error_logs, flow, self.journal, self._secrets)
        execution = {"id": claimed.id, "startDate": iso(claimed.started), "state": State.RUNNING.value}
        variables = {
            **scope.variables,
            "execution": execution,
            "labels": Dotted(flow.labels | (claimed.labels or {})),
            "trigger": claimed.trigger or {},
            "outputs": self._outputs.visible,
        }
        variables["inputs"] = Dotted(await inputs_of(shared, Scope(variables, functions)))

        steps = self._steps = StepRunner(shared, functions, self._omissions)
        outcome = await steps.run(flow.tasks, Frame("tasks/", variables, []))
        execution["state"] = outcome.state.value
        if outcome.state is State.FAILED:
            outcome = worst_of([outcome, await steps.run(flow.errors, Frame("errors/", variables, []))])
            execution["state"] = outcome.state.value
        steps.kills_to_stop = 2
        if flow.finally_:
            outcome = worst_of([outcome, await steps.run(flow.finally_, Frame("finally/", variables, []))])
            execution["state"] = outcome.state.value
        if flow.outputs and outcome.state in SUCCEEDED:
            return await with_outputs(shared, outcome, Scope(variables, functions), self._omissions)
        return outcome


def _is_public(runtime: Runtime, flow: Flow, text: str) -> bool:
    return text in flow.literals or ("://" in text and TaskFiles(runtime).is_handed_on(text))
