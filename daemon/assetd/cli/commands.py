"""Makes a command of an action, for those that only have to pass arguments in and print the result."""

import inspect
from collections.abc import AsyncIterator
from typing import Annotated, Any

from cyclopts import App, Parameter

from assetd.app.actions import Action, Signature
from assetd.cli.output import DEFAULT, Columns, Output
from assetd.cli.session import session
from assetd.model.problems import Invalid


def command(app: App, name: str, action: Action[..., Any], columns: Columns | None = None) -> None:
    """Adds a command with the action's help and parameters. Those after a `*` are flags.

    An action with a result gets --json and --limit. A list is a table of `columns`, or else of all the items' fields.
    """
    signature = action.signature
    parameters = [_parameter(one, action) for one in signature.parameters.parameters.values()]
    if signature.result is not None:
        parameters += [inspect.Parameter("output", inspect.Parameter.KEYWORD_ONLY, default=DEFAULT, annotation=Output)]

    async def run(*args: Any, output: Output = DEFAULT, **kwargs: Any) -> None:
        async with session() as call:
            try:
                result = call(action, *args, **kwargs)
            except Invalid as invalid:
                raise _with_flags(invalid, signature) from None
            result = result if isinstance(result, AsyncIterator) else await result
            if isinstance(result, AsyncIterator | list):
                await output.many(result, columns)
            elif result is not None:
                output.one(result if isinstance(result, dict) else {"result": result})

    run.__doc__ = signature.summary
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    app.command(run, name=name)


def _parameter(parameter: inspect.Parameter, action: Action[..., Any]) -> inspect.Parameter:
    field = action.signature.model.model_fields[parameter.name]
    kind = parameter.KEYWORD_ONLY if parameter.kind is parameter.KEYWORD_ONLY else parameter.POSITIONAL_ONLY
    # Anything else stays text for the action to read, so that its spellings and its errors are those of the API.
    taken: Any = field.annotation if field.annotation in (bool, int, int | None) else str | None
    return parameter.replace(kind=kind, annotation=Annotated[taken, Parameter(help=field.description)])


def _with_flags(invalid: Invalid, signature: Signature) -> Invalid:
    """The error with the names of the flags, where the API has those of its fields."""
    flags = {
        signature.keys[name]: "--" + name.replace("_", "-")
        for name, one in signature.parameters.parameters.items()
        if one.kind is one.KEYWORD_ONLY
    }
    return Invalid(
        problem._replace(path=(flags.get(str(problem.path[0]), problem.path[0]), *problem.path[1:]))
        for problem in invalid.problems
    )
