"""What an execution has done and not yet stored. One commit saves the journals of many."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import anyio

from assetd.catalog.writer import Change, run_changes
from assetd.model.errors import result_or_error
from assetd.model.executions import LogLine, NewExecution, TaskRun
from assetd.model.states import SUCCEEDED, UNFINISHED, State
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import queue
from assetd.storage.batcher import Batcher
from assetd.storage.claims import ClaimedExecution
from assetd.storage.queries import Queries

_LINES_PER_SAVE = 5000
_ATTEMPT_IN_KEY = re.compile(r"#\d+(?=\[)")
_LABEL_IN_KEY = re.compile(r"\[(.*?)\]/")


class LeaseLost(BaseException):
    """Raised when the execution is no longer this worker's. Like a cancellation, it is not for a task to catch."""


class TaskRuns:
    """The task runs of an execution. The key of one inside a loop holds the loop's attempt: `each#2[item]/task`."""

    def __init__(self) -> None:
        self.by_key: dict[str, TaskRun] = {}
        self._not_failed: dict[str, TaskRun] = {}
        """The runs inside loops that have not failed, by their keys without the attempts."""
        self._latest: dict[str, TaskRun] = {}
        """Likewise the last run of each, even if it failed."""
        self._begun: dict[str, dict[str, None]] = {}
        """By the key of a task without the attempts, the labels of its lists in which a task has run, oldest first."""

    def add(self, run: TaskRun) -> None:
        self.by_key[run.key] = run
        place = _ATTEMPT_IN_KEY.sub("", run.key)
        if place == run.key:
            return
        self._latest[place] = run
        for label in _LABEL_IN_KEY.finditer(place):
            self._begun.setdefault(place[: label.start()], {})[label[1]] = None
        if (earlier := self._not_failed.get(place)) and earlier.state in SUCCEEDED and earlier.key != run.key:
            # The first release began a loop anew at each attempt, which may have undone what the ones before did.
            loops = (run.key[: attempt.start() + 1] for attempt in _ATTEMPT_IN_KEY.finditer(run.key))
            *_, loop = filter(earlier.key.startswith, loops)
            self._not_failed = {at: one for at, one in self._not_failed.items() if not one.key.startswith(loop)}
        if run.state in (*SUCCEEDED, *UNFINISHED):
            self._not_failed[place] = run
        else:
            self._not_failed.pop(place, None)

    def begun_lists(self, key: str) -> Collection[str]:
        """The labels of the items or branches of that task in which a task has run, in any attempt."""
        return self._begun.get(_ATTEMPT_IN_KEY.sub("", key), ())

    def latest(self, key: str) -> TaskRun | None:
        """The last run of that nested task, in any attempt of the tasks around it."""
        return self._latest.get(_ATTEMPT_IN_KEY.sub("", key))

    def find(self, key: str) -> TaskRun | None:
        """The run with that key, or else the one that another attempt of its loops finished or left under way."""
        return self.by_key.get(key) or self._not_failed.get(_ATTEMPT_IN_KEY.sub("", key))


class Release(NamedTuple):
    """How an execution gives up its lease: for good with a `state` and its `error`, or else until the time `wake`."""

    state: State | None = None
    error: str | None = None
    wake: datetime | None = None
    outputs: Json | None = None


class Journal:
    """One execution's task runs, and all that its next save will store."""

    def __init__(self, claimed: ClaimedExecution, writer: "JournalWriter") -> None:
        self.id: str = claimed.id
        self.lease = claimed.lease
        self.saves: int = claimed.saves
        self.kills: int = claimed.kills
        self.runs = TaskRuns()
        self.unsaved: dict[str, TaskRun] = {}
        self.lines: list[LogLine] = []
        self.subflows: list[NewExecution] = []
        self.inputs: Json | None = None
        self.release: Release | None = None
        self._writer = writer

    def put(self, run: TaskRun) -> TaskRun:
        self.runs.add(run)
        self.unsaved[run.key] = run
        return run

    def discard(self) -> None:
        self.unsaved, self.lines, self.subflows, self.inputs = {}, [], [], None

    async def save(self) -> None:
        await self._writer.submit(self, None)

    async def save_finished_tasks(self) -> None:
        """Saves if a task has finished. It is called before a task starts, so that those before never run again."""
        if self.inputs or any(run.state not in UNFINISHED for run in self.unsaved.values()):
            await self.save()

    async def last_errors(self, most: int, longest: int) -> list[LogLine]:
        """The execution's last lines at ERROR. Those that are not saved yet are saved first."""
        while self.lines:
            await self.save()
        return await self._writer.last_errors(self.id, most, longest)

    async def change(self, change: Change, subflows: Sequence[NewExecution] = ()) -> TaskRun:
        """Changes the catalog, and stores the task run that the change gives, in one transaction."""
        run: TaskRun = await self._writer.submit(self, change, subflows)
        return run

    async def release_lease(self, release: Release, change: Change | None = None) -> None:
        """Saves all that is left, and gives up the lease. A change to the catalog is made in the same transaction."""
        while len(self.lines) > _LINES_PER_SAVE:
            await self.save()
        self.release = release
        await self._writer.submit(self, change)


