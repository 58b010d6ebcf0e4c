"""YAML 1.2 as plain JSON values, with the line that each one stands on."""

import re
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path as File
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from assetd.model import values
from assetd.model.errors import BadInput, TooLarge
from assetd.model.problems import Path, Problem

_STANDARD = "tag:yaml.org,2002:"
_DEEPEST = 100
# As numbers, 007 and 2026_03 would lose what was written.
_STAYS_TEXT = re.compile(r"[-+]?0\d|.*_")


@dataclass
class Document:
    source: str
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)

    def line_of(self, problem: Problem) -> int:
        path = problem.path
        while path not in self.lines:
            path = path[:-1]
        return self.lines[path]

    def locate(self, problem: Problem) -> str:
        return f"{self.source}:{self.line_of(problem)}: {problem}"

    def split(self) -> list["Document"]:
        """A document that is a list stands for its items."""
        if not isinstance(self.value, list):
            return [self]
        items = [Document(self.source, item) for item in self.value]
        for path, line in self.lines.items():
            if path:
                items[int(path[0])].lines[path[1:]] = line
        return items


def read_file(file: File, limit: int, limit_name: str) -> list[Document]:
    try:
        with file.open("rb") as stream:
            return parse(stream.read(limit + 1), str(file), limit, limit_name)
    except OSError as error:
        raise BadInput(f"{file}: cannot be read: {error.strerror}") from None


def decode(data: bytes, source: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}:{line}: is not UTF-8. Save it as UTF-8") from None


def parse(data: bytes, source: str, limit: int, limit_name: str) -> list[Document]:
    """The documents that are not empty. `limit` counts bytes, with each alias written out."""
    too_large = TooLarge(f"{source}: is larger than {limit_name} ({limit} bytes), with its aliases written out")
    if len(data) > limit:
        raise too_large
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = _DEEPEST
    sizes: dict[Node, int] = {}

    def measure(node: Node, depth: int) -> int:
        """Each node is measured once, so an alias bomb is refused without being written out."""
        if depth > _DEEPEST:
            raise wrong(node, f"is nested more than {_DEEPEST} deep, or holds an alias of itself")
        if isinstance(node, ScalarNode):
            return 1 + len(node.value)
        if node not in sizes:
            items = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
            sizes[node] = 1 + sum(measure(item, depth + 1) for item in items)
        return sizes[node]

    def convert(node: Node, path: Path, document: Document) -> Any:
        if len(path) > _DEEPEST:
            raise wrong(node, f"is nested more than {_DEEPEST} deep")
        document.lines.setdefault(path, node.start_mark.line + 1)
        tag = str(node.tag).removeprefix(_STANDARD)
        if tag not in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value", "merge"):
            raise wrong(node, f"the tag {tag} is not supported. Put quotes around a value that begins with !")
        if isinstance(node, SequenceNode):
            return [convert(item, (*path, index), document) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return convert_map(node, path, document)
        try:
            typed = tag in ("int", "float", "bool", "null") and not _STAYS_TEXT.match(node.value)
            return values.check(yaml.constructor.construct_object(node) if typed else node.value, 0)
        except (ValueError, LookupError) as error:
            raise wrong(node, str(Problem(path, str(error)))) from None

    def convert_map(node: MappingNode, path: Path, document: Document) -> values.Json:
        own: values.Json = {}
        merged: values.Json = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise wrong(key, 'a value that begins with {{ needs quotes around it: "{{ … }}"')
            if key.value in own:
                raise wrong(key, f"the key {key.value!r:.80} appears twice. Keep one")
            document.lines[*path, key.value] = key.start_mark.line + 1
            item = convert(value, (*path, key.value), document)
            if key.tag != _STANDARD + "merge":
                own[values.storable(key.value)] = item
                continue
            for part in item if isinstance(item, list) else [item]:
                if not isinstance(part, dict):
                    raise wrong(key, "<< merges maps only")
                merged = part | merged
        return merged | own

    def wrong(node: Node, message: str) -> BadInput:
        return BadInput(f"{source}:{node.start_mark.line + 1}: {message}")

    text, room, documents = decode(data, source), limit + 1, []
    try:
        for node in yaml.compose_all(text):
            if (room := room - measure(node, 0)) < 0:
                raise too_large
            document = Document(source)
            document.value = convert(node, (), document)
            documents.append(document)
    except MaxDepthExceededError as error:
        raise BadInput(f"{source}:{error.problem_mark.line + 1}: is nested more than {_DEEPEST} deep") from None
    except MarkedYAMLError as error:
        raise BadInput(f"{source}:{_syntax_error(error, text)}") from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{source}:{line}: holds the control character U+{error.character:04X}. Remove it") from None
    return [document for document in documents if document.value is not None]


def _syntax_error(error: MarkedYAMLError, text: str) -> str:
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
