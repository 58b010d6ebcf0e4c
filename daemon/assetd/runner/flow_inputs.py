"""Works out the inputs of an execution when it starts, and again when it is resumed or retried."""

from typing import Any

from assetd.expressions import Scope
from assetd.flows.inputs import Input, resolve_inputs
from assetd.model.errors import BadInput
from assetd.model.problems import Invalid, Problem
from assetd.model.values import Json, dumps
from assetd.runner.attempt import ExecutionContext


async def inputs_of(shared: ExecutionContext, scope: Scope) -> Json:
    """The values of the flow's inputs. Those that the execution has not stored yet go into its journal."""
    flow, claimed, journal = shared.flow, shared.claimed, shared.journal
    given, names = claimed.inputs or {}, {declared.id for declared in flow.inputs}
    if (journal.runs.by_key or not names) and given.keys() == names:
        if not claimed.retries:
            return given
        inputs = {declared.id: _converted(declared, given[declared.id]) for declared in flow.inputs}
        if dumps(inputs) != dumps(given):
            journal.inputs = inputs
        return inputs
    for trigger in flow.triggers:
        if trigger.id == claimed.trigger_id and (own := await trigger.flow_inputs(scope)) is not None:
            given = own | given
    inputs = await resolve_inputs(flow.inputs, given, scope)
    # Inputs that hold a secret are not stored: a resumed execution works them out again.
    if shared.secrets.mask_data(inputs) == inputs:
        journal.inputs = inputs if inputs or claimed.inputs else None
    return inputs


def _converted(declared: Input, stored: Any) -> Any:
    """A stored value as the input's type, which may be another than in the revision that stored it."""
    try:
        return (
            None if stored is None else declared.convert(stored, declared.choices if not declared.expression else None)
        )
    except BadInput as error:
        if declared.type == "JSON":  # Text is a JSON value too.
            return stored
        raise Invalid([Problem(("inputs", declared.id), str(error))]) from None
