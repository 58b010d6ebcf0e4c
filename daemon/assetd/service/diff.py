"""Says what a reload would do. It has the deploy's own code do it, in a transaction that is rolled back."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from assetd.config.settings import Config
from assetd.flows.edits import Change, EditJson, edits
from assetd.flows.loading import Loaded, load_flows
from assetd.flows.store import Differences, compare
from assetd.model.errors import BadInput
from assetd.model.times import iso
from assetd.model.values import dumps, loads
from assetd.runtime import Runtime
from assetd.service.deploy import exporters_of, store_flows
from assetd.service.opening import opened
from assetd.storage import cursor, endings, flows, given_up, head, reloads, triggers
from assetd.storage.database import NoSchema
from assetd.storage.given_up import GivenUp
from assetd.storage.queries import Transaction
from assetd.storage.reloads import Waiting
from assetd.storage.triggers import StoredTrigger
from assetd.triggers.given_up import count_unread, drop_missing_flows

Fate = Literal["STRANDED", "GIVEN_UP", "CANCELLED", "KEPT", "RESUMED"]


class FateJson(TypedDict):
    """What a reload does to the work that waits in one trigger."""

    triggerId: str
    fate: Fate
    groups: int
    events: int
    unread: int
    """The matching events that the trigger has not read, or for a Flow trigger the endings."""
    reason: str


class DiffJson(TypedDict):
    flow: str
    change: Change | None
    """None if its file is as before, and only what waits in it is affected."""
    edits: list[EditJson]
    waiting: list[FateJson]


class _Affected(NamedTuple):
    waiting: Waiting
    fate: Fate
    reason: str
    unread: GivenUp | None = None
    """The stretch of the log in which its unread events are to be counted."""


class _RollBack(Exception):
    pass


async def what_a_reload_does(config: Config) -> list[DiffJson]:
    """The flows that a reload would affect. Raises BadInput if it would be refused."""
    if not config.flows:
        raise BadInput("the config names no flow files, so a reload keeps the stored flows. Set `flows`")
    loaded = load_flows(config)
    exporters_of(loaded)
    with suppress(NoSchema):
        async with opened(config, as_it_is=True) as runtime:
            return await _against_stored(runtime, loaded)
    return [DiffJson(flow=key, change="ADDED", edits=[], waiting=[]) for key in sorted(one.flow.key for one in loaded)]


async def _against_stored(runtime: Runtime, loaded: list[Loaded]) -> list[DiffJson]:
    db = runtime.db
    with suppress(_RollBack):
        async with db.transaction() as tx:
            is_first_load = await cursor.begin_load(tx) == 1
            changes = await compare(tx, loaded)
            affected = await _reload(runtime, tx, loaded, changes, is_first_load)
            raise _RollBack

    # The rest may take long, so it holds no lock.
    found: dict[str, DiffJson] = {}
    kinds: dict[Change, list[str]] = {"ADDED": changes.added, "CHANGED": changes.updated, "REMOVED": changes.absent}
    for change, keys in kinds.items():
        found |= {key: DiffJson(flow=key, change=change, edits=[], waiting=[]) for key in keys}
    for flow, source, _ in loaded:
        if flow.key in changes.updated:
            before = await flows.source(db, flow.key, changes.revisions[flow.key] - 1)
            found[flow.key]["edits"] = edits(before, loads(dumps(source).encode()))
    for (key, trigger_id, groups, events, unread), fate, reason, stretch in affected:
        unread += await count_unread(db, stretch) if stretch else 0
        if groups or events or unread:
            found.setdefault(key, DiffJson(flow=key, change=None, edits=[], waiting=[]))["waiting"].append(
                FateJson(triggerId=trigger_id, fate=fate, groups=groups, events=events, unread=unread, reason=reason)
            )
    return [found[key] for key in sorted(found)]


async def _reload(
    runtime: Runtime, tx: Transaction, loaded: list[Loaded], changes: Differences, is_first_load: bool
) -> list[_Affected]:
    """Stores the flows, and compares the triggers before and after."""
    now, kept_for = runtime.db.now(), runtime.config.retention.missing_flows
    keys = [*changes.differing, *await flows.missing(tx)]
    triggers_before, waited = await _triggers(tx, keys)
    earlier_losses, last_execution = await given_up.uncounted(tx), await reloads.last_execution(tx)

    if kept_for:
        await drop_missing_flows(tx, now - kept_for)
    await store_flows(tx, loaded, changes, changes.absent, now, is_first_load)

    affected = []
    losses = {(one.flow, one.trigger_id): one for one in await given_up.uncounted(tx) if one not in earlier_losses}
    lost_endings = {(one.flow, one.trigger_id): one.endings for one in await endings.give_up(tx)}
    triggers_after, waits = await _triggers(tx, keys)
    last_event = (await head.read(tx)).event
    for key, before in triggers_before.items():
        after, loss = triggers_after.get(key), losses.get(key)
        if loss or not after or key in lost_endings:
            reason = loss.reason if loss else "it was removed, disabled or given another type"
            affected.append(_Affected(waited[key], "GIVEN_UP", f"the trigger is dropped, as {reason}", loss))
        elif after.suspended != before.suspended:
            read_to = max(after.since, after.position)
            unread = None if after.timed else GivenUp(0, *key, after.source, now, "", 0, None, read_to, last_event, 0)
            if after.suspended:
                until = f" by {iso(now + kept_for)[:19]}Z" if kept_for else ""
                reason = f"they are kept, and go on if the flow's file comes back{until}"
                affected.append(_Affected(waits[key], "STRANDED", reason, unread))
            else:
                affected.append(_Affected(waits[key], "RESUMED", "the trigger goes on where it was", unread))
        elif after.source != before.source:
            affected.append(_Affected(waits[key], "KEPT", "the edited trigger judges them anew"))
    return [*affected, *_cancelled(await reloads.cancelled_by_edits(tx, last_execution))]


async def _triggers(
    tx: Transaction, keys: list[str]
) -> tuple[dict[tuple[str, str], StoredTrigger], dict[tuple[str, str], Waiting]]:
    stored = {(one.flow, one.id): one for one in await triggers.of_flows(tx, keys)}
    return dict(sorted(stored.items())), {(one.flow, one.trigger_id): one for one in await reloads.waiting(tx, keys)}


def _cancelled(executions: list[reloads.Cancelled]) -> Iterator[_Affected]:
    """An edit cancels the events that fit no group together, and each group of a backfill apart."""
    for (flow, trigger_id, error, events), count in Counter(executions).items():
        yield _Affected(Waiting(flow, trigger_id, 0 if events else count, events, 0), "CANCELLED", error)
