"""Reads the arguments that several commands take."""

from datetime import datetime

from assetd.model.errors import BadInput
from assetd.model.times import iso
from assetd.model.values import storable


def pairs(given: list[str] | None, flag: str) -> dict[str, str]:
    """The values of a flag that takes KEY=VALUE."""
    if wrong := [pair for pair in given or [] if "=" not in pair]:
        raise BadInput(f"{flag} takes KEY=VALUE, not {wrong[0]!r:.80}")
    if wrong := [pair for pair in given or [] if pair != storable(pair)]:
        raise BadInput(f"{flag} {wrong[0]!r:.80} is not UTF-8")
    return dict(pair.split("=", 1) for pair in given or [])


def check_window(since: datetime | None, until: datetime | None) -> None:
    if since and until and since >= until:
        raise BadInput(f"--since ({iso(since)}) is not before --until ({iso(until)})")
