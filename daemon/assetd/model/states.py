"""The states of executions and task runs."""

from enum import StrEnum


class State(StrEnum):
    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    SUCCESS = "SUCCESS"
    WARNING = "WARNING"
    FAILED = "FAILED"
    KILLED = "KILLED"
    CANCELLED = "CANCELLED"


SUCCEEDED = (State.SUCCESS, State.WARNING)
UNFINISHED = (State.QUEUED, State.RUNNING)
_FROM_BEST = (State.SUCCESS, State.WARNING, State.FAILED, State.KILLED)


def worst(*states: State) -> State:
    return max(states, key=_FROM_BEST.index)
