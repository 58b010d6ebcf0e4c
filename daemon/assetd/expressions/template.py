"""A template, compiled once and rendered often."""

from typing import Any

from . import statements
from .errors import Problem
from .escaping.places import Place, assemble
from .rendering import Rendering, Scope
from .syntax import split
from .values import check_characters, plain


class Template:
    """Raises ExpressionError for whatever can be seen to be wrong without data."""

    def __init__(self, source: str, place: Place = Place.TEXT) -> None:
        try:
            check_characters(source)
        except Problem as problem:
            raise problem.at(source) from None
        builder = statements.Builder([part for part in split(source) if part], escaped=place is not Place.TEXT)
        self.source = source
        self.place = place
        self.secrets = frozenset(builder.compiler.secrets)
        self._body = builder.body

    def __repr__(self) -> str:
        return f"Template({self.source!r}, {self.place})"

    async def render(self, scope: Scope) -> str:
        """The text, with data escaped for the template's place."""
        rendering = Rendering(scope)
        await statements.run(self._body, rendering)
        return assemble(rendering.output, self.place)

    async def value(self, scope: Scope) -> Any:
        """The JSON value itself if the template is plain text and exactly one `{{ … }}`; else as `render`."""
        match self._body:
            case [statements.Print(tag, expression)] if self.place is Place.TEXT and tag == self.source:
                try:
                    return plain(await expression.evaluate(Rendering(scope)))
                except Problem as problem:
                    raise problem.at(tag) from None
        return await self.render(scope)
