"""What an action is: a function of the runtime, an actor and typed parameters, with a typed result.

The command line, the API and the pages all call these, so an access rule or a check cannot be missing from one of
them. Their flags, their validation and the OpenAPI document derive from the annotations. A result that is shown as
JSON is a TypedDict whose name ends in `Json`, and a long list is an async iterator of those.

An action's name is its module's and its own, as in `executions.retry`. That is its route too, so it never changes.
"""

import importlib
import inspect
import pkgutil
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, cast

import structlog
from pydantic import BeforeValidator, Field, WithJsonSchema, create_model
from pydantic.alias_generators import to_camel, to_pascal

from assetd.model.actors import Access, Actor
from assetd.model.fields import Model
from assetd.model.problems import validate
from assetd.model.times import parse_duration
from assetd.model.values import Json, storable
from assetd.runtime import Runtime

log = structlog.get_logger()

P = ParamSpec("P")
R = TypeVar("R")

Key = Annotated[str, BeforeValidator(lambda text: storable(text) if isinstance(text, str) else text)]
"""A name to look up. Any text is taken, since a wrong one is simply not found."""
Position = Annotated[int, Field(ge=0, lt=2**63)]
Amount = Annotated[int, Field(ge=0, le=2**31)]
PageSize = Annotated[int, Field(ge=1, le=1000)]
Span = Annotated[timedelta, BeforeValidator(parse_duration), WithJsonSchema({"type": "string"})]
"""A duration, which may be zero."""

_NEVER_LOGGED = ("inputs", "labels", "value", "idempotency_key")


class Signature:
    """The parameters of a function past its first `skip`, and the type of its result."""

    def __init__(self, function: Callable[..., Any], skip: int, extra: Literal["forbid", "ignore"] = "forbid") -> None:
        whole = inspect.signature(function)
        self.name = function.__name__
        self.summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
        self.parameters = whole.replace(parameters=list(whole.parameters.values())[skip:])
        self.keys = {name: to_camel(name) for name in self.parameters.parameters}
        """Each parameter's key in JSON."""
        self.result = whole.return_annotation
        self._extra = extra

    @cached_property
    def model(self) -> type[Model]:
        """The parameters as fields, in camelCase."""
        fields: dict[str, Any] = {
            name: (one.annotation, ... if one.default is one.empty else one.default)
            for name, one in self.parameters.parameters.items()
        }
        config = Model.model_config | {"extra": self._extra}
        model: type[Model] = create_model(f"{to_pascal(self.name)}Request", __base__=Model, __config__=config, **fields)
        return model

    def validate(self, given: Any, runtime: Runtime) -> dict[str, Any]:
        """The keyword arguments for a map with camelCase keys. Raises Invalid."""
        return dict(validate(self.model, given, runtime.config.limits))


class Action(Generic[P, R]):
    def __init__(
        self, function: Callable[Concatenate[Runtime, Actor, P], R], access: Access, changes: bool, all_namespaces: bool
    ) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self.signature = Signature(function, skip=2)
        self.access = access
        self.changes = changes
        self.streams = inspect.isasyncgenfunction(function)
        self._function: Callable[..., Any] = function
        self._all_namespaces = all_namespaces

    def __call__(self, runtime: Runtime, actor: Actor, /, *args: P.args, **kwargs: P.kwargs) -> R:
        given = self.signature.parameters.bind(*args, **kwargs).arguments
        return self.with_json(runtime, actor, {self.signature.keys[name]: value for name, value in given.items()})

    def with_json(self, runtime: Runtime, actor: Actor, given: Any) -> R:
        """Checks the actor's access, validates the arguments, and calls the function."""
        actor.require(self.access)
        if self._all_namespaces:
            actor.require_all_namespaces()
        arguments = self.signature.validate(given, runtime)
        result = self._function(runtime, actor, **arguments)
        if self.access == "operate" and self.changes and not arguments.get("dry_run"):
            given = {to_camel(name): value for name, value in arguments.items() if value and name not in _NEVER_LOGGED}
            told = {"action": self.name, "by": actor.name, "arguments": given}
            result = _logged_stream(result, told) if self.streams else _logged(result, told)
        return cast(R, result)


async def _logged(work: Awaitable[Any], told: Json) -> Any:
    result = await work
    execution = result.get("id") if isinstance(result, dict) else told["arguments"].get("id")
    log.info("action.done", **told, execution=execution)
    return result


async def _logged_stream(items: AsyncIterator[Any], told: Json) -> AsyncIterator[Any]:
    """Logs at the first item, since the caller may leave before the last. With no item, nothing was done."""
    is_logged = False
    async for item in items:
        if not is_logged:
            log.info("action.done", **told)
            is_logged = True
        yield item


def action(
    access: Access, *, only_reads: bool = False, all_namespaces: bool = False
) -> Callable[[Callable[Concatenate[Runtime, Actor, P], R]], Action[P, R]]:
    """Makes a function an action that needs this level of access. One past `read` that changes nothing `only_reads`.

    The function hides what `actor.sees` does not. One that cannot says `all_namespaces`, which refuses a limited actor.
    """
    return lambda function: Action(function, access, access != "read" and not only_reads, all_namespaces)


def every_action() -> dict[str, Action[..., Any]]:
    package = importlib.import_module("assetd.app")
    modules = (importlib.import_module(f"assetd.app.{one.name}") for one in pkgutil.iter_modules(package.__path__))
    return {one.name: one for module in modules for one in vars(module).values() if isinstance(one, Action)}
