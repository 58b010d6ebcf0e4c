"""Stores the loaded flows, so that every daemon follows them."""

import hashlib
import os
import socket
from datetime import datetime
from typing import NamedTuple

import anyio
import structlog

from assetd.config.settings import Config
from assetd.flows.declared import declared_links
from assetd.flows.loading import Loaded
from assetd.flows.store import Differences, compare
from assetd.flows.triggers import TYPES, Trigger
from assetd.model.errors import BadInput
from assetd.model.links import Link
from assetd.model.values import dumps, storable
from assetd.runtime import Runtime
from assetd.shipper.task import configured_exporters
from assetd.storage import cursor, daemons, exporters, flows, groups, links, triggers
from assetd.storage.daemons import Deployer
from assetd.storage.exporters import ConfiguredExporter, Offset
from assetd.storage.queries import Transaction
from assetd.storage.triggers import DroppedTrigger, NewTrigger, StoredTrigger
from assetd.triggers.event import EventTrigger
from assetd.triggers.given_up import forget_missing_flows, log_given_up
from assetd.triggers.matcher import LoadedTrigger
from assetd.triggers.regroup import regroup

log = structlog.get_logger()


class _Summary(NamedTuple):
    """What is stored about the flows beside their sources. For thousands, it is too slow to make on the event loop."""

    digest: bytes
    exporters: list[ConfiguredExporter]
    links: list[Link]


def deployer_of(config: Config) -> Deployer:
    return Deployer(socket.gethostname(), storable(os.path.abspath(config.file or "")))


async def deploy(
    runtime: Runtime,
    loaded: list[Loaded],
    *,
    remove: bool = True,
    deployer: Deployer | None = None,
    starting: Deployer | None = None,
) -> Differences | None:
    """Stores the flows, all or nothing, and with `remove` removes those that are in no file.

    A restart is no rollback. So if `starting` names a daemon that had these files before, and another has deployed
    others since, this stores nothing and gives None. The files are noted as the `deployer`'s.
    """
    db = runtime.db
    digest, configured, declared = await anyio.to_thread.run_sync(_summary, loaded)
    if remove:
        await forget_missing_flows(db, runtime.config.retention.missing_flows)
    async with db.transaction() as tx:
        is_first_load = await cursor.begin_load(tx) == 1
        changes = await compare(tx, loaded)
        if starting and (other := await daemons.superseded_by(tx, starting, digest)):
            message = f"The flows from {other.config} on {other.host} hold. A reload deploys this daemon's files"
            log.warning("flows.differ", message=message, flows=changes.differing[:20])
            return None
        changed, removed = {*changes.added, *changes.updated}, changes.absent if remove else []
        await store_flows(tx, loaded, changes, removed, db.now(), is_first_load)
        await exporters.replace(tx, list(changes.revisions), configured)
        await links.declare(tx, [(one.flow.namespace, one.flow.id) for one in loaded], declared)
        if deployer:
            await daemons.note_deployment(tx, deployer, digest)
    for one in loaded:
        runtime.flows.keep(one.flow, changes.revisions[one.flow.key])
    log.info(
        "flows.loaded",
        flows=len(loaded),
        changed=len(changed),
        added=changes.added[:20],
        updated=changes.updated[:20],
        removed=removed,
    )
    await db.wakeups.notify("events")
    await db.wakeups.notify("ticks")
    await db.with_retries(lambda: log_given_up(db))
    return changes


def _summary(loaded: list[Loaded]) -> _Summary:
    sources = (dumps(one.source) for one in sorted(loaded, key=lambda one: one.flow.key))
    declared = [link for one in loaded for link in declared_links(one.flow)]
    return _Summary(hashlib.sha256("".join(sources).encode()).digest(), exporters_of(loaded), declared)


async def store_flows(
    tx: Transaction, loaded: list[Loaded], changes: Differences, removed: list[str], now: datetime, is_first_load: bool
) -> None:
    """Stores the flows that have changed, removes those in `removed`, and brings the triggers in line."""
    changed = {*changes.added, *changes.updated}
    await flows.store(tx, [_revision(one, changes) for one in loaded if one.flow.key in changed], removed)
    await _store_triggers(tx, loaded, changes, now, is_first_load)


def exporters_of(loaded: list[Loaded]) -> list[ConfiguredExporter]:
    configured = [exporter for one in loaded for exporter in configured_exporters(one.flow)]
    owners: dict[Offset, str] = {}
    for flow, task_id, offset, *_ in configured:
        if (other := owners.setdefault(offset, flow)) != flow:
            raise BadInput(f"{flow}: {task_id} would share its offsets with {other}. Give one an `offsetKey`")
    return configured


def _revision(loaded: Loaded, changes: Differences) -> flows.Revision:
    flow = loaded.flow
    return flows.Revision(
        key=flow.key,
        namespace=flow.namespace,
        id=flow.id,
        revision=changes.revisions[flow.key],
        disabled=flow.disabled,
        concurrency_limit=flow.concurrency.limit if flow.concurrency else None,
        concurrency_behavior=flow.concurrency.behavior if flow.concurrency else None,
        reporting=[step.id for _, step in flow.steps() if step.assets and not step.common.disabled],
        source=loaded.source,
    )


async def _store_triggers(
    tx: Transaction, loaded: list[Loaded], changes: Differences, now: datetime, is_first_load: bool
) -> None:
    """Brings the stored triggers in line. It compares those of unchanged flows too, which mends an unreadable one."""
    keys = [one.flow.key for one in loaded]
    stored = {(one.flow, one.id): one for one in await triggers.of_flows(tx, keys)}
    new, dropped = [], []
    for flow, source, _ in loaded:
        for trigger, written in zip(flow.triggers, source.get("triggers") or [], strict=True):
            old = stored.pop((flow.key, trigger.id), None)
            disabled = flow.disabled or trigger.disabled
            if old and (disabled or _has_other_type(old, trigger)):
                reason = "it was disabled" if disabled else "its type was changed"
                dropped.append(DroppedTrigger(flow.key, trigger.id, reason))
                old = None
            written = {name: value for name, value in written.items() if value is not None}
            if not disabled and (not old or old.suspended or old.source != written):
                due = trigger.first_due(now, old)
                timed = not trigger.reads_events
                new.append(NewTrigger(flow.key, trigger.id, timed, written, due, trigger.watches, trigger.follows))
                if old and isinstance(trigger, EventTrigger):
                    await regroup(tx, LoadedTrigger(flow.key, changes.revisions[flow.key], trigger), old.source)
    await triggers.drop(tx, dropped + [DroppedTrigger(*key, "it was removed from its flow") for key in stored])
    await triggers.store(tx, new, from_start=is_first_load)
    await triggers.resume(tx, keys)
    if changes.differing:
        await groups.wake_those_behind_work(tx)


def _has_other_type(old: StoredTrigger, trigger: Trigger) -> bool:
    """Whether an edit changed the type. A stored trigger that no longer says its own is judged by its loop."""
    name = str(old.source.get("type")) if isinstance(old.source, dict) else ""
    return name != trigger.type if name in TYPES else old.timed == trigger.reads_events
