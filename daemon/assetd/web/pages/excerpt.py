"""Chooses the part of the graph that is shown around an asset. Each side has room of its own."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from assetd.app import lineage
from assetd.app.lineage import NeighbourJson, NeighboursJson
from assetd.model.graph import Graph, Hop
from assetd.web.routes import Call

_MOST_HOPS_A_SIDE = 80
_MOST_OF_ANOTHER = 4
"""How many neighbours are shown of an asset that is not the page's own."""
_COUNTED, _COUNTED_OF_ANOTHER = 500, 100


class Rest(NamedTuple):
    """The neighbours on one side of an asset that are left out."""

    asset: str
    upstream: bool
    number: int
    is_capped: bool
    """There may be more than were counted."""
    beside: str
    """The node that they join: their flow if they have the same one and it is shown, or else the asset."""

    @property
    def words(self) -> str:
        return f"{self.number:,}{'+' * self.is_capped} more" if self.number else "More"


@dataclass
class Excerpt:
    graph: Graph
    rests: list[Rest] = field(default_factory=list)
    nearest: dict[bool, list[Hop]] = field(default_factory=dict)
    """The hops that touch the root, by whether they are upstream."""


class Surroundings:
    """Reads the neighbours of each asset once, however many excerpts are made."""

    def __init__(self, call: Call, root: str) -> None:
        self._call = call
        self._root = root
        self._read: dict[tuple[str, bool], NeighboursJson] = {}

    async def excerpt(self, depth: int, breadth: int) -> Excerpt:
        """What lies up to `depth` flows away, with `breadth` of the root's neighbours on each side."""
        found = Excerpt(Graph(self._root, {self._root: {}}))
        for upstream in (True, False):
            await self._add_side(found, depth, breadth, upstream=upstream)
        return found

    async def _add_side(self, found: Excerpt, depth: int, breadth: int, *, upstream: bool) -> None:
        graph, room = found.graph, _MOST_HOPS_A_SIDE
        queue, levels = [self._root], {self._root: 0}
        for id in queue:
            if levels[id] == depth or room <= 0:
                graph.truncated |= room <= 0
                return
            near = await self._neighbours(id, upstream=upstream)
            hops = [_hop(id, one, upstream=upstream) for one in _by_interest(near["neighbours"])]
            most = min(_MOST_OF_ANOTHER if levels[id] else breadth, room)
            most += len(hops) == most + 1  # "1 more" would take the same place.
            shown, left_out = hops[:most], hops[most:]
            room -= len(shown)
            graph.hops |= dict.fromkeys(shown, False)
            found.nearest.setdefault(upstream, shown)
            for other in (hop.source if upstream else hop.target for hop in shown):
                if other and other not in levels:
                    graph.assets[other], levels[other] = {}, levels[id] + 1
                    queue.append(other)
            if left_out or near["truncated"]:
                flows = {hop.flow for hop in left_out}
                beside = flows.pop() if len(flows) == 1 and flows <= {hop.flow for hop in shown} else id
                found.rests.append(Rest(id, upstream, len(left_out), near["truncated"], beside))

    async def _neighbours(self, id: str, *, upstream: bool) -> NeighboursJson:
        if (id, upstream) not in self._read:
            limit = _COUNTED if id == self._root else _COUNTED_OF_ANOTHER
            self._read[id, upstream] = await self._call(lineage.neighbours, id, upstream=upstream, limit=limit)
        return self._read[id, upstream]


def _hop(id: str, neighbour: NeighbourJson, *, upstream: bool) -> Hop:
    source, target = (neighbour["asset"], id) if upstream else (id, neighbour["asset"])
    return Hop(source, neighbour["namespace"], neighbour["flowId"], target)


def _by_interest(neighbours: list[NeighbourJson]) -> list[NeighbourJson]:
    """Failed assets first. Then the flows take turns, so that one with many assets does not hide the others."""
    turns = Counter[tuple[str, str]]()

    def rank(one: NeighbourJson) -> tuple[bool, int]:
        turns[flow := (one["namespace"], one["flowId"])] += 1
        return not one["hasFailed"], turns[flow]

    return sorted(neighbours, key=rank)
