"""The commands run, migrate and status."""

import gc
from typing import Any

import structlog
import uvloop

from assetd.app.status import MAX_EXPORT_LAG, MAX_LAG, show
from assetd.cli.main import config_file
from assetd.cli.output import (
    DEFAULT,
    Output,
    count,
    describe_check,
    describe_failed_run,
    describe_missing,
    describe_waits,
    print_json,
    print_table,
    say,
    seconds_of,
)
from assetd.cli.session import session
from assetd.config.settings import Http, find_config, load_config
from assetd.model.errors import AssetdError, BadInput, first_cause
from assetd.model.times import parse_duration
from assetd.service import logs, systemd
from assetd.service.daemon import Daemon, Listener


def run() -> int:
    """Run the daemon. SIGHUP reloads the flows and the config, and SIGTERM stops it."""

    async def serve() -> None:
        await Daemon(await load_config(find_config(config_file.get())), _listener).run()

    logs.configure()
    # A batch is tens of thousands of short-lived objects. At the default of 700, collecting took a quarter of the time.
    gc.freeze()
    gc.set_threshold(50_000, 5, 5)
    log, status = structlog.get_logger(), 0
    try:
        uvloop.run(serve())
    except* AssetdError as errors:
        error = first_cause(errors)
        for line in str(error).splitlines():
            log.error("daemon.refused", error=line)
        status = 2 if isinstance(error, BadInput) else 1
    except* Exception:
        log.error("daemon.crashed", exc_info=True)
        status = 1
    systemd.notify("STATUS=Ended with an error: see the log" if status else "STATUS=Stopped")
    return status


def _listener(settings: Http) -> Listener:
    from assetd.web import listener  # A daemon without `http` is spared its memory.

    return listener.Listener(settings)


async def migrate() -> None:
    """Bring the database's schema up to date. An older daemon that is still running then stops."""
    async with session(quiet=False, beside_daemons=True) as call:
        say(f"The schema is up to date, at version {await call.schema_version()}.")


async def status(
    *, check: bool = False, max_lag: str | None = None, max_export_lag: str | None = None, output: Output = DEFAULT
) -> int:
    """Show daemons, lag, the queue, next ticks and parked items.

    Parameters
    ----------
    check
        Exit with 1 on lag or parked items.
    max_lag
        How long a report, an event or an execution may wait while a daemon is alive. By default 1m.
    max_export_lag
        How long a lineage event may wait for an exporter. By default 26h.
    """
    lag, export_lag = parse_duration(max_lag or MAX_LAG), parse_duration(max_export_lag or MAX_EXPORT_LAG)
    async with session() as call:
        found = await call(show, max_lag=lag, max_export_lag=export_lag)
    if output.json:
        print_json(found)
    else:
        print_table(_rows(found))
        say()
        lines = [f"Problem: {problem}" for problem in found["problems"]]
        lines += (f"Warning: {one['message']}" for one in found["warnings"])
        failed = {"failed check": found["failedCheckCount"], "failed outside job": found["failedJobCount"]}
        if counts := [count(number, noun) for noun, number in failed.items() if number]:
            lines.append(f"Data: {' and '.join(counts)}. `assetd why ASSET` says what keeps an asset back.")
        say("\n".join(lines) or "No problems.")
    return 1 if check and found["problems"] else 0


def _rows(status: Any) -> list[tuple[str, str]]:
    def lag(stage: Any, noun: str) -> str:
        behind = (
            f"{count(stage['lag'], noun)} behind, for {stage['lagSeconds']:.0f} s" if stage["lag"] else "up to date"
        )
        return behind + holding(stage)

    def holding(stage: Any) -> str:
        return "; holds back retention" if stage.get("holdsRetention") else ""

    def describe_daemon(daemon: Any) -> str:
        differs = f"; the flow files of its {daemon['config']} differ from the stored flows" * daemon["filesDiffer"]
        return f"{daemon['host']}, pid {daemon['pid']}, since {seconds_of(daemon['started'])}{differs}"

    def describe_exporter(exporter: Any) -> str:
        return f"{exporter['flow']} {exporter['id']}: {lag(exporter, 'event')}"

    def describe_failure(failure: Any) -> str:
        latest = f"{failure['executionId']} at {seconds_of(failure['endDate'])}: {failure['error'] or '':.200}"
        return f"{failure['flow']}: {count(failure['count'], 'execution')} in the last day, last {latest}"

    queue = status["queue"]
    daemons = [("Daemon", describe_daemon(daemon)) for daemon in status["daemons"]]
    return [
        *(daemons or [("Daemon", "none is alive")]),
        ("Inbox", lag(status["inbox"], "report")),
        ("Triggers", lag(status["triggers"], "event")),
        ("Queue", f"{queue['queued']:,} queued, {queue['running']:,} running"),
        *(("Paused", f"{flow['flow']}, with {flow['queued']:,} queued") for flow in queue["paused"]),
        *(("Exporter", describe_exporter(one)) for one in status["exporters"]),
        *(("Next tick", f"{tick['flow']} {tick['triggerId']}: {seconds_of(tick['next'])}") for tick in status["ticks"]),
        *(("Waiting", wait) for wait in describe_waits(status)),
        *(("Missing", describe_missing(trigger)) for trigger in status["missingTriggers"]),
        *(("Missing", f"the flow of the exporter {describe_exporter(one)}") for one in status["missingExporters"]),
        *(("Failed", describe_failure(failure)) for failure in status["failedExecutions"]),
        *(("Failed job", describe_failed_run(failure)) for failure in status["failedJobs"]),
        *(("Failed check", f"{check['asset']}: {describe_check(check)}") for check in status["failedChecks"]),
        ("Parked", f"{status['parked']:,}"),
    ]
