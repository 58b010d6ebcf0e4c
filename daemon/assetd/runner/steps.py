"""Runs the lists of tasks of one execution, past the tasks that are finished: their attempts, retries and time-outs."""

import shutil
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import anyio

from assetd.expressions import ExpressionError, Scope
from assetd.flows.outputs import Output
from assetd.flows.steps import Step
from assetd.model.errors import AssetdError, TooLarge, first_cause
from assetd.model.executions import LogLine, TaskRun, derived_id
from assetd.model.states import SUCCEEDED, UNFINISHED, State, worst
from assetd.model.times import iso
from assetd.model.values import Json, dumps
from assetd.plugin import Outcome, Wait
from assetd.runner.attempt import DEEPEST, ExecutionContext, RunnerContext, is_task_failure, require_storable
from assetd.runner.declarations import AssetRecorder

_ENDS = (*SUCCEEDED, State.FAILED, State.KILLED)
_KILLED = Outcome(State.KILLED, error="killed on request")


class Frame(NamedTuple):
    """Where in the flow a list of tasks stands."""

    prefix: str
    variables: Json
    path: list[str]


class Omissions(Protocol):
    """Chooses the parts of a flow that a trial run leaves out."""

    async def omits_task(self, step: Step, context: RunnerContext) -> bool:
        """Whether the task, which is about to start, counts as succeeded without running."""

    async def omits_output(self, output: Output, scope: Scope) -> bool: ...


