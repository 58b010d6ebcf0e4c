"""Writes text Ion, the format in which Kestra stores rows."""

from collections.abc import Iterable
from typing import Any


def ion_lines(values: Iterable[Any]) -> bytes:
    """The values as text Ion, one on each line."""
    from amazon.ion.simpleion import dumps

    return "".join([dumps(value, binary=False, omit_version_marker=True) + "\n" for value in values]).encode()
