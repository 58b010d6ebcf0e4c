"""Stores the loaded flows, so that every daemon follows them."""

import hashlib
import os
import socket
from datetime import datetime
from typing import Any, NamedTuple

import structlog

from assetd.config.settings import Config
from assetd.flows.flow import Flow
from assetd.flows.loading import Loaded
from assetd.flows.triggers import TYPES, EventTrigger, Schedule, Trigger
from assetd.model.errors import BadInput
from assetd.model.values import Json, dumps, storable
from assetd.runtime import Runtime
from assetd.shipper.task import configured_exporters
from assetd.storage import daemons
from assetd.storage import flows as sql
from assetd.storage.connection import Connection, Row, columns
from assetd.storage.database import Database
from assetd.triggers.given_up import drop_triggers, forget_missing_flows, log_given_up
from assetd.triggers.ticks import first_due

log = structlog.get_logger()


class Deployer(NamedTuple):
    """A daemon, by what stays the same when it is restarted."""

    host: str
    config: str

    @classmethod
    def of(cls, config: Config) -> "Deployer":
        return cls(socket.gethostname(), storable(os.path.abspath(config.file or "")))


class Changes(NamedTuple):
    """How the flow files differ from the stored flows, by the flows' keys."""

    added: list[str]
    updated: list[str]
    absent: list[str]
    """Stored, and in no file."""
    revisions: dict[str, int]
    """Of every flow in the files, once it is stored."""

    @property
    def differing(self) -> list[str]:
        return sorted([*self.added, *self.updated, *self.absent])


def compare(stored_flows: list[Row], loaded: list[Loaded]) -> Changes:
    stored = {row["key"]: row for row in stored_flows}
    added, updated, revisions = [], [], {}
    for flow, source, _ in loaded:
        old = stored.get(flow.key)
        revisions[flow.key] = old["revision"] + 1 if old else 1
        if not old or old["removed"]:
            added.append(flow.key)
        elif old["source"] != dumps(source):
            updated.append(flow.key)
        else:
            revisions[flow.key] = old["revision"]
    absent = [key for key, row in stored.items() if key not in revisions and not row["removed"]]
    return Changes(added, updated, absent, revisions)


async def differences(db: Database, loaded: list[Loaded]) -> Changes:
    return compare(await db.fetch(sql.CURRENT), loaded)


async def deploy(
    runtime: Runtime,
    loaded: list[Loaded],
    *,
    remove: bool = True,
    deployer: Deployer | None = None,
    starting: Deployer | None = None,
) -> Changes | None:
    """Stores the flows, all or nothing, and with `remove` removes those that are in no file.

    A restart is no rollback. So if `starting` names a daemon that had these files before, and another has deployed
    others since, this stores nothing and gives None. The files are noted as the `deployer`'s.
    """
    db, exporters = runtime.db, _exporters(loaded)
    sources = (dumps(one.source) for one in sorted(loaded, key=lambda one: one.flow.key))
    digest = hashlib.sha256("".join(sources).encode()).digest()
    if remove:
        await forget_missing_flows(db, runtime.config.retention.missing_flows)
    async with db.transaction() as connection:
        first_load = await connection.fetchval(sql.TAKE_TURN) == 1
        changes = compare(await connection.fetch(sql.CURRENT), loaded)
        if starting and (other := await connection.fetchrow(daemons.SUPERSEDED_BY, *starting, digest)):
            message = f"The flows from {other['config']} on {other['host']} hold. A reload deploys this daemon's files"
            log.warning("flows.differ", message=message, flows=changes.differing[:20])
            return None
        removed = changes.absent if remove else []
        await _store_flows(connection, loaded, changes, removed)
        await _store_triggers(connection, loaded, db.now(), first_load)
        await connection.execute(sql.STORE_EXPORTERS, list(changes.revisions), *columns(exporters, 6))
        if deployer:
            await connection.execute(daemons.DEPLOYED, *deployer, digest)
    for one in loaded:
        runtime.flows.keep(one.flow, changes.revisions[one.flow.key])
    log.info(
        "flows.loaded",
        flows=len(loaded),
        changed=len(changes.added) + len(changes.updated),
        added=changes.added[:20],
        updated=changes.updated[:20],
        removed=removed,
    )
    await db.wakeups.notify("events")
    await db.wakeups.notify("ticks")
    await db.with_retries(lambda: log_given_up(db))
    return changes


