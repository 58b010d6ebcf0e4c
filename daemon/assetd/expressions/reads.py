"""Finds the variables and keys that a template reads, without rendering it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from .filters import FILTERS
from .statements import local_names, split_head
from .syntax import Tag, parse, split, unquoted
from .template import Template

if TYPE_CHECKING:
    from lark import Tree


class Need(IntEnum):
    """When a rendering fails for lack of a value."""

    NEVER = 0
    SOMETIMES = 1
    ALWAYS = 2


class Read(NamedTuple):
    variable: str
    keys: tuple[str, ...]
    """The keys that follow it, up to the first that is worked out from an expression."""
    need: Need


def reads(template: Template) -> Iterator[Read]:
    """What it reads, without the names that one of its `set` or `for` tags gives another meaning."""
    tags = [part for part in split(template.source) if isinstance(part, Tag)]
    hidden, depth = local_names(tags), 0
    for tag in tags:
        if tag.rest:
            source = split_head(tag)[1] if tag.word in ("set", "for") else tag.rest
            found = _reads(parse(source), Need.SOMETIMES if depth else Need.ALWAYS)
            yield from (read for read in found if read.variable not in hidden)
        depth += (tag.word in ("if", "for")) - (tag.word in ("endif", "endfor"))


def _reads(tree: Tree[Any], need: Need) -> Iterator[Read]:
    keys: list[str] = []
    while tree.data in ("key", "index"):
        tree, key = tree.children
        if isinstance(key, str):
            keys.append(str(key))
        elif key.data == "string":
            keys.append(unquoted(str(key.children[0])))
        else:
            keys.clear()
            yield from _reads(key, need)
    if tree.data == "name":
        yield Read(str(tree.children[0]), tuple(reversed(keys)), need)
    first, rest = _needs(tree)
    for index, child in enumerate(tree.children):
        if child is not None and not isinstance(child, str):
            yield from _reads(child, min(need, rest if index else first))


def _needs(tree: Tree[Any]) -> tuple[Need, Need]:
    """How much an operation needs its first operand, and how much its others."""
    match tree.data, *tree.children:
        case "fallback", *_:
            return Need.NEVER, Need.SOMETIMES
        case ("test", _, _, "defined") | ("filter", _, "default", _):
            return Need.NEVER, Need.ALWAYS
        case "logic" | "choice", *_:
            return Need.ALWAYS, Need.SOMETIMES
        case "filter", _, str(name), _ if not FILTERS[name].takes_null:
            return Need.ALWAYS, Need.SOMETIMES
    return Need.ALWAYS, Need.ALWAYS
