"""A lineage event as a line of text Ion: the bytes that amazon-ion would write, in a fraction of its time.

Only the event's own times become timestamps. They are stored as Ion spells them, so they just lose their quotes.
"""

import re
from functools import lru_cache
from operator import itemgetter
from typing import Any

import orjson

_RUN = ("tenantId", "namespace", "flowId", "flowRevision", "executionId", "taskId", "taskRunId", "state")
_EVENT = ("position", *_RUN, "errorMessage", "startDate", "endDate", "inputs", "outputs", "timestamp")
_ASSET = ("id", "namespace", "type", "displayName", "description", "metadata", "created", "updated", "tenantId")
_of_event, _of_asset = itemgetter(*_EVENT), itemgetter(*_ASSET)

_JSON_ESCAPE = re.compile(r"\\(?:u00[01].|u0022|u005[cC]|[^u/])")
"""The escapes of the characters that Ion escapes too."""
_ION_ESCAPES = {chr(code): f"\\x{code:02X}" for code in range(32)} | {
    character: "\\" + letter for character, letter in zip('\0\a\b\t\n\v\f\r"\\', '0abtnvfr"\\', strict=True)
}
_BARE_NAME = re.compile(r"(?!(?:null|true|false|nan|\$[0-9]+)\Z)[A-Za-z_$][A-Za-z0-9_$]*")


def line(json: str) -> str:
    # The escapes are translated before parsing, in one pass, so every string below is ready to stand between quotes.
    event = orjson.loads(_JSON_ESCAPE.sub(_escaped_for_ion, json) if "\\" in json else json)
    position, tenant, namespace, flow, revision, execution, task, run, state, error, start, end, read, written, time = (
        _of_event(event)
    )
    return (
        f'{{position:{position},tenantId:"{tenant}",namespace:"{namespace}",flowId:"{flow}",'
        f'flowRevision:{_value(revision)},executionId:{_value(execution)},taskId:"{task}",taskRunId:{_value(run)},'
        f'state:"{state}",errorMessage:{_value(error)},startDate:{start},endDate:{end},'
        f"inputs:[{','.join(map(_asset, read))}],outputs:[{','.join(map(_asset, written))}],timestamp:{time}"
        f"{_others(event, _EVENT) if len(event) > len(_EVENT) else ''}}}\n"
    )


def _asset(asset: dict[str, Any]) -> str:
    id, namespace, type, name, description, metadata, created, updated, tenant = _of_asset(asset)
    return (
        f'{{id:"{id}",namespace:{_value(namespace)},type:"{type}",displayName:{_value(name)},'
        f"description:{_value(description)},metadata:{_value(metadata)},"
        f'created:{created or "null"},updated:{updated or "null"},tenantId:"{tenant}"'
        f"{_others(asset, _ASSET) if len(asset) > len(_ASSET) else ''}}}"
    )


def _others(fields: dict[str, Any], usual: tuple[str, ...]) -> str:
    """The fields that only some have, such as `partitions`."""
    return "".join([f",{_name(name)}:{_value(value)}" for name, value in fields.items() if name not in usual])


def _value(value: Any) -> str:
    if value is None:
        return "null"
    kind = type(value)
    if kind is str:
        return f'"{value}"'
    if kind is dict:
        return f"{{{','.join([f'{_name(name)}:{_value(item)}' for name, item in value.items()])}}}" if value else "{}"
    if kind is int:
        return str(value)
    if kind is list:
        return f"[{','.join(map(_value, value))}]"
    if kind is bool:
        return "true" if value else "false"
    digits = f"{value:.20g}"  # Without an exponent, Ion would read a float as a decimal or an integer.
    return digits if "e" in digits else f"{digits}e+0" if value else f"{digits}e0"


def _name(name: str) -> str:
    return _remembered(name) if len(name) < 100 else _symbol(name)


def _symbol(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else "'" + name.replace('\\"', '"').replace("'", "\\'") + "'"


_remembered = lru_cache(maxsize=2048)(_symbol)


def _escaped_for_ion(escape: re.Match[str]) -> str:
    """The JSON for the text of Ion's escape of the same character."""
    return orjson.dumps(_ION_ESCAPES[orjson.loads(f'"{escape[0]}"')]).decode()[1:-1]
