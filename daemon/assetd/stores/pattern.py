"""A source's `pattern` and `completeWhen`: which names count, and the partition of each."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, takewhile
from urllib.parse import unquote

from assetd.model.errors import BadInput

PARTITION = "{partition}"
_WILDCARD = re.compile(r"(\*|\{partition\})")
_HIDDEN = r"(?![._~#]|lost\+found\Z)"
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".inprogress", ".swp", "~")
_OF_HADOOP = ("._copying_", "_$folder$")
_NOT_TEMPORARY = "(?i:" + "".join(f"(?<!{re.escape(ending)})" for ending in _TEMPORARY + _OF_HADOOP) + ")"
_PLAIN_NAME = re.compile(rf"{_HIDDEN}.*\Z{_NOT_TEMPORARY}", re.DOTALL)

_Reached = dict[int, tuple[str, ...]]
"""The parts of a pattern that may come next, each with the values of `{partition}` on the way there."""


class Pattern:
    """A glob, matched one directory at a time, so that no name can make it try many ways."""

    def __init__(self, text: str) -> None:
        self._parts = _parts(text)
        self._matchers = [_compiled(part).fullmatch for part in self._parts]
        self._inside = lru_cache(maxsize=64)(self._reached_in)

    def partition(self, name: str) -> str | None:
        """None if the name does not match, and the empty text if the pattern has no `{partition}`."""
        directory, _, file = name.rpartition("/")
        values = self._inside(directory).get(len(self._parts) - 1)
        if values is None or not (found := self._matchers[-1](file)):
            return None
        return "/".join(values + _value(found) if found.lastindex else values)

    def leads_into(self, directory: str) -> bool:
        """Whether a name below the directory could match."""
        return bool(self._inside(directory))

    def markers(self, marker: str) -> list["Pattern"]:
        """A pattern for each place in which the marker counts."""
        directories = self._parts[:-1]
        if PARTITION in self._parts[-1]:
            raise BadInput(f"needs a directory for each partition, and the pattern has {PARTITION} in the file's name")
        first = max((index + 1 for index, part in enumerate(directories) if PARTITION in part), default=0)
        below = takewhile(lambda part: not (first and re.search(r"[*?]", part)), directories[first:])
        return [Pattern("/".join([*directories[: first + depth], marker])) for depth in range(len([*below]) + 1)]

    def _reached_in(self, directory: str) -> _Reached:
        reached = self._past_empty({0: ()})
        for name in directory.split("/") if directory else ():
            following: _Reached = {}
            for index, values in reached.items():
                if index < len(self._parts) - 1 and (found := self._matchers[index](name)):
                    following[index if self._parts[index] == "**" else index + 1] = values + _value(found)
            reached = self._past_empty(following)
        return reached

    def _past_empty(self, reached: _Reached) -> _Reached:
        """Adds what follows a `**`, which may stand for no directory."""
        return {index + 1: values for index, values in reached.items() if self._parts[index] == "**"} | reached


def is_hidden_or_temporary(path: str) -> bool:
    """Whether a wildcard passes over the last name of the path."""
    return not _PLAIN_NAME.match(path.rpartition("/")[2])


def _parts(text: str) -> list[str]:
    parts = re.sub(r"(^|/)\*\*(?=[^/*][^/]*$|$)", r"\1**/*", text).split("/")
    if len(text) > 1000 or {"", ".", ".."} & {*parts}:
        raise BadInput(f"{text!r:.160} must be a path below the url that ends in a file's name, as in 2026/*.csv")
    for part in parts:
        if re.search(r"[\[\]{}]", part.replace(PARTITION, "", 1)):
            raise BadInput(f"{part!r:.160} is not valid. Use * ** ? and, once between two slashes, {PARTITION}")
        if "**" in part != "**":
            raise BadInput(f"{part!r:.160} is not valid. Put ** between slashes, as in data/**/*.csv")
        if f"*{PARTITION}" in part or f"{PARTITION}*" in part:
            raise BadInput(f"{part!r:.160} does not say where the partition ends. Put text between it and the *")
    return [part for before, part in pairwise(["", *parts]) if not before == part == "**"]


def _compiled(part: str) -> re.Pattern[str]:
    """The expression for one name. The partition is as short as it can be, and only the `*` before it backtracks."""
    pieces = _WILDCARD.split(part.replace("**", "*"))
    texts, wildcards = [re.escape(text).replace(r"\?", ".") for text in pieces[::2]], pieces[1::2]
    expression = texts[0]
    for wildcard, text, following in zip(wildcards, texts[1:], [*wildcards[1:], None], strict=False):
        if following == "*":
            expression += f"(?>{'.*?' if wildcard == '*' else '(.+?)'}{text})"
        else:
            expression += f"{'.*' if wildcard == '*' else '(.+)'}{text}"
    start = _HIDDEN if part.startswith(("*", "?", PARTITION)) else ""
    end = _NOT_TEMPORARY if part.endswith(("*", "?", PARTITION)) else ""
    return re.compile(rf"(?=.){start}{expression}\Z{end}", re.DOTALL)


def _value(found: re.Match[str]) -> tuple[str, ...]:
    """The value of `{partition}`, if the part has one. Hive percent-encodes what follows `name=`."""
    if found.lastindex and "%" in found[1] and "=" in found.string[: found.end(1)]:
        with suppress(UnicodeError):
            return (unquote(found[1], errors="strict"),)
    return found.groups()
