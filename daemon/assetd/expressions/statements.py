"""The body of a template: text, prints, and the `if`, `for` and `set` tags."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .compiler import CONSTANTS, Compiler, Expression
from .errors import TagError, unknown_name
from .rendering import Local, Origin, PrintedValue, Rendering
from .syntax import Tag
from .values import Json, check_characters, kind_of, text_of

_MAX_BLOCKS = 32
_HEADS = {
    "set": (re.compile(r"([^\W\d]\w*)\s*=(.*)", re.DOTALL), "{% set name = value %}"),
    "for": (re.compile(r"([^\W\d]\w*)\s+in\b(.*)", re.DOTALL), "{% for name in list %}"),
}


@dataclass(slots=True)
class Text:
    tag: str

    async def run(self, rendering: Rendering) -> None:
        rendering.emit(self.tag, len(self.tag))


@dataclass(slots=True)
class Print:
    tag: str
    expression: Expression
    escaped: bool

    async def run(self, rendering: Rendering) -> None:
        value = await self.expression.evaluate(rendering)
        text = text_of(value)
        check_characters(text)
        origin = self.expression.origin(rendering) if self.escaped else None
        # Python spells even the author's own booleans in another way.
        if origin is not None and (origin is not Origin.AUTHOR or isinstance(value, bool | list | dict | Json)):
            rendering.emit(PrintedValue(value, text, origin, self.tag), len(text))
        else:
            rendering.emit(text, len(text))


@dataclass(slots=True)
class Set:
    tag: str
    name: str
    expression: Expression

    async def run(self, rendering: Rendering) -> None:
        value = await self.expression.evaluate(rendering)
        rendering.locals[self.name] = Local(value, self.expression.origin(rendering))


@dataclass(slots=True)
class Branch:
    """An `if` or an `elseif`, with the statements under it."""

    tag: str
    condition: Expression
    body: list["Statement"]


@dataclass(slots=True)
class If:
    tag: str
    branches: list[Branch]
    otherwise: list["Statement"] | None = None

    async def run(self, rendering: Rendering) -> None:
        for branch in self.branches:
            try:
                holds = await branch.condition.evaluate(rendering)
            except TagError as error:
                raise error.at(branch.tag) from None
            if holds:
                return await run(branch.body, rendering)
        return await run(self.otherwise or (), rendering)


@dataclass(slots=True)
class For:
    tag: str
    name: str
    expression: Expression
    body: list["Statement"] = field(default_factory=list)
    otherwise: list["Statement"] | None = None

    async def run(self, rendering: Rendering) -> None:
        items = _items(await self.expression.evaluate(rendering))
        if not items:
            await run(self.otherwise or (), rendering)
            return
        origin, outer, count = self.expression.origin(rendering), dict(rendering.locals), len(items)
        for index, item in enumerate(items):
            rendering.count_iteration()
            if rendering.iterations % 256 == 0:
                await asyncio.sleep(0)
            left = count - index - 1
            loop = {"index": index, "revindex": left, "first": index == 0, "last": left == 0, "length": count}
            rendering.locals["loop"] = Local(loop, origin)
            rendering.locals[self.name] = Local(item, origin)
            await run(self.body, rendering)
        # As in Pebble, a `set` in the body changes a name from outside, and any new name ends with the loop.
        rendering.locals = {
            name: local if name in ("loop", self.name) else rendering.locals[name] for name, local in outer.items()
        }


Statement = Text | Print | Set | If | For


def _items(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [{"key": key, "value": item} for key, item in value.items()]
    if value is not None and not isinstance(value, list):
        raise TagError(
            f"for cannot go through {kind_of(value)}; give it a list or a map, with fromJson() if it is JSON"
        )
    return value or []


async def run(body: Sequence[Statement], rendering: Rendering) -> None:
    for statement in body:
        try:
            await statement.run(rendering)
        except TagError as error:
            raise error.at(statement.tag) from None


class Builder:
    """Builds the tree of statements from a flat sequence of text and tags."""

    def __init__(self, parts: Sequence[str | Tag], *, escaped: bool) -> None:
        self.compiler = Compiler(local_names(parts))
        self.body: list[Statement] = []
        self._escaped = escaped
        self._open: list[tuple[If | For, list[Statement]]] = []
        for part in parts:
            if isinstance(part, str):
                self._add(Text(part))
                continue
            try:
                self._add_tag(part)
            except TagError as error:
                raise error.at(part.source) from None
        if self._open:
            block = self._open[-1][0]
            raise TagError(f"it is never closed; add {{% {_end_tag(block)} %}}").at(block.tag)

    def _add(self, statement: Statement) -> None:
        (self._open[-1][1] if self._open else self.body).append(statement)

    def _add_tag(self, tag: Tag) -> None:
        body: list[Statement] = []
        match tag.word:
            case "":
                expression, raw = self.compiler.compile(tag.rest)
                self._add(Print(tag.source, expression, self._escaped and not raw))
            case "set":
                self._add(Set(tag.source, *self._head(tag)))
            case "for":
                self._open_block(For(tag.source, *self._head(tag), body), body)
            case "if":
                self._open_block(If(tag.source, [self._branch(tag, body)]), body)
            case "elseif" | "else" | "endif" | "endfor":
                self._continue_block(tag)
            case _:
                raise unknown_name("tag", tag.word, ("if", "elseif", "else", "endif", "for", "endfor", "set", "raw"))

    def _branch(self, tag: Tag, body: list[Statement]) -> Branch:
        return Branch(tag.source, self.compiler.compile(tag.rest)[0], body)

    def _head(self, tag: Tag) -> tuple[str, Expression]:
        name, source = split_head(tag)
        return name, self.compiler.compile(source)[0]

    def _open_block(self, block: If | For, body: list[Statement]) -> None:
        if len(self._open) >= _MAX_BLOCKS:
            raise TagError(f"tags are nested more than {_MAX_BLOCKS} deep; flatten them")
        self._add(block)
        self._open.append((block, body))

    def _continue_block(self, tag: Tag) -> None:
        if tag.rest and tag.word != "elseif":
            raise TagError(f"{tag.word} takes nothing after it; a further condition is written with elseif")
        if not self._open:
            raise TagError("no if or for is open; remove the tag")
        block, _ = self._open.pop()
        body: list[Statement] = []
        if tag.word == _end_tag(block):
            return
        if tag.word == "else" and block.otherwise is None:
            block.otherwise = body
        elif tag.word == "elseif" and isinstance(block, If) and block.otherwise is None:
            block.branches.append(self._branch(tag, body))
        else:
            raise TagError(f"the tag is out of place; {{% {_end_tag(block)} %}} must come first")
        self._open.append((block, body))


def _end_tag(block: If | For) -> str:
    return "endif" if isinstance(block, If) else "endfor"


def split_head(tag: Tag) -> tuple[str, str]:
    """The variable and the expression of a `set` or a `for` tag."""
    pattern, usage = _HEADS[tag.word]
    head = pattern.fullmatch(tag.rest)
    if not head or head[1] in CONSTANTS:
        raise TagError(f"syntax error; write {usage}")
    return head[1], head[2]


def local_names(parts: Sequence[str | Tag]) -> set[str]:
    names = set()
    for part in parts:
        if isinstance(part, Tag) and part.word in _HEADS and (head := _HEADS[part.word][0].match(part.rest)):
            names |= {head[1], "loop"} if part.word == "for" else {head[1]}
    return names
