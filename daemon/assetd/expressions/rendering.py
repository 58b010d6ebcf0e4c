"""The state of one rendering: its variables, what it has printed, and the work it may still do."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from .errors import TagError
from .values import check_size, estimate_size

AUTHOR_VARIABLES = frozenset({"flow", "vars", "workingDir"})
_DATA_VARIABLES = {"execution", "task", "taskrun", "item", "trigger", "inputs", "labels", "outputs", "outputFiles"}
VARIABLES = AUTHOR_VARIABLES | _DATA_VARIABLES

_MAX_ITERATIONS = 1_000_000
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


class PrintedValue(NamedTuple):
    """A value that a `{{ … }}` tag has printed, and that is not yet escaped."""

    value: Any
    text: str
    origin: Origin
    tag: str


class Rendering:
    __slots__ = ("_built", "iterations", "locals", "output", "scope", "size")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.locals: dict[str, Local] = {}
        self.output: list[str | PrintedValue] = []
        self.iterations = self.size = self._built = 0

    def origin_of(self, name: str) -> Origin:
        if name in self.locals:
            return self.locals[name].origin
        return Origin.AUTHOR if name in AUTHOR_VARIABLES else Origin.DATA

    def emit(self, piece: str | PrintedValue, size: int) -> None:
        self.size += size + 1
        check_size(self.size - 1)
        self.output.append(piece)

    def count_iteration(self) -> None:
        self.iterations += 1
        if self.iterations > _MAX_ITERATIONS:
            raise TagError(f"the loops run more than {_MAX_ITERATIONS:,} times; do this work in a script")

    def count_size(self, value: Any) -> Any:
        """Counts a value that the template made against the limits on one value and on all together, and returns it."""
        if isinstance(value, str | list | dict):
            self._built += estimate_size(value)
            if self._built > _MAX_BUILT:
                raise TagError(f"the template builds more than {_MAX_BUILT >> 20} MiB in all; do this work in a script")
        return value
