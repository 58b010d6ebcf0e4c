"""Runs one claimed execution. Resuming it walks the flow again from the top, past the tasks that are finished."""

import os
import shutil
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import anyio
import structlog

from assetd.config.secrets import Secrets
from assetd.expressions import ExpressionError, Scope
from assetd.flows.dotted import Dotted
from assetd.flows.flow import Flow
from assetd.flows.inputs import resolve_inputs
from assetd.flows.steps import Step
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput, TooLarge, first_cause
from assetd.model.events import Cause
from assetd.model.executions import LogLine, TaskRun, derived_id
from assetd.model.states import SUCCEEDED, UNFINISHED, State, worst
from assetd.model.times import iso
from assetd.model.values import Json, dumps, some_of
from assetd.plugin import Outcome, Wait
from assetd.runner.attempt import ExecutionContext, LoopPositions, RunnerContext, is_task_failure, require_storable
from assetd.runner.declarations import AssetRecorder
from assetd.runner.error_logs import error_logs
from assetd.runner.flow_outputs import with_outputs
from assetd.runner.journal import Journal, Release, TaskRuns
from assetd.runner.task_outputs import hide_other_branches, publish
from assetd.runner.unreached import unreached_outputs
from assetd.runner.variables import flow_scope
from assetd.runtime import Runtime
from assetd.storage import executions
from assetd.storage.queue import ClaimedExecution

log = structlog.get_logger()

MOST_RESUMPTIONS = 5
_ENDS = (*SUCCEEDED, State.FAILED, State.KILLED)
_KILLED = Outcome(State.KILLED, error="killed on request")


class Frame(NamedTuple):
    """Where in the flow a list of tasks stands."""

    prefix: str
    variables: Json
    path: list[str]


class CachedProgress(NamedTuple):
    """What an execution knew when it began to wait. It holds until the execution is saved again."""

    saves: int
    runs: TaskRuns
    outputs: Json
    loops: LoopPositions


