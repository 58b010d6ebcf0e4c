"""Validation that reports every mistake at once, each with its field and a remedy."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from assetd.model.errors import BadInput

M = TypeVar("M", bound=BaseModel)
Path = tuple[str | int, ...]

MOST_PROBLEMS_SHOWN = 20
"""How many mistakes one message lists. The rest are only counted."""


class Problem(NamedTuple):
    """One mistake: the path to its field, what is wrong, and the value that was given."""

    path: Path
    message: str
    given: Any = None

    def __str__(self) -> str:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in self.path)
        return f"{field.lstrip('.')}: {self.message}" if field else self.message

    def under(self, *path: str | int) -> "Problem":
        """The same problem, with its path placed under this one."""
        return self._replace(path=(*path, *self.path))


class Invalid(BadInput):
    """An error that lists problems. If a validator raises it, they join those of the enclosing model."""

    def __init__(self, problems: Iterable[Problem], *, partial: bool = False) -> None:
        """`partial` says that the search for mistakes stopped early."""
        self.problems = list(problems)
        omitted = len(self.problems) - MOST_PROBLEMS_SHOWN
        more = ["and perhaps more"] if partial else [f"and {omitted} more"] if omitted > 0 else []
        super().__init__("; ".join([*map(str, self.problems[:MOST_PROBLEMS_SHOWN]), *more]))


class Warnings:
    """The first few messages of a kind, and the count of the rest."""

    def __init__(self, messages: Iterable[str] = ()) -> None:
        self._first: list[str] = []
        self._more = 0
        for message in messages:
            self.add(message)

    @property
    def is_full(self) -> bool:
        return len(self._first) == MOST_PROBLEMS_SHOWN

    def add(self, message: str) -> None:
        if self.is_full:
            self._more += 1
        else:
            self._first.append(message)

    def __iter__(self) -> Iterator[str]:
        yield from self._first
        if self._more:
            yield f"and {self._more:,} more like these"


def validate(model: type[M], data: Any, context: Any = None, most: int | None = None) -> M:
    """The data as a model. Raises Invalid, which explains every mistake, or only the first `most`."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        details = error.errors(include_url=False)
    problems = (problem for detail in details for problem in _explain(model, detail))
    raise Invalid(islice(problems, most), partial=most is not None and len(details) > most)


def read_entries(name: str, given: Any, read: Callable[[Any], M]) -> Iterator[M | str]:
    """Each entry of the list `name`, or in its place a warning. A wrong one must not cost the write beside it."""
    if not isinstance(given, list | tuple):
        yield f"{name} is left out: it must be a list"
        return
    wrong = 0
    for index, entry in enumerate(given):
        try:
            yield read(entry)
        except Invalid as invalid:
            wrong += 1
            is_last = wrong == MOST_PROBLEMS_SHOWN
            yield f"{name}[{index}] is left out{', with all after it' if is_last else ''}: {invalid.problems[0]}"
            if is_last:
                return


def remedy(given: str, known: Iterable[str]) -> str:
    """Advice for an unknown name: the known one that is closest, or else a list of them all."""
    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(given[:200].lower(), by_case, n=1, cutoff=0.8)
    return f"Did you mean {by_case[close[0]]}?" if close else f"Use one of: {', '.join(sorted(by_case.values()))}"


def _explain(model: type[BaseModel], detail: ErrorDetails) -> Iterator[Problem]:
    """Turns one of pydantic's errors into problems in assetd's words."""
    path, given, cause = detail["loc"], detail["input"], detail.get("ctx", {}).get("error")
    if isinstance(cause, Invalid):
        yield from (problem.under(*path) for problem in cause.problems)
    elif isinstance(cause, ValueError):
        yield Problem(path, str(cause), given)
    elif detail["type"] == "missing":
        yield Problem(path, "is required. Add it")
    elif detail["type"] == "extra_forbidden":
        yield Problem(path, f"unknown property. {remedy(str(path[-1]), _properties(model, path[:-1]))}")
    elif detail["type"] in ("model_type", "dict_type"):
        yield Problem(path, f"must be a map of keys and values, not {_shown(given)}", given)
    else:
        yield Problem(path, f"{detail['msg'].replace('Input should', 'must')}, not {_shown(given)}", given)


def _shown(given: Any) -> str:
    """A wrong value, for a message. A map is not quoted, since it may hold a credential."""
    if isinstance(given, dict) and given:
        return "a map"
    if isinstance(given, list) and any(isinstance(one, dict | list) for one in given):
        return "a list"
    return f"{given!r:.60}"


def _properties(annotation: Any, path: Path) -> list[str]:
    """The names of the properties that are allowed at this path of a model."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [name for inner in get_args(annotation) for name in _properties(inner, path)]
    fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
    for index, part in enumerate(path):
        if isinstance(part, str) and part in fields:
            return _properties(fields[part].annotation, path[index + 1 :])
    return list(fields)