def _exporters(loaded: list[Loaded]) -> list[tuple[Any, ...]]:
    exporters = [row for one in loaded for row in configured_exporters(one.flow)]
    owners: dict[tuple[str, ...], str] = {}
    for flow_key, task_id, *offset, _ in exporters:
        if (other := owners.setdefault(tuple(map(str, offset)), flow_key)) != flow_key:
            raise BadInput(f"{flow_key}: {task_id} would share its offsets with {other}. Give one an `offsetKey`")
    return exporters


async def _store_flows(connection: Connection, loaded: list[Loaded], changes: Changes, removed: list[str]) -> None:
    keys = {*changes.added, *changes.updated}
    changed = [(flow, source, changes.revisions[flow.key]) for flow, source, _ in loaded if flow.key in keys]
    sources = [{"flow": flow.key, "revision": revision, "source": source} for flow, source, revision in changed]
    await connection.execute(sql.STORE, sources, [flow_row(flow, revision) for flow, _, revision in changed], removed)


def flow_row(flow: Flow, revision: int) -> Json:
    limit, behavior = (flow.concurrency.limit, flow.concurrency.behavior) if flow.concurrency else (None, None)
    names = {"key": flow.key, "namespace": flow.namespace, "id": flow.id, "revision": revision}
    return names | {"disabled": flow.disabled, "concurrency_limit": limit, "concurrency_behavior": behavior}


async def _store_triggers(connection: Connection, loaded: list[Loaded], now: datetime, first_load: bool) -> None:
    """Compares the triggers of unchanged flows too, which mends one that could not be read."""
    keys = [one.flow.key for one in loaded]
    stored = {(row["flow"], row["id"]): row for row in await connection.fetch(sql.TRIGGERS, keys)}
    rows: list[Json] = []
    dropped: list[tuple[str, ...]] = []
    for flow, source, _ in loaded:
        for trigger, written in zip(flow.triggers, source.get("triggers") or [], strict=True):
            old = stored.pop((flow.key, trigger.id), None)
            disabled, timed = flow.disabled or trigger.disabled, not isinstance(trigger, EventTrigger)
            if old and (disabled or _has_other_type(old, trigger)):
                dropped.append((flow.key, trigger.id, "it was disabled" if disabled else "its type was changed"))
                old = None
            written = {name: value for name, value in written.items() if value is not None}
            if not disabled and (not old or old["suspended"] or old["source"] != written):
                due = first_due(trigger, now, old["due"] if old and not _skips_missed_ticks(old, trigger) else None)
                rows.append({"flow": flow.key, "id": trigger.id, "timed": timed, "source": written, "due": due})
    await drop_triggers(connection, dropped + [(*key, "it was removed from its flow") for key in stored])
    await connection.execute(sql.STORE_TRIGGERS, rows, first_load)
    await connection.execute(sql.RESUME_TRIGGERS, keys)


def _has_other_type(old: Row, trigger: Trigger) -> bool:
    """A stored trigger that no longer says its type is judged by whether it is timed."""
    name = str(old["source"].get("type")) if isinstance(old["source"], dict) else ""
    return name != trigger.type if name in TYPES else old["timed"] == isinstance(trigger, EventTrigger)


def _skips_missed_ticks(old: Row, trigger: Trigger) -> bool:
    return old["suspended"] and isinstance(trigger, Schedule) and trigger.recover_missed_schedules == "NONE"
