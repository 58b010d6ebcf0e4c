"""Finds task types and exporters through entry points, the built-in ones too."""

import difflib
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from assetd.model.problems import Invalid, Problem

Group = Literal["assetd.tasks", "assetd.exporters"]

_ALTERNATIVE: dict[Group, str] = {
    "assetd.tasks": "To use a Kestra plugin that assetd lacks, run that flow on Kestra with assetd.kestra.StartFlow",
    "assetd.exporters": "To add a destination, install a package that provides its exporter",
}


@cache
def installed(group: Group) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=group)}


def names_third_party(text: str) -> bool:
    """Whether the text holds the name of a type that does not come with assetd."""
    return any(name in text for name in _third_party_types())


@cache
def _third_party_types() -> list[str]:
    entries = (entry for group in _ALTERNATIVE for entry in installed(group).values())
    return [entry.name for entry in entries if not entry.value.startswith(("assetd.", "assetd_exporters."))]


def find(group: Group, type_name: Any) -> Any:
    """Loads the class of that type. Raises Invalid, for the field `type`."""
    known = installed(group)
    if not isinstance(type_name, str):
        raise Invalid([Problem(("type",), "is required. Add it")])
    if type_name not in known:
        close = [name for name in known if name.lower().endswith("." + type_name.lower())]
        close = close or difflib.get_close_matches(type_name[:200], known, n=1, cutoff=0.93)
        advice = f"Did you mean {close[0]}?" if close else _ALTERNATIVE[group]
        raise Invalid([Problem(("type",), f"unknown type {type_name!r:.160}. {advice}")])
    try:
        return known[type_name].load()
    except (Exception, SystemExit) as error:
        raise Invalid([Problem(("type",), f"the plug-in {known[type_name].value} does not load: {error!r}")]) from None
