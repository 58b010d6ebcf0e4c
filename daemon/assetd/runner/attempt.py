"""The runner's side of one attempt of a task: the context that the task is given."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from assetd.catalog.ledger import Ledger
from assetd.catalog.writer import Change
from assetd.config.secrets import Secrets
from assetd.expressions import Scope
from assetd.flows.flow import Flow
from assetd.flows.steps import Step
from assetd.formats.terminal import plain
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput
from assetd.model.executions import LogLine, NewExecution, TaskRun, derived_id, new_id
from assetd.model.limits import Limits
from assetd.model.problems import Path as Property
from assetd.model.runs import TaskRunRef
from assetd.model.states import SUCCEEDED, State
from assetd.model.values import Json, check, dumps
from assetd.plugin import Context, Outcome
from assetd.runner.files import INTERNAL_PREFIX, TaskFiles
from assetd.runner.journal import Journal, LeaseLost
from assetd.runner.task_outputs import TaskOutputs
from assetd.runner.uploads import Uploads
from assetd.runtime import Runtime
from assetd.storage.claims import ClaimedExecution

if TYPE_CHECKING:
    import aiohttp

DEEPEST = 200
"""How deep the outputs and the memo of a task may be nested."""
_LINE_OVERHEAD = 32
_SAVED_FILES = "assetd.files"
"""The key under which the stored memo lists the files that were saved with it. The task does not see it."""
_LOG_METHODS = {"TRACE": "debug", "DEBUG": "debug", "WARN": "warning", "ERROR": "error"}


def require_storable(what: str, value: Json) -> Json:
    """Returns the outputs or the memo of a task, and raises AssetdError if they cannot be stored."""
    try:
        dumps(check(value, DEEPEST))
    except (BadInput, TypeError) as error:
        raise AssetdError(f"{what} cannot be stored: {error}") from None
    return value


def is_task_failure(error: BaseException) -> bool:
    """Whether the error is the task's own, as from sys.exit(), and not the runner ending the task from outside."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_task_failure, error.exceptions))
    if isinstance(error, asyncio.CancelledError):  # Awaiting something that was cancelled raises it too.
        task = asyncio.current_task()
        return bool(task and not task.cancelling()) and anyio.current_effective_deadline() > -math.inf
    return not isinstance(error, LeaseLost | GeneratorExit)


@dataclass(slots=True)
class LoopPosition:
    """The next item of a loop, and the worst state of the items before it."""

    index: int = 0
    state: State = State.SUCCESS


LoopPositions = dict[tuple[str, int], LoopPosition]
"""The position of each loop, by its task run's id and attempt."""


@dataclass
class ExecutionContext:
    """What the tasks of one execution share."""

    runtime: Runtime
    claimed: ClaimedExecution
    flow: Flow
    journal: Journal
    secrets: Secrets
    actor: Actor
    logger: Any
    loops: LoopPositions
    outputs: TaskOutputs

    def log(self, level: str, message: str) -> str:
        """Writes a line that belongs to no task, and returns the message as it is stored."""
        message = self.secrets.mask_error(message)[:4000]
        self.journal.lines.append(LogLine(self.claimed.id, self.runtime.db.now(), None, level, message))
        return message


