"""Chooses the assets to leave out of an event that does not fit `limits.changeSize`, so that the rest is applied."""

from collections.abc import Mapping

import orjson

from assetd.model.values import Json

_ADDED = 450
"""The most that an asset's JSON holds beyond its entry's: its times, its tenant and its namespace."""


def too_large(
    inputs: Mapping[str, Json], outputs: Mapping[str, Json], stored: Mapping[str, int], room: int, *, all_outputs: bool
) -> set[str]:
    """Outputs come before inputs, and small assets before large ones.

    A write puts an asset in two events, and so does a new input. A write may also shrink an asset, so its cost is
    only an upper bound: with `all_outputs` none is left out on the strength of that.
    """

    def write(asset_id: str, entry: Json) -> int:
        return 2 * (stored.get(asset_id, 0) + len(orjson.dumps(entry)) + _ADDED)

    writes = [(write(asset_id, entry), asset_id) for asset_id, entry in outputs.items()]
    reads = [(stored.get(one) or write(one, entry), one) for one, entry in inputs.items() if one not in outputs]
    left_out = set()
    for cost, asset_id in (*sorted(writes), *sorted(reads)):
        if cost <= room or (all_outputs and asset_id in outputs):
            room -= cost
        else:
            left_out.add(asset_id)
    return left_out
