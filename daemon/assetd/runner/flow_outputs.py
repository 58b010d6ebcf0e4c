"""Works out the outputs of a flow, when its tasks have succeeded."""

from assetd.expressions import ExpressionError, Scope
from assetd.flows.outputs import Output
from assetd.model.errors import BadInput
from assetd.model.states import State
from assetd.model.values import Json, dumps
from assetd.plugin import Outcome
from assetd.runner.attempt import ExecutionContext
from assetd.runner.steps import Omissions


async def with_outputs(
    shared: ExecutionContext, outcome: Outcome, scope: Scope, omissions: Omissions | None
) -> Outcome:
    """The outcome with the flow's outputs, or else a failure that says which of them is wrong."""
    outputs: Json = {}
    size, limit = 0, shared.runtime.config.limits.task_output_size
    for declared in shared.flow.outputs:
        if omissions and await omissions.omits_output(declared, scope):
            continue
        try:
            outputs[declared.id] = await _value(shared, declared, scope)
            size += len(dumps({declared.id: outputs[declared.id]}))
            if size > limit:
                raise BadInput(f"the outputs are larger than limits.taskOutputSize ({limit} bytes). Pass a file")
        except (BadInput, ExpressionError) as error:
            return Outcome(State.FAILED, error=shared.log("ERROR", f"outputs.{declared.id}: {error}"))
    return outcome._replace(outputs=outputs)


async def _value(shared: ExecutionContext, declared: Output, scope: Scope) -> object:
    try:
        rendered = await declared.rendered.render_one("value", scope)
    except ExpressionError as error:
        if declared.required:
            raise
        shared.log("WARN", f"outputs.{declared.id} is null: {error}")
        return None
    # It is masked as text too, since a secret that has become a number is no longer found.
    return shared.secrets.mask_data(declared.convert(shared.secrets.mask_data(rendered)))
