"""Prints for people and for programs. Users' text never reaches a terminal raw."""

import sys
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter, validators

from assetd.model.batches import each
from assetd.model.values import CONTROL, as_text, counted, dumps, printable

Item = Mapping[str, Any]
Columns = dict[str, str | Callable[[Any], Any]]
"""Headings, each with a key of the items or a function of one."""

Limit = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**31))]

_ROWS_PER_TABLE = 1000


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    # JSON itself leaves some control characters as they are.
    print(CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", dumps(value)))


def cell(value: Any) -> str:
    text = "-" if value in (None, "", {}, []) else as_text(value)
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def print_table(rows: Sequence[Sequence[Any]], indent: str = "") -> None:
    cells = [[cell(value) for value in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


def seconds_of(time: str | None) -> str | None:
    return time and time[:19] + "Z"


def describe_holds(holds: Sequence[Any]) -> str:
    return "; ".join(f"{hold['kind']}: {hold['detail']}" for hold in holds) or "nothing holds it any more"


def _describe_wait(wait: Any) -> str:
    partition = f" for {wait['partition']}" if wait["partition"] else ""
    lacks = f"allOf lacks {', '.join(wait['missing'])}"
    details = [lacks if hold["kind"] == "INPUT" and not partition else hold["detail"] for hold in wait["holds"]]
    return f"{wait['flow']} {wait['triggerId']}{partition}: {'; '.join(details) or 'nothing holds it any more'}"


def describe_waits(status: Any) -> list[str]:
    lines = [_describe_wait(wait) + "; holds back retention" * wait["holdsRetention"] for wait in status["waiting"]]
    others = status["waitingGroups"] - len(lines)
    return lines + [f"{counted(others, 'other group')}. See `assetd waiting list`"] * (others > 0 and bool(lines))


def describe_check(check: Any) -> str:
    outcome = "passed" if check["passed"] else "failed" if check["severity"] == "ERROR" else "warned"
    partition = f" for {check['partition']}" if check["partition"] else ""
    message = f": {check['message']:.200}" if check["message"] else ""
    return f"{check['name']} {outcome}{partition} at {seconds_of(check['time'])}{message}"


def describe_failed_run(failure: Any) -> str:
    run = failure["run"]
    who = f"{run['namespace']}.{run['flowId']} {run['taskId']}" if run else "a run"
    partition = f" for {failure['partition']}" if failure.get("partition") else ""
    error = f": {run['errorMessage']:.200}" if run and run["errorMessage"] else ""
    return f"{who} failed{partition} at {seconds_of(failure['time'])}{error}"


def describe_missing(trigger: Any) -> str:
    until = f"until {seconds_of(trigger['keptUntil'])}" if trigger["keptUntil"] else "for ever"
    kept = f"its place, {counted(trigger['lag'], 'event')} back, and {counted(trigger['waiting'], 'waiting event')}"
    return f"{trigger['flow']} {trigger['triggerId']}: its flow is missing. It keeps {kept}, {until}"


@Parameter(name="*")
@dataclass(kw_only=True)
class Output:
    """
    Parameters
    ----------
    json
        Print one JSON object a line.
    limit
        The most items to print. 0 prints all.
    """

    json: bool = False
    limit: Limit = 100

    @property
    def rows(self) -> int | None:
        """How many items to ask for: one past the limit, to see whether there are more."""
        return self.limit + 1 if self.limit else None

    def one(self, item: Item) -> None:
        if self.json:
            print_json(item)
        else:
            print_table(list(item.items()))

    async def many(self, items: AsyncIterable[Item] | Iterable[Item], columns: Columns) -> None:
        """Prints items up to the limit."""
        table: list[list[Any]] = []
        printed, more = 0, False
        async for item in each(items):
            if more := bool(self.limit) and printed == self.limit:
                break
            printed += 1
            if self.json:
                print_json(item)
                continue
            if printed == 1:
                table.append(list(columns))
            table.append([item[key] if isinstance(key, str) else key(item) for key in columns.values()])
            if len(table) > _ROWS_PER_TABLE:
                print_table(table)
                table = []
        if not self.json:
            print_table(table) if printed else note("None.")
        if more:
            note(f"Only the first {self.limit} are shown. --limit 0 shows all.")


DEFAULT = Output()
