"""Renders templates ahead of a run, when some of what they read is not known yet."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, cast

from assetd.model.problems import Path, Problem
from assetd.model.values import Json

from . import statements
from .errors import ExpressionError
from .escaping.places import assemble
from .rendering import Local, Origin, Rendering, Scope
from .template import Template
from .templated import Templated

_GAP = "gap0left0open0"
"""With a number after it, it holds a tag's place while the rest is escaped. It reads as a word in every language."""


class NotKnown(Exception):
    """A value is known only at run time. Unlike an undefined one, it takes no fallback."""


class Hidden(NotKnown):
    """A value must not be shown. The message is printed in its place."""


class PartlyKnown(Mapping[str, Any]):
    """A map in which the keys `unknown` raise NotKnown. With None, all do that are not in `known`."""

    def __init__(self, known: Mapping[str, Any], unknown: Collection[str] | None = None) -> None:
        self._known = known
        self._unknown = unknown

    def __getitem__(self, key: str) -> Any:
        if key not in self._known if self._unknown is None else key in self._unknown:
            raise NotKnown(key)
        return self._known[key]

    def __iter__(self) -> Iterator[str]:
        if self._unknown is None:
            raise NotKnown
        return iter(dict.fromkeys([*self._known, *self._unknown]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _UnknownLocal:
    origin = Origin.DATA

    def __init__(self, cause: NotKnown) -> None:
        self._cause = cause

    @property
    def value(self) -> NoReturn:
        raise self._cause


def not_known_in(error: BaseException | None) -> NotKnown | None:
    """The NotKnown behind an error. The JSON encoder wraps whatever a map raises."""
    if error is None or isinstance(error, NotKnown):
        return error
    return not_known_in(error.__cause__ or error.__context__)


class Preview:
    """Properties as far as they can be rendered. A tag that needs more, or that fails, stays as it was written."""

    def __init__(self) -> None:
        self.values: Json = {}
        self.unknown: list[Path] = []
        """The properties that need what is known only at run time."""
        self.hidden: list[Path] = []
        self.problems: list[Problem] = []

    @classmethod
    async def of(cls, properties: Templated[Any], scope: Scope) -> "Preview":
        preview = cls()
        preview.values = await preview._walk(properties.tree, (), scope)
        return preview

    @property
    def incomplete(self) -> set[str | int]:
        """The names of the properties whose values are not those of a run."""
        return {path[0] for path in (*self.unknown, *self.hidden, *(one.path for one in self.problems))}

    async def _walk(self, value: Any, path: Path, scope: Scope) -> Any:
        if isinstance(value, dict):
            paths = {key: (*path, key.source if isinstance(key, Template) else key) for key in value}
            return {
                await self._walk(key, paths[key], scope): await self._walk(item, paths[key], scope)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [await self._walk(item, (*path, index), scope) for index, item in enumerate(value)]
        if not isinstance(value, Template):
            return value
        try:
            return await self._render(value, path, scope)
        except ExpressionError as error:
            self.problems.append(Problem(path, str(error)))
            return value.source

    async def _render(self, template: Template, path: Path, scope: Scope) -> str:
        """Runs each statement apart, so that one that must fail is found behind one that is not known."""
        rendering, gaps = Rendering(scope), list[str]()
        for statement in template.body:
            printed = len(rendering.output)
            try:
                await statements.run([statement], rendering)
            except (NotKnown, ExpressionError) as error:
                if not (cause := not_known_in(error)):
                    raise
                (self.hidden if isinstance(cause, Hidden) else self.unknown).append(path)
                rendering.locals |= dict.fromkeys(_names_set([statement]), cast(Local, _UnknownLocal(cause)))
                rendering.output[printed:] = [f"{_GAP}{len(gaps)}x"]
                gaps.append(_shown(statement, cause))
        if not gaps:
            return assemble(rendering.output, template.place)
        text = "".join(piece if isinstance(piece, str) else piece.text for piece in rendering.output)
        with suppress(ExpressionError):  # What fills a gap may put the other values in another context.
            text = assemble(rendering.output, template.place)
        return re.sub(rf"{_GAP}(\d+)x", lambda found: gaps[int(found[1])], text)


def _shown(statement: statements.Statement, cause: NotKnown) -> str:
    if isinstance(statement, statements.Print):
        return str(cause) if isinstance(cause, Hidden) else statement.tag
    return statement.tag if isinstance(statement, statements.Set) else f"{statement.tag}…"


def _names_set(body: Sequence[statements.Statement]) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, statements.Set):
            yield statement.name
        elif isinstance(statement, statements.If):
            yield from _names_set([inner for branch in statement.branches for inner in branch.body])
            yield from _names_set(statement.otherwise or ())
        elif isinstance(statement, statements.For):
            yield from _names_set([*statement.body, *(statement.otherwise or ())])
