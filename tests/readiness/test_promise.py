"""The promise, over random graphs, writes, checks, failures, runs, edits and restarts.

No event is stranded or counted twice, no partition overlaps itself, no execution starts on data that is not ready, and
no group waits for nothing. The reference keeps the state of the data in dictionaries, and has no positions or signals.
"""

import asyncio
import os
from collections import Counter
from itertools import count

from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from assetd.app import readiness
from assetd.service.retention import Retention
from support.api import event
from support.intake import RULES
from support.lineage import apply, store_flows
from support.postgres import run
from support.readiness import check, part, tagged, writing
from support.site import on_events, report
from support.triggers import age, drain, new_dispatcher

SOURCES, FLOWS, DAYS = ["a", "b"], ["f", "g", "h"], ["2026-03-01", "2026-03-02"]
"""Each flow writes the asset of its own name, and reads sources and the flows before it."""


@st.composite
def triggers(draw, flow):
    inputs = draw(st.lists(st.sampled_from(SOURCES + FLOWS[: FLOWS.index(flow)]), min_size=1, max_size=3, unique=True))
    options = {
        "partitionBy": ["DAY"],
        "checks": ["NOT_FAILED", "PASSED"],
        "waitForUpstream": [True],
        "debounce": ["PT30M"],
    }
    chosen = {name: value for name, values in options.items() if (value := draw(st.sampled_from([None, *values])))}
    return {draw(st.sampled_from(["allOf", "anyOf"])): inputs} | chosen


sources, days, flows = st.sampled_from(SOURCES), st.sampled_from([*DAYS, *DAYS, None]), st.sampled_from(FLOWS)
assets, results = st.sampled_from(SOURCES + FLOWS), st.sampled_from([True, True, None, False])
writes = st.tuples(st.just("write"), sources, days, results)
ends = st.tuples(st.just("end_execution"), st.integers(0, 5), st.sampled_from([True, True, False]), results)
STEPS = [
    *(writes, writes, ends, ends),
    st.tuples(st.just("write_in_a_run"), sources, days),
    st.tuples(st.just("end_run")),
    st.tuples(st.just("check"), assets, days, st.booleans()),
    st.tuples(st.just("pass_checks"), assets),
    st.tuples(st.just("fail"), sources, days),
    flows.flatmap(lambda flow: st.tuples(st.just("edit"), st.just(flow), triggers(flow))),
    st.tuples(st.just("restart"), st.sampled_from([1, 2, 1000])),
    st.tuples(st.sampled_from(["race", "wait", "sweep", "drop"])),
]


class Data:
    """What has been written, checked and failed. A partition of None is the whole table."""

    def __init__(self):
        self.clock = count(1)
        self.written = {}
        self.results = {}
        self.failures = {}
        self.writers = {}
        self.open_run = None

    def write(self, asset, day, run=None):
        self.written[asset, day] = next(self.clock)
        self.writers[asset, day] = self.writers[asset, "latest"] = run
        for standing in (self.results, self.failures):
            standing.pop((asset, day), None)
        self.failures.pop((asset, None), None)

    def check(self, asset, day, passed):
        if not day:
            self.results = {key: one for key, one in self.results.items() if key[0] != asset}
        self.results[asset, day] = next(self.clock), passed

    def fail(self, asset, day):
        self.failures[asset, day] = next(self.clock)

    def has_failed(self, asset, day):
        if day:
            return (asset, day) in self.failures or (
                (asset, None) in self.failures and (asset, day) not in self.written
            )
        return any(name == asset and time > self._last_write(asset) for (name, _), time in self.failures.items())

    def _last_write(self, asset):
        return max(self.written.get((asset, day), 0) for day in (*DAYS, None))

    def has_passed(self, asset, day, required):
        if day:
            whole = [one for one in [self.results.get((asset, None))] if one and one[0] > self.written[asset, day]]
            results = sorted([*filter(None, [self.results.get((asset, day))]), *whole])[-1:]
            has_result = bool(results)
        else:
            results = [one for (name, _), one in self.results.items() if name == asset]
            results = [one for one in results if one[0] > self.written.get((asset, None), 0)]
            has_result = any(time > self._last_write(asset) for time, _ in results)
        writers = [self.writers.get((asset, key)) for key in ((day, None) if day else ["latest"])]
        is_going = self.open_run and self.open_run in writers
        is_sound = all(passed for _, passed in results) and not self.has_failed(asset, day)
        return is_sound and not is_going and (has_result or required == "NOT_FAILED")

    def is_ready(self, trigger, day, seen):
        """Whether the inputs let a group start that has events of the assets `seen`."""
        inputs = trigger.get("allOf", seen)
        if not all((name, day) in self.written if day else name in seen for name in inputs):
            return False
        return "checks" not in trigger or all(self.has_passed(name, day, trigger["checks"]) for name in inputs)


