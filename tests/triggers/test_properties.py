"""The triggers agree with a plain reference, whatever the batches, restarts, races, edits and replays."""

import asyncio
import random
from collections import Counter
from datetime import timedelta

import pytest

from assetd.flows.triggers import parse_trigger
from assetd.model.events import AssetEvent, Cause
from assetd.triggers.matcher import LoadedTrigger, Matcher
from support.postgres import run
from support.site import on_events, table
from support.storage import remove_read_events
from support.triggers import (
    LONG_AGO,
    age,
    delete,
    drain,
    load_triggers,
    new_dispatcher,
    replay,
    starts,
    write,
)

KINDS = ["CREATED", "UPDATED", "DELETED", "USED"]
IDS = ["a", "b", "c"]
TRIGGERS = ["p", "q", "r"]
# Time passes in whole hours, so the seconds that the test really takes never decide anything.
HOURS = {"PT30M": 0.5, "PT90M": 1.5, "PT150M": 2.5}


class Reference:
    """Takes one event at a time, and keeps every waiting event in a list."""

    def __init__(self):
        self.hour = 0
        self.head = 0
        self.cursor = 0
        self.events = []
        self.triggers = {}
        self.since = {}
        self.waiting = {}
        self.taken = set()
        self.starts = []

    def load(self, triggers):
        enabled = {one["id"]: one for one in triggers if not one.get("disabled")}
        for name in self.triggers.keys() - enabled.keys():
            self.taken -= {(name, event["position"]) for event in self.waiting.pop(name)}
        for name in enabled.keys() - self.triggers.keys():
            self.since[name], self.waiting[name] = self.head, []
        self.triggers = enabled

    def read(self, cursor):
        new = [event for event in self.events if self.cursor < event["position"] <= cursor]
        self.cursor = cursor
        for name, group in self.waiting.items():
            for event in new:
                due_to_it = event["position"] > self.since[name] and not event["quiet"]
                if due_to_it and self.matches(name, event) and (name, event["position"]) not in self.taken:
                    self.taken.add((name, event["position"]))
                    self.give(name, group, event)
            self.release(name, group, self.hour if cursor == self.head else new[-1]["hour"])

    def replay(self, since, force):
        for name in self.triggers:
            group = []
            for event in self.events:
                free = force or (name, event["position"]) not in self.taken
                if free and event["hour"] >= since and self.matches(name, event):
                    self.give(name, group, event)
            self.release(name, group, float("inf"))

    def forget(self):
        waiting = [event for group in self.waiting.values() for event in group]
        self.events = [event for event in self.events if event["position"] > self.cursor or event in waiting]

    def matches(self, name, event):
        trigger, layer = self.triggers[name], event["asset"]["metadata"].get("layer")
        return (
            event["kind"] in trigger["events"]
            and event["asset_id"] in trigger.get("allOf", IDS)
            and all(layer == condition["value"] for condition in trigger.get("metadataQuery", []))
            and ("onlyIfChanged" not in trigger or event["kind"] != "UPDATED" or "rows" in (event["changed"] or []))
        )

    def give(self, name, group, event):
        self.release(name, group, event["hour"])
        if (event["chain"] or []).count(f"acme.mart/{name}") > self.triggers[name].get("maxReentries", 0):
            self.start(name, [event], "CANCELLED")
        else:
            group.append(event)
            self.release(name, group, event["hour"])

    def release(self, name, group, hour):
        trigger = self.triggers[name]
        if not group or set(trigger.get("allOf", [])) - {event["asset_id"] for event in group}:
            return
        quiet = hour - group[-1]["hour"] >= HOURS.get(trigger.get("debounce"), 0)
        if quiet or hour - group[0]["hour"] >= HOURS.get(trigger.get("maxWait"), float("inf")):
            self.start(name, group, "QUEUED")
            group.clear()

    def start(self, name, group, state):
        latest = sorted({event["asset_id"]: event for event in group}.values(), key=lambda event: event["position"])
        chain = Counter()
        for event in group:
            chain |= Counter(event["chain"] or [])
        positions = [event["position"] for event in group]
        assets = [(event["asset_id"], event["kind"], event["asset"]["metadata"]) for event in latest]
        self.starts.append((name, state, positions, assets, sorted([*chain.elements(), f"acme.mart/{name}"])))
        self.taken |= {(name, position) for position in positions}


def any_trigger(chance, name):
    options = [
        (0.4, {"allOf": chance.sample(IDS, chance.randint(2, 3))}),
        (0.5, {"debounce": chance.choice([*HOURS]), **chance.choice([{}, {"maxWait": chance.choice([*HOURS])}])}),
        (0.2, {"metadataQuery": [{"field": "layer", "value": "gold"}]}),
        (0.2, {"onlyIfChanged": ["rows"]}),
        (0.3, {"maxReentries": 1}),
        (0.1, {"disabled": True}),
    ]
    chosen = {key: value for odds, option in options if chance.random() < odds for key, value in option.items()}
    return on_events(name, ["UPDATED", *chance.sample(KINDS, 2)], **chosen)


