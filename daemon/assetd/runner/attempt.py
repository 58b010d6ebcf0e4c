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
from assetd.config.secrets import Secrets
from assetd.expressions import Scope
from assetd.flows.flow import Flow
from assetd.model.actors import Actor
from assetd.model.errors import AssetdError, BadInput
from assetd.model.executions import LogLine, NewExecution, TaskRun
from assetd.model.limits import Limits
from assetd.model.values import Json, check, dumps
from assetd.plugin import Context, Outcome
from assetd.runner.journal import Journal, LeaseLost
from assetd.runtime import Runtime
from assetd.storage.queue import ClaimedExecution

if TYPE_CHECKING:
    import aiohttp

_LINE_OVERHEAD = 32
_LOG_METHODS = {"TRACE": "debug", "DEBUG": "debug", "WARN": "warning", "ERROR": "error"}


def checked(what: str, value: Json) -> Json:
    """The outputs or the memo of a task, unless they cannot be stored."""
    try:
        dumps(check(value, 200))
    except (BadInput, TypeError) as error:
        raise AssetdError(f"{what} cannot be stored: {error}") from None
    return value


def is_own_failure(error: BaseException) -> bool:
    """Whether this fails the task, as sys.exit() does, or else is how the runner ends it from outside."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_own_failure, error.exceptions))
    if isinstance(error, asyncio.CancelledError):  # Awaiting something that was cancelled raises it too.
        task = asyncio.current_task()
        return bool(task and not task.cancelling()) and anyio.current_effective_deadline() > -math.inf
    return not isinstance(error, LeaseLost | GeneratorExit)


@dataclass
class Setting:
    """What the tasks of one execution share."""

    runtime: Runtime
    claimed: ClaimedExecution
    flow: Flow
    journal: Journal
    secrets: Secrets
    actor: Actor
    logger: Any
    scratch: dict[tuple[str, int], Json]


class RunnerContext(Context):
    """The Context that every task gets. What it adds is for the runner and the built-in tasks, and may change.

    A built-in task that needs it begins its `run` with `assert isinstance(context, RunnerContext)`.
    """

    run_tasks: Callable[[str, Json, str | None], Awaitable[Outcome]]
    """For a type with `tasks`: runs them for one item, given a label, more variables, and a key for their outputs."""

    def __init__(self, setting: Setting, run: TaskRun, scope: Scope, source: Json) -> None:
        self.runtime = setting.runtime
        self.services = setting.runtime  # Plug-ins of the first release read `services.http`.
        self.flow = setting.flow
        self.source = source
        """The task's properties as they were written."""
        self.execution = setting.claimed
        self.actor = setting.actor
        self.secrets = setting.secrets
        self.scope = scope
        self.id = run.id
        self.task_id = run.task_id
        self.attempt = run.attempt
        self.memo = run.memo or {}
        self.emitted = []
        self.unreadable_emissions = 0
        """How many messages that the task printed were about assets, and could not be read."""
        self.subflows: list[NewExecution] = []
        """Queued in the transaction that ends this attempt or makes it wait."""
        self._run = run
        self._journal = setting.journal
        self.logger = setting.logger
        self._logged = run.logged
        self._scratch = setting.scratch

    @property
    def scratch(self) -> Json:
        """This attempt's, and never stored. It may outlast a wait, and then so do the outputs as they stood."""
        return self._scratch.setdefault((self.id, self.attempt), {})

    @cached_property
    def working_dir(self) -> Path:
        return self._private("work", Path(self.scope.variables["workingDir"]).name)

    @cached_property
    def files_dir(self) -> Path:
        return self._private("files", self._run.execution_id, self.id)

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
        """Writes to the task's log alone."""
        if self.log_is_full:
            return None
        message = str(self.secrets.mask(message))
        self._logged += len(message.encode()) + _LINE_OVERHEAD
        if self.log_is_full:
            limit = self.limits.task_log_size
            level, message = "WARN", f"The log is cut here: it passed limits.taskLogSize ({limit} bytes)."
        self._journal.lines.append(LogLine(self._run.execution_id, self.runtime.db.now(), self.task_id, level, message))
        return message

    def progress(self, **changes: Any) -> TaskRun:
        changes.setdefault("memo", self.memo or None)
        return replace(self._run, logged=self._logged, **changes)

    async def remember(self, /, **facts: Any) -> None:
        self.memo = self.memo | checked("the memo", facts)
        self._journal.put(self.progress())
        await self._journal.save()

    async def change(self, asset_ids: Sequence[str], apply: Callable[[Ledger], Json]) -> None:
        """Changes the catalog, and adds what `apply` returns to the memo in the same transaction."""
        run = await self._journal.change(asset_ids, lambda ledger: self.progress(memo=self.memo | apply(ledger)))
        self.memo = run.memo or {}

    def _private(self, area: str, *names: str) -> Path:
        top = self.runtime.config.state_dir / area
        top.mkdir(mode=0o700, parents=True, exist_ok=True)
        top.joinpath(*names).mkdir(parents=True, exist_ok=True)
        return top.joinpath(*names)