class Story:
    """Each public method does one thing to the product and to the reference."""

    def __init__(self, site, first_triggers):
        site.configure(openlineage=RULES, retention={"events": "forever"})
        self.site, self.data, self.triggers = site, Data(), dict(zip(FLOWS, first_triggers, strict=True))
        self.owed = {flow: Counter() for flow in FLOWS}
        """How many events of each asset and day the flow has to account for."""
        self.unread, self.judged, self.runs, self.seen = [], set(), count(), Counter()
        self.dispatchers = [new_dispatcher(site, 2), new_dispatcher(site)]
        self._deploy()

    def _deploy(self):
        for flow, trigger in self.triggers.items():
            self.site.flow(flow, writing(flow), triggers=[on_events(**trigger)])
        store_flows(self.site)

    def _wrote(self, asset, day, run=None):
        self.data.write(asset, day, run)
        for flow, trigger in self.triggers.items():
            if asset in trigger.get("allOf", trigger.get("anyOf")) and (day or "partitionBy" not in trigger):
                self.owed[flow][asset, day] += 1

    def write(self, asset, day, passed):
        checks = [] if passed is None else [check(asset, passed, partition=day)]
        apply(self.site, report(part(asset, day), flowId=f"writes_{asset}", checks=checks))
        self._wrote(asset, day)
        if checks:
            self.data.check(asset, day, passed)

    def write_in_a_run(self, asset, day):
        if not self.data.open_run:
            self.data.open_run = f"root{next(self.runs)}"
            apply(self.site, event("START", self.data.open_run, job="app"))
        done = event("COMPLETE", f"child{next(self.runs)}", job="app.step", outputs=[asset], parent=self.data.open_run)
        apply(self.site, tagged(done, day) if day else done)
        self._wrote(asset, day, self.data.open_run)

    def end_run(self):
        if self.data.open_run:
            apply(self.site, event("COMPLETE", self.data.open_run, at=9, job="app"))
            self.data.open_run = None

    def check(self, asset, day, passed):
        apply(self.site, report(checks=[check(asset, passed, partition=day)], flowId="audit"))
        self.data.check(asset, day, passed)

    def pass_checks(self, asset):
        self.settle()
        self.check(asset, None, True)

    def fail(self, asset, day):
        apply(self.site, report(part(asset, day), flowId=f"writes_{asset}", state="FAILED"))
        self.data.fail(asset, day)

    def end_execution(self, index, succeeds, passed):
        if unfinished := [row for row in self.site.executions() if not row["ended"]]:
            row = unfinished[index % len(unfinished)]
            asset = row["flow"].removeprefix("acme.")
            self.write(asset, row["partition"], passed) if succeeds else self.fail(asset, row["partition"])
            ending = "UPDATE assetd.executions SET state = $2, ended = now() WHERE id = $1"
            self.site.sql(ending, row["id"], "SUCCESS" if succeeds else "FAILED")

    def edit(self, flow, trigger):
        self.settle()
        self.triggers[flow] = trigger
        self._deploy()

    def restart(self, batch):
        self.dispatchers = [self.dispatchers[1], new_dispatcher(self.site, batch)]

    def race(self):
        async def both():
            await asyncio.gather(*(one.step() for one in self.dispatchers))

        run(both())

    def wait(self):
        age(self.site, hours=1)

    def sweep(self):
        run(Retention(self.site.runtime).sweep())

    def drop(self):
        for group in self.site.call(readiness.waiting)[:1]:
            self.site.call(readiness.drop, group["id"])

    def _events(self, id):
        query = """
            SELECT asset_id, details -> 'partitions' ->> 0 AS day, e.run -> 6 AS within
            FROM assetd.firings JOIN assetd.asset_events e USING (position) WHERE execution_id = $1
        """
        return self.site.sql(query, id)

    def check_starts(self):
        """Each new execution has started on data that is ready today, and is alone in its partition."""
        rows = self.site.executions()
        for row in (row for row in rows if row["id"] not in self.judged and row["state"] == "QUEUED"):
            trigger, events = self.triggers[row["flow"].removeprefix("acme.")], self._events(row["id"])
            assert self.data.is_ready(trigger, row["partition"], {one["asset_id"] for one in events}), row
            assert not row["partition"] or {one["day"] for one in events} == {row["partition"]}
            assert not (trigger.keys() & {"waitForUpstream", "checks"} and self._is_in_open_run(events)), row
            self.seen["started"] += 1
        self.judged = {row["id"] for row in rows}
        unfinished = Counter((row["flow"], row["partition"]) for row in rows if row["partition"] and not row["ended"])
        assert set(unfinished.values()) <= {1}

    def _is_in_open_run(self, events):
        open_keys = {row["key"] for row in self.site.sql("SELECT key FROM assetd.started_runs WHERE closed IS NULL")}
        return any(open_keys & set(one["within"] or ()) for one in events)

    def settle(self):
        """Lets the triggers read all. Then each event is in one place, and each group has a reason to wait."""
        drain(self.site, self.dispatchers[0])
        self.check_starts()
        groups, rows = self.site.call(readiness.waiting), self.site.executions()
        for flow in FLOWS:
            ids = [one["id"] for one in groups if one["flowId"] == flow]
            ids += [row["id"] for row in rows if row["flow"] == f"acme.{flow}"]
            assert Counter((one["asset_id"], one["day"]) for id in ids for one in self._events(id)) == self.owed[flow]
        for group in groups:
            kinds = {hold["kind"] for hold in group["holds"]}
            self.seen.update(kinds)
            assert kinds and kinds <= self._reasons_to_wait(group, groups, rows), group

    def _reasons_to_wait(self, group, groups, rows):
        flow, day, events = group["flowId"], group["partition"], self._events(group["id"])
        trigger, above = self.triggers[flow], self._above(flow)
        waits_for_upstream = "waitForUpstream" in trigger
        is_ready = self.data.is_ready(trigger, day, {one["asset_id"] for one in events})
        has_failed_above = waits_for_upstream and any(self.data.has_failed(name, day) for name in above)
        working = [row["flow"].removeprefix("acme.") for row in rows if not row["ended"]] + [
            one["flowId"] for one in groups
        ]
        reasons = {
            "INPUT": not is_ready,
            "CHECKS": "checks" in trigger and (not is_ready or has_failed_above or self._is_in_open_run(events)),
            "DEBOUNCE": "debounce" in trigger,
            "UPSTREAM": waits_for_upstream and (self.data.open_run or above & set(working)),
            "RUNNING": any(
                (row["flow"], row["partition"], row["ended"]) == (f"acme.{flow}", day, None) for row in rows
            ),
        }
        return {kind for kind, holds in reasons.items() if holds}

    def _above(self, flow):
        inputs = set(self.triggers[flow].get("allOf", self.triggers[flow].get("anyOf")))
        return inputs.union(*(self._above(name) for name in inputs if name in FLOWS))

    def mend_everything(self):
        """With all data written and right, and all work done, only an `allOf` that lacks an event may still wait."""
        self.end_run()
        for asset in SOURCES + FLOWS:
            for day in (None, *DAYS):
                self.write(asset, day, True)
        for _ in range(100):
            self.wait()
            self.settle()
            if not (unfinished := sum(not row["ended"] for row in self.site.executions())):
                break
            for _ in range(unfinished):
                self.end_execution(0, True, True)
        for asset in FLOWS:
            self.check(asset, None, True)
        self.wait()
        self.settle()
        stuck = [
            one
            for one in self.site.call(readiness.waiting)
            if one["partition"] or "allOf" not in self.triggers[one["flowId"]]
        ]
        assert [one for one in stuck if any(hold["kind"] in ("INPUT", "DEBOUNCE") for hold in one["holds"])] == []


def test_no_event_is_stranded_or_counted_twice_no_partition_overlaps_and_no_group_waits_for_nothing(new_site):
    seen = Counter()

    @settings(
        max_examples=int(os.environ.get("ASSETD_TEST_STORIES", 20)),
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.tuples(*map(triggers, FLOWS)),
        st.lists(st.tuples(st.sampled_from(STEPS).flatmap(lambda step: step), st.booleans()), min_size=30, max_size=40),
    )
    def tell(first_triggers, steps):
        site = new_site()
        try:
            story = Story(site, first_triggers)
            for (name, *arguments), is_read in steps:
                note(f"{name} {arguments} {is_read}")
                getattr(story, name)(*arguments)
                story.settle() if is_read else story.check_starts()
            story.mend_everything()
            seen.update(story.seen)
        finally:
            site.close()

    tell()
    assert all(seen[kind] for kind in ("started", "INPUT", "CHECKS", "DEBOUNCE", "UPSTREAM", "RUNNING")), seen