class RunnerContext(Context):
    """The Context that every task gets. What it adds is for the runner and the built-in tasks, and may change.

    A built-in task that needs it begins its `run` with `assert isinstance(context, RunnerContext)`.
    """

    run_nested: Callable[[list[Step], str, Json, list[str]], Awaitable[Outcome]]
    """Runs tasks, given the prefix of their keys, more variables, and the path of their outputs."""

    def __init__(self, shared: ExecutionContext, run: TaskRun, scope: Scope, step: Step) -> None:
        self.runtime = shared.runtime
        self.services = shared.runtime  # Plug-ins of the first release read `services.http`.
        self.flow = shared.flow
        self.step = step
        self.source = step.task.source
        """The task's properties as they were written."""
        self.execution = shared.claimed
        self._actor = shared.actor
        self.secrets = shared.secrets
        self.scope = scope
        self.id = run.id
        self.execution_id = run.execution_id
        self.task_id = run.task_id
        self.attempt = run.attempt
        self.memo = _own_part(run.memo)
        self._saved_files: Json = (run.memo or {}).get(_SAVED_FILES, {})
        self.emitted = []
        self.unreadable_emissions = 0
        """How many messages that the task printed were about assets, and could not be read."""
        self.subflows: list[NewExecution] = []
        """The subflows to queue, in the transaction that ends this attempt or makes it wait."""
        self._run = run
        self._journal = shared.journal
        self.logger = shared.logger
        self._logged = run.logged
        self._loops = shared.loops
        self._outputs = shared.outputs

    @property
    def actor(self) -> Actor:
        """The execution, acting in this task run."""
        flow, execution_id = self.flow, self.execution_id
        run = TaskRunRef(flow.namespace, flow.id, self.task_id, execution_id, self.id, State.RUNNING, [execution_id])
        return self._actor._replace(run=run)

    @property
    def loop_position(self) -> LoopPosition:
        """Where this attempt's loop stands. It is never stored, and outlasts a wait only if the outputs do."""
        return self._loops.setdefault((self.id, self.attempt), LoopPosition())

    @cached_property
    def working_dir(self) -> Path:
        return self._make_directory("work", Path(self.scope.variables["workingDir"]).name)

    @cached_property
    def files_dir(self) -> Path:
        return self._make_directory("files", self.execution_id, self.id)

    @property
    def files(self) -> TaskFiles:
        return TaskFiles(self.runtime)

    async def fetch(self, uri: str) -> Path:
        path, key = await anyio.to_thread.run_sync(self.files.find, uri)
        if not path:  # The download's own URI ends in the key, so it still leads to the file if the task records it.
            await self.files.copy(uri, path := self.new_copy(key))
        return path

    def new_copy(self, name: str) -> Path:
        """A path in the working directory for the copy of a file, which `outputFiles` does not find."""
        return self.working_dir / f"{INTERNAL_PREFIX}files" / new_id() / name

    async def save_files(self) -> None:
        """Puts `files_dir` into `storage`, to be stored with the memo, since the task may go on elsewhere."""
        if "files_dir" in vars(self) and (self.files.store or self._saved_files):
            self._saved_files = await self._uploads().save()

    async def restore_files(self) -> None:
        if self._saved_files:
            await self._uploads().restore()

    async def hand_on(self, outcome: Outcome) -> Outcome:
        """Moves the files that the outputs or the emitted assets name to `storage`, and gives them their new URIs."""
        if not (self.runtime.config.storage and "files_dir" in vars(self)):
            return outcome
        try:
            outputs, self.emitted = await self._uploads().hand_on([outcome.outputs, self.emitted])
        except AssetdError as error:
            if outcome.state in SUCCEEDED:
                raise
            self.log("WARN", f"The task's files stay on this daemon's disk: {error}")  # Its own error matters more.
            return outcome
        return outcome._replace(outputs=outputs)

    def _uploads(self) -> Uploads:
        return Uploads(self.files, self.files_dir, self._saved_files)

    @property
    def http(self) -> "aiohttp.ClientSession":
        return self.runtime.http

    @property
    def limits(self) -> Limits:
        return self.runtime.config.limits

    @property
    def log_is_full(self) -> bool:
        return self._logged > self.limits.task_log_size

    def log(self, level: str, message: str) -> None:
        if stored := self.store_line(level, message):
            getattr(self.logger, _LOG_METHODS.get(level, "info"))("task.log", task=self.task_id, message=stored[:4096])

    def store_line(self, level: str, message: str) -> str | None:
        """Writes to the task's log alone. Returns the message as it was stored, or None if the log is full."""
        if self.log_is_full:
            return None
        message = str(self.secrets.mask(message))
        if "\x1b" in message and (masked := self.secrets.mask(shown := plain(message))) != shown:
            message = masked  # A colour code has split a secret.
        self._logged += len(message.encode()) + _LINE_OVERHEAD
        if self.log_is_full:
            limit = self.limits.task_log_size
            level, message = "WARN", f"The log is cut here: it passed limits.taskLogSize ({limit} bytes)."
        self._journal.lines.append(LogLine(self.execution_id, self.runtime.db.now(), self.task_id, level, message))
        return message

    def task_run(self, **changes: Any) -> TaskRun:
        """The task run as it stands now, with these changes."""
        changes.setdefault("memo", self.memo or None)
        if self._saved_files:
            changes["memo"] = (changes["memo"] or {}) | {_SAVED_FILES: self._saved_files}
        return replace(self._run, logged=self._logged, **changes)

    async def remember(self, /, **facts: Any) -> None:
        require_storable("the memo", facts)
        await self.save_files()
        self.memo = self.memo | facts
        self._journal.put(self.task_run())
        await self._journal.save()

    async def run_tasks(self, label: str, more: Json, key: str | None) -> Outcome:
        """For a type with `tasks`: runs them for one item, with more variables, and a key for their outputs."""
        path = self._run.path if key is None else [*self._run.path, key]
        return await self.run_nested(self.step.lists["tasks",], self._prefix(label), more, path)

    async def run_branch(self, branch: Property, outputs: Json) -> Outcome:
        """For a Branching type: runs that list of tasks, which can read these as the task's outputs."""
        self._outputs.enter_branch(self.step, self.task_run(outputs=outputs), branch)
        return await self.run_nested(self.step.lists[branch], self._prefix(_label(branch)), {}, self._run.path)

    def begun_branch(self) -> Property | None:
        """The branch in which a task has run already, before a retry of the execution or of a task around this one."""
        begun = self._journal.runs.begun_lists(self._run.key)
        return next((one for one in self.step.lists if _label(one) in begun), None)

    def _prefix(self, label: str) -> str:
        return f"{self._run.key}#{self.attempt}[{label}]/"

    async def change_catalog(self, asset_ids: Sequence[str], apply: Callable[[Ledger], Json]) -> None:
        """Changes the catalog, and adds what `apply` returns to the memo in the same transaction."""
        run = await self._journal.change(
            Change(asset_ids, lambda ledger: self.task_run(memo=self.memo | apply(ledger)))
        )
        self.memo = _own_part(run.memo)

    def _make_directory(self, area: str, *names: str) -> Path:
        top = self.runtime.config.state_dir / area
        top.mkdir(mode=0o700, parents=True, exist_ok=True)
        top.joinpath(*names).mkdir(parents=True, exist_ok=True)
        return top.joinpath(*names)


def _own_part(memo: Json | None) -> Json:
    return {key: value for key, value in (memo or {}).items() if key != _SAVED_FILES}


def _label(branch: Property) -> str:
    return ":".join([str(branch[0]), *map(derived_id, branch[1:])])
