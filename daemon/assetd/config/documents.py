"""YAML 1.2 as plain JSON values, with the line that each one stands on."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path as File
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError

from assetd.model import values
from assetd.model.errors import BadInput, Interrupted, TooLarge
from assetd.model.problems import Path, Problem

_STANDARD = "tag:yaml.org,2002:"
_TAGS = {"map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value", "merge"}
_DEEPEST = 100
_LIBYAML_ABOVE = 32 * 1024
# As numbers, 007 and 2026_03 would lose what was written.
_STAYS_TEXT = re.compile(r"[-+]?0\d|.*_")
_DECIMAL = re.compile(r"0|-?[1-9][0-9]*")


@dataclass
class Document:
    """One YAML document: the name of its source, its value, and the line of each path in it."""

    source: str
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)

    def line_of(self, problem: Problem) -> int:
        """The line of the problem's path, or else of its nearest parent that is in the document."""
        path = problem.path
        while path not in self.lines:
            path = path[:-1]
        return self.lines[path]

    def locate(self, problem: Problem) -> str:
        """The problem as a message that begins with its file and line."""
        return f"{self.source}:{self.line_of(problem)}: {problem}"

    def split(self) -> list["Document"]:
        """One document for each item if this one is a list, and otherwise just this one."""
        if not isinstance(self.value, list):
            return [self]
        items = [Document(self.source, item) for item in self.value]
        for path, line in self.lines.items():
            if path:
                items[int(path[0])].lines[path[1:]] = line
        return items


def read_file(file: File, limit: int, limit_name: str) -> list[Document]:
    return parse(read_bytes(file, limit), str(file), limit, limit_name)


def read_bytes(file: File, limit: int) -> bytes:
    """The file's content, or enough of it for `parse` to see that it is over the limit."""
    try:
        with file.open("rb") as stream:
            return stream.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{file}: cannot be read: {error.strerror}") from None


def decode(data: bytes, source: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}:{line}: is not UTF-8. Save it as UTF-8") from None


def parse(
    data: bytes, source: str, limit: int, limit_name: str, *, lines: bool = True, stop: threading.Event | None = None
) -> list[Document]:
    """The documents that are not empty. `limit` counts bytes, with each alias written out.

    Without `lines` they take far less memory, and cannot locate a problem. Another thread may set `stop`.
    """
    too_large = TooLarge(f"{source}: is larger than {limit_name} ({limit} bytes), with its aliases written out")
    if len(data) > limit:
        raise too_large
    text = decode(data, source)

    def build(events: Callable[[YAML], Iterator[Any]]) -> list[Document]:
        yaml = YAML(typ="safe", pure=True)
        return _Builder(yaml, events(yaml), source, limit + 1, too_large, lines, stop).documents()

    try:
        if len(data) > _LIBYAML_ABOVE:
            from assetd.config import libyaml

            with suppress(libyaml.NeedsFullParser):
                return build(lambda _: libyaml.events(text))
        return build(lambda yaml: yaml.parse(text))
    except MarkedYAMLError as error:
        raise BadInput(f"{source}:{_syntax_error(error, text)}") from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{source}:{line}: holds the control character U+{error.character:04X}. Remove it") from None


class _Anchor(NamedTuple):
    """The value that an anchor names, with the size and the depth that each alias of it adds."""

    value: Any
    size: int
    height: int
    scalar: Any
    """The parser's event if the value is a scalar, since an alias of one may also serve as a key."""


