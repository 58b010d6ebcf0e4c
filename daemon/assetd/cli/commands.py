"""Makes a command of an action, for those that only have to pass arguments in and print the result."""

import inspect
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import Annotated, Any, get_args

from cyclopts import App, Parameter

from assetd.app.actions import Action
from assetd.cli.output import DEFAULT, Columns, Output
from assetd.cli.session import session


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
            result = call(action, *args, **kwargs)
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
    # The action reads times and durations itself, in all the spellings that assetd takes.
    is_time = any(kind in (datetime, timedelta) for kind in _types_in(field.annotation))
    kind = parameter.KEYWORD_ONLY if parameter.kind is parameter.KEYWORD_ONLY else parameter.POSITIONAL_ONLY
    annotation = Annotated[str if is_time else field.annotation, Parameter(help=field.description)]  # type: ignore[valid-type]
    return parameter.replace(kind=kind, annotation=annotation)


def _types_in(annotation: Any) -> list[Any]:
    return [annotation, *(inner for part in get_args(annotation) for inner in _types_in(part))]