class _Save(NamedTuple):
    journal: Journal
    change: Change | None
    subflows: Sequence[NewExecution]


class JournalWriter:
    """Saves journals. Those that arrive during one commit share the next."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._batcher: Batcher[_Save, Any] = Batcher(self._write)

    async def submit(self, journal: Journal, change: Change | None, subflows: Sequence[NewExecution] = ()) -> Any:
        async def once() -> Any:
            # A write cannot be taken back, so the caller must learn how it went.
            with anyio.CancelScope(shield=True):
                weight = 1 + len(journal.lines) // 10 + (len(change.asset_ids) // 2 if change else 0)
                return await self._batcher.submit(_Save(journal, change, subflows), weight)

        result = await self._runtime.db.with_retries(once)
        if result is _LOST:
            raise LeaseLost
        return result

    async def last_errors(self, execution_id: str, most: int, longest: int) -> list[LogLine]:
        db = self._runtime.db
        return await db.with_retries(lambda: queue.last_errors(db, execution_id, most, longest))

    async def _write(self, saves: list[_Save]) -> list[Any]:
        db = self._runtime.db
        batch = _Batch({save.journal for save in saves})
        results: list[Any] = [None] * len(saves)
        if changes := [save.change for save in saves if save.change]:
            async with db.transaction() as tx:
                held = set(await queue.lock(tx, [save.journal.id for save in saves]))
                async with self._runtime.catalog.ledger(tx, changes) as ledger:

                    def apply() -> None:
                        for index, (journal, change, subflows) in enumerate(saves):
                            if change and (journal.id, journal.lease, journal.saves) in held:
                                results[index] = result_or_error(change.apply, ledger)
                                batch.add(journal, results[index], subflows)

                    await run_changes(tx, changes, apply)
                    owned = await batch.write(tx, self._runtime)
            await db.wakeups.notify("events")
        else:
            owned = await batch.write(db, self._runtime)
        batch.mark_saved(owned)
        return [result if save.journal.id in owned else _LOST for save, result in zip(saves, results, strict=True)]


_LOST = object()


class _Batch:
    """A snapshot of the journals, which go on filling while it is written."""

    def __init__(self, journals: set[Journal]) -> None:
        self._runs = {journal: dict(journal.unsaved) for journal in journals}
        self._lines = {journal: journal.lines[:_LINES_PER_SAVE] for journal in journals}
        self._subflows = {journal: list(journal.subflows) for journal in journals}
        self._changed: list[tuple[Journal, TaskRun]] = []
        self._checkpoints = {
            j: queue.Checkpoint(j.id, str(j.lease), j.saves, j.kills, j.inputs, **(j.release or Release())._asdict())
            for j in journals
        }

    def add(self, journal: Journal, result: object, subflows: Sequence[NewExecution]) -> None:
        if isinstance(result, TaskRun):
            self._runs[journal][result.key] = result
            self._subflows[journal] += subflows
            self._changed.append((journal, result))

    async def write(self, db: Queries, runtime: Runtime) -> set[str]:
        progress = queue.Progress(
            checkpoints=list(self._checkpoints.values()),
            task_runs=[run for runs in self._runs.values() for run in runs.values()],
            lines=[line for lines in self._lines.values() for line in lines],
            subflows=[subflow for subflows in self._subflows.values() for subflow in subflows],
        )
        return await queue.save(db, progress, runtime.config.lease)

    def mark_saved(self, owned: set[str]) -> None:
        for journal, run in self._changed:
            if journal.id in owned:
                journal.put(run)
        for journal, checkpoint in self._checkpoints.items():
            if journal.id in owned:
                written = self._runs[journal]
                journal.saves += 1
                journal.inputs = None if checkpoint.inputs is not None else journal.inputs
                journal.unsaved = {key: run for key, run in journal.unsaved.items() if written.get(key) is not run}
                journal.subflows = [subflow for subflow in journal.subflows if subflow not in self._subflows[journal]]
                del journal.lines[: len(self._lines[journal])]
