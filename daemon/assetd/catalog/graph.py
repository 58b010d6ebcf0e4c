"""Walks the links around an asset."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from assetd.model.actors import Actor
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.storage import assets
from assetd.storage.database import Database

_LINKS_PER_LEVEL = 20_000


class Hop(NamedTuple):
    """A flow read `source` and wrote `target`. One of the two is None where it only read, or only wrote."""

    source: str | None
    namespace: str
    flow_id: str
    target: str | None

    @property
    def flow(self) -> str:
        """The flow's name in the graph. It cannot be taken for an asset's id, which never holds a slash."""
        return f"{self.namespace}/{self.flow_id}"


class NodeJson(TypedDict):
    uid: str
    namespace: str | None
    id: str
    type: Literal["ASSET", "FLOW"]


class EdgeJson(TypedDict):
    source: str
    target: str
    relation: Literal["UPSERT", "USED_BY"]


class GraphJson(TypedDict):
    nodes: list[NodeJson]
    edges: list[EdgeJson]
    truncated: bool


@dataclass
class Graph:
    root: str
    assets: dict[str, Json]
    """Only the root is whole, since the others may be many and large."""
    hops: dict[Hop, None] = field(default_factory=dict)
    truncated: bool = False
    """There is more past the depth or the size that was asked for."""

    def flows(self) -> dict[str, Hop]:
        return {hop.flow: hop for hop in self.hops}

    def edges(self) -> list[tuple[str, str]]:
        pairs = (pair for hop in self.hops for pair in ((hop.source, hop.flow), (hop.flow, hop.target)))
        return list(dict.fromkeys((source, target) for source, target in pairs if source and target))

    def to_json(self) -> GraphJson:
        """The graph as Kestra's API gives it."""
        nodes = [NodeJson(uid=id, namespace=one["namespace"], id=id, type="ASSET") for id, one in self.assets.items()]
        nodes += (
            NodeJson(uid=uid, namespace=h.namespace, id=h.flow_id, type="FLOW") for uid, h in self.flows().items()
        )
        edges = [
            EdgeJson(source=source, target=target, relation="USED_BY" if source in self.assets else "UPSERT")
            for source, target in self.edges()
        ]
        return GraphJson(nodes=nodes, edges=edges, truncated=self.truncated)


def _other_end(link: assets.Neighbour) -> Json:
    return {
        "id": link.other,
        "namespace": link.other_namespace,
        "type": link.other_type,
        "updated": link.other_updated and iso(link.other_updated),
        "lastFailure": link.other_failed and iso(link.other_failed),
    }


async def walk(db: Database, asset: Json, actor: Actor, *, depth: int, most_nodes: int, upstream: bool) -> Graph:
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
            links = await assets.neighbours(db, sorted(frontier), upstream=up, limit=_LINKS_PER_LEVEL)
            graph.truncated |= len(links) == _LINKS_PER_LEVEL
            frontier.clear()
            for link in sorted(links, key=lambda link: (link.asset_id, link.other or "", link.flow_id)):
                if not actor.sees(link.namespace):
                    continue
                other = link.other if actor.sees(link.other_namespace) else None
                source, target = (other, link.asset_id) if up else (link.asset_id, other)
                hop = Hop(source, link.namespace, link.flow_id, target)
                added = (hop.flow not in flows) + (other is not None and other not in graph.assets)
                if added and (level == depth or len(graph.assets) + len(flows) + added > most_nodes):
                    graph.truncated = True
                    continue
                graph.hops[hop] = None
                flows.add(hop.flow)
                if other and other not in visited[up]:
                    graph.assets[other] = _other_end(link)
                    visited[up].add(other)
                    frontier.add(other)
        if not any(frontiers.values()):
            break
    return graph
