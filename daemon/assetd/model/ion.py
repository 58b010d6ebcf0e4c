"""Text Ion, one value a line."""

from collections.abc import Iterable
from typing import Any


def ion_lines(values: Iterable[Any]) -> bytes:
    from amazon.ion.simpleion import dumps

    return "".join([dumps(value, binary=False, omit_version_marker=True) + "\n" for value in values]).encode()
