"""Stores the loaded flows, so that every daemon follows them."""

from datetime import datetime
from typing import Any

import structlog

from assetd.flows.flow import Flow
from assetd.flows.loading import Loaded
from assetd.flows.triggers import EventTrigger
from assetd.model.errors import BadInput
from assetd.model.values import Json, dumps
from assetd.runner.services import Services
from assetd.shipper.task import configured_exporters
from assetd.storage import flows as sql
from assetd.storage.connection import Connection, columns
from assetd.storage.database import Database
from assetd.triggers.ticks import first_due

log = structlog.get_logger()


async def differing(db: Database, loaded: list[Loaded]) -> list[str]:
    """The flows whose files say something else than the database."""
    stored = {row["key"]: row["source"] for row in await db.fetch(sql.CURRENT) if not row["removed"]}
    files = {one.flow.key: dumps(one.source) for one in loaded}
    return sorted(key for key in stored | files if stored.get(key) != files.get(key))


async def deploy(services: Services, loaded: list[Loaded]) -> None:
    """All or nothing. A changed flow gets a new revision, and one whose file is gone is removed."""
    db = services.db
    exporters = [row for one in loaded for row in configured_exporters(one.flow)]
    owners: dict[tuple[str, ...], str] = {}
    for flow_key, task_id, *offset, _ in exporters:
        if (other := owners.setdefault(tuple(map(str, offset)), flow_key)) != flow_key:
            raise BadInput(f"{flow_key}: {task_id} would share its offsets with {other}. Give one an `offsetKey`")
    async with db.transaction() as connection:
        first_load = await connection.fetchval(sql.TAKE_TURN) == 1
        stored = {row["key"]: row for row in await connection.fetch(sql.CURRENT)}
        revisions: dict[str, int] = {}
        changed: list[Loaded] = []
        for one in loaded:
            old = stored.get(one.flow.key)
            same = bool(old and not old["removed"] and old["source"] == dumps(one.source))
            revisions[one.flow.key] = (old["revision"] if old else 0) + (not same)
            changed += [] if same else [one]
        removed = [key for key, row in stored.items() if key not in revisions and not row["removed"]]
        sources = [{"flow": flow.key, "revision": revisions[flow.key], "source": source} for flow, source, _ in changed]
        await connection.execute(
            sql.STORE, sources, [_row(one.flow, revisions[one.flow.key]) for one in changed], removed
        )
        await _store_triggers(connection, changed, removed, db.now(), first_load)
        await connection.execute(sql.STORE_EXPORTERS, *columns(exporters, 6))
    for one in loaded:
        services.flows.keep(one.flow, revisions[one.flow.key])
    log.info("flows.loaded", flows=len(loaded), changed=len(changed), removed=removed)
    await db.wake("events")
    await db.wake("ticks")


def _row(flow: Flow, revision: int) -> Json:
    limit, behavior = (flow.concurrency.limit, flow.concurrency.behavior) if flow.concurrency else (None, None)
    names = {"key": flow.key, "namespace": flow.namespace, "id": flow.id, "revision": revision}
    return names | {"disabled": flow.disabled, "concurrency_limit": limit, "concurrency_behavior": behavior}


async def _store_triggers(
    connection: Connection, changed: list[Loaded], removed: list[str], now: datetime, first_load: bool
) -> None:
    affected = {*removed, *(one.flow.key for one in changed)}
    unclaimed = {
        (row["flow"], row["id"]): row for row in await connection.fetch(sql.TRIGGERS) if row["flow"] in affected
    }
    rows: list[Any] = []
    for flow, source, _ in changed:
        for trigger, written in zip(flow.triggers, source.get("triggers") or [], strict=True):
            if flow.disabled or trigger.disabled:
                continue
            written = {name: value for name, value in written.items() if value is not None}
            old = unclaimed.get((flow.key, trigger.id))
            old = unclaimed.pop((flow.key, trigger.id)) if old and old["source"]["type"] == trigger.type else None
            if not old or old["source"] != written:
                due = first_due(trigger, now, old and old["due"])
                timed = not isinstance(trigger, EventTrigger)
                rows.append({"flow": flow.key, "id": trigger.id, "timed": timed, "source": written, "due": due})
    await connection.execute(sql.DROP_TRIGGERS, *columns(unclaimed, 2))
    await connection.execute(sql.STORE_TRIGGERS, rows, first_load)
