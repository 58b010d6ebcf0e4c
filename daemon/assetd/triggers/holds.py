"""Decides which holds are on a group. It does no I/O, and every loop and command that asks comes here."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, timedelta

from assetd.model.facts import Facts, Moment, Need, Upstream, Wanted, Work
from assetd.model.groups import Group, GroupKey, Hold, HoldKind
from assetd.model.limits import MIB
from assetd.model.partitions import Partition, period_of
from assetd.model.values import some_of
from assetd.storage.facts import GroupFacts
from assetd.triggers.event import EventTrigger
from assetd.triggers.inputs import checks_hold, describe_gap, failure_hold, is_there, to_seconds, written_parts
from assetd.triggers.matcher import LoadedTrigger

_FULL = 8 * MIB
"""Bytes of events that end a debounce early. Each may be of another asset, which its execution would have to hold."""
_LOOK_AGAIN = timedelta(minutes=1)
"""No signal says that the graph has changed, so a group that is held from upstream is judged this often."""


def add_wanted(
    wanted: Wanted, trigger: EventTrigger, key: GroupKey, assets: Collection[str], runs: Iterable[str]
) -> None:
    """Adds the facts that `holds_on` needs for a group with events of these assets and runs."""
    if trigger.has_inputs:
        needs = trigger.needs(key.partition, assets)
        wanted.names.update(assets, trigger.all_of)
        wanted.written.update(needs if trigger.partition_by else ())
        wanted.checked.update(needs if trigger.required_checks else ())
    if trigger.follows_runs:
        wanted.runs.update(runs)
    if key.partition:
        wanted.partitions.add(key)


def holds_on(group: Group, loaded: LoadedTrigger, facts: GroupFacts, at: Moment) -> Iterator[Hold]:
    """The holds on a group at a moment. Those on its inputs come first, and none is judged before it is asked for."""
    trigger = loaded.trigger
    upstream = facts.upstream.get(loaded.key)
    if trigger.has_inputs:
        yield from _on_inputs(group, trigger, facts, at)
    for asset_id in upstream.failed if upstream and trigger.required_checks else ():
        is_input = asset_id in map(facts.id_of, trigger.all_of or group.assets)
        if not is_input and (hold := failure_hold(Need(asset_id, trigger.partition(group.key.partition)), facts, at)):
            yield hold._replace(until=facts.now + _LOOK_AGAIN)
    if hold := debounce_hold(group, trigger, at):
        yield hold
    latest = group.first + trigger.max_wait if trigger.max_wait else None
    if trigger.wait_for_upstream and not (latest and latest <= at.time):
        for hold in _on_upstream(group, loaded, upstream, facts, at):
            yield hold._replace(until=min(filter(None, (hold.until, latest, facts.now + _LOOK_AGAIN))))
    if execution_id := facts.unfinished.get(group.key):
        detail = f"the execution {execution_id} for this partition has not ended"
        yield Hold("RUNNING", [], detail, execution_id, execution_id=execution_id)


def watched_hold(holds: list[Hold]) -> Hold:
    """The hold that a group waits on: the first that is stuck, or else the first."""
    return next((hold for hold in holds if hold.is_stuck), holds[0])


def debounce_hold(group: Group, trigger: EventTrigger, at: Moment) -> Hold | None:
    if not trigger.debounce or group.size >= _FULL or group.backfill:
        return None
    until = group.last + trigger.debounce
    until = min(until, group.first + trigger.max_wait) if trigger.max_wait else until
    return Hold("DEBOUNCE", [], f"debounce until {to_seconds(until)}", None, until) if at.time < until else None


def _on_inputs(group: Group, trigger: EventTrigger, facts: GroupFacts, at: Moment) -> Iterator[Hold]:
    needs, missing = trigger.needs(group.key.partition, group.assets), []
    if trigger.partition_by:
        uncovered = {facts.id_of(name) for name, is_written in group.assets.items() if not is_written}
        missing = [
            one
            for one in needs
            if facts.id_of(one.name) not in uncovered
            and (not is_there(one, facts, at) or (trigger.has_when and declined_key(one, group.key, facts, at)))
        ]
    elif trigger.all_of:
        seen = set(map(facts.id_of, group.assets))
        missing = [one for one in needs if facts.id_of(one.name) not in seen]
    if not trigger.all_of:
        needs, missing = _without_deleted(group, needs, missing, facts)
    if missing:
        names = [one.name for one in missing]
        detail = f"waits for {some_of(names)}{_remark(missing, group.key, trigger, facts, at)}"
        yield Hold("INPUT", names, detail, facts.id_of(names[0]), is_stuck=True, is_for_table=not missing[0].partition)
    if required := trigger.required_checks:
        lacking, written = set(missing), {facts.id_of(name) for name, is_written in group.assets.items() if is_written}
        awaited = set()
        for one in (one for one in needs if one not in lacking):
            if hold := checks_hold(one, required, facts, at, by_writer=facts.id_of(one.name) not in written):
                awaited.add(hold.awaits)
                yield hold
        yield from _on_reporter("CHECKS", (key for key in sorted(group.within) if key not in awaited), facts, at)


def declined_key(need: Need, group: GroupKey, facts: GroupFacts, at: Moment) -> str | None:
    """A key that the input cannot do without, and of which `when` has let no write pass."""
    if not (need.partition and facts.verdicts):
        return None
    keys, asset_id = written_parts(need.name, need.partition, facts, at), facts.id_of(need.name)
    declined = {one.key for one in keys if facts.verdicts.on(group, asset_id, one) is False}
    is_covered = not declined or need.partition.is_covered_by({one.key for one in keys} - declined)
    return None if is_covered else min(declined)


def _on_reporter(kind: HoldKind, runs: Iterable[str], facts: Facts, at: Moment) -> Iterator[Hold]:
    if key := facts.going(runs, at):
        run = facts.runs[key]
        detail = f"the run of {run.name}, which reported an event, is still going"
        yield Hold(kind, [], detail, key, run.until, flow=run.name)


def _without_deleted(
    group: Group, needs: list[Need], missing: list[Need], facts: Facts
) -> tuple[list[Need], list[Need]]:
    """The inputs, and those that are missing. A deleted one holds no other back, but alone it starts nothing."""
    if present := [one for one in needs if facts.id_of(one.name) in facts.assets]:
        return present, [one for one in missing if facts.id_of(one.name) in facts.assets]
    return [], needs if all(group.assets.values()) else []


def _remark(missing: list[Need], group: GroupKey, trigger: EventTrigger, facts: GroupFacts, at: Moment) -> str:
    for one in missing:
        if key := declined_key(one, group, facts, at):
            return f". No write of {one.name} for {key} has passed `when`"
    if gap := describe_gap(missing[0], facts, at):
        return f". {missing[0].name} {gap}"
    if not trigger.all_of:
        return "" if facts.id_of(missing[0].name) in facts.assets else ", which has been deleted"
    for name, partition in missing:
        if partition and (writes := facts.assets.get(facts.id_of(name))) and not writes.partitioned:
            return f". No write of {name} has named a partition: if it is a whole table, add `unpartitioned: [{name}]`"
    return ""


def _on_upstream(
    group: Group, loaded: LoadedTrigger, upstream: Upstream | None, facts: Facts, at: Moment
) -> Iterator[Hold]:
    others = (key for key in sorted(group.within) if key in facts.runs and facts.runs[key].name != loaded.flow)
    yield from _on_reporter("UPSTREAM", others, facts, at)
    if not upstream:
        return
    ready, partition = group.ready or at.time, loaded.trigger.partition(group.key.partition)
    newest_by_flow = {
        work.flow: (work, asset_id)
        for work, asset_id in sorted(upstream.work, key=lambda pair: pair[0].origin)
        if work.origin <= ready and work.key not in group.within and may_be_for(work, partition)
    }
    for work, asset_id in newest_by_flow.values():
        state = {"HELD": "waits to start", "QUEUED": "is queued"}.get(work.state, "is running")
        hold = Hold("UPSTREAM", [asset_id], f"{work.flow} {state}, and leads to {asset_id}", work.key, work.until)
        yield hold._replace(flow=work.flow, execution_id=None if work.job else work.key)
    if upstream.unread and upstream.unread <= ready:
        yield Hold("UPSTREAM", [], "earlier work has events that are not read yet", None, min(ready, at.time))


def may_be_for(work: Work, partition: Partition | None) -> bool:
    """False only if the work is known to be for another partition."""
    if not (partition and work.partition):
        return True
    if period_of(partition.name) and period_of(work.partition):
        return Partition(partition.name, partition.zone or UTC).overlaps(work.partition)
    return bool(partition.zone) or partition.name == work.partition
