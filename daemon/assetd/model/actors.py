"""Who asks for something, and what they may do."""

from typing import Literal, NamedTuple, get_args

from assetd.model.errors import Forbidden
from assetd.model.events import Cause
from assetd.model.runs import TaskRunRef
from assetd.model.values import within

Access = Literal["read", "write", "operate"]
"""Each level includes those before it: reading, changing the catalog, and running or mending flows."""
_LEVELS = get_args(Access)


class Actor(NamedTuple):
    """A person at the command line, a token, or an execution."""

    owner: str | None = None
    """Its name as a lock's owner, such as `user:ada` or `token:ci`."""
    namespace: str | None = None
    """Its flow's namespace, for the cross-namespace check."""
    scope: tuple[str, ...] | None = None
    """The namespaces that its token is limited to."""
    cause: Cause | None = None
    quiet: bool = False
    """Its writes start no flow."""
    access: Access = "read"
    run: TaskRunRef | None = None
    """The task run in which it acts."""

    def require(self, access: Access) -> None:
        """Raises Forbidden unless it has that level."""
        if _LEVELS.index(self.access) < _LEVELS.index(access):
            who = f"the {self.owner.replace(':', ' ', 1)}" if self.owner else "a request with no token"
            remedy = f"a token with `access: {access}`" if self.owner else f"`http.anonymous: {access}` in the config"
            allowed = "read" if self.access == "read" else "read and write assets"
            raise Forbidden(f"{who} may only {allowed}. This needs {remedy}")

    def require_all_namespaces(self) -> None:
        if self.scope is not None:
            raise Forbidden("this covers all namespaces, so it needs a token that is not limited to some")

    @property
    def name(self) -> str:
        """Who it is, in the log and in an execution's operations."""
        return self.owner or "anonymous"

    def holding_locks_of(self, user: str | None) -> "Actor":
        """The actor as the owner of that user's locks. With no user, it is unchanged."""
        if not user:
            return self
        self.require("operate")
        return self._replace(owner=f"user:{user}")

    def may_know(self, owner: str) -> str:
        """A lock's owner as the actor may know it. A limited token learns no name but its own."""
        return owner if self.scope is None or owner == self.owner else "someone else"

    def sees(self, namespace: str | None) -> bool:
        return namespace is None or self.scope is None or any(within(namespace, allowed) for allowed in self.scope)
