"""The failures that assetd explains to its user instead of showing a traceback."""


class AssetdError(Exception):
    """The work failed. The message names the cause."""


class BadInput(AssetdError, ValueError):
    """Usage, config, a flow or a report is wrong, and trying again will not help."""


class TooLarge(BadInput):
    """Input is past one of the `limits`."""


class Unavailable(AssetdError):
    """The database cannot do the work now. A commit that was under way may or may not have happened."""


class Interrupted(AssetdError):
    """A signal ended a command before its work was done."""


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
    """What a task group wrapped."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
