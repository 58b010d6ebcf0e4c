"""The part of the graph that a flow's file shows, before the flow has run."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from assetd.expressions.templated import Templated
from assetd.flows.flow import Flow
from assetd.flows.steps import plain_entries
from assetd.model.fields import ASSET_ID
from assetd.model.links import Job, Link
from assetd.model.reports import hex_digest


def declared_links(flow: Flow) -> set[Link]:
    """Each task's outputs are fed by its inputs, by the triggers' assets, and by what earlier tasks only read."""
    only_read = set(flow.triggered_by)
    links: set[Link] = set()
    for _, step in () if flow.disabled else flow.steps():
        if step.assets and not step.common.disabled:
            inputs, outputs = _plain_ids(step.assets.inputs), _plain_ids(step.assets.outputs)
            links.update(_bundle(flow, inputs | (only_read - outputs) if outputs else inputs, outputs))
            only_read |= set() if plain_entries(step.assets.outputs) else inputs
    return links | set(_bundle(flow, flow.triggered_by, ()))


def _plain_ids(part: Templated[Any]) -> set[str]:
    ids = (str(entry.get("id")) for entry in plain_entries(part) if isinstance(entry, dict))
    return {asset_id for asset_id in ids if re.fullmatch(ASSET_ID, asset_id)}


def _bundle(flow: Flow, inputs: Collection[str], outputs: Collection[str]) -> Iterator[Link]:
    job, key = (
        Job(flow.namespace, flow.id, ""),
        hex_digest("declared", flow.namespace, flow.id, sorted(inputs), sorted(outputs)),
    )
    yield from (Link(asset_id, False, key, job) for asset_id in inputs)
    yield from (Link(asset_id, True, key, job) for asset_id in outputs)