class StepRunner:
    def __init__(
        self,
        shared: ExecutionContext,
        functions: Mapping[str, Callable[..., Awaitable[Any]]],
        omissions: Omissions | None,
    ) -> None:
        self.kills_to_stop = 1
        """How many requests to kill the execution end the tasks that run now."""
        self._shared = shared
        self._functions = functions
        self._omissions = omissions
        self._journal = shared.journal
        self._runtime = shared.runtime
        self._db = shared.runtime.db
        self._secrets = shared.secrets
        self._outputs = shared.outputs
        self._work = f"{shared.runtime.config.state_dir}/work"
        self._attempts: list[anyio.CancelScope] = []

    def stop_if_killed(self) -> None:
        if self._killed and self._attempts:
            self._attempts[-1].cancel()

    @property
    def _killed(self) -> bool:
        return self._journal.kills >= self.kills_to_stop

    async def run(self, steps: list[Step], frame: Frame) -> Outcome:
        outcomes = [Outcome(State.SUCCESS)]
        for step in steps:
            if step.common.disabled:
                continue
            run = self._journal.runs.find(frame.prefix + step.id)
            if self._killed and not run:
                return _KILLED
            if not run or run.state in UNFINISHED:
                self._outputs.begin(step)
                run = await self._run_step(step, frame, run)
            self._outputs.end(step, run)
            outcomes.append(Outcome(run.state, error=run.error and f"{step.id}: {run.error}"))
            if run.state not in SUCCEEDED:
                break
        return worst_of(outcomes)

    async def _run_step(self, step: Step, frame: Frame, run: TaskRun | None) -> TaskRun:
        await self._journal.save_finished_tasks()
        now, key = self._db.now(), frame.prefix + step.id
        if not run:
            run_id = derived_id(self._journal.id, key, self._shared.claimed.retries)
            run = TaskRun(self._journal.id, key, run_id, step.id, frame.path, now, now)
            if self._omissions and await self._omissions.omits_task(step, self._context(step, frame, run)):
                return self._journal.put(replace(run, state=State.SUCCESS, ended=now))
            for warning in step.warnings:
                self._context(step, frame, run).log("WARN", warning)
        elif run.state is State.QUEUED and run.attempt_started > now and not self._killed:
            raise Wait(run.attempt_started)
        elif run.state is State.QUEUED or run.memo is None:  # With a memo it goes on, and so does its time-out.
            run = replace(run, state=State.RUNNING, attempt_started=now, error=None)
        context = self._context(step, frame, self._put_if_new(step, run))
        try:
            outcome = await self._attempt(step, context, run)
        except Wait:
            self._journal.subflows += context.subflows
            self._put_if_new(step, context.task_run(memo=context.memo))  # Even an empty one shows that it is under way.
            raise
        if outcome is None:
            context.log("INFO", "Skipped: runIf is false.")
            return self._journal.put(context.task_run(state=State.SUCCESS, ended=now))
        if self._killed and outcome.state is State.FAILED:
            outcome = _KILLED  # The kill came as the attempt ended. It must not be retried.
        if outcome.error:
            context.log("WARN" if outcome.state in SUCCEEDED else "ERROR", outcome.error)

        now, retry = self._db.now(), step.common.retry
        if outcome.state is State.FAILED and retry and (pause := retry.pause(run.attempt, now - run.started)):
            context.log("WARN", f"Attempt {run.attempt} failed. The next starts in {pause.total_seconds():g} s.")
            next_attempt = {"state": State.QUEUED, "attempt": run.attempt + 1, "attempt_started": now + pause}
            self._journal.put(context.task_run(error=outcome.error, **next_attempt))
            raise Wait(now + pause)
        if outcome.state is State.FAILED and outcome.error and context.log_is_full:  # errorLogs() must have the cause.
            self._journal.lines.append(LogLine(run.execution_id, now, step.id, "ERROR", outcome.error))
        if outcome.state is State.SUCCESS and retry and retry.warning_on_retry and run.attempt > 1:
            outcome = outcome._replace(state=State.WARNING)
        if step.assets:
            self._outputs.end(step, context.task_run(outputs=outcome.outputs))
            return await AssetRecorder(step, context).record(outcome, self._journal)
        self._journal.subflows += context.subflows
        state = step.common.end_state(outcome.state)
        return self._journal.put(context.task_run(state=state, ended=now, outputs=outcome.outputs, error=outcome.error))

    def _put_if_new(self, step: Step, run: TaskRun) -> TaskRun:
        """A loop's memo has all its values, so storing it again at each wait would cost the loop its length squared."""
        return run if step.lists and self._journal.runs.by_key.get(run.key) == run else self._journal.put(run)

    def _context(self, step: Step, frame: Frame, run: TaskRun) -> RunnerContext:
        own = {"id": run.id, "startDate": iso(run.started), "attemptsCount": run.attempt - 1}
        variables = frame.variables | {
            "task": {"id": step.id, "type": step.common.type},
            "taskrun": frame.variables.get("taskrun", {}) | own,
            # The claim is in the name, so that a claimant that was only frozen shares no directory with the next.
            "workingDir": f"{self._work}/{run.execution_id}-{run.id}-{self._journal.lease.hex[:8]}",
        }
        context = RunnerContext(self._shared, run, Scope(variables, self._functions), step)
        context.run_nested = partial(self._run_nested, frame)
        return context

    async def _run_nested(self, frame: Frame, steps: list[Step], prefix: str, more: Json, path: list[str]) -> Outcome:
        return await self.run(steps, Frame(prefix, frame.variables | more, path))

    async def _attempt(self, step: Step, context: RunnerContext, run: TaskRun) -> Outcome | None:
        """Makes one attempt, or returns None if the task is skipped. After an outage of the database it starts over."""
        try:
            outcome = await self._db.with_retries(lambda: self._call(step, context, run))
            if not outcome or self._is_plain(outcome):
                return outcome
            if _is_large(outcome.outputs):
                return await anyio.to_thread.run_sync(self._storable, outcome)
            return self._storable(outcome)
        except Wait:
            raise
        except (AssetdError, ExpressionError, OSError) as error:
            message = str(error)
        except BaseException as error:
            if not is_task_failure(error):
                raise
            self._shared.logger.error("task.crashed", task=step.id, error=self._secrets.mask(traceback_of(error)))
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
                    if _has_chosen(step, context.memo):  # What it chose by may have changed since, or be gone.
                        return _outcome(await step.task.model.model_construct().run(context))
                    scope = await step.task.model.scope_for(step.task, context.scope)
                    task = await step.task.resolve(scope, self._runtime.config.limits)
                    await context.restore_files()
                    return await context.hand_on(_outcome(await task.run(context)))
                except Wait as wait:
                    await context.save_files()
                    raise Wait(min(wait.until, deadline or wait.until)) from None
                finally:
                    self._attempts.pop()
        if self._killed or not guards.timeout:
            return _KILLED
        return Outcome(State.FAILED, error=f"timed out after {guards.timeout.total_seconds():g} s")

    def _is_plain(self, outcome: Outcome) -> bool:
        """Whether the outcome can be stored as it is. It is quicker than `_storable`, but may wrongly say no."""
        if outcome.error or self._secrets.has_any:
            return False
        try:
            text = dumps(outcome.outputs or {})
        except TypeError:
            return False
        # NaN is written as null, and no value is nested deeper than it has brackets.
        is_suspect = "null" in text or "\\u0000" in text or text.count("{") + text.count("[") > DEEPEST
        return not is_suspect and len(text) <= self._runtime.config.limits.task_output_size

    def _storable(self, outcome: Outcome) -> Outcome:
        """The outcome with its secrets masked. Raises AssetdError if its outputs cannot be stored."""
        outputs = outcome.outputs and require_storable("the outputs", self._secrets.mask_data(outcome.outputs))
        limit = self._runtime.config.limits.task_output_size
        if outputs and len(dumps(outputs)) > limit:
            raise TooLarge(f"the outputs are larger than limits.taskOutputSize ({limit} bytes). Pass a file instead")
        return Outcome(outcome.state, outputs, outcome.error and self._secrets.mask_error(outcome.error)[:4000])


def _has_chosen(step: Step, memo: Json) -> bool:
    """Whether the task goes on by its memo alone, which has its branch or its loop's values."""
    return bool(memo if step.is_branching else step.lists and memo.get("values"))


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


def worst_of(outcomes: list[Outcome]) -> Outcome:
    state = worst(*(outcome.state for outcome in outcomes))
    return Outcome(state) if state is State.SUCCESS else next(one for one in outcomes if one.state is state)


def _is_large(outputs: Json | None) -> bool:
    """Whether the outputs are too large to be checked on the event loop."""
    try:
        return len(dumps(outputs)) > 32768
    except TypeError:
        return True


def traceback_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def _remove(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
