"""`flow test` and `flow diff`. Both read flow files, so they always work locally."""

import signal
from collections import Counter
from collections.abc import Awaitable, Iterator
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import anyio
from cyclopts import Parameter

from assetd.cli.arguments import pairs
from assetd.cli.main import config_file
from assetd.cli.output import note, print_json, print_table, say
from assetd.config.secrets import without_passwords
from assetd.config.settings import NEEDED_ONLY_TO_RUN, Config, find_config, load_config
from assetd.flows.loading import load_flows
from assetd.flows.steps import names_of
from assetd.model.errors import BadInput, Interrupted
from assetd.model.states import SUCCEEDED
from assetd.model.values import as_text, counted, storable
from assetd.service import logs
from assetd.service.diff import FateJson, what_a_reload_does
from assetd.service.flow_test import FlowTest, TestJson, for_reading
from assetd.service.rehearsal import LineJson, RunJson
from assetd.service.rendering import RenderedJson
from assetd.triggers.by_hand import Cue
from assetd.triggers.trial import TriggerJson

_VERDICTS = {True: "would match", False: "would not match", None: "may match"}
_HOLDS = {True: "yes", False: "NO", None: "at run time"}


async def test(
    file: Path,
    /,
    *,
    event: str | None = None,
    date: str | None = None,
    partition: str | None = None,
    trigger: str | None = None,
    inputs: Annotated[list[str] | None, Parameter(name=["--input", "-i"], json_list=False)] = None,
    run: bool = False,
    json: bool = False,
) -> int:
    """Render the tasks of a flow file, and say whether its trigger would match. Nothing is stored.

    Parameters
    ----------
    file
        The flow's file. It need not be among those of the config.
    event
        Take this asset's latest event, or make one up.
    date
        Take the Schedule's tick at this time.
    partition
        Take this partition.
    trigger
        The id of the trigger. By default the one that fits, or with none of those flags the first.
    inputs
        KEY=VALUE, once for each input.
    run
        Also run the tasks, with their real effects outside assetd, and print the assets that they would record.
    json
        Print one JSON object for each flow.
    """
    logs.configure(quiet=True)
    cue = Cue(*(text and storable(text) for text in (event, date, partition, trigger)))
    given, failed = pairs(inputs, "--input"), False
    cue.flag()
    config = await load_config(find_config(config_file.get()), optional_keys=names_of(Config))
    if not (flows := load_flows(config.model_copy(update={"flows": [file]}))):
        raise BadInput(f"there is no flow in {file}")
    async with for_reading(config, lambda text: note(without_passwords(text))) as runtime:
        for loaded in flows:
            one, lines, ran = FlowTest(runtime, loaded), list[LineJson](), None
            result = await one.render(cue, given)
            if not json:
                _print_test(result)
            if run and not result["errors"]:
                if not json:
                    say("\nRunning it:")
                ran = await _until_a_signal(one.run(lines.append if json else _print_line))
            if json:
                print_json({**result, "run": ran and {**ran, "log": lines}})
            else:
                _print_run(result["flow"], ran) if ran else _print_summary(result, run)
            failed |= bool(result["errors"] or (ran and ran["state"] not in SUCCEEDED))
    return int(failed)


async def _until_a_signal(run: Awaitable[RunJson]) -> RunJson:
    """Cancelling a run ends the processes of its tasks, which the signal alone would leave behind."""

    async def watch() -> None:
        await anext(signals)
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            result = await run
            tasks.cancel_scope.cancel()
            return result
    raise Interrupted("interrupted. The task that was running is ended")


def _print_test(result: TestJson) -> None:
    if result["trigger"]:
        _print_trigger(result["flow"], result["trigger"])
    else:
        say(f"{result['flow']}, as started by hand")
    if result["inputs"]:
        say("\n".join(["", *_lines("inputs", result["inputs"], [], "")]))
    for task in result["tasks"]:
        say("\n".join(["", *_task_lines(task)]))
    if result["outputs"]:
        say("\n".join(["", *_lines("outputs", result["outputs"], [], "")]))
    for remark in result["notes"]:
        note(f"note: {remark}")
    for error in result["errors"]:
        note(f"error: {error}")


def _print_trigger(flow: str, trigger: TriggerJson) -> None:
    say(f"{flow}: {trigger['id']} {_VERDICTS[trigger['matches']]} {trigger['cause']}")
    rows = [(one["filter"], one["wanted"], one["actual"], _HOLDS[one["holds"]]) for one in trigger["filters"]]
    if rows:
        print_table([("FILTER", "WANTED", "ACTUAL", "HOLDS"), *rows], "  ")
    for hint in trigger["hints"]:
        say(f"  {hint}")


