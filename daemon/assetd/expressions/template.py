"""A template, compiled once and rendered often."""

import asyncio

from . import statements
from .errors import TagError
from .escaping.contexts import PLACEHOLDER
from .escaping.places import Place, assemble, context_after
from .rendering import Rendering, Scope
from .syntax import split
from .values import check_characters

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


def leaves_open(command: str) -> bool:
    """Whether a line after this shell template would stand inside one of its quotes, heredocs or the like."""
    skeleton = "".join(part if isinstance(part, str) else "" if part.word else PLACEHOLDER for part in split(command))
    return context_after(skeleton + "\n", Place.SHELL) != context_after("", Place.SHELL)
