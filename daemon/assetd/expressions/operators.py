"""Lookups, binary operators and `is` tests, with Pebble's meaning where Python's differs."""

import math
import operator
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from .errors import TagError, UndefinedError, excerpt
from .values import MAX_DEPTH, from_json, is_number, joined, kind_of, text_of, to_json, whole_number

Binary = Callable[[Any, Any], Any]

_MAX_RANGE = 1_000_000


def look_up(holder: Any, key: Any) -> Any:
    if isinstance(holder, Mapping):
        name = text_of(key)
        if name in holder:
            return holder[name]
        keys = ", ".join(excerpt(str(known), 30) for known in islice(holder, 12))
        cause = f"the map has {keys}{', …' if len(holder) > 12 else ''}" if holder else "the map is empty"
    elif isinstance(holder, list):
        index = int(key) if isinstance(key, str) and key.isdecimal() and len(key) < 19 else key
        if type(index) is int and 0 <= index < len(holder):
            return holder[index]
        cause = f"the list has {len(holder)} items, numbered from 0"
    else:
        cause = f"it is looked up in {kind_of(holder)}"
    raise UndefinedError(f"'{excerpt(text_of(key))}' is undefined ({cause}); correct it, or give a fallback with ??")


def equal(left: Any, right: Any, depth: int = 0) -> bool:
    if depth > MAX_DEPTH:
        raise TagError(f"the values are nested more than {MAX_DEPTH} deep; compare parts of them")
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(equal(a, b, depth + 1) for a, b in zip(left, right, strict=True))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key], depth + 1) for key in left)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def contains(holder: Any, part: Any) -> bool:
    if holder is None:
        return False
    if isinstance(holder, list) and isinstance(part, list):
        return set(map(to_json, holder)).issuperset(map(to_json, part))
    if isinstance(holder, list):
        return any(equal(item, part) for item in holder)
    if isinstance(holder, str | Mapping):
        return part is not None and text_of(part) in holder
    raise TagError(f"contains cannot search {kind_of(holder)}; give it text, a list or a map")


def in_range(number: float) -> float:
    if not (-(2**63) <= number < 2**63 if isinstance(number, int) else math.isfinite(number)):
        raise TagError("the number is out of range; keep it within 64 bits")
    return number


def _mismatch(symbol: str, left: Any, right: Any) -> TagError:
    return TagError(f"{symbol} cannot take {kind_of(left)} and {kind_of(right)}; fromJson() turns text into a number")


def _ordering(symbol: str, compare: Binary) -> Binary:
    def apply(left: Any, right: Any) -> Any:
        if (is_number(left) and is_number(right)) or (isinstance(left, str) and isinstance(right, str)):
            return compare(left, right)
        raise _mismatch(symbol, left, right)

    return apply


def _arithmetic(symbol: str, compute: Binary) -> Binary:
    def apply(left: Any, right: Any) -> float:
        if not (is_number(left) and is_number(right)):
            raise _mismatch(symbol, left, right)
        if right == 0 and symbol in "/%":
            raise TagError("division by zero; test the divisor first")
        return in_range(compute(in_range(left), in_range(right)))

    return apply


def _divide(left: float, right: float) -> float:
    if isinstance(left, int) and isinstance(right, int):
        return (left - _remainder(left, right)) // right
    return left / right


def _remainder(left: float, right: float) -> float:
    """The remainder with the sign of the dividend, as in Java, where whole numbers divide towards zero."""
    rest = abs(left) % abs(right)
    return -rest if left < 0 else rest


def _concatenate(left: Any, right: Any) -> str:
    return joined((left, right))


_sum = _arithmetic("+", operator.add)
_difference = _arithmetic("-", operator.sub)


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        return _concatenate(left, right)
    if isinstance(left, list):
        return left + (right if isinstance(right, list) else [right])
    return _sum(left, right)


def _subtract(left: Any, right: Any) -> Any:
    if not isinstance(left, list):
        return _difference(left, right)
    if isinstance(right, list):
        unwanted = {to_json(item, sort_keys=True) for item in right}
        return [item for item in left if to_json(item, sort_keys=True) not in unwanted]
    first = next((index for index, item in enumerate(left) if equal(item, right)), len(left))
    return left[:first] + left[first + 1 :]


def inclusive_range(start: Any, end: Any, increment: Any = None) -> list[Any]:
    """The numbers or the characters from start to end, both included."""
    step = 1 if increment is None else whole_number(increment, "the increment")
    if step == 0:
        raise TagError("the increment is 0; give a positive or a negative one")
    of_characters = all(isinstance(bound, str) and len(bound) == 1 for bound in (start, end))
    if not of_characters and not (is_number(start) and is_number(end)):
        raise _mismatch("a range", start, end)
    first, last = (ord(bound) if of_characters else int(in_range(int(bound))) for bound in (start, end))
    if (last - first) // step >= _MAX_RANGE:
        raise TagError(f"the range has more than {_MAX_RANGE:,} items; do this work in a script")
    numbers = range(first, last + (1 if step > 0 else -1), step)
    return list(map(chr, numbers) if of_characters else numbers)


BINARY: dict[str, Binary] = {
    "==": equal,
    "equals": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _ordering("<", operator.lt),
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
    "contains": contains,
    "~": _concatenate,
    "+": _add,
    "..": inclusive_range,
    "-": _subtract,
    "*": _arithmetic("*", operator.mul),
    "/": _arithmetic("/", _divide),
    "%": _arithmetic("%", _remainder),
}


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | Mapping) and not value)


def _is_json(value: Any) -> bool:
    try:
        from_json(value)
    except TagError:
        return False
    return value is not None


TESTS: dict[str, Callable[[Any], bool]] = {
    "defined": lambda value: value is not None,
    "null": lambda value: value is None,
    "empty": is_empty,
    "even": lambda value: whole_number(value, "the value") % 2 == 0,
    "odd": lambda value: whole_number(value, "the value") % 2 == 1,
    "iterable": lambda value: isinstance(value, list),
    "map": lambda value: isinstance(value, Mapping),
    "json": _is_json,
}
