"""The part of the graph around one asset."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from assetd.model.values import Json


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
    stale: NotRequired[bool]


class GraphJson(TypedDict):
    nodes: list[NodeJson]
    edges: list[EdgeJson]
    truncated: bool


class HopJson(TypedDict):
    source: str | None
    namespace: str
    flowId: str
    target: str | None
    stale: bool


class WalkJson(TypedDict):
    """A Graph with nothing left out."""

    root: str
    assets: dict[str, Json]
    hops: list[HopJson]
    truncated: bool


@dataclass
class Graph:
    root: str
    assets: dict[str, Json]
    """Only the root is whole, since the others may be many and large. One that is only declared has no type."""
    hops: dict[Hop, bool] = field(default_factory=dict)
    """Each with whether it is stale."""
    truncated: bool = False
    """There is more past the depth or the size that was asked for."""

    @classmethod
    def of(cls, walk: WalkJson) -> "Graph":
        hops = {
            Hop(one["source"], one["namespace"], one["flowId"], one["target"]): one["stale"] for one in walk["hops"]
        }
        return cls(walk["root"], walk["assets"], hops, walk["truncated"])

    def to_walk(self) -> WalkJson:
        hops = [
            HopJson(source=hop.source, namespace=hop.namespace, flowId=hop.flow_id, target=hop.target, stale=stale)
            for hop, stale in self.hops.items()
        ]
        return WalkJson(root=self.root, assets=self.assets, hops=hops, truncated=self.truncated)

    def flows(self) -> dict[str, Hop]:
        return {hop.flow: hop for hop in self.hops}

    def edges(self) -> dict[tuple[str, str], bool]:
        """Each edge, with whether it is stale."""
        found: dict[tuple[str, str], bool] = {}
        for hop, stale in self.hops.items():
            for source, target in ((hop.source, hop.flow), (hop.flow, hop.target)):
                if source and target:
                    found[source, target] = stale and found.get((source, target), True)
        return found

    def to_json(self) -> GraphJson:
        """The graph as Kestra's API gives it."""
        nodes = [NodeJson(uid=id, namespace=one["namespace"], id=id, type="ASSET") for id, one in self.assets.items()]
        nodes += (
            NodeJson(uid=uid, namespace=h.namespace, id=h.flow_id, type="FLOW") for uid, h in self.flows().items()
        )
        edges = []
        for (source, target), stale in self.edges().items():
            edge = EdgeJson(source=source, target=target, relation="USED_BY" if source in self.assets else "UPSERT")
            edges.append(edge | {"stale": True} if stale else edge)
        return GraphJson(nodes=nodes, edges=edges, truncated=self.truncated)
