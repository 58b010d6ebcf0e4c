"""Answers "why is this asset not up to date?" by walking upstream to the first cause."""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from typing_extensions import TypedDict

from assetd.model.facts import TODAY, Moment, Need, Wanted, Work
from assetd.model.partitions import Partition
from assetd.model.states import SUCCEEDED, State
from assetd.model.values import some_of
from assetd.storage import assets, executions, firings, flows, groups, links, sources
from assetd.storage.flows import StoredFlow
from assetd.storage.sources import SourceState
from assetd.triggers.holds import may_be_for, watched_hold
from assetd.triggers.inputs import (
    Standing,
    describe_failed_checks,
    describe_failure,
    describe_gap,
    is_there,
    standing,
    to_seconds,
    written_parts,
)
from assetd.triggers.judge import Held, Judge

_MOST_ASSETS = 200
"""How many assets one question looks at."""
_MOST_LINKS = 2000

Reason = Literal["UP_TO_DATE", "HELD", "QUEUED", "RUNNING", "PAUSED", "FAILED", "CHECK_FAILED", "NOT_WRITTEN"]


class StepJson(TypedDict):
    asset: str
    partition: str | None
    flow: str | None
    reason: Reason
    detail: str


class _Subject(NamedTuple):
    """An asset or one of its partitions, as it stands, and what writes it."""

    id: str
    partition: Partition | None
    written: datetime | None
    standing: Standing
    writers: list[str]
    ours: list[StoredFlow]
    inputs: list[str]
    gap: str | None
    sources: list[SourceState]

    def step(self, reason: Reason, detail: str, flow: str | None = None) -> StepJson:
        partition = self.partition.name if self.partition else None
        return StepJson(asset=self.id, partition=partition, flow=flow, reason=reason, detail=detail)


