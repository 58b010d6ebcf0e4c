"""The part of the graph that a flow's file shows, before the flow has run."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from assetd.expressions import is_template
from assetd.expressions.templated import Templated
from assetd.flows.flow import Flow
from assetd.flows.steps import Step, plain_entries
from assetd.model.assets import Declaration
from assetd.model.errors import BadInput
from assetd.model.fields import ASSET_ID
from assetd.model.links import Job, Link
from assetd.model.problems import validate
from assetd.model.reports import hex_digest


def declared_links(flow: Flow) -> set[Link]:
    """Each task's outputs are fed by its inputs, by the triggers' assets, and by what earlier tasks only read."""
    links = set(_bundle(flow, flow.triggered_by, ()))

    def walk(steps: list[Step], only_read: frozenset[str]) -> frozenset[str]:
        for step in steps:
            if step.assets and not step.common.disabled:
                inputs, outputs = _plain_ids(step.assets.inputs), _plain_ids(step.assets.outputs)
                links.update(_bundle(flow, inputs | (only_read - outputs) if outputs else inputs, outputs))
                only_read |= set() if plain_entries(step.assets.outputs) else inputs
            if step.lists:  # What one branch reads cannot feed another.
                only_read = only_read.union(*[walk(nested, only_read) for nested in step.lists.values()])
        return only_read

    walk([] if flow.disabled else [*flow.tasks, *flow.errors, *flow.finally_], frozenset(flow.triggered_by))
    return links


def declared_outputs(flow: Flow, step: Step) -> Iterator[Declaration]:
    """A task's outputs whose ids hold no expression, with what else of them is known before it runs."""
    for entry in plain_entries(step.assets.outputs) if step.assets and not step.common.disabled else ():
        if isinstance(entry, dict) and re.fullmatch(ASSET_ID, str(entry.get("id"))):
            own = str(entry.get("namespace")).replace(" ", "") == "{{flow.namespace}}"
            known = {name: value for name, value in entry.items() if not is_template(str(value)) or name == "metadata"}
            with suppress(BadInput):
                declared = validate(Declaration, known | ({"namespace": flow.namespace} if own else {}))
                yield declared.model_copy(update={"partition": entry.get("partition")})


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
