"""What is known of one runId, as it is stored between its events. Its size is bounded, however long the run goes on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson
from pydantic import BaseModel, Field

from assetd.model.schemas import Layout
from assetd.model.values import Json
from assetd.openlineage.attempts import Attempt, Transition, split
from assetd.openlineage.events import MOST_DATASETS, Event
from assetd.openlineage.readiness import partitions_of
from assetd.openlineage.streams import Stream

_MOST_TRANSITIONS = 60
_MOST_PARENTS = 20

Spans = dict[str, tuple[datetime, datetime]]


@dataclass
class AttemptDatasets:
    """The datasets that the events of one attempt have named."""

    attempt: Attempt
    started: datetime
    inputs: dict[str, Json]
    outputs: dict[str, Json]
    dropped: set[str]
    ephemeral: set[str]
    traits: set[str]
    layouts: dict[str, Layout]
    run: "Run"

    def partitions(self, spelled: str) -> list[str]:
        entry = self.outputs.get(spelled) or self.inputs.get(spelled) or {}
        return partitions_of(entry, self.run.partition, self.run.nominal)

    def deleted(self) -> set[str]:
        """The ids of the assets that the attempt deletes, by a facet or by SQL that drops or renames."""
        if "drops" in self.traits:
            return self.dropped | set(self.outputs)
        if "renames" in self.traits and self.outputs:
            return self.dropped | (self.inputs.keys() - self.outputs.keys())
        return set(self.dropped)

    def written(self) -> set[str]:
        """The ids of the assets that the attempt writes. A test writes none."""
        return set() if "test" in self.traits else self.outputs.keys() - self.ephemeral - self.deleted()


class About(BaseModel):
    """What `assetd job` shows of a run, beside its times and its datasets."""

    run_id: str
    namespace: str
    job: str
    flow_id: str | None = None
    """What its lineage events have as `flowId`: the job's name, or its parent's if it begins with that."""
    parent_id: str | None = None
    parent_job: str | None = None
    parent_namespace: str | None = None
    error: str | None = None


class Run(BaseModel):
    """All that a run's events have said so far. It is stored as JSON, so the names of its fields must not change."""

    inputs: dict[str, Json] = Field(default_factory=dict)
    outputs: dict[str, Json] = Field(default_factory=dict)
    """The entries by asset id. An entry is emptied once only its id is needed."""
    dropped: set[str] = Field(default_factory=set)
    ephemeral: set[str] = Field(default_factory=set)
    traits: set[str] = Field(default_factory=set)
    named: dict[str, Spans] = Field(default_factory=dict)
    """When each input, output and dropped asset was first and last named. That shows which attempts it is part of."""
    marks: list[Transition] = Field(default_factory=list)
    """The run's transitions, oldest first."""
    stream: Stream | None = None
    started: datetime
    ended: datetime | None = None
    state: str | None = None
    """`ended` and `state` are those of the last attempt."""
    last_streamed: datetime | None = None
    forgotten: datetime | None = None
    """The latest time of anything that was forgotten to bound the size. An event that old counts as a duplicate."""
    layouts: dict[str, Layout] = Field(default_factory=dict)
    """The columns of the outputs, until the attempt has ended."""
    about: About | None = None
    withheld: bool = False
    """Something of it was refused for lack of access, so its further events are not relayed."""
    relayed: bool = False
    """All of its events so far were kept for relaying, so that they can stand in for its summary."""
    parents: list[str] = Field(default_factory=list)
    """The keys of the runs above it, the root's last."""
    opened: datetime | None = None
    """While it is open: when the START of its first open parent arrived, or else its own."""
    partition: str | None = None
    nominal: datetime | None = None

    @classmethod
    def load(cls, stored: Any, now: datetime) -> "Run":
        """Reads a stored run, and fills in the fields that the first release did not store."""
        run = cls.model_validate(stored)
        if not run.named:
            span = (run.started, max(run.started, run.ended or run.started))
            run.named = {side: dict.fromkeys(getattr(run, side), span) for side in ("inputs", "outputs", "dropped")}
        if run.ended and not run.marks and (end := run.add_transition(run.ended, run.state)):
            end.reported = True
        if (last := run.last_streamed) and not run.stream:
            seen = (run.started if last <= now else last, last)
            run.stream = Stream(seen=[seen], written=dict.fromkeys(run.outputs, last))
        return run

    def describe(self, event: Event, parent: "Run | None") -> None:
        assert event.job and event.run_id
        self.about = self.about or About(run_id=event.run_id, namespace=event.namespace, job=event.job[1])
        if event.state or not self.about.flow_id:
            self.about.flow_id = event.flow_id
        if event.parent and not self.about.parent_id:
            self.about.parent_id, self.about.parent_job = event.parent_run_id, event.parent_job
            self.about.parent_namespace = event.parent_namespace
        if event.parent:
            above = (parent.parents if parent else []) or ([event.root.hex] if event.root else [])
            self.parents = list(dict.fromkeys([event.parent.hex, *above[-_MOST_PARENTS:]]))
        self.partition = event.partition or self.partition or (parent.partition if parent else None)
        self.nominal = event.nominal or self.nominal

    def add_transition(self, time: datetime, state: str | None = None, error: str | None = None) -> Transition | None:
        """Adds a START or an end, and returns it. Returns None for a duplicate."""
        if any((transition.time, transition.state) == (time, state) for transition in self.marks):
            return None
        if state and not self.marks and self.started < time:  # An earlier event stands in for the START.
            self.marks = [Transition(time=self.started)]
        new = Transition(time=time, state=state, error=error)
        self.marks = sorted([*self.marks, new], key=lambda transition: transition.time)
        return new

    def datasets_of(self, attempt: Attempt) -> AttemptDatasets:
        def named(side: str) -> list[str]:
            return [asset_id for asset_id, span in self.named.get(side, {}).items() if attempt.overlaps(*span)]

        return AttemptDatasets(
            attempt,
            attempt.since or self.started,
            {asset_id: self.inputs[asset_id] for asset_id in named("inputs")},
            {asset_id: self.outputs[asset_id] for asset_id in named("outputs")},
            set(named("dropped")),
            set(self.ephemeral),
            set(self.traits),
            self.layouts,
            self,
        )

    def learns_from(self, event: Event) -> bool:
        """Whether the event has a new trait, or names a dataset that is not known to have been named at its time."""
        sides = (("inputs", event.inputs), ("outputs", event.outputs), ("dropped", event.dropped))
        spans = (self.named.get(side, {}).get(asset_id) for side, asset_ids in sides for asset_id in asset_ids)
        is_known = all(span and span[0] <= event.time <= span[1] for span in spans)
        return not (is_known and event.traits <= self.traits and event.ephemeral <= self.ephemeral)

    def add_datasets(self, event: Event, most_bytes: int) -> Counter[str]:
        """Adds the event's datasets, and counts the inputs and the outputs that did not fit."""
        left_out = Counter({side: self._add_entries(side, event, most_bytes) for side in ("inputs", "outputs")})
        for asset_id in event.dropped:
            is_old_name = asset_id not in event.outputs and len(self.dropped) < len(self.outputs) + MOST_DATASETS
            if is_old_name or asset_id in self.outputs:
                self.dropped.add(asset_id)
                self._extend_span("dropped", asset_id, event.time)
        self.ephemeral.update(one for one in event.ephemeral if one in self.inputs or one in self.outputs)
        for asset_id, (columns, sources) in event.layouts.items():
            earlier = self.layouts.get(asset_id) or Layout({}, {})
            self.layouts[asset_id] = Layout(columns or earlier.columns, sources or earlier.sources)
        self.traits |= event.traits
        self.started = min(self.started, event.time)
        return left_out

    def compact(self, most_bytes: int) -> None:
        """Updates `state` and `ended` after an event, and forgets what is no longer needed."""
        while len(self.marks) > _MOST_TRANSITIONS:
            oldest = self.marks.pop(0)
            self._forget_until(oldest.time)
            # Another end of the same attempt takes the place of the reported one, so that it is not reported too.
            if oldest.reported and self.marks[0].state:
                self.marks[0].reported, self.marks[0].state = True, oldest.state
        attempts = split(self.marks)
        end = attempts[-1].end
        self.state, self.ended = (end.state, end.time) if end else (None, None)
        if self.about:
            self.about.error = end.error if end else None
        if end or (self.layouts and _size({id: [*layout] for id, layout in self.layouts.items()}) > most_bytes):
            self.layouts = {}
        if end and len(attempts) == 1 and len(self.marks) == 1 + bool(attempts[0].start):
            self.outputs |= {one: {} for one, (_, last) in self.named.get("outputs", {}).items() if last <= end.time}

    def _add_entries(self, side: str, event: Event, most_bytes: int) -> int:
        """Adds the event's "inputs" or "outputs", forgetting old ones if need be. Returns how many did not fit."""
        kept: dict[str, Json] = getattr(self, side)
        entries: dict[str, Json] = getattr(event, side)
        bytes_left = most_bytes - _size(kept) if entries else 0
        forgettable, left_out = self._forgettable(side, event), 0
        for asset_id, entry in entries.items():
            is_new, earlier = asset_id not in kept, kept.get(asset_id) or {}
            both = merged(earlier, entry)
            if "partition" in earlier and "partition" in entry and self._is_one_batch(event):
                both = both | {"partition": list(dict.fromkeys([*earlier["partition"], *entry["partition"]]))}
            growth = _size(both) - _size(earlier)
            while (growth > bytes_left or (is_new and len(kept) >= MOST_DATASETS)) and (old := next(forgettable, None)):
                bytes_left += self._forget(side, old)
            is_full = growth > max(bytes_left, 0) or (is_new and side == "inputs" and len(kept) >= MOST_DATASETS)
            if is_full and not earlier:
                left_out += 1
                continue
            if not is_full:
                kept[asset_id] = both
                bytes_left -= growth
            self._extend_span(side, asset_id, event.time)
        return left_out

    def _is_one_batch(self, event: Event) -> bool:
        """Whether all that its events name is written at once. Then their partitions add up."""
        return "streaming" not in self.traits | event.traits and len(split(self.marks)) == 1

    def _extend_span(self, side: str, asset_id: str, time: datetime) -> None:
        spans = self.named.setdefault(side, {})
        first, last = spans.get(asset_id, (time, time))
        spans[asset_id] = (min(first, time), max(last, time))

    def _forgettable(self, side: str, event: Event) -> Iterator[str]:
        """The datasets that an earlier attempt or a RUNNING has reported and the event does not name, oldest first."""
        times = [time for time in (split(self.marks)[-1].since, self.last_streamed) if time]
        if times:
            before, current = min(max(times), event.time), getattr(event, side)
            spans = self.named.get(side, {})
            old = [(last, one) for one, (_, last) in spans.items() if last < before and one not in current]
            yield from (asset_id for _, asset_id in sorted(old))

    def _forget(self, side: str, asset_id: str) -> int:
        """Removes a dataset, and returns the bytes that this frees."""
        self._forget_until(self.named[side].pop(asset_id)[1])
        if side == "outputs":
            self.dropped.discard(asset_id)
            self.named.get("dropped", {}).pop(asset_id, None)
            if self.stream:
                self.stream.written.pop(asset_id, None)
        size = _size(getattr(self, side).pop(asset_id))
        if asset_id not in self.inputs and asset_id not in self.outputs:
            self.ephemeral.discard(asset_id)
        return size

    def _forget_until(self, time: datetime) -> None:
        self.forgotten = max(self.forgotten or time, time)


def merged(earlier: Json | None, entry: Json) -> Json:
    """The entry that two events give for one dataset. Where they differ, the later one wins."""
    if not earlier or earlier == entry:
        return entry
    given = {name: value for name, value in entry.items() if value is not None}
    if "names" in earlier and "names" in entry:
        given["names"] = [*entry["names"], *(name for name in earlier["names"] if name not in entry["names"])][:100]
    return earlier | given | {"metadata": earlier["metadata"] | entry["metadata"]}


def _size(value: Json) -> int:
    return len(orjson.dumps(value))