@dataclass
class _Builder:
    """Makes values of a parser's events as they come. A tree of nodes would take 500 times the size of the text."""

    yaml: YAML
    events: Iterator[Any]
    source: str
    bytes_left: int
    too_large: TooLarge
    keeps_lines: bool
    stop: threading.Event | None

    def documents(self) -> list[Document]:
        found = []
        for event in self.events:
            if _kind(event) == "DocumentStartEvent":
                self._document = document = Document(self.source)
                self._anchors: dict[str, _Anchor | None] = {}
                self._deepest = 0
                self._tag_of = lru_cache(maxsize=1000)(self._resolve)  # Each document may name its version.
                document.value = self._value(next(self.events), ())
                found += [document] if document.value is not None else []
        return found

    def _value(self, event: Any, path: Path) -> Any:
        """Builds the value that begins with this event, following an alias or noting an anchor."""
        kind = _kind(event)
        if self.keeps_lines:
            self._document.lines.setdefault(path, event.start_mark.line + 1)
        if kind == "AliasEvent":  # It shares its anchor's value, so a bomb is refused without being written out.
            anchor = self._anchor_of(event)
            self._count(event, anchor.size, len(path) + anchor.height)
            return anchor.value
        if event.anchor is None:
            return self._node(event, kind, path)
        before, deepest, self._deepest = self.bytes_left, self._deepest, 0
        self._anchors[event.anchor] = None
        value = self._node(event, kind, path)
        if self._anchors[event.anchor] is None:  # An anchor of the same name inside this value wins.
            scalar = event if kind == "ScalarEvent" else None
            self._anchors[event.anchor] = _Anchor(value, before - self.bytes_left, self._deepest - len(path), scalar)
        self._deepest = max(deepest, self._deepest)
        return value

    def _node(self, event: Any, kind: str, path: Path) -> Any:
        """Builds the map, list or scalar that begins with this event."""
        self._count(event, 1 + len(event.value) if kind == "ScalarEvent" else 1, len(path))
        tag = self._tag(event) if kind == "ScalarEvent" or event.tag not in (None, "!") else "map"
        if tag not in _TAGS:
            raise self._error(event, f"the tag {tag} is not supported. Put quotes around a value that begins with !")
        if kind == "MappingStartEvent":
            return self._map(path)
        if kind == "SequenceStartEvent":
            items: list[Any] = []
            while _kind(item := next(self.events)) != "SequenceEndEvent":
                items.append(self._value(item, (*path, len(items))))
            return items
        try:
            if tag == "int" and _DECIMAL.fullmatch(event.value):  # ruamel.yaml takes longer over it than all the rest.
                return values.check(int(event.value), 0)
            if tag in ("int", "float", "bool", "null") and not _STAYS_TEXT.match(event.value):
                construct = self.yaml.constructor.yaml_constructors[_STANDARD + tag]
                node = ScalarNode(None, event.value, event.start_mark, event.end_mark)
                return values.check(construct(self.yaml.constructor, node), 0)
            return values.check(event.value, 0)
        except (ValueError, LookupError) as error:
            raise self._error(event, str(Problem(path, str(error)))) from None

    def _map(self, path: Path) -> values.Json:
        own: values.Json = {}
        merged: list[values.Json] = []
        while _kind(event := next(self.events)) != "MappingEndEvent":
            key = self._anchor_of(event).scalar if _kind(event) == "AliasEvent" else event
            if _kind(key) != "ScalarEvent":
                raise self._error(event, 'a value that begins with {{ needs quotes around it: "{{ … }}"')
            if key.value in own:
                raise self._error(event, f"the key {key.value!r:.80} appears twice. Keep one")
            self._count(event, 1 + len(key.value), len(path))
            if key is event and key.anchor is not None:
                self._anchor_key(key)
            if self.keeps_lines:
                self._document.lines[*path, key.value] = event.start_mark.line + 1
            item = self._value(next(self.events), (*path, key.value))
            if self._tag(key) != "merge":
                own[values.storable(key.value)] = item
                continue
            for part in item if isinstance(item, list) else [item]:
                if not isinstance(part, dict):
                    raise self._error(event, "<< merges maps only")
                merged.append(part)
        return {key: value for part in (*reversed(merged), own) for key, value in part.items()} if merged else own

    def _anchor_key(self, key: Any) -> None:
        """Notes an anchor on a key. The key itself is text, but an alias of it may be a value such as a number."""
        self.bytes_left += 1 + len(key.value)
        try:
            self._value(key, ())
        except BadInput:
            self._anchors[key.anchor] = _Anchor(key.value, 1 + len(key.value), 0, key)

    def _anchor_of(self, alias: Any) -> _Anchor:
        if alias.anchor not in self._anchors:
            raise MarkedYAMLError(problem=f"found undefined alias {alias.anchor!r}", problem_mark=alias.start_mark)
        if (anchor := self._anchors[alias.anchor]) is None:
            raise self._error(alias, "holds an alias of itself")
        return anchor

    def _count(self, event: Any, size: int, depth: int) -> None:
        """Counts a value against the limits on size and depth, and raises if it passes one or if `stop` is set."""
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise self.too_large
        if depth > self._deepest:
            self._deepest = depth
            if depth > _DEEPEST:
                raise self._error(event, f"is nested more than {_DEEPEST} deep")
        if self.stop and self.stop.is_set():
            raise Interrupted(f"{self.source}: is no longer wanted")

    def _tag(self, event: Any) -> str:
        if event.tag not in (None, "!"):
            return str(event.tag).removeprefix(_STANDARD)
        return self._tag_of(event.value) if event.implicit[0] else "str"

    def _resolve(self, plain: str) -> str:
        return str(self.yaml.resolver.resolve(ScalarNode, plain, (True, False))).removeprefix(_STANDARD)

    def _error(self, event: Any, message: str) -> BadInput:
        return BadInput(f"{self.source}:{event.start_mark.line + 1}: {message}")


def _kind(event: Any) -> str:
    """The name of an event's class. The two parsers have different classes with the same names."""
    return type(event).__name__


def _syntax_error(error: MarkedYAMLError, text: str) -> str:
    """The line number and the message for a syntax error, with a hint at its likely cause."""
    mark = error.problem_mark or error.context_mark
    line = text.split("\n")[min(mark.line, text.count("\n"))]
    if "\t" in line[: mark.column + 1]:
        hint = "YAML does not allow a tab here. Use spaces"
    elif line.startswith("```"):
        hint = "Remove the Markdown code fence"
    elif found := re.search(r"(?m)^ *(?:- )?(?:\w+:|-)?\xa0", text):
        number = text.count("\n", 0, found.start()) + 1
        hint = f"Line {number} has a no-break space, as text copied from a web page may. Use a plain space"
    elif found := re.search(r"(?:: |- |\[) *(\{\{|\{%|[@*`%])", line):
        hint = f"A value that begins with {found[1]} needs quotes around it"
    elif "mapping values" in str(error.problem):
        hint = "Check the indentation, and put quotes around a value that holds a colon and a space"
    else:
        hint = "Check the indentation and the quotes on this line and the one above"
    return f"{mark.line + 1}: not valid YAML: {error.problem or error.context}. {hint}"