class Story:
    """Each public method does one thing, both to the product and to the reference."""

    def __init__(self, site, chance):
        self.site, self.chance, self.model = site, chance, Reference()
        self.triggers = {name: any_trigger(chance, name) for name in TRIGGERS}
        self.dispatchers = [new_dispatcher(site, 1), new_dispatcher(site, 3)]
        self.compared = set()
        self.edit()

    def write(self):
        pick = self.chance.choice
        outputs = [table(pick(IDS), layer=pick(["gold", "raw"]), rows=pick([1, 2])) for _ in range(pick([1, 1, 3]))]
        chain = [f"acme.mart/{pick(TRIGGERS)}" for _ in range(pick([0, 0, 0, 1, 3]))]
        write(self.site, *outputs, chain=chain, quiet=self.chance.random() < 0.1)
        if self.chance.random() < 0.1:
            delete(self.site, outputs[0]["id"])
        for row in self.site.sql("SELECT * FROM assetd.asset_events WHERE position > $1 ORDER BY 1", self.model.head):
            self.model.events.append(row | {"hour": self.model.hour})
            self.model.head = row["position"]

    def wait(self):
        age(self.site, hours=1)
        self.model.hour += 1

    def edit(self):
        name = self.chance.choice(TRIGGERS)
        self.triggers[name] = any_trigger(self.chance, name)
        load_triggers(self.site, *self.triggers.values())
        self.model.load(self.triggers.values())

    def restart(self):
        self.dispatchers[self.chance.randrange(2)] = new_dispatcher(self.site, self.chance.choice([1, 2, 5, 1000]))

    def step(self):
        async def race():
            await asyncio.gather(
                *(one.step() for one in self.chance.sample(self.dispatchers, self.chance.randint(1, 2)))
            )

        turn = self.site.sql.value("SELECT turn FROM assetd.cursor")
        run(race())
        [cursor] = self.site.sql("TABLE assetd.cursor")
        if cursor["turn"] != turn:
            self.model.read(cursor["position"])

    def drain(self):
        drain(self.site, self.chance.choice(self.dispatchers))
        self.model.read(self.model.head)

    def replay(self):
        hours, force = self.chance.choice([0, 2, 1000]), self.chance.random() < 0.2
        if self.model.triggers:
            replay(self.site, since=self.site.db.now() - timedelta(hours=hours + 0.5), force=force)
            self.model.replay(self.model.hour - hours, force)

    def forget(self):
        remove_read_events(self.site)
        self.model.forget()

    def compare(self):
        new = [row for row in starts(self.site) if row["id"] not in self.compared]
        self.compared |= {row["id"] for row in new}
        started = [
            (
                *(row["trigger_id"], row["state"], row["positions"]),
                [(asset["id"], asset["event"], asset["metadata"]) for asset in row["trigger"]["assets"]],
                sorted(row["chain"]),
            )
            for row in new
        ]
        assert sorted(started, key=lambda one: one[0]) == sorted(self.model.starts, key=lambda one: one[0])
        self.model.starts.clear()
        waiting = self.site.sql("SELECT f.* FROM assetd.firings f JOIN assetd.groups g ON g.id = f.execution_id")
        assert {(row["trigger_id"], row["position"]) for row in waiting} == {
            (name, event["position"]) for name, group in self.model.waiting.items() for event in group
        }


@pytest.mark.parametrize("seed", range(8))
def test_no_matching_event_is_stranded_or_counted_twice(site, seed):
    odds = {"write": 10, "step": 12, "wait": 5, "edit": 3, "restart": 2, "drain": 3, "replay": 1, "forget": 0.5}
    chance = random.Random(seed)
    story = Story(site, chance)
    for action in [*chance.choices([*odds], [*odds.values()], k=200), "wait", "wait", "wait", "drain"]:
        print(action, story.triggers if action == "edit" else "")
        getattr(story, action)()
        story.compare()
    assert len(story.compared) > 10
    assert all("allOf" in story.model.triggers[name] for name, group in story.model.waiting.items() if group)


def test_the_index_finds_exactly_the_triggers_that_trying_each_one_finds():
    chance = random.Random(0)
    pick, some = chance.choice, lambda items, most: chance.sample(items, chance.randint(0, most))
    namespaces, types = ["x", "x.y", "x.y.z", "x.yz", "x.", "x..y"], ["T", "U"]
    fields, values = ["k", "k.j", "k.j.i", "j"], [5, "5", 5.5, True, "true", "null", "", [5], {"j": 5}, {"j": {"i": 5}}]

    def condition():
        kind = pick(["EQUAL_TO", "EQUAL_TO", "IN", "IN", "NOT_EQUAL_TO", "NOT_IN", "CONTAINS", "LESS_THAN", "IS_NULL"])
        value = some([*values, None], 4) if kind in ("IN", "NOT_IN") else None if kind == "IS_NULL" else pick(values)
        return {"field": pick(fields), "type": kind, "value": value}

    def trigger():
        filters = [
            pick([("assetId", pick(IDS)), ("allOf", chance.sample(IDS, 2))]),
            ("namespace", pick(namespaces)),
            ("assetType", pick(types)),
            ("metadataQuery", [condition() for _ in range(pick([1, 1, 2]))]),
        ]
        source = on_events("on", some(KINDS, 4), includeChildNamespaces=pick([True, False]), **dict(some(filters, 3)))
        return parse_trigger(source)

    found = 0
    for _ in range(100):
        armed = [LoadedTrigger(f"f{n}", 1, trigger()) for n in range(pick([1, 5, 40]))]
        matcher = Matcher(armed)
        for _ in range(40):
            metadata = {field: pick([*values, None]) for field in some(fields, 4)}
            asset = table(pick(IDS), pick([*namespaces, None]), **metadata) | {"type": pick(types)}
            event = AssetEvent(1, pick(KINDS), LONG_AGO, asset, Cause(LONG_AGO))
            expected = [one for one in armed if one.trigger.matches(event)]
            assert Counter(matcher.matching(event)) == Counter(expected)
            found += len(expected)
    assert found > 1000
