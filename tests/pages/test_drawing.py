"""The layout of a graph."""

import itertools
import random

import pytest

from assetd.model.graph import Graph, Hop
from assetd.web.pages import drawing


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_is_drawn_whole_with_no_box_on_another(seed):
    chance, assets, hops = random.Random(seed), ["a0"], {}
    for number in range(1, chance.randrange(1, 40)):
        ends = [chance.choice(assets), chance.choice([f"a{number}", *chance.choices(assets, k=seed % 2)])]
        assets.append(ends[1])
        chance.shuffle(ends)
        hops[Hop(ends[0], "acme", f"f{chance.randrange(number + 1)}", ends[1])] = None
    graph = Graph("a0", {id: {} for id in assets}, hops)

    drawn = drawing.draw(graph)

    assert drawn.boxes.keys() == {*assets, *graph.flows()}
    assert len(drawn.paths) == len(graph.edges())
    for one, other in itertools.combinations(drawn.boxes.values(), 2):
        assert one.x != other.x or abs(one.y - other.y) >= drawing.HEIGHT