class Execution:
    def __init__(
        self, runtime: Runtime, claimed: ClaimedExecution, journal: Journal, cached: CachedProgress | None
    ) -> None:
        self.claimed = claimed
        self.journal = journal
        self.scope = anyio.CancelScope()
        self.log = log.bind(flow=claimed.flow, execution=claimed.id)
        self._runtime = runtime
        self._db = runtime.db
        self._work = f"{runtime.config.state_dir}/work"
        self._secrets = Secrets()
        self._outputs: Json = {}
        self._loops: LoopPositions = {}
        self._attempts: list[anyio.CancelScope] = []
        self._kills_to_stop = 1
        self._shared: ExecutionContext | None = None
        if cached and cached.saves == journal.saves:
            journal.runs, self._outputs, self._loops = cached.runs, cached.outputs, cached.loops

    @property
    def progress(self) -> CachedProgress:
        return CachedProgress(self.journal.saves, self.journal.runs, self._outputs, self._loops)

    def kill(self, kills: int) -> None:
        """Takes the count of requests to kill it. The first ends the tasks, and the second those of `finally`."""
        self.journal.kills = max(kills, self.journal.kills)
        if self._killed and self._attempts:
            self._attempts[-1].cancel()

    @property
    def _killed(self) -> bool:
        return self.journal.kills >= self._kills_to_stop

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
            self.log.error("execution.crashed", error=self._secrets.mask(_traceback(error)))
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
        for run in stored:
            publish(self._outputs, run)
            if run.memo and run.task_id in flow.branching:
                hide_other_branches(self._outputs, flow.branching[run.task_id], run, tuple(run.memo.get("branch", ())))
        # Not a method: as part of a reference cycle, each execution would wait for the garbage collector.
        self._secrets = Secrets(partial(_is_public, runtime.config.state_dir, flow))
        for name in flow.secrets if claimed.saves else ():  # Earlier tasks may have left them in files.
            with suppress(BadInput):
                await self._secrets.reveal(name)
        cause = Cause(claimed.origin, tuple(claimed.chain))
        actor = Actor(f"execution:{claimed.id}", flow.namespace, cause=cause)
        self._shared = ExecutionContext(
            runtime, claimed, flow, self.journal, self._secrets, actor, self.log, self._loops
        )
        scope = flow_scope(self._db, flow, claimed.revision, self._secrets)
        self._functions = dict(scope.functions)
        self._functions["errorLogs"] = partial(error_logs, flow, claimed, self.journal, self._secrets)
        execution = {"id": claimed.id, "startDate": iso(claimed.started), "state": State.RUNNING.value}
        variables = {
            **scope.variables,
            "execution": execution,
            "labels": Dotted(flow.labels | (claimed.labels or {})),
            "trigger": claimed.trigger or {},
            "outputs": self._outputs,
        }
        variables["inputs"] = Dotted(await self._inputs(flow, Scope(variables, self._functions)))

        outcome = await self._run_steps(flow.tasks, Frame("tasks/", variables, []))
        execution["state"] = outcome.state.value
        if outcome.state is State.FAILED:
            outcome = _worst_of([outcome, await self._run_steps(flow.errors, Frame("errors/", variables, []))])
            execution["state"] = outcome.state.value
        self._kills_to_stop = 2
        if flow.finally_:
            outcome = _worst_of([outcome, await self._run_steps(flow.finally_, Frame("finally/", variables, []))])
            execution["state"] = outcome.state.value
        if flow.outputs and outcome.state in SUCCEEDED:
            return await self._with_outputs(outcome, Scope(variables, self._functions))
        return outcome

    async def _with_outputs(self, outcome: Outcome, scope: Scope) -> Outcome:
        assert self._shared
        return await with_outputs(self._shared, outcome, scope)

    async def _inputs(self, flow: Flow, scope: Scope) -> Json:
        given, names = self.claimed.inputs or {}, {declared.id for declared in flow.inputs}
        if (self.journal.runs.by_key or not names) and given.keys() == names:
            return given
        if self.claimed.retries and (gone := sorted(given.keys() - names)):  # It is retried under a newer revision.
            given = {name: value for name, value in given.items() if name in names}
            message = f"This revision of the flow no longer has the inputs {some_of(gone)}. They are left out."
            self.journal.lines.append(LogLine(self.claimed.id, self._db.now(), None, "WARN", message))
        for trigger in flow.triggers:
            if trigger.id == self.claimed.trigger_id and (own := await trigger.flow_inputs(scope)) is not None:
                given = own | given
        inputs = await resolve_inputs(flow.inputs, given, scope)
        # Inputs that hold a secret are not stored: a resumed execution works them out again.
        if self._secrets.mask_data(inputs) == inputs:
            self.journal.inputs = inputs if inputs or self.claimed.inputs else None
        return inputs

    async def _run_steps(self, steps: list[Step], frame: Frame) -> Outcome:
        outcomes = [Outcome(State.SUCCESS)]
        for step in steps:
            if step.common.disabled:
                continue
            run = self.journal.runs.find(frame.prefix + step.id)
            if self._killed and not run:
                return _KILLED
            if not run or run.state in UNFINISHED:
                run = await self._run_step(step, frame, run)
            publish(self._outputs, run)
            outcomes.append(Outcome(run.state, error=run.error and f"{step.id}: {run.error}"))
            if run.state not in SUCCEEDED:
                break
        return _worst_of(outcomes)

    async def _run_step(self, step: Step, frame: Frame, run: TaskRun | None) -> TaskRun:
        await self.journal.save_finished_tasks()
        now, key = self._db.now(), frame.prefix + step.id
        if not run:
            run_id = derived_id(self.journal.id, key, self.claimed.retries)
            run = TaskRun(self.journal.id, key, run_id, step.id, frame.path, now, now)
            for warning in step.warnings:
                self._context(step, frame, run).log("WARN", warning)
        elif run.state is State.QUEUED and run.attempt_started > now and not self._killed:
            raise Wait(run.attempt_started)
        elif run.state is State.QUEUED or run.memo is None:  # With a memo it goes on, and so does its time-out.
            run = replace(run, state=State.RUNNING, attempt_started=now, error=None)
        context = self._context(step, frame, self.journal.put(run))
        try:
            outcome = await self._attempt(step, context, run)
        except Wait:
            self.journal.subflows += context.subflows
            self.journal.put(context.task_run(memo=context.memo))  # Even an empty one shows that it is under way.
            raise
        if outcome is None:
            context.log("INFO", "Skipped: runIf is false.")
            return self.journal.put(context.task_run(state=State.SUCCESS, ended=now))
        if self._killed and outcome.state is State.FAILED:
            outcome = _KILLED  # The kill came as the attempt ended. It must not be retried.
        if outcome.error:
            context.log("WARN" if outcome.state in SUCCEEDED else "ERROR", outcome.error)

        now, retry = self._db.now(), step.common.retry
        if outcome.state is State.FAILED and retry and (pause := retry.pause(run.attempt, now - run.started)):
            context.log("WARN", f"Attempt {run.attempt} failed. The next starts in {pause.total_seconds():g} s.")
            next_attempt = {"state": State.QUEUED, "attempt": run.attempt + 1, "attempt_started": now + pause}
            self.journal.put(context.task_run(error=outcome.error, **next_attempt))
            raise Wait(now + pause)
        if outcome.state is State.FAILED and outcome.error and context.log_is_full:  # errorLogs() must have the cause.
            self.journal.lines.append(LogLine(run.execution_id, now, step.id, "ERROR", outcome.error))
        if outcome.state is State.SUCCESS and retry and retry.warning_on_retry and run.attempt > 1:
            outcome = outcome._replace(state=State.WARNING)
        if step.assets:
            publish(self._outputs, context.task_run(outputs=outcome.outputs))
            return await AssetRecorder(step, context).record(outcome, self.journal)
        self.journal.subflows += context.subflows
        state = step.common.end_state(outcome.state)
        return self.journal.put(context.task_run(state=state, ended=now, outputs=outcome.outputs, error=outcome.error))

    def _context(self, step: Step, frame: Frame, run: TaskRun) -> RunnerContext:
        own = {"id": run.id, "startDate": iso(run.started), "attemptsCount": run.attempt - 1}
        variables = frame.variables | {
            "task": {"id": step.id, "type": step.common.type},
            "taskrun": frame.variables.get("taskrun", {}) | own,
            # The claim is in the name, so that a claimant that was only frozen shares no directory with the next.
            "workingDir": f"{self._work}/{run.execution_id}-{run.id}-{self.journal.lease.hex[:8]}",
        }
        assert self._shared
        context = RunnerContext(self._shared, run, Scope(variables, self._functions), step)
        context.run_nested = partial(self._run_nested, frame)
        return context

    async def _run_nested(self, frame: Frame, steps: list[Step], prefix: str, more: Json, path: list[str]) -> Outcome:
        return await self._run_steps(steps, Frame(prefix, frame.variables | more, path))

    async def _attempt(self, step: Step, context: RunnerContext, run: TaskRun) -> Outcome | None:
        """Makes one attempt, or returns None if the task is skipped. After an outage of the database it starts over."""
        try:
            outcome = await self._db.with_retries(lambda: self._call(step, context, run))
            if outcome and _is_large(outcome.outputs):
                return await anyio.to_thread.run_sync(self._storable, outcome)
            return outcome and self._storable(outcome)
        except Wait:
            raise
        except (AssetdError, ExpressionError, OSError) as error:
            message = str(error)
        except BaseException as error:
            if not is_task_failure(error):
                raise
            self.log.error("task.crashed", task=step.id, error=self._secrets.mask(_traceback(error)))
            message = f"{type(first_cause(error)).__name__}: {first_cause(error)}".removesuffix(": ")
        finally:
            if "working_dir" in vars(context):
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(_remove, vars(context).pop("working_dir"))
        return self._storable(Outcome(State.FAILED, error=message))

    async def _call(self, step: Step, context: RunnerContext, run: TaskRun) -> Outcome | None:
        guards = await step.guards.resolve(context.scope)
        if guards.skips and run.memo is None:
            return None
        deadline = guards.timeout and run.attempt_started + guards.timeout
        seconds = (deadline - self._db.now()).total_seconds() if deadline else None
        if not self._killed and (seconds is None or seconds > 0):
            with anyio.move_on_after(seconds) as attempt:
                self._attempts.append(attempt)
                try:
                    if step.is_branching and context.memo:  # What it chose by may have changed since, or be gone.
                        return _outcome(await step.task.model.model_construct().run(context))
                    scope = await step.task.model.scope_for(step.task, context.scope)
                    task = await step.task.resolve(scope, self._runtime.config.limits)
                    return _outcome(await task.run(context))
                except Wait as wait:
                    raise Wait(min(wait.until, deadline or wait.until)) from None
                finally:
                    self._attempts.pop()
        if self._killed or not guards.timeout:
            return _KILLED
        return Outcome(State.FAILED, error=f"timed out after {guards.timeout.total_seconds():g} s")

    def _storable(self, outcome: Outcome) -> Outcome:
        """The outcome with its secrets masked. Raises AssetdError if its outputs cannot be stored."""
        outputs = outcome.outputs and require_storable("the outputs", self._secrets.mask_data(outcome.outputs))
        limit = self._runtime.config.limits.task_output_size
        if outputs and len(dumps(outputs)) > limit:
            raise TooLarge(f"the outputs are larger than limits.taskOutputSize ({limit} bytes). Pass a file instead")
        return Outcome(outcome.state, outputs, outcome.error and self._secrets.mask_error(outcome.error)[:4000])


def _is_public(state_dir: Path, flow: Flow, text: str) -> bool:
    return text in flow.literals or (text.startswith(state_dir.as_uri()) and os.path.exists(unquote(text[7:])))


def _outcome(result: object) -> Outcome:
    """The Outcome for what a task's `run` returned. Raises AssetdError for what it may not return."""
    state, outputs, error = result if isinstance(result, Outcome) else (State.SUCCESS, result, None)
    if state not in _ENDS:
        raise AssetdError(
            f"run() returned the state {state!s:.80}. Return one of {', '.join(_ENDS)}, or raise Wait to go on later"
        )
    if not isinstance(outputs, dict | None):
        raise AssetdError(f"run() must return its outputs as a dict, and returned a {type(outputs).__name__}")
    return Outcome(State(state), outputs, None if error is None else str(error))


def _worst_of(outcomes: list[Outcome]) -> Outcome:
    state = worst(*(outcome.state for outcome in outcomes))
    return Outcome(state) if state is State.SUCCESS else next(one for one in outcomes if one.state is state)


def _is_large(outputs: Json | None) -> bool:
    """Whether the outputs are too large to be checked on the event loop."""
    try:
        return len(dumps(outputs)) > 32768
    except TypeError:
        return True


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def _remove(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