def _task_lines(task: RenderedJson) -> Iterator[str]:
    place = "" if task["parent"] == "tasks" else f", in {task['parent']}"
    skipped = f": skipped, as {task['skipped']}" if task["skipped"] else ""
    yield f"{task['id']} ({task['type'].removeprefix('io.kestra.plugin.')}{place}){skipped}"
    for name, value in task["properties"].items():
        yield from (indent(line, "  ") for line in _lines(name, value, task["atRunTime"], name))


def _lines(name: str, value: Any, at_run_time: list[str], path: str) -> Iterator[str]:
    """A property in the manner of YAML. `name` is empty for an item of a list."""
    label = f"{name}:" if name else "-"
    if value and isinstance(value, dict | list):
        inner = value.items() if isinstance(value, dict) else enumerate(value)
        lines = [
            indent(line, "  ")
            for key, item in inner
            for line in _lines(str(key) if isinstance(value, dict) else "", item, at_run_time, f"{path}.{key}")
        ]
        yield from [label, *lines] if name else ["-" + lines[0][1:], *lines[1:]]
        return
    text, remark = as_text(value), "  (known only at run time)" * (path in at_run_time)
    yield f"{label} |{remark}\n{indent(text.rstrip(), '  ')}" if "\n" in text else f"{label} {text}{remark}"


def _print_summary(result: TestJson, was_to_run: bool) -> None:
    not_run = " So nothing was run." * was_to_run
    say(f"\n{counted(len(result['tasks']), 'task')} rendered, {counted(len(result['errors']), 'error')}.{not_run}")


def _print_line(line: LineJson) -> None:
    say(f"  {line['level']:5} {line['taskId'] or '-'}  " + line["message"].replace("\n", "\n    "))


def _print_run(flow: str, run: RunJson) -> None:
    for one in run["leftOut"]:
        say(f"Left out {one['taskId']}: {one['reason']}.")
    say("It would record:" if run["assets"] else "It would record no asset.")
    if run["assets"]:
        rows = [
            (one["run"]["taskId"], one["event"], one["id"], ", ".join(one["partitions"]), _details(one))
            for one in run["assets"]
        ]
        print_table([("TASK", "EVENT", "ASSET", "PARTITIONS", "DETAILS"), *rows], "  ")
    if run["outputs"]:
        say("\n".join(_lines("outputs", run["outputs"], [], "")))
    left_out = f", with {counted(len(run['leftOut']), 'task')} left out" if run["leftOut"] else ""
    say(f"{run['state']} {flow}{left_out}" + (f": {run['error']}" if run["error"] else ""))


def _details(event: Any) -> Any:
    return event.get("schemaChange") or [check["name"] for check in event.get("checks", ())] or event["written"]


async def diff(*, json: bool = False) -> None:
    """Say what a reload would add, change and remove, and what it would do to waiting events. Nothing is stored.

    Parameters
    ----------
    json
        Print one JSON object for each flow that a reload affects.
    """
    logs.configure(quiet=True)
    affected = await what_a_reload_does(
        await load_config(find_config(config_file.get()), optional_keys=NEEDED_ONLY_TO_RUN)
    )
    for flow in affected:
        if json:
            print_json(flow)
            continue
        say(f"{(flow['change'] or 'missing').lower()} {flow['flow']}")
        for edit in flow["edits"]:
            keys = f": {', '.join(edit['keys'])}" if edit["keys"] else ""
            say(f"  {edit['change'].lower()} {edit['part']} {edit['id'] or ''}".rstrip() + keys)
        if flow["change"] == "CHANGED" and not flow["edits"]:
            say("  changed only the order of some keys, or some that are empty")
        for one in flow["waiting"]:
            fate = one["fate"].lower().replace("_", " ")
            say(f"  {one['triggerId']}: {_amounts(one)} would be {fate}: {one['reason']}")
    if not json:
        kinds = Counter(flow["change"] for flow in affected)
        amounts = f"add {kinds['ADDED']}, change {kinds['CHANGED']} and remove {kinds['REMOVED']}"
        say(f"A reload would {amounts}." if affected else "A reload would change nothing.")


def _amounts(fate: FateJson) -> str:
    groups = counted(fate["groups"], "group") if fate["groups"] else ""
    waiting = counted(fate["events"], "waiting event") + (groups and f" in {groups}") if fate["events"] else groups
    return " and ".join(filter(None, (waiting, counted(fate["unread"], "unread event") if fate["unread"] else "")))
