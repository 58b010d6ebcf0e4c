"""The warning of flows that would start themselves."""

import random

import pytest

from assetd.flows.flow import Flow
from assetd.model.problems import validate
from assetd.triggers.event import EventTrigger
from assetd.triggers.loops import Loops
from support.site import LOG, on_events, table, task


def flow(number, triggers, *outputs, calls=()):
    tasks = [LOG | {"assets": {"outputs": list(outputs)}}]
    tasks += (task(f"call{n}", "core.flow.Subflow", namespace="acme", flowId=f"f{n}") for n in calls)
    return validate(Flow, {"id": f"f{number}", "namespace": "acme", "tasks": tasks, "triggers": triggers})


def warned(flows):
    loops = Loops({one.key: one for one in flows})
    return {(one.id, problem.path[1]): problem.message for one in flows for problem in loops.through(one)}


@pytest.mark.parametrize("seed", range(60))
def test_a_trigger_is_warned_of_if_and_only_if_its_flow_leads_to_it(seed):
    pick, ids, spaces = random.Random(seed), ["a", "ab", "b", "c", "d", "e"], ["x", "x.y", "z", "w"]

    def filters():
        by_name = [{"assetId": pick.choice(ids)}, {"anyOf": ["a*"]}, {"allOf": pick.sample(ids, 2)}, {}]
        tier = {"field": "tier", "type": pick.choice(["EQUAL_TO", "LESS_THAN"]), "value": pick.randrange(3)}
        space = {"namespace": pick.choice(spaces), "includeChildNamespaces": pick.random() < 0.5}
        return pick.choice(by_name) | pick.choice([space, {"metadataQuery": [tier]}, {"events": ["DELETED"]}])

    outputs = [[table(id, pick.choice(spaces), tier=pick.randrange(3)) for id in pick.sample(ids, 2)] for _ in range(7)]
    calls = [pick.sample(range(7), pick.random() < 0.2) for _ in range(7)]
    triggers = [[on_events(f"t{n}", maxReentries=int(pick.random() < 0.2), **filters()) for n in (0, 1)] for _ in calls]
    flows = [flow(n, triggers[n], *outputs[n], calls=calls[n]) for n in range(7)]

    def fires(writers, trigger):
        return "CREATED" in trigger.events and any(trigger.accepts(asset) for n in writers for asset in outputs[n])

    expected = set()
    for number, one in enumerate(flows):
        reached = {number}
        for _ in flows:
            reached |= {n for n in range(7) if any(fires(reached, trigger) for trigger in flows[n].triggers)}
            reached |= {n for caller in reached for n in calls[caller]}
        expected |= {(one.id, n) for n, on in enumerate(one.triggers) if fires(reached, on) and not on.max_reentries}
    assert warned(flows).keys() == expected


def test_the_shortest_loop_is_spelled_out():
    flows = [
        flow(0, [on_events(assetId="back")], table("far"), calls=[2]),
        flow(1, [on_events(assetId="far")], table("near")),
        flow(2, [on_events(assetId="near", maxReentries=1)], table("back")),
    ]
    assert "loop: acme.f0 calls acme.f2, which writes back, which starts acme.f0. Give" in warned(flows)["f0", 0]


def test_a_flow_that_writes_the_asset_that_started_it_is_warned_of():
    [message] = warned([flow(0, [on_events(namespace="x")], {"id": "{{ trigger.asset.id }}"})]).values()
    assert "acme.f0 writes {{ trigger.asset.id }}, which starts acme.f0" in message


def test_an_id_made_from_that_of_the_event_starts_no_other_flow_with_the_same_filters():
    copying = [on_events("raw", namespace="x", maxReentries=1), on_events("again", assetId="summary")]
    flows = [
        flow(0, copying, table("{{ trigger.asset.id }}-copy", "y")),
        flow(1, [on_events(namespace="x")], table("summary", "y")),
    ]
    assert warned(flows) == {}


COUNT = 400
SHAPES = {
    "a chain": (lambda n: ({"namespace": f"n{n}"}, f"n{n + 1}"), None),
    "one cycle": (
        lambda n: ({"namespace": f"n{n}"}, f"n{(n + 1) % COUNT}"),
        "leads in the end to acme.f6, which writes t6",
    ),
    "one namespace": (lambda n: ({"namespace": "acme"}, "acme"), "writes t7"),
    "filters that no index serves": (
        lambda n: ({"metadataQuery": [{"field": "team", "type": "NOT_EQUAL_TO", "value": n}]}, "acme"),
        "",
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_work_and_words_grow_only_with_the_number_of_flows(shape, monkeypatch):
    (parts, trail), checks, checked = SHAPES[shape], EventTrigger.checks, []
    flows = [flow(n, [on_events(**parts(n)[0])], table(f"t{n}", parts(n)[1])) for n in range(COUNT)]
    monkeypatch.setattr(EventTrigger, "checks", lambda *arguments: checked.append(1) or checks(*arguments))

    messages = warned(flows)

    assert len(checked) <= COUNT
    assert len(messages) == (0 if trail is None else COUNT)
    assert all(len(message) < 300 for message in messages.values())
    assert trail is None or f"loop: acme.f7 {trail}" in messages["f7", 0]
