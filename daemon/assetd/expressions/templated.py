"""Properties that may hold expressions: compiled and checked at load, rendered and validated when they are used."""

import re
from collections.abc import Callable
from typing import Any, Generic, get_args

from pydantic import BaseModel

from assetd.expressions import ExpressionError, Place, Scope, Template, is_template
from assetd.model.fields import FROM_JSON_TEXT
from assetd.model.problems import Invalid, M, Path, Problem, validate
from assetd.model.values import Json

_WRITTEN_AS_JSON = re.compile(r'\s*(\[|\{\s*")')


class Templated(Generic[M]):
    def __init__(self, model: type[M], source: Json, place: Callable[[Path], Place] = lambda path: Place.TEXT) -> None:
        """Raises Invalid for all that is wrong whatever the expressions give."""
        self.model = model
        self.source = source
        self.templates: dict[Path, Template] = {}
        self.literals: set[str] = set()
        self._place = place
        self._problems: list[Problem] = []
        self.tree = {name: self._compile(value, (name,)) for name, value in source.items()}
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
        return validate(self.model, await _render(self.tree, scope), context)

    async def render(self, scope: Scope) -> Json:
        rendered: Json = await _render(self.tree, scope)
        return rendered

    async def render_one(self, name: str, scope: Scope) -> Any:
        return await _render(self.tree[name], scope)

    def _compile(self, value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            return {
                self._text(key, (*path, key), Place.TEXT): self._compile(item, (*path, key))
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._compile(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        # Unescaped, data in a map that is written as JSON text could add keys to it.
        is_json = _WRITTEN_AS_JSON.match(value) and _reads_json(self.model, path)
        return self._text(value, path, Place.JSON if is_json else self._place(path))

    def _text(self, text: str, path: Path, place: Place) -> str | Template:
        if not is_template(text):
            self.literals.add(text)
            return text
        try:
            self.templates[path] = Template(text, place)
            return self.templates[path]
        except ExpressionError as error:
            self._problems.append(Problem(path, str(error)))
            return text


def _reads_json(annotation: Any, path: Path) -> bool:
    """Whether the field at that path takes its list or map as JSON text."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        here = not path and annotation is FROM_JSON_TEXT
        return here or any(_reads_json(inner, path) for inner in get_args(annotation))
    fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
    for index, part in enumerate(path):
        if isinstance(part, str):
            parts = (fields[part].annotation, *fields[part].metadata) if part in fields else ()
            return any(_reads_json(inner, path[index + 1 :]) for inner in parts)
    return False


async def _render(value: Any, scope: Scope) -> Any:
    if isinstance(value, Template):
        return await value.render(scope)
    if isinstance(value, dict):
        rendered = {}
        for key, item in value.items():
            name = key if isinstance(key, str) else await _render(key, scope)
            rendered[name] = item if isinstance(item, str) else await _render(item, scope)
        return rendered
    if isinstance(value, list):
        return [await _render(item, scope) for item in value]
    return value