class Inquiry:
    """One question."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._db = judge.db
        self._seen: set[str] = set()
        self._work: list[Work] = []
        self._sources: list[SourceState] = []

    async def steps(self, name: str, key: str | None, zone: tzinfo | None = None) -> list[StepJson]:
        """The answer, with the root cause last. Without a `zone`, a period lies in that of the flow that writes it."""
        self._work = (await self._judge.under_way(Moment(TODAY, self._db.now()))).work
        self._sources = await sources.states(self._db)
        subject = await self._subject(name, key, zone, is_asked_for=True)
        steps = await self._causes(subject)
        if not subject.written and steps[0]["reason"] != "NOT_WRITTEN":
            return [subject.step("NOT_WRITTEN", "not written"), *steps]
        if not steps and subject.written:
            limit = f", as far as the nearest {_MOST_ASSETS} assets upstream show" * (len(self._seen) >= _MOST_ASSETS)
            return [subject.step("UP_TO_DATE", f"up to date{limit}, written at {to_seconds(subject.written)}")]
        return steps

    async def _subject(
        self, name: str, key: str | None, zone: tzinfo | None, *, is_asked_for: bool = False
    ) -> _Subject:
        stored = await assets.find(self._db, name)
        asset_id = stored.asset["id"] if stored else name
        self._seen |= {name, asset_id}
        kept = self._judge.config.retention.events
        near = await links.neighbours(
            self._db, [asset_id], upstream=True, kept=kept, stale_too=False, limit=_MOST_LINKS
        )
        writers = sorted({f"{one.namespace}.{one.flow_id}" for one in near})
        if stored and stored.writes and not stored.writes.partitioned and not is_asked_for:
            key = None  # It is a whole table.
        own = (one.trigger for one in self._judge.matcher.triggers.values() if one.flow in writers)
        zone = zone or next((ZoneInfo(one.timezone) for one in own if one.partition_by), UTC)
        need = Need(asset_id, Partition.of(key, zone) if key else None)
        facts = await self._judge.facts(Wanted(checked={need}))
        at, written = Moment(TODAY, facts.now), None
        if stored and is_there(need, facts, at):
            parts = written_parts(asset_id, need.partition, facts, at) if need.partition else []
            written = max(map(datetime.fromisoformat, [one.updated for one in parts] or [str(stored.asset["updated"])]))
        ours = await flows.find_all(self._db, writers) if writers else []
        inputs = sorted({one.other for one in near if one.other} - {asset_id})
        return _Subject(
            asset_id,
            need.partition,
            written,
            standing(need, facts, at),
            writers,
            ours,
            inputs,
            describe_gap(need, facts, at),
            [one for one in self._sources if one.asset_id in (name, asset_id)],
        )

    async def _causes(self, subject: _Subject) -> list[StepJson]:
        """Why it is not up to date, or nothing if it is. It has a cause at least if it was not written."""
        if step := self._under_way(subject) or _gone_wrong(subject):
            return [step]
        if held := await self._held(subject):
            return await self._through_hold(subject, held)
        if step := await self._ended_badly(subject):
            return [step]
        return await self._through_inputs(subject)

    def _under_way(self, subject: _Subject) -> StepJson | None:
        paused = {flow.key for flow in subject.ours if flow.paused}
        for work in sorted(self._work, key=lambda one: one.state != "RUNNING"):
            is_writer = work.flow in subject.writers or subject.id in work.outputs
            if not is_writer or not may_be_for(work, subject.partition) or work.state in ("HELD", "ENDED"):
                continue
            if work.state == "RUNNING":
                return subject.step(
                    "RUNNING", f"{work.flow} is running" + ("" if work.job else f": {work.key}"), work.flow
                )
            if work.flow in paused:
                return subject.step("PAUSED", f"{work.flow} is paused, and {work.key} is queued", work.flow)
            return subject.step("QUEUED", f"{work.flow} is queued: {work.key}", work.flow)
        return None

    async def _held(self, subject: _Subject) -> Held | None:
        for loaded in (one for one in self._judge.matcher.triggers.values() if one.flow in subject.writers):
            trigger = loaded.trigger
            if subject.partition:
                names = trigger.partitions_of_key(subject.partition.name)
                found = await groups.of_partitions(self._db, loaded.flow, trigger.id, names)
            else:
                found = await groups.page(self._db, loaded.flow, trigger.id, limit=1)
            for held in await self._judge.today(found[:1]):
                return held
        return None

    async def _through_hold(self, subject: _Subject, held: Held) -> list[StepJson]:
        loaded, group, holds = held
        partition = loaded.trigger.partition(group.key.partition)
        which = loaded.flow + (f", for {partition.name}," if partition and not subject.partition else "")
        if not holds:
            return [subject.step("QUEUED", f"{which} starts as soon as a daemon reads its events", loaded.flow)]
        hold = watched_hold(holds)
        key = partition.name if partition else subject.partition.name if subject.partition else None
        further: list[StepJson] = []
        for name in (name for name in hold.assets if not further and self._may_follow(name)):
            behind = await self._subject(
                name, None if name in loaded.trigger.unpartitioned else key, partition and partition.zone
            )
            further = await self._causes(behind)
            if hold.kind == "INPUT" and behind.written and not further:
                declined = await self._declined(subject, [behind.id])
                if partition and loaded.trigger.has_when:
                    declined = declined or f"written, but no write has passed `when` of {loaded.key}"
                further = [behind.step("NOT_WRITTEN", declined or f"not written since {to_seconds(behind.written)}")]
        if hold.kind == "INPUT":
            detail = f"{which} {hold.detail}"
        elif further:
            detail = f"{which} is held by {'the checks of ' * (hold.kind == 'CHECKS')}{some_of(hold.assets)}"
        else:
            detail = f"{which} is held: {hold.detail}"
        return [subject.step("HELD", detail, loaded.flow), *further]

    async def _ended_badly(self, subject: _Subject) -> StepJson | None:
        """The last execution of one of its flows, if that did not succeed. After a write, only a failure counts."""
        keys, written = [subject.partition.name] if subject.partition else [], subject.written
        for flow in subject.ours:
            newest = executions.newest(self._db, flows=[flow.key], state=None, before=TODAY, partitions=keys)
            last = await anext(newest, None)
            if not (last and last.ended) or last.state in SUCCEEDED:
                continue
            if not written or (last.state is State.FAILED and last.ended > written):
                ended = f"the last execution of {flow.key}, {last.id}, ended {last.state} at {to_seconds(last.ended)}"
                return subject.step("FAILED", ended + (f": {last.error:.300}" if last.error else ""), flow.key)
        return None

    async def _through_inputs(self, subject: _Subject) -> list[StepJson]:
        since = f"not written since {to_seconds(subject.written)}" if subject.written else "not written"
        key, zone = subject.partition or (None, None)
        newer = None
        for name in (name for name in subject.inputs if self._may_follow(name)):
            behind = await self._subject(name, key, zone)
            further = await self._causes(behind)
            # An input that is only ever read, such as a source that reports nothing, is no cause.
            is_silent = not (behind.written or behind.writers) and further[-1]["reason"] == "NOT_WRITTEN"
            if further and not (is_silent and (subject.written or not subject.ours)):
                own = f"written at {to_seconds(subject.written)}, but an input is behind" if subject.written else since
                return [subject.step("NOT_WRITTEN", own), *further]
            if behind.written and subject.written and behind.written > subject.written:
                newer = f"{since}, and its input {name} was at {to_seconds(behind.written)}"
        if subject.written and not newer:
            return []
        for flow in (one for one in subject.ours if one.paused):
            return [subject.step("PAUSED", f"{flow.key} is paused", flow.key)]
        if declined := await self._declined(subject, subject.inputs):
            return [subject.step("NOT_WRITTEN", f"{since}: {declined}", subject.writers[0])]
        idle = f"{some_of(subject.writers)} has not run for it" if subject.writers else "no job is known to write it"
        if subject.sources:
            idle = f"no poll of {some_of([one.url for one in subject.sources])} has found anything new for it"
        return [
            subject.step("NOT_WRITTEN", newer or subject.gap or f"{since}: {idle}", next(iter(subject.writers), None))
        ]

    async def _declined(self, subject: _Subject, inputs: Sequence[str]) -> str | None:
        """Says so if the last event of these inputs that matched a writer's trigger was passed over for its `when`."""
        triggers = self._judge.matcher.triggers.values()
        if not (own := [one.trigger for one in triggers if one.flow in subject.writers and one.trigger.has_when]):
            return None
        names = subject.partition and [name for one in own for name in one.partitions_of_key(subject.partition.name)]
        if not (last := await firings.last_passed_over(self._db, subject.writers, inputs, names)):
            return None
        return f"`when` of {last.flow}/{last.trigger_id} was false for {last.asset_id} at {to_seconds(last.time)}"

    def _may_follow(self, name: str) -> bool:
        return name not in self._seen and len(self._seen) < _MOST_ASSETS


def _gone_wrong(subject: _Subject) -> StepJson | None:
    if failure := subject.standing.failure:
        return subject.step("FAILED", describe_failure(failure), failure.run.flow)
    if failed := subject.standing.failed_checks:
        return subject.step("CHECK_FAILED", describe_failed_checks(failed), failed[0].run.flow)
    for source in subject.sources:
        if source.error and not (subject.partition and subject.written):
            return subject.step("FAILED", f"its source {source.url} has an error: {source.error}")
    return None
