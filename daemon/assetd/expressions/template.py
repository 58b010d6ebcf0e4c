"""A template, compiled once and rendered often."""

import asyncio
from typing import Any

from . import statements
from .errors import TagError
from .escaping.contexts import PLACEHOLDER
from .escaping.places import Place, assemble, context_after
from .rendering import Rendering, Scope
from .syntax import split
from .values import check_characters, plain_copy

_MAX_SCANNED_ON_LOOP = 16 * 1024


class Template:
    """A compiled template. Creating one raises ExpressionError for every mistake that shows without data."""

    def __init__(self, source: str, place: Place = Place.TEXT) -> None:
        try:
            check_characters(source)
        except TagError as error:
            raise error.at(source) from None
        builder = statements.Builder([part for part in split(source) if part], escaped=place is not Place.TEXT)
        self.source = source
        self.place = place
        self.secrets = frozenset(builder.compiler.secrets)
        self.body = builder.body

    def __repr__(self) -> str:
        return f"Template({self.source!r}, {self.place})"

    async def render(self, scope: Scope) -> str:
        """The text, with data escaped for the template's place."""
        rendering = Rendering(scope)
        await statements.run(self.body, rendering)
        if self.place is not Place.TEXT and rendering.size > _MAX_SCANNED_ON_LOOP:
            return await asyncio.to_thread(assemble, rendering.output, self.place)
        return assemble(rendering.output, self.place)

    async def evaluate(self, scope: Scope) -> Any:
        """The value with its own type if the template is one `{{ … }}` and no more, and otherwise the text."""
        match self.body:
            case [statements.Print(tag, expression)]:
                try:
                    return plain_copy(await expression.evaluate(Rendering(scope)))
                except TagError as error:
                    raise error.at(tag) from None
        return await self.render(scope)


def skeleton(source: str, value: str) -> str:
    """The author's own text in a template, with `value` for each `{{ … }}`, and without the other tags."""
    return "".join(part if isinstance(part, str) else "" if part.word else value for part in split(source))


def leaves_open(command: str) -> bool:
    """Whether a line after this shell template would stand inside one of its quotes, heredocs or the like."""
    return context_after(skeleton(command, PLACEHOLDER) + "\n", Place.SHELL) != context_after("", Place.SHELL)
