"""Runs a flow with the real runner and stores nothing, for `flow test --run`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import anyio
from typing_extensions import TypedDict

from assetd.catalog.ledger import Ledger, LedgerFull
from assetd.catalog.names import Names
from assetd.catalog.schemas import Schemas
from assetd.catalog.writer import Change
from assetd.expressions import Scope
from assetd.expressions.previews import Preview
from assetd.flows.flow import Flow
from assetd.flows.outputs import Output
from assetd.flows.steps import Step
from assetd.model.assets import StoredAsset
from assetd.model.errors import TooLarge
from assetd.model.events import AssetEvent
from assetd.model.executions import LogLine, NewExecution, TaskRun
from assetd.model.states import State
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runner.attempt import RunnerContext
from assetd.runner.execution import Execution
from assetd.runner.journal import Journal, JournalWriter
from assetd.runtime import Runtime
from assetd.service.rendering import Foresight, is_turned_off, properties_of
from assetd.shipper.task import AssetShipper
from assetd.storage import assets as stored_assets
from assetd.storage import schemas
from assetd.storage.claims import ClaimedExecution
from assetd.storage.database import NoDatabase
from assetd.tasks import assets, kv
from assetd.tasks.flow import Subflow

CHANGING_ASSETD = (
    *(assets.Set, assets.Delete, assets.PurgeAssets, assets.Acquire, assets.Release),
    *(kv.Set, AssetShipper, Subflow),
)


class LineJson(TypedDict):
    taskId: str | None
    timestamp: str
    level: str
    message: str


class TaskRunJson(TypedDict):
    taskId: str
    state: State
    outputs: Json
    error: str | None


class LeftOutJson(TypedDict):
    taskId: str
    reason: str


class RunJson(TypedDict):
    state: State
    error: str | None
    taskRuns: list[TaskRunJson]
    leftOut: list[LeftOutJson]
    assets: list[Json]
    """The events that it would record, as a trigger would see them. A write's own USED event is not among them."""
    outputs: Json


class _Memory(JournalWriter):
    """Takes the saves of one journal. It applies changes to copies of the stored assets, and keeps their events."""

    def __init__(self, runtime: Runtime, on_line: Callable[[LineJson], None]) -> None:
        self.events: list[AssetEvent] = []
        self.inputs: Json | None = None
        self._runtime = runtime
        self._on_line = on_line
        self._errors: list[LogLine] = []
        self._assets: dict[str, StoredAsset] = {}

    async def submit(self, journal: Journal, change: Change | None, subflows: Sequence[NewExecution] = ()) -> Any:
        self.take_lines(journal)
        self.inputs = self.inputs if journal.inputs is None else journal.inputs
        journal.discard()
        if not change:
            return None
        ledger = await self._runtime.db.with_retries(lambda: self._ledger(change))
        try:
            result = change.apply(ledger)
        except LedgerFull:
            raise TooLarge("the assets are larger than limits.changeSize") from None
        self._assets |= ledger.entries
        self.events += (event for event in ledger.events if not (event.kind == "USED" and event.output))
        return journal.put(result) if isinstance(result, TaskRun) else result

    def take_lines(self, journal: Journal) -> None:
        lines = journal.lines[:]
        del journal.lines[: len(lines)]
        self._errors += (line for line in lines if line.level == "ERROR")
        for line in lines:
            self._on_line(
                LineJson(taskId=line.task_id, timestamp=iso(line.time), level=line.level, message=line.message)
            )

    async def last_errors(self, execution_id: str, most: int, longest: int) -> list[LogLine]:
        return [replace(line, message=line.message[:longest]) for line in self._errors[-most:]]

    async def _ledger(self, change: Change) -> Ledger:
        db, config = self._runtime.db, self._runtime.config
        room = config.limits.change_size
        ledger = Ledger(db.now(), db.tenant, config.allowed_namespaces(), {}, set(), len(self.events), 0, room)
        if not isinstance(db, NoDatabase):
            async with db.transaction() as tx:
                if not (loaded := await stored_assets.load(tx, set(change.asset_ids), (), (), room)):
                    raise TooLarge("the assets are larger than limits.changeSize")
                ledger.entries, ledger.names = loaded.assets, Names(loaded.names, Counter(), orphans=loaded.orphans)
                ledger.schemas = Schemas(await schemas.current(tx, set(change.described)))
        ledger.entries |= self._assets
        return ledger


