"""What is behind, what waits, and what is wrong."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from typing_extensions import TypedDict

from assetd.app.actions import Span, action
from assetd.app.assets import ResultJson, describe_result
from assetd.app.readiness import MOST_HOLDS_SHOWN, judge_of
from assetd.app.warnings import WarningJson, lineage_warnings
from assetd.model.actors import Actor
from assetd.model.groups import HoldJson
from assetd.model.times import iso
from assetd.model.values import Json
from assetd.runtime import Runtime
from assetd.shipper.offsets import ExporterPosition, exporter_positions
from assetd.storage import daemons, flows, groups, jobs, received, results, sources, status
from assetd.storage.database import Database
from assetd.triggers.waiting import held_groups
from assetd.troubles.failures import FAILED_JOBS_KEPT

MAX_LAG = timedelta(minutes=1)
MAX_EXPORT_LAG = timedelta(hours=26)
_MOST_LISTED = 10
"""How many failed checks and failed jobs it lists, and how many groups of each trigger."""


class DaemonJson(TypedDict):
    host: str
    pid: int
    started: str
    config: str | None
    filesDiffer: bool


class HeadJson(TypedDict):
    events: int
    lineage: int


class LagJson(TypedDict):
    lag: int
    lagSeconds: float


class TriggerLagJson(LagJson):
    holdsRetention: bool


class PausedFlowJson(TypedDict):
    flow: str
    queued: int


class QueueJson(TypedDict):
    queued: int
    running: int
    lagSeconds: float
    paused: list[PausedFlowJson]


class ExporterJson(TypedDict):
    flow: str
    taskId: str
    id: str
    position: int
    lag: int
    lagSeconds: float
    lastState: str | None
    """How its own part of the last run ended, whatever the other exporters and the flow did."""
    holdsRetention: bool
    error: str | None
    executionId: str | None
    lastRun: str | None


class SourceStateJson(TypedDict):
    asset: str
    url: str
    lastPoll: str | None
    lagSeconds: float
    """How long its next poll is overdue."""
    error: str | None


class TickJson(TypedDict):
    flow: str
    triggerId: str
    next: str
    lagSeconds: float


class WaitingJson(TypedDict):
    flow: str
    triggerId: str
    since: str
    until: str | None
    missing: list[str]
    holdsRetention: bool
    id: str
    partition: str | None
    holds: list[HoldJson]


class FailedCheckJson(ResultJson):
    asset: str


class FailedJobJson(TypedDict):
    time: str
    run: Json


class SuspendedJson(TypedDict):
    flow: str
    triggerId: str
    waiting: int
    lag: int


class MissingTriggerJson(SuspendedJson):
    since: str
    keptUntil: str | None


class FailedTriggerJson(SuspendedJson):
    error: str | None


class FailingFlowJson(TypedDict):
    flow: str
    count: int
    executionId: str
    error: str | None
    endDate: str


class HealthJson(TypedDict):
    """The part of the status that is about assetd itself, and not about the data."""

    daemons: list[DaemonJson]
    head: HeadJson
    inbox: LagJson
    triggers: TriggerLagJson
    queue: QueueJson
    exporters: list[ExporterJson]
    sources: list[SourceStateJson]
    ticks: list[TickJson]
    missingTriggers: list[MissingTriggerJson]
    missingExporters: list[ExporterJson]
    failedTriggers: list[FailedTriggerJson]
    parked: int


class StatusJson(HealthJson):
    waiting: list[WaitingJson]
    failedExecutions: list[FailingFlowJson]
    problems: list[str]
    warnings: list[WarningJson]
    waitingGroups: int
    failedChecks: list[FailedCheckJson]
    failedCheckCount: int
    failedJobs: list[FailedJobJson]
    failedJobCount: int


@action("read")
async def has_daemon(runtime: Runtime, actor: Actor) -> bool:
    """Say whether a daemon is alive."""
    return await daemons.any_alive(runtime.db)


@action("read")
async def clock(runtime: Runtime, actor: Actor) -> str:
    """Give the database's time."""
    return iso(await runtime.db.read_clock())


