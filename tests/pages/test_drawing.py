"""The layout of a graph, and its labels."""

import itertools
import random

import pytest

from assetd.model.graph import Graph, Hop
from assetd.web.pages import drawing, labels


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_is_drawn_whole_with_no_box_on_another(seed):
    chance, assets, hops = random.Random(seed), ["a0"], {}
    for number in range(1, chance.randrange(1, 40)):
        ends = [chance.choice(assets), chance.choice([f"a{number}", *chance.choices(assets, k=seed % 2)])]
        assets.append(ends[1])
        chance.shuffle(ends)
        hops[Hop(ends[0], "acme", f"f{chance.randrange(number + 1)}", ends[1])] = None
    graph = Graph("a0", {id: {} for id in assets}, hops)

    drawn = drawing.draw(dict.fromkeys([*assets, *graph.flows()], 10), list(graph.edges()))

    assert drawn.boxes.keys() == {*assets, *graph.flows()}
    assert len(drawn.paths) == len(graph.edges())
    for one, other in itertools.combinations(drawn.boxes.values(), 2):
        assert one.x != other.x or abs(one.y - other.y) >= drawing.HEIGHT


@pytest.mark.parametrize(
    "form",
    [
        "{}{}" + "x" * 60,
        "x" * 60 + "{}{}",
        "x" * 40 + "{}{}" + "y" * 40,
        "x" * 30 + "{}" + "y" * 30 + "{}" + "z" * 30,
        "订" * 30 + "{}" + "单" * 30 + "{}" + "📦" * 30,
    ],
)
def test_long_names_that_differ_anywhere_fit_and_still_differ(form):
    names = [form.format(*letters) for letters in itertools.product("ab", "cd")]
    fitted = labels.fit_apart([*names, "short"], 28)
    assert len(set(fitted.values())) == 5
    assert fitted["short"] == "short"
    assert max(map(labels.width, fitted.values())) <= 28
