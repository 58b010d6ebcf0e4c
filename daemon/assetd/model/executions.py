"""Executions and task runs as they are stored, and their ids."""

import hashlib
import os
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from assetd.model.states import State
from assetd.model.values import Json, dumps

_ALPHABET = (string.ascii_letters + string.digits).encode()
_LETTERS = (_ALPHABET * 5)[:256]


def new_id() -> str:
    return os.urandom(22).translate(_LETTERS).decode()


def derived_id(*parts: object) -> str:
    """An id that looks like one from `new_id`, and is always the same for the same parts."""
    return hashlib.blake2b(dumps(parts).encode(), digest_size=22).digest().translate(_LETTERS).decode()


def started_by(execution: Mapping[str, Any]) -> str:
    """What started an execution, in a few words, from its JSON."""
    if not execution["triggerId"]:
        return f"subflow of {execution['parentId'] or 'another namespace'}" if execution["isSubflow"] else "hand"
    asset = (execution["trigger"] or {}).get("asset")
    return f"{execution['triggerId']}: {asset['event']} {asset['id']}" if asset else str(execution["triggerId"])


@dataclass(slots=True)
class NewExecution:
    """An execution to be queued. Its fields are columns of the executions table."""

    flow: str
    revision: int
    origin: datetime
    chain: tuple[str, ...] = ()
    trigger_id: str | None = None
    trigger: Json | None = None
    tick: datetime | None = None
    inputs: Json | None = None
    parent: str | None = None
    depth: int = 0
    state: State = State.QUEUED
    error: str | None = None
    partition: str | None = None
    backfill: bool = False
    """Live work goes before it."""
    id: str = field(default_factory=new_id)


@dataclass(slots=True, frozen=True)
class TaskRun:
    """One task's run in an execution, as the task_runs table has it. Between two attempts it is QUEUED."""

    execution_id: str
    key: str
    id: str
    task_id: str
    path: list[str]
    started: datetime
    attempt_started: datetime
    state: State = State.RUNNING
    attempt: int = 1
    ended: datetime | None = None
    error: str | None = None
    outputs: Json | None = None
    memo: Json | None = None
    logged: int = 0
    """The size of its log."""

    @property
    def called(self) -> str | None:
        """The `executionId` of its outputs or its memo. For a Subflow, that is the execution that it has started."""
        id = (self.outputs or {}).get("executionId") or (self.memo or {}).get("executionId")
        return id if isinstance(id, str) else None


class ExecutionKey(NamedTuple):
    """The `namespace` and `executionId` of a lineage event."""

    namespace: str
    id: str


class ExecutionStatus(NamedTuple):
    """How an execution stands. Until it has ended, `ended` is None."""

    state: str
    started: datetime
    ended: datetime | None


@dataclass(slots=True)
class LogLine:
    execution_id: str
    time: datetime
    task_id: str | None
    level: str
    message: str