@action("read", all_namespaces=True)
async def show(
    runtime: Runtime,
    actor: Actor,
    *,
    max_lag: Span = MAX_LAG,
    max_export_lag: Span = MAX_EXPORT_LAG,
    details: bool = True,
) -> StatusJson:
    """Show daemons, lag, the queue, next ticks and parked items, and what among these is a problem.

    Without `details` it leaves out the warnings and the list of what waits, which take the longest.
    """
    db = runtime.db
    backlog = await status.backlog(db)
    ages = _Ages(backlog.now, runtime.config.retention.events)
    checks = await results.failed_checks(db, _MOST_LISTED) if backlog.any_failed_check else []
    jobs_since = backlog.now - FAILED_JOBS_KEPT
    failed_jobs, job_count = await jobs.failed(db, jobs_since, _MOST_LISTED) if backlog.any_failed_job else ([], 0)
    failing = await status.failing_flows(db) if backlog.any_failed else []
    figures = await health(runtime, backlog)
    return StatusJson(
        **figures,
        waiting=await _waiting(runtime, ages) if backlog.any_waiting and details else [],
        failedExecutions=[_failing(one) for one in failing],
        problems=problems(figures, max_lag, max_export_lag),
        warnings=await lineage_warnings(runtime) if details else [],
        waitingGroups=sum(one.groups for one in await groups.counts(db)) if backlog.any_waiting else 0,
        failedChecks=[{**describe_result(one, actor), "asset": one.asset_id} for one in checks],
        failedCheckCount=checks[0].total if checks else 0,
        failedJobs=[FailedJobJson(time=one.time, run=one.run.to_json()) for one in failed_jobs],
        failedJobCount=job_count,
    )


async def health(runtime: Runtime, backlog: status.Backlog) -> HealthJson:
    db, config = runtime.db, runtime.config
    ages = _Ages(backlog.now, config.retention.events)
    exporters = [await _exporter(db, one, backlog.lineage, ages) for one in await exporter_positions(db)]
    missing_flows = await flows.missing(db) if backlog.any_missing else {}
    queues = await status.queues(db)
    suspended = await status.suspended_triggers(db) if backlog.any_suspended else []
    return HealthJson(
        daemons=[_daemon(one) for one in await daemons.alive(db)],
        head=HeadJson(events=backlog.event, lineage=backlog.lineage),
        inbox=LagJson(lag=backlog.inbox, lagSeconds=ages.of(backlog.inbox_since)),
        triggers=TriggerLagJson(
            lag=backlog.event - backlog.cursor,
            lagSeconds=ages.of(backlog.unread_since),
            holdsRetention=ages.is_past_retention(backlog.unread_since),
        ),
        queue=QueueJson(
            queued=sum(one.queued for one in queues),
            running=backlog.running,
            lagSeconds=max((ages.of(one.since) for one in queues if not one.paused), default=0.0),
            paused=[PausedFlowJson(flow=one.flow, queued=one.queued) for one in queues if one.paused],
        ),
        exporters=[one for one in exporters if one["flow"] not in missing_flows],
        sources=[_source(one, ages) for one in await sources.states(db)] if backlog.any_source else [],
        ticks=[
            TickJson(flow=one.flow, triggerId=one.id, next=iso(one.due), lagSeconds=ages.of(one.due))
            for one in await status.next_ticks(db)
        ],
        missingTriggers=list(_missing(suspended, config.retention.missing_flows)),
        missingExporters=[one for one in exporters if one["flow"] in missing_flows],
        failedTriggers=[{**_suspended(one), "error": one.error} for one in suspended if not one.missing_since],
        parked=backlog.parked,
    )


class _Ages(NamedTuple):
    now: datetime
    retention: timedelta | None

    def of(self, moment: datetime | None) -> float:
        return max(0.0, round((self.now - moment).total_seconds(), 3)) if moment else 0.0

    def is_past_retention(self, moment: datetime | None) -> bool:
        return bool(self.retention and self.of(moment) > self.retention.total_seconds())


async def _exporter(db: Database, exporter: ExporterPosition, head: int, ages: _Ages) -> ExporterJson:
    position = exporter.place.position
    last = await status.last_shipment(db, exporter.flow, exporter.task_id, exporter.offset.exporter)
    if exporter.relays:
        lag, oldest = await received.backlog(db, exporter.place)
    else:
        lag, oldest = head - position, await status.oldest_lineage_after(db, position) if position < head else None
    return ExporterJson(
        flow=exporter.flow,
        taskId=exporter.task_id,
        id=exporter.offset.exporter,
        position=position,
        lag=max(0, lag),
        lagSeconds=ages.of(oldest),
        lastState=last.state if last else None,
        holdsRetention=ages.is_past_retention(oldest),
        error=last.error if last else None,
        executionId=last.execution_id if last else None,
        lastRun=iso(last.ended) if last else None,
    )


def _source(one: sources.SourceState, ages: _Ages) -> SourceStateJson:
    return SourceStateJson(
        asset=one.asset_id,
        url=one.url,
        lastPoll=iso(one.last_poll) if one.last_poll else None,
        lagSeconds=ages.of(one.due),
        error="no daemon that is alive has it in its config" if one.is_abandoned else one.error,
    )


