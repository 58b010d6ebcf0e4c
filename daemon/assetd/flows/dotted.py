"""Inputs and labels whose names hold dots."""

from itertools import accumulate
from typing import Any

from assetd.model.values import Json


class Dotted(dict[str, Any]):
    """A map of flat names in which `db.host` is also found as `host` under `db`, as in Kestra.

    Only a look-up sees the nested names, so the map prints and iterates as it was written.
    """

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or any(name.startswith(f"{key}.") for name in self)

    def __missing__(self, key: str) -> Json:
        inner = {name.removeprefix(f"{key}."): value for name, value in self.items() if name.startswith(f"{key}.")}
        if not inner:
            raise KeyError(key)
        nested: Json = {}
        for name, value in inner.items():
            *parents, last = name.split(".")
            # If both `a` and `a.b` exist, `a` keeps its value, and `a.b` is found only by its flat name.
            if not any(other in inner for other in accumulate(parents, "{}.{}".format)):
                place = nested
                for parent in parents:
                    place = place.setdefault(parent, {})
                place[last] = value
        return nested
