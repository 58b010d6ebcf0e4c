"""Answers "why is this asset not up to date?" by walking upstream to the first cause.

The walk is the same for every actor, so that none is told that all is well when it is not. Only the telling differs: a
step leaves out the names that the actor may not see, and the answer ends there.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from assetd.config.settings import Config
from assetd.flows.store import FlowStore
from assetd.model.actors import Actor
from assetd.model.facts import TODAY, Moment, Need, Result, Wanted, Work
from assetd.model.partitions import Partition
from assetd.model.runs import TaskRunRef
from assetd.model.states import SUCCEEDED, State
from assetd.model.values import some_of
from assetd.model.withheld import told, told_run
from assetd.storage import assets, executions, firings, flows, groups, links, results, sources, troubles, work
from assetd.storage.database import Database
from assetd.storage.flows import StoredFlow
from assetd.storage.sources import SourceState
from assetd.triggers.holds import may_be_for, watched_hold
from assetd.triggers.inputs import (
    describe_failed_checks,
    describe_failure,
    describe_gap,
    is_there,
    standing,
    to_seconds,
    written_parts,
)
from assetd.triggers.judge import Held, Judge
from assetd.triggers.lateness import Watchers
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import USE_REPLAY
from assetd.triggers.steps import Reason, StepJson, Subject, as_far_as_seen, plain_step
from assetd.triggers.stored import load_event_triggers
from assetd.triggers.waiting import naming_only

_MOST_ASSETS = 200
"""How many assets one question looks at."""
_MOST_LINKS = 2000
_MOST_FAILED_PARTITIONS = 20


class Inquiry:
    """One question. It loads only the triggers and the work of the flows that it meets."""

    def __init__(self, db: Database, config: Config, flows: FlowStore, actor: Actor) -> None:
        self._db = db
        self._config = config
        self._actor = actor
        self._judge = Judge(db, config, flows)
        self._watchers = Watchers(self._judge)
        self._seen: set[str] = set()
        self._ours: dict[tuple[str, ...], list[StoredFlow]] = {(): []}
        self._triggers: dict[str, list[LoadedTrigger]] = {}
        self._outside: list[Work] = []
        self._sources: list[SourceState] = []
        self._asks_for_whole = False

    async def steps(self, name: str, key: str | None, zone: tzinfo | None = None) -> list[StepJson]:
        """The answer, with the root cause last. Without a `zone`, a period lies in that of the flow that writes it."""
        self._seen.clear()
        self._outside = await work.outside(self._db, self._config.openlineage.run_timeout)
        self._sources = await sources.states(self._db)
        subject = await self._subject(name, key, zone, is_asked_for=True)
        if not subject.is_seen:
            return [plain_step(name, key, "HIDDEN", "it lies in a namespace that this token may not see")]
        steps = as_far_as_seen(await self._causes(subject))
        if not subject.written and steps[0]["reason"] != "NOT_WRITTEN":
            return [subject.step("NOT_WRITTEN", "not written"), *steps]
        if not steps and subject.written:
            limit = f", as far as the nearest {_MOST_ASSETS} assets upstream show" * (len(self._seen) >= _MOST_ASSETS)
            return [subject.step("UP_TO_DATE", f"up to date{limit}, written at {to_seconds(subject.written)}")]
        return steps

    async def of_whole_asset(self, name: str) -> list[StepJson]:
        """Like `steps`, but neither it nor any asset upstream may be late, or have a partition that went wrong."""
        self._asks_for_whole = True
        return await self.steps(name, None)

    async def _subject(
        self, name: str, key: str | None, zone: tzinfo | None, *, is_asked_for: bool = False, is_named: bool = True
    ) -> Subject:
        """`is_named` is false if only a flow that the actor may not see leads to the asset."""
        stored, sees = await assets.find(self._db, name), self._actor.sees
        asset_id = stored.asset["id"] if stored else name
        self._seen |= {name, asset_id}
        kept = self._config.retention.events
        near = await links.neighbours(
            self._db, [asset_id], upstream=True, kept=kept, stale_too=False, limit=_MOST_LINKS
        )
        writers = dict(sorted((f"{one.namespace}.{one.flow_id}", one.namespace) for one in near))
        ours = await self._flows_among(tuple(writers))
        triggers = await self._triggers_of([one.key for one in ours])
        if stored and stored.writes and not stored.writes.partitioned and not is_asked_for:
            key = None  # It is a whole table.
        zone = zone or next((ZoneInfo(one.trigger.timezone) for one in triggers if one.trigger.partition_by), UTC)
        need = Need(asset_id, Partition.of(key, zone) if key else None)
        facts = await self._judge.facts(Wanted(checked={need}))
        at, written = Moment(TODAY, facts.now), None
        if stored and is_there(need, facts, at):
            parts = written_parts(asset_id, need.partition, facts, at) if need.partition else []
            written = max(map(datetime.fromisoformat, [one.updated for one in parts] or [str(stored.asset["updated"])]))
        return Subject(
            id=asset_id,
            partition=need.partition,
            written=written,
            standing=standing(need, facts, at),
            writers=writers,
            ours=ours,
            triggers=triggers,
            inputs=sorted({one.other for one in near if one.other} - {asset_id}),
            named_inputs={one.other for one in near if one.other and sees(one.namespace)},
            gap=describe_gap(need, facts, at),
            sources=[one for one in self._sources if one.asset_id in (name, asset_id)],
            is_seen=is_named and bool(await self._visible([name])),
        )

    async def _flows_among(self, keys: tuple[str, ...]) -> list[StoredFlow]:
        if keys not in self._ours:
            self._ours[keys] = await flows.find_all(self._db, keys)
        return self._ours[keys]

    async def _triggers_of(self, keys: Sequence[str]) -> list[LoadedTrigger]:
        if new := [key for key in keys if key not in self._triggers]:
            loaded, _ = await load_event_triggers(self._db, new)
            self._triggers |= {key: [one for one in loaded if one.flow == key] for key in new}
        return [one for key in keys for one in self._triggers[key]]

    async def _visible(self, names: Sequence[str]) -> set[str]:
        """Those of these assets that the actor may see."""
        if self._actor.scope is None:
            return set(names)
        found = await assets.mentioned(self._db, names)
        return {name for name, one in found.items() if self._actor.sees(one.namespace)}

    async def _causes(self, subject: Subject) -> list[StepJson]:
        """Why it is not up to date, or nothing if it is. It has a cause at least if it was not written."""
        if step := await self._under_way(subject) or await self._gone_wrong(subject):
            return [step]
        is_whole = self._asks_for_whole and not subject.partition
        if is_whole and (steps := await self._through_partitions(subject)):
            return steps
        if held := await self._held(subject):
            return await self._through_hold(subject, held)
        if step := await self._ended_badly(subject):
            return [step]
        return await self._through_inputs(subject) or (await self._late(subject) if is_whole else [])

    async def _through_partitions(self, subject: Subject) -> list[StepJson]:
        """The causes for its last partition that has failed, or that is unwritten since its group has expired."""
        keys = await results.failed_partitions(self._db, subject.id, _MOST_FAILED_PARTITIONS)
        if expiring := {one.flow for one in subject.triggers if one.trigger.expire_after}:
            keys += (one.partition for one in await troubles.expired(self._db, expiring) if one.partition)
        for key in keys[: 2 * _MOST_FAILED_PARTITIONS]:
            part = await self._subject(subject.id, key, None, is_named=subject.is_seen)
            if part.partition and (part.standing.failure or part.standing.failed_checks or not part.written):
                return await self._anew(part)
        return []

    async def _late(self, subject: Subject) -> list[StepJson]:
        """The steps for an asset that is behind no input, if a Deadline or a FreshnessTrigger finds it late."""
        if not (subject.written and (late := await self._watchers.lateness(subject.id))):
            return []
        [flow] = await flows.find_all(self._db, [late.flow])
        is_seen = self._actor.sees(flow.namespace)
        state = f"not written since {to_seconds(subject.written)}"
        if partition := late.need.partition:
            subject = await self._subject(subject.id, *partition, is_asked_for=True, is_named=subject.is_seen)
            state = "not written"
        detail = f"{'written, but its checks have not passed' if late.is_written else state}, and "
        step = subject.step("NOT_WRITTEN", detail + late.describe(is_seen), flow=flow.key if is_seen else None)
        if late.is_written:
            return [step]
        return [step, *(await self._anew(subject) if partition else [await self._idle(subject, "not written again")])]

    async def _anew(self, part: Subject) -> list[StepJson]:
        """The causes for a partition that is known to be amiss. They may lie with assets that were seen as a whole."""
        self._seen, self._asks_for_whole = {part.id}, False
        return await self._causes(part)

    async def _under_way(self, subject: Subject) -> StepJson | None:
        ours = {flow.key: flow for flow in subject.ours}
        queued = await work.of_flows(self._db, list(ours), subject.partition_names) if ours else []
        for one in sorted((*queued, *self._outside), key=lambda one: one.state != "RUNNING"):
            is_writer = one.flow in subject.writers or subject.id in one.outputs
            if not is_writer or not may_be_for(one, subject.partition):
                continue
            flow, is_paused = one.flow, not one.job and ours[one.flow].paused
            if not self._actor.sees(one.job.namespace if one.job else ours[flow].namespace):
                return subject.of_others("RUNNING" if one.state == "RUNNING" else "PAUSED" if is_paused else "QUEUED")
            if one.job:
                run = TaskRunRef(*one.job, None, one.key or None, "RUNNING").to_json()
                return subject.step("RUNNING", f"{flow} is running", flow=flow, run=run)
            if one.state == "RUNNING":
                return subject.step("RUNNING", f"{flow} is running: {one.key}", flow=flow, execution=one.key)
            if is_paused:
                detail = f"{flow} is paused, and {one.key} is queued"
                return subject.step("PAUSED", detail, flow=flow, execution=one.key, remedy="RESUME")
            return subject.step("QUEUED", f"{flow} is queued: {one.key}", flow=flow, execution=one.key)
        return None

    async def _gone_wrong(self, subject: Subject) -> StepJson | None:
        if failure := subject.standing.failure:
            detail = describe_failure(failure._replace(message=told(self._actor, failure.message)))
            return await self._of_result(subject, "FAILED", detail, failure)
        if failed := subject.standing.failed_checks:
            return await self._of_result(subject, "CHECK_FAILED", describe_failed_checks(failed), failed[0])
        for source in subject.sources:
            if source.error and not (subject.partition and subject.written):
                detail = f"its source {source.url} has an error: {source.error}"
                return subject.step("FAILED", detail if self._actor.scope is None else "its source has an error")
        return None

    async def _of_result(self, subject: Subject, reason: Reason, detail: str, result: Result) -> StepJson:
        if result.key and not subject.partition:
            subject = subject._replace(partition=Partition(result.key))
        if not self._actor.sees(result.run.namespace):  # Whoever sees an asset sees its checks.
            return subject.step(reason, detail) if result.name else subject.of_others(reason)
        run = result.run
        ours = await executions.statuses(self._db, [one for one in run.within if one == run.execution_id])
        step = subject.step(
            reason, detail, flow=run.flow, execution=next(iter(ours), None), run=told_run(self._actor, run)
        )
        if any(one.state in (State.FAILED, State.KILLED, State.CANCELLED) for one in ours.values()):
            step["remedy"] = "RETRY"
        elif any(one.key == run.flow for one in subject.runnable):
            step["remedy"] = "RUN"
        return step

    async def _held(self, subject: Subject) -> Held | None:
        for loaded in subject.triggers:
            trigger = loaded.trigger
            if subject.partition:
                names = trigger.partitions_of_key(subject.partition.name)
                found = await groups.of_partitions(self._db, loaded.flow, trigger.id, names)
            else:
                found = await groups.page(self._db, loaded.flow, trigger.id, limit=1)
            for held in await self._judge.today(found[:1]):
                return held
        return None

    async def _through_hold(self, subject: Subject, held: Held) -> list[StepJson]:
        loaded, group, holds = held
        if not self._actor.sees(subject.writers[loaded.flow]):
            return [subject.of_others("HELD")]
        partition = loaded.trigger.partition(group.key.partition)
        which = loaded.flow + (f", for {partition.name}," if partition and not subject.partition else "")
        if not holds:
            detail = f"{which} starts as soon as a daemon reads its events"
            return [subject.step("QUEUED", detail, flow=loaded.flow, group=group.id)]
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
        if self._actor.scope is not None:
            hold = naming_only(await self._visible(hold.assets), hold)
        if hold.kind == "INPUT":
            detail = f"{which} {hold.detail}"
        elif further and hold.assets:
            detail = f"{which} is held by {'the checks of ' * (hold.kind == 'CHECKS')}{some_of(hold.assets)}"
        else:
            detail = f"{which} is held: {hold.detail}"
        step = subject.step("HELD", detail, flow=loaded.flow, group=group.id, inputs=hold.assets, remedy="RELEASE")
        if hold.kind == "RUNNING":  # No release can start a second execution for the partition.
            step["execution"], step["remedy"] = hold.execution_id, None
        return [step, *further]

    async def _ended_badly(self, subject: Subject) -> StepJson | None:
        """The last execution of one of its flows, if that did not succeed. After a write, only a failure counts."""
        for flow in subject.ours:
            last = await work.last_execution(self._db, flow.key, subject.partition and subject.partition.name)
            if not (last and last.ended) or last.state in SUCCEEDED:
                continue
            if not subject.written or (last.state == State.FAILED and last.ended > subject.written):
                if not self._actor.sees(flow.namespace):
                    return subject.of_others("FAILED")
                ended = f"the last execution of {flow.key}, {last.id}, ended {last.state} at {to_seconds(last.ended)}"
                detail = ended + (f": {told(self._actor, last.error):.300}" if last.error else "")
                step = subject.step("FAILED", detail, flow=flow.key, execution=last.id)
                step["remedy"] = None if (last.error or "").endswith(USE_REPLAY) else "RETRY"
                return step
        return None

    async def _through_inputs(self, subject: Subject) -> list[StepJson]:
        since = f"not written since {to_seconds(subject.written)}" if subject.written else "not written"
        key, zone = subject.partition or (None, None)
        newer = None
        for name in (name for name in subject.inputs if self._may_follow(name)):
            behind = await self._subject(name, key, zone, is_named=name in subject.named_inputs)
            further = await self._causes(behind)
            # An input that is only ever read, such as a source that reports nothing, is no cause.
            is_silent = not (behind.written or behind.writers) and further[-1]["reason"] == "NOT_WRITTEN"
            if further and not (is_silent and (subject.written or not subject.ours)):
                own = f"written at {to_seconds(subject.written)}, but an input is behind" if subject.written else since
                return [subject.step("NOT_WRITTEN", own), *further]
            if behind.written and subject.written and behind.written > subject.written:
                newer = behind
        if subject.written and not newer:
            return []
        return [await self._idle(subject, since, newer)]

    async def _idle(self, subject: Subject, since: str, newer: Subject | None = None) -> StepJson:
        """The step for an asset that is behind though nothing has failed, waits or runs."""
        sees = self._actor.sees
        for paused in (one for one in subject.ours if one.paused):
            if not sees(paused.namespace):
                return subject.of_others("PAUSED")
            return subject.step("PAUSED", f"{paused.key} is paused", flow=paused.key, remedy="RESUME")
        writers = [key for key, namespace in subject.writers.items() if sees(namespace)]
        runnable = [one.key for one in subject.runnable if one.key in writers]
        inputs = []
        if declined := await self._declined(subject, subject.inputs):
            detail = f"{since}: {declined}"
        elif newer and newer.written and newer.is_seen:
            detail, inputs = f"{since}, and its input {newer.id} was at {to_seconds(newer.written)}", [newer.id]
        elif newer:
            detail = f"{since}, and an input that this token may not see is newer"
        elif subject.gap:
            detail = subject.gap
        elif subject.sources:
            places = some_of([one.url for one in subject.sources]) if self._actor.scope is None else "its source"
            detail = f"{since}: no poll of {places} has found anything new for it"
        elif subject.writers:
            detail = f"{since}: {some_of(writers) or 'a flow that this token may not see'} has not run for it"
        else:
            detail = f"{since}: no job is known to write it"
        flow = next(iter(runnable or writers), None)
        return subject.step("NOT_WRITTEN", detail, flow=flow, inputs=inputs, remedy="RUN" if runnable else None)

    async def _declined(self, subject: Subject, inputs: Sequence[str]) -> str | None:
        """Says so if the last event of these inputs that matched a writer's trigger was passed over for its `when`."""
        if not (own := [one.trigger for one in subject.triggers if one.trigger.has_when]):
            return None
        names = subject.partition and [name for one in own for name in one.partitions_of_key(subject.partition.name)]
        if not (last := await firings.last_passed_over(self._db, list(subject.writers), inputs, names)):
            return None
        if not (self._actor.sees(subject.writers[last.flow]) and await self._visible([last.asset_id])):
            return f"a trigger's `when` was false at {to_seconds(last.time)}"
        return f"`when` of {last.flow}/{last.trigger_id} was false for {last.asset_id} at {to_seconds(last.time)}"

    def _may_follow(self, name: str) -> bool:
        return name not in self._seen and len(self._seen) < _MOST_ASSETS
