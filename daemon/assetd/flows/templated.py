"""Properties that may hold expressions: compiled and checked at load, rendered and validated when they are used."""

from collections.abc import Callable
from typing import Any, Generic

from assetd.expressions import ExpressionError, Place, Scope, Template, is_template
from assetd.model.problems import Invalid, M, Path, Problem, validate
from assetd.model.values import Json


class Templated(Generic[M]):
    def __init__(self, model: type[M], source: Json, place: Callable[[str], Place] = lambda name: Place.TEXT) -> None:
        """Raises Invalid for all that is wrong whatever the expressions give."""
        self.model = model
        self.source = source
        self.templates: dict[Path, Template] = {}
        self._problems: list[Problem] = []
        self._tree = {name: self._compile(value, (name,), place(name)) for name, value in source.items()}
        self._constant: M | None = None
        try:
            checked = validate(model, source)
            self._constant = None if self.templates else checked
        except Invalid as invalid:
            self._problems += (p for p in invalid.problems if not (isinstance(p.given, str) and is_template(p.given)))
        if self._problems:
            raise Invalid(self._problems)

    async def resolve(self, scope: Scope, context: Any = None) -> M:
        """Raises ExpressionError, or Invalid for what the expressions gave."""
        if self._constant is not None:
            return self._constant
        return validate(self.model, await self.render(scope), context)

    async def render(self, scope: Scope) -> Json:
        rendered: Json = await _render(self._tree, scope)
        return rendered

    def _compile(self, value: Any, path: Path, place: Place) -> Any:
        if isinstance(value, dict):
            return {
                self._compile(key, (*path, key), Place.TEXT): self._compile(item, (*path, key), place)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._compile(item, (*path, index), place) for index, item in enumerate(value)]
        if isinstance(value, str) and is_template(value):
            try:
                self.templates[path] = Template(value, place)
                return self.templates[path]
            except ExpressionError as error:
                self._problems.append(Problem(path, str(error)))
        return value


async def _render(value: Any, scope: Scope) -> Any:
    if isinstance(value, Template):
        return await value.render(scope)
    if isinstance(value, dict):
        return {await _render(key, scope): await _render(item, scope) for key, item in value.items()}
    if isinstance(value, list):
        return [await _render(item, scope) for item in value]
    return value
