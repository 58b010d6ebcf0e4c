"""The steps by which `why` goes from an asset to the first cause, as text."""

from collections.abc import Mapping, Sequence
from typing import Any


def describe_steps(steps: Sequence[Mapping[str, Any]]) -> str:
    """The steps as indented lines. An asset is named in its first line, and its partition where that changes."""
    lines, asset, partition = [], None, None
    for depth, step in enumerate(steps):
        label = step["asset"] + (f" {step['partition']}" if step["partition"] not in (None, partition) else "")
        lines.append("  " * depth + (f"{label}: " if step["asset"] != asset else "") + step["detail"])
        asset, partition = step["asset"], step["partition"]
    return "\n".join(lines)
