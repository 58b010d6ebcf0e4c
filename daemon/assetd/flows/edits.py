"""Names the parts in which two sources of a flow differ. It gives no values, since those may be keys or passwords."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, Literal

from typing_extensions import TypedDict

from assetd.model.values import Json, dumps

Change = Literal["ADDED", "CHANGED", "REMOVED"]

_PARTS = {"inputs": "input", "triggers": "trigger", "outputs": "output"}
_SECTIONS = ("tasks", "errors", "finally")
_NESTED = ("tasks", "then", "else", "defaults")


class EditJson(TypedDict):
    part: str
    """`flow`, `input`, `trigger`, `task` or `output`."""
    id: str | None
    change: Change | Literal["MOVED"]
    keys: list[str]
    """For CHANGED, the properties that differ."""


def edits(old: Json, new: Json) -> list[EditJson]:
    """It is empty if only the order of some keys differs."""
    own = [{key: value for key, value in source.items() if key not in (*_PARTS, *_SECTIONS)} for source in (old, new)]
    keys = _differing(*own)
    found = [EditJson(part="flow", id=None, change="CHANGED", keys=keys)] if keys else []
    for key, part in _PARTS.items():
        found += _compare(part, _by_id(old.get(key)), _by_id(new.get(key)))
    return [*found, *_compare("task", dict(_tasks(old)), dict(_tasks(new)))]


Placed = tuple[tuple[str, ...], Json]
"""The list in which an entry stands, and its own properties."""


def _by_id(entries: list[Json] | None) -> dict[str, Placed]:
    return {str(one["id"]): ((), one) for one in entries or []}


def _tasks(flow: Json) -> Iterator[tuple[str, Placed]]:
    for section in _SECTIONS:
        yield from _under((section,), flow.get(section) or [])


def _under(place: tuple[str, ...], tasks: list[Json]) -> Iterator[tuple[str, Placed]]:
    for task in tasks:
        lists: dict[tuple[str, ...], list[Json]] = {
            (key,): task[key] for key in _NESTED if _is_task_list(task.get(key))
        }
        if isinstance(cases := task.get("cases"), dict):
            lists |= {("cases", str(case)): inner for case, inner in cases.items() if _is_task_list(inner)}
        nested = {path[0] for path in lists}
        yield str(task["id"]), (place, {key: value for key, value in task.items() if key not in nested})
        for path, inner in lists.items():
            yield from _under((str(task["id"]), *path), inner)


def _is_task_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, dict) and one.keys() >= {"id", "type"} for one in value)


def _compare(part: str, old: dict[str, Placed], new: dict[str, Placed]) -> Iterator[EditJson]:
    stayed = [[name for name in side if name in old and name in new] for side in (old, new)]
    in_order = {
        name
        for start, _, size in SequenceMatcher(None, stayed[0], stayed[1], autojunk=False).get_matching_blocks()
        for name in stayed[0][start : start + size]
    }
    for name, (place, properties) in new.items():
        if name not in old:
            yield EditJson(part=part, id=name, change="ADDED", keys=[])
            continue
        if keys := _differing(old[name][1], properties):
            yield EditJson(part=part, id=name, change="CHANGED", keys=keys)
        if place != old[name][0] or name not in in_order:
            yield EditJson(part=part, id=name, change="MOVED", keys=[])
    yield from (EditJson(part=part, id=name, change="REMOVED", keys=[]) for name in old if name not in new)


def _differing(old: Json, new: Json) -> list[str]:
    """They are compared as JSON, since to Python 1 equals true."""
    return [key for key in new | old if dumps(old.get(key)) != dumps(new.get(key))]