class _Omissions:
    """Leaves out the tasks that would change assetd's own state, and those that need what these would give."""

    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}
        self.unrun: set[str] = set()
        """The ids of the task runs that stand for them."""
        self._foresight = Foresight()

    async def omits_task(self, step: Step, context: RunnerContext) -> bool:
        if reason := await self._why_left_out(step, context):
            self.left_out[step.id] = reason
            self.unrun.add(context.id)
        return bool(reason)

    async def omits_output(self, output: Output, scope: Scope) -> bool:
        return bool((await Preview.of(output.rendered, self._foresight.scope(scope))).unknown)

    async def _why_left_out(self, step: Step, context: RunnerContext) -> str | None:
        changes_assetd = issubclass(step.task.model, CHANGING_ASSETD)
        if not (changes_assetd or self.left_out):
            return None
        scope = self._foresight.scope(context.scope)
        guards, properties = await Preview.of(step.guards, scope), await properties_of(step, scope)
        if is_turned_off(guards):
            return None
        parts = [await Preview.of(part, scope) for part in (step.assets.parts if step.assets else ())]
        reads_key = issubclass(step.task.model, kv.Get) and self._foresight.may_have_set(properties.values["key"])
        if not (changes_assetd or reads_key or any(one.unknown for one in (guards, properties, *parts))):
            return None
        self._foresight.pass_over(step, properties)
        self._foresight.pass_over_all(step.descendants())
        return "it would change assetd's own state" if changes_assetd else "it needs what a task that is left out gives"


async def rehearse(runtime: Runtime, flow: Flow, new: NewExecution, on_line: Callable[[LineJson], None]) -> RunJson:
    """Runs the execution to its end, with a temporary `stateDir` and no `storage`."""
    with TemporaryDirectory(prefix="assetd-test-", ignore_cleanup_errors=True) as state_dir:
        config = runtime.config.model_copy(update={"state_dir": Path(state_dir).resolve(), "storage": None})
        own = Runtime(config, runtime.db)
        own.flows.keep(flow, new.revision)
        try:
            return await _run(own, new, on_line)
        finally:
            await own.close()


async def _run(runtime: Runtime, new: NewExecution, on_line: Callable[[LineJson], None]) -> RunJson:
    same = {name: getattr(new, name) for name in ClaimedExecution._fields if hasattr(new, name)}
    claimed = ClaimedExecution(
        **same, started=runtime.db.now(), lease=uuid4(), saves=0, resumptions=0, retries=0, kills=0
    )
    memory = _Memory(runtime, on_line)
    journal = Journal(claimed, memory)
    omissions = _Omissions()
    execution = Execution(runtime, claimed, journal, None, omissions)

    async def show_lines() -> None:
        while True:
            await anyio.sleep(0.1)
            memory.take_lines(journal)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(show_lines)
        while (state := await execution.run()) is State.RUNNING:
            assert journal.release and journal.release.wake
            await anyio.sleep((journal.release.wake - runtime.db.now()).total_seconds())
            execution.claimed = claimed._replace(saves=1, inputs=memory.inputs or claimed.inputs)
        tasks.cancel_scope.cancel()
    assert journal.release
    return RunJson(
        state=state,
        error=journal.release.error,
        taskRuns=[
            TaskRunJson(taskId=run.task_id, state=run.state, outputs=run.outputs or {}, error=run.error)
            for run in journal.runs.by_key.values()
            if run.id not in omissions.unrun
        ],
        leftOut=[LeftOutJson(taskId=task_id, reason=reason) for task_id, reason in omissions.left_out.items()],
        assets=[event.variable() for event in memory.events],
        outputs=journal.release.outputs or {},
    )
