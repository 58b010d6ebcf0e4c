"""The command status."""

from typing import Any

from assetd.cli import actions
from assetd.cli.output import (
    DEFAULT,
    Output,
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
from assetd.model.times import parse_duration
from assetd.model.values import counted


async def show(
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
    given = {"max_lag": max_lag, "max_export_lag": max_export_lag}
    lags: dict[str, Any] = {name: parse_duration(text) for name, text in given.items() if text}
    async with session() as call:
        found = await call(actions.status.show, **lags)
    if output.json:
        print_json(found)
    else:
        print_table(_rows(found))
        say()
        lines = [f"Problem: {problem}" for problem in found["problems"]]
        lines += (f"Warning: {one['message']}" for one in found["warnings"])
        failed = {"failed check": found["failedCheckCount"], "failed outside job": found["failedJobCount"]}
        if counts := [counted(number, noun) for noun, number in failed.items() if number]:
            lines.append(f"Data: {' and '.join(counts)}. `assetd why ASSET` says what keeps an asset back.")
        say("\n".join(lines) or "No problems.")
    return 1 if check and found["problems"] else 0


def _rows(status: Any) -> list[tuple[str, str]]:
    def lag(stage: Any, noun: str) -> str:
        behind = (
            f"{counted(stage['lag'], noun)} behind, for {stage['lagSeconds']:.0f} s" if stage["lag"] else "up to date"
        )
        return behind + holding(stage)

    def holding(stage: Any) -> str:
        return "; holds back retention" if stage.get("holdsRetention") else ""

    def describe_daemon(daemon: Any) -> str:
        differs = f"; the flow files of its {daemon['config']} differ from the stored flows" * daemon["filesDiffer"]
        return f"{daemon['host']}, pid {daemon['pid']}, since {seconds_of(daemon['started'])}{differs}"

    def describe_exporter(exporter: Any) -> str:
        failure = f"; its last run failed: {exporter['error']:.200}" if exporter.get("error") else ""
        return f"{exporter['flow']} {exporter['id']}: {lag(exporter, 'event')}{failure}"

    def describe_source(source: Any) -> str:
        polled = f"polled at {seconds_of(source['lastPoll'])}" if source["lastPoll"] else "not polled yet"
        return f"{source['asset']} from {source['url']}: {polled}{', with an error' if source['error'] else ''}"

    def describe_failure(failure: Any) -> str:
        latest = f"{failure['executionId']} at {seconds_of(failure['endDate'])}: {failure['error'] or '':.200}"
        return f"{failure['flow']}: {counted(failure['count'], 'execution')} in the last day, last {latest}"

    queue = status["queue"]
    daemons = [("Daemon", describe_daemon(daemon)) for daemon in status["daemons"]]
    return [
        *(daemons or [("Daemon", "none is alive")]),
        *(("Source", describe_source(source)) for source in status["sources"]),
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
