"""How a command calls actions: on the database that the config names, or on the daemon that --server names."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast

from assetd.cli.actions import status
from assetd.cli.main import server
from assetd.cli.output import note
from assetd.model.times import parse_time

if TYPE_CHECKING:
    from assetd.app.actions import Action
    from assetd.flows.store import Differences

P = ParamSpec("P")
R = TypeVar("R")


class Runner(Protocol):
    """Waits for a command's executions."""

    began: datetime

    @property
    def runs_here(self) -> bool:
        """Whether this process does the work, since no daemon is alive."""

    def add(self, execution_id: str) -> None: ...

    async def until(self, done: Callable[[], Awaitable[bool]]) -> None: ...


class Session(ABC):
    """All that a command has of assetd. Call it with an action of `cli.actions`, and with keyword arguments."""

    def __call__(self, action: "Action[P, R]", /, *args: P.args, **kwargs: P.kwargs) -> R:
        assert not args, "a server takes an action's arguments by their names"
        return cast(R, self._call(str(action), kwargs))

    @abstractmethod
    def _call(self, name: str, arguments: dict[str, Any]) -> Any: ...

    @abstractmethod
    async def with_retries(self, work: Callable[[], Awaitable[R]]) -> R:
        """Does work that is safe to repeat, and waits out an outage."""

    @abstractmethod
    def runner(self, *, everything: bool = False) -> AbstractAsyncContextManager[Runner]: ...

    @abstractmethod
    async def store_flows(self, *, remove: bool = False, tell: bool = True) -> "Differences | None":
        """Adds and updates the stored flows from the files, unless the command uses the stored flows.

        A command that shows its log needs no `tell`, since `flows.loaded` says the same.
        """

    @abstractmethod
    async def preview_flows(self) -> None:
        """Has the actions answer from the flow files, and stores nothing, unless the command uses the stored flows."""

    async def now(self) -> datetime:
        return parse_time(await self(status.clock))

    async def mention_no_daemon(self) -> None:
        if not await self(status.has_daemon):
            note("No daemon is alive. It starts with the next `assetd run` or `assetd catch-up`.")


def session(*, quiet: bool = True) -> AbstractAsyncContextManager[Session]:
    if url := server.get():
        from assetd.cli.remote import remote_session

        return remote_session(url)
    from assetd.cli.local import local_session

    return local_session(quiet=quiet)
