"""Chooses the assets to leave out of an event that does not fit `limits.changeSize`, so that the rest is applied."""

from collections.abc import Mapping

import orjson

from assetd.model.values import Json

_ASSET_OVERHEAD = 450
"""The most that an asset's JSON holds beyond its entry's: its times, its tenant and its namespace."""


def assets_to_leave_out(
    inputs: Mapping[str, Json],
    outputs: Mapping[str, Json],
    stored_sizes: Mapping[str, int],
    bytes_left: int,
    *,
    keep_outputs: bool,
) -> set[str]:
    """The ids of the assets that do not fit in `bytes_left`. Outputs are fitted first, and small assets before large.

    A write puts an asset in two events, and so does a new input. A write may also shrink an asset, so its cost is only
    an upper bound. With `keep_outputs`, no output is left out because of that estimate.
    """

    def write_cost(asset_id: str, entry: Json) -> int:
        return 2 * (stored_sizes.get(asset_id, 0) + len(orjson.dumps(entry)) + _ASSET_OVERHEAD)

    writes = [(write_cost(asset_id, entry), asset_id) for asset_id, entry in outputs.items()]
    reads = [
        (stored_sizes.get(one) or write_cost(one, entry), one) for one, entry in inputs.items() if one not in outputs
    ]
    left_out = set()
    for cost, asset_id in (*sorted(writes), *sorted(reads)):
        if cost <= bytes_left or (keep_outputs and asset_id in outputs):
            bytes_left -= cost
        else:
            left_out.add(asset_id)
    return left_out
