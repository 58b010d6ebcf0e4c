"""What an action is: a function of the runtime, an actor and typed parameters, with a typed result.

The command line, the API and the pages all call these, so an access rule or a check cannot be missing from one of
them. Their flags, their validation and the OpenAPI document derive from the annotations. A result that is shown as
JSON is a TypedDict whose name ends in `Json`, and a long list is an async iterator of those.
"""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

from pydantic import BeforeValidator, create_model
from pydantic.alias_generators import to_camel, to_pascal

from assetd.model.actors import Access, Actor
from assetd.model.errors import Forbidden
from assetd.model.fields import Model
from assetd.model.problems import validate
from assetd.model.values import storable
from assetd.runtime import Runtime

P = ParamSpec("P")
R = TypeVar("R")

Key = Annotated[str, BeforeValidator(lambda text: storable(text) if isinstance(text, str) else text)]
"""A name to look up. Any text is taken, since a wrong one is simply not found."""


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
        self, function: Callable[Concatenate[Runtime, Actor, P], R], access: Access, all_namespaces: bool
    ) -> None:
        self.signature = Signature(function, skip=2)
        self.access = access
        self._function: Callable[..., R] = function
        self._all_namespaces = all_namespaces

    def __call__(self, runtime: Runtime, actor: Actor, /, *args: P.args, **kwargs: P.kwargs) -> R:
        given = self.signature.parameters.bind(*args, **kwargs).arguments
        return self.with_json(runtime, actor, {self.signature.keys[name]: value for name, value in given.items()})

    def with_json(self, runtime: Runtime, actor: Actor, given: Any) -> R:
        """Checks the actor's access, validates the arguments, and calls the function."""
        actor.require(self.access)
        if self._all_namespaces and actor.scope is not None:
            raise Forbidden("this covers all namespaces, so it needs a token that is not limited to some")
        return self._function(runtime, actor, **self.signature.validate(given, runtime))


def action(
    access: Access, *, all_namespaces: bool = False
) -> Callable[[Callable[Concatenate[Runtime, Actor, P], R]], Action[P, R]]:
    """Makes a function an action that needs this level of access.

    The function hides what `actor.sees` does not. One that cannot says `all_namespaces`, which refuses a limited actor.
    """
    return lambda function: Action(function, access, all_namespaces)
