"""The state of one rendering: its variables, what it has printed, and the work it may still do."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from .errors import Problem
from .values import check_size, weight

AUTHORED = frozenset({"flow", "vars", "workingDir"})
VARIABLES = AUTHORED | {"execution", "task", "taskrun", "item", "trigger", "inputs", "labels", "outputs", "outputFiles"}

_MAX_TURNS = 1_000_000
_MAX_BUILT = 256 * 1024 * 1024


@dataclass
class Scope:
    """What a template can read: plain JSON values, and the host's `secret`, `kv` and `assets`."""

    variables: Mapping[str, Any] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., Awaitable[Any]]] = field(default_factory=dict)


class Origin(IntEnum):
    """Who controls a value. An expression has the highest origin of all that it reads."""

    AUTHOR = 0
    SECRET = 1
    DATA = 2


class Local(NamedTuple):
    value: Any
    origin: Origin


class Printed(NamedTuple):
    """A value that waits to be escaped."""

    value: Any
    text: str
    origin: Origin
    tag: str


class Rendering:
    __slots__ = ("_built", "locals", "output", "scope", "size", "turns")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.locals: dict[str, Local] = {}
        self.output: list[str | Printed] = []
        self.turns = self.size = self._built = 0

    def origin_of(self, name: str) -> Origin:
        if name in self.locals:
            return self.locals[name].origin
        return Origin.AUTHOR if name in AUTHORED else Origin.DATA

    def emit(self, piece: str | Printed, size: int) -> None:
        self.size += size + 1
        check_size(self.size - 1)
        self.output.append(piece)

    def count_turn(self) -> None:
        self.turns += 1
        if self.turns > _MAX_TURNS:
            raise Problem(f"the loops run more than {_MAX_TURNS:,} times; do this work in a script")

    def built(self, value: Any) -> Any:
        """Charges for a value that the template made, so that neither one value nor their sum grows without bound."""
        if isinstance(value, str | list | dict):
            self._built += weight(value)
            if self._built > _MAX_BUILT:
                raise Problem(f"the template builds more than {_MAX_BUILT >> 20} MiB in all; do this work in a script")
        return value
