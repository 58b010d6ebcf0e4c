"""Walks the links around an asset."""

from datetime import timedelta
from itertools import pairwise

from assetd.model.actors import Actor
from assetd.model.graph import Graph, Hop
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.storage import links
from assetd.storage.database import Database
from assetd.storage.links import Step

_LINKS_PER_LEVEL = 20_000


def _other_end(link: links.Neighbour) -> Json:
    return {
        "id": link.other,
        "namespace": link.other_namespace,
        "type": link.other_type,
        "updated": link.other_updated and iso(link.other_updated),
        "lastFailure": link.other_failed and iso(link.other_failed),
    }


def _visible(found: list[links.Neighbour], actor: Actor) -> list[links.Neighbour]:
    """The links that the actor may see, in order. One that leads nowhere is left out if its flow has others."""
    seen = [one if actor.sees(one.other_namespace) else one._replace(other=None) for one in found]
    joined = {
        (one.asset_id, one.namespace, one.flow_id): one.stale for one in sorted(seen, key=_is_current) if one.other
    }

    def is_shown(link: links.Neighbour) -> bool:
        others_are_stale = joined.get((link.asset_id, link.namespace, link.flow_id))
        return bool(link.other or others_are_stale is None or (others_are_stale and not link.stale))

    shown = (one for one in seen if actor.sees(one.namespace) and is_shown(one))
    return sorted(shown, key=lambda link: (link.asset_id, link.other or "", link.flow_id))


def _is_current(link: links.Neighbour) -> bool:
    return not link.stale


async def walk(
    db: Database,
    asset: Json,
    actor: Actor,
    *,
    depth: int,
    most_nodes: int,
    upstream: bool,
    kept: timedelta | None,
    stale_too: bool,
) -> Graph:
    """All that feeds the asset and all that it feeds, nearest first. What the actor cannot see ends a path."""
    root = asset["id"]
    graph = Graph(root, {root: asset})
    flows: set[str] = set()
    frontiers = {up: {root} for up in ((True, False) if upstream else (False,))}
    visited = {up: {root} for up in frontiers}
    for level in range(depth + 1):
        for up, frontier in frontiers.items():
            if not frontier:
                continue
            found = await links.neighbours(
                db, sorted(frontier), upstream=up, kept=kept, stale_too=stale_too, limit=_LINKS_PER_LEVEL
            )
            graph.truncated |= len(found) == _LINKS_PER_LEVEL
            frontier.clear()
            for link in _visible(found, actor):
                other = link.other
                source, target = (other, link.asset_id) if up else (link.asset_id, other)
                hop = Hop(source, link.namespace, link.flow_id, target)
                added = (hop.flow not in flows) + (other is not None and other not in graph.assets)
                if added and (level == depth or len(graph.assets) + len(flows) + added > most_nodes):
                    graph.truncated = True
                    continue
                graph.hops[hop] = link.stale and graph.hops.get(hop, True)
                flows.add(hop.flow)
                if other and other not in visited[up]:
                    graph.assets.setdefault(other, _other_end(link))
                    visited[up].add(other)
                    frontier.add(other)
        if not any(frontiers.values()):
            break
    return graph


async def some_neighbours(
    db: Database, asset_id: str, actor: Actor, *, upstream: bool, kept: timedelta | None, limit: int
) -> tuple[list[Step], bool]:
    """What the first links of an asset lead to, and whether it has more. It is quick however many there are."""
    found = await links.neighbours(db, [asset_id], upstream=upstream, kept=kept, stale_too=False, limit=limit + 1)
    visible = _visible(found[:limit], actor)
    steps = (Step(one.namespace, one.flow_id, one.other, bool(one.other and one.other_failed)) for one in visible)
    return list(dict.fromkeys(steps)), len(found) > limit


async def next_neighbours(
    db: Database, asset_id: str, actor: Actor, *, upstream: bool, kept: timedelta | None, limit: int, after: Step
) -> tuple[list[Step], bool]:
    """An asset's next neighbours by flow, and whether more follow."""
    # Every other row at most is dropped: a step to no asset, of a flow that has led to one.
    found = await links.neighbours_in_order(
        db, asset_id, upstream=upstream, kept=kept, scope=actor.scope, after=after, limit=2 * limit + 2
    )
    steps = [one for before, one in pairwise([after, *found]) if one.other or one[:2] != before[:2]]
    return steps[:limit], len(steps) > limit
