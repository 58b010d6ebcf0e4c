"""What is behind, what waits, and what is wrong."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from assetd.config.settings import Config
from assetd.model.errors import BadInput
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.shipper.offsets import exporter_positions
from assetd.storage import daemons
from assetd.storage import status as sql
from assetd.storage.connection import Row
from assetd.storage.database import Database
from assetd.triggers.plan import Group
from assetd.triggers.stored import read_event_trigger

MAX_LAG = timedelta(minutes=1)
MAX_EXPORT_LAG = timedelta(hours=26)


async def read_status(db: Database, config: Config) -> Json:
    [backlog] = await db.fetch(sql.BACKLOG)

    def age(moment: datetime | None) -> float:
        return max(0.0, round((backlog["now"] - moment).total_seconds(), 3)) if moment else 0.0

    def past_retention(seconds: float) -> bool:
        return bool(config.retention.events and seconds > config.retention.events.total_seconds())

    exporters = []
    for flow, task_id, offset, position in await exporter_positions(db):
        [row] = await db.fetch(sql.EXPORTER_BACKLOG, position, flow)
        exporters.append(
            {"flow": flow, "taskId": task_id, "id": offset.exporter, "position": position}
            | {
                "lag": max(0, backlog["lineage"] - position),
                "lagSeconds": age(row["oldest"]),
                "lastState": row["last_state"],
            }
            | {"holdsRetention": past_retention(age(row["oldest"]))}
        )
    missing = {row["key"] for row in await db.fetch(sql.MISSING_FLOWS)}
    queued = await db.fetch(sql.QUEUED)
    unread = age(backlog["unread_since"])
    suspended = await db.fetch(sql.SUSPENDED)
    failed = [_suspended(row) | {"error": row["error"]} for row in suspended if not row["missing_since"]]
    waiting = []
    for row in await db.fetch(sql.WAITS):
        with suppress(BadInput):  # The next daemon to read that trigger suspends it.
            waiting.append(_waiting(row) | {"holdsRetention": past_retention(age(row["oldest"]))})
    return {
        "daemons": [_daemon(row) for row in await db.fetch(daemons.ALIVE_WITH_FILES)],
        "head": {"events": backlog["event"], "lineage": backlog["lineage"]},
        "inbox": {"lag": backlog["inbox"], "lagSeconds": age(backlog["inbox_since"])},
        "triggers": {
            "lag": backlog["event"] - backlog["cursor"],
            "lagSeconds": unread,
            "holdsRetention": past_retention(unread),
        },
        "queue": {
            "queued": sum(row["queued"] for row in queued),
            "running": backlog["running"],
            "lagSeconds": max((age(row["since"]) for row in queued if not row["paused"]), default=0.0),
            "paused": [{"flow": row["key"], "queued": row["queued"]} for row in queued if row["paused"]],
        },
        "exporters": [one for one in exporters if one["flow"] not in missing],
        "ticks": [
            {"flow": tick["flow"], "triggerId": tick["id"], "next": iso(tick["due"]), "lagSeconds": age(tick["due"])}
            for tick in await db.fetch(sql.TICKS)
        ],
        "waiting": waiting,
        "missingTriggers": [_missing(row, config.retention.missing_flows) for row in suspended if row["missing_since"]],
        "missingExporters": [one for one in exporters if one["flow"] in missing],
        "failedTriggers": failed,
        "failedExecutions": [_failure(row) for row in await db.fetch(sql.FAILURES)],
        "parked": backlog["parked"],
    }


def _daemon(row: Row) -> Json:
    process = {"host": row["host"], "pid": row["pid"], "started": iso(row["started"])}
    return process | {"config": row["config"], "filesDiffer": bool(row["files_differ"])}


def _failure(row: Row) -> Json:
    latest = {"executionId": row["id"], "error": row["error"], "endDate": iso(row["ended"])}
    return {"flow": row["flow"], "count": row["count"], **latest}


def _suspended(row: Row) -> Json:
    return {"flow": row["flow"], "triggerId": row["id"], "waiting": row["waiting"], "lag": row["lag"]}


def _missing(row: Row, kept_for: timedelta | None) -> Json:
    since = row["missing_since"]
    return _suspended(row) | {"since": iso(since), "keptUntil": iso(since + kept_for) if kept_for else None}


def _waiting(row: Row) -> Json:
    trigger, group = read_event_trigger(row["source"]), Group.from_json(row["waiting"])
    until = row["due"] and iso(row["due"])
    return {
        "flow": row["flow"],
        "triggerId": row["id"],
        "since": iso(group.first),
        "until": until,
        "missing": group.missing(trigger),
    }


def problems(status: Any, max_lag: timedelta = MAX_LAG, max_export_lag: timedelta = MAX_EXPORT_LAG) -> list[str]:
    found = []
    unpaused = status["queue"]["queued"] - sum(flow["queued"] for flow in status["queue"]["paused"])
    for stage, count, what in (
        ("inbox", status["inbox"]["lag"], "report waiting in the inbox"),
        ("triggers", status["triggers"]["lag"], "event waiting for the triggers"),
        ("queue", unpaused, "execution waiting in the queue"),
    ):
        seconds = status[stage]["lagSeconds"]
        if count and (not status["daemons"] or seconds > max_lag.total_seconds()):
            found.append(
                f"{_counted(count, what)}, for {seconds:.0f} s"
                + ("" if status["daemons"] else ", and no daemon is alive")
            )
    # With a daemon alive, a late tick only waits for the schedule's previous run.
    for tick in () if status["daemons"] else status["ticks"]:
        if tick["lagSeconds"] > max_lag.total_seconds():
            found.append(f"{tick['flow']} has been due for {tick['lagSeconds']:.0f} s, and no daemon is alive")
    for exporter in status["exporters"]:
        failing = exporter["lastState"] == "FAILED"
        if exporter["lag"] and (failing or exporter["lagSeconds"] > max_export_lag.total_seconds()):
            behind = (
                f"the exporter {exporter['id']} of {exporter['flow']} is {_counted(exporter['lag'], 'event behind')}"
            )
            found.append(
                f"{behind}, for {exporter['lagSeconds']:.0f} s" + (", and its last run failed" if failing else "")
            )
    for trigger in status["failedTriggers"]:
        name = f"the trigger {trigger['triggerId']} of {trigger['flow']}"
        found.append(f"{name} has failed, and keeps its place until a reload: {trigger['error']}")
    if status["parked"]:
        found.append(f"{_counted(status['parked'], 'item parked')}: see `assetd parked list`")
    return found


def _counted(number: int, phrase: str) -> str:
    return f"{number:,} {phrase if number == 1 else phrase.replace(' ', 's ', 1)}"
