"""The interface between the runner and a task type. docs/plugins.md shows how to implement it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from assetd.expressions import Place, Scope
from assetd.expressions.templated import Templated
from assetd.model import problems
from assetd.model.errors import AssetdError
from assetd.model.fields import Model
from assetd.model.limits import Limits
from assetd.model.problems import Problem
from assetd.model.states import State
from assetd.model.values import Json

if TYPE_CHECKING:
    import aiohttp


class Outcome(NamedTuple):
    """How an attempt ended."""

    state: State
    outputs: Json | None = None
    error: str | None = None


class Wait(Exception):
    """Raised to free the worker. The task runs again at that time, or when a subflow of its execution ends."""

    def __init__(self, until: datetime) -> None:
        """Raises AssetdError, which fails the task, for anything but a time with a zone."""
        if not isinstance(until, datetime) or until.utcoffset() is None:
            raise AssetdError(
                f"Wait needs a time with a zone, such as datetime.now(UTC) + timedelta(minutes=1), not {until!r:.80}"
            )
        utc = until.astimezone(UTC)
        self.until = datetime.combine(utc.date(), utc.time(), UTC)  # A subclass of datetime could not be stored.


class Context(ABC):
    """What the runner gives a task for one attempt."""

    id: str
    """The task run's id, which is the same in every attempt."""
    attempt: int
    """The number of this attempt, from 1."""
    memo: Json
    """What `remember` has stored, in this attempt or an earlier one."""
    emitted: list[Any]
    """The assets that the task found itself, as maps like an `assets` block. They count with `assets.enableAuto`."""

    @property
    @abstractmethod
    def working_dir(self) -> Path:
        """A directory for this attempt, which the runner removes afterwards."""

    @property
    @abstractmethod
    def files_dir(self) -> Path:
        """A directory for files that later tasks read. Retention removes them."""

    @property
    @abstractmethod
    def http(self) -> "aiohttp.ClientSession":
        """The session that all tasks share."""

    @property
    @abstractmethod
    def limits(self) -> Limits:
        """The `limits` of the config."""

    @abstractmethod
    def log(self, level: str, message: str) -> None:
        """Writes to the task's log and to the daemon's, with secrets masked."""

    @abstractmethod
    async def remember(self, /, **facts: Any) -> None:
        """Adds to the memo, and stores it now."""

    async def fetch(self, uri: str) -> Path:
        """A local file to read during this attempt, for a URI that a task handed on. Any other raises AssetdError."""
        raise AssetdError(f"this context cannot fetch {uri!r:.200}")  # Not abstract: older subclasses lack it.


class Task(Model):
    """A task type. A subclass declares its properties as fields, which arrive rendered and validated."""

    places: ClassVar[dict[str, Place]] = {}
    """The language of each property's text, so that printed data is escaped for it."""
    has_tasks: ClassVar[bool] = False
    """Whether it takes a list `tasks` of its own."""

    @classmethod
    def place(cls, path: problems.Path, source: Json) -> Place:
        """The place of the text at that path of the properties."""
        place = cls.places.get(str(path[0]), Place.TEXT)
        # JSON that is written as a YAML map or list is encoded as a whole, after rendering.
        return Place.TEXT if place is Place.JSON and len(path) > 1 else place

    @classmethod
    def mistakes(cls, source: Json) -> Iterator[Problem]:
        """Errors in the properties as they were written, before any is rendered."""
        return iter(())

    @classmethod
    def advice(cls, source: Json) -> Iterator[Problem]:
        """Warnings about the properties as they were written."""
        return iter(())

    @classmethod
    async def scope_for(cls, properties: Templated[Any], scope: Scope) -> Scope:
        """What the expressions in the properties can read."""
        return scope

    @abstractmethod
    async def run(self, context: Context) -> Json | Outcome | None:
        """Does the work and returns the outputs. To fail, raise AssetdError, or return an Outcome with outputs."""
