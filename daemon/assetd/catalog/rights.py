"""Who may change an asset: by the namespaces of a token, and by `allowedNamespaces`."""

from collections.abc import Mapping, Sequence

from assetd.model.actors import Actor
from assetd.model.assets import StoredAsset
from assetd.model.errors import Forbidden
from assetd.model.values import within

AllowedNamespaces = Mapping[str, Sequence[str]]


def check_scope(entry: StoredAsset | None, namespace: str | None, actor: Actor) -> None:
    """Raises Forbidden unless the actor's token covers both the asset's namespace and the new one."""
    if not actor.sees(namespace) or (entry and not actor.sees(entry.asset["namespace"])):
        raise Forbidden("this token may not change assets of that namespace")


def check_right(entry: StoredAsset | None, namespace: str | None, actor: Actor, allowed: AllowedNamespaces) -> None:
    """Raises Forbidden unless the actor may write the asset, and may write in that namespace."""
    check_scope(entry, namespace, actor)
    if actor.namespace and allowed:
        for target in (entry.asset["namespace"] if entry else None, namespace):
            check_namespace(actor.namespace, target, allowed)


def check_namespace(source: str, target: str | None, allowed: AllowedNamespaces) -> None:
    """Checks `allowedNamespaces`: the rule of the target, or else of its nearest parent that has one."""
    ruled = max((name for name in allowed if within(target, name)), key=len, default=None)
    if ruled and not any(within(source, one) for one in (ruled, *allowed[ruled])):
        raise Forbidden(f"flows of {source} may not write to {target}. Add it to namespaces.{ruled}.allowedNamespaces")
