"""The failures that assetd explains to its user instead of showing a traceback."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Result = TypeVar("Result")


class AssetdError(Exception):
    """The work failed. The message names the cause."""


class BadInput(AssetdError, ValueError):
    """Usage, config, a flow or a report is wrong, and trying again will not help."""


class TooLarge(BadInput):
    """Input is past one of the `limits`."""


class UnknownFlow(BadInput):
    pass


class DisabledFlow(BadInput):
    pass


class Unavailable(AssetdError):
    """The database cannot do the work now. A commit that was under way may or may not have happened."""


class Interrupted(AssetdError):
    """A signal ended a command before its work was done."""

    BESIDE_A_DAEMON = "interrupted. The daemon goes on with the work; `assetd execution kill` ends it"


class Refused(AssetdError):
    """The request is well formed, but what is stored does not allow it."""


class NotFound(Refused):
    pass


class Exists(Refused):
    pass


class Locked(Refused):
    pass


class Forbidden(Refused):
    pass


def first_cause(error: BaseException) -> BaseException:
    """The error itself, or the first that a task group wrapped."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def result_or_error(work: Callable[..., T], *arguments: Any) -> T | AssetdError:
    """Calls `work`, and returns an AssetdError instead of raising it, so that one bad item stops no other."""
    try:
        return work(*arguments)
    except AssetdError as error:
        error.__context__ = None  # It is kept until the answer, and would keep every frame and its input alive.
        return error.with_traceback(None)


async def skipping_errors(
    items: Sequence[T | AssetdError], work: Callable[[list[T]], Awaitable[Sequence[Result]]]
) -> list[Result | AssetdError]:
    """Gives `work` the items that are no errors. Its results take their places, and the errors keep theirs."""
    results = iter(await work([item for item in items if not isinstance(item, AssetdError)]))
    return [item if isinstance(item, AssetdError) else next(results) for item in items]