def _daemon(one: daemons.LiveDaemon) -> DaemonJson:
    return DaemonJson(
        host=one.host, pid=one.pid, started=iso(one.started), config=one.config, filesDiffer=one.files_differ
    )


def _failing(one: status.FailingFlow) -> FailingFlowJson:
    return FailingFlowJson(
        flow=one.flow, count=one.failures, executionId=one.id, error=one.error, endDate=iso(one.ended)
    )


def _suspended(one: status.SuspendedTrigger) -> SuspendedJson:
    return SuspendedJson(flow=one.flow, triggerId=one.id, waiting=one.waiting, lag=one.lag)


def _missing(suspended: list[status.SuspendedTrigger], kept_for: timedelta | None) -> Iterator[MissingTriggerJson]:
    for one in suspended:
        if since := one.missing_since:
            yield {**_suspended(one), "since": iso(since), "keptUntil": iso(since + kept_for) if kept_for else None}


async def _waiting(runtime: Runtime, ages: _Ages) -> list[WaitingJson]:
    found = []
    async for _, group, holds in held_groups(judge_of(runtime), most_each=_MOST_LISTED):
        missing = [name for hold in holds if hold.kind == "INPUT" for name in hold.assets]
        until = next((hold.until for hold in holds if hold.kind == "DEBOUNCE"), None) if holds else group.due
        found.append(
            WaitingJson(
                flow=group.key.flow,
                triggerId=group.key.trigger_id,
                since=iso(group.first),
                until=iso(max(until, group.last)) if until and not missing else None,
                missing=missing,
                holdsRetention=ages.is_past_retention(group.first),
                id=group.id,
                partition=group.key.partition or None,
                holds=[hold.to_json() for hold in holds[:MOST_HOLDS_SHOWN]],
            )
        )
    return found


def lag_problems(status: HealthJson, max_lag: timedelta) -> list[str]:
    found = []
    unpaused = status["queue"]["queued"] - sum(flow["queued"] for flow in status["queue"]["paused"])
    for count, seconds, what in (
        (status["inbox"]["lag"], status["inbox"]["lagSeconds"], "report waiting in the inbox"),
        (status["triggers"]["lag"], status["triggers"]["lagSeconds"], "event waiting for the triggers"),
        (unpaused, status["queue"]["lagSeconds"], "execution waiting in the queue"),
    ):
        if count and (not status["daemons"] or seconds > max_lag.total_seconds()):
            found.append(
                f"{_counted(count, what)}, for {seconds:.0f} s"
                + ("" if status["daemons"] else ", and no daemon is alive")
            )
    # With a daemon alive, a late tick only waits for the schedule's previous run.
    for tick in () if status["daemons"] else status["ticks"]:
        if tick["lagSeconds"] > max_lag.total_seconds():
            found.append(f"{tick['flow']} has been due for {tick['lagSeconds']:.0f} s, and no daemon is alive")
    return found


def problems(status: HealthJson, max_lag: timedelta = MAX_LAG, max_export_lag: timedelta = MAX_EXPORT_LAG) -> list[str]:
    """A sentence for each thing in a status that needs a person."""
    found = lag_problems(status, max_lag)
    for exporter in status["exporters"]:
        failing = exporter["lastState"] == "FAILED"
        if exporter["lag"] and (failing or exporter["lagSeconds"] > max_export_lag.total_seconds()):
            behind = (
                f"the exporter {exporter['id']} of {exporter['flow']} is {_counted(exporter['lag'], 'event behind')}"
            )
            reason = f", and its last run failed: {exporter['error']}" if failing else ""
            found.append(f"{behind}, for {exporter['lagSeconds']:.0f} s{reason}")
    for source in status["sources"]:
        name = f"the source {source['url']} of {source['asset']}"
        if source["error"]:
            found.append(f"{name}: {source['error']}")
        elif source["lagSeconds"] > max_lag.total_seconds():
            no_daemon = "" if status["daemons"] else ", and no daemon is alive"
            found.append(f"a poll of {name} has been due for {source['lagSeconds']:.0f} s{no_daemon}")
    for trigger in status["failedTriggers"]:
        name = f"the trigger {trigger['triggerId']} of {trigger['flow']}"
        found.append(f"{name} has failed, and keeps its place until a reload: {trigger['error']}")
    if status["parked"]:
        found.append(f"{_counted(status['parked'], 'item parked')}: see `assetd parked list`")
    return found


def _counted(number: int, phrase: str) -> str:
    return f"{number:,} {phrase if number == 1 else phrase.replace(' ', 's ', 1)}"
