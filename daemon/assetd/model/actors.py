"""Who asks for something, and what they may do."""

from typing import NamedTuple

from assetd.model.events import Cause
from assetd.model.values import within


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

    def sees(self, namespace: str | None) -> bool:
        return namespace is None or self.scope is None or any(within(namespace, allowed) for allowed in self.scope)
