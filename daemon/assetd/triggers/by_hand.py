"""Gives the execution that a trigger would queue for an asset, a time or a partition that a person names."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeVar, get_args
from zoneinfo import ZoneInfo

from assetd.flows.flow import Flow
from assetd.flows.triggers import Clock, Trigger
from assetd.model.actors import Actor
from assetd.model.assets import Asset
from assetd.model.errors import BadInput, Forbidden
from assetd.model.events import AssetEvent, Cause, Kind
from assetd.model.executions import NewExecution
from assetd.model.fields import AssetId, Model
from assetd.model.groups import Group
from assetd.model.partitions import Partition, checked_key
from assetd.model.problems import remedy, validate
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.storage import assets, events
from assetd.storage.database import NoDatabase
from assetd.triggers import made_up
from assetd.triggers.backfill import PartitionFiller, partition_named, times_of, trigger_to_fill
from assetd.triggers.deadline import Deadline
from assetd.triggers.event import EventTrigger
from assetd.triggers.judge import Judge
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.plan import Start
from assetd.triggers.schedule import Schedule
from assetd.triggers.when import Conditions

T = TypeVar("T", bound=Trigger)


class Cue(NamedTuple):
    """What a run by hand is for. `trigger` says whose event, tick or partition is meant, if several fit."""

    event: str | None = None
    date: str | None = None
    partition: str | None = None
    trigger: str | None = None

    def flag(self) -> str | None:
        """The one of --event, --date and --partition that is given. Raises BadInput if there are several."""
        given = [f"--{name}" for name in ("event", "date", "partition") if getattr(self, name) is not None]
        if len(given) > 1:
            raise BadInput(f"{' and '.join(given)} each say what the run is for. Give only one")
        return given[0] if given else None


class Cued(NamedTuple):
    """An execution, with the trigger that it stands for and the event that the cue has led to."""

    execution: NewExecution
    trigger: Trigger | None = None
    event: AssetEvent | None = None
    made_up: Sequence[str] = ()
    """The assets of which it has nothing real."""


class _Named(Model):
    event: AssetId


async def execution_for(runtime: Runtime, actor: Actor, flow: Flow, revision: int, cue: Cue) -> NewExecution:
    """The execution that the fitting trigger would queue, whatever holds it. It uses up no event and no tick."""
    if cue.trigger is not None and not cue.flag():
        raise BadInput("--trigger only says whose run is meant. Add --event, --date or --partition")
    execution, trigger, event, _ = await ByHand(runtime, actor, flow, revision).cued(cue)
    if event and isinstance(trigger, EventTrigger) and trigger.partition_by:
        problem = f"the trigger {trigger.id} goes by partitions, and"
        if not event.position:
            raise BadInput(f"{problem} {cue.event} has no event that names one. Use --partition")
        if not trigger.partitions_of(event):
            cause = trigger.why_no_group(event)
            raise BadInput(f"{problem} the latest event of {cue.event} opens no group, as {cause}. Use --partition")
    return execution


class ByHand:
    """Only reads. An asset that the actor does not see is taken for one that does not exist."""

    def __init__(self, runtime: Runtime, actor: Actor, flow: Flow, revision: int) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._actor = actor
        self._flow = flow
        self._revision = revision
        self._now = runtime.db.now()

    async def cued(self, cue: Cue) -> Cued:
        cue.flag()
        if cue.event is not None:
            return await self._for_named_asset(validate(_Named, {"event": cue.event}).event, cue.trigger)
        if cue.date is not None:
            return await self._for_date(cue.date, cue.trigger)
        if cue.partition is not None:
            return await self._for_partition(cue.partition, cue.trigger)
        return Cued(NewExecution(self._flow.key, self._revision, self._now))

    def _candidates(self, kind: type[T], trigger_id: str | None, flag: str) -> list[T]:
        """The trigger with that id, or else the enabled ones of that type, or else all of that type."""
        key, by_id = self._flow.key, {one.id: one for one in self._flow.triggers if isinstance(one, kind)}
        if not by_id:
            raise BadInput(f"{key} has no {kind.__name__}, so {flag} does not fit it")
        if trigger_id is None:
            return [one for one in by_id.values() if not one.disabled] or list(by_id.values())
        if trigger_id not in by_id:
            raise BadInput(f"{key} has no {kind.__name__} {trigger_id!r:.160}. {remedy(trigger_id, by_id)}")
        return [by_id[trigger_id]]

    def _only(self, fitting: Sequence[T]) -> T:
        if len(fitting) > 1:
            ids = ", ".join(one.id for one in fitting)
            raise BadInput(f"{self._flow.key} has several triggers that fit. Add --trigger with one of: {ids}")
        return fitting[0]

    async def _for_named_asset(self, name: str, trigger_id: str | None) -> Cued:
        candidates = self._candidates(EventTrigger, trigger_id, "--event")
        latest = {one.id: await self._latest(one, name) for one in candidates}
        matched = [one for one in candidates if await self._taken_for(one, latest[one.id])]
        watching = [one for one in candidates if _watches(one, latest[one.id])]
        trigger = self._only([one for one in matched if latest[one.id].position] or watching or candidates)
        return await self._for_event(trigger, latest[trigger.id], None)

    async def for_asset(self, trigger: EventTrigger, name: str, partition: str | None = None) -> Cued:
        return await self._for_event(trigger, await self._latest(trigger, name, partition), partition)

    async def _for_event(self, trigger: EventTrigger, event: AssetEvent, partition: str | None) -> Cued:
        partition = partition or max(
            await self._taken_for(trigger, event) or trigger.partitions_of(event), default=None
        )
        if partition is None:
            partition = made_up.partition(trigger, self._now) if trigger.partition_by else ""
        others = [await self._latest(trigger, one, partition) for one in trigger.all_of if one not in event.ids]
        loaded = LoadedTrigger(self._flow.key, self._revision, trigger)
        group = Group(loaded.group_key(partition), self._now, self._now, Cause(self._now))
        # The asset that was named is the one that completes the group, whichever was written last.
        group.latest = {one.ids[0]: replace(one, position=n) for n, one in enumerate([*others, event])}
        return Cued(
            Start(loaded, group).execution, trigger, event, [one.ids[0] for one in (*others, event) if not one.position]
        )

    async def _taken_for(self, trigger: EventTrigger, event: AssetEvent) -> list[str]:
        """The partitions for which the trigger takes an event, as `partitions_of` names them."""
        if not trigger.matches(event):
            return []
        loaded = LoadedTrigger(self._flow.key, self._revision, trigger)
        conditions = Conditions(self._db, self._runtime.flows)
        verdicts = await conditions.of_event(loaded, event.variable(), trigger.partitions_of(event))
        return [name for name, verdict in verdicts.items() if verdict.allows]

    async def _latest(self, trigger: EventTrigger, name: str, partition: str | None = None) -> AssetEvent:
        """The asset's latest event that the trigger takes, for that partition if one is given, or the next best."""

        async def is_taken(event: AssetEvent) -> bool:
            if any(one in trigger.unpartitioned for one in event.ids):
                return trigger.matches(event)
            partitions = await self._taken_for(trigger, event)
            return partition in partitions if partition else bool(partitions)

        asset, ids = (await assets.with_names(self._db, [name])).get(name, (None, []))
        if asset and not self._actor.sees(asset["namespace"]):
            return self._made_up(trigger, name, None, partition)
        if found := await self._newest(name, trigger.events, is_taken):
            return found
        # Each write has a USED event after it, which says less about it.
        for kinds in () if partition else (trigger.events, [one for one in get_args(Kind) if one != "USED"], ["USED"]):
            if found := await self._newest(name, kinds, None):
                return found
        return replace(self._made_up(trigger, name, asset, partition), known_as=ids if asset else ())

    async def _newest(
        self, name: str, kinds: Sequence[str], is_wanted: Callable[[AssetEvent], Awaitable[bool]] | None
    ) -> AssetEvent | None:
        async for event in events.newest_first(self._db, name, kinds):
            if self._actor.sees(event.asset["namespace"]) and (not is_wanted or await is_wanted(event)):
                return event if not event.run or self._actor.sees(event.run.namespace) else replace(event, run=None)
        return None

    def _made_up(self, trigger: EventTrigger, name: str, asset: Asset | None, partition: str | None) -> AssetEvent:
        asset = asset or made_up.asset(trigger, name, self._flow.namespace, self._db.tenant, self._now)
        if not trigger.partition_by or name in trigger.unpartitioned:
            return made_up.event(trigger, asset, self._now, None)
        return made_up.event(trigger, asset, self._now, partition or made_up.partition(trigger, self._now))

    async def _for_date(self, text: str, trigger_id: str | None) -> Cued:
        candidates = self._candidates(Schedule, trigger_id, "--date")
        trigger = self._only([one for one in candidates if not isinstance(one, Deadline)] or candidates)
        time = _tick_at(trigger, text)
        variables = trigger.variables(time)
        if isinstance(trigger, Deadline):
            variables |= await self._missing_at(trigger, time)
        chain = (f"{self._flow.key}/{trigger.id}",)
        # It has no `tick`, since each of those starts only one execution.
        return Cued(NewExecution(self._flow.key, self._revision, self._now, chain, trigger.id, variables), trigger)

    async def _missing_at(self, trigger: Deadline, time: datetime) -> Json:
        if self._actor.scope is not None:
            raise Forbidden(f"the Deadline {trigger.id} tells of assets in any namespace. This token is limited")
        if not isinstance(self._db, NoDatabase):
            catching_up = trigger.model_copy(update={"recover_missed_schedules": "ALL"})
            tick = await catching_up.tick(self._db, Clock(time, self._now, time, None, self._runtime.config))
            if tick.variables:
                return tick.variables
        missing = trigger.all_of if isinstance(self._db, NoDatabase) else []
        partition = await trigger.partition_of(trigger.variables(time))
        reasons = {name: f"{name}: not written" for name in missing}
        return {"missing": missing, "reasons": reasons} | (partition.variables() if partition else {})

    async def _for_partition(self, key: str, trigger_id: str | None) -> Cued:
        trigger = trigger_to_fill(self._flow, trigger_id, or_schedule=False)
        if not isinstance(trigger, EventTrigger):
            if trigger_id is not None:
                raise BadInput(f"{self._flow.key} has no trigger with `partitionBy`. Leave out --trigger")
            variables = Partition.of(checked_key(key), UTC).variables()
            execution = NewExecution(self._flow.key, self._revision, self._now, trigger=variables)
            return Cued(replace(execution, partition=variables["partition"]))
        name, loaded = partition_named(trigger, key), LoadedTrigger(self._flow.key, self._revision, trigger)
        if isinstance(self._db, NoDatabase):
            return await self.for_asset(trigger, made_up.asset_id(trigger), name)
        judge = Judge(self._db, self._runtime.config, self._runtime.flows)
        [group], _ = await (await PartitionFiller(judge, loaded).open()).groups_for([name])
        return Cued(replace(Start(loaded, group).execution, backfill=False), trigger)


def _watches(trigger: EventTrigger, event: AssetEvent) -> bool:
    return all(check.holds for check in trigger.checks(event.asset, event.ids))


def _tick_at(trigger: Schedule, text: str) -> datetime:
    """The time that the text names. A day, a week or a month stands for its first tick, if it has one."""
    start, end = times_of(text, "--date", ZoneInfo(trigger.timezone))
    first = trigger.ticks.after(start - timedelta.resolution)
    return first if first <= end else start
